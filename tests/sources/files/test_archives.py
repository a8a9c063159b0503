import gzip
import os
import tarfile
import tempfile

import pytest
from hypothesis import given, strategies as st

from skillward.errors import ServerUnreachable
from skillward.limits import MIB, Limits
from skillward.skill.entry import digest_of
from skillward.sources.files.fetching import fetch_tree
from skillward.sources.local import LocalUpstream
from skillward.sources.parsing import parse_source
from tests.sources.listings import files_in, local, uri
from tests.sources.web import tarred, zipped
from tests.support.skills import skill_text

SKILL, LINK = ("SKILL.md", skill_text("pdf")), 0o120777
both_formats = pytest.mark.parametrize("pack", [zipped, tarred])


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The archive's path. Nothing else may come to be beside it, or in the temporary folder."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield tmp_path / "pack.skill"
    assert set(os.listdir(tmp_path)) <= {"pack.skill"}


async def refusal(source, **limits):
    with pytest.raises(ServerUnreachable) as caught:
        await LocalUpstream(parse_source(source), Limits(**limits)).listing()
    return caught.value.detail


@both_formats
@pytest.mark.parametrize("top", ["", "./", "pdf/", "repo-main/", "pdf\\"])
async def test_a_skill_is_at_the_root_or_in_one_top_folder(file, pack, top):
    entries = [SKILL, ("bin/run", "true", 0o755), ("é.md", "a"), ("same.md", "é.md", LINK), ("bin/.DS_Store", "")]
    file.write_bytes(pack(*((top + name, *rest) for name, *rest in entries), ("__MACOSX/pdf/SKILL.md", "")))
    upstream = local(file)
    listing = await upstream.listing()
    assert (files_in(listing), listing.notes) == ({"pdf/bin/run", "pdf/%C3%A9.md", "pdf/same.md"}, ())
    place = listing.places[uri("pdf")]
    assert (place.executable, place.origin) == (("bin/run",), digest_of(file.read_bytes()))
    assert await upstream.read("skill://pdf/same.md") == b"a"


async def test_an_archive_may_hold_many_skills_and_hard_links(file):
    skills = [(f"repo/skills/{name}/SKILL.md", skill_text(name)) for name in "ab"]
    file.write_bytes(tarred(*skills, ("repo/skills/b/copy.md", "repo/skills/a/SKILL.md", tarfile.LNKTYPE)))
    listing = await local(file).listing()
    assert (sorted(listing.places), files_in(listing)) == ([uri("skills/a"), uri("skills/b")], {"skills/b/copy.md"})


@both_formats
@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([("../x", "")], "escapes its folder"),
        ([("a\\..\\..\\x", "")], "escapes its folder"),
        ([("__MACOSX/../../x", "")], "escapes its folder"),
        ([("/x", "")], "is absolute"),
        ([("C:/x", "")], "is absolute"),
        ([("x", "../y", LINK)], "symlink 'x' escapes"),
        ([("x", "/y", LINK)], "symlink 'x' escapes"),
        ([("here", ".", LINK), ("x", "here/..", LINK)], "symlink 'x' escapes"),
        ([("x", "a", LINK), ("x/y", "")], "both a folder and a file or link"),
        ([SKILL], "'SKILL.md' twice"),
        ([("a/x", ""), ("A/y", "")], "differ only in case"),
        ([("\xe9", ""), ("e\u0301", "")], "Unicode form"),
        ([("a/" * 100 + "x", "")], "too deep"),
    ],
)
async def test_an_archive_that_escapes_its_folder_is_refused(file, pack, entries, cause):
    file.write_bytes(pack(SKILL, *entries))
    assert cause in await refusal(file)


def with_damaged_header():
    plain = bytearray(gzip.decompress(tarred(SKILL, ("a.md", "a"))))
    plain[plain.index(b"a.md")] ^= 1
    return gzip.compress(plain)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "neither a zip nor"),
        (b"<html>", "neither a zip nor"),
        (zipped(SKILL)[:-30], "malformed"),
        (tarred(SKILL)[:-4], "malformed"),
        (gzip.compress(b"no tar"), "malformed"),
        (with_damaged_header(), "header is damaged"),
        (tarred(SKILL, ("x", "absent", tarfile.LNKTYPE)), "hard link"),
        (tarred(SKILL, ("x", "", tarfile.FIFOTYPE)), "a pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_malformed_archive_is_refused(file, data, cause):
    file.write_bytes(data)
    assert cause in await refusal(file)


@both_formats
@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"archive_bytes": 100}, "takes over 100 bytes"),
        ({"unpacked_bytes": 50_000}, "unpacks to over 50,000 bytes"),
        ({"archive_entries": 3}, "over 3 files"),
    ],
)
async def test_an_archive_past_a_limit_is_refused(file, pack, limits, cause):
    file.write_bytes(pack(SKILL, ("a/b/c", bytes(100_000))))
    assert cause in await refusal(file, **limits)


@both_formats
async def test_an_archive_that_unfolds_too_far_is_refused(file, pack):
    file.write_bytes(pack(SKILL, ("zeros", bytes(33 * MIB))))
    assert "over 100 times its size" in await refusal(file)


@both_formats
@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_is_refused_or_harmless(tmp_path, pack, edits):
    whole = pack(SKILL, ("a/b.md", "b"), ("c", "a", LINK))
    data = bytearray(whole if pack is zipped else gzip.decompress(whole))
    for at, value in edits:
        data[at % len(data)] = value
    (tmp_path / "a.zip").write_bytes(data if pack is zipped else gzip.compress(data))
    try:
        outcome = fetch_tree(parse_source(tmp_path / "a.zip"), None, lambda: None).origin("")
    except ServerUnreachable as error:
        outcome = error.rule
    assert outcome in ("archive-refused", digest_of((tmp_path / "a.zip").read_bytes()))


async def test_a_replaced_file_is_read_again(file):
    file.write_bytes(zipped(SKILL))
    upstream = local(file)
    assert files_in(await upstream.listing()) == set()
    file.write_bytes(zipped(SKILL, ("a.md", "a")))
    assert files_in(await upstream.listing()) == {"pdf/a.md"}


async def test_a_url_is_downloaded_once_for_each_version(web):
    web.pages = {"/latest.tgz": ("/v1",), "/v1": tarred(SKILL), "/v2": tarred(SKILL, ("a.md", "a"))}
    upstream = local(f"{web.url}/latest.tgz")
    assert await upstream.listing() == await upstream.listing()
    web.pages["/latest.tgz"] = ("/v2",)
    assert files_in(await upstream.listing()) == {"pdf/a.md"}
    assert web.sent() == ["/v1", "/v2"]


async def test_a_pin_admits_only_its_bytes(web):
    web.pages["/a.zip"] = data = zipped(SKILL)
    source = f"{web.url}/a.zip#{digest_of(data).replace(':', '=')}"
    assert (await local(source).listing()).items
    web.pages["/a.zip"] = zipped(SKILL, ("a.md", "a"))
    assert f"but the source pins {digest_of(data)}" in await refusal(source)


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (404, "HTTP 404"),
        (("/a.zip",), "redirects over 5"),
        (("file:///a.zip",), "not an http"),
        ("x" * 200, "over 100"),
    ],
)
async def test_a_download_is_bounded(web, page, cause):
    web.pages["/a.zip"] = page
    assert cause in await refusal(f"{web.url}/a.zip", archive_bytes=100)
