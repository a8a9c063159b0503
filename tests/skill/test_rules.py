import pytest

from skillward.skill.rules import is_name, violations

GOOD = {"name": "a" * 64, "description": "d" * 1024, "compatibility": "c" * 500, "metadata": {"a": "b"}, "x": [1]}


def test_fields_at_their_limits_break_no_rule():
    assert list(violations(GOOD)) == []


@pytest.mark.parametrize("name", ["", "A", "a b", "a_b", "-a", "a-", "a--b", "é", "a\n", "a" * 65, 1])
def test_illegal_names(name):
    assert not is_name(name)


@pytest.mark.parametrize(
    ("field", "value", "rule"),
    [
        ("name", None, "name-missing"),
        ("name", "PDF", "name-illegal"),
        ("description", " \n", "description-missing"),
        ("description", 1, "description-missing"),
        ("description", "d" * 1025, "description-length"),
        ("compatibility", [], "compatibility-type"),
        ("compatibility", "c" * 501, "compatibility-length"),
        ("metadata", None, "metadata-type"),
        ("metadata", {"v": 1.1}, "metadata-value"),
        ("allowed-tools", ["Read"], "allowed-tools-type"),
    ],
)
def test_each_fault_breaks_its_own_rule(field, value, rule):
    assert [(found.rule, found.field) for found in violations({**GOOD, field: value})] == [(rule, field)]
