"""JSON as people save it: parsed within limits, formatted, and with the line and column of a fault or a pointer."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from skillward.check.rules import finding
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill.documents import check_json_size
from skillward.skill.findings import Finding
from skillward.skill.json_pointer import outwards, pointer, step
from skillward.sources.mcp.wire import measure, without_lone_surrogates

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_TOKEN = re.compile(
    rf"{_STRING.pattern}|(?P<number>-?Infinity|NaN|-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)|[][{{}},]"
)
_CHARACTER = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\u....|\\?.", re.IGNORECASE | re.DOTALL)
_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_EXPONENT_DIGITS = 4  # Exact arithmetic takes as many digits as the exponent says.
_skip = json.JSONDecoder().raw_decode


class NotJson(SkillwardError):
    rule: Rule = "json-syntax"
    _verdict, _fix = "is not JSON", ""

    def __init__(self, cause: str, before: str) -> None:
        """`before` is the text up to the fault."""
        self.cause, self.line, self.column = cause, before.count("\n") + 1, len(before) - before.rfind("\n")
        super().__init__(self.about("The document"))

    def about(self, called: str) -> str:
        return f"{called} {self._verdict}: {self.cause}, at line {self.line}, column {self.column}."

    def finding(self, file: str) -> Finding:
        return finding("json-syntax", self.cause, file, line=self.line, column=self.column, fix=self._fix)


class _OutOfRange(NotJson):
    _verdict, _fix = "cannot be read", "write the number as a string"


class Parsed(NamedTuple):
    text: str
    mended: str
    """`text` with U+FFFD for each lone surrogate. Every character keeps its place."""
    value: Any
    """As the host reads it: from `mended`, with numbers as floats and only the last value of a repeated key."""
    lossy: bool
    """Whether `value` differs from what was written."""


def parse(data: bytes) -> Parsed:
    """Raises `NotJson`, or `SkillwardError` past a limit."""
    try:
        check_json_size(data)
    except ValueError as cause:
        raise SkillwardError(f"The document is too large: {cause}.", rule="document-too-large") from None
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, errors="replace")
        raise NotJson("the text is not UTF-8", before) from None
    mended = without_lone_surrogates(text.encode()).decode() if "\\u" in text else text
    lossy = mended != text

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal lossy
        fields = dict(pairs)
        lossy = lossy or len(fields) < len(pairs)
        return fields

    def fraction(spelled: str) -> float:
        nonlocal lossy
        number = _number(spelled)
        lossy = lossy or _is_rounded(spelled, number)
        return number

    try:
        value = json.loads(mended, object_pairs_hook=mapping, parse_constant=_number, parse_float=fraction)
        fits = measure(value, LIMITS.reply_depth)[1]
    except json.JSONDecodeError as error:
        raise NotJson(_cause(error), text[: error.pos]) from None
    except ValueError:
        token = next(token for token in _TOKEN.finditer(text) if token["number"] and not _fits(token["number"]))
        if token[0][-1].isdigit():
            raise _OutOfRange(
                "this number is beyond what the host and most parsers read", text[: token.start()]
            ) from None
        raise NotJson("JSON cannot hold this number", text[: token.start()]) from None
    except RecursionError:
        fits = False
    if not fits:
        raise SkillwardError(f"The document nests over {LIMITS.reply_depth} levels deep.", rule="document-too-deep")
    return Parsed(text, mended, value, lossy)


def indented(text: str) -> str:
    """Valid JSON with only the space between its tokens changed."""
    mended = without_lone_surrogates(encoded := text.encode())
    formatted = msgspec.json.format(mended, indent=2).decode()
    if mended == encoded:
        return formatted
    written = _STRING.finditer(text)
    return _STRING.sub(lambda _: next(written)[0], formatted)


def located(parsed: Parsed, file: str, findings: Iterable[Finding]) -> list[Finding]:
    """`findings`, and what `parsed.value` loses, in the order of the text.

    Each is at its pointer, or else at the nearest value that holds it.
    """
    findings = list(findings)
    starts = _starts(parsed.mended, [found.pointer or "" for found in findings])
    return _at_offsets(parsed.text, [*_losses(parsed, file), *zip(starts, findings, strict=True)])


def located_within(parsed: Parsed, at: str, findings: list[Finding]) -> list[Finding]:
    """The located `findings` of the JSON in the string at `at`, each at its own place inside that string."""
    if not findings:
        return []
    [start] = _starts(parsed.mended, [at])
    inner, end = _skip(parsed.mended, start)
    places = [found.start() for found in _CHARACTER.finditer(parsed.mended, start + 1, end)]
    lines = [int(inner.startswith("\ufeff")), *(found.end() for found in re.finditer("\n", inner))]
    offsets = (min(lines[min(f.line or 1, len(lines)) - 1] + (f.column or 1) - 1, len(inner)) for f in findings)
    moved = (replace(found, pointer=at + (found.pointer or "")) for found in findings)
    return _at_offsets(parsed.text, [(places[offset], found) for offset, found in zip(offsets, moved, strict=True)])


def _losses(parsed: Parsed, file: str) -> Iterator[tuple[int, Finding]]:
    path: list[str | int] = []
    keys: list[set[str]] = []
    is_key = False
    for token in _TOKEN.finditer(parsed.text) if parsed.lossy else ():
        spelled, faults = token[0], []
        if spelled in ("{", "["):
            path.append("" if spelled == "{" else 0)
            keys.append(set())
        elif spelled in ("}", "]"):
            del path[-1], keys[-1]
        elif spelled == "," and isinstance(path[-1], int):
            path[-1] += 1
        elif token["number"] and not _is_integer(spelled) and _is_rounded(spelled, float(spelled)):
            faults.append(("json-number-rounded", f"the host and most parsers read it as {float(spelled)!r}"))
        elif spelled[0] == '"':
            mended = parsed.mended[token.start() : token.end()]
            if is_key:
                path[-1] = key = json.loads(mended)
                faults += [("json-duplicate-key", "this key appears before")] * (key in keys[-1])
                keys[-1].add(key)
            if mended != spelled:
                faults.append(("json-lone-surrogate", "it has half of a surrogate pair, which is checked as U+FFFD"))
        is_key = spelled in ("{", ",") and isinstance(path[-1], str)
        for rule, message in faults:
            yield token.start(), finding(rule, message, file, pointer=pointer(path))


def _at_offsets(text: str, findings: list[tuple[int, Finding]]) -> list[Finding]:
    placed, line, line_start, last = [], 1, 0, 0
    for start, found in sorted(findings, key=lambda pair: pair[0]):
        line += text.count("\n", last, start)
        line_start, last = max(line_start, text.rfind("\n", last, start) + 1), start
        placed.append(replace(found, line=line, column=start - line_start + 1))
    return placed


def _starts(text: str, pointers: list[str]) -> list[int]:
    offsets: dict[str, int] = {}
    if pointers:
        _visit(text, _after(text, 0), "", {above for at in pointers for above in outwards(at)}, offsets)
    # A value starts after all that hold it, unless it is under an earlier use of a repeated key, which does not count.
    return [max(offsets.get(above, 0) for above in outwards(at)) for at in pointers]


def _visit(text: str, at: int, place: str, wanted: set[str], offsets: dict[str, int]) -> int:
    """Note where each wanted value starts, from the one at `at` down. Returns where that one ends."""
    if place in wanted:
        offsets[place] = at
    if place not in wanted or text[at] not in "[{":
        return _skip(text, at)[1]
    is_object, at, index = text[at] == "{", _after(text, at + 1), 0
    while text[at] not in "]}":
        key, at = _skip(text, at) if is_object else (index, at)
        at, index = _after(text, _visit(text, _after(text, at), place + step(key), wanted, offsets)), index + 1
    return at + 1


def _after(text: str, at: int) -> int:
    return between.end() if (between := _BETWEEN.match(text, at)) else at


def _is_integer(spelled: str) -> bool:
    return spelled.lstrip("-").isdigit()


def _number(spelled: str) -> float:
    exponent = spelled.lower().partition("e")[2].lstrip("+-0")
    if not math.isfinite(number := float(spelled)) or len(exponent) > _EXPONENT_DIGITS:
        raise ValueError(spelled)
    return number


def _fits(spelled: str) -> bool:
    try:
        (int if _is_integer(spelled) else _number)(spelled)
    except ValueError:
        return False
    return True


def _is_rounded(spelled: str, number: float) -> bool:
    """Whether reading and writing it again would give another number."""
    return (again := repr(number)) != spelled and Decimal(again) != Decimal(spelled)


def _cause(error: json.JSONDecodeError) -> str:
    """The parser's complaint, or the habit from other formats that led to it."""
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 2]
    if not before and not rest:
        return "it is empty"
    if rest == "``":
        return "it is inside a Markdown fence; remove the ``` lines"
    if rest in ("//", "/*"):
        return "JSON has no comments"
    if before.endswith(",") and rest[:1] in ("]", "}"):
        return "JSON allows no comma before a closing bracket"
    if rest[:1] in ("'", "“", "”"):
        return 'JSON text goes in straight double quotes (")'
    if error.msg == "Extra data":
        return "more follows the end of the document"
    complaint = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    return f"{complaint}, found {rest[0]!a}" if rest else f"{complaint}, but the document ends"
