"""Read the `skills-lock.json` that `npx skills` writes, for the sources and names in it. Its hashes are not trusted."""

import os
from collections import defaultdict
from pathlib import Path

import msgspec

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.documents import check_json_size
from skillward.source import Source

SKILLS_LOCK = "skills-lock.json"


class _Entry(msgspec.Struct, rename="camel"):
    source: str
    source_type: str
    source_url: str | None = None
    ref: str | None = None


class _File(msgspec.Struct):
    skills: dict[str, _Entry]


def read_skills_lock(path: Path) -> dict[str, list[str]]:
    """The skills' names, by their source as `install` takes it."""
    try:
        with path.open("rb") as stream:
            data = check_json_size(stream.read(LIMITS.document_bytes + 1))
        entries = msgspec.json.decode(data.decode("utf-8-sig"), type=_File).skills
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a {SKILLS_LOCK}: {error}.") from None
    found = defaultdict(list)
    for name, entry in entries.items():
        found[_source(entry, path.parent)].append(name)
    return dict(found)


def _source(entry: _Entry, folder: Path) -> str:
    if entry.source_type in ("local", "node_modules"):
        return os.path.abspath(folder / ("" if entry.source_type == "local" else "node_modules") / entry.source)
    if entry.source_type == "well-known":
        return entry.source_url or f"https://{entry.source}"
    url = entry.source_url or entry.source
    if entry.source_type in ("github", "gitlab") and ":" not in url:
        url = f"https://{entry.source_type}.com/{url}"
    return Source(kind="git", location=url, ref=entry.ref).address
