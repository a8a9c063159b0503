import pytest

from tests.sources.web import web_server

REMOTES = ("https://github.com/", "git@github.com:", "ssh://git@github.com/", "https://gitlab.com/")


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with web_server() as server:
        yield server


@pytest.fixture
def forge(tmp_path, monkeypatch):
    """The folder to which git's own settings map GitHub and GitLab. The working folder is an empty one."""
    folder, home, work = tmp_path / "forge", tmp_path / "user", tmp_path / "work"
    for each in (folder, home, work):
        each.mkdir()
    rewrites = "".join(f"insteadOf = {remote}\n" for remote in REMOTES)
    (home / ".gitconfig").write_text(f'[url "file://{folder}/"]\n{rewrites}')
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(home / ".gitconfig"))
    monkeypatch.chdir(work)
    return folder
