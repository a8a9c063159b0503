"""Checks on what skills say, the same for a folder and for a server: links, hidden characters, YAML and budgets."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import yaml

from skillward.check.rules import counted, finding
from skillward.limits import LIMITS
from skillward.skill import frontmatter, inert
from skillward.skill.findings import Finding
from skillward.skill.links import links
from skillward.skill.uri import SKILL_FILE

# What users report of each client; neither documents it.
_BUDGET_CHARS = {"Codex": 5_400, "Claude Code": 8_000}
_BUDGET_SKILLS = {"Claude Code": 100}
_MOST_IN_A_FILE = 20  # More of one rule would bury the other findings.
_EVERYDAY_BYTES = bytes(range(32, 127)) + b"\t\n"
# Unquoted scalars to which YAML 1.1, as PyYAML and Ruby read it, gives another type or value than 1.2 does.
_YAML_11 = {
    "a boolean": "yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "a date": r"\d{4}-\d\d-\d\d|\d{4}-\d\d?-\d\d?[Tt ]+\d\d?:\d\d:\d\d(?:\.\d*)? *(?:Z|[-+]\d\d?(?::\d\d)?)?",
    "a number in base 60": r"[-+]?[1-9][\d_]*(?::[0-5]?\d)+(?:\.[\d_]*)?",
    "an octal number": r"[-+]?0(?!0*[0-7]$)[0-7]+",
    "a number": r"[-+]?(?:[1-9]\d*_[\d_]*(?:\.[\d_]*)?|0b[01_]+)",
    "text": r"0o[0-7]+|[-+]?(?:0\d*[89]\d*|\d+[eE][-+]?\d+|\d+\.\d*[eE]\d+)",
}
_AMBIGUOUS = re.compile("|".join(f"({pattern})" for pattern in _YAML_11.values()), re.ASCII)
# Every match of `_AMBIGUOUS` or `_CUT` starts like this, and a search costs far less than a parse.
_WORTH_PARSING = re.compile(
    rb"[ \t\n,:\[{](?=[-+\d#yYnNoO])(?:[-+]?(?:\d[\d.]*+[-:_eEbo]|0\d)|(?i:yes|no|on|off)\b(?![ \t]++\w)|#)"
)
_LINK_SIGN = re.compile(rb"\](?::|\((?!https?:|#))")  # Most links lead to the web or stay on the page.
_CUT = re.compile(r"[ \t]+#[^\s#]")


class Signs(NamedTuple):
    """Which kinds of finding a file's bytes may hold."""

    hidden: bool
    links: bool
    yaml: bool


def sift(data: bytes) -> Signs:
    """Quick, and most files show no sign at all."""
    return Signs(_may_hide(data), _may_link(data), _may_be_disputed(data))


def file_findings(
    path: str, data: bytes, paths: Collection[str] | None, file: str, signs: Signs | None = None
) -> Iterator[Finding]:
    """Findings in the file at `path` of a skill that has `paths`, if those are known. They are reported at `file`."""
    if not path.isascii() and inert.suspicious(path):
        yield finding("hidden-character", "the file's name has hidden characters", file, fix="rename it")
    signs = signs or sift(data)
    hides, linking = signs.hidden, signs.links and paths is not None and path.endswith(".md")
    disputed = signs.yaml and path == SKILL_FILE
    if not (hides or linking or disputed) or (text := inert.as_text(data)) is None:
        return
    if hides:
        yield from islice(_hidden_findings(text, file), _MOST_IN_A_FILE)
    if disputed:
        yield from _yaml_findings(text, file)
    if linking:
        yield from _link_findings(path, text, paths or (), file)


def budget_findings(skills: Sequence[tuple[str, str]], file: str) -> Iterator[Finding]:
    """Advice on a listing of these names and descriptions."""
    size = sum(len(name) + len(description) for name, description in skills)
    over = [f"{client}'s {most:,} characters" for client, most in _BUDGET_CHARS.items() if size > most]
    over += [f"{client}'s {most} skills" for client, most in _BUDGET_SKILLS.items() if len(skills) > most]
    if over:
        taken = f"the names and descriptions of {counted(len(skills), 'skill')} take {size:,} characters"
        yield finding("listing-budget", f"{taken}, over the reported budgets: {', '.join(over)}", file)


def collision_findings(skills: Iterable[tuple[str, str, str, str | None]]) -> Iterator[Finding]:
    """Each skill is its name, what people know it by, and the file and pointer to report it at."""
    first: dict[str, str] = {}
    for name, known_as, file, pointer in skills:
        if first.setdefault(name, known_as) != known_as:
            message = f"{name!r:.80} is also the name of {first[name]:.200}, and some clients keep only one"
            yield finding("name-collision", message, file, pointer=pointer)


def _may_link(data: bytes) -> bool:
    return b"]" in data and _LINK_SIGN.search(data) is not None


def _may_be_disputed(data: bytes) -> bool:
    has_frontmatter = data.startswith((b"---", b"\xef\xbb\xbf---"))
    end = data.find(b"\n---\n") % (len(data) + 1) if has_frontmatter else 0
    return has_frontmatter and _WORTH_PARSING.search(data, 0, min(end, 4 * LIMITS.frontmatter_chars)) is not None


def _may_hide(data: bytes) -> bool:
    # Deleting the everyday bytes is far quicker than a search, and leaves whole characters.
    if not (unusual := data.translate(None, _EVERYDAY_BYTES)):
        return False
    if unusual.count(b"\0") > max(8, len(data) // 100):  # An archive or a table that happens to decode.
        return False
    if b"\r" in unusual and data.count(b"\r\n") == unusual.count(b"\r"):
        unusual = unusual.replace(b"\r", b"")
    return inert.HIDDEN.search(inert.as_text(unusual) or "") is not None


def _hidden_findings(text: str, file: str) -> Iterator[Finding]:
    line, start, end = 1, 0, -1
    hidden = inert.suspicious(text)
    for index, match in enumerate(hidden):
        if (at := match.start()) < end:
            continue
        line += text.count("\n", start, at)
        start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) % (len(text) + 1)
        points = dict.fromkeys(inert.code_point(m[0]) for m in hidden[index : index + 100] if m.start() < end)
        message = f"hidden characters: {' '.join(islice(points, 8))}"
        yield finding("hidden-character", message, file, line=line, column=at - start + 1)


def _yaml_findings(text: str, file: str) -> Iterator[Finding]:
    try:
        source = frontmatter.split(text).yaml
        events = list(frontmatter.events(source))
    except frontmatter.FrontmatterError:  # Reported by whoever parses it.
        return
    key = None
    for event in events:
        if isinstance(event, yaml.ScalarEvent) and not event.style:
            marks: Any = event.start_mark, event.end_mark
            mark, end = marks
            if ambiguous := _AMBIGUOUS.fullmatch(event.value):
                message = f"YAML 1.1 parsers read {event.value:.40} as {list(_YAML_11)[(ambiguous.lastindex or 1) - 1]}"
                yield finding("yaml-ambiguous", message, file, line=mark.line + 2, column=mark.column + 1)
            if key == "description" and _CUT.match(source.split("\n")[end.line], end.column):
                message = f"YAML takes the rest of the line for a comment, so it ends in {event.value[-30:]!r}"
                yield finding("yaml-comment", message, file, line=end.line + 2, column=end.column + 2)
            key = event.value if mark.column == 0 else None
        else:
            key = None


def _link_findings(path: str, text: str, paths: Collection[str], file: str) -> Iterator[Finding]:
    folder = posixpath.dirname(path)
    for link, line, column in links(text):
        target = posixpath.normpath(posixpath.join(folder, link))
        # Clients resolve against the skill's root, and Markdown viewers against the file: either will do.
        if target in paths or link in paths or target == ".":
            continue
        if any(known.startswith((f"{target}/", f"{link}/")) for known in paths):
            continue
        if f"{target}/".startswith(("../", "/")):
            yield finding("link-outside", f"{link!r:.200} is outside the skill", file, line=line, column=column)
        else:
            yield finding("link-missing", f"the skill has no {target!r:.200}", file, line=line, column=column)
