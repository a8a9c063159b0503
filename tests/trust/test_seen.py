import pytest
from msgspec.structs import replace

from skillward.trust.seen import (
    Seen,
    after_approving,
    after_denying,
    after_listing,
    as_listed,
    decision_stamp,
    meant_by,
    naming,
    seen_of,
    what_moved,
)
from tests.trust.values import V1, V2, V3, Ledger, refused, tool


def shown(skill):
    return seen_of(skill.now.candidate(), inspected=True)


def test_a_view_has_the_version_and_the_tools():
    skill = Ledger(tools=[tool("t")])
    assert shown(skill) == Seen("docs:a", V1.fingerprint, skill.server.toolset, inspected=True)
    assert shown(skill.deny()).denied


def test_a_line_in_a_list_stands_for_the_update_and_for_no_tool():
    now = Ledger(tools=[tool("t")]).approve().offer(V2).now
    assert as_listed(now) == after_listing(None, now) == Seen("docs:a", V2.fingerprint)


def test_a_list_does_not_replace_an_open_view():
    skill = Ledger()
    view = shown(skill)
    assert after_listing(view, skill.offer(V2).now) == view
    with refused("moved"):
        skill.approve(after_listing(view, skill.now))


@pytest.mark.parametrize(
    "close", [after_denying, lambda view: after_approving(view, V1), lambda _: as_listed(Ledger().now)]
)
def test_a_list_replaces_a_view_that_was_decided_on_or_was_only_a_line(close):
    skill = Ledger()
    assert after_listing(close(shown(skill)), skill.offer(V2).now) == Seen("docs:a", V2.fingerprint)


def test_listing_the_same_version_keeps_its_view_but_not_tools_that_changed():
    skill = Ledger(tools=[tool("t")])
    view = shown(skill)
    assert after_listing(view, skill.now) == view
    assert after_listing(view, skill.serve(tool("t", description="New.")).now) == replace(view, toolset=None)


def test_a_list_does_not_tell_an_open_view_of_a_denial():
    skill = Ledger()
    view, line = shown(skill), as_listed(skill.now)
    assert after_listing(line, skill.deny().now).denied
    with refused("moved", match="was denied after you viewed it"):
        skill.approve(after_listing(view, skill.now))


def test_whoever_denied_knows_of_that_denial_until_they_approve():
    view = after_denying(shown(Ledger()))
    assert view.denied
    assert not after_approving(view, V1).denied


def test_a_fingerprint_inherits_only_from_a_view_of_that_version():
    view = shown(Ledger(tools=[tool("t")]).deny())
    assert naming("docs:a", V1.fingerprint, view) == replace(view, named=True)
    for last in (view, None):
        assert naming("docs:a", V2.fingerprint, last) == Seen("docs:a", V2.fingerprint, named=True)


def test_only_naming_it_means_the_version_in_service():
    now = Ledger().approve().offer(V2).now
    assert meant_by(seen_of(now), now).version == V1
    assert meant_by(Seen("docs:a", V1.fingerprint), now).version == V2
    assert meant_by(Seen("docs:a", V2.fingerprint, named=True), now).version == V2


@pytest.mark.parametrize(
    ("event", "words"),
    [
        (lambda skill: skill.deny(), "was denied after"),
        (lambda skill: skill.neighbour(V1).deny(), "was denied after"),
        (lambda skill: skill.offer(V3), "no longer the version"),
        (lambda skill: skill.serve(tool("t")), "has tools other"),
        (lambda skill: skill.approve(grants=["exec"]), "had its approval or its grants changed"),
        (lambda skill: skill.withdraw(), "had its approval or its grants changed"),
    ],
)
def test_what_makes_a_view_untrue(event, words):
    skill = Ledger().approve()
    view = replace(shown(skill), decision=decision_stamp(skill.now))
    assert what_moved(view, skill.now) is None
    event(skill)
    assert words in what_moved(view, skill.now)


def test_a_view_is_not_untrue_about_what_it_did_not_show():
    skill = Ledger()
    assert what_moved(as_listed(skill.now), skill.serve(tool("t")).approve().now) is None


def test_the_stamp_tells_denials_and_servers_apart():
    skills = [Ledger(), Ledger(label="other"), Ledger().deny(), Ledger().deny(), Ledger().approve()]
    assert len({decision_stamp(skill.now) for skill in skills}) == len(skills)
