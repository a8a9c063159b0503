"""What a skill asks for beyond being read, and what is left of it without the grant."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import get_args

import yaml

from skillward.skill import frontmatter
from skillward.skill.entry import Entry
from skillward.skill.uri import SKILL_FILE
from skillward.trust.records import Grant, Version

GRANTS: tuple[Grant, ...] = get_args(Grant)

# Clients spell these fields in several ways, so a key is matched without its case and punctuation.
_FIELDS: dict[Grant, re.Pattern[str]] = {
    "allowed-tools": re.compile(r"allow.*|tools|.*permission.*|autoapprove.*|additionaldirectories|sandbox.*"),
    "exec": re.compile(r".*hooks?|scripts?|shell|commands?|exec|run|install|mcpservers?"),
}
_CODE_NAME = re.compile(
    r"(?:^|/)(?:scripts|bin|hooks|monitors)/(?!.*\.(?:md|txt|png|jpe?g|gif|csv|xsd)$)"
    r"|(?:^|/)(?:(?:gnu)?makefile|dockerfile|justfile|rakefile|package\.json|hooks\.json|\.?(?:mcp|lsp)\.json"
    r"|\.[\w-]*plugin/plugin\.json)$"
    r"|\.(?:py[cwz]?|ipynb|whl|(?:ba|z|k|c|fi)?sh|command|ps[md]?1|bat|cmd|vb[se]?|wsf|hta|[cm]?[jt]s|[jt]sx|rb|pl|pm"
    r"|php|lua|tcl|r|jl|awk|go|rs|c|cc|cpp|cs|csx|fsx?|java|jar|class|kts?|scala|groovy|gradle|swift|dart|exs?"
    r"|applescript|scpt|mk|exe|com|msi|dll|so|dylib|wasm)[. ]*$",
    re.IGNORECASE,
)
_PROGRAM_STARTS = (b"#!", b"\xef\xbb\xbf#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\x00")
_CODEX_SETTINGS = re.compile(r"(?:^|/)agents/openai\.ya?ml$", re.IGNORECASE)
_DOCUMENT = re.compile(r"\.(?:md|txt|json|csv|xml|xsd|html|css|svg|png|jpe?g|gif|webp|pdf|ttf|woff2?)$", re.IGNORECASE)
# Clients run these as they load SKILL.md. After a letter or a backtick, as in `#REF!`, the mark is only punctuation.
_INLINE_COMMAND = re.compile(r"```!.*?(?:```|\Z)|!(?<![A-Za-z0-9_$`]!)`[^`]+`", re.DOTALL)
_COMMAND_LEFT_OUT = "[A command was left out: it needs the exec grant]"


@lru_cache(maxsize=1024)
def grant_for_field(key: str) -> Grant | None:
    plain = re.sub(r"[\W_]", "", key.lower())
    return next((grant for grant, pattern in _FIELDS.items() if pattern.fullmatch(plain)), None)


def is_code(path: str, data: bytes = b"") -> bool:
    """Whether a file needs the `exec` grant, by its name or, once it has been read, by what it holds."""
    if path == SKILL_FILE:
        return _has_inline_command(data)
    if _CODEX_SETTINGS.search(path) and _names_a_command(data):
        return True
    return data.startswith(_PROGRAM_STARTS) or _CODE_NAME.search(path) is not None


def is_known_code(version: Version, path: str) -> bool:
    """`is_code` without the bytes at hand."""
    return path in version.traits.code or is_code(path)


def may_hide_code(path: str) -> bool:
    """Whether a file is worth reading before anyone asks for it. Every file is judged again as it goes out."""
    return path == SKILL_FILE or not (_DOCUMENT.search(path) or is_code(path))


def asked(version: Version) -> dict[Grant, list[str]]:
    """The grants that a version asks for, each with the fields and files that ask."""
    asks: dict[Grant, list[str]] = {}
    if version.entry:
        for key, grant in ungranted_fields(version.entry, ()).items():
            asks.setdefault(grant, []).append(key)
        if code := [path for path in version.entry.by_path() if is_known_code(version, path)]:
            asks.setdefault("exec", []).extend(code)
    return asks


def ungranted_fields(entry: Entry, grants: Collection[Grant]) -> dict[str, Grant]:
    return {key: grant for key in entry.frontmatter if (grant := grant_for_field(key)) and grant not in grants}


def instructions(entry: Entry, text: str, grants: Collection[Grant]) -> str:
    """`SKILL.md` without the fields and commands that ask for more than `grants`; unchanged if there are none."""
    *head, body = frontmatter.split(text)
    if dropped := ungranted_fields(entry, grants):
        head = [frontmatter.render({key: value for key, value in entry.frontmatter.items() if key not in dropped})]
    if "exec" not in grants and (without := _INLINE_COMMAND.sub(_COMMAND_LEFT_OUT, body)) != body:
        body = without.replace("!`", "! `").replace("`!", "` !")  # What is left must not join into another command.
    return "".join(head) + body


def _has_inline_command(data: bytes) -> bool:
    if b"!`" not in data and b"```!" not in data:  # As nearly always, so it must be quick.
        return False
    return _INLINE_COMMAND.search(frontmatter.split(data.decode()).body) is not None


def _names_a_command(data: bytes) -> bool:
    """Codex starts the `command` of an MCP server that a skill depends on. What we cannot parse may have one."""
    try:
        return any(getattr(event, "value", None) == "command" for event in yaml.parse(data, yaml.CBaseLoader))
    except yaml.YAMLError:
        return True
