"""What `--fix` may touch in a folder. `check` asks too, so that it offers `--fix` only where that would help."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache

from skillward.check.respell import Respelled, respell
from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.skill.rules import is_name
from skillward.skill.uri import SIGNATURE_FILE, SKILL_FILE
from skillward.sources.files.disk import TooLarge, read_file, real_path
from skillward.sources.files.scan import Scan
from skillward.sources.files.skill_files import FoundSkill
from skillward.sources.files.walk import ancestors

JOURNAL_FOLDER = ".skillward-fix"

_SIGNATURE = re.compile(r"[^/]*\.(?:sig|sigstore|sigstore\.json|asc|minisig|p7s)", re.IGNORECASE)
_INSTALLED = re.compile(r"(.*)/\.[\w-]+/skills/([^/]+)")
_LOCKFILES = ("skillward.lock", "skills-lock.json")


def unfinished_above(root: str) -> list[str]:
    """The folders around `root` in which a run of `--fix` was killed."""
    return [folder for folder in ancestors(root) if folder and os.path.lexists(f"{folder}/{JOURNAL_FOLDER}")]


def unfinished_within(scan: Scan) -> list[str]:
    """The same for the scanned folder and those in it, relative to it. A run changes only a folder with a skill."""
    folders = {"", *(up for folder in scan.found for up in (folder, *ancestors(folder)))}
    found = [folder for folder in sorted(folders) if os.access(f"{scan.tree.root}/{folder}/{JOURNAL_FOLDER}", os.F_OK)]
    return [f for f in found if not f or real_path(f"{scan.tree.root}/{f}") == f"{scan.tree.root}/{f}"]


class Fixable:
    def __init__(self, scan: Scan) -> None:
        self._scan, self._text = scan, cache(_text)
        self._sealed: dict[str, str] = {}
        """By the location of a folder or file, what vouches for its bytes."""
        for skill in scan.by_folder.values():
            if any(_SIGNATURE.fullmatch(file.path) for file in skill.files):
                places = [self.location(skill), *(file.location for file in skill.files)]
                self._sealed |= dict.fromkeys(places, "it is signed")

    def location(self, skill: FoundSkill) -> str:
        return skill.linked_to or f"{self._scan.tree.root}/{skill.folder}".removesuffix("/")

    def seal(self, location: str) -> str:
        """Why the bytes and the name at `location` must stay, if they must."""
        for place in (location, *ancestors(location)):
            if reason := self._sealed.get(place):
                return reason
            if os.path.isfile(f"{place}/{SIGNATURE_FILE}"):  # That of a skill which is left out, or holds the target.
                return "it is signed"
            if installed := _INSTALLED.fullmatch(place):
                for lockfile in _LOCKFILES:
                    if re.search(rf'["/]{re.escape(installed[2])}["/]', self._text(f"{installed[1]}/{lockfile}")):
                        return f"it is an installed copy, which {lockfile} records"
        index = self._text(f"{os.path.dirname(os.path.dirname(location))}/index.json")
        with suppress(OSError, TooLarge):
            if index and digest_of(read_file(location, LIMITS.skill_bytes)[0]) in index:
                return "index.json has its digest"
        return ""

    def respelled(self, skill: FoundSkill, rules: Collection[str]) -> tuple[bytes, Respelled]:
        """Its `SKILL.md` as it is and as it could be. Raises `OSError` or `TooLarge`."""
        location = skill.files[0].location
        data = self._scan.tree.read(location)[0]
        # A `skill.md` may be a page of a site, and a symlink may lead to a file of any kind.
        if not location.lower().endswith(".md") or skill.skill_file != SKILL_FILE:
            return data, Respelled(data)
        return data, respell(data, self._usual_name(skill), rules)

    def _usual_name(self, skill: FoundSkill) -> str | None:
        """That of its folder, unless whoever clones it or links to it chooses that."""
        folder, name = self.location(skill), os.path.basename(self.location(skill))
        is_own = skill.files[0].location == f"{folder}/{SKILL_FILE}" and not os.path.lexists(f"{folder}/.git")
        return name if is_own and is_name(name) else None


def _text(path: str) -> str:
    try:
        return read_file(real_path(path), LIMITS.document_bytes)[0].decode(errors="replace")
    except (OSError, TooLarge):
        return ""
