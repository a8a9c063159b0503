"""What one process keeps of a repository for the next must save work, and never change an answer."""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

import skillward
from skillward import Host
from skillward.errors import UnknownSkill, VerificationFailed
from skillward.limits import LIMITS, Limits
from skillward.sources.files import skill_files
from skillward.sources.files.git import GitTree
from skillward.sources.files.kept import Kept
from skillward.sources.kinds import open_upstream
from skillward.sources.parsing import parse_source
from skillward.store.home import SQLITE_FILE
from tests.sources.listings import uri
from tests.support.publishing import commit, git
from tests.support.skills import skill_text, write_skill


@pytest.fixture
def repository(forge):
    for name in ("pdf", "docx", "xlsx"):
        write_skill(forge, f"acme/skills/docs/{name}", {"a.bin": random.Random(name).randbytes(100_000), "b.md": name})
    commit(forge / "acme/skills")
    return forge / "acme/skills"


@pytest.fixture
def home(tmp_path):
    return tmp_path / "skillward"


@pytest.fixture
def fetches(monkeypatch):
    """For each fetch, whether it started from an earlier one."""
    calls, fetch_into = [], GitTree.fetch_into

    def counted(git, source, earlier=None):
        calls.append(bool(earlier))
        return fetch_into(git, source, earlier)

    monkeypatch.setattr(GitTree, "fetch_into", counted)
    return calls


async def listed(home, source=None, **options):
    """As a new process would see them: each skill's fingerprint and commit, and the source's failure."""
    async with Host(home, **options) as host:
        if source:
            await host.add("acme", source)
        offers = {s.id: s.standing.record.offered for s in await host.list()}
        return {key: (v.fingerprint, v.traits.origin) for key, v in offers.items()}, host.server("acme").contact.error


async def shown(home, skill_id, path="b.md"):
    async with Host(home) as host:
        return (await host.inspect(skill_id)).file(path).data


def editions(home):
    return sorted(home.glob("repositories/*/*"))


def change(repository, text="changed"):
    (repository / "docs/pdf/b.md").write_text(text)
    return commit(repository)


@pytest.mark.parametrize("pinned", [False, True])
async def test_an_unchanged_repository_is_asked_but_not_fetched(repository, home, fetches, pinned):
    write_skill(repository, "docs/leaky", {".env": "A=1"})
    head = commit(repository)
    first = await listed(home, f"acme/skills@{head[:10] if pinned else 'main'}")
    assert await listed(home) == first
    assert await shown(home, "acme:docs/xlsx") == b"xlsx"
    async with Host(home) as host:
        await host.approve(*await host.list())
        assert "leaky/.env" in host.server("acme").contact.notes[0]
    assert await listed(home) == first
    assert fetches == [False]
    repository.rename(away := repository.with_name("away"))  # As when a credential is revoked.
    assert "Could not fetch" in (await listed(home))[1]
    away.rename(repository)
    assert await listed(home) == first


@pytest.mark.parametrize("path", ["", "/docs"])
@pytest.mark.parametrize("filters", ["true", "false"])
async def test_a_change_costs_only_its_own_bytes(repository, home, tmp_path, monkeypatch, path, filters):
    git(repository, "config", "uploadpack.allowFilter", filters)
    await listed(home, f"acme/skills{path}")
    head, read, reader = change(repository), [], skill_files._Reader.read
    monkeypatch.setenv("GIT_TRACE_PACKFILE", str(tmp_path / "received"))
    monkeypatch.setattr(skill_files._Reader, "read", lambda self, *a: read.append(self.folder) or reader(self, *a))
    skills, _ = await listed(home)
    assert {origin for _, origin in skills.values()} == {head}
    assert await shown(home, "acme:pdf") == b"changed"
    assert await shown(home, "acme:docx") == b"docx"
    assert [folder.rpartition("/")[2] for folder in read] == ["pdf"]
    assert (tmp_path / "received").stat().st_size < 5000
    assert [folder.name.partition("-")[0] for folder in editions(home)] == [head]


def edit_at_random(root, chance):
    folder = root / chance.choice(["a", "b", "c/d", "c/Bad_Name", "a/inner"])
    path = folder / chance.choice(["x.md", "y.sh", "sub/z.md", ".env", "agents/openai.yaml"])
    if any(each.is_symlink() for each in (path, *path.parents)):
        next(each for each in (path, *path.parents) if each.is_symlink()).unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    match chance.randrange(9):
        case 0 | 1 | 2:
            name = chance.choice([folder.name, folder.name, "other", "Not A Name"])
            (folder / "SKILL.md").write_text(chance.choice([skill_text(name)] * 5 + ["no frontmatter"]))
        case 3 | 4:
            pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n"
            path.write_text(chance.choice(["one", "two", "policy: {allow_implicit_invocation: false}", pointer]))
        case 5 if path.exists():
            path.chmod(path.stat().st_mode ^ 0o100)
        case 5 | 6:
            path.unlink(missing_ok=True)
        case 7:
            path.unlink(missing_ok=True)
            path.symlink_to(os.path.relpath(root / chance.choice(["b/x.md", "b", "shared.md"]), path.parent))
        case 8:
            shutil.rmtree(folder)


@pytest.mark.parametrize("seed", range(3))
async def test_any_history_gives_what_a_whole_fetch_gives(forge, tmp_path, seed):
    root, chance, kept = forge / "acme/skills", random.Random(seed), tmp_path / "skillward/repositories/id"
    write_skill(root, "a")
    write_skill(root, "b", {"x.md": "x"})
    source = parse_source("acme/skills")
    for number in range(12):
        for _ in range(4):
            edit_at_random(root, chance)
        (root / "shared.md").write_text(str(number))
        commit(root)
        if chance.random() < 0.3:  # A force-push, after which the server has never heard of what was kept.
            shutil.rmtree(root / ".git")
            commit(root)
        whole, listing = open_upstream(source), await open_upstream(source, kept=kept).listing()
        assert replace(listing, edition=None) == await whole.listing()
        later = open_upstream(source, kept=kept)
        assert await later.is_at(listing.edition)
        files = [file["uri"] for item in listing.items for file in item["resources"]]
        for each in chance.sample(files, min(3, len(files))):
            assert await later.read(each) == await whole.read(each)
        wanted = {item["uri"]: ["SKILL.md", "x.md", "inner/SKILL.md"] for item in listing.items}
        assert await later.read_skills(wanted) == await whole.read_skills(wanted)
        with pytest.raises(UnknownSkill):
            await later.read(uri("a").replace("SKILL.md", "absent"))


@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("victim", ["skillward-index", "objects/pack/*.pack", "objects/pack/*.idx", "HEAD"])
@pytest.mark.parametrize("damage", ["gone", "zeroed", "cut"])
async def test_damage_costs_a_fetch_and_nothing_else(repository, home, fetches, victim, damage, has_moved):
    await listed(home, "acme/skills")
    [file] = editions(home)[0].glob(victim)
    data = file.read_bytes()
    file.unlink()
    if damage != "gone":
        file.write_bytes(bytes(len(data)) if damage == "zeroed" else data[:5])
    if has_moved:
        change(repository)
    assert await shown(home, "acme:pdf") == (b"changed" if has_moved else b"pdf")
    assert await shown(home, "acme:docx") == b"docx"
    assert len(fetches) == 2


async def test_a_reader_whose_edition_another_process_replaces_goes_on(repository, home):
    await listed(home, "acme/skills")
    async with Host(home) as host:
        await host.inspect("acme:docx")
        skill = await host.skill("acme:xlsx")
        change(repository)
        await listed(home)
        assert await host.inspect_file(skill, "b.md") == b"xlsx"
        assert (await host.inspect("acme:pdf")).file("b.md").data == b"changed"


async def test_fetches_at_the_same_time_agree_and_leave_one_edition(repository, home):
    await listed(home, "acme/skills")
    head = change(repository)
    results = await asyncio.gather(*(listed(home) for _ in range(4)))
    assert all(each == results[0] for each in results)
    assert results[0][0]["acme:docs/pdf"][1] == head
    assert await shown(home, "acme:pdf") == b"changed"
    assert len(editions(home)) == 1


async def test_a_branch_that_is_put_back_is_listed_again(repository, home):
    first = await listed(home, "acme/skills")
    change(repository)
    assert await listed(home) != first
    git(repository, "reset", "--hard", "HEAD~")
    assert await listed(home) == first


async def test_a_stored_offer_that_changes_by_another_way_is_listed_again(repository, home):
    first = await listed(home, "acme/skills")
    async with Host(home) as host:
        record = (await host.skill("acme:pdf")).standing.record
        with host._state.store.changing() as changing:
            changing.drop_skills(changing.before.servers[record.server_id], [record])
    assert await listed(home) == first


def test_other_rules_scan_anew(repository, home, tmp_path):
    shutil.copytree(Path(skillward.__file__).parent, package := tmp_path / "upgraded/skillward")
    environment = {**os.environ, "SKILLWARD_HOME": str(home), "PYTHONPATH": str(package.parent)}

    def run(*words):
        command = [sys.executable, "-m", "skillward", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr

    run("add", "acme", "acme/skills")
    assert "hold secrets" not in run("list")
    with open(package / "sources/files/private.py", "a") as file:
        file.write("\n_SECRET_NAME = re.compile('b.md')\n")
    assert "pdf/b.md: left out: files of this name hold secrets" in run("list")


async def test_what_is_kept_is_private_bounded_and_removed(repository, home, fetches):
    limits = Limits(kept_packs=2)
    await listed(home, "acme/skills", limits=limits)
    for number in range(3):
        change(repository, str(number))
        await listed(home, limits=limits)
    assert fetches == [False, True, False, True]
    assert {path.stat().st_mode & 0o777 for path in editions(home)[0].parents[:2]} == {0o700}
    change(repository)
    async with Host(home, limits=Limits(kept_repository_bytes=1000)) as host:
        assert (await host.inspect("acme:docx")).file("b.md").data == b"docx"
    assert not editions(home)
    assert await shown(home, "acme:pdf") == b"changed"
    assert editions(home)
    async with Host(home) as host:
        await host.remove("acme")
    assert not [*(home / "repositories").iterdir()]


async def test_a_home_in_which_nothing_can_be_kept_works(repository, home):
    home.mkdir()
    (home / "repositories").write_text("")
    assert (await listed(home, "acme/skills"))[1] is None
    assert await shown(home, "acme:pdf") == b"pdf"


async def test_a_sha256_repository_is_kept(forge, home, fetches):
    write_skill(root := forge / "acme/skills", "pdf", {"b.md": "b"})
    git(root, "init", "--object-format=sha256")
    commit(root)
    await listed(home, "acme/skills")
    assert await shown(home, "acme:pdf") == b"b"
    assert len(fetches) == 1
    write_skill(root, "docx", {"b.md": "new"})
    commit(root)
    assert await shown(home, "acme:docx") == b"new"


async def test_a_file_is_never_read_under_another_s_name(repository, home):
    await listed(home, "acme/skills")
    kept = Kept.open(editions(home)[0])
    pdf, docx = (kept.files_of(f"docs/{name}")[-1] for name in ("pdf", "docx"))
    assert kept.read([replace(pdf, stamp=docx.stamp)], LIMITS, lambda: None) is None


async def test_folders_of_killed_commands_are_removed_in_time(repository, home, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    await listed(home, "acme/skills")
    parents = temporary, editions(home)[0].parent
    for parent in parents:
        for name, inside in (("old_1234", "shallow"), ("new_1234", "shallow"), ("not_ours", "notes")):
            (folder := parent / f"skillward-git-{name}" / inside).mkdir(parents=True)
            os.utime(folder.parent, (time.time() - (0 if name == "new_1234" else 86_400),) * 2)
    change(repository)
    await listed(home)
    for parent in parents:
        assert sorted(path.name[-8:] for path in parent.glob("skillward-git-*")) == ["new_1234", "not_ours"]


async def test_only_our_own_folders_are_removed_from_the_home(repository, home):
    (home / "repositories/my-project").mkdir(parents=True)
    for name in ("my-project/work.txt", "notes.txt"):
        (home / "repositories" / name).write_text("Mine.")
    await listed(home, "acme/skills")
    async with Host(home) as host:
        await host.remove("acme")
    assert sorted(path.name for path in (home / "repositories").rglob("*")) == ["my-project", "notes.txt", "work.txt"]


async def test_a_note_on_a_file_goes_with_the_file(repository, home):
    (odd := repository / "docs/pdf/back\\slash.md").write_text("Odd.")
    for expected in (1, 0):
        commit(repository)
        await listed(home, "acme/skills")
        async with Host(home) as host:
            assert sum("backslash" in note for note in host.server("acme").contact.notes) == expected
        odd.unlink(missing_ok=True)


async def test_a_deleted_branch_is_not_taken_for_the_start_of_its_commit(repository, home):
    git(repository, "branch", name := change(repository)[0])
    assert not (await listed(home, f"acme/skills@{name}"))[1]
    git(repository, "branch", "-D", name)
    assert "has no branch or tag" in (await listed(home))[1]


async def test_an_approved_version_that_is_neither_stored_nor_offered_names_both_ways_on(repository, home):
    await listed(home, "acme/skills")
    async with Host(home) as host:
        await host.approve(await host.inspect("acme:pdf"))
    with closing(sqlite3.connect(home / SQLITE_FILE)) as database, database:
        database.execute("DELETE FROM held")  # As for an approval from format 0001.
    git(repository, "tag", "earlier")
    change(repository)
    await listed(home)
    async with Host(home) as host:
        with pytest.raises(VerificationFailed, match=r"not stored here whole.*show acme:pdf.*earlier ref"):
            await host.read("acme:pdf", "b.md")
    await listed(home, "acme/skills@earlier")
    async with Host(home) as host:
        assert await host.read("acme:pdf", "b.md") == b"pdf"
