"""Odd folder names, an ASCII locale, and names that Windows or macOS would confuse."""

import json
import os
import unicodedata
from pathlib import Path

import pytest

from tests.support.hosts import ID
from tests.support.processes import skillward
from tests.support.skills import write_skill

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
ODD = "my 100%41 ?mode=ro#1 [a]* Größe 技能 "
FILE = "Größe 技能 50%?#.md"


@pytest.mark.parametrize("folder", [ODD, os.fsdecode(b"caf\xe9")], ids=["odd", "latin-1"])
def test_a_home_and_a_working_folder_may_have_any_name(forks, tmp_path, monkeypatch, folder):
    write_skill("skills", "refunds", {FILE: "Dreißig"})
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SKILLWARD_HOME", str(tmp_path / folder / "home"))
    write_skill(".claude/skills", "refunds")
    forks.admit("docs", tmp_path / "skills")
    assert forks.run("load", ID, FILE).stdout == "Dreißig"
    assert len(json.loads(forks.run("list", "--json").stdout)[0]["collisions"]) == 1
    forks.run("audit", "--verify")
    assert sorted(os.listdir(tmp_path)) == sorted([folder, "skills"])
    assert sorted(os.listdir("home")) == ["skillward.db"]


def test_a_source_may_have_any_name(forks):
    write_skill(ODD, f"{ODD}/refunds", {FILE: "Dreißig"})
    forks.admit("docs", ODD)
    assert forks.run("load", ID, FILE).stdout == "Dreißig"
    forks.run("lock")
    forks.run("lock", "--check")


@pytest.mark.parametrize("added_under", [ASCII, {}], ids=["ascii", "utf-8"])
def test_an_ascii_locale_gives_the_same_results(forks, tmp_path, monkeypatch, added_under):
    write_skill(ODD, "refunds", {FILE: "Dreißig"}, description="Größe 技能")
    monkeypatch.setenv("SKILLWARD_HOME", str(tmp_path / f"home {ODD}"))
    skillward("add", "docs", ODD, env=os.environ | added_under)
    plain = {"env": os.environ | ASCII, "encoding": "utf-8"}
    assert skillward("list", "--json", **plain).stdout == forks.run("list", "--json").stdout
    forks.run("approve", ID, "--yes")
    if added_under:
        assert skillward("load", ID, FILE, **plain).stdout == "Dreißig"
        skillward("deny", ID, "--reason", "zu groß", **plain)
        assert "zu groß" in forks.run("audit").stdout


def test_a_server_s_command_starts_in_an_ascii_locale(forks, server, monkeypatch):
    Path(ODD).mkdir()
    monkeypatch.chdir(ODD)
    forks.run("add", "docs", "--", *server.command, ODD)
    assert ID in skillward("list", env=os.environ | ASCII).stdout


def test_names_that_another_system_would_confuse_stay_apart(forks, server, home):
    names = ["a.md", "A.md", "CON", "nul.txt", "a.md.", "a.md ", "a.md:stream", "C:x", "n" * 300]
    names += [unicodedata.normalize(form, "é.md") for form in ("NFC", "NFD")]
    server.add("refunds", {name: ascii(name) for name in names})
    server.add("Team/other", body="Upper.\n")
    server.add("team/other", body="Lower.\n")
    forks.admit("con", server.url)
    for name in names:
        assert forks.run("load", "con:refunds", name).stdout == ascii(name)
    assert "Upper." in forks.run("load", "con:Team/other").stdout
    assert "Lower." in forks.run("load", "con:team/other").stdout
    server.stop()
    for name in names:  # Now from the held bytes.
        assert forks.run("load", "con:refunds", name).stdout == ascii(name)
    assert os.listdir(home) == ["skillward.db"]


@pytest.mark.parametrize(("on_disk", "linked"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_link_finds_its_file_in_the_other_unicode_form(forks, on_disk, linked):
    write_skill("skills", "refunds", {unicodedata.normalize(on_disk, "résumé.md"): "Found."})
    forks.admit("docs", "skills")
    assert forks.run("load", ID, unicodedata.normalize(linked, "résumé.md")).stdout == "Found."
