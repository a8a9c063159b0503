"""What a change at a folder, a repository or a server does to an approved skill."""

import shutil

import pytest

from skillward import ApprovalNeeded, Host, Seen, ServerUnreachable, SkillUnusable, Source, UsageError
from tests.support.hosts import ALWAYS_STALE, ID, approved, held, refused, statuses
from tests.support.publishing import commit, git
from tests.support.skills import write_skill

ONE = "team:one"


@pytest.fixture
def repository(tmp_path):
    write_skill(tmp_path / "repository", "one", {"notes.md": "First notes.\n"}, body="Version 1.\n")
    commit(tmp_path / "repository")
    return tmp_path / "repository"


@pytest.fixture
async def team(repository, tmp_path):
    """Has `team:one` approved with `exec`, from a repository."""
    async with Host(actor="reviewer", limits=ALWAYS_STALE, project=tmp_path) as host:
        await host.add("team", f"git+{repository}")
        await approved(host, ONE, grants=["exec"])
        yield host


def publish(repository, number):
    write_skill(repository, "one", body=f"Version {number}.\n")
    return commit(repository)


async def version_served(host):
    return (await host.load(ONE)).untagged.splitlines()[-1]


async def test_an_update_waits_while_the_approved_version_stays_in_service(team, repository):
    loaded = await team.load(ONE)
    publish(repository, 2)
    [skill] = await team.list()
    assert (skill.status, skill.waiting, skill.fingerprint) == ("approved", True, loaded.skill.fingerprint)
    assert (await version_served(team), await team.read(loaded, "notes.md")) == ("Version 1.", b"First notes.\n")
    with refused(team, ApprovalNeeded, "approval-replaced"):
        await team.load(skill.candidate)

    review = await team.inspect(ONE)
    assert (review.skill.fingerprint, review.in_service.fingerprint) == (skill.update, skill.fingerprint)
    [new] = await team.approve(review)
    assert (new.fingerprint, new.waiting, new.grants, len(new.approvals)) == (skill.update, False, (), 2)
    assert await version_served(team) == "Version 2."


async def test_approving_a_listed_skill_approves_the_fingerprint_that_it_has_and_not_its_update(team, repository):
    publish(repository, 2)
    [skill] = await team.list()
    [same] = await team.approve(skill, grants=["allowed-tools"])
    assert (same.fingerprint, same.update, same.grants) == (skill.fingerprint, skill.update, ("allowed-tools", "exec"))


async def test_another_machine_has_the_diff_and_can_approve_it_without_the_source(team, repository, home, tmp_path):
    publish(repository, 2)
    await team.refresh()
    shutil.rmtree(repository)
    (tmp_path / "elsewhere").mkdir()
    async with Host(actor="second") as other:
        review = await other.inspect(ONE)
        assert isinstance(review.unconfirmed, ServerUnreachable)
        changed = [line.mark + line.text for line in review.files[0].hunks[0] if line.mark != " "]
        assert changed == ["-Version 1.", "+Version 2."]
        await other.approve(review)
        assert await version_served(other) == "Version 2."


async def test_a_version_that_is_not_held_cannot_be_approved_without_its_source(team, repository):
    write_skill(repository, "two")
    commit(repository)
    await team.refresh()
    shutil.rmtree(repository)
    async with Host() as other:
        with refused(other, ServerUnreachable, "unreachable"):
            await other.approve(await other.skill("team:two"))


async def test_a_withdrawn_skill_stays_in_service_and_waits_until_a_reviewer_keeps_it(team, repository):
    shutil.move(repository / "one", repository.parent / "one")
    write_skill(repository, "two")
    commit(repository)
    skill = (await team.list())[0]
    assert (skill.status, skill.waiting, skill.withdrawn, skill.update) == ("approved", True, True, None)
    assert await version_served(team) == "Version 1."
    assert "no longer offers it" in (await team.waiting_versions("team")).left_out[0]
    await team.approve(await team.inspect(ONE))
    assert not (await team.list())[0].waiting
    publish(repository, 2)
    assert (await team.list())[0].waiting


async def test_when_the_approved_content_comes_back_nothing_waits_and_the_update_is_collected(team, repository):
    before = held(team)
    publish(repository, 2)
    await team.refresh()
    assert len(held(team)) == len(before) + 1
    publish(repository, 1)
    assert [skill.waiting for skill in await team.list()] == [False]
    assert held(team) == before


async def test_adding_the_label_at_another_ref_moves_the_pin_between_approved_versions(team, repository):
    first, second = git(repository, "rev-parse", "HEAD"), publish(repository, 2)
    await team.add("team", f"git+{repository}@{second}")
    await team.approve(await team.inspect(ONE))
    await team.add("team", f"git+{repository}@{first}")
    assert await version_served(team) == "Version 1."
    [skill] = await team.list()
    assert (skill.waiting, skill.grants) == (False, ("exec",))


async def test_a_revoked_grant_does_not_come_back_with_an_earlier_version(team, repository):
    publish(repository, 2)
    await team.approve(await team.inspect(ONE))
    await team.revoke(ONE, grants=["exec"])
    publish(repository, 1)
    assert [(skill.status, skill.grants) for skill in await team.list()] == [("approved", ())]


async def test_a_denial_stops_every_version(team, repository):
    publish(repository, 2)
    await team.approve(await team.inspect(ONE))
    await team.deny(ONE)
    publish(repository, 3)
    await team.approve(await team.inspect(ONE))
    for number in (1, 2):
        publish(repository, number)
        [skill] = await team.list()
        assert (await version_served(team), skill.candidate.status) == ("Version 3.", "denied")


async def test_a_source_that_stops_is_approved_again_with_its_grants_when_its_content_returns(team, repository):
    await team.add("team", f"git+{repository}", on_change="stop")
    publish(repository, 2)
    with refused(team, ApprovalNeeded, "changed"):
        await team.load(ONE)
    shutil.rmtree(repository / "one")
    write_skill(repository, "two")
    commit(repository)
    with refused(team, SkillUnusable, "withdrawn"):
        await team.load(ONE)
    write_skill(repository, "one", {"notes.md": "First notes.\n"})
    publish(repository, 1)
    assert (await team.load(ONE)).skill.grants == ("exec",)


async def test_a_folder_that_cannot_be_read_is_served_from_held_bytes(host, repository):
    await host.add("team", repository)
    await approved(host, ONE)
    shutil.rmtree(repository)
    async with Host() as later:
        assert await later.read(ONE, "notes.md") == b"First notes.\n"


async def test_two_reviewers_stand_on_one_approval(team):
    await team.approve(await team.inspect(ONE), actor="second", reason="Read it too")
    approvers = (await team.skill(ONE)).approval.approvers
    assert [(each.by, each.inspected, each.reason) for each in approvers] == [
        ("reviewer", False, ""),
        ("second", True, "Read it too"),
    ]


async def test_the_audit_says_what_each_offer_did(team, repository):
    for step in (
        lambda: publish(repository, 2),
        lambda: publish(repository, 1),
        lambda: git(repository, "rm", "-rq", "one"),
    ):
        step()
        git(repository, "commit", "--allow-empty", "-m", "Next")
        await team.refresh()
    offers = [(r["event"], r["outcome"]) for r in team.audit() if r["event"] in ("offer", "withdraw")]
    assert offers == [("offer", "pending"), ("offer", "update"), ("offer", "approved"), ("withdraw", "kept")]


@pytest.mark.parametrize("form", ["extension", "index", "unlisted"])
async def test_a_server_s_skill_is_approved_again_after_an_absence_and_not_after_another_version(host, server, form):
    server.form = "index" if form == "index" else "extension"
    server.unlisted |= {"refunds"} if form == "unlisted" else set()
    await host.approve(await host.inspect(ID), grants=["exec"])
    files = server.skills.pop("refunds")
    assert await statuses(host) == {ID: "unusable"}
    server.skills["refunds"] = dict(files)
    assert [(skill.status, skill.grants) for skill in await host.list()] == [("approved", ("exec",))]
    server.add("refunds", description="Another.")
    await host.refresh()
    server.skills["refunds"] = files
    assert await statuses(host) == {ID: "changed"}


async def test_a_server_that_refuses_our_credential_gives_nothing_until_it_accepts_it(host, server, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", server_token := "first")
    await host.add("docs", Source(kind="http", location=server.url, token_env="DOCS_TOKEN"))
    server.token = server_token
    await approved(host)
    loaded = await host.load(ID)
    server.token = "second"
    for attempt in (host.load(ID), host.read(loaded, "SKILL.md")):
        with refused(host, ServerUnreachable, "unauthorized"):
            await attempt
    server.stop()
    async with Host() as later:
        with refused(later, ServerUnreachable, "unauthorized"):
            await later.load(ID)
    server.token = server_token
    server.start()
    await host.load(ID)
    server.stop()
    async with Host() as later:
        assert (await later.load(ID)).text == loaded.text


async def test_adding_a_label_again_keeps_each_option_that_is_not_given(host, repository, server):
    first = Source(kind="stdio", command=tuple(server.command), env=("FIRST",))
    again = Source(kind="stdio", command=first.command)
    await host.add("child", first)
    assert (await host.add("child", again)).source.env == ("FIRST",)
    assert (await host.add("child", again, reset=True)).source.env == ()
    await host.add("docs", Source(kind="http", location=server.url, token_env="TOKEN", header_env={"X-A": "A"}))
    source = (await host.add("docs", Source(kind="http", location=server.url, oauth=True))).source
    assert (source.token_env, source.header_env, source.oauth) == (None, {"X-A": "A"}, True)
    await host.add("team", f"git+{repository}", on_change="stop")
    assert (await host.add("team", f"git+{repository}@main")).on_change == "stop"
    assert (await host.add("team", f"git+{repository}", reset=True)).on_change == "keep"


async def test_an_mcp_server_has_no_choice_of_what_a_change_does(host, server):
    with pytest.raises(UsageError, match="ends the approval"):
        await host.add("docs", server.url, on_change="keep")


async def test_a_fingerprint_from_an_index_names_no_content(host, server):
    server.form = "index"
    [item] = await host.list()
    with refused(host, ApprovalNeeded, "moved"):
        await host.approve(Seen(ID, item.fingerprint, named=True))
