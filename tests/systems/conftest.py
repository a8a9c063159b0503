"""These tests need no git and no shell, so that they also run on Windows, and with `--basetemp` on any file system."""

import os

import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, of a user who has no agent's settings."""
    (folder := tmp_path / "Zoë's project & co").mkdir()
    (folder / ".git").mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def ignores_case(tmp_path):
    return os.path.exists(tmp_path.with_name(tmp_path.name.upper()))
