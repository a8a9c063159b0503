import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.sources.files.catalog import PublishedCatalog
from tests.support.publishing import publish, served
from tests.support.skills import scan_folder, skill_text, write_skill


async def test_skills_are_found_at_any_depth_and_under_hidden_folders(tmp_path):
    paths = [".claude/skills/pdf", "acme/billing/refunds", "refunds"]
    for path in paths:
        write_skill(tmp_path, path)
    skills, rules = await publish(tmp_path)
    assert (list(skills), rules) == (paths, [])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + skill_text("pdf"),
        skill_text("pdf").replace("\n", "\r\n"),
        skill_text("pdf").replace("---\n", "---  \n"),
        skill_text("pdf", description=">\n  Folded\n  last"),
    ],
)
async def test_skill_files_as_people_save_them_are_served_unchanged(tmp_path, text):
    write_skill(tmp_path, "pdf", {"SKILL.md": text})
    assert await publish(tmp_path, strict=True) == ({"pdf": {"SKILL.md": text.encode()}}, [])


async def test_supporting_files_are_byte_exact_under_any_name(tmp_path):
    files = dict.fromkeys(["setup guide.md", "100%.md", "a#b.md", "справка.md", "a%20b", "q?", ".dot"], b"text")
    files |= {"a.png": b"\x89PNG\0\xff", "latin.txt": b"caf\xe9", "empty": b"", "r/own.md": b"---\nname: A: b\n---\n"}
    files |= {"r/skill.md": b"# A page about skills\n"}
    write_skill(tmp_path, "pdf", files)
    assert await publish(tmp_path) == ({"pdf": {"SKILL.md": skill_text("pdf").encode(), **files}}, [])


@pytest.mark.parametrize("name", ["a\\b", "a\nb", "...", "%2e%2e", os.fsdecode(b"caf\xe9")])
async def test_a_file_that_no_uri_can_name_costs_only_itself(tmp_path, name):
    write_skill(tmp_path, "pdf", {name: "text"})
    skills, rules = await publish(tmp_path)
    assert (list(skills["pdf"]), rules) == (["SKILL.md"], ["file-name"])


def test_an_ascii_locale_gives_the_same_paths(tmp_path):
    write_skill(tmp_path, "я/pdf", {"справка.md": "text"})
    code = "import sys, skillward.sources.files.scan as s, skillward.sources.files.tree as t\n"
    code += "print(ascii(s.scan_tree(t.DiskTree(sys.argv[1], shown='')).skills[0].files[1].path))"
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], env=env, text=True)
    assert printed.strip() == ascii("справка.md")


async def test_a_repair_is_in_the_served_copy_only(tmp_path):
    file = write_skill(tmp_path, "pdf", description="Use when: asked") / "SKILL.md"
    mended = skill_text("pdf", '"Use when: asked"').encode()
    assert await publish(tmp_path) == ({"pdf": {"SKILL.md": mended}}, ["yaml-unquoted"])
    assert file.read_text() == skill_text("pdf", "Use when: asked")
    assert await publish(tmp_path, strict=True) == ({}, ["yaml-unquoted"])


async def test_a_skill_file_in_another_case_is_served_under_the_right_name(tmp_path):
    (write_skill(tmp_path, "pdf") / "SKILL.md").rename(tmp_path / "pdf/Skill.md")
    assert await publish(tmp_path) == ({"pdf": {"SKILL.md": skill_text("pdf").encode()}}, ["skill-file-case"])
    assert await publish(tmp_path, strict=True) == ({}, ["skill-file-case"])


def test_a_skill_beyond_repair_is_left_out_with_its_place(tmp_path):
    write_skill(tmp_path, "good")
    write_skill(tmp_path, "bad", extra="name: again\n")
    scan = scan_folder(tmp_path)
    assert [skill.name for skill in scan.skills] == ["good"]
    assert [(f.rule, f.severity, f.place) for f in scan.findings] == [
        ("yaml-duplicate-key", "error", f"{tmp_path}/bad/SKILL.md:4:1")
    ]


@pytest.mark.parametrize(("over", "rules"), [(0, []), (1, ["too-large", "too-many-files"])])
async def test_skills_are_served_up_to_the_limits_exactly(tmp_path, over, rules):
    write_skill(tmp_path, "many", {f"{n}.md": "" for n in range(LIMITS.skill_files - 1 + over)})
    big = write_skill(tmp_path, "big", {"data": ""})
    os.truncate(big / "data", LIMITS.skill_bytes - len(skill_text("big")) + over)
    skills, found = await publish(tmp_path)
    assert (list(skills), found) == ([] if over else ["big", "many"], rules)


async def test_a_tree_past_the_depth_limit_is_cut_off(tmp_path):
    write_skill(tmp_path, "d/" * LIMITS.folder_depth + "pdf")
    assert await publish(tmp_path) == ({}, ["folder-depth"])


@pytest.mark.parametrize("open_", [scan_folder, lambda path: PublishedCatalog([path])])
def test_a_missing_folder_is_a_usage_error(tmp_path, open_):
    with pytest.raises(UsageError, match="does not exist"):
        open_(tmp_path / "absent")


def test_a_folder_scan_imports_nothing_slow(tmp_path):
    write_skill(tmp_path, "pdf")
    code = "import sys, skillward.sources.files.scan as s, skillward.sources.files.tree as d\n"
    code += "s.scan_tree(d.DiskTree(sys.argv[1], shown='')); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split())
    assert "msgspec" in modules
    assert not modules & {"mcp", "asyncio", "anyio", "watchfiles", "pathspec", "subprocess"}


async def test_the_real_skills_of_an_installed_wheel_are_served_whole():
    root = Path(importlib.metadata.distribution("typer").locate_file("typer/.agents/skills"))
    catalog = PublishedCatalog([root], strict=True)
    files = {f"{id_}/{path}": data for id_, skill in (await served(catalog)).items() for path, data in skill.items()}
    assert "typer/SKILL.md" in files
    assert files == {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}
    assert catalog.findings == []
