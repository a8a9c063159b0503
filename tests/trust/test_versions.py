import hashlib
import json

import pytest
from hypothesis import given, strategies as st

from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.skill.index import IndexItem
from skillward.trust import versions
from skillward.trust.records import Traits
from skillward.trust.verify import Verified
from skillward.trust.versions import examined, judge_entry, judge_inspection, judge_listing, with_traits_of
from tests.trust.values import (
    BROKEN,
    GONE,
    URI,
    V1,
    V2,
    approval,
    dynamic,
    index_item,
    inspected,
    raw_entry,
    read,
    record,
    skill_file,
    uninspected,
    verified,
    version,
    with_traits,
)

ITEM = IndexItem(**index_item())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from([URI, "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["uri", "url", "frontmatter", "resources", "name", "type"]), inner)
    ),
    max_leaves=8,
)


@given(st.lists(JSON, max_size=4), st.booleans())
def test_judging_never_raises_and_junk_is_never_usable(items, indexed):
    assert all(each.rule for each in judge_listing(items, indexed=indexed, known={}).values())


def test_the_fingerprint_is_as_documented():
    files = [{"uri": f"skill://a/{name}", "digest": "sha256:" + "0" * 64, "size": 1} for name in ("b.md", "SKILL.md")]
    entry = {"uri": URI, "frontmatter": {"name": "a", "description": "Größe\n"}, "resources": files}
    form = entry | {"resources": sorted(files, key=lambda file: file["uri"])}
    text = json.dumps(form, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert judge_entry(entry | {"_meta": {}}, {}).fingerprint == "sha256:" + hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        ({}, None),
        ({"resources": []}, "skill-file-unlisted"),
        ({"resources": 7}, "entry-malformed"),
        ({"resources": "dynamic"}, "dynamic"),
        ({"frontmatter": {"name": "b", "description": "D."}}, "name-uri-mismatch"),
        ({"frontmatter": {"name": "a", "description": "\ud800"}}, "entry-malformed"),
    ],
)
def test_an_entry_is_usable_or_has_a_rule(edit, rule):
    assert judge_listing([raw_entry() | edit], indexed=False, known={})[URI].rule == rule


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        ({}, None),
        ({"type": "archive"}, "index-type"),
        ({"name": "b"}, "name-uri-mismatch"),
        ({"name": 1}, "entry-malformed"),
    ],
)
def test_an_index_item_is_usable_or_has_a_rule(edit, rule):
    assert judge_listing([index_item() | edit], indexed=True, known={})[URI].rule == rule


def test_only_an_unchanged_entry_comes_back_as_it_is_known():
    assert judge_entry(raw_entry(), {URI: V1}) is V1
    assert judge_entry(raw_entry(), {URI: V2}) == V1


def test_an_index_item_keeps_its_inspection_while_it_is_unchanged_and_usable():
    def listed(known, description="D."):
        return judge_listing([index_item(description)], indexed=True, known={URI: known})[URI]

    assert listed(inspected()) == inspected()
    assert listed(inspected(), "Other.") == uninspected("Other.")
    assert listed(versions.unreadable(ITEM)) == uninspected()


@pytest.mark.parametrize(("bodies", "rule"), [("aa", None), ("ab", "uri-repeated"), ("aba", "uri-repeated")])
def test_a_uri_with_two_entries_has_none(bodies, rule):
    assert judge_listing(map(raw_entry, bodies), indexed=False, known={})[URI].rule == rule


@pytest.mark.parametrize("uri", [7, "", "x" * (LIMITS.uri_chars + 1), "a\0", "a\ud800"], ids=range(5))
def test_a_uri_that_no_database_stores_is_replaced(uri):
    stored = judge_entry({"uri": uri}, {}).uri
    assert 0 < len(stored.encode()) <= LIMITS.uri_chars
    assert "\0" not in stored


@pytest.mark.parametrize("uri", ["skill://\u200b/a/SKILL.md", "x" * LIMITS.uri_chars], ids=range(2))
def test_a_malformed_entry_keeps_its_uri_and_so_counts_against_that_skill(uri):
    assert judge_entry({"uri": uri}, {}).uri == uri


def test_an_entry_that_is_no_object_is_unusable():
    assert judge_entry([URI], {}).rule == "entry-malformed"


def test_a_problem_is_one_short_line():
    assert versions.unusable(URI, "failed", "a\n" + "b" * 999).problem == "a<U+000A>" + "b" * 498


def test_an_inspection_pins_the_files_and_the_index_description():
    assert (
        len({each.fingerprint for each in (uninspected(), inspected(), inspected("Two."), inspected("One.", "E."))})
        == 4
    )
    assert versions.announced(inspected()) == uninspected().fingerprint
    assert versions.announced(V1) == V1.fingerprint


@pytest.mark.parametrize(
    ("data", "rule"), [(b"Text.", "frontmatter-missing"), (skill_file(name="b"), "name-uri-mismatch")]
)
def test_an_inspection_can_show_an_item_to_be_unusable(data, rule):
    judged = judge_inspection(ITEM, {"SKILL.md": data})
    assert (judged.rule, judged.index_item) == (rule, ITEM)


def test_only_having_nothing_is_an_absence():
    assert all(map(versions.is_absence, [GONE, versions.unreadable(ITEM)]))
    assert not any(map(versions.is_absence, [V1, BROKEN, dynamic(), versions.substituted(URI)]))


def test_a_withdrawn_version_keeps_what_a_denial_needs():
    gone = versions.withdrawn(URI, read(V1))
    assert (gone.entry, gone.traits) == (V1.entry, read(V1).traits)
    assert versions.withdrawn(URI, None).entry is None


def test_after_an_absence_the_approved_version_is_the_one_to_recognise():
    assert versions.last_offer(record(GONE, approval(V1))) is V1
    assert versions.last_offer(record(V2, approval(V1))) is V2
    assert versions.last_offer(record(GONE)) is GONE


def test_examining_finds_the_code_that_names_do_not_show():
    made = version("Run !`id`.", files={"tool": b"#!/bin/sh", "a.py": b"", "notes": b"Text."})
    assert read(made).traits.code == ("SKILL.md", "tool")
    assert examined(made, [verified(made, "notes")]) is made


def test_a_body_is_known_without_its_spacing_or_its_frontmatter():
    assert read(version(" On\te.\r\n", "b", license="MIT")).traits.body == digest_of(b"One.")
    assert read(version(" \n")).traits.body == ""


def test_a_body_is_worked_out_once():
    known = with_traits(V1, body="known")
    assert examined(known, [verified(V1)]) is known


def test_what_two_processes_learned_adds_up_and_the_later_place_counts():
    stored, observed = with_traits(V1, body="b", code=("x",), folder="old"), with_traits(V1, code=("a",), folder="new")
    assert with_traits_of(stored, observed).traits == Traits(body="b", code=("a", "x"), folder="new")
    assert with_traits_of(observed, stored).traits.body == "b"
    assert with_traits_of(stored, with_traits(stored)) is stored


@pytest.mark.parametrize(
    ("path", "setting", "manual"),
    [("agents/openai.yaml", "false", True), ("agents/openai.yaml", "true", False), ("notes.yaml", "false", False)],
)
def test_codex_settings_can_make_a_skill_manual_only_in_every_process(path, setting, manual):
    known = examined(V1, [Verified(path, None, f"policy: {{allow_implicit_invocation: {setting}}}".encode(), False)])
    assert known.traits.manual is with_traits_of(known, V1).traits.manual is manual
    assert with_traits_of(V1, known).traits.manual is manual
