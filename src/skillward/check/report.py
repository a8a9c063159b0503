"""Findings as text, JSON or SARIF 2.1.0. In each, what a skill or a server wrote stays inert."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from skillward.check.rules import RULES
from skillward.limits import LIMITS
from skillward.phrases import counted
from skillward.skill.findings import Finding, Severity
from skillward.skill.inert import one_line

_SARIF_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_COLOURS: dict[Severity, int] = {"error": 31, "warning": 33, "note": 36}
_REPEATS: dict[Severity, int] = {"error": 30, "warning": 10, "note": 3}
_OTHER_LINES = 50  # Kept for the summary, and for what --fix says.


def as_text(findings: Sequence[Finding], *, colour: bool = False, whole: bool = True) -> str:
    """One line a finding, in the form that editors jump from, and its fix on the next. Errors come first.

    Unless it is to be `whole`, a long report has only the first few of each rule.
    """
    counts = _by_rule(findings)
    groups: dict[tuple[Severity, str], list[Finding]] = {key: [] for key in counts}
    for found in findings:
        groups[found.severity, found.rule].append(found)
    shares = counts if whole else _shares(counts)
    lines = []
    for (severity, rule), group in groups.items():
        label = f"\x1b[{_COLOURS[severity]}m{severity}\x1b[0m" if colour else severity
        for found in group[: shares[severity, rule]]:
            place = one_line(found.place)
            lines += [f"{place}: {label}: {one_line(found.message)} [{rule}]", f"  fix: {one_line(found.fix)}"]
        if 0 < shares[severity, rule] < len(group):
            lines.append(f"and {len(group) - shares[severity, rule]:,} more of {rule}")
    if len(findings) > 1:
        lines += ["", *(f"{count:7,}  {severity:7}  {rule}" for (severity, rule), count in counts.items())]
    if hidden := len(findings) - sum(shares.values()):
        lines.append(f"{counted(hidden, 'finding')} not shown; --all shows every one.")
    return "".join(f"{line}\n" for line in lines)


def _by_rule(findings: Sequence[Finding]) -> dict[tuple[Severity, str], int]:
    """By severity, and then in the order in which they were found."""
    counts = Counter((found.severity, found.rule) for found in findings)
    return {key: count for severity in _COLOURS for key, count in counts.items() if key[0] == severity}


def _shares(counts: dict[tuple[Severity, str], int]) -> dict[tuple[Severity, str], int]:
    """How many of each rule to show. Every rule gets its first before any gets a second."""
    shares = dict.fromkeys(counts, 0)
    room = LIMITS.report_lines - _OTHER_LINES - 2 * len(counts)
    for turn in range(max(_REPEATS.values())):
        for key, count in counts.items():
            if turn < min(count, _REPEATS[key[0]]) and room >= 2:
                shares[key] += 1
                room -= 2
    return shares


def as_json(findings: Sequence[Finding]) -> str:
    return json.dumps([{name: getattr(found, name) for name in Finding.__struct_fields__} for found in findings]) + "\n"


def as_sarif(findings: Sequence[Finding], origins: Sequence[tuple[str, str]] = ()) -> str:
    """`origins` has the `Checked.origin` of each source that was fetched."""
    from importlib.metadata import version

    used = {name: index for index, name in enumerate(dict.fromkeys(found.rule for found in findings))}
    rules = [
        {
            "id": name,
            "shortDescription": {"text": RULES[name].meaning},
            "help": {"text": RULES[name].fix},
            "defaultConfiguration": {"level": RULES[name].severity.replace("off", "none")},
        }
        for name in used
    ]
    results = [
        {
            "ruleId": found.rule,
            "ruleIndex": used[found.rule],
            "level": found.severity,
            "message": {"text": _plain(f"{found.message}. Fix: {found.fix}.")},
            "locations": [_location(found, origins)],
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


def _location(found: Finding, origins: Sequence[tuple[str, str]]) -> dict[str, Any]:
    physical: dict[str, Any] = {"artifactLocation": {"uri": _uri(found.file, origins)}}
    if found.line:
        physical["region"] = {"startLine": found.line, "startColumn": found.column or 1}
    logical = {"logicalLocations": [{"fullyQualifiedName": one_line(found.pointer)}]} if found.pointer else {}
    return {"physicalLocation": physical, **logical}


def _uri(file: str, origins: Sequence[tuple[str, str]]) -> str:
    """Relative to the repository or the working folder, which is how code hosts match a result to a file."""
    for start, folder in sorted(origins, reverse=True):
        if f"{file}/".startswith(f"{start.rstrip('/')}/"):
            return quote(f"{folder}{file[len(start.rstrip('/')) :]}".strip("/") or ".", errors="surrogateescape")
    if "://" in file:
        return quote(file, safe="/:@%+", errors="backslashreplace")
    from pathlib import Path

    path = Path(os.path.abspath(file))
    if not path.is_relative_to(Path.cwd()):
        return "file://" + quote("/" + path.as_posix().lstrip("/"), safe="/:", errors="surrogateescape")
    return quote(path.relative_to(Path.cwd()).as_posix(), errors="surrogateescape")
