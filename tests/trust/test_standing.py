import pytest

from skillward.errors import ApprovalNeeded, SkillUnusable
from skillward.limits import Limits
from tests.trust.values import BROKEN, GONE, V1, V2, V3, Ledger, dynamic, read, refused, tool, version, with_traits

STATES = {
    "pending": Ledger,
    "changed": lambda: Ledger(V1, "stop").approve().offer(V2),
    "denied": lambda: Ledger().approve(grants=["exec"]).deny(),
    "unusable": lambda: Ledger(BROKEN),
}


@pytest.mark.parametrize("status", STATES)
def test_out_of_service_there_is_no_approval_and_a_refusal_says_why(status):
    now = STATES[status]().serve(tool("One")).now
    assert (now.id, now.status, now.approval, now.grants) == ("docs:a", status, None, ())
    assert now.binding("One") == ({}, [])
    assert now.waiting == (status in ("pending", "changed"))
    expected = (SkillUnusable, "entry-malformed") if status == "unusable" else (ApprovalNeeded, status)
    assert (type(now.refusal()), now.refusal().rule) == expected


def test_an_approved_skill_has_its_grants_and_nothing_waits():
    now = Ledger().approve(grants=["exec"]).now
    assert (now.status, now.grants, now.entry, now.rule, now.denial) == ("approved", ("exec",), V1.entry, None, None)
    assert (now.waiting, now.superseded, now.has_update) == (False, False, False)
    assert now.candidate() is now
    assert isinstance(now.refusal(), SkillUnusable)


def test_the_server_s_words_are_only_in_the_detail():
    error = Ledger(BROKEN).now.refusal()
    assert (error.detail, "broken" in str(error)) == ("it is broken", False)
    with refused("entry-malformed", SkillUnusable):
        _ = Ledger(BROKEN).now.entry


def test_an_update_is_the_candidate_and_has_no_approval():
    now = Ledger().approve(grants=["exec"]).offer(V2).now
    candidate = now.candidate()
    assert now.has_update
    assert (candidate.version, candidate.status, candidate.grants) == (V2, "changed", ())


@pytest.mark.parametrize("offered", [GONE, BROKEN])
def test_an_unusable_offer_is_no_update_and_waits_until_it_is_accepted(offered):
    skill = Ledger().approve().offer(offered)
    assert (skill.now.superseded, skill.now.has_update, skill.now.waiting) == (True, False, True)
    assert (skill.approve().now.version, skill.now.waiting) == (V1, False)


def test_a_denial_outranks_being_unusable():
    assert Ledger(dynamic()).deny().now.status == "denied"


def test_content_that_is_denied_elsewhere_stops_until_that_denial_is_lifted():
    skill = Ledger().approve()
    copy = skill.neighbour(version(path="x/a")).deny()
    assert (skill.now.status, skill.now.denial) == ("denied", copy.decision.denials[0])
    copy.approve()
    assert skill.now.status == "approved"


def test_where_the_kept_version_is_denied_its_update_waits():
    skill = Ledger().approve().offer(V2)
    skill.neighbour(V1).deny()
    assert (skill.now.version, skill.now.status) == (V2, "changed")


def test_a_denied_skill_withholds_its_parent():
    parent = Ledger(version(files={"b/SKILL.md": b"Inner."})).approve()
    child = parent.neighbour(version(path="a/b"), "docs").deny()
    now = parent.now
    assert (now.status, now.rule, now.denial) == ("unusable", "nested-denied", child.decision.denials[0])


@pytest.mark.parametrize(
    ("files", "spare_bytes", "rule"), [(2, 0, None), (1, 0, "too-many-files"), (2, -1, "too-large")]
)
def test_a_host_s_own_limits_apply_exactly(files, spare_bytes, rule):
    skill = Ledger(version(files={"b.md": b"x"})).approve()
    size = sum(file.size for file in skill.now.entry.files)
    skill.limits = Limits(skill_files=files, skill_bytes=size + spare_bytes)
    assert (skill.now.rule, bool(skill.now.approval)) == (rule, not rule)


def test_limits_have_nothing_to_say_of_a_version_without_an_entry():
    skill = Ledger(BROKEN)
    skill.limits = Limits(skill_files=1)
    assert skill.now.rule == "entry-malformed"


def in_folder(made):
    return with_traits(read(made), folder="a")


def test_a_likeness_that_a_reviewer_weighed_does_not_count_again():
    skill = Ledger(in_folder(V1)).deny().offer(in_folder(V2))
    assert skill.now.resembles() == [*skill.denials.values()]
    assert skill.approve().now.resembles() == []
    assert skill.offer(in_folder(V3)).now.candidate().resembles() == []
    assert skill.approve().offer(in_folder(version("Four."))).now.candidate().resembles() == []


def test_approving_a_fix_does_not_excuse_the_return_of_the_denied_body():
    skill = Ledger(in_folder(V1)).deny().offer(in_folder(V2)).approve()
    assert skill.offer(in_folder(version("One.\n"))).now.candidate().resembles() == [*skill.denials.values()]


def test_a_denial_since_the_approval_counts_for_the_update_and_not_for_the_version_in_service():
    skill = Ledger(read(V1)).approve().offer(read(version("One.\n")))
    skill.neighbour(read(version(path="b"))).deny()
    assert skill.now.resembles() == []
    assert skill.now.candidate().resembles() == [*skill.denials.values()]


@pytest.mark.parametrize(("chosen", "after_edit"), [(("t",), ("t",)), ("all", "default"), ("default", "default")])
def test_a_list_of_tools_outlasts_an_edit_and_all_does_not(chosen, after_edit):
    skill = Ledger(tools=[tool("t")])
    assert skill.now.tool_choice == "default"
    assert skill.approve(tools=chosen).now.tool_choice == chosen
    assert skill.offer(V2).now.candidate().tool_choice == after_edit


def test_new_and_changed_tools_are_withheld():
    skill = Ledger(tools=[tool("same"), tool("edited"), tool("gone")]).approve(tools="all")
    skill.serve(tool("same"), tool("edited", description="New."), tool("new"))
    assert skill.now.binding(None) == ({"same": tool("same")}, ["edited", "new"])
