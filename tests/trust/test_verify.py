import pytest

from skillward.errors import VerificationFailed
from skillward.skill.entry import Entry, File, digest_of
from skillward.trust.verify import Verified, resolve, verify
from tests.trust.values import URI, V1, refused, verified, version

FILE = File("skill://a/b.md", digest_of(b"text"), 4)


def test_matching_bytes_are_verified():
    assert verify(V1.entry, "b.md", FILE, b"text") == Verified("b.md", FILE, b"text", code=False)


@pytest.mark.parametrize(
    ("data", "rule"), [(b"texts", "size-mismatch"), (b"", "size-mismatch"), (b"TEXT", "digest-mismatch")]
)
def test_other_bytes_are_not(data, rule):
    with refused(rule, VerificationFailed):
        verify(V1.entry, "b.md", FILE, data)


def test_a_verified_file_says_whether_it_is_code():
    assert verified(version(files={"b.md": b"#!/bin/sh"}), "b.md").code


def test_only_a_listed_file_resolves():
    assert resolve(V1.entry, "./SKILL.md") == ("SKILL.md", V1.entry.files[0])
    with refused("file-unlisted", VerificationFailed):
        resolve(V1.entry, "b.md")


def against(written, claimed):
    return verify(Entry(URI, {"x": claimed}, "dynamic"), "SKILL.md", None, f"---\nx: {written}\n---\n".encode())


@pytest.mark.parametrize(
    ("written", "claimed"), [("1", 1.0), ("true", True), ("~", None), ("{a: [1, b]}", {"a": [1, "b"]})]
)
def test_frontmatter_that_is_equal_as_json_matches(written, claimed):
    assert against(written, claimed).path == "SKILL.md"


@pytest.mark.parametrize(
    ("written", "claimed"),
    [
        *[("1", 2), ("1", True), ("false", 0), ("1", "1")],
        *[("{}", []), ("{}", {"a": 1}), ("{a: 1}", {}), ("{a: 1}", {"a": True})],
        *[("[a]", "a"), ("[1]", [1, 2]), ("[1, 2]", [1]), ("[1]", [True])],
    ],
)
def test_frontmatter_is_compared_field_by_field_and_type_by_type(written, claimed):
    with refused("frontmatter-mismatch", VerificationFailed):
        against(written, claimed)


@pytest.mark.parametrize("data", [b"Text.", b"---\nname: a\n---\n\xff", b"---\nsecret: 1\nsecret: 2\n---\n"])
def test_unreadable_frontmatter_is_refused_without_quoting_it(data):
    with pytest.raises(VerificationFailed) as caught:
        verify(V1.entry, "SKILL.md", None, data)
    assert caught.value.rule == "frontmatter-invalid"
    assert "secret" not in str(caught.value)
