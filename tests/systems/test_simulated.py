"""What only macOS or Windows does, with that system's answers put in place of this one's."""

import errno
import ntpath
import os
import sqlite3
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from skillward import UsageError, system
from skillward.cli.serve import serve_command
from skillward.install.writer import Writer
from skillward.source import Source
from skillward.sources.files import disk
from skillward.store.database import _configure_sqlite
from tests.support.publishing import commit, git
from tests.support.skills import scan_folder, write_skill

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="They stand in for the other systems.")


@pytest.fixture
def macos(monkeypatch):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="darwin"))


@pytest.fixture
def windows_paths(monkeypatch):
    monkeypatch.setattr(system, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(system, "os", SimpleNamespace(path=ntpath, fspath=os.fspath, sep="\\"))


def test_sqlite_asks_the_drive_to_empty_its_cache(tmp_path):
    _configure_sqlite(driver := sqlite3.connect(tmp_path / "db"), None)
    assert [driver.execute(f"PRAGMA {name}").fetchone() for name in ("fullfsync", "checkpoint_fullfsync")] == [(1,)] * 2
    driver.close()


@pytest.mark.parametrize("is_supported", [True, False])
def test_our_own_files_get_a_full_flush_where_the_disk_has_one(macos, monkeypatch, tmp_path, is_supported):
    calls = []

    def control(descriptor, request):
        calls.append(request)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=control, F_FULLFSYNC="full"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("plain"))
    system.replace_file(tmp_path / "file", b"data")
    assert calls == (["full"] if is_supported else ["full", "plain"])


def test_the_limit_of_256_descriptors_is_raised(macos):
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        system.allow_more_open_files()
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (min(hard, 10_240), hard)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_workers_are_refused_where_a_fork_is_unsafe(monkeypatch, platform):
    monkeypatch.setattr("skillward.cli.hosting.sys", SimpleNamespace(platform=platform))
    with pytest.raises(UsageError, match="--workers needs Linux"):
        CliRunner().invoke(serve_command, [".", "--http", "0", "--workers", "2"], catch_exceptions=False)


def test_a_long_path_gets_the_long_form(windows_paths):
    name = "n" * 250
    assert system.long_path("C:/short/path") == "C:/short/path"
    assert system.long_path(f"C:/a/../{name}") == rf"\\?\C:\{name}"
    assert system.long_path(system.long_path(f"//server/share/{name}")) == rf"\\?\UNC\server\share\{name}"


def test_a_path_on_another_drive_is_given_whole(windows_paths):
    assert [system.relative_path(path, r"C:\a") for path in (r"C:\a\b\c", r"D:\b")] == ["b/c", "D:/b"]


def test_a_repository_on_a_drive_is_one_publisher_however_it_is_spelled():
    spellings = (r"C:\work\skills", r"c:\work\skills.git", "file:///C:/work/skills")
    assert len({Source(kind="git", location=each).publisher for each in spellings}) == 1


def test_a_rename_waits_for_a_program_that_has_the_file_open(tmp_path, monkeypatch):
    in_use, replace = PermissionError(errno.EACCES, "It is being used by another process"), os.replace
    in_use.winerror, refusals = 32, [in_use]

    def refuse_once(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse_once)
    monkeypatch.setattr(system, "_IN_USE_SECONDS", 600)
    system.replace_file(tmp_path / "file", b"data")
    assert (tmp_path / "file").read_bytes() == b"data"


def test_what_could_not_be_deleted_from_the_staging_folder_stops_no_later_install(tmp_path, monkeypatch):
    def in_use(folder):
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr("skillward.install.writer.remove_tree", in_use)
    folder = tmp_path / "agent/skills/pdf"
    for version in (b"1", b"2", b"3"):
        writer = Writer(tmp_path)
        writer.put(writer.stage(str(folder), {"SKILL.md": version}, ()), str(folder))
        writer.close()
        assert (folder / "SKILL.md").read_bytes() == version


def test_a_junction_is_a_link_and_leads_no_scan_outside_its_folder(tmp_path, monkeypatch):
    write_skill(tmp_path, "skills/pdf", {"outside/private.md": "Private.\n"})
    junction, real_path = f"{tmp_path}/skills/pdf/outside", os.path.realpath
    monkeypatch.setattr(disk, "is_link", lambda entry: entry.path == junction)
    monkeypatch.setattr(os.path, "realpath", lambda path, **_: "/elsewhere" if path == junction else real_path(path))
    assert "symlink-outside" in [finding.rule for finding in scan_folder(tmp_path / "skills").findings]


def test_times_in_whole_seconds_do_not_vouch_for_a_file_that_has_just_changed(monkeypatch):
    monkeypatch.setattr(disk, "time", SimpleNamespace(time_ns=lambda: 101_500_000_000))
    fine, coarse = (SimpleNamespace(st_ino=1, st_size=1, st_mtime_ns=n, st_ctime_ns=n) for n in (10**11 + 1, 10**11))
    assert disk.stamp_of(fine)
    assert not disk.stamp_of(coarse)


@pytest.mark.parametrize("ignores_case", ["true", "false"])
def test_ignore_rules_disregard_case_where_git_does(tmp_path, ignores_case):
    folder = write_skill(tmp_path, "repository/pdf")
    (folder.parent / ".gitignore").write_bytes(b"private.json\n/pdf/drafts/\n# caf\xe9\n")
    commit(folder.parent)
    git(folder.parent, "config", "core.ignorecase", ignores_case)
    write_skill(tmp_path, "repository/pdf", {"Private.JSON": "{}", "Drafts/a.md": "Draft.\n"})
    ignored = git(folder, "ls-files", "--others", "--ignored", "--exclude-standard").split()
    assert len(ignored) == (2 if ignores_case == "true" else 0)
    assert [finding.rule for finding in scan_folder(folder).findings].count("git-ignored") == len(ignored)


def test_a_folder_in_a_repository_is_read_where_opening_a_folder_is_denied(tmp_path, monkeypatch):
    folder, os_open = write_skill(tmp_path, "repository/pdf"), os.open
    (folder.parent / ".git").mkdir()

    def as_on_windows(path, *rest):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return os_open(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", as_on_windows)
        scan = scan_folder(folder)
    assert (len(scan.skills), list(scan.findings)) == (1, [])


@pytest.mark.parametrize(("listed", "expected"), [(["PDF"], False), (["PDF", "pdf"], True)])
def test_a_second_spelling_with_an_identity_of_its_own_is_taken_only_if_it_is_listed(
    tmp_path, monkeypatch, listed, expected
):
    for name in ("PDF", "pdf"):
        (tmp_path / name).mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda folder: listed)
        assert system.is_taken(f"{tmp_path}/PDF", f"{tmp_path}/pdf") == expected
