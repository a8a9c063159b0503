"""The Agent Skills rules for frontmatter fields, shared by the publisher, the host and `check`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from skillward.rules import Rule
from skillward.skill.frontmatter import Fields

NAME_CHARS = 64
DESCRIPTION_CHARS = 1024
COMPATIBILITY_CHARS = 500
NAME_GRAMMAR = f"1-{NAME_CHARS} characters of a-z, 0-9 and single inner hyphens"
DECLARATION_KEY = "skillward-tools"
"""The key of `metadata` under which a skill names its tools."""

_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")


class Violation(NamedTuple):
    rule: Rule
    field: str
    message: str
    fix: str


def is_name(value: object) -> bool:
    return isinstance(value, str) and len(value) <= NAME_CHARS and _NAME.fullmatch(value) is not None


def violations(fields: Fields) -> Iterator[Violation]:
    yield from required_field_violations(fields)
    compatibility = fields.get("compatibility", "")
    if not isinstance(compatibility, str):
        yield Violation("compatibility-type", "compatibility", "compatibility is not text", "write it as one string")
    elif len(compatibility) > COMPATIBILITY_CHARS:
        message = f"compatibility has {len(compatibility):,} characters"
        yield Violation("compatibility-length", "compatibility", message, f"shorten it to {COMPATIBILITY_CHARS}")
    metadata = fields.get("metadata", {})
    if not isinstance(metadata, dict):
        yield Violation("metadata-type", "metadata", "metadata is not a mapping", "write it as 'key: value' lines")
    elif keys := [key for key, value in metadata.items() if not isinstance(value, str)]:
        fix = "put it in quotes, unless a tool reads it as it is"
        keys.sort(key=lambda key: key == "internal")
        if keys[0] == "internal" and metadata["internal"] is True:
            fix = "leave it, and put this finding in a baseline: with quotes, npx skills would not hide the skill"
        rest = f", and neither {'is' if len(keys) == 2 else 'are'} {len(keys) - 1:,} more" * (len(keys) > 1)
        yield Violation("metadata-value", "metadata", f"metadata {keys[0]!r} is not text{rest}", fix)
    if not isinstance(fields.get("allowed-tools", ""), str):
        fix = "write the tools as one space-separated string"
        yield Violation("allowed-tools-type", "allowed-tools", "allowed-tools is not one string", fix)


def required_field_violations(fields: Fields) -> Iterator[Violation]:
    """Faults in `name` and `description`, without which no client can offer a skill."""
    name, description = fields.get("name"), fields.get("description")
    if name is None:
        yield Violation("name-missing", "name", "there is no name", "add 'name:' with the folder's name")
    elif not is_name(name):
        yield Violation("name-illegal", "name", f"the name {name!r:.80} is not legal", f"use {NAME_GRAMMAR}")
    if not isinstance(description, str) or not description.strip():
        fix = "add 'description:' saying what the skill does and when to use it"
        yield Violation("description-missing", "description", "the description is missing, empty or not text", fix)
    elif len(description) > DESCRIPTION_CHARS:
        message = f"the description has {len(description):,} characters"
        yield Violation("description-length", "description", message, f"shorten it to {DESCRIPTION_CHARS:,}")
