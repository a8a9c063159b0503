"""The changes of `--fix` as a patch that `git apply` takes."""

import difflib
import os
import re
from collections.abc import Iterator

from skillward.check.references import repository_of
from skillward.check.transaction import Changes
from skillward.skill import inert
from skillward.sources.files.disk import real_path
from skillward.system import relative_path


def patch_lines(changes: Changes) -> Iterator[str]:
    """Without their newlines. A line with suspicious characters has them spelled out, and so does not apply."""
    root, top = changes.root, _top(changes.root)
    rewrites = {rewrite.path: rewrite for rewrite in changes.rewrites}
    for path in dict.fromkeys([*rewrites, *_moved_files(changes)]):
        new_path = path
        for move in changes.moves:
            if f"{new_path}/".startswith(f"{move.path}/"):
                new_path = move.new_path + new_path[len(move.path) :]
        old, new = (relative_path(f"{root}/{each}", top) for each in (path, new_path))
        a, b = _quoted(f"a/{old}"), _quoted(f"b/{new}")
        yield f"diff --git {a} {b}"
        if old != new:
            yield from (f"rename from {_quoted(old)}", f"rename to {_quoted(new)}")
        if rewrite := rewrites.get(path):
            before, after = (re.findall(r"[^\n]*\n|[^\n]+", data.decode()) for data in (rewrite.before, rewrite.after))
            for line in difflib.unified_diff(before, after, a, b):
                yield inert.one_line(line.rstrip("\r\n")) if inert.suspicious(line[1:]) else line.removesuffix("\n")
                if not line.endswith("\n"):
                    yield "\\ No newline at end of file"


def _top(root: str) -> str:
    """The folder that paths start from: git reads them from the root of a checkout, wherever in it it runs."""
    if os.path.lexists(f"{(top := repository_of(root))}/.git"):
        return top
    return here if f"{root}/".startswith(f"{(here := real_path('.'))}/") else root


def _moved_files(changes: Changes) -> Iterator[str]:
    for move in changes.moves:
        if not os.path.isdir(location := f"{changes.root}/{move.path}"):
            yield move.path
        for folder, folders, names in os.walk(location):
            folders.sort()
            for name in sorted(names + [name for name in folders if os.path.islink(f"{folder}/{name}")]):
                yield relative_path(f"{folder}/{name}", changes.root)


def _quoted(path: str) -> str:
    if re.fullmatch(r"[\w./@+-]*", path, re.ASCII):
        return path
    escaped = re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % byte[0][0], os.fsencode(path))
    return f'"{escaped.decode()}"'
