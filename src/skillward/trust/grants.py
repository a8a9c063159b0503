"""What a skill asks for beyond being read, and what is left of it without the grant."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import get_args

from skillward.limits import LIMITS
from skillward.skill import frontmatter, libyaml as yaml
from skillward.skill.entry import Entry, digest_json
from skillward.trust.records import Approval, Grant, Version

GRANTS: tuple[Grant, ...] = get_args(Grant)

# Clients spell these fields in several ways, so a key is matched without its case and punctuation. Most YAML parsers
# read the key `<<` as a merge, which can bring in any field.
_FIELDS: dict[Grant, re.Pattern[str]] = {
    "allowed-tools": re.compile(r"<<|allow.*|tools|.*permission.*|autoapprove.*|additionaldirectories|sandbox.*"),
    "exec": re.compile(r"<<|.*hooks?|scripts?|shell|commands?|exec|run|install|mcpservers?"),
}
# These four are matched against a `_folded` path.
_CODE_FOLDER = re.compile(r"/(?:scripts|bin|hooks|monitors)/")
_DATA_IN_CODE_FOLDER = (".md", ".txt", ".png", ".jpg", ".jpeg", ".gif", ".csv", ".xsd")
_CODE_NAME = re.compile(
    r"/(?:(?:gnu)?makefile|dockerfile|justfile|rakefile|package\.json|hooks\.json|\.?(?:mcp|lsp)\.json"
    r"|\.[\w-]*plugin/plugin\.json)$"
    r"|\.(?:py[cwz]?|ipynb|whl|(?:ba|z|k|c|fi)?sh|command|ps[md]?1|bat|cmd|vb[se]?|wsf|hta|[cm]?[jt]s|[jt]sx|rb|pl|pm"
    r"|php|lua|tcl|r|jl|awk|go|rs|c|cc|cpp|cs|csx|fsx?|java|jar|class|kts?|scala|groovy|gradle|swift|dart|exs?"
    r"|applescript|scpt|mk|exe|com|msi|dll|so|dylib|wasm)$"
)
_DOCUMENT = re.compile(r"\.(?:md|txt|json|csv|xml|xsd|html|css|svg|png|jpe?g|gif|webp|pdf|ttf|woff2?)$")
_PROGRAM_STARTS = (b"#!", b"\xef\xbb\xbf#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\x00")

# Claude Code runs a block that opens with ```!, and !`command` where the mark starts a line or follows white space.
# A client may first put nothing in place of an argument such as `$1`, and may end the frontmatter at any `---`.
_ARGUMENTS = r"(?:\$[\w-]+(?:\[\d+\])?)*+"
_COMMAND = re.compile(
    rf"(?:`{_ARGUMENTS}){{3}}!.*?(?:```|\Z)|(?:(?<![^\s\ufeff])|(?<=---)){_ARGUMENTS}!{_ARGUMENTS}`[^`]+`", re.DOTALL
)
_JOINED_MARKS = re.compile(rf"!(?={_ARGUMENTS}`)|`(?={_ARGUMENTS}!)")  # Every command has these, and few texts do.
_COMMAND_LEFT_OUT = "[A command was left out: it needs the exec grant]"


@lru_cache(maxsize=1024)
def grants_for_field(key: str) -> tuple[Grant, ...]:
    plain = key if key == "<<" else re.sub(r"[\W_]", "", key.lower())
    return tuple(grant for grant, pattern in _FIELDS.items() if pattern.fullmatch(plain))


def is_code(path: str, data: bytes = b"") -> bool:
    """Whether a file needs the `exec` grant, by its name or, once it has been read, by what it holds."""
    name = _folded(path)
    return (
        _is_named_as_code(name)
        or starts_like_a_program(data)
        or (name.endswith("/skill.md") and _has_command(data.decode(errors="replace")))
        or (name.endswith(("/agents/openai.yaml", "/agents/openai.yml")) and _names_a_command(data))
    )


@lru_cache(maxsize=1024)  # A command asks about each path several times.
def _is_named_as_code(name: str) -> bool:
    return _CODE_NAME.search(name) is not None or (
        _CODE_FOLDER.search(name) is not None and not name.endswith(_DATA_IN_CODE_FOLDER)
    )


def starts_like_a_program(data: bytes) -> bool:
    return data.startswith(_PROGRAM_STARTS)


def is_known_code(version: Version, path: str) -> bool:
    """`is_code` without the bytes at hand."""
    return path in version.traits.code or is_code(path)


def may_hide_code(path: str) -> bool:
    """Whether a file is worth reading before anyone asks for it. Every file is judged again as it goes out."""
    name = _folded(path)
    return name.endswith("/skill.md") or not (_DOCUMENT.search(name) or is_code(path))


def asked(version: Version) -> dict[Grant, list[str]]:
    """The grants that a version asks for, each with the fields and files that ask."""
    asks: dict[Grant, list[str]] = {}
    for key in version.entry.frontmatter if version.entry else ():
        for grant in grants_for_field(key):
            asks.setdefault(grant, []).append(key)
    if code := [path for path in version.digests() if is_known_code(version, path)]:
        asks.setdefault("exec", []).extend(code)
    return asks


def carried_over(earlier: Approval, version: Version) -> tuple[Grant, ...]:
    """The grants to offer with an update: those for which nothing asks that did not, just so, in the approved version.

    They are only offered. No version inherits a grant.
    """
    before, now = (_askers(each) for each in (earlier.version, version))
    return tuple(grant for grant in earlier.grants if now.get(grant, set()) <= before.get(grant, set()))


def _askers(version: Version) -> dict[Grant, set[str]]:
    """Each field and file that asks, as a digest of its name and content."""
    fields, files = version.entry.frontmatter if version.entry else {}, version.digests()
    return {
        grant: {digest_json([name, fields.get(name), files.get(name)]) for name in names}
        for grant, names in asked(version).items()
    }


def ungranted_fields(entry: Entry, grants: Collection[Grant]) -> dict[str, Grant]:
    """Each with a grant that it lacks."""
    return {key: grant for key in entry.frontmatter for grant in grants_for_field(key) if grant not in grants}


def instructions(entry: Entry, text: str, grants: Collection[Grant]) -> str:
    """`SKILL.md` without the fields and commands that ask for more than `grants`; unchanged if there are none."""
    *parts, body = frontmatter.split(text)
    head = "".join(parts)
    if dropped := ungranted_fields(entry, grants):
        head = frontmatter.render({key: value for key, value in entry.frontmatter.items() if key not in dropped})
    if "exec" in grants or not _has_command(head + body):
        return head + body
    # Parting the marks disarms a command in the frontmatter, and keeps what is left from joining into another.
    return _JOINED_MARKS.sub(r"\g<0> ", head + _COMMAND.sub(_COMMAND_LEFT_OUT, body))


def _folded(path: str) -> str:
    """After a slash, and as a file system reads it that ignores case and any final dots and spaces."""
    return "/" + path.casefold().rstrip(". ")


def _has_command(text: str) -> bool:
    return _JOINED_MARKS.search(text) is not None and _COMMAND.search(text) is not None


def _names_a_command(data: bytes) -> bool:
    """Codex starts the `command` of an MCP server that a skill depends on. What we cannot parse may have one."""
    if len(data) > LIMITS.frontmatter_chars:  # Deeply nested YAML is slow to parse, and a real file has a few lines.
        return True
    try:
        return any(getattr(event, "value", None) == "command" for event in yaml.parse(data, yaml.CBaseLoader))
    except (yaml.YAMLError, UnicodeError):
        return True
