"""The skills that agents find on this machine. We read their names to report collisions, and never write there."""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from skillward.limits import LIMITS
from skillward.skill import frontmatter
from skillward.skill.uri import SKILL_FILE

_AGENTS = (
    "agents",
    "agent",
    "claude",
    "codex",
    "copilot",
    "cursor",
    "gemini",
    "github",
    "goose",
    "opencode",
    "windsurf",
)
_FOLDERS = [
    *(f".{agent}/skills" for agent in _AGENTS),
    *(f".config/{a}/skills" for a in ("agents", "goose", "opencode")),
]
_ENDINGS = {tuple(folder.split("/")[-2:]) for folder in _FOLDERS}


def local_skills(project: Path) -> dict[str, list[Path]]:
    """The local skills' folders by name, for `project`, the folders above it, and the user's home."""
    found = defaultdict(list)
    for base in dict.fromkeys([project, *project.parents, Path(os.path.expanduser("~"))]):
        for folder in _FOLDERS:
            with suppress(OSError):
                for skill in sorted((base / folder).iterdir()):
                    for name in _names(skill):
                        found[name].append(skill)
    return dict(found)


def is_local_skill_folder(path: Path) -> bool:
    """Whether `path` is, or is inside, a folder where agents look for skills, as written or through symlinks."""
    spellings = Path(os.path.abspath(path)), Path(os.path.realpath(path))
    return any(pair in _ENDINGS for spelled in spellings for pair in pairwise(map(str.lower, spelled.parts)))


def _names(folder: Path) -> set[str]:
    """Clients go by the folder's name or by the frontmatter's, so both count."""
    if not os.path.isfile(folder / SKILL_FILE):
        return set()
    with suppress(OSError, frontmatter.FrontmatterError), open(folder / SKILL_FILE, "rb") as stream:
        return {folder.name, str(frontmatter.parse(stream.read(LIMITS.skill_bytes)).get("name", folder.name))}
    return {folder.name}
