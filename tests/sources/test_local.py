"""Folders and repositories as the host sees them."""

import pytest

from skillward.sources.files.tree import DiskTree
from skillward.sources.kinds import open_upstream
from skillward.sources.parsing import parse_source
from tests.support.publishing import commit
from tests.support.skills import skill_text, write_skill

PDF, FORMS = "skill://pdf/SKILL.md", "skill://team/forms/SKILL.md"


@pytest.fixture
def folder(tmp_path):
    write_skill(tmp_path, "pdf", {"a b.md": "a", "r/b.md": "b"})
    write_skill(tmp_path, "team/old", {"SKILL.md": skill_text("forms", "Use when: asked")})
    return tmp_path


@pytest.fixture(params=["folder", "git"])
def upstream(request, folder):
    if request.param == "git":
        commit(folder)
    return open_upstream(parse_source(f"git+file://{folder}" if request.param == "git" else folder))


async def test_every_item_has_a_place(upstream):
    places = (await upstream.listing()).places
    assert {uri: place.folder for uri, place in places.items()} == {PDF: "pdf", FORMS: "team/old"}


async def test_a_skill_at_the_root_has_the_empty_folder(folder):
    assert (await open_upstream(parse_source(folder / "pdf")).listing()).places[PDF].folder == ""


async def test_many_files_are_read_as_they_are_served(upstream):
    absent = "skill://absent/SKILL.md"
    assert await upstream.read_skills({PDF: ["a b.md", "r/b.md", "no.md"], FORMS: ["SKILL.md"], absent: ["a"]}) == {
        PDF: {"a b.md": b"a", "r/b.md": b"b"},
        FORMS: {"SKILL.md": skill_text("forms", '"Use when: asked"').encode()},
        absent: {},
    }


async def test_a_file_that_changed_since_the_listing_is_left_out(folder):
    upstream = open_upstream(parse_source(folder))
    await upstream.listing()
    (folder / "pdf/a b.md").write_text("z")
    assert await upstream.read_skills({PDF: ["a b.md", "r/b.md"]}) == {PDF: {"r/b.md": b"b"}}


async def test_reading_the_skill_that_was_asked_for_alone_scans_no_other(folder, monkeypatch):
    upstream = open_upstream(parse_source(folder))
    await upstream.get(PDF)
    with monkeypatch.context() as patch:
        patch.delattr(DiskTree, "entries")
        assert await upstream.read_skills({PDF: ["r/b.md"]}) == {PDF: {"r/b.md": b"b"}}
    assert list((await upstream.read_skills({FORMS: ["SKILL.md"]}))[FORMS]) == ["SKILL.md"]
