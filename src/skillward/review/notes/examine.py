"""The notes on one skill: each file's findings, what the approved version had too, and the lines that sum up."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, islice

from skillward.limits import LIMITS
from skillward.review.notes import hidden
from skillward.review.notes.matching import rule_findings
from skillward.review.notes.note import LINKS, Finding, Note, quoted
from skillward.review.notes.powers import FRONTMATTER, client_powers
from skillward.review.notes.statements import plain
from skillward.skill import inert
from skillward.skill.uri import SIGNATURE_FILE, SKILL_FILE
from skillward.trust.grants import is_code, starts_like_a_program

_NAMED = 8  # In a line that sums up.
_PROSE = (".md", ".mdx", ".mdc", ".markdown", ".txt", ".rst")
_COMPILED = (".pyc", ".exe", ".dll", ".so", ".dylib", ".class", ".jar", ".wasm", ".msi", ".scpt", ".pyz", ".whl")
_UNREADABLE = (*_COMPILED, ".zip", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".tar", ".zst")
_HOST = re.compile(rb"://(?:[^\s/@\"'<>]{0,200}+@)?([a-zA-Z0-9][\w.-]{0,252}+)")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})")
_REMEMBERED = 20_000
_without_findings: set[tuple[str, bytes]] = set()
"""Paths and digests. Most files have no finding, and remembering only those keeps no skill's text in memory."""


def examine(files: Mapping[str, bytes], approved: Mapping[str, bytes] | None) -> list[Note]:
    before = approved or {}
    notes = []
    for path, data in files.items():
        found = _findings(path, data)
        earlier = found if before.get(path) == data else _findings(path, before[path]) if path in before else []
        notes += _the_first_of_each_kind(_with_acceptance(found, earlier))
    notes.sort(key=lambda note: (note.path != SKILL_FILE, note.path, note.line is None, note.line or 0))
    return sorted([*notes, *_summaries(files, before)], key=lambda note: (note.level != "high", note.accepted))


def _findings(path: str, data: bytes) -> list[Finding]:
    """Skills of one publisher share many files, and so do the versions of a skill."""
    key = (path, hashlib.sha256(data).digest())
    if key in _without_findings:
        return []
    if not (found := _first_findings(path, data)):
        if len(_without_findings) >= _REMEMBERED:
            _without_findings.clear()
        _without_findings.add(key)
    return found


def _first_findings(path: str, data: bytes) -> list[Finding]:
    found = list(islice(_every_finding(path, data), LIMITS.file_findings + 1))
    if len(found) > LIMITS.file_findings:
        message = f"has more than {LIMITS.file_findings:,} places to note, and the rest of it was not examined"
        found[-1] = Finding(Note("unexamined", "high", path, None, message), hashlib.sha256(data).digest())
    if path == SIGNATURE_FILE:  # It is encoded text by design.
        found = [each for each in found if each.note.level == "high"]
    return list({(each.note, each.evidence): each for each in found}.values())


def _every_finding(path: str, data: bytes) -> Iterator[Finding]:
    if inert.suspicious(path):
        yield Finding(Note(hidden.KIND, "high", path, None, "the file's name has hidden characters"), path)
    if (text := _text(path, data)) is None:
        if is_code(path, data):
            note = Note("unexamined", "high", path, None, "a compiled or packed program, which was not examined")
            yield Finding(note, hashlib.sha256(data).digest())
        return
    if path == SKILL_FILE:  # YAML's escapes can spell any character with visible ones.
        text = FRONTMATTER.sub(lambda head: _ESCAPE.sub(_unescaped, head[0]), text)
    # Without its zero bytes UTF-16 reads as ASCII, and so does a script that only poses as UTF-16.
    words = plain(data.decode(errors="ignore") if _wide_encoding(data) else text)
    markdown = path.lower().endswith(_PROSE)
    script = not markdown and is_code(path, data)
    yield from chain(
        client_powers(path, data, text),
        rule_findings(path, words, markdown=markdown, script=script),
        hidden.hidden_characters(path, text, script=script),
        hidden.disguised_words(path, text),
        hidden.concealed_markup(path, words) if markdown else (),
        hidden.out_of_sight(path, words, script=script),
    )


def _unescaped(escape: re.Match[str]) -> str:
    character = chr(int(escape[0][2:], 16))
    return " " if character == "\n" or "\ud800" <= character <= "\udfff" else character


def _wide_encoding(data: bytes) -> str | None:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "utf-16"
    for encoding, low, high in (("utf-16-le", data[0:16:2], data[1:16:2]), ("utf-16-be", data[1:16:2], data[0:16:2])):
        if high == bytes(8) and all(low):
            return encoding
    return None


def _text(path: str, data: bytes) -> str | None:
    """None for a binary. A few stray bytes must not take a script or a page out of the rules' sight."""
    if encoding := _wide_encoding(data):
        return data.decode(encoding, errors="replace")
    if b"\0" in data and inert.as_text(data) is None and not data.startswith(b"#!"):
        name = path.lower()
        if name.endswith(_UNREADABLE) or starts_like_a_program(data) or not (name.endswith(_PROSE) or is_code(path)):
            return None
    return data.decode(errors="replace")


def _with_acceptance(found: list[Finding], earlier: list[Finding]) -> Iterator[Note]:
    """Each earlier finding accepts one, so that a second copy of an accepted line is new."""
    unused = Counter((note.kind, note.level, evidence) for note, evidence in earlier)
    for note, evidence in found:
        unused[key := (note.kind, note.level, evidence)] -= 1
        yield note._replace(accepted=unused[key] >= 0)


def _the_first_of_each_kind(notes: Iterator[Note]) -> list[Note]:
    groups: dict[tuple[str, str, bool], list[Note]] = {}
    for note in dict.fromkeys(notes):
        groups.setdefault((note.kind, note.level, note.accepted), []).append(note)
    kept = []
    for group in groups.values():
        kept += group[: LIMITS.notes_of_a_kind]
        if more := group[LIMITS.notes_of_a_kind :]:
            kept.append(more[0]._replace(message=f"{len(more):,} more of the kind {more[0].kind}, from here on"))
    return kept


def _summaries(files: Mapping[str, bytes], before: Mapping[str, bytes]) -> Iterator[Note]:
    same = {path for path, data in files.items() if before.get(path) == data}
    binaries = [path for path, data in files.items() if _text(path, data) is None]
    scripts = [path for path, data in files.items() if is_code(path, data) and path not in binaries]
    yield from _summary("scripts", "has {} script{}", scripts, same)
    yield from _summary("binary", "has {} binary file{}, which the rules did not examine", binaries, same)
    yield from _summary(LINKS, "links to {} host{}", _hosts(files), _hosts(before))


def _hosts(files: Mapping[str, bytes]) -> set[str]:
    found = {host for data in files.values() for host in _HOST.findall(data.replace(b"\0", b""))}
    return {host.decode().lower().rstrip(".") for host in found}


def _summary(kind: str, wording: str, names: Collection[str], known: set[str]) -> Iterator[Note]:
    if not names:
        return
    new = sorted(set(names) - known)
    shown = new or sorted(names)
    message = wording.format(f"{len(names):,}", "" if len(names) == 1 else "s")
    if 0 < len(new) < len(names):
        message += f", {len(new):,} of them new or changed"
    more = f" and {len(shown) - _NAMED:,} more" if len(shown) > _NAMED else ""
    yield Note(kind, "low", "", None, f"{message}: {', '.join(map(quoted, shown[:_NAMED]))}{more}", accepted=not new)
