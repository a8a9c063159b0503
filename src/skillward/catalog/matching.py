"""What the words of an access rule match. An allow rule is read narrowly, and a deny rule broadly.

A deny rule that misses leaves open what its author meant to close, and nothing shows it. So it matches each way in
which a person might write a skill or a group, even if that takes in a namesake too.
"""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from unicodedata import combining, normalize
from urllib.parse import unquote

from skillward.catalog.view import Offer
from skillward.skill.repair import name_for
from skillward.skill.uri import SKILL_FILE

Segments = tuple[str, ...]

_URI = re.compile(r"([^:/]+:)?[A-Za-z][A-Za-z0-9+.-]*://(.+)")


class Names:
    """All that one skill is called. The arguments are as in `Offer`."""

    def __init__(
        self,
        skill_id: str,
        aliases: Sequence[str] = (),
        paths: Sequence[str] = (),
        root: str = "",
        tool_servers: Sequence[str] = (),
    ) -> None:
        self.tool_servers = tool_servers
        self.id, self.ids, self.paths, self.root = skill_id, (skill_id, *aliases), paths, root

    @classmethod
    def of(cls, offer: Offer) -> "Names":
        return cls(offer.id, offer.aliases, offer.paths, offer.root, offer.tool_servers)

    @cached_property
    def label(self) -> str:
        return _split(self.id)[0]

    @cached_property
    def every_path(self) -> list[str]:
        return [*(_split(each)[1] for each in self.ids), *self.paths]

    @cached_property
    def spellings(self) -> set[Segments]:
        return {spelling for path in self.every_path for spelling in _spellings(path)}


class Narrow:
    """Patterns for whole ids, in which only `*` is special."""

    def __init__(self, patterns: Iterable[str]) -> None:
        plain = {_plain(pattern) for pattern in patterns}
        self._exact = {pattern for pattern in plain if "*" not in pattern}
        self._wild = _any_of(plain - self._exact)

    def covers(self, names: Names) -> bool:
        return any(each in self._exact or self._wild.match(each) for each in map(_plain, names.ids))


class Broad(Narrow):
    """Patterns that also match any run of whole segments in any path of a skill: its name, or a folder around it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = list(patterns)
        super().__init__(self._patterns)
        self._by_source: dict[tuple[str, str], _Runs] = {}

    def covers(self, names: Names) -> bool:
        if (source := (names.label, names.root)) not in self._by_source:
            self._by_source[source] = self._for_source(*source)
        return any(map(self._by_source[source].occur_in, names.spellings)) or super().covers(names)

    def _for_source(self, label: str, root: str) -> "_Runs":
        runs, above = set(), _segments(root)
        for labels, path in map(_split, self._patterns):
            if not labels or _any_of([_fold(labels)]).match(label):
                segments = _segments(path)
                # A person may start the path above the source's root, as it reads in their repository or on disk.
                shared = (n for n in range(1, min(len(above), len(segments) - 1) + 1) if above[-n:] == segments[:n])
                for start in (0, *shared):
                    runs |= {reading for each in _spellings("/".join(segments[start:])) for reading in _readings(each)}
        return _Runs(runs)


class _Runs:
    def __init__(self, runs: set[Segments]) -> None:
        self._exact = {run for run in runs if "*" not in "".join(run)}
        self._lengths = {len(run) for run in self._exact}
        self._wild = _any_of(f"*/{'/'.join(run)}/*" for run in runs - self._exact)

    def occur_in(self, path: Segments) -> bool:
        windows = (path[start : start + length] for length in self._lengths for start in range(len(path) - length + 1))
        return not self._exact.isdisjoint(windows) or self._wild.match(f"/{'/'.join(path)}/") is not None


class BroadGroups:
    """Groups in any case, with or without the path around them, and with their subgroups.

    Keycloak gives `/staff/contractors/eu` or only `eu`, and Active Directory may give `DOMAIN\\contractors`.
    """

    def __init__(self, groups: Iterable[str]) -> None:
        runs = {_segments(group) for group in groups}
        self._runs, self._bare = _Runs(runs), {run[-1:] for run in runs}

    def has_any(self, groups: Iterable[str]) -> bool:
        return any(path in self._bare or self._runs.occur_in(path) for path in map(_segments, groups))


def plain_caller(name: str) -> str:
    """For deny rules: in any case, and with or without the prefix of a JWT's subject."""
    return _fold(name).removeprefix("oidc:")


def as_ids(pattern: str, *, labelled: bool) -> list[str]:
    """What a deny pattern means as ids, where it is written as a URI, a folder or the path of a `SKILL.md`."""
    if pattern.endswith(("/", f"/{SKILL_FILE}")):
        pattern = pattern.rpartition("/")[0] + "/*"
    if not (uri := _URI.fullmatch(pattern)):
        return [pattern]
    label, path = uri[1] or "", uri[2]
    if label or not labelled:
        return [label + path]
    first, _, rest = path.partition("/")
    return [f"{first}:{rest or '*'}", f"*:{path}"]  # The gateway's URI starts with the label, and an upstream's not.


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(re.sub(r"[?[]", r"[\g<0>]", each)) for each in patterns) or "(?!)")


def _split(skill_id: str) -> tuple[str, str]:
    """The label, which is empty under `serve`, and the path."""
    label, colon, path = skill_id.partition(":")
    return (label, path) if colon else ("", label)


def _plain(skill_id: str) -> str:
    """One spelling for each id. Some file systems store an accent apart from its letter."""
    return normalize("NFC", unquote(skill_id))


def _fold(text: str) -> str:
    """Without percent-encoding, case, accents or compatibility forms. A folder's own name may look encoded too."""
    while text != (text := unquote(text)):
        pass
    if text.isascii():
        return text.lower()
    return "".join(c for c in normalize("NFKD", normalize("NFKD", text).casefold()) if not combining(c))


def _segments(path: str) -> Segments:
    """A colon parts a plugin from its skill."""
    return tuple(segment for segment in re.split(r"[/\\:]", _fold(path)) if segment not in ("", ".", ".."))


def _spellings(path: str) -> set[Segments]:
    """As it is written, and as it would be repaired."""
    segments = _segments(path)
    return {segments, tuple(map(_repaired, segments))}


@lru_cache(4096)
def _repaired(segment: str) -> str:
    """Only where no letter is lost, or all the folders of another script would share a few names."""
    return name_for(segment) if segment.isascii() and "*" not in segment else segment


def _readings(run: Segments) -> set[Segments]:
    """`a/*` also means the skill `a`, all of whose files are in there, and `**` also means no folder at all."""
    readings = {run, tuple(segment for segment in run if segment != "**")}
    readings |= {each[:-1] for each in readings if each and each[-1] in ("*", SKILL_FILE.lower())}
    return {each for each in readings if each == run or "".join(each).strip("*")} - {()}
