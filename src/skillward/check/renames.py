"""The changes of `--rename`: names of skills, of their folders and of `skill.md`, which others may depend on."""

import os
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from skillward.check.fixable import Fixable
from skillward.check.respell import respell
from skillward.skill import frontmatter
from skillward.skill.repair import quote_prose, slug
from skillward.skill.rules import NAME_CHARS, is_name
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.scan import Scan
from skillward.sources.files.skill_files import FoundSkill
from skillward.system import is_taken

RENAMED = ("name-illegal", "name-folder-mismatch", "skill-file-case")
"""The rules that a rename can meet."""


class Rename(NamedTuple):
    skill: FoundSkill
    rule: str
    location: str
    """Of the file or folder that gets another name, or else of the `SKILL.md` whose `name` changes."""
    old: str
    new: str
    moves: bool
    obstacle: str = ""


def wanted_renames(scan: Scan, fixable: Fixable) -> Iterator[Rename]:
    """Each skill's one rename, the deepest first. A name is only ever one that the author wrote, in legal spelling."""
    skills = [skill for skill in reversed(scan.skills) if any(fault.rule in RENAMED for fault in skill.faults)]
    taken = {skill.name for skill in scan.skills if all(fault.rule != "name-illegal" for fault in skill.faults)}
    claimed: set[str] = set()
    for skill in skills:
        if not (rename := _wanted(scan, skill, fixable.location(skill))):
            continue
        if rename.rule == "name-illegal" and not _takes_name(scan, rename):
            rename = rename._replace(obstacle=rename.obstacle or "its frontmatter has to be corrected first")
        new = f"{posixpath.dirname(rename.location)}/{rename.new}"
        if rename.obstacle:
            yield rename
            continue
        if rename.moves and (new in claimed or is_taken(rename.location, new)):
            rename = rename._replace(obstacle=f"{rename.new} is taken")
        elif rename.rule == "name-illegal" and rename.new in taken:
            rename = rename._replace(obstacle=f"another skill is named {rename.new}")
        else:
            claimed.add(new)
            taken.add(rename.new)
        yield rename._replace(obstacle=rename.obstacle or fixable.seal(skill.files[0].location))


def _takes_name(scan: Scan, rename: Rename) -> bool:
    data = scan.tree.read(rename.skill.files[0].location)[0]
    return "name-illegal" in respell(data, rename.new, ["name-illegal", "yaml-unquoted"]).rules


def _wanted(scan: Scan, skill: FoundSkill, folder: str) -> Rename | None:
    own, file = posixpath.basename(folder), skill.files[0].location
    written = quote_prose(frontmatter.split(frontmatter.decode(scan.tree.read(file)[0])).yaml)[1].get("name")
    if skill.skill_file != SKILL_FILE:
        obstacle = "" if written == own else "its name is not its folder's either, so it may be a page and no skill"
        location = f"{folder}/{skill.skill_file}"
        obstacle = obstacle if location == file else "it is a symlink"
        return Rename(skill, "skill-file-case", location, skill.skill_file, SKILL_FILE, True, obstacle)
    if not isinstance(written, str) or not written.strip():
        return None
    if is_name(written):
        return Rename(skill, "name-folder-mismatch", folder, own, written, True)
    if file != f"{folder}/{SKILL_FILE}":
        return Rename(skill, "name-illegal", file, written, own, False, "a symlink makes it another folder's skill")
    if is_name(own) and not os.path.lexists(f"{folder}/.git"):
        return Rename(skill, "name-illegal", file, written, own, False)
    if not skill.folder:
        return None
    is_whole = written.isascii() and len(written) <= NAME_CHARS and slug(written)
    obstacle = "" if is_whole else "neither it nor its name has a legal spelling; choose a name"
    return Rename(skill, "name-illegal", folder, own, slug(written), True, obstacle)
