"""The findings that a team has accepted for now, so that only new ones count.

An entry has no line and no size, so it outlasts edits around it. Its path is relative to the baseline's own folder.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import msgspec

from skillward.check.rules import RULES, Several
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.documents import check_json_size
from skillward.skill.findings import Finding, Severity
from skillward.system import relative_path, rename

_SIZE = re.compile(r"\d[\d,]*+(?= (?:characters|tokens|lines|files|bytes|skills?|UTF-16)\b)")
_ASIDE = re.compile(
    r", but it has ['\"].*|; the nearest is .*|(?<= has no )m..imum(?: and no maximum)?$| has the digest .*"
)
# Their messages sum up several faults, or give the first as an example, and so change when one of those is mended.
_SUMMARIES = re.compile(
    "metadata-value|key-unknown|hidden-.*|body-size|description-.*|listing-budget|name-(?:illegal|collision|shared)"
    "|yaml-comment|signature-.*|get-mismatch|frontmatter-mismatch|directory-mismatch|cache-hints"
)
_OF_A_SERVER = re.compile(r"(?!https?:|file:|git\+)[\w+.-]+://.*|(?:skills|tools|resources)/(?:list|get|call)")
_RISING: tuple[Severity, ...] = get_args(Severity)[::-1]
_Key = tuple[str, str, str, Severity]


class _Entry(msgspec.Struct):
    file: str
    rule: str
    message: str
    severity: Severity | None = None
    """Without it, the rule's own."""
    count: int = 1


class _Baseline(msgspec.Struct):
    version: Literal[1]
    findings: list[_Entry]


def write_baseline(path: str, findings: Iterable[Finding], places: Iterable[str], *, of_server: bool = False) -> int:
    """Replace the entries of the `places` that were checked, and return how many others stay. Raises `UsageError`."""
    counts = Counter[_Key]()
    for found in findings:
        counts[_key(found, path)] += _weight(found)
    files, starts = {file for file, *_ in counts}, [_file(place, path).rstrip("/") for place in places]
    kept = _read(path) if os.path.exists(path) and os.path.getsize(path) else Counter[_Key]()
    for key in list(kept):
        file = key[0]
        if (
            file in files
            or any(_holds(start, file) for start in starts)
            or (of_server and _OF_A_SERVER.fullmatch(file))
        ):
            del kept[key]
    counts += kept
    entries = [json.dumps(msgspec.structs.asdict(_Entry(*key, counts[key]))) for key in sorted(counts)]
    # One entry a line, which merges well.
    with open(draft := f"{path}.{os.getpid()}.tmp", "x", encoding="ascii", newline="\n") as written:
        written.write('{"version": 1, "findings": [\n' + ",\n".join(entries) + "\n]}\n")
    rename(draft, path)
    return kept.total()


def beyond_baseline(path: str, findings: Sequence[Finding]) -> list[Finding]:
    """An entry accepts a finding of its own severity or a lower one. Raises `UsageError`."""
    left, new = _read(path), []
    for found in findings:
        (file, rule, message, severity), weight = _key(found, path), _weight(found)
        for accepted in _RISING[_RISING.index(severity) :]:
            taken = min(weight, left[key := (file, rule, message, accepted)])
            left[key] -= taken
            weight -= taken
        if weight:
            new.append(found)
    return new


def _read(path: str) -> Counter[_Key]:
    try:
        with open(path, "rb") as file:
            document = json.loads(check_json_size(file.read(LIMITS.document_bytes + 1)))
        entries = msgspec.convert(document, _Baseline).findings
    except OSError as error:
        raise UsageError(f"Cannot use the baseline {path}: {error.strerror}. Write it with --write-baseline.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        advice = "Correct it, or remove it and use --write-baseline."
        raise UsageError(f"Cannot use the baseline {path}: {error}. {advice}") from None
    counts = Counter[_Key]()
    for entry in entries:
        usual = RULES[entry.rule].severity if entry.rule in RULES else "off"
        severity = entry.severity or ("note" if usual == "off" else usual)
        counts[entry.file, entry.rule, _lasting(entry.rule, entry.message), severity] += entry.count
    return counts


def _holds(start: str, file: str) -> bool:
    if set(start.split("/")) <= {".", ".."}:  # The baseline's own folder, or one above it.
        return "://" not in file and file.split("/").count("..") <= start.split("/").count("..")
    return f"{file}/".startswith(f"{start}/")


def _weight(found: Finding) -> int:
    """Each hidden character counts, or a line that has one could come to hide a whole text."""
    return found.count if isinstance(found, Several) else 1


def _key(found: Finding, baseline: str) -> _Key:
    return _file(found.file, baseline), found.rule, _lasting(found.rule, found.message), found.severity


def _file(file: str, baseline: str) -> str:
    if "://" in file or not os.path.lexists(file):
        return file
    return relative_path(file, os.path.dirname(os.path.abspath(baseline)))


def _lasting(rule: str, message: str) -> str:
    """The part of a message that stays the same while its file gets better."""
    return "" if _SUMMARIES.fullmatch(rule) else _SIZE.sub("N", _ASIDE.sub("", message))
