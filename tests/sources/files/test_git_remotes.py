"""Refs, subdirectories and servers of every ability, through addresses that git maps to local repositories."""

import base64
import os
import random
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from msgspec.structs import replace

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerUnreachable
from skillward.limits import Limits
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.kinds import open_upstream
from skillward.sources.parsing import parse_source
from tests.sources.listings import files_in, local, uri
from tests.support.publishing import commit, git, view_when
from tests.support.skills import write_skill


@pytest.fixture
def repository(forge):
    write_skill(forge, "acme/skills/docs/pdf", {"a.md": "a"})
    commit(forge / "acme/skills")
    return forge / "acme/skills"


def configure(*setting):
    git(".", "config", "--file", os.environ["GIT_CONFIG_GLOBAL"], *setting)


@pytest.mark.parametrize(
    ("full", "ref"),
    [
        *((f"refs/heads/{name}", name) for name in ("v1.0+build", "feature/a@b", "+x", "tag", "a#b", "é%41", "cafe")),
        ("refs/pull/1/head", "refs/pull/1/head"),
        ("refs/heads/-x", "refs/heads/-x"),
    ],
)
async def test_any_ref_can_be_named_and_is_followed(repository, full, ref):
    first = git(repository, "rev-parse", "HEAD")
    git(repository, "update-ref", full, first)
    write_skill(repository, "new")
    second = commit(repository)
    upstream = local(f"acme/skills@{ref}")
    assert [place.origin for place in (await upstream.listing()).places.values()] == [first]
    git(repository, "update-ref", full, second)
    assert [place.origin for place in (await upstream.listing()).places.values()] == [second] * 2


@pytest.mark.parametrize("text", ["acme/skills@HEAD", "git@github.com:acme/skills", "ssh://git@github.com/acme/skills"])
async def test_git_s_own_settings_say_where_a_host_is(repository, text):
    assert list((await local(text).listing()).places) == [uri("docs/pdf")]


@pytest.mark.parametrize("protocol", ["0", "2"])
@pytest.mark.parametrize("filters", ["true", "false"])
@pytest.mark.parametrize("path", ["", "/docs"])
@pytest.mark.parametrize("reached_by", ["refs/heads/main", "refs/pull/1/head"])
async def test_an_old_commit_gives_what_its_branch_gave(repository, protocol, filters, path, reached_by):
    configure("protocol.version", protocol)  # In version 0, a server hands out only what a ref names.
    git(repository, "config", "uploadpack.allowFilter", filters)
    source = parse_source(f"acme/skills{path}@main")
    then = await open_upstream(source).listing()
    write_skill(repository, "docs/new")
    moved = commit(repository)
    git(repository, "update-ref", "-d", "refs/heads/main")
    git(repository, "update-ref", reached_by, moved)
    [place] = then.places.values()
    for ref in (place.origin, place.origin[:9]):
        now = await open_upstream(replace(source, ref=ref)).listing()
        assert (now.items, now.places) == (then.items, then.places)


async def test_a_file_that_a_commit_deletes_is_gone_from_the_next_listing(repository):
    upstream = local("acme/skills/docs")
    assert files_in(await upstream.listing()) == {"pdf/a.md"}
    (repository / "docs/pdf/a.md").unlink()
    commit(repository)
    assert files_in(await upstream.listing()) == set()


async def test_a_commit_is_not_fetched_again(repository):
    upstream = local(f"acme/skills@{git(repository, 'rev-parse', 'HEAD')}")
    before = await upstream.listing()
    repository.rename(repository.with_name("gone"))
    assert await upstream.listing() == before


async def test_a_sha256_repository_is_read(forge):
    write_skill(forge, "acme/skills/docs/pdf")
    git(forge / "acme/skills", "init", "--object-format=sha256")
    head = commit(forge / "acme/skills")
    assert (await local("acme/skills/docs").listing()).places[uri("pdf")].origin == head


@pytest.mark.parametrize(("filters", "fetches_the_rest"), [("true", False), ("false", True)])
async def test_a_subdirectory_is_fetched_without_the_rest(repository, tmp_path, monkeypatch, filters, fetches_the_rest):
    (repository / "large.bin").write_bytes(random.Random(1).randbytes(500_000))
    commit(repository)
    git(repository, "config", "uploadpack.allowFilter", filters)
    monkeypatch.setenv("GIT_TRACE_PACKFILE", str(tmp_path / "received"))
    assert files_in(await local("acme/skills/docs").listing()) == {"pdf/a.md"}
    assert ((tmp_path / "received").stat().st_size > 500_000) == fetches_the_rest


async def test_a_skill_at_a_subdirectory_s_root_takes_its_name_and_no_link_leaves_it(repository):
    folder = repository / "docs/pdf"
    (folder / "SKILL.md").write_text("---\ndescription: Reads.\n---\n")
    (repository / "docs/shared.md").write_text("shared")
    (folder / "out.md").symlink_to("../shared.md")
    (folder / "back.md").symlink_to("../../docs/pdf/a.md")
    commit(repository)
    listing = await local("acme/skills/docs/pdf").listing()
    assert files_in(listing) == {"pdf/a.md", "pdf/back.md"}
    assert any("out.md: left out: its target is outside the subdirectory docs/pdf" in note for note in listing.notes)


async def test_a_subdirectory_may_be_a_symlink(repository):
    (repository / "linked").symlink_to("docs")
    commit(repository)
    git(repository, "config", "uploadpack.allowFilter", "true")
    assert files_in(await local("acme/skills/linked").listing()) == {"pdf/a.md"}


@pytest.mark.parametrize(
    ("rest", "cause"),
    [("/absent", "no folder 'absent'"), ("/docs/pdf/a.md", "no folder"), (f"@{'0' * 39}1", "such commit")],
)
async def test_what_the_repository_lacks_is_named(repository, rest, cause):
    with pytest.raises(ServerUnreachable) as caught:
        await local(f"acme/skills{rest}").listing()
    assert cause in caught.value.detail


async def test_a_private_host_gets_the_credential_from_git_s_helper(repository, monkeypatch):
    class Private(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(b"ann:sesame").decode():
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    configure("credential.helper", "!f() { echo username=ann; echo password=sesame; }; f")
    git(repository, "update-server-info")
    with HTTPServer(("127.0.0.1", 0), partial(Private, directory=repository)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            listing = await local(f"http://127.0.0.1:{server.server_port}/.git#subdirectory=docs").listing()
        finally:
            server.shutdown()
    assert list(listing.places) == [uri("pdf")]


async def test_serving_follows_the_branch(repository):
    catalog = PublishedCatalog([parse_source("acme/skills@main")], limits=Limits(follow_seconds=0.05))
    async with catalog.running():
        assert list((await catalog.view(ANYONE)).by_id) == ["docs/pdf"]
        write_skill(repository, "new")
        commit(repository)
        assert len((await view_when(catalog, lambda view: "new" in view.by_id)).listed) == 2
