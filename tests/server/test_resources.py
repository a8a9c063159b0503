import base64
import json

import pytest
from hypothesis import given, strategies as st
from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension

from skillward.catalog.catalog import ANYONE
from skillward.errors import StoreError, UnknownSkill
from skillward.limits import LIMITS
from skillward.server import pages
from skillward.server.index import index_of
from skillward.server.sdk import SkillServer
from skillward.skill.entry import digest_of
from skillward.skill.rules import is_name
from tests.support.endpoints import http_url
from tests.support.memory_catalog import MemoryCatalog
from tests.support.skills import skill_text

ROOT = "skill://docs/acme/refunds"
URI = f"{ROOT}/SKILL.md"
ERAS = pytest.mark.parametrize("mode", ["auto", "legacy"])


async def walk(rpc, method, key, **params):
    items, count, cursor = [], 0, {}
    while True:
        result = await rpc(method, **params, **cursor)
        items += result[key]
        count += 1
        if "nextCursor" not in result:
            return [item["uri"] for item in items], count
        cursor = {"cursor": result["nextCursor"]}


async def index(rpc):
    return json.loads((await rpc("resources/read", uri="skill://index.json"))["contents"][0]["text"])


@ERAS
async def test_the_extension_and_resources_are_declared(catalog, mode):
    async with Client(SkillServer(catalog, name="test"), mode=mode) as client:
        assert client.server_capabilities.extensions == {"io.modelcontextprotocol/skills": {"directoryRead": True}}
        assert client.server_capabilities.resources.list_changed
        assert "find_skills" in client.instructions


async def test_an_entry_lists_every_file_and_its_origin_under_our_own_prefix(catalog, rpc):
    offer, files = catalog.skills["docs:acme/refunds"]
    expected = {
        "uri": URI,
        "frontmatter": {"name": "refunds", "description": "Handles refunds of orders."},
        "resources": [{"uri": f"{ROOT}/{p}", "digest": digest_of(d), "size": len(d)} for p, d in files.items()],
        "_meta": {"skillward/server": "docs", "skillward/fingerprint": offer.fingerprint},
    }
    assert (await rpc("skills/get", uri=URI))["skill"] == expected
    assert (await rpc("skills/list"))["skills"] == [expected]


async def test_a_published_entry_has_no_origin(catalog, rpc):
    catalog.put("plain")
    assert "_meta" not in (await rpc("skills/get", uri="skill://plain/SKILL.md"))["skill"]


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("skills/list", {}),
        ("skills/get", {"uri": URI}),
        ("resources/list", {}),
        ("resources/read", {"uri": URI}),
        ("resources/directory/read", {"uri": ROOT}),
        ("server/discover", {}),
        ("tools/list", {}),
    ],
)
@pytest.mark.parametrize(("ttl", "private", "scope"), [(0, True, "private"), (900, False, "public")])
async def test_results_carry_the_catalogs_cache_hints(catalog, rpc, method, params, ttl, private, scope):
    catalog.ttl_ms, catalog.private = ttl, private
    result = await rpc(method, **params)
    assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == ("complete", ttl, scope)


@pytest.mark.parametrize("method", ["skills/get", "resources/read", "resources/directory/read"])
@pytest.mark.parametrize(
    "uri",
    [
        "skill://nobody/SKILL.md",
        "skill://docs/asks/SKILL.md",
        "skill://docs/asks",
        f"{ROOT}/absent.md",
        f"{ROOT}/",
        f"{ROOT}/references/../SKILL.md",
        f"{ROOT}/references%2Fguide.md",
        f"{ROOT}/references/guide%252Emd",
        "skill:/",
        "skill://",
        "skill://doc",
    ],
)
async def test_whatever_is_not_served_gets_one_answer_and_is_noted(catalog, rpc, method, uri):
    catalog.put("docs:asks", native=False)
    error = await rpc(method, uri=uri)
    assert error == {"code": -32602, "message": "Nothing of that kind is served at this URI.", "data": {"uri": uri}}
    assert catalog.calls == [("missed", uri, "anonymous")]


@pytest.mark.parametrize(
    ("method", "uri"),
    [("skills/get", f"{ROOT}/references/guide.md"), ("resources/read", ROOT), ("resources/directory/read", URI)],
)
async def test_a_uri_of_another_kind_is_unknown(rpc, method, uri):
    assert (await rpc(method, uri=uri))["data"] == {"uri": uri}


async def test_a_skill_that_is_not_native_is_absent_from_every_listing(catalog, rpc):
    catalog.put("docs:asks", native=False)
    listings = [await rpc("skills/list"), await rpc("resources/list"), await index(rpc)]
    listings.append(await rpc("resources/directory/read", uri="skill://docs"))
    assert all("acme" in str(listing) and "asks" not in str(listing) for listing in listings)


async def test_an_unlisted_skill_is_served_by_uri_alone(catalog, rpc):
    catalog.put("docs:quiet", listed=False)
    listings = [await rpc("skills/list"), await rpc("resources/list"), await index(rpc), await rpc("server/discover")]
    assert "quiet" not in str([*listings, await rpc("resources/directory/read", uri="skill://docs")])
    assert (await rpc("skills/get", uri="skill://docs/quiet/SKILL.md"))["skill"]["frontmatter"]["name"] == "quiet"
    assert len((await rpc("resources/directory/read", uri="skill://docs/quiet"))["resources"]) == 1


async def test_a_dynamic_skills_files_are_found_by_reading_its_folders(catalog, rpc):
    catalog.put("daily", {"data/today.csv": "1,2"}, dynamic=True)
    assert (await rpc("skills/get", uri="skill://daily/SKILL.md"))["skill"]["resources"] == "dynamic"
    [child] = (await rpc("resources/directory/read", uri="skill://daily/data"))["resources"]
    assert (await rpc("resources/read", uri=child["uri"]))["contents"][0]["text"] == "1,2"
    assert (await rpc("resources/read", uri="skill://daily/no"))["data"] == {"uri": "skill://daily/no"}


async def test_the_skill_resource_is_markdown_named_by_its_frontmatter(rpc):
    expected = {"uri": URI, "name": "refunds", "description": "Handles refunds of orders.", "mimeType": "text/markdown"}
    assert expected in (await rpc("resources/list"))["resources"]
    assert expected in (await rpc("resources/directory/read", uri=ROOT))["resources"]
    assert (await rpc("resources/read", uri=URI))["contents"][0]["mimeType"] == "text/markdown"


@pytest.mark.parametrize(
    ("data", "form"),
    [(b"", "text"), ("\ufeffa\r\nя\x00".encode(), "text"), (b"caf\xe9", "blob"), (b"\xed\xa0\x80", "blob")],
)
async def test_a_file_is_text_only_if_it_is_utf8_and_keeps_its_bytes(catalog, rpc, data, form):
    catalog.put("s", {"f.txt": data})
    [item] = (await rpc("resources/read", uri="skill://s/f.txt"))["contents"]
    assert item.keys() == {"uri", "mimeType", form}
    assert (item["text"].encode() if form == "text" else base64.b64decode(item["blob"])) == data


async def test_a_uri_is_decoded_once(catalog, rpc):
    catalog.put("s", {"a b.md": "space", "a%20b.md": "percent"})
    for spelled, text in [("a%20b.md", "space"), ("%61%20b.md", "space"), ("a%2520b.md", "percent")]:
        assert (await rpc("resources/read", uri=f"skill://s/{spelled}"))["contents"][0]["text"] == text


async def test_every_read_goes_to_the_catalog(catalog, rpc):
    for _ in range(3):
        await rpc("resources/read", uri=URI)
    assert catalog.calls == [("read", "docs:acme/refunds", "SKILL.md", "anonymous")] * 3


async def test_a_read_that_meets_an_edit_gets_the_new_version(catalog, rpc):
    async def stale(*_):
        del catalog.read
        catalog.put("docs:acme/refunds", body="Edited.")
        raise UnknownSkill("moved on")

    catalog.read = stale
    assert (await rpc("resources/read", uri=URI))["contents"][0]["text"].endswith("Edited.")


async def test_a_read_that_cannot_be_recorded_is_not_delivered(catalog, rpc):
    await rpc("resources/read", uri=URI)

    async def fail(*_):
        raise StoreError("The record is down.", detail="for people only")

    catalog.read = fail
    assert await rpc("resources/read", uri=URI) == {"code": -32603, "message": "The record is down."}


async def test_a_folder_lists_its_direct_children(catalog, rpc):
    catalog.put("docs:acme/refunds-eu")

    async def children(uri):
        return [(r["uri"], r["mimeType"]) for r in (await rpc("resources/directory/read", uri=uri))["resources"]]

    folder = "inode/directory"
    assert await children("skill://docs") == [("skill://docs/acme", folder)]
    assert await children("skill://docs/acme") == [(ROOT, folder), (f"{ROOT}-eu", folder)]
    assert await children(ROOT) == [(URI, "text/markdown"), (f"{ROOT}/assets", folder), (f"{ROOT}/references", folder)]
    assert await children(f"{ROOT}/%61ssets") == [(f"{ROOT}/%61ssets/logo.png", "image/png")]


async def test_nested_skills_are_listed_flat(catalog, rpc):
    catalog.put("outer", {"inner/SKILL.md": skill_text("inner")})
    catalog.put("outer/inner")
    uris, _ = await walk(rpc, "skills/list", "skills")
    assert uris == [URI, "skill://outer/SKILL.md", "skill://outer/inner/SKILL.md"]
    assert await walk(rpc, "resources/directory/read", "resources", uri="skill://outer/inner") == ([uris[2]], 1)


async def test_pages_grow_with_the_catalog_and_cover_it_once(catalog, rpc, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_WEIGHT", 3)
    catalog.drop("docs:acme/refunds")
    roots = [catalog.put(f"g/s{n:03}").entry.root for n in range(400)]
    skills = [f"{root}/SKILL.md" for root in roots]
    for (uris, count), expected in [
        (await walk(rpc, "skills/list", "skills"), skills),
        (await walk(rpc, "resources/list", "resources"), ["skill://index.json", *skills]),
        (await walk(rpc, "resources/directory/read", "resources", uri="skill://g"), roots),
    ]:
        assert uris == expected
        assert 1 < count <= 50


async def test_a_cursor_survives_changes_and_never_splits_an_entry(catalog, rpc, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_WEIGHT", 1)
    catalog.put("later")
    first = await rpc("skills/list")
    assert [len(skill["resources"]) for skill in first["skills"]] == [3]
    catalog.drop("docs:acme/refunds")
    catalog.put("before")
    rest = await rpc("skills/list", cursor=first["nextCursor"])
    assert [skill["uri"] for skill in rest["skills"]] == ["skill://later/SKILL.md"]


@pytest.mark.parametrize("cursor", ["nonsense", "after.", "after.!!", "after.я", "after._w==", "YQ=="])
async def test_a_foreign_cursor_is_refused(rpc, cursor):
    assert (await rpc("skills/list", cursor=cursor))["code"] == -32602


async def test_the_index_has_the_older_form(rpc):
    assert await index(rpc) == {
        "$schema": "https://schemas.agentskills.io/discovery/0.2.0/schema.json",
        "skills": [{"name": "refunds", "type": "skill-md", "description": "Handles refunds of orders.", "url": URI}],
    }


@pytest.mark.parametrize(
    "names",
    [
        {"a:x/pdf": "a-pdf", "b:pdf": "b-pdf", "b:solo": "solo"},
        {"a:x/pdf": "a-x-pdf", "a:y/pdf": "a-y-pdf"},
        {"billing/pdf": "billing-pdf", "support/pdf": "support-pdf"},
        {"a:x/pdf": "a-x-pdf", "b:pdf": "b-pdf", "c:a-pdf": "a-pdf"},
    ],
)
async def test_the_index_qualifies_colliding_names(catalog, rpc, names):
    catalog.drop("docs:acme/refunds")
    urls = {catalog.put(id).entry.uri: name for id, name in names.items()}
    assert {item["url"]: item["name"] for item in (await index(rpc))["skills"]} == urls


SEGMENTS = st.sampled_from(["a", "b", "a-b", "b-a", "a-a-b", "n" * 46 + "-" + "n" * 17])


@given(st.sets(st.tuples(st.sampled_from(["a:", "b:", "a-b:"]), st.lists(SEGMENTS, min_size=1).map("/".join))))
async def test_index_names_are_always_unique_and_legal(ids):
    catalog = MemoryCatalog()
    for label, path in ids:
        catalog.put(label + path)
    names = [item["name"] for item in json.loads(index_of(await catalog.view(ANYONE)))["skills"]]
    assert len(set(names)) == len(ids)
    assert all(map(is_name, names))


@ERAS
async def test_the_official_client_verifies_odd_files_and_frontmatter_over_http(catalog, mode):
    files = {"setup guide.md": "a", "100%.md": "b", "a#b.md": "c", "папка/справка.md": "d", "latin.txt": b"\xe9"}
    catalog.put("odd", files, extra="nothing: null\nlist: [1, 2.5, {deep: ~}]\n")
    async with http_url(catalog) as url, Client(url, mode=mode, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        skill = (await skills.list_skills()).skills[1]
        for path, data in catalog.skills["odd"][1].items():
            assert (await skills.read_file(skill, path)).content == data
        assert len((await skills.read_directory("skill://odd")).resources) == 6


@ERAS
async def test_a_skill_at_both_limits_is_served_over_http(catalog, mode):
    files = {f"f{n}": b"" for n in range(LIMITS.skill_files - 2)}
    catalog.put("big", files | {"large.bin": b"\xff" * (LIMITS.skill_bytes - len(skill_text("big")))})
    async with http_url(catalog) as url, Client(url, mode=mode, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        skill = (await skills.get_skill("skill://big/SKILL.md")).skill
        assert len(skill.resources) == 512
        assert sum([len((await skills.read_file(skill, p)).content) for p in ("SKILL.md", "large.bin")]) == 2**24
