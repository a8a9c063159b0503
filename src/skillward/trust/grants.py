"""What a skill asks for beyond being read, and what is left of it without the grant."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal, get_args

from skillward.skill import frontmatter
from skillward.skill.entry import Entry
from skillward.trust.verify import Verified

Grant = Literal["allowed-tools", "exec"]
GRANTS: tuple[Grant, ...] = get_args(Grant)

# Clients spell these fields in several ways, so a key is matched without its case and punctuation.
_FIELDS: dict[Grant, re.Pattern[str]] = {
    "allowed-tools": re.compile(r"allow.*|tools|.*permission.*|autoapprove.*|additionaldirectories|sandbox.*"),
    "exec": re.compile(r".*hooks?|scripts?|shell|commands?|exec|run|install|mcpservers?"),
}
_CODE = re.compile(
    r"(?:^|/)(?:scripts|bin|hooks)/(?!.*\.(?:md|txt|png|jpe?g|gif|csv|xsd)$)"
    r"|(?:^|/)(?:(?:gnu)?makefile|dockerfile|justfile|rakefile|package\.json|hooks\.json|\.?mcp\.json)$"
    r"|\.(?:py[cwz]?|ipynb|whl|(?:ba|z|k|c|fi)?sh|command|ps[md]?1|bat|cmd|vb[se]?|wsf|hta|[cm]?[jt]s|[jt]sx|rb|pl|pm"
    r"|php|lua|tcl|r|jl|awk|go|rs|c|cc|cpp|cs|csx|fsx?|java|jar|class|kts?|scala|groovy|gradle|swift|dart|exs?"
    r"|applescript|scpt|mk|exe|com|msi|dll|so|dylib|wasm)[. ]*$",
    re.IGNORECASE,
)
_PROGRAM_STARTS = (b"#!", b"\xef\xbb\xbf#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90\x00")


@lru_cache(maxsize=1024)
def grant_for_field(key: str) -> Grant | None:
    plain = re.sub(r"[\W_]", "", key.lower())
    return next((grant for grant, pattern in _FIELDS.items() if pattern.fullmatch(plain)), None)


def is_code(path: str, data: bytes = b"") -> bool:
    """Whether a file needs the `exec` grant, by its name or, once it has been read, by how it starts."""
    return data.startswith(_PROGRAM_STARTS) or _CODE.search(path) is not None


def asked(entry: Entry) -> dict[Grant, list[str]]:
    """The grants that an entry asks for, each with the fields and files that ask."""
    asks: dict[Grant, list[str]] = {}
    for key in entry.frontmatter:
        if grant := grant_for_field(key):
            asks.setdefault(grant, []).append(key)
    if code := [path for path in entry.by_path() if is_code(path)]:
        asks.setdefault("exec", []).extend(code)
    return asks


def ungranted_fields(entry: Entry, grants: Collection[Grant]) -> dict[str, Grant]:
    return {key: grant for key in entry.frontmatter if (grant := grant_for_field(key)) and grant not in grants}


def instructions(entry: Entry, skill_file: Verified, grants: Collection[Grant]) -> str:
    """`SKILL.md` without the frontmatter that asks for more than `grants`; unchanged if there is none."""
    text = skill_file.decode()
    if not (dropped := ungranted_fields(entry, grants)):
        return text
    kept = {key: value for key, value in entry.frontmatter.items() if key not in dropped}
    return frontmatter.render(kept) + frontmatter.split(text).body
