"""Changes at sources, decisions and deliveries on every route, in two processes, against a simple model.

What was delivered was approved, verified and recorded. What is in service must also be delivered, with the bytes of the
right version, so that refusing everything would not pass. Random runs look for the unforeseen. The fixed walks reach
each cell of the change table whatever the seed.
"""

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.gateway.machine import DEFAULTS, NOTES, ROUTES, SCRIPT, Admission, agent_process


@pytest.fixture(scope="module")
def agent():
    with agent_process() as agent:
        yield agent


@pytest.fixture
def machine(agent):
    machine = Admission(agent)
    yield machine
    machine.teardown()


def test_random_runs(agent):
    """A failing run is printed as it was, since shrinking it would take minutes."""
    runs = settings(max_examples=settings.default.max_examples // 10, stateful_step_count=40, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Admission(agent), settings=runs)


def status_of(machine, skill):
    """Its status, once every invariant and some routes have been held against the model."""
    machine.refresh(skill[0])
    delivered = machine.deliver(skill, ("load", "SKILL.md"))
    assert machine.deliver(skill, ("read", NOTES)) == delivered
    machine.list_natively()
    machine.statuses_are_the_model_s()
    machine.every_delivery_has_its_record_and_nothing_else_does()
    status = machine.listed()[skill].status
    return "withheld" if status == "approved" and not delivered else status


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("repo", ["approved", "approved", "approved", "approved"]),
        ("disk", ["unusable", "approved", "changed", "approved"]),
        ("web", ["unusable", "approved", "changed", "changed"]),
    ],
)
def test_gone_back_another_version_and_back(machine, label, expected):
    skill, found = (label, "one"), []
    machine.publish_and_approve(skill, 1, may_run=True)
    assert sum(machine.deliver(skill, route) for route in ROUTES) == len(ROUTES) - (label != "web")
    for edition in (None, 1, 2, 1):
        machine.publish(skill, edition)
        found.append(status_of(machine, skill))
        assert machine.deliver(skill, ("read", SCRIPT)) == (found[-1] == "approved")
    assert found == expected


@pytest.mark.parametrize("label", DEFAULTS)
def test_held_bytes_outlast_a_source_but_not_a_refused_credential(machine, label):
    found = []
    for state in ("up", "down", "refusing", "down", "up"):
        machine.sources[label].become(state)
        found.append(status_of(machine, (label, "one")))
        machine.restart_and_deliver((label, "one"), ("read", NOTES))
    assert found == ["approved", "approved", *["withheld" if label == "web" else "approved"] * 2, "approved"]


@pytest.mark.parametrize("label", ["repo", "disk"])
def test_several_approved_versions_under_either_setting(machine, label):
    skill, found = (label, "one"), set()
    machine.publish_and_approve(skill, 1, may_run=True)
    machine.publish(skill, 0)
    assert status_of(machine, skill) == "approved"
    machine.revoke(skill, "read")
    machine.publish(skill, 1)
    assert (status_of(machine, skill), machine.deliver(skill, ("read", SCRIPT))) == ("approved", False)
    machine.publish(skill, 2)
    for _ in range(2):
        machine.switch_on_change(label)
        found.add((machine.model.on_change[label], status_of(machine, skill)))
    assert found == {("keep", "approved"), ("stop", "changed")}


@pytest.mark.parametrize("label", DEFAULTS)
def test_a_denial_follows_the_files(machine, label):
    machine.deny((label, "one"))
    assert [status_of(machine, (other, "one")) for other in DEFAULTS] == ["denied"] * 3
    machine.move(label)
    machine.remove_and_add(label)
    machine.publish((label, "two"), 0)  # The denied body under another name.
    machine.approve_all(label, may_run=True)
    assert [status_of(machine, (label, path)) for path in ("moved/one", "two")] == ["denied", "pending"]
    machine.review((label, "moved/one"), may_run=False)
    assert status_of(machine, (label, "moved/one")) == "approved"
    assert {status_of(machine, (other, "one")) for other in DEFAULTS if other != label} == {"denied"}


@pytest.mark.parametrize("label", DEFAULTS)
def test_a_grant_from_another_process_holds_for_the_next_read(machine, label):
    skill = label, "one"
    machine.publish_and_approve(skill, 1, may_run=False)
    assert not machine.deliver(skill, ("read", SCRIPT))
    machine.review(skill, may_run=True)
    assert machine.deliver(skill, ("read", SCRIPT))


@pytest.mark.parametrize("label", DEFAULTS)
def test_the_uri_of_a_skill_that_has_just_gone_does_not_lead_to_another_of_its_name(machine, label):
    machine.unapprove((label, "one"))
    machine.publish_and_approve((label, "moved/one"), 1, may_run=False)
    machine.publish((label, "one"), None)
    assert not machine.deliver((label, "one"), ("load", "SKILL.md"))
