"""Engineers' machines for tests of installed skills. Each has a HOME of its own, and `github.com` is a local folder."""

import json
import os
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

from tests.support.processes import skillward
from tests.support.publishing import commit, git
from tests.support.skills import write_skill
from tests.support.terminal import typing

SOURCE = "https://github.com/acme/skills.git"
SCRIPT = "#!/bin/sh\necho filled\n"


class Upstream:
    """The repository `acme/skills`, with `notes`, and with `pdf`, which has a script."""

    def __init__(self, forge):
        self.forge, self.folder = forge, forge / "acme/skills.git"
        self.write("notes", body="Take notes.\n")
        self.first = self.write("pdf", {"scripts/fill.sh": SCRIPT, "forms.md": "Forms.\n"}, body="Fill forms.\n")

    def write(self, path, files=None, **fields):
        """Commit a skill under `skills/`. Files that start with `#!` are executable. Returns the commit."""
        folder = write_skill(self.folder / "skills", path, files, **fields)
        for name in (name for name, text in (files or {}).items() if text[:2] == "#!"):
            (folder / name).chmod(0o755)
        return commit(self.folder)

    def tag(self, name):
        git(self.folder, "tag", name)


class Machine:
    """It has Claude Code's and Codex's settings folders, and one project in which its commands run."""

    def __init__(self, folder, forge, forks=None):
        """With `forks`, its commands start from a process that has imported Skillward already."""
        self._forks = forks
        self.user, self.project, self.home = folder / "user", folder / "project", folder / "user/skillward"
        for made in (self.user / ".claude", self.user / ".codex", self.project / ".git", folder / "bin"):
            made.mkdir(parents=True)
        (folder / "bin/git").symlink_to(shutil.which("git"))  # No agent of the real machine is on its path.
        (self.user / ".gitconfig").write_text(f'[url "{forge.as_uri()}/"]\n\tinsteadOf = https://github.com/\n')
        kept = {name: os.environ[name] for name in ("PYTHONPATH", "TMPDIR") if name in os.environ}
        self.env = kept | {"HOME": str(self.user), "SKILLWARD_HOME": str(self.home), "PATH": str(folder / "bin")}
        self.env["LANG"] = "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8"

    def run(self, *args, code=0, cwd=None, typed=None):
        """Returns both streams. With `typed` answers it has a terminal."""
        done = self.finished(*args, code=code, cwd=cwd, typed=typed)
        return done.stdout + done.stderr

    def finished(self, *args, code=0, cwd=None, typed=None):
        with nullcontext() if typed is None else typing(typed) as terminal:
            options = {"code": code, "cwd": cwd or self.project} | ({} if typed is None else {"stdin": terminal})
            if self._forks:
                return self._forks.run(*args, whole_env=self.env, **options)
            return skillward(*args, env=self.env, **options)

    def install(self, *names, source=SOURCE, options=(), **how):
        chosen = [word for name in names for word in ("--skill", name)]
        return self.run("install", source, *chosen, "--yes", "--grant", "exec", *options, **how)

    def json(self, *args, code=0):
        return json.loads(self.finished(*args, "--json", code=code).stdout)

    def id(self, name):
        return next(row["id"] for row in self.json("list") if row["id"].endswith(f"/{name}"))

    def approve_update(self, name, *options):
        self.run("show", skill_id := self.id(name))
        self.run("approve", skill_id, "--yes", *options)

    def records(self, event):
        lines = self.finished("audit", "--json").stdout.splitlines()
        return [record for record in map(json.loads, lines) if record["event"] == event]

    def copy(self, name, base=None):
        return (base or self.project) / ".claude/skills" / name

    def body(self, name, base=None):
        return (self.copy(name, base) / "SKILL.md").read_text().rpartition("---\n")[2]

    def listings(self, base=None):
        """The names in Claude Code's folder, and those in Codex's. They differ while a sync is between the two."""
        parents = [(base or self.project) / each for each in (".claude/skills", ".agents/skills")]
        return [sorted(os.listdir(parent)) if parent.exists() else [] for parent in parents]

    def installed(self, base=None):
        """The names in Claude Code's folder, which must be those in Codex's."""
        first, second = self.listings(base)
        assert first == second
        return first

    def lock(self):
        [server] = json.loads((self.project / "skillward.lock").read_text())["servers"].values()
        return server

    def pull_from(self, other):
        shutil.copy(other.project / "skillward.lock", self.project)

    def set_aside(self):
        return sorted(self.home.glob("set-aside/*/*"))


def tree(folder):
    """Every file's bytes, and whether it is executable."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): (path.read_bytes(), bool(path.stat().st_mode & 0o100)) for path in files}
