"""What differs in meaning between two catalogs or documents.

Order, envelopes, `_meta` and cache hints mean nothing, and only what both sides can tell is compared. Whenever that
passes over something, the comparison says so: two documents give neither a difference nor a remark only if they are
the same JSON value.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable
from typing import Any, Literal, NamedTuple

from skillward.check import keywords
from skillward.check.discovery import shared_names
from skillward.check.exact import EarlierKey, identity, key_of
from skillward.check.jsontext import Parsed
from skillward.check.kinds import CACHE_HINTS, NAMES
from skillward.check.sides import Offering, Saved, Wrapper, take_apart
from skillward.errors import UsageError
from skillward.skill.json_pointer import step
from skillward.skill.uri import UriError, path_within, root_of

_ABSENT: Any = object()
_MOST_PLACES = 3
_META = {"_meta": "_meta"}
_OF_RESULTS = _META | dict.fromkeys(CACHE_HINTS, "cache hints")
_OF_ANY_RESULT = {key: what for key, what in _OF_RESULTS.items() if key != "resultType"}  # It may ask for input.
# For each wrapper, the keys that mean nothing and what a remark calls them.
_MEANINGLESS = {
    "envelope": dict.fromkeys(("jsonrpc", "id"), "the JSON-RPC envelope"),
    "result": _OF_RESULTS,
    "content": _META | dict.fromkeys(("uri", "mimeType"), "the resources/read envelope"),
}
_Shape = Literal["data", "tool", "schema", "schemas by name", "set"]


class Difference(NamedTuple):
    place: str
    """A skill's or a file's URI, or `tool:NAME`, with any `#POINTER` into it; in plain JSON, a pointer."""
    change: Literal["added", "removed", "changed"]
    before: Any
    """A value for `exact.write`, and None for what was added."""
    after: Any
    repeated_key: bool = False
    """Whether it is under a key that its object has again later, so that most parsers never see it."""


class Comparison(NamedTuple):
    differences: list[Difference]
    ignored: list[str]
    """What differs, or may differ, but was not counted."""


class _Place(NamedTuple):
    owner: str = ""
    pointer: str = ""
    repeated_key: bool = False

    def __str__(self) -> str:
        return f"{self.owner}#{self.pointer}" if self.owner and self.pointer else self.owner or self.pointer

    def inside(self, key: str | int | EarlierKey) -> "_Place":
        if isinstance(key, EarlierKey):
            return _Place(self.owner, self.pointer + step(key.key), repeated_key=True)
        return _Place(self.owner, self.pointer + step(key), self.repeated_key)


class _Id(NamedTuple):
    """Tells an item of a list from the others, even one that lacks its name or repeats another's."""

    name: str
    use: int = 1
    unnamed: Hashable = None
    """The whole item, if it has no name."""

    def order(self) -> tuple[str, int]:
        return self.name, self.use

    def place(self, prefix: str = "") -> _Place:
        return _Place(prefix + self.name + f" ({self.use})" * (self.use > 1))


def compare(a: Offering | Parsed, b: Offering | Parsed) -> Comparison:
    comparer = _Comparer()
    if isinstance(a, Parsed) and isinstance(b, Parsed):
        comparer.documents(take_apart(a, as_written=True), take_apart(b, as_written=True))
    else:
        comparer.offerings(comparer.beside_source(a, "A"), comparer.beside_source(b, "B"))
    return Comparison(comparer.found, [_remark(what, places) for what, places in comparer.ignored.items()])


class _Comparer:
    def __init__(self) -> None:
        self.found: list[Difference] = []
        self.ignored: dict[str, list[str]] = defaultdict(list)

    def ignore(self, what: str, *places: object) -> None:
        self.ignored[what] += filter(None, map(str, places))

    def beside_source(self, side: Offering | Parsed, letter: str) -> Offering:
        """A source's answer has been through the host's parser, so a document is read in the same way."""
        if isinstance(side, Offering):
            if side.notes:
                self.ignore(f"what serve would repair or leave out of {letter}", *side.notes)
            return side
        if side.lossy:
            self.ignore(f"the repeated keys, lone surrogates or extra digits of {letter}, which a host does not keep")
        saved = take_apart(side, as_written=False)
        offering, beside = saved.offering()
        if keys := [at + step(key) for at, fields in (*saved.wrappers.values(), beside) for key in fields]:
            self.ignore(f"the keys around the content of {letter}", *keys)
        return offering

    def documents(self, a: Saved, b: Saved) -> None:
        for name, meaningless in _MEANINGLESS.items():
            old, new = (side.wrappers.get(name, Wrapper("", {})) for side in (a, b))
            self._fields(old.fields, new.fields, _Place(pointer=old.at or new.at), meaningless)
        (left, old), (right, new) = a.offering(), b.offering()
        place = _Place(pointer=a.at if a.at == b.at else "")
        if not (_is_catalog(left) and _is_catalog(right)):
            are_results = all(side.kind == "call" or side.at == "/result" for side in (a, b))
            was, now = self._meaningful(a.value, b.value, place, _OF_ANY_RESULT if are_results else {})
            return self._walk(was, now, place, "schema" if a.kind == b.kind == "schema" else "data")
        if a.kind != b.kind:
            self.ignore(f"that A is {NAMES[a.kind]} and B {NAMES[b.kind]}")
        of_index = {"$schema": "what only an index has"} if left.indexed != right.indexed else {}
        self._fields(old.fields, new.fields, place, _OF_RESULTS | of_index)
        return self.offerings(left, right)

    def offerings(self, a: Offering, b: Offering) -> None:
        if None in (a.skills, b.skills) and None in (a.tools, b.tools):
            raise UsageError(f"The two have nothing to compare: the first has {_has(a)}, the second {_has(b)}.")
        for what, old, new in (("skills", a.skills, b.skills), ("tools", a.tools, b.tools)):
            if (old and new is None) or (new and old is None):
                self.ignore(f"the {what} of {'A' if old else 'B'}, since the other side cannot tell its own")
        if a.skills is not None and b.skills is not None:
            self._skills(a, b)
        if a.tools is not None and b.tools is not None:
            before, after = _by_id(a.tools, "name"), _by_id(b.tools, "name")
            self._order(before, after, "the order of tools")
            for tool in sorted(before | after, key=_Id.order):
                self._item(before.get(tool, _ABSENT), after.get(tool, _ABSENT), tool.place("tool:"), "tool")

    def _skills(self, a: Offering, b: Offering) -> None:
        if brief := a.indexed != b.indexed:
            self.ignore("all but each skill's URI, name and description, since only one side is an index")
        old, new = _skills_of(a, brief), _skills_of(b, brief)
        self._order(old, new, "the order of skills")
        # A skill under another prefix, as behind a gateway, is the same skill if nothing else has its name.
        gone, come = _by_skill_name(old.keys() - new.keys()), _by_skill_name(new.keys() - old.keys())
        moves = {gone[name]: come[name] for name in gone.keys() & come.keys()}
        arrived = set(moves.values())
        for was in sorted((skill for skill in old | new if skill not in arrived), key=_Id.order):
            now, place = moves.get(was, was), was.place()
            before, after = old.get(was, _ABSENT), new.get(now, _ABSENT)
            if was == now and repr(before) == repr(after):  # The usual case, and quick. `==` takes `true` for 1.
                continue
            self._walk(was.name, now.name, place.inside("url" if a.indexed and b.indexed else "uri"))
            if _lists_files(before) and _lists_files(after):
                self._item(before | {"resources": None}, after | {"resources": None}, place)
                self._files(_files_of(was.name, before), _files_of(now.name, after), root_of(now.name))
            else:
                self._item(before, after, place)

    def _files(self, old: dict[_Id, tuple[str, Any]], new: dict[_Id, tuple[str, Any]], root: str) -> None:
        self._order(old, new, "the order of files", root)
        for file in sorted(old | new, key=_Id.order):
            (was_spelled, was), (now_spelled, now) = (side.get(file, ("", _ABSENT)) for side in (old, new))
            place = file.place("" if file.unnamed else f"{root}/")
            if was_spelled != now_spelled and file in old and file in new:
                self.ignore("how a file's URI is escaped", place)
            was, now = self._meaningful(was, now, place, _META)
            if identity(was) != identity(now):
                self._add(place, was, now)

    def _order(self, old: Collection[_Id], new: Collection[_Id], what: str, place: str = "") -> None:
        if [item for item in old if item in new] != [item for item in new if item in old]:
            self.ignore(what, place)

    def _item(self, old: Any, new: Any, place: _Place, shape: _Shape = "data") -> None:
        self._walk(*self._meaningful(old, new, place, _META), place, shape)

    def _fields(self, old: dict[Any, Any], new: dict[Any, Any], place: _Place, meaningless: dict[str, str]) -> None:
        self._walk(*self._meaningful(old, new, place, meaningless), place)

    def _meaningful(self, old: Any, new: Any, place: _Place, meaningless: dict[str, str]) -> tuple[Any, Any]:
        """Two objects without the keys that mean nothing."""
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return old, new
        for key in sorted(key for key in meaningless if key in old or key in new):
            if identity(old.get(key, _ABSENT)) != identity(new.get(key, _ABSENT)):
                self.ignore(meaningless[key], place.inside(key))
            old, new = _without(old, key), _without(new, key)
        return old, new

    def _walk(self, old: Any, new: Any, place: _Place, shape: _Shape = "data") -> None:
        if isinstance(old, dict) and isinstance(new, dict):
            for key in sorted(old | new, key=key_of):
                self._walk(old.get(key, _ABSENT), new.get(key, _ABSENT), place.inside(key), _inner_shape(shape, key))
        elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and shape != "set":
            inner: _Shape = "schema" if shape == "schema" else "data"
            for index in range(max(len(old), len(new))):
                was, now = (items[index] if index < len(items) else _ABSENT for items in (old, new))
                self._walk(was, now, place.inside(index), inner)
        elif identity(old) != identity(new):
            are_lists = isinstance(old, list) and isinstance(new, list)
            if are_lists and Counter(map(identity, old)) == Counter(map(identity, new)):
                self.ignore("the order of a list that JSON Schema reads as a set", place)
            else:
                self._add(place, old, new)

    def _add(self, place: _Place, old: Any, new: Any) -> None:
        change: Any = "added" if old is _ABSENT else "removed" if new is _ABSENT else "changed"
        before, after = (None if value is _ABSENT else value for value in (old, new))
        self.found.append(Difference(str(place), change, before, after, place.repeated_key))


def _inner_shape(shape: _Shape, key: Any) -> _Shape:
    if shape == "schemas by name" or (shape == "tool" and key in ("inputSchema", "outputSchema")):
        return "schema"
    if shape != "schema":
        return "data"
    if key in keywords.BY_NAME:
        return "schemas by name"
    return "schema" if key in keywords.INNER else "set" if key in keywords.UNORDERED else "data"


def _remark(what: str, places: list[str]) -> str:
    if not places:
        return what
    rest = f"; and {len(places) - _MOST_PLACES:,} more" * (len(places) > _MOST_PLACES)
    return f"{what} ({'; '.join(f'{place:.200}' for place in places[:_MOST_PLACES])}{rest})"


def _has(side: Offering) -> str:
    return "skills" if side.skills is not None else "tools" if side.tools is not None else "neither skills nor tools"


def _is_catalog(side: Offering) -> bool:
    """Other JSON has lists called `skills` and `tools` too, and there the order may matter."""
    items, key = (side.tools, "name") if side.skills is None else (side.skills, "url" if side.indexed else "uri")
    return items == [] or any(isinstance(item, dict) and isinstance(item.get(key), str) for item in items or ())


def _without(fields: dict[Any, Any], key: str) -> dict[Any, Any]:
    rest = dict(fields)
    rest.pop(key, None)
    return rest


def _by_id(items: list[Any], key: str) -> dict[_Id, Any]:
    """`items` by their `key`, and without it."""
    found, uses = {}, Counter[Hashable]()
    for item in items:
        if isinstance(item, dict) and isinstance(name := item.get(key), str):
            uses[name] += 1
            found[_Id(name, uses[name])] = _without(item, key)
        else:
            uses[whole := (identity(item),)] += 1
            found[_Id("malformed", uses[whole], whole)] = item
    return found


def _skills_of(side: Offering, brief: bool) -> dict[_Id, Any]:
    skills = _by_id(side.skills or [], "url" if side.indexed else "uri")
    shared = shared_names(skill.name for skill in skills)
    for skill, item in skills.items() if brief else ():
        fields = item if side.indexed or not isinstance(item, dict) else item.get("frontmatter")
        if isinstance(fields, dict):
            name = _skill_name(skill) if _skill_name(skill) in shared else fields.get("name")
            skills[skill] = {"name": name, "description": fields.get("description")}
    return skills


def _skill_name(skill: _Id) -> str:
    return skill.name.split("/")[-2] if "/" in skill.name else ""


def _by_skill_name(skills: Collection[_Id]) -> dict[str, _Id]:
    """Those that their name alone tells apart."""
    counts = Counter(map(_skill_name, skills))
    return {name: skill for skill in skills if (name := _skill_name(skill)) and counts[name] == 1 == skill.use}


def _lists_files(skill: Any) -> bool:
    return isinstance(skill, dict) and isinstance(skill.get("resources"), list | tuple)


def _files_of(uri: str, skill: dict[Any, Any]) -> dict[_Id, tuple[str, Any]]:
    """By its path in the skill, how each file's URI spells that path, and the file."""
    files, uses, root = {}, Counter[str](), root_of(uri)
    for file, fields in _by_id(skill["resources"], "uri").items():
        try:
            path = path_within(root, file.name)
        except UriError:
            files[file._replace(unnamed=file.unnamed or file.name)] = "", fields
        else:
            uses[path] += 1
            files[_Id(path, uses[path])] = file.name.removeprefix(root), fields
    return files
