import pytest
from msgspec.structs import replace

from skillward.errors import UsageError
from skillward.skill.entry import digest_json
from skillward.trust import other_tools, sharing
from skillward.trust.seen import Seen, after_approving, after_listing, as_listed, seen_of
from tests.trust.values import V1, V2, Ledger, refused, tool, version

GET, CHANGED = tool("get_issue"), tool("get_issue", description="Other.")
CHOICE = ("tracker:get_issue",)


def beside(ledger, *tools, label="tracker", **fields):
    """Another server has these tools now."""
    other = replace(Ledger(label=label, tools=tools).server, **fields)
    neighbours = {ledger.server.label: ledger.server, **ledger.server.neighbours, label: other}
    ledger.server = replace(ledger.server, neighbours=neighbours)
    return ledger


def test_it_is_bound_only_when_chosen_and_only_as_it_was_pinned():
    ledger = beside(Ledger(version("Call get_issue.", metadata={"skillward-tools": "tracker:get_issue"})), GET)
    assert ledger.approve().now.binding("") == ledger.approve(tools="all").now.binding("") == ({}, [])
    token = ledger.approve(tools=CHOICE).now.approval.token
    assert ledger.now.binding("") == ({"get_issue": GET}, [])
    assert (ledger.now.server_of("get_issue").label, ledger.now.server_of("other").label) == ("tracker", "docs")
    assert beside(ledger, GET, tool("new")).approve().now.approval.token == token
    for changed in beside(ledger, CHANGED).now, beside(ledger, GET, id="added again").now:
        assert changed.binding("") == ({}, list(CHOICE))
    assert ledger.approve().now.approval.token != token
    assert beside(ledger).now.binding("") == ({}, [])


def test_only_a_definition_that_was_shown_is_pinned():
    ledger = beside(Ledger(), GET)
    shown = seen_of(ledger.now, inspected=True)
    assert ledger.approve(as_listed(ledger.now), tools=CHOICE).now.binding("").withheld
    assert after_listing(shown, ledger.now).others == after_approving(shown, V1).others == shown.others
    assert ledger.approve(shown).approve(as_listed(ledger.now)).now.binding("").bound
    assert beside(ledger, CHANGED).approve(shown).now.binding("").withheld
    assert ledger.approve(seen_of(ledger.now), amends_only=True).now.binding("").withheld
    assert ledger.approve(Seen("", V1.fingerprint, pins={CHOICE[0]: digest_json(CHANGED)})).now.binding("").bound
    assert ledger.offer(V2).approve(as_listed(ledger.now)).now.binding("") == ({}, list(CHOICE))


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (("get_issue",), "docs has no tool 'get_issue'. Did you mean tracker:get_issue?"),
        (("docs:own",), "Did you mean own?"),
        (("nothing",), "'nothing'. Nothing was"),
        (("tracker:nothing",), "tracker has no tool 'nothing'"),
        (("nowhere:get_issue",), "There is no MCP server 'nowhere'"),
        (("own", "tracker:own"), "Two of those tools are named 'own'"),
    ],
)
def test_a_choice_that_means_no_one_tool_is_refused(choice, words):
    with refused("usage", UsageError, match=words):
        beside(Ledger(tools=[tool("own")]), GET, tool("own")).approve(tools=choice)


def test_an_own_tool_with_a_colon_goes_first():
    ledger = beside(Ledger(tools=[own := tool(CHOICE[0])]), GET).approve(tools=CHOICE)
    assert ledger.now.binding("").bound == {CHOICE[0]: own}
    assert other_tools.labels_in(ledger.server, (*CHOICE, "docs:a", "nowhere:a", "tracker")) == set()
    assert other_tools.labels_in(ledger.server, ("tracker:new",)) == {"tracker"}


def test_each_reviewer_has_to_have_seen_it():
    ledger = beside(Ledger().under(reviewers=2), GET).approve(tools=CHOICE)
    assert ledger.approve(as_listed(ledger.now), actor="bob").now.binding("").withheld
    assert len(ledger.record.votes) == 1
    assert (bool(ledger.approve(actor="bob").now.binding("").bound), ledger.record.votes) == (True, ())
    assert ledger.approve(actor="cy").now.binding("").bound
    assert beside(ledger, CHANGED).approve().now.binding("").withheld
    assert sharing.shared_approval(ledger.approve(actor="bob").now.approval).other_tools == {}


def test_matches_are_suggested_and_what_is_missing_is_named():
    names = "get_issue", "search", "list", "createPage", "close", "own_tool", "unnamed_tool", "declared"
    ledger = beside(Ledger(tools=[tool("own_tool")]), *map(tool, names))
    entry = version(metadata={"skillward-tools": "jira:declared absent"}).entry
    text = "Use Jira:get_issue to search, `list()`, createPage, own_tool and mcp__my-jira__close."
    expected = ["get_issue", "list", "createPage", "close", "declared"]
    assert other_tools.suggested(ledger.server, entry, text) == [f"tracker:{name}" for name in expected]
    needed = other_tools.needed(entry, text)
    assert other_tools.missing(needed, ["tracker:declared", "close"]) == ["absent"]
    assert other_tools.missing(needed, ["absent"]) == ["jira:declared", "close"]


def test_a_chosen_tool_is_missing_until_it_comes_with_the_skill():
    ledger = beside(Ledger(), GET)
    assert (ledger.now.missing_tools("mcp__jira__close", []), ledger.now.server_of("get_issue").label) == (
        ["close"],
        "docs",
    )
    assert ledger.approve(tools="all").now.missing_tools("", []) == []
    assert ledger.approve(tools=CHOICE).now.missing_tools("", []) == list(CHOICE)
    assert ledger.now.missing_tools("", ["get_issue"]) == ledger.now.missing_tools("", CHOICE) == []
    assert other_tools.missing(["own:a:b"], ["own:a:b"]) == []
    assert ledger.offer(V2).now.missing_tools("", []) == list(CHOICE)


def test_a_tool_that_only_one_reviewer_has_chosen_is_not_missing():
    ledger = beside(Ledger().under(reviewers=2), GET).approve().approve(actor="bob").approve(tools=CHOICE)
    assert ledger.now.missing_tools("", []) == []


def test_a_server_without_tools_is_not_part_of_what_was_seen():
    assert seen_of(beside(Ledger()).now).others is None


def test_a_tool_is_not_suggested_when_its_reference_would_mean_an_own_tool():
    ledger = beside(Ledger(tools=[tool(CHOICE[0])]), GET)
    assert other_tools.suggested(ledger.server, V1.entry, "Call get_issue.") == []
