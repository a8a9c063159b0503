"""What real clients refuse or misread in a `SKILL.md`, and what makes one useless to any client. No I/O.

`docs/check.md` has the source of each fact, and the version of the client that it was tried on.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from skillward.check.rules import finding
from skillward.skill.findings import Finding
from skillward.skill.frontmatter import Fields
from skillward.skill.repair import locate
from skillward.skill.rules import DESCRIPTION_CHARS

REFUSED_BY = {
    "yaml-unquoted": "Copilot CLI and npx skills skip the skill",
    "yaml-duplicate-key": "Copilot CLI and npx skills skip the skill",
    "description-length": "Copilot CLI skips the skill",
    "name-missing": "Gemini CLI and npx skills skip the skill",
    "skill-file-case": "on Linux, Codex, Copilot CLI, Gemini CLI and npx skills do not find it",
}
"""For rules of the format, the clients that hold a skill to them."""

_REQUIRED_KEYS = {"name", "description"}
_FORMAT_KEYS = _REQUIRED_KEYS | {"license", "compatibility", "metadata", "allowed-tools"}
_SWITCHES = ("disable-model-invocation", "user-invocable")
_CLIENT_KEYS = (*_SWITCHES, "argument-hint", "when_to_use", "disallowed-tools")
_OTHER_SPELLINGS = {"licence": "license", "userinvokable": "user-invocable", "allowtools": "allowed-tools"}
_LISTED_CHARS = 1536  # Of `description` and `when_to_use` together, in Claude Code's listing.
_BODY_TOKENS, _BODY_LINES = 5000, 500  # What the format recommends at most.
_BYTES_PER_TOKEN = 4
_TAG = re.compile(r"</?[A-Za-z][^<>]{0,200}>")
_STAND_IN = re.compile(
    r"\W*(?:(?:todo|tbd|fixme|wip)\W*$|(?:TODO|TBD|FIXME) *[:(-]|lorem ipsum|replace (?:this )?with (?:a |the )?desc"
    r"|(?:(?:a|an|the|your|my|add|insert|enter|short|brief|clear|skill|one-line) )*(?:description|placeholder)"
    r"(?: (?:goes )?here| of (?:what )?(?:this|the|your) skill(?: does)?(?: and when.{0,40})?)?\W*$|no description"
    r"|(?:describe )?what (?:this|the|your) skill does(?: and when.{0,40})?\W*$)|[-.?_ …]+$|\{\{[^{}]*\}\}$",
    re.IGNORECASE,
)
_CLOSING = re.compile(rb"\n---[ \t]*\r?(?:\n\s*|\Z)")


class _Fault(NamedTuple):
    rule: str
    field: str
    message: str
    fix: str = ""


def skill_findings(fields: Fields, data: bytes, file: str) -> list[Finding]:
    """For a `SKILL.md` with these bytes, whose frontmatter reads as `fields`."""
    faults = [*_text_faults(fields), *_file_faults(fields, data)]
    if not fields.keys() <= _REQUIRED_KEYS:
        faults += [*_type_faults(fields), *_key_faults(fields)]
    found = []
    for rule, field, message, fix in faults:
        line, column = locate(data, field) if field else (1, 1)
        found.append(finding(rule, message, file, line=line, column=column, fix=fix))
    return found


def _file_faults(fields: Fields, data: bytes) -> Iterator[_Fault]:
    if data.startswith(b"\xef\xbb\xbf"):
        message = "Codex finds no frontmatter after a byte order mark, and skips the skill"
        yield _Fault("file-start", "", message, "save the file as UTF-8 without a BOM")
    elif data.startswith((b"--- ", b"---\t")):
        message = "npx skills finds no frontmatter when blank space follows the first '---', and skips the skill"
        yield _Fault("file-start", "", message, "remove the space")
    size = len(data) - (closing.end() if (closing := _CLOSING.search(data)) else 0)
    if not size:
        yield _Fault("body-empty", "", "nothing follows the frontmatter, so loading the skill gives no instructions")
    tokens = round(size / _BYTES_PER_TOKEN, -2)
    if tokens > _BODY_TOKENS:
        kept = f"Claude Code keeps only the first {_BODY_TOKENS:,} when it compacts a conversation"
        yield _Fault("body-size", "", f"the body has about {tokens:,.0f} tokens; {kept}")
    elif (lines := len(data) - len(data.replace(b"\n", b""))) > _BODY_LINES:  # Quicker than `count`.
        said = f"the file has {lines:,} lines and about {tokens:,.0f} tokens"
        yield _Fault("body-size", "", f"{said}; the format recommends at most {_BODY_LINES} lines")


def _text_faults(fields: Fields) -> Iterator[_Fault]:
    name, description, more = fields.get("name"), fields.get("description"), fields.get("when_to_use")
    if isinstance(name, str) and ("claude" in name or "anthropic" in name):
        yield _Fault("name-reserved", "name", "claude.ai refuses an upload whose name has 'claude' or 'anthropic'")
    if not isinstance(description, str) or not (description := description.strip()):
        return
    if _STAND_IN.match(description) or description == name:
        yield _Fault("description-placeholder", "description", f"{description!r:.80} tells an agent nothing")
    if "<" in description and (tag := _TAG.search(description)):
        message = f"claude.ai takes {tag[0]!r:.60} in a description for an XML tag, and refuses the upload"
        yield _Fault("description-tag", "description", message)
    if len(description) <= DESCRIPTION_CHARS < (units := len(description.encode("utf-16-le", "replace")) // 2):
        message = f"Copilot CLI counts {units:,} UTF-16 units in the description, and skips the skill"
        yield _Fault("description-budget", "description", message, f"shorten it to {DESCRIPTION_CHARS:,} units")
    if isinstance(more, str) and (size := len(description) + len(more)) > _LISTED_CHARS:
        message = f"description and when_to_use have {size:,} characters; Claude Code cuts them at {_LISTED_CHARS:,}"
        yield _Fault("description-budget", "when_to_use", message)


def _type_faults(fields: Fields) -> Iterator[_Fault]:
    if not isinstance(hint := fields.get("argument-hint"), str | None):
        kind = "a list" if isinstance(hint, list) else "a mapping" if isinstance(hint, dict) else repr(hint)
        message = f"YAML reads argument-hint as {kind:.40}, so Copilot CLI skips the skill"
        yield _Fault("argument-hint-type", "argument-hint", message)
    for key in _SWITCHES:
        if not isinstance(fields.get(key), bool | None):
            message = f"{key} is {fields[key]!r:.40}, so Copilot CLI skips the skill"
            yield _Fault("field-type", key, message, "write true or false, without quotes")
    if isinstance(metadata := fields.get("metadata"), dict):
        if isinstance(metadata.get("short-description"), list | dict):
            message = "metadata short-description is not text, so Codex skips the skill"
            yield _Fault("field-type", "metadata", message, "write it as one string")
        if metadata.get("internal") == "true":
            message = "metadata internal is in quotes, so npx skills does not hide the skill"
            yield _Fault("field-type", "metadata", message, "to hide it, remove the quotes")


def _key_faults(fields: Fields) -> Iterator[_Fault]:
    others = [key for key in fields if key not in _FORMAT_KEYS]
    for key in others:
        if (meant := _meant(key)) and meant not in fields:
            yield _Fault("key-misspelled", key, f"clients look for {meant!r}, and not {key!r}", f"write {meant}")
    if others:
        message = f"claude.ai refuses an upload with keys that the format lacks: {', '.join(others):.200}"
        yield _Fault("key-unknown", others[0], message)


@lru_cache(maxsize=1024)
def _meant(key: str) -> str | None:
    """The key that this one differs from in case, separators, or one letter of many."""
    if key in _CLIENT_KEYS:
        return None
    plain = _plain(key)
    for known in (*_FORMAT_KEYS, *_CLIENT_KEYS):
        if plain == (other := _plain(known)) or (len(other) > 7 and _is_one_slip(plain, other)):
            return known
    return _OTHER_SPELLINGS.get(plain)


def _plain(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def _is_one_slip(word: str, other: str) -> bool:
    """A letter more, less or wrong, or two swapped."""
    at = next((index for index, pair in enumerate(zip(word, other, strict=False)) if pair[0] != pair[1]), None)
    if at is None:
        return abs(len(word) - len(other)) == 1
    word, other = word[at:], other[at:]
    return other in (word[1:], word[1:2] + word[0] + word[2:]) or other[1:] in (word, word[1:])
