"""A skill's folder that symlinks give several paths."""

import json

import pytest
from hypothesis import given, settings, strategies as st

from skillward.catalog.catalog import ANYONE
from skillward.errors import UnknownSkill
from skillward.skill.uri import INDEX_URI
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.mcp.client import McpUpstream
from skillward.sources.parsing import parse_source
from skillward.sources.upstream import Place
from tests.sources.listings import files_in, local, uri
from tests.support.processes import serving
from tests.support.publishing import commit, served, view_when
from tests.support.skills import skill_text, write_skill


def link(root, path, target):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).symlink_to("../" * path.count("/") + target)


def listed(view):
    return [offer.id for offer in view.listed]


@pytest.mark.parametrize("kind", ["folder", "git"])
@pytest.mark.parametrize(
    ("path", "target", "alias"),
    [
        (".agents/skills", "skills", ".agents/skills/pdf"),
        (".claude/skills/pdf", "skills/pdf", ".claude/skills/pdf"),
        (".claude/other", "skills/pdf", ".claude/pdf"),
        ("skills/other", "skills/pdf", "skills/other/pdf"),
    ],
)
async def test_a_linked_skill_is_listed_once_at_its_real_path(tmp_path, kind, path, target, alias):
    write_skill(tmp_path, "skills/pdf")
    link(tmp_path, path, target)
    if kind == "git":
        commit(tmp_path)
    source = f"git+file://{tmp_path}" if kind == "git" else tmp_path
    listing = await local(source).listing()
    places = {key: place._replace(origin=None) for key, place in listing.places.items()}
    expected = Place("skills/pdf", (uri(alias),), (f"{path}/pdf" if target == "skills" else path,))
    assert (places, listing.notes) == ({uri("skills/pdf"): expected}, ())
    assert listing.items == [await local(source).get(uri("skills/pdf"))]
    with pytest.raises(UnknownSkill):
        await local(source).get(uri(alias))


async def test_serve_answers_at_the_other_path_without_showing_it(tmp_path):
    write_skill(tmp_path, "skills/pdf", {"a.md": "a"})
    link(tmp_path, ".agents/skills", "skills")
    with serving("serve", tmp_path) as url:
        async with McpUpstream(parse_source(url)) as client:
            assert [item["uri"] for item in (await client.listing()).items] == [uri("skills/pdf")]
            assert len(json.loads(await client.read(INDEX_URI))["skills"]) == 1
            assert ".agents" not in str(await client.call({"name": "find_skills"}, {"query": "pdf"}))
            assert (await client.get(uri(".agents/skills/pdf")))["uri"] == uri(".agents/skills/pdf")
            assert await client.read("skill://.agents/skills/pdf/a.md") == b"a"


async def test_skills_that_only_share_a_file_stay_two(tmp_path):
    write_skill(tmp_path, "a/pdf")
    link(tmp_path, "b/pdf/SKILL.md", "a/pdf/SKILL.md")
    assert (await local(tmp_path).listing()).places == {uri("a/pdf"): Place("a/pdf"), uri("b/pdf"): Place("b/pdf")}


async def test_a_skill_keeps_the_files_of_one_that_it_links_to(tmp_path):
    write_skill(tmp_path, "pdf")
    link(write_skill(tmp_path, "outer").parent, "outer/pdf", "pdf")
    listing = await local(tmp_path).listing()
    assert listing.places == {
        uri("outer"): Place("outer", holds=(("pdf", "pdf"),)),
        uri("pdf"): Place("pdf", (uri("outer/pdf"),), ("outer/pdf",)),
    }
    assert files_in(listing) == {"outer/pdf/SKILL.md"}


async def test_a_link_into_another_source_is_an_alias(tmp_path):
    write_skill(tmp_path, "store/pdf")
    link(tmp_path, "root/linked", "store")
    assert listed(await PublishedCatalog([tmp_path / "root", tmp_path / "store"]).view(ANYONE)) == ["pdf"]


async def test_the_first_link_stands_in_for_a_real_path_that_cannot_be_served(tmp_path):
    write_skill(tmp_path, "v2", {"SKILL.md": skill_text("pdf")})
    for path in ("b/pdf", "a/pdf"):
        link(tmp_path, path, "v2")
    catalog = PublishedCatalog([tmp_path], strict=True)
    async with catalog.running():
        assert listed(await catalog.view(ANYONE)) == ["a/pdf"]
        (tmp_path / "a/pdf").unlink()
        await view_when(catalog, lambda view: listed(view) == ["b/pdf"])


async def test_a_running_catalog_follows_links_that_come_and_go(tmp_path):
    write_skill(tmp_path, "skills/pdf")
    catalog = PublishedCatalog([tmp_path])
    async with catalog.running():
        await catalog.view(ANYONE)
        link(tmp_path, "mirror", "skills")
        assert listed(await view_when(catalog, lambda view: "mirror/pdf" in view.by_id)) == ["skills/pdf"]
        (tmp_path / "mirror").unlink()
        await view_when(catalog, lambda view: list(view.by_id) == ["skills/pdf"])
        write_skill(tmp_path, "mirror/pdf")
        await view_when(catalog, lambda view: listed(view) == ["mirror/pdf", "skills/pdf"])


REAL = ["a/one", "a/one/two", "b/three"]
LINKS = st.dictionaries(st.sampled_from(["x", "one", "a/x", "a/one/x", "b/two"]), st.sampled_from([*REAL, "a", "b"]))


@settings(max_examples=40)
@given(links=LINKS)
async def test_no_set_of_links_changes_which_skills_are_listed(tmp_path_factory, links):
    root = tmp_path_factory.mktemp("links")
    for path in REAL:
        write_skill(root, path)
    for path, target in links.items():
        link(root, path, target)
    places = (await local(root).listing()).places
    assert {key: place.folder for key, place in places.items()} == {uri(path): path for path in REAL}
    every = [*places, *(alias for place in places.values() for alias in place.aliases)]
    assert sorted(every) == sorted(map(uri, await served(PublishedCatalog([root]))))
