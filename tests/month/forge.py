"""Publishers. Each plays an original repository's last commits into one of its own, and the original is only read."""

import os
import random
import re
import shutil
from pathlib import Path

from benchmarks.git import git
from tests.support.publishing import commit
from tests.support.skills import write_skill

_NAME = re.compile(rb"(?m)^name: *[\"']?([\w -]+)")


class Repository:
    """`github.com/publisher/LABEL`. `files` has the mode and bytes of each file at its head, by path."""

    def __init__(self, forge, label, original, commits):
        self.label, self.name, self.files, self.played = label, label, {}, 0
        self._forge, self._original, self._blobs = forge, original, {}
        self._coming = git(original, "rev-list", "--first-parent", "--reverse", f"-{commits + 1}", "HEAD").split()
        self._changes, self._history = [], []
        self.folder.mkdir(parents=True)
        git(self.folder, "init", "--bare")
        self._last = self._read(self._coming[-1])
        self._base = self._read(self._coming.pop(0))
        self._publish()

    @property
    def folder(self):
        return self._forge / "publisher" / f"{self.name}.git"

    @property
    def source(self):
        return f"git+https://github.com/publisher/{self.name}.git"

    def skills(self):
        """Each skill's files at the head, by id. Symlinks are left out."""
        return {skill_id: self._below(folder) for skill_id, folder in self._folders(self.files).items()}

    def lasting(self):
        """The ids of the skills that are there now and after the last commit, the smallest first."""
        skills, last = self.skills(), self._folders(self._last)
        return sorted(skills.keys() & last.keys(), key=lambda each: (len(skills[each]), each))

    def play(self):
        """The original's next commit, if it has one."""
        if self._coming:
            self._base = self._read(self._coming.pop(0))
            self.played += 1
            self._publish()

    def add_sentence(self, skill_id, sentence):
        path = f"{self._folders(self.files)[skill_id]}/SKILL.md"

        def add(files):
            if path in files:
                files[path] = files[path][0], files[path][1] + f"\n{sentence}\n".encode()

        self._change(add)

    def move_skill(self, skill_id, parent, name=None):
        """Into another folder, and perhaps under another name. Returns its new id."""
        old, new = self._folders(self.files)[skill_id], f"{parent}/{name or name_of(skill_id)}"

        def move(files):
            for path in [path for path in files if path.startswith(f"{old}/")]:
                mode, data = files.pop(path)
                is_renamed = name and path == f"{old}/SKILL.md"
                files[new + path[len(old) :]] = (
                    mode,
                    _NAME.sub(f"name: {name}".encode(), data, 1) if is_renamed else data,
                )

        self._change(move)
        return f"{self.label}:{new}"

    def force_push(self):
        """Take the last change back, and leave one commit in place of the whole history."""
        self._changes.pop()
        self._history.clear()
        self._publish()
        git(self.folder, "gc", "--quiet", "--prune=now")

    def rename(self, name):
        """The old address stops working."""
        old, self.name = self.folder, name
        old.rename(self.folder)

    def _change(self, change):
        """It is also made to each later commit of the original."""
        self._changes.append(change)
        self._publish()

    def _publish(self):
        self.files = dict(self._base)
        for change in self._changes:
            change(self.files)
        date = 1_700_000_000 + self.played * 86_400
        stream = [b"commit refs/heads/main\ncommitter Author <author@example.invalid> %d +0000\ndata 5\nWork\n" % date]
        stream += [b"from %b\n" % head for head in self._history[-1:]] + [b"deleteall\n"]
        for path, (mode, data) in self.files.items():
            stream.append(b"M %b inline %b\ndata %d\n%b\n" % (mode, os.fsencode(path), len(data), data))
        git(self.folder, "fast-import", "--quiet", "--force", given=b"".join(stream))
        self._history.append(git(self.folder, "rev-parse", "HEAD").strip())

    def _read(self, original_commit):
        """A file whose blob the original lacks, as in a partial clone, is left out."""
        lines = git(self._original, "ls-tree", "-r", "-z", original_commit.decode()).split(b"\0")[:-1]
        entries = [(*head.split(), path) for head, _, path in (line.partition(b"\t") for line in lines)]
        wanted = [*{blob for _, kind, blob, _ in entries if kind == b"blob"} - self._blobs.keys()]
        output, at = git(self._original, "cat-file", "--batch", given=b"\n".join(wanted)), 0
        for blob in wanted:
            start = output.index(b"\n", at) + 1
            head, at = output[at:start].split(), start
            if head[1] != b"missing":
                self._blobs[blob], at = output[start : start + int(head[2])], start + int(head[2]) + 1
        files = {os.fsdecode(path): (mode, self._blobs[blob]) for mode, _, blob, path in entries if blob in self._blobs}
        return self._without_namesakes(files)

    def _folders(self, files):
        return {skill_id: folder for folder, skill_id in self._ids(files).items()}

    def _ids(self, files):
        """By folder. An id ends in the skill's name or, if that is not legal, in one made from its folder's."""
        found = {}
        for path, (mode, data) in files.items():
            folder, _, name = path.rpartition("/")
            if name == "SKILL.md" and mode.startswith(b"100") and (named := _NAME.search(data)):
                name = named[1].decode().strip()
                name = name if name == _legal(name) else _legal(Path(folder).name)
                found[folder] = f"{self.label}:{Path(folder).parent / name}"
        return found

    def _without_namesakes(self, files):
        """Of the skills that would share an id only one stays, since git alone cannot tell the ids of the others."""
        kept = {*self._folders(files).values()}
        dropped = tuple(f"{folder}/" for folder in self._ids(files) if folder not in kept)
        return {path: each for path, each in files.items() if not path.startswith(dropped)}

    def _below(self, folder):
        inside = ((path, each) for path, each in self.files.items() if path.startswith(f"{folder}/"))
        return {path[len(folder) + 1 :]: data for path, (mode, data) in inside if mode.startswith(b"100")}


def _legal(name):
    return re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")


def name_of(skill_id):
    return re.split("[:/]", skill_id)[-1]


def generate(folder, commits, seed):
    """An original of four skills, to which each commit does what authors do. No two sentences in it are the same."""
    chance, skills = random.Random(f"{seed} {folder.name}"), folder / "skills"

    def prose(lines):
        return "".join(f"Étape {chance.getrandbits(64):020}: check the result and go on.\n" for _ in range(lines))

    def write(name):
        files = {"notes.md": prose(5), "logo.bin": b"\xff" + chance.randbytes(40)}
        write_skill(skills, name, files, description=f"Does chore {chance.getrandbits(96):030}.", body=prose(8))

    def edit(file):
        lines = file.read_text("utf-8").splitlines(keepends=True)
        file.write_text("".join([*lines[:-2], prose(2), lines[-1]]), "utf-8")

    def add_script(skill):
        (skill / "run.sh").write_text(f"#!/bin/sh\necho {chance.getrandbits(32)}\n")
        (skill / "run.sh").chmod(0o755)

    def add_or_remove(_):
        shutil.rmtree(passing) if (passing := skills / f"{folder.name}-passing").exists() else write(passing.name)

    names = [f"{folder.name}-{word}" for word in ("one", "two", "three", "four")]
    for name in names:
        write(name)
    add_script(skills / names[0])
    commit(folder)
    changes = [
        lambda skill: edit(skill / "SKILL.md"),
        lambda skill: edit(skill / "notes.md"),
        add_script,
        add_or_remove,
    ]
    for number in range(commits):
        (folder / "README.md").write_text(f"Edition {number}.\n")
        if chance.random() < 0.6:
            chance.choices(changes, [4, 2, 1, 1])[0](skills / chance.choice(names))
        commit(folder)
    return folder
