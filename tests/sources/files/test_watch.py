import asyncio
import shutil
import sys

import pytest

from skillward.catalog.catalog import ANYONE
from skillward.sources.files import events, sweep, tree, watch
from skillward.sources.files.catalog import PublishedCatalog
from tests.support.publishing import commit, git, view_when
from tests.support.skills import skill_text, write_skill

linux = pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")


async def catches_up(catalog, *sources):
    """Wait until `catalog` has what a new scan finds, which must differ from what it had."""
    expected = (await PublishedCatalog(sources).view(ANYONE)).generation
    await view_when(catalog, lambda view: view.generation == expected)
    return expected


def save_atomically(root):
    (root / "pdf/.tmp").write_text(skill_text("pdf", "Saved."))
    (root / "pdf/.tmp").replace(root / "pdf/SKILL.md")


def relink(root):
    (root / "current").unlink()
    (root / "current").symlink_to("v2")


def replace_root(root):
    shutil.rmtree(root)
    write_skill(root, "fresh")


EDITS = {
    "same size": lambda root: (root / "pdf/r/a.md").write_text("b"),
    "atomic save": save_atomically,
    "new file": lambda root: (root / "pdf/r/b.md").write_text(""),
    "new folders": lambda root: write_skill(root, "x/y/new", {"r/a.md": ""}),
    "renamed folder": lambda root: (root / "acme").rename(root / "corp"),
    "deleted folder": lambda root: shutil.rmtree(root / "acme"),
    "deleted skill file": lambda root: (root / "pdf/SKILL.md").unlink(),
    "new outer skill": lambda root: write_skill(root, "acme"),
    "ignore file": lambda root: (root / ".gitignore").write_text("r/\n"),
    "ignored target": lambda root: (root / "v1/.gitignore").write_text("*.md\n"),
    "symlink target": lambda root: (root / "v1/t.md").write_text("edited"),
    "new target": lambda root: (root / "v2/later.md").write_text(""),
    "link on the way": relink,
    "replaced root": replace_root,
}


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    folder = write_skill(root, "pdf", {"r/a.md": "a", "../v1/t.md": "1", "../v2/t.md": "2"})
    write_skill(root, "acme/refunds")
    (root / "current").symlink_to("v1")
    (folder / "t.md").symlink_to("../current/t.md")
    (folder / "later.md").symlink_to("../v2/later.md")
    (root / "alias").symlink_to("acme")
    return root


async def aged():
    """A scan cannot rely on the times of what changed a moment before it, so a sweep has that scanned again."""
    await asyncio.sleep(0.05)


@pytest.fixture(params=["events alone", "sweeps alone"])
def noticing(request, monkeypatch):
    if request.param == "sweeps alone":  # As on a mount that gives no events.
        monkeypatch.setattr(watch.Watcher, "_on_events", lambda self, changed: False)
        monkeypatch.setattr(sweep, "_TICK_SECONDS", 0.02)
    elif sys.platform == "linux":
        monkeypatch.setattr(watch.Watcher, "_sweep_inside", lambda self: 1)


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edit_shows_as_a_new_scan_would_see_it(root, edit, noticing):
    await aged()
    catalog = PublishedCatalog([root])
    async with catalog.running():
        generations = [(await catalog.view(ANYONE)).generation]
        EDITS[edit](root)
        generations.append(await catches_up(catalog, root))
        for folder in {file.parent for file in root.rglob("SKILL.md")}:  # What is new or renamed is watched too.
            (folder / "again.md").write_text("")
        generations.append(await catches_up(catalog, root))
    assert len(set(generations)) == 3


@linux
async def test_an_event_hides_no_silent_change_beside_it(root, monkeypatch):
    heard = watch.Watcher._on_events
    monkeypatch.setattr(
        watch.Watcher, "_on_events", lambda self, changed: heard(self, [at for at in changed if "silent" not in at])
    )
    await aged()
    catalog = PublishedCatalog([root])
    async with catalog.running():
        await catalog.view(ANYONE)
        for name in ("silent", "loud"):
            write_skill(root, name)
        await view_when(catalog, lambda view: {"silent", "loud"} <= view.by_id.keys())


async def test_a_target_in_another_root_is_watched(root, tmp_path):
    other = write_skill(tmp_path, "other", {"a.md": "old"})
    (root / "pdf/other.md").symlink_to(other / "a.md")
    catalog = PublishedCatalog([root, other])
    async with catalog.running():
        before = await catalog.view(ANYONE)
        (other / "a.md").write_text("new")
        assert await catches_up(catalog, root, other) != before.generation


async def test_tracking_an_ignored_file_shows_it(root):
    (root / ".gitignore").write_text("a.md\n")
    commit(root)
    catalog = PublishedCatalog([root])
    async with catalog.running():
        assert "r/a.md" not in (await catalog.view(ANYONE)).by_id["pdf"].entry.by_path()
        git(root, "add", "--force", "pdf/r/a.md")
        await view_when(catalog, lambda view: "r/a.md" in view.by_id["pdf"].entry.by_path())


async def test_an_edit_between_the_first_view_and_running_is_not_lost(root):
    catalog = PublishedCatalog([root])
    assert "new" not in (await catalog.view(ANYONE)).by_id
    write_skill(root, "new")
    async with catalog.running():
        await view_when(catalog, lambda view: "new" in view.by_id)


@linux
async def test_an_edit_lists_no_other_skills_folder(root, monkeypatch):
    catalog, listed, entries = PublishedCatalog([root]), set(), tree.DiskTree.entries
    await aged()
    async with catalog.running():
        before = await catalog.view(ANYONE)
        monkeypatch.setattr(tree.DiskTree, "entries", lambda *args: listed.add(args[1]) or entries(*args))
        EDITS["same size"](root)
        await view_when(catalog, lambda view: view is not before)
    assert listed == {str(root / "pdf"), str(root / "pdf/r")}


@linux
async def test_without_watches_edits_are_found_by_sweeps(root, monkeypatch):
    monkeypatch.setattr(events.InotifyEvents, "add", lambda self, listener, folder: setattr(listener, "refused", True))
    catalog = PublishedCatalog([root])
    async with catalog.running():
        for name in ("one", "two"):
            write_skill(root, name)
            await view_when(catalog, lambda view, name=name: name in view.by_id)
        assert "watch-limit" in [finding.rule for finding in catalog.findings]


async def test_the_watcher_of_other_systems_sees_edits(root, monkeypatch):
    monkeypatch.setattr("skillward.sources.files.watch.open_events", events.Events)
    catalog = PublishedCatalog([root])
    async with catalog.running():
        generations = {(await catalog.view(ANYONE)).generation}
        for edit in ("same size", "new folders", "replaced root"):
            EDITS[edit](root)
            generations.add(await catches_up(catalog, root))
    assert len(generations) == 4


async def test_an_error_in_the_callers_block_comes_out_as_it_is(root):
    with pytest.raises(KeyError):
        async with PublishedCatalog([root]).running():
            raise KeyError
