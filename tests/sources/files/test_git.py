import socket
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerUnreachable, UsageError
from skillward.limits import Limits
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.local import LocalUpstream
from skillward.sources.parsing import parse_source
from tests.support.processes import eventually
from tests.support.publishing import commit, git, publish, served
from tests.support.skills import skill_text, write_skill


@pytest.fixture(autouse=True)
def no_temporary_file_is_left(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    eventually(lambda: not list(folder.iterdir()))  # An abandoned fetch cleans up in its own thread.


@pytest.mark.parametrize(
    ("url", "ref"),
    [
        ("https://example.com/a/b", None),
        ("https://user:p@ss@example.com:8443/a/b.git", "feature/x"),
        ("ssh://git@example.com/a/b.git", None),
        ("git@example.com:a/b.git", "pkg@1.0"),
        ("git@example.com:a/b", None),
        ("file:///srv/@scope/b", None),
        ("file:///srv/a@b/c", "v1"),
    ],
)
def test_a_source_splits_into_url_and_ref(url, ref):
    source = parse_source(f"git+{url}" + (f"@{ref}" if ref else ""))
    assert (source.location, source.ref) == (url, ref)


@pytest.mark.parametrize(
    "text",
    [
        *("", "--upload-pack=x", "ext::x", "ftp://h/a", "ssh://-oX/a", "https://u:hunter2/x@h/a", "file:///a\n"),
        *("file:///a@", "file:///a@--all", "file:///a@x:y", "file:///a@x y"),
    ],
)
def test_a_source_that_git_could_take_for_something_else_is_refused(text):
    with pytest.raises(UsageError) as caught:
        parse_source(f"git+{text}")
    assert "hunter2" not in str(caught.value)


async def test_a_ref_is_a_branch_a_tag_or_a_commit(tmp_path):
    write_skill(tmp_path, "old")
    first = commit(tmp_path)
    git(tmp_path, "branch", "feature/x")
    git(tmp_path, "tag", "-am", "One", "v1")
    write_skill(tmp_path, "new")
    commit(tmp_path)
    write_skill(tmp_path, "uncommitted")
    for ref in ("feature/x", "v1", first, first[:8]):
        assert list((await publish(f"git+file://{tmp_path}@{ref}"))[0]) == ["old"]
    assert list((await publish(f"git+file://{tmp_path}"))[0]) == ["new", "old"]


async def test_files_are_the_blobs_whatever_a_checkout_would_do(tmp_path):
    write_skill(tmp_path, "pdf", {"a.png": b"\0\xff", "same.png": b"\0\xff", "справка.md": "", ".env": "A=1"})
    (tmp_path / ".gitattributes").write_text("*.md text eol=crlf export-ignore\n")
    commit(tmp_path)
    assert await publish(f"git+file://{tmp_path}") == await publish(tmp_path)


async def test_symlinks_stay_inside_the_repository(tmp_path):
    folder = write_skill(tmp_path, "repo/pdf", {"../shared/a.md": "a", "../.env": "A=1"})
    (tmp_path / "outside").write_text("private")
    links = {"in": "../shared", "up": "../../outside", "abs": tmp_path / "outside", "env": "../.env", "self": "self"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    commit(folder.parent)
    skills, rules = await publish(f"git+file://{folder.parent}")
    assert skills == {"pdf": {"SKILL.md": skill_text("pdf").encode(), "in/a.md": b"a"}}
    assert rules == ["symlink-broken", *["symlink-outside"] * 3]


async def test_refresh_follows_the_branch_and_keeps_what_it_has_when_git_fails(tmp_path):
    folder = write_skill(tmp_path, "pdf")
    commit(folder)
    catalog = PublishedCatalog([f"git+file://{folder}"])
    view = await catalog.view(ANYONE)
    await catalog.refresh()
    assert await catalog.view(ANYONE) is view
    write_skill(tmp_path, "pdf", {"a.md": "a"})
    commit(folder)
    await catalog.refresh()
    folder.rename(tmp_path / "moved")
    with pytest.raises(ServerUnreachable):
        await catalog.refresh()
    assert (await served(catalog))["pdf"]["a.md"] == b"a"


async def test_an_unknown_ref_costs_only_its_source(tmp_path):
    write_skill(tmp_path, "pdf")
    commit(tmp_path)
    catalog = PublishedCatalog([f"git+file://{tmp_path}@absent", tmp_path])
    assert list(await served(catalog)) == ["pdf"]
    assert "no branch or tag 'absent'" in catalog.findings[0].message


@pytest.mark.parametrize("credentials", ["", "user:hunter2@", "hunter2@"])
async def test_a_refusal_neither_prompts_nor_shows_credentials(credentials):
    class Refuse(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refuse) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        catalog = PublishedCatalog([f"git+http://{credentials}127.0.0.1:{server.server_port}/a.git"])
        try:
            with pytest.raises(ServerUnreachable, match="git failed") as caught:
                await catalog.refresh()
        finally:
            server.shutdown()
    assert "hunter2" not in caught.value.for_people() + str(catalog.findings)


async def test_a_silent_server_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        source = parse_source(f"git+http://127.0.0.1:{silent.getsockname()[1]}/a")
        with pytest.raises(ServerUnreachable) as caught:
            await LocalUpstream(source, Limits(git_seconds=0.2)).listing()
    assert "took over 0.2 s" in caught.value.detail


@pytest.mark.parametrize("limit", ["repository_bytes", "repository_paths_bytes"])
async def test_a_repository_over_a_limit_is_refused(tmp_path, limit):
    write_skill(tmp_path, "pdf", {f"{number}.md": str(number) for number in range(50)})
    commit(tmp_path)
    source = parse_source(f"git+file://{tmp_path}")
    assert (await LocalUpstream(source, Limits(**{limit: 10_000})).listing()).items
    with pytest.raises(ServerUnreachable) as caught:
        await LocalUpstream(source, Limits(**{limit: 1000})).listing()
    assert "over 1,000 bytes" in caught.value.detail


async def test_leaving_ends_a_fetch():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(20)
        async with PublishedCatalog([f"git+http://127.0.0.1:{silent.getsockname()[1]}/a"]).running():
            connection, _ = await anyio.to_thread.run_sync(silent.accept)
        connection.settimeout(20)
        with connection, connection.makefile("rb") as request:
            assert request.read()[:3] in (b"", b"GET")  # It returns only once git has hung up.
