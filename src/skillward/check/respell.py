"""The edits of `--fix`: another spelling of what a frontmatter already says. No I/O.

`serve` repairs more, in a copy that no other tool reads. A source is read by many, so here a value keeps its type and
its words unless it cannot be read as it stands, or every client reads both spellings alike.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from skillward.skill import frontmatter
from skillward.skill.frontmatter import Fields, FrontmatterError, quoted
from skillward.skill.repair import Draft, quote_prose

RESPELLED = ("yaml-unquoted", "name-missing", "allowed-tools-type", "argument-hint-type")
"""The rules that an edit can meet."""

_KEY = re.compile(r"\s*[a-z][\w-]*:(?:\s|$)")
_STRUCTURED = re.compile(r"\s*(?:metadata|hooks):")
_ONE_TOOL = re.compile(r"[\w*-]+(?:\([^\s(),]*\))?")
_HINT = re.compile(r"[\[{][^\n\"'#]*")


class Respelled(NamedTuple):
    data: bytes
    rules: tuple[str, ...] = ()
    """Those that it now meets."""


def respell(data: bytes, name: str | None, rules: Collection[str]) -> Respelled:
    """A `SKILL.md` edited to meet those of `rules` that it safely can. `name` is what clients call it if it has none.

    With `name-illegal` among the rules, that name replaces the one it has.
    """
    try:
        parts = frontmatter.split(frontmatter.decode(data))
        source, fields, faults = quote_prose(parts.yaml)
        if faults and ("yaml-unquoted" not in rules or _swallows_a_key(parts.yaml, source, {f.line for f in faults})):
            return Respelled(data)
        draft = Draft(source, "\r\n" if parts.opening.endswith("\r\n") else "\n")
        met, expected = ["yaml-unquoted"] * bool(faults), dict(fields)
        naming = "name-missing" if fields.get("name") is None else "name-illegal"
        if name and naming in rules and fields.get("name") != name:
            draft.set_name(name)
            expected["name"] = name
            met.append(naming)
        for field in ("allowed-tools", "argument-hint"):
            if (rule := f"{field}-type") in rules and (text := _as_text(draft, fields, field)):
                draft.replace([(*draft.root().pairs()[field], quoted(text))])
                expected[field] = text
                met.append(rule)
        edited = "".join(parts._replace(yaml=draft.source)).encode()
        return Respelled(edited, tuple(met)) if frontmatter.parse(edited) == expected else Respelled(data)
    except FrontmatterError:  # Also an unusual layout that an edit did not fit.
        return Respelled(data)


def _swallows_a_key(before: str, after: str, first_lines: Collection[int]) -> bool:
    """Whether the quotes would turn what may be a wrongly indented key into text."""
    pairs = enumerate(zip(before.split("\n"), after.split("\n"), strict=True), 2)
    return any((_STRUCTURED if line in first_lines else _KEY).match(old) for line, (old, new) in pairs if old != new)


def _as_text(draft: Draft, fields: Fields, field: str) -> str | None:
    if not isinstance(value := fields.get(field), list | dict):
        return None
    if field == "allowed-tools":  # Clients split the string at spaces or commas, so no tool may have either.
        is_plain = isinstance(value, list) and all(isinstance(t, str) and _ONE_TOOL.fullmatch(t) for t in value)
        return " ".join(value) if is_plain else None
    node = draft.root().pairs()[field][1]
    written = draft.source[node.start : node.end]
    return written if _HINT.fullmatch(written) else None
