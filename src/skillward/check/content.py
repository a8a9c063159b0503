"""Checks on what skills say, the same for a folder and for a server: paths, hidden characters, YAML and budgets."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict

from skillward.check.rules import Several, finding
from skillward.limits import LIMITS
from skillward.phrases import counted
from skillward.skill import frontmatter, inert, libyaml as yaml
from skillward.skill.findings import Finding
from skillward.skill.uri import SKILL_FILE

if TYPE_CHECKING:
    from skillward.check.paths import SkillPaths

# What users report of each client; neither documents it.
_BUDGET_CHARS = {"Codex": 5_400, "Claude Code": 8_000}
_BUDGET_SKILLS = {"Claude Code": 100}
_MOST_IN_A_FILE = 20  # More of one rule would bury the other findings.
_USUAL = re.compile(r"[\x00-\x9f\xad\u200b-\u200f\u2028\u2029\u2060\ufe0e\ufe0f\ufeff]")
# The flags of England, Scotland and Wales, the selector that the anchor of a heading keeps from its emoji, a page
# break, the marks of Mongolian spelling, and one selector that picks the form of a symbol.
_FLAGS = ("".join(chr(0xE0000 + ord(letter)) for letter in f"gb{part}\x7f") for part in ("eng", "sct", "wls"))
_AT_WORK = re.compile(
    f"\U0001f3f4(?:{'|'.join(_FLAGS)})|[#*]\ufe0f|0[\ufe00\ufe0e]|\f|[\u1820-\u18aa][\u180b-\u180f]"
    "|[\xa9\xae\u203c-\u205e\u2070-\u3163\u3165-\u3299\U0001f000-\U0001faff][\ufe00\ufe0e]"
)
_FEW = 8  # Too few to carry a message.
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
_CUT = re.compile(r"[ \t]+#[^\s#]")


def file_findings(path: str, data: bytes, paths: "SkillPaths | None", file: str) -> Iterator[Finding]:
    """Findings in the file at `path` of a skill, whose `paths` may be unknown. They are reported at `file`."""
    if not path.isascii() and inert.suspicious(path):
        yield finding("hidden-character", "the file's name has hidden characters", file, fix="rename it")
    # Each test of the bytes is far quicker than the search that it stands before.
    hides, disputed = _may_hide(data), path == SKILL_FILE and _may_be_disputed(data)
    naming = paths is not None and path.endswith(".md") and (path == SKILL_FILE or may_name_paths(data))
    if not (hides or naming or disputed) or (text := inert.as_text(data)) is None:
        return
    if hides:
        told = Counter[str]()  # By rule, or mending a note would bring a warning to light.
        for found in _hidden_findings(text, file):
            told[found.rule] += 1
            if told[found.rule] <= _MOST_IN_A_FILE:
                yield found
    if disputed:
        yield from _yaml_findings(text, file)
    if paths and naming:
        yield from paths.findings(path, text, file)


def may_name_paths(data: bytes) -> bool:
    """False only for Markdown with no link, no path through a folder, and no skill named other than by its plugin."""
    return b"/" in data or b"]" in data or b"\\" in data or b"` skill" in data or (b"*" in data and b"* skill" in data)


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
    from skillward.check.prose import Prose

    line, start, end = 1, 0, -1
    text = _AT_WORK.sub(lambda found: " " * len(found[0]), text)
    hidden, prose, is_prose = inert.suspicious(text), Prose(text), file.lower().endswith((".md", ".txt"))
    for index, match in enumerate(hidden):
        if (at := match.start()) < end:
            continue
        line += text.count("\n", start, at)
        start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at) % (len(text) + 1)
        found = [each[0] for each in hidden[index : index + 100] if each.start() < end]
        points = dict.fromkeys(map(inert.code_point, found))
        message = f"hidden characters: {' '.join(islice(points, 8))}"
        count = bisect_left(hidden, end, index, key=re.Match.start) - index
        message += f" ({count:,} in all)" * (count > min(len(points), 8))
        # Code matches or prints such characters on purpose, and Markdown uses one to show a fence.
        is_usual = sum(character > "\x9f" for character in found) <= _FEW and all(map(_USUAL.match, found))
        is_code = not is_prose or text.startswith("```", at + 1) or prose.language(at) is not None
        rule = "hidden-in-code" if is_usual and is_code else "hidden-character"
        made = finding(rule, message, file, line=line, column=at - start + 1)
        yield Several(**asdict(made), count=count) if rule == "hidden-character" else made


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
                rule = "yaml-date" if message.endswith("a date") else "yaml-ambiguous"
                yield finding(rule, message, file, line=mark.line + 2, column=mark.column + 1)
            if key == "description" and _CUT.match(source.split("\n")[end.line], end.column):
                message = f"YAML takes the rest of the line for a comment, so it ends in {event.value[-30:]!r}"
                yield finding("yaml-comment", message, file, line=end.line + 2, column=end.column + 2)
            key = event.value if mark.column == 0 else None
        else:
            key = None
