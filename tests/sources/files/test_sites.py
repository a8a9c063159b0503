import json

import pytest

from skillward import Host
from skillward.errors import ServerUnreachable
from skillward.limits import Limits
from skillward.sources.files.download import DownloadRefused, check_destination
from skillward.sources.local import LocalUpstream
from skillward.sources.parsing import parse_source
from tests.sources.listings import files_in, local, uri
from tests.sources.web import WELL_KNOWN, tarred, zipped
from tests.support.skills import skill_text


@pytest.mark.parametrize("spelling", ["site+{}/docs", "{}/docs" + WELL_KNOWN + "/index.json"])
async def test_a_site_offers_files_and_archives_and_sends_each_once(web, spelling):
    archive = tarred(("SKILL.md", skill_text("pdf")), ("run", "true", 0o755))
    items = [web.skill("notes", prefix="/docs"), web.skill("pdf", archive, "/docs")]
    web.index(*items, prefix="/docs")
    upstream = local(spelling.format(web.url))
    listing = await upstream.listing()
    found = [(key, place.origin, place.executable) for key, place in sorted(listing.places.items())]
    assert found == [(uri("notes"), items[0]["digest"], ()), (uri("pdf"), items[1]["digest"], ("run",))]
    assert await upstream.listing() == listing
    assert len(web.sent()) == 2
    web.index(web.skill("notes", prefix="/docs", body="New."), items[1], prefix="/docs")
    await upstream.listing()
    assert web.sent() == [f"/docs{WELL_KNOWN}/notes/SKILL.md"]
    assert (await upstream.read(uri("notes"))).endswith(b"New.")
    assert await upstream.read("skill://pdf/run") == b"true"


async def test_the_older_index_lists_files(web):
    base = "/.well-known/skills"
    items = [{"name": "pdf", "files": ["SKILL.md", "r/a b.md"]}, {"name": "bad", "files": ["SKILL.md", "../x"]}]
    web.pages = {f"{base}/pdf/SKILL.md": skill_text("pdf"), f"{base}/pdf/r/a%20b.md": "a"}
    web.pages[f"{base}/index.json"] = json.dumps({"skills": items})
    upstream = local(f"site+{web.url}")
    before = await upstream.listing()
    assert (files_in(before), list(before.unusable), len(web.sent())) == ({"pdf/r/a%20b.md"}, [uri("bad")], 2)
    web.pages[f"{base}/pdf/r/a%20b.md"] = "b"
    after = await upstream.listing()
    assert web.sent() == [f"{base}/pdf/r/a%20b.md"]
    assert after.places[uri("pdf")].origin != before.places[uri("pdf")].origin


@pytest.mark.parametrize(
    ("archive", "change", "rule"),
    [
        (None, {"digest": "sha256:" + "0" * 64}, "digest-mismatch"),
        (None, {"digest": None}, "entry-malformed"),
        (None, {"digest": "md5:0"}, "entry-malformed"),
        (None, {"type": "oci"}, "entry-malformed"),
        (None, {"url": "file:///skill.md"}, "download-refused"),
        (None, {"url": "http://[bad"}, "download-refused"),
        (b"no archive", {}, "download-refused"),
        (zipped(("README.md", "")), {}, "download-refused"),
        (zipped(("SKILL.md", skill_text("bad")), ("x", "../good/SKILL.md", 0o120777)), {}, "download-refused"),
    ],
    ids=lambda value: "archive" if isinstance(value, bytes) else None,
)
async def test_one_bad_download_costs_no_other_skill(web, archive, change, rule):
    web.index(web.skill("bad", archive) | change, web.skill("good"), {"name": "../x"}, 7)
    listing = await local(f"site+{web.url}").listing()
    assert (list(listing.places), listing.unusable[uri("bad")][0], listing.unreadable) == ([uri("good")], rule, ())


async def test_no_download_takes_the_name_of_another(web):
    web.index(web.skill("other", zipped(("SKILL.md", skill_text("pdf")))), web.skill("pdf") | {"url": "gone"})
    listing = await local(f"site+{web.url}").listing()
    assert (list(listing.places), listing.unreadable) == ([uri("other/pdf")], ("pdf",))


async def test_a_download_that_fails_is_no_news(web):
    web.index(web.skill("pdf"), web.skill("notes"))
    async with Host() as host:
        await host.add("docs", web.url, on_change="stop")
        await host.refresh()
        await host.approve(await host.inspect("docs:pdf"))
    web.pages[f"{WELL_KNOWN}/pdf/SKILL.md"] = 503
    async with Host() as host:
        assert await host.refresh() == {}
        assert {skill.id: skill.status for skill in await host.list()} == {
            "docs:pdf": "approved",
            "docs:notes": "pending",
        }


@pytest.mark.parametrize(
    ("index", "limits", "cause"),
    [
        (404, {}, "no index of skills"),
        (500, {}, "HTTP 500"),
        ('{"skills": 7}', {}, "malformed"),
        ('{"$schema": "https://example.com/9", "skills": []}', {}, "unknown $schema"),
        (None, {"site_skills": 1}, "over 1 skills"),
        (None, {"site_index_bytes": 10}, "over 10 bytes"),
        (None, {"unpacked_bytes": 100}, "over 100 bytes"),
    ],
)
async def test_an_index_that_cannot_be_used_names_its_cause(web, index, limits, cause):
    web.index(web.skill("a"), web.skill("b"))
    if index:
        web.pages[f"{WELL_KNOWN}/index.json"] = index
    with pytest.raises(ServerUnreachable) as caught:
        await LocalUpstream(parse_source(f"site+{web.url}"), Limits(**limits)).listing()
    assert cause in caught.value.detail


@pytest.mark.parametrize("site", ["https://example.com", "http://example.com", "https://localhost:8443"])
@pytest.mark.parametrize(
    "url",
    [
        *("file:///a", "ftp://example.com/a", "http://cdn.example/a", "http://example.com:81/a", "https://127.0.0.1/"),
        *("https://LOCALHOST./", "https://a.localhost/", "https://127.1/", "https://2130706433/", "https://0.0.0.0/"),
        *("https://[::1]/", "https://[::ffff:127.0.0.1]/"),
    ],
)
def test_a_site_cannot_send_us_to_this_machine_or_to_plain_http(site, url):
    """Only the rule is asked. No connection is made."""
    check_destination(site, f"{site}/a")
    check_destination(site, "https://cdn.example/a")
    with pytest.raises(DownloadRefused):
        check_destination(site, url)
