import pytest

from skillward.skill.entry import Entry, File, digest_of
from skillward.skill.paths import find_file
from skillward.skill.uri import file_uri

COMPOSED, DECOMPOSED = "caf\u00e9.md", "cafe\u0301.md"
DYNAMIC = Entry("skill://a/SKILL.md", {}, "dynamic")
OUTSIDE = ["../b/notes.md", "%2e%2e/notes.md", "/notes.md", "skill://b/notes.md", "x\\..\\notes.md", "", ".", "\ud800"]


def found(reference, *paths):
    files = tuple(File(file_uri("skill://a", path), digest_of(b""), 0) for path in ("SKILL.md", *paths))
    if result := find_file(Entry("skill://a/SKILL.md", {}, files), reference):
        assert result[1].uri == file_uri("skill://a", result[0])
    return result and result[0]


@pytest.mark.parametrize(
    "reference", ["x/a b.md", "./x/a b.md", "y/../x//a b.md", "x/a%20b.md#top", "skill://a/x/a%20b.md"]
)
def test_a_file_is_found_by_its_path_a_link_or_its_uri(reference):
    assert found(reference, "x/a b.md") == "x/a b.md"
    assert find_file(DYNAMIC, reference) == ("x/a b.md", None)


@pytest.mark.parametrize("name", ["a%20b.md", "a b.md#c"])
def test_a_literal_name_goes_before_its_reading_as_a_link(name):
    assert found(name, "a b.md", name) == found(f"./{name}", "a b.md", name) == name


@pytest.mark.parametrize(
    ("reference", "stored"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED), ("caf%C3%A9.md", DECOMPOSED)]
)
def test_a_name_in_another_unicode_form_reaches_its_file(reference, stored):
    assert found(reference, stored) == stored


def test_of_two_files_that_differ_in_form_alone_only_the_exact_one_is_found():
    assert found(DECOMPOSED, COMPOSED, DECOMPOSED) == DECOMPOSED
    assert found("\u212b.md", "\u00c5.md", "A\u030a.md") is None


@pytest.mark.parametrize("reference", ["Notes.md", "notes", "other.md"])
def test_an_unlisted_name_is_no_file(reference):
    assert found(reference, "notes.md") is None


@pytest.mark.parametrize("reference", OUTSIDE, ids=ascii)
def test_nothing_outside_the_skill_is_found(reference):
    assert found(reference, "notes.md") is None
    assert find_file(DYNAMIC, reference) is None
