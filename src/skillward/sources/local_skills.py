"""The skills that agents find on this machine. Their names are read to report collisions."""

import os
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from skillward.limits import LIMITS
from skillward.skill import frontmatter
from skillward.skill.uri import SKILL_FILE
from skillward.sources.agents import AGENTS

# Some agents that Skillward does not install for have folders too.
_OTHERS = (
    ".agent/skills",
    ".copilot/skills",
    ".config/agents/skills",
    ".config/goose/skills",
    ".config/opencode/skills",
)
_FOLDERS = sorted({*_OTHERS, *(folder for agent in AGENTS.values() for folder in agent.project_folders())})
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
