from types import SimpleNamespace

import pytest

from skillward.trust.conversation import crossing, execution, may_preload
from skillward.trust.denials import Denials
from tests.trust.values import V1, V2, Ledger, denial, version


def granted(on_change="keep"):
    return Ledger(V1, on_change).approve(grants=["exec"])


def verdicts(now, made=V1):
    """Without consent and with it, while `made` and another skill that has the grant are in the conversation."""
    active = [(granted().now, V1.fingerprint), (now, made.fingerprint)]
    return execution(active, Denials()), execution(active, Denials(), consented=True)


def test_code_runs_where_every_skill_has_the_grant():
    assert execution([], Denials()) == "allowed"
    assert verdicts(granted().now) == verdicts(granted().offer(V2).now) == ("allowed", "allowed")


@pytest.mark.parametrize(
    "now",
    [
        pytest.param(lambda: "docs:gone", id="removed"),
        pytest.param(lambda: Ledger().approve().now, id="no grant"),
        pytest.param(lambda: granted("stop").offer(V2).now, id="changed"),
        pytest.param(lambda: granted("revoke").offer(V2).approve(grants=["exec"]).now, id="another version's grant"),
    ],
)
def test_otherwise_a_person_can_allow_a_call(now):
    assert verdicts(now()) == ("ask", "allowed")


def test_nobody_can_allow_a_call_past_a_denial():
    assert verdicts(granted().deny().now) == verdicts(Ledger(V2).deny().now) == ("refused", "refused")


def test_an_update_does_not_hide_the_denial_of_the_text_in_the_conversation():
    skill = granted().offer(V2)
    skill.neighbour(version(path="moved/a")).deny()
    assert verdicts(skill.now) == ("refused", "refused")
    assert verdicts(granted().deny().offer(V2).approve().now) == ("refused", "refused")


def test_the_denial_of_another_version_does_not_count():
    skill = granted().offer(V2).approve().offer(third := version("Three.")).approve()
    skill.neighbour(V1).deny()
    assert verdicts(skill.now, V2) == verdicts(skill.now, third) == ("ask", "allowed")


def test_a_denial_inside_the_skill_counts():
    parent = Ledger(made := version(files={"b/SKILL.md": b"Inner."})).approve(grants=["exec"])
    parent.neighbour(version(path="a/b"), "docs").deny()
    assert verdicts(parent.now, made) == ("refused", "refused")


def test_a_denial_that_a_reviewer_overrode_does_not_count():
    assert verdicts(Ledger().deny().neighbour(V1).approve(grants=["exec"]).now) == ("allowed", "allowed")


def test_a_read_crosses_from_every_other_mcp_server_and_from_one_that_is_gone():
    kinds = {"a": "revoke", "b": "revoke", "git": "keep", "folder": "stop"}
    servers = {label: SimpleNamespace(on_change=on_change) for label, on_change in kinds.items()}
    assert crossing(["gone", "a", "b", "git", "folder", "a"], "b", servers) == ("a", "gone")
    assert crossing(["b", "git"], "b", servers) == ()
    assert crossing(["a", "gone", "folder"], "git", servers) == ()


def test_a_user_s_message_preloads_from_any_server_that_was_not_refused():
    servers = dict.fromkeys("ab", SimpleNamespace(on_change="revoke"))
    assert may_preload("b", [], ["a"], servers)
    assert not may_preload("b", [], ["b"], servers)
    assert not may_preload("b", ["a"], [], servers)


def test_a_denial_refuses_after_its_server_is_removed():
    assert execution([("docs:a", "")], Denials([denial(V1)]), consented=True) == "refused"
