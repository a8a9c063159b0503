"""The commands as a person on macOS or Windows meets them."""

import json
import os
import stat
import sys
import zipfile

import pytest

from skillward import SkillUnusable
from skillward.install.writer import differences, write_files
from skillward.skill.entry import digest_of
from skillward.system import long_path
from tests.support import processes
from tests.support.skills import skill_text, write_skill

INSTALL = ("--yes", "--grant", "exec", "--agent", "claude-code")
DEEP = "/".join(["a-folder-with-a-long-name"] * 11) + "/deep.md"


def skillward(*args, **options):
    done = processes.skillward(*args, text=False, **options)
    return (done.stdout + done.stderr).decode()


def archive(path, files):
    with zipfile.ZipFile(path, "w") as packed:
        for name, text in files.items():
            packed.writestr(name, text)
    return path


def test_a_copy_stays_ours_through_what_file_managers_and_git_do_to_it(project, tmp_path):
    files = {"pdf/SKILL.md": skill_text("pdf"), "pdf/run.sh": "#!/bin/sh\n", "pdf/dos.txt": "a\r\nb\r\n"}
    source = archive(tmp_path / "tools.zip", files | {f"pdf/{DEEP}": "Deep.\n", "pdf/re\u0301sume\u0301.md": "Ça.\n"})
    skillward("install", source, "--skill", "*", *INSTALL)
    skillward("vendor", "tools:pdf", "--to", "vendor")
    working = skillward("load", "tools:pdf", "--folder").strip()
    installed, vendored = project / ".claude/skills/pdf", project / "vendor/tools/pdf"
    for copy in (working, installed, vendored):
        with open(long_path(os.path.join(copy, DEEP)), "rb") as file:
            assert file.read() == b"Deep.\n"
    for copy in (installed, vendored):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._SKILL.md"):
            (copy / name).write_bytes(b"\0")
        (copy / "SKILL.md").write_bytes(skill_text("pdf").replace("\n", "\r\n").encode())
        (copy / "dos.txt").write_bytes(b"a\nb\n")
        (copy / "Thumbs.db").chmod(stat.S_IREAD)
    lockfile = project / "skillward.lock"
    lockfile.write_bytes(lockfile.read_bytes().decode().replace("\n", "\r\n").encode("utf-16"))
    skillward("sync", "--check")
    assert [row["state"] for row in json.loads(skillward("inventory", "--json"))] == ["managed"]
    skillward("vendor", "tools:pdf", "--to", "vendor")
    assert os.listdir(project / "vendor") == ["tools"]
    assert "kept in" not in skillward("deny", "tools:pdf")
    assert (os.listdir(project / ".claude"), os.listdir(installed.parent)) == (["skills"], [])
    assert not os.path.exists(working)


def test_a_name_that_windows_reserves_costs_only_its_own_skill(project, tmp_path):
    files = {f"{name}/SKILL.md": skill_text(name, body=name) for name in ("device", "nul", "ok")}
    source, is_windows = archive(tmp_path / "odd.zip", files | {"device/aux.md": "Aux.\n"}), os.name == "nt"
    said = skillward("install", source, "--skill", "*", *INSTALL, code=4 if is_windows else 0)
    assert sorted(os.listdir(project / ".claude/skills")) == (["ok"] if is_windows else ["device", "nul", "ok"])
    assert said.count("Its author has to rename it.") == 2 * is_windows


@pytest.mark.parametrize("paths", [("A.md", "a.md"), ("Docs/a.md", "docs/b.md"), ("Docs/a.md", "docs")])
def test_paths_that_differ_only_in_case_are_written_exactly_or_refused(tmp_path, ignores_case, paths):
    folder, files = str(tmp_path / "copy"), {path: path.encode() for path in paths}
    if ignores_case:
        with pytest.raises(SkillUnusable, match="collides"):
            write_files(folder, files, ())
    else:
        write_files(folder, files, ())
        assert not differences(folder, {path: digest_of(data) for path, data in files.items()})


def test_a_link_that_differs_from_a_skills_name_only_in_case_still_works(project, tmp_path):
    files = {"PDF/SKILL.md": skill_text("pdf"), "notes/SKILL.md": skill_text("notes", body="See ../PDF/SKILL.md\n")}
    skillward("install", archive(tmp_path / "tools.zip", files), "--skill", "*", *INSTALL)
    assert (project / ".claude/skills/PDF/SKILL.md").is_file()
    skillward("sync", "--check")


def test_a_fix_changes_only_the_case_of_a_name_and_a_read_only_file(project):
    folder = write_skill(project, "skills/PDF", {"SKILL.md": skill_text("pdf", "Fills forms: any of them.")})
    (folder / "SKILL.md").chmod(stat.S_IREAD)
    skillward("check", "skills", "--fix", "--rename")
    assert os.listdir("skills") == ["pdf"]
    assert "no findings" in skillward("check", "skills")


def test_what_is_printed_is_utf8_with_plain_newlines_and_a_saved_policy_is_read_back(project):
    (project / "policy.toml").write_bytes('sources = ["example.org/é/*"]\r\n'.encode("utf-16"))
    skillward("policy", "policy.toml", env=os.environ | {"PYTHONIOENCODING": "cp437"})
    said = skillward("policy", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "é" in said
    assert "\r" not in said


def test_a_lockfile_names_a_folder_and_a_program_as_every_system_can_read_them(project, monkeypatch):
    write_skill(project, "team/skills/pdf")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    skillward("add", "near", os.path.join("team", "skills"))
    skillward("add", "far", "--", "python", "-m", "skillward", "serve", project / "team/skills")
    skillward("list")
    for label in ("near", "far"):
        skillward("approve", f"{label}:pdf", "--yes")
    skillward("lock")
    servers = json.loads((project / "skillward.lock").read_bytes())["servers"]
    assert servers["near"]["source"]["location"] == "./team/skills"
    assert servers["far"]["source"]["command"] == ["python", "-m", "skillward", "serve", "${LOCK_DIR}/team/skills"]
    skillward("lock", "--check")


@pytest.mark.skipif(os.name != "nt", reason="Only Windows refuses to move a folder that has an open file.")
def test_a_copy_that_is_in_use_is_reported_and_goes_later(project, tmp_path):
    write_skill(tmp_path, "tools/pdf")
    skillward("install", tmp_path / "tools", *INSTALL)
    import win32file

    held = win32file.CreateFile(
        str(project / ".claude/skills/pdf"), win32file.GENERIC_READ, 3, None, 3, win32file.FILE_FLAG_BACKUP_SEMANTICS, 0
    )
    try:
        assert "Close any program" in skillward("deny", "tools:pdf", code=1)
    finally:
        held.Close()
    skillward("sync")
    assert os.listdir(project / ".claude/skills") == []
