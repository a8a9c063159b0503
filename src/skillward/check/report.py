"""Findings as text, JSON or SARIF 2.1.0. In each, what a skill or a server wrote stays inert."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from skillward.check.rules import RULES, counted
from skillward.skill.findings import Finding, Severity
from skillward.skill.inert import one_line

_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_COLOURS: dict[Severity, int] = {"error": 31, "warning": 33, "note": 36}


def as_text(findings: Sequence[Finding], *, colour: bool = False) -> str:
    """One line a finding, in the form that editors jump from, and its fix on the next."""
    lines = []
    for found in findings:
        severity = f"\x1b[{_COLOURS[found.severity]}m{found.severity}\x1b[0m" if colour else found.severity
        place = one_line(found.place.removesuffix("#"))
        lines.append(f"{place}: {severity}: {one_line(found.message)} [{found.rule}]\n  fix: {one_line(found.fix)}\n")
    return "".join(lines)


def as_json(findings: Sequence[Finding]) -> str:
    return json.dumps([msgspec.structs.asdict(found) for found in findings]) + "\n"


def as_sarif(findings: Sequence[Finding]) -> str:
    from importlib.metadata import version

    used = {name: index for index, name in enumerate(dict.fromkeys(found.rule for found in findings))}
    rules = [
        {
            "id": name,
            "shortDescription": {"text": RULES[name].meaning},
            "help": {"text": RULES[name].fix},
            "defaultConfiguration": {"level": RULES[name].severity},
        }
        for name in used
    ]
    results = [
        {
            "ruleId": found.rule,
            "ruleIndex": used[found.rule],
            "level": found.severity,
            "message": {"text": _plain(f"{found.message}. Fix: {found.fix}.")},
            "locations": [_location(found)],
        }
        for found in findings
    ]
    driver = {"name": "Skillward", "version": version("skillward"), "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    return json.dumps({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}) + "\n"


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(found.severity for found in findings)
    return (
        ", ".join(counted(counts[severity], severity) for severity in _COLOURS if severity in counts) or "no findings"
    )


def _plain(message: str) -> str:
    """SARIF reads `[text](target)` as a link, and braces as a placeholder."""
    return re.sub(r"[\\\[\]]", r"\\\g<0>", one_line(message)).replace("{", "{{").replace("}", "}}")


def _location(found: Finding) -> dict[str, Any]:
    physical: dict[str, Any] = {"artifactLocation": {"uri": _uri(found.file)}}
    if found.line:
        physical["region"] = {"startLine": found.line, "startColumn": found.column or 1}
    logical = {"logicalLocations": [{"fullyQualifiedName": one_line(found.pointer)}]} if found.pointer else {}
    return {"physicalLocation": physical, **logical}


def _uri(file: str) -> str:
    """Relative to the working folder where it can be, which is how code hosts match a result to a file."""
    if "://" in file:
        return quote(file, safe="/:@%+", errors="backslashreplace")
    path = Path(os.path.abspath(file))
    if not path.is_relative_to(Path.cwd()):
        return "file://" + quote("/" + path.as_posix().lstrip("/"), safe="/:", errors="surrogateescape")
    return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
