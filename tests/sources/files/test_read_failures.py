"""A failure to read is never taken for a change in the source."""

import errno
import os
import resource
import socket
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from urllib.parse import urlsplit

import anyio
import pytest

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerUnreachable, UnknownSkill
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.mcp.client import McpUpstream
from skillward.sources.parsing import parse_source
from tests.sources.listings import files_in, local, uri
from tests.sources.mcp.ways import until
from tests.support.processes import serving
from tests.support.publishing import commit, git, view_when
from tests.support.skills import skill_text, write_skill

PDF = uri("pdf")


@pytest.fixture
def skills(tmp_path):
    folder = write_skill(tmp_path, "skills/pdf", {"r/a.md": "a", "kept.log": "", "../shared/b.md": "b"})
    (folder / "b.md").symlink_to("../shared/b.md")
    write_skill(tmp_path, "skills/old", {"SKILL.md": skill_text("shared")})
    write_skill(tmp_path, "skills/other")
    commit(tmp_path)
    (tmp_path / ".gitignore").write_text("*.log\n")
    write_skill(tmp_path, "skills/pdf", {"private.log": "", ".gitignore": "mine\n", "mine": ""})
    return folder.parent


@contextmanager
def failing(code, when, calls=("open", "scandir", "stat", "lstat", "readlink")):
    """Fail system calls by their path. No real file refuses root, or has a failing disk."""

    def guarded(call):
        def wrapper(path, *args, **options):
            if when(str(path)):
                raise OSError(code, os.strerror(code), path)
            return call(path, *args, **options)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for name in calls:
            patch.setattr(os, name, guarded(getattr(os, name)))
        yield


def denying(path):
    return failing(errno.EACCES, str(path).__eq__, ("open", "scandir"))


@contextmanager
def spare_descriptors(number):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 32, hard))
    held = []
    try:
        with suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(number):
            os.close(held.pop())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        for descriptor in held:
            os.close(descriptor)


async def answer(upstream):
    listing = await upstream.listing()
    return listing.items, listing.places, listing.notes, await upstream.read_skills({PDF: ["b.md"]})


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOMEM, errno.ESTALE])
async def test_whichever_call_fails_the_answer_is_true_or_there_is_none(tmp_path, skills, code):
    truth, refused = await answer(local(skills)), 0
    for nth in count():
        upstream, calls = local(skills), count()
        with failing(code, lambda path, calls=calls, nth=nth: path.startswith(str(tmp_path)) and next(calls) == nth):
            try:
                assert await answer(upstream) == truth
            except ServerUnreachable:
                refused += 1
        if next(calls) <= nth:
            break
    assert refused > 20


@pytest.mark.parametrize("kind", ["folder", "git"])
async def test_however_few_descriptors_are_left_the_answer_is_true_or_there_is_none(tmp_path, skills, kind):
    source = f"git+file://{tmp_path}" if kind == "git" else skills
    truth, outcomes = await answer(local(source)), []
    for spare in range(16):
        upstream = local(source)
        os.utime(tmp_path / ".git/index")  # So that git has to be asked again.
        with spare_descriptors(spare):
            try:
                outcomes.append(await answer(upstream) == truth)
            except ServerUnreachable:
                outcomes.append("refused")
    assert set(outcomes) == {"refused", True}


@pytest.mark.parametrize("first", ["get", "listing"])
async def test_a_read_without_descriptors_does_not_call_the_file_gone(skills, first):
    upstream = local(skills)
    await (upstream.get(PDF) if first == "get" else upstream.listing())
    with spare_descriptors(0):
        with pytest.raises(ServerUnreachable):
            await upstream.read("skill://pdf/r/a.md")
        with pytest.raises(ServerUnreachable):
            await upstream.read_skills({PDF: ["r/a.md"]})
        with pytest.raises(ServerUnreachable):
            await upstream.get(PDF)
    assert await upstream.read("skill://pdf/r/a.md") == b"a"


@pytest.mark.parametrize("fault", ["missing", "refusing"])
async def test_tracked_files_are_not_dropped_when_git_cannot_be_asked(tmp_path, skills, monkeypatch, fault):
    if fault == "missing":
        monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    else:
        (tmp_path / ".git/index").write_bytes(b"damaged" * 20)
    with pytest.raises(ServerUnreachable) as caught:
        await local(skills).listing()
    assert ("install git" if fault == "missing" else "index") in caught.value.detail


async def test_a_repository_with_nothing_to_ask_about_needs_no_git(tmp_path, monkeypatch):
    write_skill(tmp_path, "pdf", {"a.md": ""})
    commit(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "nowhere"))
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    assert files_in(await local(tmp_path).listing()) == {"pdf/a.md"}


async def test_a_running_catalog_keeps_its_skills_and_catches_up_by_itself(skills):
    failed = anyio.Event()
    catalog = PublishedCatalog([skills], report=lambda found: found.rule == "source-unreachable" and failed.set())
    async with catalog.running():
        before = await catalog.view(ANYONE)
        with failing(errno.EIO, lambda path: path.endswith(".md"), ["open"]), anyio.fail_after(20):
            write_skill(skills, "new")
            await failed.wait()
            with pytest.raises(ServerUnreachable, match="Input/output error") as caught:
                await catalog.read(before.by_id["pdf"], "r/a.md", ANYONE)
            assert str(skills) not in str(caught.value)
            assert await catalog.view(ANYONE) is before
        await view_when(catalog, lambda view: view.by_id.keys() == {"new", *before.by_id})
    assert "source-unreachable" not in [finding.rule for finding in catalog.findings]


async def test_serve_outlasts_idle_connections_that_take_all_its_descriptors(tmp_path, skills):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    def fails_to_rescan():
        (skills / "pdf/r/a.md").write_text("edited")
        return "Too many open files. " in log.read_text()

    log = tmp_path / "serve.log"
    with log.open("w") as stderr, serving("serve", skills, preexec_fn=limit, stderr=stderr) as url:
        async with McpUpstream(parse_source(url)) as client:
            before = (await client.listing()).items
            with ExitStack() as idle:
                for _ in range(70):
                    idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
                await until(fails_to_rescan)
                assert [len(item["resources"]) for item in (await client.listing()).items] == [
                    len(item["resources"]) for item in before
                ]
            with anyio.fail_after(20):
                while (await client.listing()).items == before:
                    await client.changed()
            assert await client.read("skill://pdf/r/a.md") == b"edited"


@pytest.mark.parametrize(
    ("denied", "unreadable"),
    [
        ("pdf/r/a.md", "pdf/r/a.md"),
        ("pdf/r", "pdf/r"),
        ("pdf/SKILL.md", "pdf/SKILL.md"),
        ("pdf", "pdf"),
        ("shared/b.md", "pdf/b.md"),
        ("pdf/.gitignore", "pdf"),
        ("../.gitignore", ""),
    ],
)
async def test_a_path_that_we_may_not_read_is_named_and_its_skill_gets_no_entry(skills, denied, unreadable):
    with denying(os.path.normpath(skills / denied)):
        listing = await local(skills).listing()
        with pytest.raises(ServerUnreachable):
            await local(skills).get(PDF)
        if unreadable:
            assert await local(skills).get(uri("other")) in listing.items
    assert listing.unreadable == (unreadable,)
    assert any("Permission denied" in note for note in listing.notes)
    assert not files_in(listing) & {"pdf/private.log", "pdf/mine"}


async def test_an_unreadable_folder_may_hold_a_skill_of_any_name(skills):
    with denying(skills / "old"), pytest.raises(ServerUnreachable):
        await local(skills).get(uri("shared"))


async def test_a_skill_that_was_seen_elsewhere_is_gone_despite_an_unreadable_folder(skills):
    upstream = local(skills)
    await upstream.listing()
    git(skills, "rm", "-r", "other")
    with denying(skills / "old"), pytest.raises(UnknownSkill):
        await upstream.get(uri("other"))
