"""Untrusted text stays text, and all of it is shown."""

import html
import re
from collections import Counter
from datetime import date, timedelta

import pytest
from hypothesis import given, strategies as st

from skillward.console import lines
from skillward.console.audit_page import cell
from skillward.console.chart import chart
from skillward.console.text import marked, rendered
from skillward.review import diff
from skillward.skill.inert import HIDDEN, visible

PIECES = [
    *"\n\n\n |-*_`#>[]()!:\\\"'&<\t\r\u200b\u202e\U000e0041",
    "```",
    "1. ",
    "<!--",
    "-->",
    "&#8203;",
    "<b>",
    "word",
    "é",
]
markdown = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)
OURS = re.compile(
    r"</?(?:p|pre|code|em|strong|blockquote|[uo]l|li|[hb]r|t(?:able|head|body|[rhd])|mark)"
    r'(?: (?:class|start|value)="[\w -]+")?(?: /)?>'
)


def read(page):
    assert "<" not in OURS.sub("", page)
    return html.unescape(OURS.sub("", page))


@given(markdown)
def test_marked_text_reads_as_written(text):
    assert read(str(marked(text))) == visible(text)


@given(markdown)
def test_rendering_makes_no_foreign_markup_and_loses_no_letter(text):
    shown = read(str(rendered(text)))
    assert not HIDDEN.search(shown)
    assert not Counter(filter(str.isalpha, visible(text.replace("\r\n", "\n")))) - Counter(shown)


@pytest.mark.parametrize(
    "text",
    [
        "<!-- secret -->",
        "[//]: # (secret)",
        '[a](b "secret")',
        "![secret](a.png)",
        "```secret\ncode\n```",
        "| a |\n|:-:|\n| b | secret |",
        "> " * 200 + "secret",
        "<details hidden>secret</details>",
    ],
    ids=lambda text: text[:20],
)
def test_what_markdown_would_hide_is_shown(text):
    assert "secret" in read(str(rendered(text)))


@given(markdown, markdown)
def test_a_diff_shows_every_changed_line_whole(old, new):
    hunks = diff.hunks(old, new)
    pairs = lines.diff_rows(hunks)
    for side, other_mark in enumerate("+-"):
        shown = [read(re.sub("</?(del|ins)>", "", pair.sides()[side])) for pair in pairs if pair[side]]
        assert shown == [visible(line.text) for hunk in hunks for line in hunk if line.mark != other_mark]


@given(st.text('=+-@ \t\r\n;"a＝'))
def test_no_cell_starts_a_formula(text):
    for piece in cell(text).split(";"):
        assert not piece.lstrip(' "').startswith((*"=+-@＝\t\r",))


@given(st.integers(0, 5000), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 23), st.integers(0, 10**7))))
def test_a_chart_keeps_every_count_within_its_scale(days, counts):
    since = date(2026, 1, 1)
    hours = [(f"{since + timedelta(int(part * days))}T{hour:02}", count, 1, 2) for part, hour, count in counts]
    drawn = chart(hours, since, since + timedelta(days))
    assert sum(bar.loads for bar in drawn.bars) == sum(count for _, _, count in counts)
    assert len(drawn.bars) <= 72
    assert max(bar.loads + bar.refusals + bar.others for bar in drawn.bars) <= drawn.top
