from contextlib import suppress

import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, SkillUnusable, SkillwardError, UsageError
from skillward.skill.entry import digest_json
from skillward.trust import versions
from skillward.trust.decisions import Terms
from skillward.trust.records import Approver
from skillward.trust.seen import Seen, as_listed, naming, seen_of
from tests.trust.values import (
    BROKEN,
    GONE,
    MOMENT,
    URI,
    V1,
    V2,
    V3,
    Ledger,
    dynamic,
    inspected,
    refused,
    tool,
    uninspected,
    version,
    with_traits,
)

SCRIPTED = version(files={"run.py": b""})


@pytest.mark.parametrize("field", ["grants", "revoke"])
def test_an_unknown_grant_is_refused(field):
    with refused("usage", UsageError, "no grant 'root'"):
        Terms(actor="ann", **{field: ["exec", "root"]})


# Approving


def test_an_approval_says_who_gave_it_and_how():
    skill = Ledger()
    skill.approve(as_listed(skill.now), reason="Fine.", unattended=True)
    assert skill.now.approval.approvers == (Approver(by="ann", at=MOMENT.at, reason="Fine.", unattended=True),)


def test_each_person_counts_once_and_keeps_only_their_own_inspection():
    skill = Ledger().approve()
    line = as_listed(skill.now)
    skill.approve(line, actor="bob").approve(line, actor="bob").approve(line)
    assert [(each.by, each.inspected) for each in skill.now.approval.approvers] == [("bob", False), ("ann", True)]
    assert [each.by for each in skill.offer(V2).approve(actor="cy").now.approval.approvers] == ["cy"]


def test_only_the_version_that_was_seen_is_approved():
    skill = Ledger()
    view = seen_of(skill.now)
    with refused("moved", ApprovalNeeded, "Nothing was approved"):
        skill.offer(V2).approve(view)


@pytest.mark.parametrize("offered", [BROKEN, GONE, dynamic()])
def test_an_unusable_version_cannot_be_approved(offered):
    with refused(offered.rule, SkillUnusable):
        Ledger(offered).approve()


@pytest.mark.parametrize(
    ("terms", "same"),
    [({}, True), ({"grants": ["exec"]}, False), ({"tools": "all"}, False), ({"revoke": ["exec"]}, True)],
)
def test_the_token_changes_just_when_the_terms_do(terms, same):
    skill = Ledger().approve()
    assert (skill.now.approval.token == skill.approve(**terms).now.approval.token) == same
    assert len(skill.record.approvals) == 1


def test_grants_stay_with_their_version():
    skill = Ledger().approve(grants=["exec"]).approve(grants=["allowed-tools"])
    assert skill.now.grants == ("allowed-tools", "exec")
    assert skill.approve(revoke=["allowed-tools"]).now.grants == ("exec",)
    assert skill.offer(V2).approve().now.grants == ()


def test_a_grant_for_those_that_ask_goes_to_no_other_and_to_none_that_is_approved():
    terms = {"grants": ["exec", "allowed-tools"], "only_asked": True}
    assert Ledger(SCRIPTED).approve(**terms).now.grants == ("exec",)
    assert Ledger(V1).approve(**terms).now.grants == ()
    assert Ledger(SCRIPTED).approve().approve(**terms).now.grants == ()


def test_a_grant_alone_approves_no_version_no_tool_and_no_absence():
    terms = {"grants": ["exec"], "amends_only": True}
    for skill in (Ledger(), Ledger().approve().offer(V2)):
        with refused("usage", match="is not approved"):
            skill.approve(**terms)
    now = Ledger().approve(tools="all").serve(tool("new")).offer(GONE).approve(**terms).now
    assert (now.grants, now.binding(None), now.waiting) == (("exec",), ({}, ["new"]), True)


def test_amending_the_version_in_service_leaves_its_update_waiting():
    skill = Ledger().approve().offer(V2)
    now = skill.approve(seen_of(skill.now), grants=["exec"]).now
    assert (now.version, now.grants, now.waiting) == (V1, ("exec",), True)


# Tools


def test_only_tools_that_the_server_has_can_be_chosen():
    with refused("usage", match="no tool 'u'"):
        Ledger(tools=[tool("t")]).approve(tools=("t", "u"))


def test_a_list_pins_no_tool_and_takes_no_pin_away():
    skill = Ledger(tools=[tool("t")])
    assert skill.approve(as_listed(skill.now), tools="all").now.binding(None) == ({}, ["t"])
    skill.approve().serve(tool("t"), tool("new"))
    assert skill.approve(as_listed(skill.now)).now.binding(None) == ({"t": tool("t")}, ["new"])
    assert skill.offer(V2).approve(as_listed(skill.now), tools="all").now.binding(None) == ({}, ["t", "new"])


def test_single_pins_take_only_the_definitions_that_match():
    skill = Ledger(tools=[tool("same"), tool("edited"), tool("other")]).approve(tools="all")
    pins = {"same": digest_json(tool("same")), "edited": digest_json(tool("edited", description="Old.")), "gone": ""}
    skill.approve(Seen("docs:a", V1.fingerprint, pins=pins))
    assert skill.now.binding(None) == ({"same": tool("same")}, ["edited", "other"])


# Skills that are found through an index


def indexed():
    return Ledger(uninspected(), "revoke")


LINE = as_listed(indexed().now)


def test_an_item_whose_files_were_not_read_cannot_be_approved():
    with refused("moved", match="have not been read"):
        indexed().approve()


def test_a_listed_item_stands_for_the_files_behind_it():
    assert indexed().offer(inspected()).approve(LINE).now.approval.version == inspected()
    assert indexed().offer(inspected()).approve().approve(LINE, grants=["exec"]).now.grants == ("exec",)


def test_a_listed_fingerprint_does_not():
    with refused("moved", match="does not cover its files"):
        indexed().offer(inspected()).approve(naming("docs:a", LINE.fingerprint, LINE))


def test_a_listed_item_does_not_stand_for_another_item_or_a_view_for_other_files():
    for seen, offered in [
        (LINE, inspected(description="Other.")),
        (Seen("docs:a", inspected().fingerprint), inspected("2")),
    ]:
        with refused("moved"):
            indexed().offer(offered).approve(seen)


def test_once_files_changed_under_an_approval_only_a_later_listing_stands_for_them():
    skill = indexed().offer(inspected()).approve().offer(inspected("Two."))
    with refused("moved"):
        skill.approve(LINE)
    assert skill.approve(LINE, offered_before=LINE.fingerprint).now.approval.version == inspected("Two.")


def test_a_named_fingerprint_approves_exactly_that():
    for made in (V1, inspected()):
        assert Ledger(made).approve(naming("docs:a", made.fingerprint, None)).now.approval.version == made


# Denying


def test_a_denial_stops_every_version_and_denies_the_content_of_each():
    skill = Ledger().approve().offer(V2).approve().offer(V3).deny(reason="No.")
    assert [(each.version, each.by, each.reason) for each in skill.denials.values()] == [
        (v, "ann", "No.") for v in (V1, V2, V3)
    ]
    assert [(each.version, each.state) for each in skill.record.approvals] == [(V2, "ended")]


def test_a_server_cannot_save_a_version_from_denial_by_changing_first():
    skill = Ledger(V1, "revoke").approve().offer(BROKEN).deny()
    assert skill.neighbour(version(path="moved/a"), "docs").now.status == "denied"


def test_a_version_that_a_person_withdrew_is_not_denied_with_a_later_one():
    assert [each.version for each in Ledger().approve().withdraw().offer(V2).deny().denials.values()] == [V2]


def test_denying_again_adds_only_new_content():
    skill = Ledger().approve().deny()
    assert len(skill.deny().denials) == 1
    assert len(skill.offer(GONE).deny().offer(versions.withdrawn(URI, V2)).deny().denials) == 3
    assert skill.neighbour(V2).now.status == "denied"


def test_approving_what_was_denied_lifts_the_denial_and_restores_no_grant():
    skill = Ledger().approve(grants=["exec"]).deny().approve()
    assert (skill.now.status, skill.now.grants, skill.denials) == ("approved", (), {})
    assert skill.decision.denials == ()


def test_approving_a_fix_leaves_the_denied_content_denied():
    skill = Ledger(V1, "stop").deny().offer(V2).approve()
    assert skill.now.status == "approved"
    assert skill.offer(V1).now.status == skill.neighbour(V1).now.status == "denied"


def test_a_denial_without_content_goes_with_the_next_approval():
    assert Ledger(BROKEN).deny().offer(V1).approve().denials == {}


def test_approving_a_copy_overrides_the_denial_there_alone_and_no_later_one():
    skill = Ledger().deny()
    copy = skill.neighbour(V1).approve()
    assert (copy.now.status, skill.now.status) == ("approved", "denied")
    skill.deny()
    assert copy.now.status == "denied"


def test_versions_that_a_denial_stopped_through_a_symlink_do_not_come_back():
    skill = Ledger().approve()
    other = skill.neighbour(version("Other.", "link/a"), "docs").deny()
    assert skill.offer(with_traits(V2, aliases=(other.record.offered.uri,))).now.status == "denied"
    assert skill.approve().offer(V1).now.version.fingerprint == V2.fingerprint


@pytest.mark.parametrize(("offered", "rule"), [(V1, "denied"), (version(path="renamed"), "resembles-denied")])
def test_no_bulk_approval_takes_a_denied_skill_or_its_like(offered, rule):
    skill = Ledger().deny().neighbour(offered)
    with refused(rule, ApprovalNeeded):
        skill.approve(bulk=True)
    assert skill.approve().now.status == skill.neighbour(V2, "third").approve(bulk=True).now.status == "approved"


# Taking back


def test_a_grant_is_revoked_from_every_version_and_only_those_get_a_new_token():
    skill = Ledger().approve(grants=["exec", "allowed-tools"]).offer(V2).approve()
    first, second = skill.record.approvals
    after = skill.revoke("exec").record.approvals
    assert after == (replace(first, revoked=("exec",), grants=("allowed-tools",), token=after[0].token), second)
    assert after[0].token != first.token


def test_only_an_approved_skill_has_grants_to_revoke():
    with refused("usage", match="is pending"):
        Ledger().revoke("exec")


def test_withdrawing_keeps_one_version_or_none_and_denies_nothing():
    skill = Ledger().approve().offer(V2).approve()
    assert [each.version for each in skill.withdraw(V1.fingerprint).record.valid_approvals] == [V1]
    assert (skill.withdraw(V3.fingerprint).offer(V1).now.status, skill.denials) == ("pending", {})
    assert skill.record.last_approval.version == V1
    assert skill.record == skill.withdraw(V1.fingerprint).record


STEPS = st.tuples(st.integers(0, 1), st.sampled_from([V1, V2, GONE, BROKEN, "approve", "bulk", "deny", "withdraw"]))


@given(st.sampled_from(["keep", "stop", "revoke"]), st.lists(STEPS, min_size=8, max_size=25))
def test_only_what_a_person_approved_since_its_last_denial_is_in_service(on_change, steps):
    """Two labels offer the same files. A denial of content holds at both until someone approves that by its id."""
    first = Ledger(V1, on_change)
    skills, approved, barred = [first, first.neighbour(V1)], [set(), set()], set()
    for which, step in steps:
        skill = skills[which]
        if step in ("approve", "bulk"):
            with suppress(SkillwardError):
                fingerprint = skill.approve(bulk=step == "bulk").record.last_approval.fingerprint
                approved[which].add(fingerprint)
                barred -= {fingerprint} if step == "approve" else set()
        elif step in ("deny", "withdraw"):
            barred |= {skill.now.version.fingerprint} if step == "deny" else set()
            getattr(skill, step)()
            approved[which].clear()
        else:
            skill.offer(step)
        for each, allowed in zip(skills, approved, strict=True):
            assert not each.now.approval or each.now.version.fingerprint in allowed - barred
