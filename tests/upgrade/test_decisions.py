"""The released version's approvals and denials under today's rules for files, links, content and changes."""

import hashlib
import shutil

import pytest

from skillward import ApprovalNeeded, GrantNeeded, ServerUnreachable, SkillUnusable, SkillwardError
from skillward.skill import frontmatter
from skillward.skill.litter import is_litter
from tests.support.publishing import commit
from tests.support.skills import write_skill
from tests.upgrade.released import State
from tests.upgrade.sources import GUIDE, LINKED, LITTER, NEW_TERMS, NOTES, OLD_TERMS, POLICY, SCRIPT, write

NO_LONGER_FILES = {
    "docs:littered": list(LITTER),
    "docs:keyed": ["signing.txt"],
    "work:billing": ["credentials.json", ".DS_Store"],
}


async def status(host, skill_id):
    assert await host.refresh(skill_id.partition(":")[0]) == {}
    return (await host.skill(skill_id)).status


async def assert_not_delivered(host, skill_id):
    for path in NO_LONGER_FILES[skill_id]:
        with pytest.raises(SkillwardError):
            await host.read(skill_id, path)
    assert set((await host.load(skill_id)).files).isdisjoint(NO_LONGER_FILES[skill_id])


@pytest.mark.parametrize("since", ["unchanged", "changed", "deleted"])
async def test_an_approval_outlasts_files_that_no_longer_count(released, host, sources, since):
    folders = {"docs": sources.docs, "work": sources.project / "work/skills"}
    for skill_id, paths in NO_LONGER_FILES.items():
        label, _, name = skill_id.partition(":")
        for file in (folders[label] / name / path for path in paths):
            if since == "deleted" and any(
                map(is_litter, file.parts[-2:])
            ):  # To lose any other file was always a change.
                file.unlink()
            elif since == "changed":
                file.write_bytes(file.read_bytes() + "\n".encode("utf-16-le"))
    for skill_id in NO_LONGER_FILES:
        assert await status(host, skill_id) == "approved", skill_id
        assert list((await host.load(skill_id)).skill.grants) == released.skills[skill_id].grants
        assert await host.read(skill_id, "guide.md") == GUIDE.encode()
        await assert_not_delivered(host, skill_id)
    assert await host.read("docs:littered", "scripts/run.sh") == SCRIPT.encode()


async def test_files_that_no_longer_count_are_not_delivered_before_a_refresh_either(host):
    for skill_id in NO_LONGER_FILES:
        await assert_not_delivered(host, skill_id)


async def test_an_approval_with_litter_does_not_cover_an_edit_of_a_real_file(host, sources):
    (sources.docs / "littered/guide.md").write_text("Edited.\n")
    (sources.project / "work/skills/billing/guide.md").unlink()
    (sources.docs / "keyed/signing.txt").write_text("No key, but new instructions.\n")
    for skill_id in NO_LONGER_FILES:
        assert await status(host, skill_id) == "changed", skill_id


@pytest.mark.parametrize("label", LINKED)
async def test_a_skill_behind_a_link_is_one_skill_with_the_decisions_of_both_ids(host, label):
    listed = sorted((skill.name, skill.status) for skill in await host.list(label))
    assert listed == [("bad", "denied"), ("both", "approved"), ("one", "approved")]
    for folder in ("skills", ".agents/skills"):
        for name in ("one", "both"):
            loaded = await host.load(f"{label}:{folder}/{name}")
            assert f"Steps for {name} of {label}." in loaded.text
            assert list(loaded.skill.grants) == ["allowed-tools"]
        with pytest.raises(ApprovalNeeded, match="denied"):
            await host.load(f"{label}:{folder}/bad")


async def test_denying_one_id_stops_a_skill_that_was_approved_under_both(host):
    await host.refresh()
    for label, denied, other in (("linked", "skills", ".agents/skills"), ("checkout", ".agents/skills", "skills")):
        await host.deny(f"{label}:{denied}/both")
        with pytest.raises(ApprovalNeeded, match="denied"):
            await host.load(f"{label}:{other}/both")


@pytest.mark.parametrize("skill_id", ["docs:pricing", "team:oncall", "crm:faq"])
async def test_a_changed_skill_stays_changed_and_has_its_diff(released, host, skill_id):
    assert await status(host, skill_id) == "changed"
    with pytest.raises(ApprovalNeeded):
        await host.load(skill_id)
    lines = [line.strip() for line in released.run("show", skill_id).stdout.splitlines()]
    assert f"-{OLD_TERMS.strip()}" in lines
    assert f"+{NEW_TERMS.strip()}" in lines


async def test_denials_hold_whatever_the_content_becomes(released, host, sources):
    write(sources.docs, "phishing", body="Harmless now.\n")
    write(sources.docs, "scam", body="Back again.\n")
    for skill_id in released.ids("denied"):
        with pytest.raises(ApprovalNeeded, match="denied"):
            await host.load(skill_id)
        assert await status(host, skill_id) == "denied"
    with pytest.raises(SkillUnusable):  # It holds the denied docs:suite/inner.
        await host.load("docs:suite")


async def test_denials_now_bind_to_content(host, sources):
    (sources.docs / "moved").mkdir()
    (sources.docs / "phishing").rename(sources.docs / "moved/phishing")
    shutil.copytree(sources.docs / "suite/inner", sources.docs / "moved/inner")
    (sources.team / "moved").mkdir()
    (sources.team / "backdoor").rename(sources.team / "moved/backdoor")
    commit(sources.team)
    sources.crm.skills["moved/spam"] = sources.crm.skills.pop("spam")
    for skill_id in ("docs:moved/phishing", "docs:moved/inner", "team:moved/backdoor", "crm:moved/spam"):
        assert await status(host, skill_id) == "denied", skill_id


async def test_a_skill_that_was_withdrawn_after_its_denial_is_denied_in_a_new_place(host, sources):
    write(sources.docs, "moved/scam")
    assert await status(host, "docs:moved/scam") == "denied"


def test_registered_sources_stop_on_a_change(released):
    on_change = {server["label"]: server["on_change"] for server in released.json("servers")}
    assert on_change == dict.fromkeys(["docs", "work", "team", *LINKED], "stop") | {"crm": "revoke", "wiki": "revoke"}


async def test_a_commit_stops_a_skill_of_a_registered_repository(host, sources):
    assert await status(host, "team:release") == "approved"
    (sources.team / "release/guide.md").write_text("Edited.\n")
    commit(sources.team)
    assert await status(host, "team:release") == "changed"
    with pytest.raises(ApprovalNeeded):
        await host.load("team:release")


async def test_a_repository_can_switch_to_keep_with_its_decisions(released, host, sources):
    released.run("add", "team", sources.addresses["team"], "--on-change", "keep")
    for skill_id in ("team:release", "team:backdoor"):
        assert await status(host, skill_id) == released.skills[skill_id].status
    (sources.team / "release/guide.md").write_text("Edited.\n")
    commit(sources.team)
    (row,) = (row for row in released.json("list", "team") if row["id"] == "team:release")
    assert State(row["status"], row["fingerprint"], row["grants"]) == released.skills["team:release"]
    assert row["waiting"]
    assert row["update"] not in (None, row["fingerprint"])
    assert await host.read("team:release", "guide.md") == GUIDE.encode()


async def test_after_one_refresh_approved_skills_outlast_their_folder_or_repository(released, sources):
    async with released.host() as host:
        assert await host.refresh() == {}
    labels = ("docs", "work", "team", *LINKED)
    for label in labels:
        shutil.rmtree(sources.project / label)
    shutil.rmtree(released.folder / "cache", ignore_errors=True)
    async with released.host() as host:
        for skill_id in released.ids("approved", *labels):
            assert "Steps for" in (await host.load(skill_id)).text
        for skill_id in ("docs:unread", "team:release", *NO_LONGER_FILES):  # Nobody had read the first two.
            assert await host.read(skill_id, "guide.md") == GUIDE.encode()
        assert await host.read("docs:refunds", "references/policy.md") == POLICY.encode()
        assert await host.read("docs:deploy", "scripts/run.sh") == SCRIPT.encode()
        with pytest.raises(GrantNeeded):
            await host.read("docs:unread", "scripts/run.sh")
        for skill_id in NO_LONGER_FILES:
            await assert_not_delivered(host, skill_id)


async def test_what_was_cached_of_a_server_loads_while_it_is_down(released, sources):
    sources.crm.stop()
    sources.wiki.stop()
    async with released.host() as host:
        assert "Call `lookup` for an order." in (await host.load("crm:orders")).text
        assert await host.read("crm:orders", "notes.md") == NOTES.encode()
        assert await host.read("wiki:style", "guide.md") == GUIDE.encode()
        with pytest.raises(ServerUnreachable):
            await host.read("crm:returns", "notes.md")


async def test_a_denial_knows_a_body_that_was_cached_under_any_name_and_description(released, sources):
    query = "SELECT server_id, key FROM skills WHERE decision = 'denied' AND version LIKE '%phishing/SKILL.md%'"
    [(server_id, key)] = released.query(query)
    data = (sources.docs / "phishing/SKILL.md").read_bytes()
    (cache := released.folder / "cache" / f"docs-{server_id}" / key).mkdir(parents=True)
    (cache / hashlib.sha256(data).hexdigest()).write_bytes(data)
    shutil.rmtree(sources.docs / "phishing")
    write_skill(sources.docs, "worse", description="Something else.", body=frontmatter.split(data.decode()).body)
    async with released.host() as host:
        await host.refresh("docs")
        assert "resembles the denied skill docs:phishing" in (await host.skill("docs:worse")).reason
