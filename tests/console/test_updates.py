"""The console with a repository whose approved versions stay in service."""

import pytest

from tests.console.consoles import fields, words
from tests.support.hosts import approved, statuses
from tests.support.publishing import commit, git
from tests.support.skills import write_skill

ONE = "team:one"


@pytest.fixture
async def repository(host, tmp_path):
    """Offers version 2 of `team:one`, whose version 1 is approved with `exec`."""
    folder = write_skill(tmp_path, "repository/one", body="Pay within thirty days.\n").parent
    commit(folder)
    await host.add("team", f"git+{folder}")
    await approved(host, ONE, grants=["exec"], actor="colleague", reason="It is our policy.")
    write_skill(folder, "one", body="Pay within ninety days.\n")
    commit(folder)
    await host.refresh()
    return folder


async def test_an_update_is_in_the_queue_and_opens_on_its_diff(host, repository, reviewer):
    assert "team:one exec granted" in words(queue := await reviewer.page("/", status="updates"))
    assert "update waits" in words(queue)
    page = words(await reviewer.page("/skill", id=ONE))
    for expected in ("thirty days", "ninety days", "Approved by colleague", "It is our policy.", "Approve update"):
        assert expected in page
    await reviewer.decide("approve", ONE)
    assert "ninety" in (await host.load(ONE)).text
    assert (await host.skill(ONE)).approval.approvers[0].inspected


async def test_a_grant_of_the_version_in_service_can_be_revoked_beside_an_update(host, repository, reviewer):
    page = await reviewer.page("/skill", id=ONE)
    await reviewer.submit(
        "/decide", action="revoke:exec", **{name: fields(page, name) for name in ("skill", "in_service")}
    )
    skill = await host.skill(ONE)
    assert (skill.grants, bool(skill.update)) == ((), True)


async def test_the_queue_approves_an_update_uninspected(host, repository, reviewer):
    chosen = fields(await reviewer.page("/", status="updates"), "skill")
    await reviewer.submit("/decide", action="approve", skill=chosen, **{"from": "queue"})
    skill = await host.skill(ONE)
    assert (skill.waiting, skill.approval.approvers[0].inspected) == (False, False)


async def test_the_queue_overturns_no_denial(host, repository, reviewer):
    await host.deny(ONE, actor="colleague", reason="Too long.")
    assert "Denied by colleague" in words(await reviewer.page("/skill", id=ONE))
    chosen = await reviewer.version(ONE)
    answer = await reviewer.submit("/decide", action="approve", skill=chosen, **{"from": "queue"})
    assert "no bulk approval takes it" in words(answer)
    assert (await statuses(host))[ONE] == "denied"


async def test_a_withdrawn_skill_can_be_kept_in_service(host, repository, reviewer):
    git(repository, "rm", "-rq", "one")
    git(repository, "commit", "-m", "Withdraw it")
    await host.refresh()
    page = words(await reviewer.page("/skill", id=ONE))
    assert "Keep in service" in page
    assert "thirty days" in page
    await reviewer.decide("approve", ONE)
    skill = await host.skill(ONE)
    assert (skill.status, skill.waiting, skill.grants) == ("approved", False, ("exec",))


async def test_a_repository_that_is_gone_leaves_the_held_page_which_says_so(host, repository, reviewer):
    await reviewer.page("/skill", id=ONE)
    repository.rename(repository.with_name("moved"))
    await host.refresh()
    page = await reviewer.page("/skill", id=ONE)
    assert "this is what is held from before" in words(page)
    assert 'value="revoke:exec"' in page.text
