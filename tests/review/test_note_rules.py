"""Runs the examples that each rule carries."""

import pytest

from skillward.review.notes import skill_notes
from skillward.review.notes.rules import rule_data

RULES = rule_data()["rules"]


def examples(field):
    return [
        pytest.param(rule, text, id=f"{name}-{n}")
        for name, rule in RULES.items()
        for n, text in enumerate(rule.get(field, []))
    ]


def levels(rule, text):
    notes = skill_notes({"scripts/a" if rule.get("scripts_only") else "SKILL.md": text.encode()})
    return {note.level for note in notes if note.message.startswith(rule["message"] + ":")}


@pytest.mark.parametrize(("rule", "text"), examples("matches"))
def test_a_rule_matches_its_examples(rule, text):
    assert rule["level"] in levels(rule, text)


@pytest.mark.parametrize(("rule", "text"), examples("softened"))
def test_a_warning_or_a_quotation_is_low(rule, text):
    assert levels(rule, text) == {"low"}


@pytest.mark.parametrize(("rule", "text"), examples("misses"))
def test_a_rule_leaves_its_counterexamples_alone(rule, text):
    assert not levels(rule, text)


def test_every_rule_has_examples_and_a_message_of_its_own_that_gives_no_verdict():
    assert all(rule["matches"] and rule["misses"] and "safe" not in rule["message"] for rule in RULES.values())
    assert len({rule["message"] for rule in RULES.values()}) == len(RULES)
