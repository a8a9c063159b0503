"""Git's ignore rules, for a walk that asks about each folder before what is in it."""

import re
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

_END = "\0"  # In no file's name.
# In the regular expressions that pathspec writes, `*` is `[^/]*` and `/**` is `(?:/.+)?`.
_ONE_CHARACTER = r"\\.|\[\^?\]?(?:\\.|[^]\\])*+\](?![*+])|[^/()\[\\]"
_BETWEEN_STARS = re.compile(rf"(?<!\\)\[\^/\]\*((?:{_ONE_CHARACTER})*+)(?=\[\^/\]\*)", re.DOTALL)
_BETWEEN_FOLDERS = re.compile(r"\(\?:/\.\+\)\?(/.*?)(?=\(\?:/\.\+\)\?)", re.DOTALL)


class _Pattern(NamedTuple):
    number: int
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool


class IgnoreFile:
    """The patterns of one file, which apply below the folder `base`.

    pathspec lets a pattern match all that is below a match, so `!/skills/` would bring back every ignored folder in
    `skills`. So that it matches only the entry itself, as in git, pattern and path both get a mark at their end. A
    pattern is tried only on names, or only on paths of its own depth, which keeps a long ignore file cheap.
    """

    def __init__(self, base: str, text: str, ignores_case: bool = False) -> None:
        self._fold = fold_case if ignores_case else str
        self._start = len(base.rstrip("/")) + 1
        self._for_names, self._for_paths = _compile(self._fold(text))
        self._by_name: dict[tuple[str, bool], _Pattern | None] = {}
        self._by_depth: dict[int, list[_Pattern]] = {}

    def verdict(self, location: str, name: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores the entry; None if none matches."""
        if (key := (name, is_folder)) not in self._by_name:
            self._by_name[key] = _last_match(self._for_names, self._fold(name), is_folder)
        last = self._by_name[key]
        if self._for_paths:
            path = self._fold(location[self._start :])
            if (depth := path.count("/")) not in self._by_depth:
                self._by_depth[depth] = [pattern for own, pattern in self._for_paths if own in (None, depth)]
            other = _last_match(self._by_depth[depth], path, is_folder)
            if other and (not last or other.number > last.number):
                last = other
        return last.ignores if last else None


def fold_case(text: str) -> str:
    """For a repository with `core.ignoreCase`, which git sets on macOS and Windows. On macOS it also composes names."""
    return normalize("NFC", text).lower()


@lru_cache(maxsize=64)  # Each scan of a single skill meets the same files again.
def _compile(text: str) -> tuple[list[_Pattern], list[tuple[int | None, _Pattern]]]:
    """The patterns for names, and those for paths with the one depth at which each can match, if there is one."""
    from pathspec import GitIgnoreSpec  # Slow to import, and most single skills have no ignore file.

    for_names: list[_Pattern] = []
    for_paths: list[tuple[int | None, _Pattern]] = []
    for number, line in enumerate(text.splitlines()):
        line = line.rstrip(" ") + " " * line.rstrip(" ").endswith("\\")
        glob = re.sub(r"(^!?|/)\*\*$", r"\1**/*", line.removesuffix("/"))
        try:
            compiled = GitIgnoreSpec.from_lines([glob + _END], backend="simple").patterns
        except (ValueError, re.error):  # Git skips a malformed pattern too.
            continue
        if not glob or not compiled or compiled[0].regex is None:
            continue
        pattern = _Pattern(
            number, _without_backtracking(compiled[0].regex), bool(compiled[0].include), line.endswith("/")
        )
        glob = glob.removeprefix("!")
        if "/" not in glob.removeprefix("**/"):
            for_names.append(pattern)
        else:
            for_paths.append((None if "**" in glob else glob.lstrip("/").count("/"), pattern))
    return for_names, for_paths


def _without_backtracking(regex: re.Pattern[str]) -> re.Pattern[str]:
    """What stands between two stars is taken at its first place, or a dozen stars would take years on one name."""
    text = _BETWEEN_STARS.sub(r"(?>[^/]*?\1)", regex.pattern)
    text = _BETWEEN_FOLDERS.sub(r"(?>(?:/.+?)??\1(?=/))", text)
    return regex if text == regex.pattern else re.compile(text, regex.flags)


def _last_match(patterns: list[_Pattern], path: str, is_folder: bool) -> _Pattern | None:
    marked = path + _END
    for pattern in reversed(patterns):
        if (is_folder or not pattern.folders_only) and pattern.regex.search(marked):
            return pattern
    return None


class Scope(NamedTuple):
    """The rules in force in one folder."""

    files: tuple[IgnoreFile, ...] = ()
    """Innermost first."""
    repository: str = ""
    """Where to ask git which files are tracked."""
    index_file: str = ""
    """The file in which git records that. Empty outside a repository."""
    ignored: bool = False
    """The folder itself is ignored, and is entered only for its tracked files."""
    litter: bool = False
    """The folder is litter within a skill, and is entered only for its tracked files."""
    ignores_case: bool = False

    def ignores(self, location: str, name: str, is_folder: bool) -> bool:
        if self.ignored:
            return True
        for file in self.files:
            if (verdict := file.verdict(location, name, is_folder)) is not None:
                return verdict
        return False
