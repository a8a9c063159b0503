"""The rarer turns of each check, without a server."""

import pytest
from skillward.trust.status import TRANSITIONS

from skillward import ToolRefused, VerificationFailed
from skillward.limits import LIMITS
from skillward.skill.entry import Entry, File, digest_of
from skillward.trust import schemas, tools, verify
from skillward.trust.versions import judge_entry, judge_listing

URI = "skill://a/SKILL.md"
ITEM = {"name": "a", "type": "skill-md", "description": "D.", "url": URI}


@pytest.mark.parametrize("before", TRANSITIONS)
def test_a_person_s_decision_holds_from_any_status_and_a_change_only_ends_an_approval(before):
    after = [TRANSITIONS[before][event] for event in ("approve", "deny", "change")]
    assert after == ["approved", "denied", "changed" if before == "approved" else before]
    assert TRANSITIONS[before]["unapprove"] == ("pending" if before == "approved" else before)


def test_a_tool_s_error_needs_no_structured_content():
    tool = {"name": "a", "outputSchema": {"type": "object"}}
    schemas.check_result(tool, {"content": [], "isError": True})
    with pytest.raises(ToolRefused):
        schemas.check_result(tool, {"content": []})


def test_a_result_is_withheld_if_its_schema_is_invalid():
    with pytest.raises(ToolRefused, match="outputSchema is invalid"):
        schemas.check_result({"name": "a", "outputSchema": {"type": 7}}, {"content": [], "structuredContent": {}})


@pytest.mark.parametrize(("metadata", "bound"), [({"other": "b"}, ["a"]), ({"skillward-tools": ["a"]}, [])])
def test_other_metadata_declares_no_tools_and_a_malformed_declaration_binds_none(metadata, bound):
    assert tools.wanted(Entry(URI, {"metadata": metadata}, ()), "default", "Call a.", ["a", "b"]) == bound


def test_another_skill_s_uri_is_no_file_of_a_dynamic_skill():
    with pytest.raises(VerificationFailed, match="not one of"):
        verify.resolve(Entry(URI, {}, "dynamic"), "skill://other/notes.md")


@pytest.mark.parametrize(("written", "claimed"), [("{}", []), ("[a]", "a")])
def test_frontmatter_of_another_type_is_a_mismatch(written, claimed):
    with pytest.raises(VerificationFailed, match="not the one in its entry"):
        verify.verify(Entry(URI, {"x": claimed}, "dynamic"), "SKILL.md", None, f"---\nx: {written}\n---\n".encode())


def test_an_unchanged_entry_is_not_judged_again():
    files = [{"uri": URI, "digest": digest_of(b""), "size": 0}]
    raw = {"uri": URI, "frontmatter": {"name": "a", "description": "D."}, "resources": files}
    known = judge_entry(raw, {})
    assert judge_entry(raw, {URI: known}) is known


@pytest.mark.parametrize(
    ("edit", "rule"),
    [({"type": "archive"}, "index-type"), ({"name": "b"}, "name-uri-mismatch"), ({"name": 1}, "entry-malformed")],
)
def test_a_bad_index_item_is_unusable(edit, rule):
    assert judge_listing([ITEM | edit], indexed=True, known={})[URI].rule == rule


@pytest.mark.parametrize("uri", ["", "x" * (LIMITS.uri_chars + 1), "a\0", "a\ud800"], ids=range(4))
def test_a_uri_that_no_database_stores_is_replaced(uri):
    stored = judge_entry({"uri": uri}, {}).uri
    assert 0 < len(stored.encode()) <= LIMITS.uri_chars
    assert "\0" not in stored


def test_a_malformed_entry_keeps_its_uri_and_so_ends_that_skill_s_approval():
    assert judge_entry({"uri": "skill://\u200b/a/SKILL.md"}, {}).uri == "skill://\u200b/a/SKILL.md"


def test_a_name_in_another_unicode_form_reaches_its_file():
    files = tuple(File(uri, digest_of(b""), 0) for uri in (URI, "skill://a/e%CC%81.md"))
    assert verify.resolve(Entry(URI, {}, files), "\u00e9.md")[1] is files[1]
