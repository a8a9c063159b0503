import hashlib
import json
from functools import cache

import pytest
from hypothesis import given, strategies as st
from skillward.trust.status import TRANSITIONS

from skillward.review import diff
from skillward.review.notes import notes
from skillward.trust import tools
from skillward.trust.versions import judge_entry, judge_listing

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["uri", "url", "frontmatter", "resources", "name", "type"]), inner)
    ),
    max_leaves=8,
)
TEXT = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\u2028e\n"]), max_size=30).map("".join)


def test_only_a_person_leads_to_approved():
    assert {event for row in TRANSITIONS.values() for event, to in row.items() if to == "approved"} == {"approve"}


@given(st.lists(JSON, max_size=4), st.booleans())
def test_judging_never_raises_and_junk_is_never_usable(items, indexed):
    assert all(version.rule for version in judge_listing(items, indexed=indexed, known={}).values())


def test_the_fingerprint_is_as_documented():
    files = [{"uri": f"skill://a/{name}", "digest": "sha256:" + "0" * 64, "size": 1} for name in ("b.md", "SKILL.md")]
    entry = {"uri": "skill://a/SKILL.md", "frontmatter": {"name": "a", "description": "Größe\n"}, "resources": files}
    form = entry | {"resources": sorted(files, key=lambda file: file["uri"])}
    text = json.dumps(form, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert judge_entry(entry | {"_meta": {}}, {}).fingerprint == "sha256:" + hashlib.sha256(text.encode()).hexdigest()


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


def test_a_tool_name_with_two_definitions_has_none():
    one, other = ({"name": "a", "inputSchema": {}, "description": text} for text in "12")
    good = {"name": "b", "inputSchema": {}}
    assert tools.toolset_of([one, other, good, good, {"name": "c"}, {"name": "d\n", "inputSchema": {}}, 7]) == {
        "b": good
    }
