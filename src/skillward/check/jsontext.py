"""JSON as people save it: parsed within limits, with the line and column of a fault or of a JSON pointer."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from skillward.errors import SkillwardError
from skillward.limits import LIMITS, MIB
from skillward.rules import Rule
from skillward.skill.findings import Finding
from skillward.sources.mcp.wire import measure, without_lone_surrogates

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?Infinity|NaN|-?[0-9][0-9.eE+-]*)')
_BETWEEN = re.compile(r"[ \t\r\n,:]*")
_skip = json.JSONDecoder().raw_decode


class NotJson(SkillwardError):
    rule: Rule = "json-syntax"

    def __init__(self, cause: str, before: str) -> None:
        """`before` is the text up to the fault."""
        self.cause, self.line, self.column = cause, before.count("\n") + 1, len(before) - before.rfind("\n")
        super().__init__(f"The document is not JSON: {cause}, at line {self.line}, column {self.column}.")


class Parsed(NamedTuple):
    text: str
    value: Any
    repeats_keys: bool


def parse(data: bytes) -> Parsed:
    """Raises `NotJson`, or `SkillwardError` past a limit."""
    if len(data) > LIMITS.document_bytes:
        raise SkillwardError(f"The document is over {LIMITS.document_bytes // MIB} MiB.", rule="document-too-large")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise NotJson("the text is not UTF-8", data[: error.start].decode(errors="replace")) from None
    repeats = False

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats
        fields = dict(pairs)
        repeats = repeats or len(fields) < len(pairs)
        return fields

    whole = without_lone_surrogates(text.encode()).decode() if "\\u" in text else text
    try:
        value = json.loads(whole, object_pairs_hook=mapping, parse_constant=_finite, parse_float=_finite)
        fits = measure(value, LIMITS.reply_depth)[1]
    except json.JSONDecodeError as error:
        raise NotJson(_cause(error), text[: error.pos]) from None
    except ValueError:
        at = next(found.start() for found in _TOKEN.finditer(text) if found[1] and not math.isfinite(float(found[1])))
        raise NotJson("JSON cannot hold this number", text[:at]) from None
    except RecursionError:
        fits = False
    if not fits:
        raise SkillwardError(f"The document nests over {LIMITS.reply_depth} levels deep.", rule="document-too-deep")
    return Parsed(text, value, repeats)


def step(key: str | int) -> str:
    """One step of a JSON pointer."""
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def repeated_keys(text: str) -> Iterator[str]:
    """The pointer of each key that its object has had before."""

    def walk(value: Any, pointer: str) -> Iterator[str]:
        seen = set()
        for key, inner in value if isinstance(value, tuple) else enumerate(value) if isinstance(value, list) else ():
            if key in seen:
                yield pointer + step(key)
            seen.add(key)
            yield from walk(inner, pointer + step(key))

    return walk(json.loads(text, object_pairs_hook=tuple), "")


def located(text: str, findings: Iterable[Finding]) -> list[Finding]:
    """`findings` in the order of the text, each at its pointer or else at the nearest value that holds it."""
    findings = list(findings)
    wanted = {above for found in findings for above in _outwards(found.pointer or "")}
    offsets: dict[str, int] = {}
    if findings:
        _visit(text, _after(text, 0), "", wanted, offsets)
    starts = [next(offsets[above] for above in _outwards(f.pointer or "") if above in offsets) for f in findings]
    placed, line, line_start, last = [], 1, 0, 0
    for start, found in sorted(zip(starts, findings, strict=True), key=lambda pair: pair[0]):
        line += text.count("\n", last, start)
        line_start, last = max(line_start, text.rfind("\n", last, start) + 1), start
        placed.append(replace(found, line=line, column=start - line_start + 1))
    return placed


def _visit(text: str, at: int, pointer: str, wanted: set[str], offsets: dict[str, int]) -> int:
    """Note where each wanted value starts, from the one at `at` down. Returns where that one ends."""
    if pointer in wanted:
        offsets[pointer] = at
    if pointer not in wanted or text[at] not in "[{":
        return _skip(text, at)[1]
    is_object, at, index = text[at] == "{", _after(text, at + 1), 0
    while text[at] not in "]}":
        key, at = _skip(text, at) if is_object else (index, at)
        at, index = _after(text, _visit(text, _after(text, at), pointer + step(key), wanted, offsets)), index + 1
    return at + 1


def _after(text: str, at: int) -> int:
    return between.end() if (between := _BETWEEN.match(text, at)) else at


def _outwards(pointer: str) -> Iterator[str]:
    yield pointer
    while pointer:
        yield (pointer := pointer.rpartition("/")[0])


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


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
