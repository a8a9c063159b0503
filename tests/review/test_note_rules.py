"""Runs the examples that each rule carries."""

import json
from itertools import product

import pytest
from hypothesis import given, settings, strategies as st

from skillward.review.notes import skill_notes
from skillward.review.notes.indexing import index
from skillward.review.notes.rules import Rules, rule_data, rules
from skillward.review.notes.statements import Statements, plain
from skillward.review.notes.triggers import INDEX, Triggers, triggers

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


def test_the_index_is_that_of_the_rules():
    up_to_date = INDEX.read_text(encoding="utf-8") == index(rules())
    assert up_to_date, "run `python -m skillward.review.notes.indexing`"


def test_the_index_keeps_no_example_from_a_part_that_it_matches():
    known = rules()
    written = "\n\n".join(text for rule in RULES.values() for text in rule["matches"])
    texts = Statements(plain(written), markdown=True).texts
    possible = triggers().parts_in(texts)
    for text in texts:
        matched = {part for part in range(len(known.parts)) if known.find(part, text) is not None}
        assert matched <= possible.get(text, set()), text


PATTERNS = st.recursive(
    st.sampled_from(["a", "ab", "b", " ", r"\.", r"\w", r"\S", "[. ]", "[.,]"]),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=3).map("".join)
        | st.builds("({}|{})".format, inner, inner | st.sampled_from(["", "^", "$", r"\b"]))
        | st.builds("({}){}".format, inner, st.sampled_from(["?", "*", "+", "{2}", "{0,2}"]))
        | inner.map("{{{}}}".format)
    ),
    max_leaves=6,
)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(PATTERNS)
def test_the_index_of_any_pattern_lets_through_all_that_it_matches(pattern):
    known = Rules({"sources": {"only": f"({pattern})"}, "terms": {}, "rules": {}})
    texts = [bytes(letters) for size in range(5) for letters in product(b"ab .", repeat=size)]
    matched = {text for text in texts if known.find(0, text) is not None}
    assert matched <= Triggers(json.loads(index(known))).parts_in(texts).keys()
