"""How a team tunes `check`: the `[check]` table of `skillward.toml`, and the options that add to it."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, get_args

import msgspec

from skillward.check.rules import RULES, Level
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.documents import parse_toml
from skillward.skill.findings import Finding
from skillward.sources.files.ignore import IgnoreFile
from skillward.sources.files.walk import ancestors
from skillward.system import saved_text

CONFIG_FILE = "skillward.toml"
_KEYS = ("check", "exclude", "fail-on", "baseline", "rules")
Threshold = Literal["error", "warning"]


class _Table(msgspec.Struct, rename="kebab", forbid_unknown_fields=True):
    exclude: list[str] = []
    fail_on: Threshold = "error"
    baseline: str | None = None
    rules: dict[str, str] = {}


class _Config(msgspec.Struct, forbid_unknown_fields=True):
    check: _Table = msgspec.field(default_factory=_Table)


def find_config() -> str | None:
    """In the working folder or above it, up to the root of its checkout.

    Never in TARGET, or a stranger's skills could turn off the rules that they break.
    """
    here = _absolute(".")
    for folder in (here, *ancestors(here)):
        if os.path.isfile(path := f"{folder}/{CONFIG_FILE}"):
            return path if folder == here or _is_in_checkout(folder) else None
        if os.path.lexists(f"{folder}/.git"):
            break
    return None


class Settings:
    def __init__(
        self,
        config: str | None,
        exclude: Sequence[str] = (),
        levels: Mapping[str, str] = {},
        required: Collection[str] = (),
    ) -> None:
        """`exclude` is relative to the working folder, and `levels` outrank the file's. Raises `UsageError`.

        The file does not set the level of a rule that is `required`.
        """
        table, folder = _read(config), os.path.dirname(_absolute(config or CONFIG_FILE))
        self.fail_on = table.fail_on
        self.baseline = table.baseline and os.path.join(folder, table.baseline)
        saved = {rule: level for rule, level in _checked(table.rules, f"{config}: ").items() if rule not in required}
        self._levels = saved | _checked(levels, "")
        patterns = (folder, table.exclude), (_absolute("."), exclude)
        self._excluding = [(base.rstrip("/"), _patterns(base, lines)) for base, lines in patterns if lines]
        self._within_source = [("/source", _patterns("/source", exclude))] if exclude else []

    def counts(self, rule: str, file: str) -> bool:
        return self._levels.get(rule, RULES[rule].severity) != "off" and not self._excludes(file)

    def apply(self, findings: Iterable[Finding], origins: Sequence[tuple[str, str]] = ()) -> list[Finding]:
        """Those that count, at their levels. `origins` are those of `Checked`."""
        kept = []
        for found in findings:
            level = self._levels.get(found.rule)
            if self.counts(found.rule, found.file) and not self._excludes_fetched(found.file, origins):
                kept.append(msgspec.structs.replace(found, severity=level) if level else found)
        return kept

    def _excludes(self, file: str) -> bool:
        if not self._excluding or "://" in file:
            return False
        return _matches(self._excluding, _absolute(file), os.path.isdir(file))

    def _excludes_fetched(self, file: str, origins: Sequence[tuple[str, str]]) -> bool:
        for start, folder in origins if self._within_source else ():
            if file.startswith(start := f"{start.rstrip('/')}/"):
                path = f"{folder}/{file.removeprefix(start)}".lstrip("/")
                return _matches(self._within_source, f"/source/{path}", "." not in path.rpartition("/")[2])
        return False


def _matches(excluding: Sequence[tuple[str, IgnoreFile]], location: str, is_folder: bool) -> bool:
    return any(
        place.startswith(f"{base}/")
        and patterns.verdict(place, place.rpartition("/")[2], is_folder or place != location)
        for base, patterns in excluding
        for place in (location, *ancestors(location))
    )


def _absolute(path: str) -> str:
    return os.path.abspath(path).replace(os.sep, "/")


def _is_in_checkout(folder: str) -> bool:
    """Elsewhere a folder above, such as that for temporary files, may be anyone's."""
    return any(os.path.lexists(f"{top}/.git") for top in (folder, *ancestors(folder)))


def _patterns(base: str, lines: Sequence[str]) -> IgnoreFile:
    return IgnoreFile(base, "\n".join(f"/{line[2:]}" if line.startswith("./") else line for line in lines))


def _read(config: str | None) -> _Table:
    if config is None:
        return _Table()
    try:
        with open(config, "rb") as file:
            data = file.read(LIMITS.rules_bytes + 1)
        if len(data) > LIMITS.rules_bytes:
            raise ValueError(f"it takes over {LIMITS.rules_bytes:,} bytes")
        return msgspec.convert(parse_toml(saved_text(data)), _Config).check
    except (OSError, ValueError, msgspec.ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        if unknown := re.match(r"Object contains unknown field `([^`]*)`", str(cause)):
            cause = f"there is no key {unknown[1]!r:.80}{_suggestion(unknown[1], _KEYS)}"
        keys = "Its [check] table takes exclude, fail-on, baseline and rules."
        raise UsageError(f"Cannot use {config}: {cause!s:.300}. {keys}") from None


def _suggestion(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return "".join(f"; the nearest is {near!r}" for near in get_close_matches(word, known, 1) if near != word)


def _checked(levels: Mapping[str, str], where: str) -> dict[str, Level]:
    for rule, level in levels.items():
        if rule not in RULES:
            raise UsageError(
                f"{where}There is no rule {rule!r}{_suggestion(rule, RULES)}. A finding ends in the name of its rule."
            )
        if level not in get_args(Level):
            raise UsageError(f"{where}The level of {rule} is {level!r}. Give one of {', '.join(get_args(Level))}.")
    return msgspec.convert(dict(levels), dict[str, Level])
