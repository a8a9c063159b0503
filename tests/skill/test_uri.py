from urllib.parse import urlsplit

import pytest
from hypothesis import given, strategies as st

from skillward.skill.uri import UriError, check_path, file_uri, name_of, path_within, skill_path

ROOT = "skill://acme/pdf"


@pytest.mark.parametrize(
    ("path", "spelled"),
    [("setup guide.md", "setup%20guide.md"), ("100%.md", "100%25.md"), ("a#b.md", "a%23b.md"), ("я/.x", "%D1%8F/.x")],
)
def test_a_path_is_encoded_once_and_decoded_once(path, spelled):
    assert file_uri(ROOT, path) == f"{ROOT}/{spelled}"
    assert path_within(ROOT, f"{ROOT}/{spelled}") == path


@pytest.mark.parametrize(
    "tail",
    [
        *("/../x", "/%2e%2e/x", "/%252e%252e/x", "/a%2Fb", "/a%5Cb", "/a\\b", "//a", "/a/", "/./a", "/.. /a"),
        *("/a?b", "/a#b", "/a%00", "/a\n", "/%ff", "-other/a", "", "/" + "a" * 5000),
    ],
)
def test_no_spelling_leaves_the_folder(tail):
    with pytest.raises(UriError):
        path_within(ROOT, ROOT + tail)


@given(st.text("ab./%2e5F\\ #?я", min_size=1, max_size=10))
def test_an_accepted_path_survives_a_url_parser(path):
    try:
        check_path(path)
    except UriError:
        return
    assert path_within(ROOT, urlsplit(file_uri(ROOT, path)).geturl()) == path
    assert not {"", ".", ".."} & set(path.split("/"))


@pytest.mark.parametrize("uri", ["skill://pdf/SKILL.md", "https://h/a/pdf/SKILL.md", "file:///pdf/SKILL.md"])
def test_the_name_is_the_last_folder(uri):
    assert name_of(uri) == "pdf"


@pytest.mark.parametrize("uri", ["skill://SKILL.md", "pdf/SKILL.md", "skill://pdf/skill.md", "skill://../a/SKILL.md"])
def test_a_uri_that_is_no_skills_has_no_name(uri):
    with pytest.raises(UriError):
        name_of(uri)


def test_different_uris_have_different_skill_paths():
    starts = ["skill://", "skill:///", "SKILL://", "git://", "git:///", "skill://~git/", "skill://~skill/"]
    paths = [skill_path(f"{start}a/pdf/SKILL.md") for start in starts]
    assert paths[0] == "a/pdf"
    assert len(set(paths)) == len(starts)
