"""One skill of a folder, asked for alone, is what a whole scan would give."""

import shutil

import pytest

from skillward import ApprovalNeeded, Host, SkillUnusable, UnknownSkill
from skillward.sources.files.single_skill_scan import scan_single_skill
from skillward.sources.files.tree import DiskTree
from skillward.sources.kinds import open_upstream
from skillward.sources.parsing import parse_source
from tests.support.skills import skill_text, write_skill

PLAIN = ["plain", "team/deep", "outer", "linked", "tidy"]
OTHERS = ["outer/inner", "team/renamed", "team/wrong", "Caps/one", "caps/one", "ignored", "absent", "../plain", "team"]
OTHERS += ["mirror/deep"]


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "skills"
    for path in (*PLAIN, "outer/inner", "Caps/one", "ignored"):
        write_skill(root, path, {"notes.md": f"Notes of {path}.\n"})
    for path, name in (("team/wrong", "renamed"), ("team/rival", "deep")):
        (root / path).mkdir()
        (root / path / "SKILL.md").write_text(skill_text(name))
    (root / ".gitignore").write_text("ignored/\n*.log\n")
    (root / "tidy/debug.log").write_text("Ignored from above.\n")
    (root / "linked/shared.md").symlink_to("../plain/notes.md")
    (root / "linked/everything").symlink_to("..")
    (root / "mirror").symlink_to("team")
    return root


@pytest.mark.parametrize("path", PLAIN + OTHERS)
async def test_one_entry_is_the_one_in_the_listing(folder, path):
    uri, source = f"skill://{path}/SKILL.md", parse_source(folder)
    listed = {entry["uri"]: entry for entry in (await open_upstream(source).listing()).items}
    assert bool(scan_single_skill(str(folder), uri)) == (path in PLAIN)
    if uri in listed:
        assert await open_upstream(source).get(uri) == listed[uri]
    else:
        with pytest.raises(UnknownSkill):
            await open_upstream(source).get(uri)


async def approve_plain(folder):
    async with Host() as host:
        await host.add("docs", folder)
        await host.refresh()
        return (await host.approve(await host.skill("docs:plain")))[0]


async def test_a_load_in_a_new_process_reads_no_other_skill(folder, monkeypatch):
    await approve_plain(folder)
    opened, read = [], DiskTree.read
    monkeypatch.setattr(DiskTree, "read", lambda tree, at, *limit: opened.append(at) or read(tree, at, *limit))
    async with Host() as host:
        assert await host.read("docs:plain", "notes.md") == b"Notes of plain.\n"
    assert {at.partition("/skills/")[2] for at in opened} == {"plain/SKILL.md", "plain/notes.md"}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda folder: (folder / "plain/new.md").write_text("Added.\n"), ApprovalNeeded),
        (lambda folder: (folder / ".gitignore").write_text("plain/\n"), SkillUnusable),
        (lambda folder: shutil.rmtree(folder / "plain"), SkillUnusable),
    ],
)
async def test_a_load_in_a_new_process_sees_a_change(folder, change, error):
    await approve_plain(folder)
    change(folder)
    async with Host() as host:
        with pytest.raises(error):
            await host.load("docs:plain")


async def test_a_file_added_since_the_listing_stops_an_approval_and_can_be_inspected(folder):
    async with Host() as host:
        await host.add("docs", folder)
        await host.refresh()
        seen = await host.skill("docs:plain")
        (folder / "plain/new.md").write_text("Added.\n")
        with pytest.raises(ApprovalNeeded):
            await host.approve(seen)
        assert b"Added.\n" in [file.data for file in (await host.inspect(seen.id)).files]
