import subprocess

import pytest

from skillward.skill.litter import is_litter
from tests.sources.listings import files_in, local, uri
from tests.support.publishing import commit, git, publish
from tests.support.skills import write_skill

LITTER = [
    *(".DS_Store", "r/._a.md", "Thumbs.db", "Desktop.ini", "a.md:Zone.Identifier", "~$a.docx", ".~lock.a.odt#"),
    *(".SKILL.md.swp", ".a.md.swo", "4913", "SKILL.md~", "#a.md#", ".env~", ".idea/a.xml", ".vscode/settings.json"),
    *("r/__pycache__/a.cpython-311.pyc", "a.pyc", "node_modules/p/SKILL.md", ".venv/.env", ".pytest_cache/v/a"),
    *(".mypy_cache/a", ".ruff_cache/a", ".ipynb_checkpoints/a-checkpoint.ipynb"),
]


@pytest.mark.parametrize("name", ["SKILL.md", "#", "#1.md", "a.swf", "~a", "_a", "4913.md", "venv", "idea", "a.py"])
def test_an_authors_names_are_not_litter(name):
    assert not is_litter(name)


@pytest.mark.parametrize("setting", ["plain", "repository", "ignoring repository"])
async def test_litter_changes_nothing_and_is_not_reported(tmp_path, setting):
    folder = write_skill(tmp_path, "skills/pdf", {"r/a.md": "a"})
    if setting != "plain":
        (tmp_path / ".gitignore").write_text("__pycache__\n.DS_Store\n" if "ignoring" in setting else "")
        commit(tmp_path)
    before = await local(folder.parent).listing()
    write_skill(tmp_path, "skills/pdf", dict.fromkeys(LITTER, "x"))
    for locked in (folder / ".#SKILL.md", folder.parent / ".#README.md"):
        locked.symlink_to("user@host.123")
    after = await local(folder.parent).listing()
    assert (after.items, after.places, after.notes) == (before.items, before.places, ())
    assert await local(folder.parent).get(uri("pdf")) == before.items[0]


async def test_what_git_tracks_stays(tmp_path):
    write_skill(tmp_path, "skills/pdf", {".vscode/settings.json": "", "a.pyc": ""})
    commit(tmp_path)
    write_skill(tmp_path, "skills/pdf", {".vscode/launch.json": "", "b.pyc": ""})
    listing = await local(tmp_path / "skills").listing()
    assert (files_in(listing), listing.notes) == ({"pdf/.vscode/settings.json", "pdf/a.pyc"}, ())
    assert await publish(f"git+file://{tmp_path}") == await publish(tmp_path)


async def test_skills_are_found_below_a_litter_name_outside_skills(tmp_path):
    write_skill(tmp_path, "node_modules/p/skills/pdf", {"a.md": "", ".DS_Store": ""})
    git(tmp_path, "init")
    assert files_in(await local(tmp_path).listing()) == {"node_modules/p/skills/pdf/a.md"}
    assert files_in(await local(tmp_path / "node_modules/p/skills").listing()) == {"pdf/a.md"}


async def test_a_symlink_does_not_bring_a_skills_litter_back(tmp_path):
    folder = write_skill(tmp_path, "pdf", {".venv/a": "", "../node_modules/b": ""})
    (folder / "own").symlink_to(".venv/a")
    (folder / "shared").symlink_to("../node_modules/b")
    assert files_in(await local(tmp_path).listing()) == {"pdf/shared"}


async def test_git_is_not_started_for_each_skill(tmp_path, monkeypatch):
    names = [write_skill(tmp_path, f"s{number}").name for number in range(20)]
    commit(tmp_path)
    for name in names:
        (tmp_path / name / ".DS_Store").touch()
    monkeypatch.setattr("skillward.sources.files.disk._CLOCK_TICK_NS", 0)
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda words, **more: started.append(words) or start(words, **more))
    await local(tmp_path).listing()
    for name in names:
        await local(tmp_path).get(uri(name))
    assert sum("ls-files" in words for words in started) == 1
