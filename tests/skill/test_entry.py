import hashlib
import json

import pytest
from hypothesis import given, strategies as st

from skillward.limits import LIMITS
from skillward.skill.entry import EntryError, check_entry, convert_entry, digest_of, fingerprint
from skillward.skill.index import SCHEMA, IndexItem, encode_index


def file(path, size=1, digest=None):
    return {"uri": f"skill://pdf/{path}", "digest": digest or digest_of(path.encode()), "size": size}


OWN = file("SKILL.md")
RAW = {
    "uri": OWN["uri"],
    "frontmatter": {"name": "pdf", "description": "é", "n": 1},
    "resources": [OWN, file("a"), file("b")],
}


def entry(**changes):
    return check_entry(convert_entry({**RAW, **changes}))


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"resources": None}, "entry-malformed"),
        ({"resources": [OWN, file("a", -1)]}, "entry-malformed"),
        ({"resources": [OWN, file("a", digest="sha256:" + "A" * 64)]}, "entry-malformed"),
        ({"resources": [file("a")]}, "skill-file-unlisted"),
        ({"resources": [OWN, file("a"), file("%61")]}, "file-repeated"),
        ({"resources": [OWN, file("../a")]}, "file-outside-skill"),
        ({"resources": [OWN, *(file(str(n)) for n in range(512))]}, "too-many-files"),
        ({"resources": [OWN, file("a", LIMITS.skill_bytes)]}, "too-large"),
        ({"uri": "skill://pdf"}, "uri-invalid"),
        ({"frontmatter": {"name": "other", "description": "d"}}, "name-uri-mismatch"),
        ({"frontmatter": {"name": "pdf"}}, "description-missing"),
    ],
)
def test_an_unusable_entry_names_its_rule(changes, rule):
    with pytest.raises(EntryError) as caught:
        entry(**changes)
    assert caught.value.rule == rule


def test_an_entry_exactly_at_the_limits_is_usable():
    files = [OWN, file("big", LIMITS.skill_bytes - 511), *(file(str(n)) for n in range(510))]
    assert len(entry(resources=files).by_path()) == 512


def test_anyone_can_recompute_the_fingerprint():
    text = json.dumps(RAW, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert fingerprint(entry()) == "sha256:" + hashlib.sha256(text.encode()).hexdigest()


@given(st.permutations(RAW["resources"]), st.permutations(list(RAW["frontmatter"].items())))
def test_order_and_meta_do_not_change_the_fingerprint(files, fields):
    assert fingerprint(entry(resources=files, frontmatter=dict(fields), _meta={"a": 1})) == fingerprint(entry())


def test_each_change_of_content_changes_the_fingerprint():
    entries = [
        entry(),
        entry(resources="dynamic"),
        entry(resources=[OWN, file("a")]),
        entry(resources=[OWN, file("a"), file("b", 2)]),
        entry(resources=[OWN, file("a"), file("b", digest=digest_of(b""))]),
        *(entry(frontmatter={**RAW["frontmatter"], "n": value}) for value in (True, "1")),
    ]
    assert len({*map(fingerprint, entries), fingerprint(entry(), index_description="")}) == len(entries) + 1


def test_the_index_has_the_discovery_shape():
    item = {"name": "pdf", "type": "skill-md", "description": "d", "url": OWN["uri"]}
    assert json.loads(encode_index([IndexItem(**item)])) == {"$schema": SCHEMA, "skills": [item]}
