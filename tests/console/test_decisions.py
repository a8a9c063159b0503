"""A decision covers what its page showed, or is refused."""

import asyncio
import re

import pytest

from tests.console.consoles import fields, form_of, link, until, words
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
    assert "tools wait" in words(await reviewer.page("/"))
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
    assert "Overturn the denial" in words(await reviewer.decide("approve"))
    assert await statuses(host) == {ID: "denied"}
    await reviewer.decide("approve", overturn="yes")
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


@pytest.mark.parametrize("action", ["approve", "deny", "grant:allowed-tools", "revoke:exec"])
async def test_a_form_sent_again_is_carried_out_once_and_has_the_same_outcome(host, reviewer, action):
    if action != "approve":
        await approved(host, grants=["exec"])
    form, before = {"action": action, "skill": await reviewer.version()}, len(list(host.audit()))
    together = await asyncio.gather(*(reviewer.submit("/decide", **form) for _ in range(3)))
    assert [answer.status_code for answer in together] == [200] * 3
    assert re.search(f"(Approved|Denied|to|from) {ID}[.]", words(await reviewer.submit("/decide", **form)))
    assert len([record for record in list(host.audit())[before:] if record["event"] != "inspect"]) == 1


async def test_an_outcome_is_not_repeated_once_it_is_no_longer_true(host, reviewer):
    form = {"action": "approve", "skill": await reviewer.version()}
    await reviewer.submit("/decide", **form)
    await host.deny(ID, actor="colleague")
    assert_stale(host, await reviewer.submit("/decide", **form), "was denied")


async def test_a_colleagues_denial_has_its_name_and_reason_on_every_page(host, reviewer):
    page = await reviewer.page("/skill", id=ID)
    await host.deny(ID, actor="colleague", reason="Not ours.")
    refused = await reviewer.submit("/decide", action="approve", skill=fields(page, "skill"))
    for answer in (refused, await reviewer.get(link(page, "notes.md")), await reviewer.page("/", status="all")):
        assert re.search("Denied by colleague at .* “Not ours.”", words(answer))
        assert "skill changed" not in words(answer)


async def test_denials_are_overturned_one_at_a_time(host, server, reviewer):
    server.add("returns", body="Other.\n")
    await host.refresh()
    await host.deny(ID, "docs:returns")
    assert not fields(await reviewer.page("/", status="all"), "skill")
    both = [await reviewer.version(each) for each in (ID, "docs:returns")]
    assert (await reviewer.submit("/decide", action="approve", skill=both, overturn="yes")).status_code == 400
    assert set((await statuses(host)).values()) == {"denied"}


async def test_a_grant_keeps_who_approved_and_why(console, reviewer):
    await reviewer.decide("approve", reason="Read it all.")
    second = await console.holder_of(console.token("reviewer", "second"))
    await second.decide("grant:exec", reason="It needs its script.")
    text = words(await reviewer.decide("grant:allowed-tools"))
    assert re.search("by local-user at [^“]* “Read it all.”", text)
    assert re.search("by second at [^“]* “It needs its script.”", text)


@pytest.mark.parametrize("held", [True, False], ids=["held", "not-held"])
async def test_nothing_waits_after_a_tool_changes_that_a_skill_does_not_use(host, server, reviewer, held):
    if held:
        await reviewer.submit("/decide", action="approve", skill=fields(await reviewer.page("/"), "skill"))
    else:
        await approved(host)
    assert (await host.skill(ID)).is_held("SKILL.md") == held
    server.tool("unrelated", description="Something else.")
    await host.refresh()
    assert "Nothing waits" in words(await reviewer.page("/"))
    assert not [skill for skill in await host.list() if skill.waiting]


async def test_approving_from_the_queue_says_whose_tools_still_wait(host, server, reviewer):
    server.add("refunds", body="Call unrelated.\n")
    await host.refresh()
    answer = await reviewer.submit("/decide", action="approve", skill=fields(await reviewer.page("/"), "skill"))
    assert f"Tools stay withheld until you review them on the page of {ID}." in words(answer)
    assert "unrelated withheld" in words(answer)


@pytest.mark.parametrize("held", [True, False], ids=["held", "not-held"])
@pytest.mark.parametrize("fault", ["down", "silent"])
async def test_a_grant_can_be_revoked_without_the_server(host, server, console, reviewer, fault, held):
    await approved(host, grants=["exec"])
    if held:
        await host.inspect(ID)
    console.state.patience = 0.05 if fault == "silent" else 60
    for method in ("skills/list", "skills/get", "resources/read"):
        server.hang(method) if fault == "silent" else server.stop()
    page = await reviewer.page("/skill", id=ID)
    assert "docs did not confirm this version" in words(page)
    assert ("See [notes]" in words(page), 'value="revoke:exec"' in page.text) == (held, True)
    assert f"unrelated {'not bound' if held else 'not known'}" in words(page)
    assert "Took exec" in words(await reviewer.submit("/decide", action="revoke:exec", skill=fields(page, "skill")))

    asked = len(server.log)
    server.start() if fault == "down" else None
    waiting = asyncio.create_task(reviewer.get(link(page, "Ask again")))
    await until(lambda: len(server.log) > asked or waiting.done())
    server.release()
    assert "See [notes]" in words(await waiting)
    assert "did not confirm" not in words(await waiting)


async def test_next_waiting_keeps_its_place_under_a_filter(host, server, reviewer):
    for number in range(60):
        server.add(f"a{number:02}", description="Odd." if number % 2 else "Even.")
    await host.refresh()
    page = await reviewer.page("/skill", id="docs:a21", q="odd")
    page = await reviewer.submit("/decide", action="approve", **form_of(page))
    page = await reviewer.get(link(await reviewer.get(link(page, "Rendered")), "Next waiting"))
    assert dict(page.url.params) == {"id": "docs:a23", "q": "odd"}
    assert "Next waiting 28" in words(page)
    assert "/?page=2" in (await reviewer.page("/skill", id="docs:a55")).text


@pytest.mark.parametrize("kind", ["parent", "pending parent", "copy"])
async def test_a_denial_that_stops_another_skill_warns_first(host, server, reviewer, kind):
    server.add("outer/inner")
    if kind == "copy":
        server.skills[other := "elsewhere/inner"] = server.skills["outer/inner"]
    else:
        server.add(other := "outer", {"inner/SKILL.md": server.skills["outer/inner"]["SKILL.md"]})
    await (host.refresh() if kind == "pending parent" else approved(host, f"docs:{other}"))
    before = await statuses(host)
    warning = await reviewer.decide("deny", "docs:outer/inner", reason="Not ours.")
    assert re.search(f"also stops 1 other skill.* docs:{other} ", words(warning))
    assert await statuses(host) == before
    await reviewer.submit("/decide", action="deny", **form_of(warning))
    assert {id for id, _ in (await statuses(host)).items() - before.items()} == {"docs:outer/inner", f"docs:{other}"}
    assert (await host.skill("docs:outer/inner")).denial.reason == "Not ours."


async def test_a_refused_approval_is_recorded_with_the_version_that_was_seen(host, server, reviewer):
    server.add("refunds")
    page, seen = await reviewer.page("/skill", id=ID), (await host.skill(ID)).fingerprint
    server.add("refunds", body="Something else.\n")
    await reviewer.submit("/decide", action="approve", **form_of(page))
    assert [(r["outcome"], r["fingerprint"]) for r in host.audit() if r["event"] == "approve"] == [("refused", seen)]
