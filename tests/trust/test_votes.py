from hypothesis import given, strategies as st
from msgspec.structs import replace

from skillward.trust.decisions import with_votes_that_count
from skillward.trust.grants import GRANTS
from skillward.trust.policy import Policy
from skillward.trust.seen import as_listed
from tests.trust.values import BROKEN, V1, V2, V3, Ledger, refused, tool, version

A, B = tool("a"), tool("b")
NAMES_A = version("Call a.")


def two(offered=V1, **more):
    return Ledger(offered, **more).under(reviewers=2)


def bound(ledger):
    return sorted(ledger.now.binding("Call a.").bound)


def voters(ledger):
    return [vote.approvers[0].by for vote in ledger.record.votes]


def test_a_version_needs_different_people():
    ledger = two().approve(reason="First.").approve(actor="ANN@desk")
    assert (ledger.now.status, ledger.now.waiting, voters(ledger)) == ("pending", True, ["ANN@desk"])
    assert ledger.decision.vote == ledger.now.votes[0]
    assert "another reviewer" in str(ledger.now.refusal())
    ledger.approve(actor="bob")
    assert [each.by for each in ledger.now.approval.approvers] == ["ANN@desk", "bob"]
    assert (ledger.now.waiting, ledger.record.votes, ledger.decision.vote) == (False, (), None)
    assert not Ledger().under(reviewers=3).approve().approve(actor="bob").now.approval


def test_a_grant_waits_until_enough_people_have_given_it():
    ledger = two().approve(grants=GRANTS).approve(actor="bob", grants=["exec"])
    assert (ledger.now.grants, voters(ledger), ledger.now.waiting) == (("exec",), ["ann"], True)
    assert ledger.decision.vote is None
    ledger.approve(actor="cy", grants=["allowed-tools"])
    assert (ledger.now.grants, voters(ledger)) == (GRANTS, [])
    assert [each.by for each in ledger.now.approval.approvers] == ["bob", "ann", "cy"]


def test_one_person_asking_for_more_changes_nothing_in_force():
    ledger = two().approve().approve(actor="bob")
    before = ledger.now.approval
    ledger.approve(actor="cy", grants=["exec"])
    assert (ledger.now.approval, voters(ledger)) == (before, ["cy"])
    assert ledger.decision.vote.grants == ("exec",)
    assert voters(ledger.revoke("allowed-tools")) == ["cy"]
    assert voters(ledger.revoke("exec")) == []


def test_a_first_approval_keeps_its_grants_unless_they_are_chosen_anew():
    ledger = two().approve(grants=GRANTS)
    assert ledger.approve().record.votes[0].grants == GRANTS
    assert ledger.approve(grants=["exec"], replaces_vote=True).record.votes[0].grants == ("exec",)
    assert ledger.approve(actor="bob").now.grants == ()
    assert ledger.approve(replaces_vote=True).record.votes[0].grants == ("exec",)  # It is now a grant that waits.


def test_only_the_votes_of_that_very_name_are_withdrawn():
    record = Ledger().under(reviewers=3).approve().approve(actor="bob").record
    assert [vote.approvers[0].by for vote in with_votes_that_count(record, Policy(), "ann").votes] == ["bob"]
    assert with_votes_that_count(record, Policy(), "ann@laptop") == record


def test_a_vote_that_repeated_a_grant_does_not_help_to_give_it_back():
    def with_waiting_vote():
        return Ledger().approve(grants=["exec"]).under(reviewers=2).approve(actor="bob", grants=["allowed-tools"])

    assert with_waiting_vote().approve(revoke=["exec"]).approve(grants=["exec"]).now.grants == ()
    assert with_waiting_vote().withdraw().approve(grants=["exec"]).now.approval is None
    assert voters(with_waiting_vote().withdraw(keep=V1.fingerprint)) == ["bob"]
    assert voters(with_waiting_vote().approve(actor="bob", revoke=["exec"])) == ["bob"]
    assert voters(two().approve().withdraw()) == ["ann"]
    assert voters(with_waiting_vote().approve(actor="cy")) == ["bob"]


def test_a_vote_that_repeated_a_tool_does_not_help_to_give_it_back():
    ledger = Ledger(NAMES_A, tools=[A, B]).approve(tools=("a", "b")).under(reviewers=2)
    ledger.approve(actor="bob", grants=["exec"]).approve(tools=("a",))
    assert bound(ledger.approve(tools=("a", "b"))) == ["a"]


def test_one_person_can_take_away():
    ledger = two().approve(grants=GRANTS).revoke("exec").approve(actor="bob", grants=GRANTS)
    assert ledger.now.grants == ("allowed-tools",)
    assert ledger.approve(actor="cy", revoke=["allowed-tools"]).now.grants == ()
    assert two().approve().deny().record.votes == ()


def test_a_tool_is_bound_once_enough_people_chose_it_and_saw_it():
    ledger = two(NAMES_A, tools=[A, B]).approve(tools="all")
    assert ledger.now.tool_choice == "all"
    assert bound(ledger.approve(actor="bob")) == ["a", "b"]
    assert bound(ledger.approve(actor="cy", tools=("a", "b"))) == ["a", "b"]
    assert (bound(ledger.approve(actor="cy", tools=("b",))), voters(ledger)) == (["b"], [])
    assert (bound(ledger.approve(actor="cy", tools=("a", "b"))), voters(ledger)) == (["b"], ["cy"])
    assert (bound(ledger.approve(actor="cy", tools="default")), voters(ledger)) == (["b"], ["cy"])
    assert bound(ledger.approve(actor="ann")) == ["a"]
    assert (bound(ledger.approve(actor="cy", tools=())), voters(ledger)) == ([], [])

    ledger = two(NAMES_A, tools=[A, B]).approve(tools="all").approve(actor="bob", tools="default")
    assert (ledger.now.status, bound(ledger), voters(ledger)) == ("approved", [], ["ann", "bob"])


def test_a_definition_is_pinned_only_as_enough_people_saw_it():
    ledger = two(NAMES_A, tools=[A]).approve()
    ledger.approve(as_listed(ledger.now), actor="bob")
    assert (bound(ledger), voters(ledger)) == ([], ["ann"])
    assert bound(ledger.approve(actor="bob")) == ["a"]
    ledger.serve(A, B).approve()
    assert (bound(ledger), voters(ledger)) == (["a"], ["ann"])
    assert ledger.record.pinned_toolsets == {ledger.now.approval.toolset, ledger.server.toolset}
    ledger.serve(tool("a", description="Other."), B).approve(actor="bob")
    assert (bound(ledger), voters(ledger)) == ([], ["bob"])
    assert bound(ledger.approve()) == ["a"]


def test_a_vote_asks_only_for_the_tools_that_the_text_names():
    for text, waiting in (("Call a.", ["ann"]), ("Call nothing.", [])):
        ledger = two(NAMES_A, tools=[A]).approve()
        ledger.moment = ledger.moment._replace(skill_texts={NAMES_A.fingerprint: text})
        assert voters(ledger.approve(as_listed(ledger.now), actor="bob")) == waiting


def test_a_vote_is_for_one_version():
    ledger = two().approve().approve(actor="bob").approve(grants=["exec"]).offer(V2).approve()
    assert (ledger.now.version, len(ledger.now.votes), len(ledger.now.candidate().votes)) == (V1, 1, 1)
    assert len(ledger.revoke("allowed-tools").record.votes) == 2
    assert len(ledger.offer(V3).offer(V2).record.votes) == 1
    assert ledger.approve(actor="bob").now.version == V1
    assert ledger.approve(actor="cy").now.version == V2
    assert not two().approve().offer(BROKEN).now.waiting


def test_a_denial_is_overturned_only_by_enough_people_who_knew_of_it():
    ledger = two().approve()
    ledger.neighbour(V1).deny()
    assert (ledger.now.votes, ledger.now.waiting) == ([], False)
    ledger.approve(actor="bob")
    assert (ledger.now.status, ledger.now.waiting, voters(ledger)) == ("denied", True, ["bob"])
    assert ledger.approve().now.status == "approved"
    own = two().deny().approve()
    with refused("denied"):
        raise own.now.refusal()


def test_a_vote_that_the_policy_would_now_refuse_does_not_count():
    ledger = two().approve(unattended=True).under(reviewers=2, unattended=False).approve(actor="bob")
    assert (ledger.now.approval, voters(ledger)) == (None, ["bob"])


def test_votes_do_not_outlast_a_policy_of_one_reviewer():
    ledger = two().approve(grants=["exec"]).under().approve(actor="bob")
    assert (ledger.now.grants, ledger.record.votes) == ((), ())


def test_a_barred_skill_does_not_wait():
    ledger = two().approve()
    ledger.server = replace(ledger.server, barred=True)
    assert not ledger.now.waiting


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([V1, V2]), st.sets(st.sampled_from(GRANTS)))))
def test_nothing_is_in_force_that_only_one_person_gave(steps):
    ledger, gave = two(), set()
    for person, offered, grants in steps:
        ledger.offer(offered).approve(actor=person, grants=grants)
        gave |= {(person, offered.fingerprint, what) for what in ("version", *grants)}
        for approval in ledger.record.valid_approvals:
            for what in ("version", *approval.grants):
                assert sum((each, approval.fingerprint, what) in gave for each in "abc") >= 2


def test_a_grant_in_force_stays_while_one_person_amends():
    ledger = two(tools=[A]).approve(grants=["exec"]).approve(actor="bob", grants=["exec"])
    assert ledger.approve(actor="cy", tools=("a",)).now.grants == ("exec",)


def test_a_choice_that_waits_is_not_taken_on_by_whoever_did_not_see_it():
    def waiting():
        return two(tools=[A]).approve().approve(actor="bob").approve(actor="cy", tools=("a",))

    ledger = waiting()
    assert ledger.approve(as_listed(ledger.now)).now.approval.tools == "default"
    assert waiting().approve(amends_only=True).now.approval.tools == "default"
    assert waiting().approve().now.approval.tools == ("a",)


def test_a_word_is_no_list_of_its_letters():
    ledger = two(tools=[A, tool("l")]).approve(tools=("a", "l")).approve(actor="bob")
    assert ledger.approve(actor="cy", tools="all").now.approval.tools == ("a", "l")


def test_after_a_denial_nothing_of_the_ended_approval_counts():
    ledger = two().approve(grants=["exec"]).approve(actor="bob", grants=["exec"]).deny().approve(grants=["exec"])
    assert voters(ledger.revoke("allowed-tools")) == ["ann"]
    assert voters(ledger.offer(V2)) == []


def test_a_refusal_names_only_the_remedy_that_applies():
    for ledger in Ledger(), Ledger().deny():
        assert str(ledger.now.refusal()).endswith(". A reviewer can start with `skillward show docs:a`.")


def test_a_person_who_amends_without_a_reason_keeps_theirs():
    assert Ledger().approve(reason="Why.").approve(grants=["exec"]).now.approval.approvers[0].reason == "Why."


def test_approving_again_keeps_ones_own_waiting_grant_and_takes_on_no_other():
    ledger = two().approve(grants=["exec"]).approve(actor="Ann@desk")
    assert ledger.now.votes[0].grants == ("exec",)
    assert ledger.approve(actor="bob").now.grants == ()


def test_votes_that_a_policy_does_not_heed_are_withdrawn():
    record = Ledger().under(reviewers=3).approve(unattended=True).approve(actor="bob").record
    kept = with_votes_that_count(record, Policy(unattended=False), None).votes
    assert [vote.approvers[0].by for vote in kept] == ["bob"]


def test_a_first_approval_that_is_given_again_keeps_its_reason():
    ledger = Ledger().under(reviewers=3).approve(reason="Read it.").approve(actor="bob").approve()
    assert [vote.approvers[0].reason for vote in ledger.record.votes] == ["", "Read it."]
