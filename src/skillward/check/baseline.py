"""The findings that a team has accepted for now, so that only new ones count.

An entry has no line and no size, so it outlasts edits around it. Its path is relative to the baseline's own folder.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.findings import Finding

_SIZE = re.compile(r"\d[\d,]*+(?= (?:characters|tokens|lines|files|skills?|UTF-16)\b)")
_Key = tuple[str, str, str]


class _Entry(msgspec.Struct):
    file: str
    rule: str
    message: str
    count: int = 1


class _Baseline(msgspec.Struct):
    version: Literal[1]
    findings: list[_Entry]


def write_baseline(path: str, findings: Iterable[Finding]) -> None:
    counts = Counter(_key(found, path) for found in findings)
    entries = [json.dumps(msgspec.structs.asdict(_Entry(*key, counts[key]))) for key in sorted(counts)]
    # One entry a line, which merges well.
    with open(draft := f"{path}.{os.getpid()}.tmp", "x", encoding="ascii", newline="\n") as file:
        file.write('{"version": 1, "findings": [\n' + ",\n".join(entries) + "\n]}\n")
    os.replace(draft, path)


def beyond_baseline(path: str, findings: Sequence[Finding]) -> list[Finding]:
    """Raises `UsageError`."""
    try:
        with open(path, "rb") as file:
            document = json.loads(file.read(LIMITS.document_bytes))
        entries = msgspec.convert(document, _Baseline).findings
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot use the baseline {path}: {cause}. Write it with --write-baseline.") from None
    left = Counter[_Key]()
    for entry in entries:
        left[entry.file, entry.rule, entry.message] += entry.count
    new = []
    for found in findings:
        left[key := _key(found, path)] -= 1
        if left[key] < 0:
            new.append(found)
    return new


def _key(found: Finding, baseline: str) -> _Key:
    file = found.file
    if "://" not in file and os.path.lexists(file):
        file = os.path.relpath(file, os.path.dirname(os.path.abspath(baseline))).replace(os.sep, "/")
    return file, found.rule, _SIZE.sub("N", found.message)
