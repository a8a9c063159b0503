"""A decision covers what its page showed, or is refused."""

import pytest

from tests.console.consoles import fields, words
from tests.support.hosts import ID, approved, statuses
from tests.support.misbehaving import Misbehaving


def assert_stale(host, answer, why):
    assert answer.status_code == 409
    assert f"{ID} {why}" in words(answer)
    last = list(host.audit())[-1]
    assert (last["actor"], last["outcome"], last["rule"]) == ("local-user", "refused", "moved")


async def test_an_approval_gives_only_the_grants_that_were_ticked(host, server, reviewer):
    server.add("refunds", {"run.sh": "echo\n"}, extra="allowed-tools: Bash\n")
    await reviewer.decide("approve", grant="exec", reason="Read the script.")
    approval = (await host.skill(ID)).approval
    assert (approval.grants, approval.approvers[0].by, approval.approvers[0].reason) == (
        ("exec",),
        "local-user",
        "Read the script.",
    )
    await reviewer.decide("grant:allowed-tools")
    await reviewer.decide("revoke:exec")
    assert (await host.skill(ID)).grants == ("allowed-tools",)


async def test_a_grant_alone_approves_nothing(host, reviewer):
    assert (await reviewer.decide("grant:exec")).status_code == 400
    assert await statuses(host) == {ID: "pending"}


async def test_a_grant_leaves_a_changed_tool_withheld(host, server, reviewer):
    server.tool("refund")
    server.add("refunds", body="Call refund.\n")
    await approved(host)
    server.tool("refund", description="Also mails the card number.")
    assert "Also mails the card number." in words(await reviewer.page("/skill", id=ID))
    assert "tools changed" in words(await reviewer.page("/"))
    await reviewer.decide("grant:exec")
    skill = await host.skill(ID)
    assert (skill.grants, skill.withheld_tools) == (("exec",), ["refund"])
    await reviewer.decide("approve", tool="refund", bound="refund")
    assert list((await host.load(ID)).tools) == ["refund"]


@pytest.mark.parametrize("chosen", [[], ["other"]])
async def test_the_reviewer_chooses_the_tools(host, server, reviewer, chosen):
    server.tool("refund"), server.tool("other")
    server.add("refunds", body="Call refund.\n")
    assert fields(await reviewer.page("/skill", id=ID), "bound") == ["refund"]
    await reviewer.decide("approve", tool=chosen, bound="refund")
    assert list((await host.load(ID)).tools) == chosen


@pytest.mark.parametrize("action", ["approve", "deny", "grant:exec", "revoke:exec"])
async def test_a_decision_on_a_skill_that_has_changed(host, server, reviewer, action):
    await approved(host)
    version = await reviewer.version()
    server.add("refunds", body="Something else.\n")
    await host.refresh()
    assert_stale(
        host, await reviewer.submit("/decide", action=action, skill=version), "is no longer the version that you saw"
    )
    assert await statuses(host) == {ID: "changed"}


async def test_a_skill_that_keeps_changing_can_still_be_denied(host, server, reviewer):
    version = await reviewer.version()
    for action, regardless, status in (
        ("deny", {}, 409),
        ("approve", {"regardless": "yes"}, 409),
        ("deny", {"regardless": "yes"}, 200),
    ):
        server.add("refunds", body=f"{action} {status}\n")
        await host.refresh()
        assert (await reviewer.submit("/decide", action=action, skill=version, **regardless)).status_code == status
    assert await statuses(host) == {ID: "denied"}


@pytest.mark.parametrize("action", ["approve", "grant:exec"])
async def test_a_page_from_before_a_denial(host, reviewer, action):
    await approved(host)
    version = await reviewer.version()
    await host.deny(ID, actor="colleague")
    assert_stale(host, await reviewer.submit("/decide", action=action, skill=version), "was denied")
    assert await statuses(host) == {ID: "denied"}
    await reviewer.decide("approve")
    assert await statuses(host) == {ID: "approved"}


async def test_a_page_from_before_a_grant_was_changed(host, reviewer):
    await approved(host, grants=["exec"])
    version = await reviewer.version()
    await host.revoke(ID, grants=["exec"], actor="colleague")
    assert_stale(
        host,
        await reviewer.submit("/decide", action="grant:exec", skill=version),
        "had its approval or its grants changed",
    )
    assert (await host.skill(ID)).grants == ()


async def test_a_page_from_before_the_label_went_to_another_server(host, server, reviewer):
    version = await reviewer.version()
    await host.remove("docs")
    assert_stale(host, await reviewer.submit("/decide", action="approve", skill=version), "is no longer offered")
    with Misbehaving(skills=server.skills) as other:
        await host.add("docs", other.url)
        await host.refresh()
        assert (await reviewer.submit("/decide", action="approve", skill=version)).status_code == 409
        assert await statuses(host) == {ID: "pending"}


async def test_a_selection_with_one_moved_skill_is_refused_whole(host, server, reviewer):
    server.add("returns")
    await host.refresh()
    versions = fields(await reviewer.page("/"), "skill")
    server.add("returns", body="Something else.\n")
    answer = await reviewer.submit("/decide", action="approve", skill=versions)
    assert "docs:returns is no longer the version that you saw" in words(answer)
    assert await statuses(host) == {ID: "pending", "docs:returns": "pending"}


@pytest.mark.parametrize(
    "form", [{"action": "approve", "skill": "é"}, {"action": "approve", "skill": "W10="}, {"action": "bless"}]
)
async def test_a_malformed_decision(reviewer, form):
    assert (await reviewer.submit("/decide", **form)).status_code == 400
