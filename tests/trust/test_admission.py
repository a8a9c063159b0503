import pytest

from skillward.errors import ApprovalNeeded, GrantNeeded, ServerUnreachable, ToolRefused, VerificationFailed
from skillward.limits import Limits
from skillward.trust import admission
from skillward.trust.admission import Admitted, admit, bound_tool, check_copy, release
from skillward.trust.verify import verify
from tests.trust.values import BROKEN, V1, V2, Ledger, dynamic, read, refused, skill_file, tool, verified, version

FILES = {"notes.md": b"Notes.", "run.py": b"print()", "tool": b"#!/bin/sh"}
REFUSAL = ServerUnreachable("It refuses us.", rule="unauthorized")


def admitted(made, *grants):
    now = Ledger(made).approve(grants=grants).now
    return admit(now, now)


def test_only_admit_makes_an_admitted():
    with pytest.raises(TypeError):
        Admitted(Ledger().approve().now, object())


def test_an_approval_that_is_still_in_force_is_admitted_as_it_stands_now():
    skill = Ledger().approve()
    held, now = skill.now, skill.offer(V2).now
    assert admit(held, now).standing is now


@pytest.mark.parametrize("consented", [False, True])
@pytest.mark.parametrize(
    ("event", "rule"),
    [
        (lambda skill: skill.deny(), "denied"),
        (lambda skill: skill.withdraw(), "pending"),
        (lambda skill: skill.offer(V2), "changed"),
        (lambda skill: skill.offer(BROKEN), "entry-malformed"),
        (lambda skill: skill.offer(dynamic()), "dynamic"),
        (lambda skill: skill.offer(V2).approve(), "approval-replaced"),
        (lambda skill: skill.revoke("exec"), "approval-replaced"),
        (lambda skill: skill.deny().approve(grants=["exec"]), "approval-replaced"),
    ],
)
def test_what_was_held_is_not_admitted_after(event, rule, consented):
    skill = Ledger(V1, "stop").approve(grants=["exec"])
    held = skill.now
    with refused(rule):
        admit(held, event(skill).now, consented=consented)


def test_an_unapproved_version_is_not_admitted_on_another_s_approval():
    now = Ledger().approve().offer(V2).now
    with refused("approval-replaced"):
        admit(now.candidate(), now)


def test_a_refused_credential_stops_held_bytes_and_a_denial_is_told_first():
    skill = Ledger().approve()
    with refused("unauthorized", ServerUnreachable):
        admit(skill.now, skill.now, refused=REFUSAL)
    with refused("denied", ApprovalNeeded):
        admit(skill.now, skill.deny().now, refused=REFUSAL)


def test_a_dynamic_skill_goes_out_only_with_consent_and_never_once_denied():
    skill = Ledger(dynamic())
    held = skill.now
    assert admit(held, skill.now, consented=True).standing is held
    with refused("dynamic"):
        admit(held, held)
    with refused("entry-malformed"):
        admit(held, Ledger(BROKEN).now, consented=True)
    with refused("denied"):
        admit(held, skill.deny().now, consented=True)


def test_a_dynamic_skill_s_files_go_out_up_to_the_limits():
    skill = Ledger(dynamic())
    skill.limits = Limits(skill_files=2, skill_bytes=10)
    proof = admit(skill.now, skill.now, consented=True)
    assert release(proof, verify(skill.now.entry, "any.md", None, b"Text.")) == b"Text."
    admission.check_fetched(proof, {"a": 5, "b": 5})
    for sizes in ({"a": 5, "b": 6}, {"a": 0, "b": 0, "c": 0}):
        with refused("too-large"):
            admission.check_fetched(proof, sizes)


@pytest.mark.parametrize("path", ["run.py", "tool"])
def test_code_goes_out_only_with_exec(path):
    made = version(files=FILES)
    assert release(admitted(made, "exec"), verified(made, path)) == FILES[path]
    with refused("exec-not-granted", GrantNeeded, "is code, and needs the exec grant"):
        release(admitted(made, "allowed-tools"), verified(made, path))


def test_an_ungranted_field_holds_back_no_other_file():
    made = version(files=FILES, hooks="x")
    assert release(admitted(made), verified(made, "notes.md"), whole=True) == b"Notes."


@pytest.mark.parametrize(
    ("made", "grant", "rule", "left_out"),
    [
        (version("!`id`"), "exec", "exec-not-granted", b"`id`"),
        (version(hooks="x"), "exec", "exec-not-granted", b"hooks"),
        (version(tools="Read"), "allowed-tools", "not-granted", b"Read"),
    ],
)
def test_without_a_grant_the_skill_file_goes_out_in_part_or_not_at_all(made, grant, rule, left_out):
    file = verified(made)
    assert release(admitted(made, grant), file, whole=True) == file.data
    assert left_out not in release(admitted(made), file)
    with refused(rule, GrantNeeded, f"--grant {grant}"):
        release(admitted(made), file, whole=True)


def test_a_file_of_another_version_does_not_go_out():
    with refused("file-unlisted", VerificationFailed):
        release(admitted(V1), verified(V2))
    with refused("file-unlisted", VerificationFailed):
        bound_tool(admitted(V1), verified(V2), "two")


def test_a_model_is_told_only_of_files_that_it_can_read():
    made = read(version(files=FILES))
    assert admission.readable_files(admitted(made)) == ("notes.md",)
    assert admission.readable_files(admitted(made, "exec")) == tuple(FILES)


def test_a_copy_needs_every_grant_that_is_asked_for():
    made = version(hooks="x", tools="Read")
    check_copy(admitted(made, "exec", "allowed-tools"), [])
    assert admission.is_whole(admitted(V1, "exec"))
    with refused("not-granted", GrantNeeded, "approve docs:a --grant allowed-tools`"):
        check_copy(admitted(made, "exec"), [])


def test_a_copy_needs_each_nested_skill_approved_and_granted():
    outer = admitted(version(files={"b/SKILL.md": skill_file(name="b", hooks="x"), "bb.md": b""}))
    inner = Ledger(version(path="a/b", hooks="x"))
    with refused("pending", ApprovalNeeded, "docs:a holds another skill"):
        check_copy(outer, [inner.now])
    with refused("not-granted", GrantNeeded):
        check_copy(outer, [inner.approve().now])
    check_copy(outer, [inner.approve(grants=["exec"]).now, Ledger(BROKEN).now])


def test_a_copy_does_not_publish_a_nested_skill_s_unapproved_update():
    inner = Ledger(version("One.", "a/b")).approve().offer(version("Two.", "a/b"))
    outer = admitted(version(files={"b/SKILL.md": skill_file("Two.", "b")}))
    with refused("changed", ApprovalNeeded, "not the version in service"):
        check_copy(outer, [inner.now])
    check_copy(outer, [inner.approve().now])


def test_only_a_bound_tool_can_be_called():
    made = version("Call same and edited.")
    skill = Ledger(made, tools=[tool("same"), tool("edited"), tool("other")]).approve()
    now = skill.serve(tool("same"), tool("edited", description="New."), tool("other")).now
    assert bound_tool(admit(now, now), verified(made), "same") == tool("same")
    for name, rule in [("edited", "tool-changed"), ("other", "tool-unbound")]:
        with refused(rule, ToolRefused, r"Its tools are: same\."):
            bound_tool(admit(now, now), verified(made), name)
    with refused("tool-unbound", match="It has no tools"):
        bound_tool(admitted(V1), verified(V1), "same")
