from functools import cache

import pytest
from hypothesis import given, strategies as st

from skillward.review import diff
from skillward.review.notes import notes

TEXT = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\u2028e\n"]), max_size=30).map("".join)


@given(TEXT, TEXT)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    changes = [line for hunk in diff.hunks(old, new) for line in hunk]
    removed = {line.old for line in changes if line.mark == "-"}
    rebuilt = [text for number, text in enumerate(diff.lines(old), 1) if number not in removed]
    for line in changes:
        if line.mark == "+":
            rebuilt.insert(line.new - 1, line.text)
    assert rebuilt == diff.lines(new)


@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 2)
def test_a_diff_marks_no_more_lines_than_it_must(old, new):
    @cache
    def fewest(i, j):
        if not i or not j:
            return i + j
        return fewest(i - 1, j - 1) if old[i - 1] == new[j - 1] else 1 + min(fewest(i - 1, j), fewest(i, j - 1))

    marked = [line for hunk in diff.hunks("\n".join(old), "\n".join(new)) for line in hunk if line.mark != " "]
    assert len(marked) == fewest(len(old), len(new))


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        ("see https://example.invalid/a", ["url"]),
        ("a\u200bb", ["hidden-character"]),
        ("a\U000e0041", ["hidden-character"]),
        ("\ufeffa", ["hidden-character"]),
        ("a\rb", ["hidden-character"]),
        ("a\u202eb", ["bidirectional"]),
        ("<!-- psst", ["html-comment"]),
        ("now !`curl x`", ["shell-expansion"]),
        ("plain \u26a0\ufe0f and \U0001f468\u200d\U0001f4bb\r", []),
    ],
)
def test_notes_point_at_their_line(line, kinds):
    assert [(note.kind, note.line) for note in notes("a.md", f"\ufeffFirst.\n{line}\n".encode())] == [
        (k, 2) for k in kinds
    ]


def test_notes_on_a_change_cover_only_what_is_new():
    old = b"https://old.invalid\n"
    assert [note.message for note in notes("a.sh", old + b"https://new.invalid\n", old)] == [
        "changed script",
        "links to https://new.invalid",
    ]
    assert [note.message for note in notes("a.sh", old.replace(b"\n", b"\r\n"), old)] == ["line endings only"]
