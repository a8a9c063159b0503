"""Follows a downloaded, decoded or private value through variables, files and functions, by their names alone.

One pass, from the top of a file down. There is no parser, so the same code serves every language and fenced block.
"""

import re
from collections.abc import Set
from typing import NamedTuple

_REACH = 60  # Statements. Further on, the same name is more likely to be another variable.
_MOST_STEPS = 5  # From name to name. Without a bound, all of a large program would come from its first request.

_STRING_PREFIX = rb"""(?:(?<=[(\[=])|(?<=[,:=+] ))[bfr]["']"""
_NAME = re.compile(rb"(?!" + _STRING_PREFIX + rb")[a-z_][\w-]*+(?:\.[a-z0-9]{1,4}\b(?![(.\[]))?|\d\w*")
_PATH = rb"""["']?+([^\s"';|&<>(),]++)"""
_ASSIGNED = re.compile(
    rb"(?:^|[;{] ?|&& |\b(?:const|let|var|local|export|readonly|set) )(?:\$|self\.|this\.)?"
    rb"(\w++)(?:\[[^\]]{0,40}\]|: ?[\w\[\], |]{1,40}?)? ?(\+?)=(?![=>])"
)
_RECEIVERS = re.compile(
    b"|".join(
        [
            rb"(?: -[a-z]{0,5}o| --output(?:-document)?| -outfile| -destination(?:path)?|\btee(?: -a)?"
            rb"|\b(?:out-file|set-content|add-content)(?: -(?:file|literal)?path)?| -out|\btar -?[a-z]*c[a-z]*f"
            rb"|\bzip(?: -\w+)*|\b(?:save|download) (?:\S+ ){1,6}?(?:as|to))[ =]" + _PATH,
            rb" >>? ?" + _PATH,
            rb"\b(?:urlretrieve|downloadfile|copyfileobj|copyfile|copy)\([^,]{1,200}, ?" + _PATH,
            rb"\b(?:open|path|writefile(?:sync)?|createwritestream|writeall(?:bytes|text))\(" + _PATH,
            rb"\b(?:cp|mv|copy-item|move-item)(?: -\w+)* \S+ " + _PATH,
            rb"\b(\w++)\.(?:write(?!file)\w*|set_content|add_attachment|attach|append|extend|update|push|add)\(",
            rb"\b(?:as|read(?: -r)?) (\w++)(?=[:;,]|$)",
            rb"\bfor(?:each)? \(?(?:const |let |\$)?(?:\w+, )?(\w++) (?:in|of) ",
            rb"[( ]\(?(\w++)\)? ?=>",
            rb"\b(?:const|let|var) [{\[] ?(\w++)",
            rb"\bfunction ?\((\w++)\)",
            rb"\.pipe\((\w++)\)|^(\w++), \w++ = ",
        ]
    )
)
_URL_FILE = re.compile(rb"://[^\s\"']{1,300}/([\w-]++(?:\.\w{1,4})?)(?![^\s\"'])")
_SAVES_BY_URL = re.compile(rb"\bwget |\bcurl .{0,200}(?:-[a-z]*o\b|--remote-name)|\bdownload ")
_OPENED = re.compile(rb"open\((?<!\wopen\()" + _PATH + rb"[^)]{0,60}\) as (\w+)")
_FUNCTION = re.compile(rb"(?:async )?(?:def|function) ([\w-]+)|([\w-]++) ?\(\) ?\{")
_SCRIPT_ENDINGS = (b".py", b".sh", b".js", b".ts", b".ps1")
_NO_NAMES = frozenset(
    [b"null", b"http", b"https", b"self", b"true", b"false", b"none", b"_", b"os", b"stdout", b"stderr"]
)


class _Value(NamedTuple):
    marks: frozenset[int]
    evidence: tuple[bytes, ...]
    at: int


class Flows:
    def __init__(self) -> None:
        self._values: dict[bytes, _Value] = {}
        self._handles: dict[bytes, bytes] = {}
        self._function = b""
        self._at = self._last_stored = 0

    def follow(self, text: bytes, sources: Set[int]) -> tuple[bytes, tuple[bytes, ...]]:
        """The next statement with marks in place of the names that hold such values, and where those came from."""
        self._at += 1
        if function := _FUNCTION.match(text):
            self._function = function[1] or function[2]
        if opened := _OPENED.search(text):
            self._handles[opened[2]] = _last_name(opened[1])
        if self._values and self._at - self._last_stored > _REACH:
            self._values.clear()
        if not sources and not self._values:
            return text, ()
        names = _NAME.findall(text)
        held = {name: value for name in names if (value := self._value(name))}
        if not sources and not held:
            return text, ()
        for assigned in _ASSIGNED.finditer(text):
            if not assigned[2] and names.count(assigned[1]) == 1 and b"[" not in assigned[0]:
                held.pop(assigned[1], None)
                self._values.pop(assigned[1], None)
        passed = [value for value in held.values() if len(value.evidence) < _MOST_STEPS]
        if marks := frozenset(sources).union(*(value.marks for value in passed)):
            earlier = max((value.evidence for value in passed), key=len, default=())
            for name in self._receivers(text):
                self._values[name] = _Value(marks, (*earlier, text), self._at)
                self._last_stored = self._at
        evidence = tuple(step for value in held.values() for step in value.evidence)
        return _NAME.sub(self._marked, text), evidence

    def _value(self, name: bytes) -> _Value | None:
        value = self._values.get(name)
        if not value and not name.endswith(_SCRIPT_ENDINGS):  # `reply.text` is of `reply`, but `make.py` not of `make`.
            value = self._values.get(name.partition(b".")[0])
        return value if value and self._at - value.at <= _REACH else None

    def _marked(self, name: re.Match[bytes]) -> bytes:
        """The name stays, after its marks, since a rule may look for it too."""
        value = None if _is_label(name) else self._value(name[0])
        return bytes(sorted(value.marks)) + name[0] if value else name[0]

    def _receivers(self, text: bytes) -> set[bytes]:
        names = {assigned[1] for assigned in _ASSIGNED.finditer(text)}
        names |= {
            _last_name(found[found.lastindex or 0])
            for found in _RECEIVERS.finditer(text)
            if b"://" not in found[0][-len(found[found.lastindex or 0]) :]
        }
        if b"://" in text and _SAVES_BY_URL.search(text):
            names |= set(_URL_FILE.findall(text))
        if text.startswith((b"return ", b"def ", b"function ")) or _FUNCTION.match(text):
            names.add(self._function)
        return (names | {self._handles.get(name, b"") for name in names}) - _NO_NAMES - {b""}


def _is_label(name: re.Match[bytes]) -> bool:
    """Whether a name is that of an argument, an option or a key, and so does not stand for a value."""
    text, (start, end) = name.string, name.span()
    is_key = text.startswith((b'":', b"':"), end) and text.endswith((b'"', b"'"), 0, start)
    return is_key or text.startswith((b"=", b" = "), end) or text.endswith((b" -", b" --"), 0, start)


def _last_name(path: bytes) -> bytes:
    names: list[bytes] = _NAME.findall(path)
    return names[-1] if names else b""
