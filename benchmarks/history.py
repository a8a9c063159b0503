"""A repository's last commits, played one by one into a repository of our own. The original is only read."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import BenchError

_SETTINGS = ("-c", "user.name=replay", "-c", "user.email=replay@example.invalid", "-c", "init.defaultBranch=main")


def git(folder: Path, *words: str, given: bytes = b"") -> bytes:
    """Run git without the user's own settings. It fetches nothing that a partial clone lacks."""
    quiet = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_LAZY_FETCH": "1"}
    command = ["git", "--literal-pathspecs", "-C", str(folder), *_SETTINGS, *words]
    done = subprocess.run(command, input=given, env=os.environ | quiet, capture_output=True)
    if done.returncode:
        raise BenchError(f"git {words[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _line(folder: Path, *words: str) -> str:
    return os.fsdecode(git(folder, *words)).strip()


class History:
    """`commits` starts with the one before those to replay. Files whose blobs the original lacks are left out."""

    def __init__(self, original: Path, count: int, folder: Path) -> None:
        self.folder, self.absent_blobs = folder, set[bytes]()
        originals = _line(original, "rev-list", "--first-parent", "--reverse", f"-{count + 1}", "HEAD").split()
        objects = original.absolute() / _line(original, "rev-parse", "--git-path", "objects")
        folder.mkdir()
        git(folder, "init", "--bare")
        (folder / "objects/info/alternates").write_text(f"{objects}\n")
        self.commits = [self._copy(commit) for commit in originals]

    def move_to(self, commit: str) -> None:
        git(self.folder, "update-ref", "HEAD", commit)

    def files(self, commit: str, folder: str) -> dict[str, bytes]:
        """The regular files below `folder`, by their paths within it."""
        blobs = {
            os.fsdecode(path): blob
            for mode, blob, path in self._entries(f"{commit}:{folder}")
            if mode.startswith(b"100")
        }
        output, files, at = git(self.folder, "cat-file", "--batch", given=b"\n".join(blobs.values())), {}, 0
        for path in blobs:
            start = output.index(b"\n", at) + 1
            end = start + int(output[at:start].split()[2])
            files[path], at = output[start:end], end + 1
        return files

    def changed_lines(self, old: str, new: str, folder: str) -> dict[str, int | None]:
        """By path, how many lines git adds and removes below `folder`. None for a file that is not text."""
        output = git(self.folder, "diff", "--numstat", "--no-renames", "-z", f"{old}:{folder}", f"{new}:{folder}")
        rows = (row.split("\t", 2) for row in os.fsdecode(output).split("\0")[:-1])
        return {path: None if added == "-" else int(added) + int(removed) for added, removed, path in rows}

    def _entries(self, tree: str) -> Iterator[tuple[bytes, bytes, bytes]]:
        for line in git(self.folder, "ls-tree", "-r", "-z", tree).split(b"\0")[:-1]:
            head, _, path = line.partition(b"\t")
            mode, kind, blob = head.split()
            if kind == b"blob":
                yield mode, blob, path

    def _copy(self, commit: str) -> str:
        entries = list(self._entries(commit))
        answers = git(self.folder, "cat-file", "--batch-check", given=b"\n".join(blob for _, blob, _ in entries))
        self.absent_blobs |= {line.split()[0] for line in answers.splitlines() if line.endswith(b" missing")}
        present = b"".join(b"%b %b\t%b\0" % entry for entry in entries if entry[1] not in self.absent_blobs)
        git(self.folder, "read-tree", "--empty")
        git(self.folder, "update-index", "-z", "--index-info", given=present)
        return _line(self.folder, "commit-tree", _line(self.folder, "write-tree"), "-m", f"Replay {commit}")
