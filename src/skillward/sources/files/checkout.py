"""What git ignores and tracks in a folder on disk, by the rules inside the folder and those of its repository.

Rules are read from their files. The git program runs only to list tracked files, once something is ignored or is
litter, and to resolve a configured excludes file. Its answers are kept for as long as the files behind them last.
"""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from skillward.limits import Limits
from skillward.sources.files.disk import ABSENT, DENIED, TooLarge, kind_of, read_file, real_path, stamp_at, version_of
from skillward.sources.files.ignore import IgnoreFile, Scope, fold_case
from skillward.system import decode_names

RULE_NAMES = (".git", ".gitignore")
"""The entries of a folder that decide what is ignored in it."""

_GIT_FOLDER = re.compile(rb"gitdir: ([^\0\r\n]+)")
_ONE_LINE = re.compile(rb"([^\0\r\n]+)")
_IGNORES_CASE = re.compile(rb"(?im)^[ \t]*ignorecase[ \t]*(?:=[ \t]*(?:true|yes|on|1))?[ \t]*\r?$")
_MAY_NAME_EXCLUDES = re.compile(rb"(?i)excludesfile|\[include")


class RulesUnreadable(Exception):
    """A file of ignore rules cannot be read, so any file that it covers may be private."""

    def __init__(self, location: str, cause: str | None) -> None:
        super().__init__(f"the ignore rules in {location} cannot be read ({cause})")


class Checkout:
    """Each file of rules is read once, so each scan takes a new one. A partial rescan passes the one `before` it."""

    def __init__(self, limits: Limits, before: "Checkout | None" = None) -> None:
        self._limits = limits
        self._rules: dict[tuple[str, str], tuple[IgnoreFile, ...]] = {}
        self._repositories: dict[str, tuple[str, tuple[IgnoreFile, ...], bool]] = {}
        self._root_scopes: dict[str, Scope] = {}
        self._tracked: dict[tuple[str, str], frozenset[str]] = before._tracked if before else {}
        """By the index and the folder in which git was asked."""
        self._versions: dict[str, int] = before._versions if before else {}
        """The files that we rely on and that lie outside the folders which a scan lists."""
        self.ignore_files: dict[str, int] = before.ignore_files if before else {}
        """The stamp that each `.gitignore` had before it was read."""

    @property
    def size(self) -> int:
        """How many files `changed_files` looks at."""
        return len(self._versions)

    def root_scope(self, root: str) -> Scope:
        """The rules that the enclosing repository has for `root`. There are none if it ignores `root` itself."""
        if root not in self._root_scopes:
            self._root_scopes[root] = self._enclosing_scope(root)
        return self._root_scopes[root]

    def enter(self, scope: Scope, folder: str, names: Collection[str]) -> Scope:
        """`scope` with the rules of a folder that holds `names`. Raises `RulesUnreadable`."""
        if ".git" in names and _holds_git(folder):
            index, excludes, ignores_case = self._repository(folder)
            scope = scope._replace(
                files=scope.files + excludes, repository=folder, index_file=index, ignores_case=ignores_case
            )
        if ".gitignore" in names:
            if (folder, location := f"{folder}/.gitignore") not in self._rules:
                self.ignore_files[location] = stamp_at(location)
            scope = scope._replace(files=self._ignore_file(folder, location, scope.ignores_case) + scope.files)
        return scope

    def is_tracked(self, scope: Scope, location: str) -> bool:
        """Whether git tracks this file, or any file in this folder. Raises `ReadFailed` if git cannot say."""
        if not scope.index_file:
            return False
        if (key := (scope.index_file, scope.repository)) not in self._tracked:
            self._tracked[key] = self._list_tracked(scope.repository, self._rely_on(scope.index_file))
        path, tracked = location[len(scope.repository) + 1 :], self._tracked[key]
        return path in tracked or (scope.ignores_case and fold_case(path) in _in_one_case(tracked))

    def changed_files(self) -> set[str]:
        """Those of the files that we rely on which may have changed since they were read."""
        return {place for place, then in list(self._versions.items()) if not then or version_of(place) != then}

    def is_altered_by(self, location: str) -> bool:
        """Whether a change at `location` can alter what is ignored or tracked anywhere in the folder."""
        if location not in self._versions:
            return location.endswith("/.git")
        # A mere `git status` rewrites the index, which must not cost a whole scan.
        listed = {folder: paths for (index, folder), paths in self._tracked.items() if index == location}
        version = self._versions[location] = version_of(location)
        return not listed or any(self._list_tracked(folder, version) != paths for folder, paths in listed.items())

    def _enclosing_scope(self, root: str) -> Scope:
        top, steps = root, list[str]()
        while self._rely_on(f"{top}/.git") in (ABSENT, DENIED):
            if "/" not in top:
                return Scope()
            top, _, name = top.rpartition("/")
            steps.append(name)
        scope, at = Scope(), top
        for name in reversed(steps):
            self._rely_on(f"{at}/.gitignore")
            scope = self.enter(scope, at, RULE_NAMES)
            if scope.ignores(at := f"{at}/{name}", name, True):
                return Scope(repository=root, index_file=scope.index_file, ignores_case=scope.ignores_case)
        return scope._replace(repository=root)

    def _repository(self, top: str) -> tuple[str, tuple[IgnoreFile, ...], bool]:
        """The index of the work tree at `top`, its rules besides `.gitignore` files, and its `core.ignoreCase`."""
        if top not in self._repositories:
            # In a submodule or a linked worktree `.git` is a file, and worktrees share their `info` folder.
            own = self._named_in(f"{top}/.git", _GIT_FOLDER) or f"{top}/.git"
            common = self._named_in(f"{own}/commondir", _ONE_LINE) or own
            self._rely_on(exclude := f"{common}/info/exclude")
            self._rely_on(config := f"{common}/config")
            ignores_case = False
            with suppress(RulesUnreadable):
                ignores_case = bool(_IGNORES_CASE.search(self._read(config)))
            rules = self._ignore_file(top, exclude, ignores_case)
            # Like git, do without the user's file where the home folder is closed to us, as in many containers.
            if self._rely_on(personal := self._personal_excludes(top, own, common)) != DENIED:
                rules += self._ignore_file(top, personal, ignores_case)
            self._repositories[top] = f"{own}/index", rules, ignores_case
        return self._repositories[top]

    def _named_in(self, location: str, form: re.Pattern[bytes]) -> str | None:
        """The folder that one of git's small files points to."""
        self._rely_on(location)
        found = form.match(self._read(location))
        return real_path(os.path.join(os.path.dirname(location), decode_names(found[1]))) if found else None

    def _personal_excludes(self, top: str, own: str, common: str) -> str:
        home = os.path.expanduser("~")
        folder = f"{os.environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git"
        chosen = os.environ.get("GIT_CONFIG_GLOBAL")
        files = [os.environ.get("GIT_CONFIG_SYSTEM") or "/etc/gitconfig", f"{common}/config", f"{own}/config.worktree"]
        settings = []
        for file in files + ([chosen] if chosen else [f"{folder}/config", f"{home}/.gitconfig"]):
            self._rely_on(file)
            with suppress(RulesUnreadable):
                settings.append(self._read(file))
        may_be_set = any(map(_MAY_NAME_EXCLUDES.search, settings))
        configured = _configured_excludes(top, home, tuple(settings), self._limits) if may_be_set else ""
        return os.path.join(top, configured) if configured else f"{folder}/ignore"

    def _ignore_file(self, base: str, location: str, ignores_case: bool) -> tuple[IgnoreFile, ...]:
        if (key := (base, location)) not in self._rules:
            data = self._read(location).removeprefix(b"\xef\xbb\xbf")
            has_rules = any(line.strip() and not line.startswith(b"#") for line in data.splitlines())
            self._rules[key] = (IgnoreFile(base, decode_names(data), ignores_case),) if has_rules else ()
        return self._rules[key]

    def _read(self, location: str) -> bytes:
        """Empty if no regular file is there."""
        try:
            return read_file(real_path(location), self._limits.skill_bytes)[0]
        except PermissionError as error:
            raise RulesUnreadable(location, error.strerror) from None
        except TooLarge:
            raise RulesUnreadable(location, "File too large") from None
        except OSError:
            return b""

    def _rely_on(self, location: str) -> int:
        """Record a file's version, before it is read, for `changed_files`."""
        version = version_of(location)
        self._versions.setdefault(location, version)
        return version

    def _list_tracked(self, folder: str, index_version: int) -> frozenset[str]:
        if index_version == ABSENT:
            return frozenset()
        is_telling = index_version not in (0, DENIED)
        return (_tracked_paths if is_telling else _tracked_paths.__wrapped__)(folder, index_version, self._limits)


def _holds_git(folder: str) -> bool:
    try:
        return kind_of(f"{folder}/.git") is not None
    except PermissionError as error:
        raise RulesUnreadable(f"{folder}/.git", error.strerror) from None


@lru_cache(maxsize=16)
def _tracked_paths(folder: str, index_version: int, limits: Limits) -> frozenset[str]:
    """The files that git tracks below `folder`, and their folders. `index_version` is only the cache's key."""
    from skillward.sources.files.git_program import ask_git  # Most scans start no process, and skip its imports.

    paths: set[str] = set()
    for path in ask_git(folder, limits, "ls-files", "-z").split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return frozenset(paths)


@lru_cache(maxsize=16)
def _in_one_case(paths: frozenset[str]) -> frozenset[str]:
    return frozenset(map(fold_case, paths))


@lru_cache(maxsize=256)
def _configured_excludes(top: str, home: str, settings: tuple[bytes, ...], limits: Limits) -> str:
    """`core.excludesFile`, or empty. `home` and `settings` are only the cache's key."""
    from skillward.sources.files.git_program import ask_git

    return ask_git(top, limits, "config", "--path", "--default=", "--get", "core.excludesFile").removesuffix("\n")
