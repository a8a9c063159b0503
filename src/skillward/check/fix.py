"""Plan what `--fix` changes in a folder. `transaction.py` carries it out.

By default nothing moves and no meaning changes. A rename is made only on request, and only if all that names the old
path is a Markdown link that can follow it.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from skillward.check.fixable import Fixable
from skillward.check.patch import patch_lines
from skillward.check.references import Naming, Reference, references, relinked, repository_of
from skillward.check.renames import Rename, wanted_renames
from skillward.check.respell import RESPELLED, respell
from skillward.check.transaction import Changes, Move, Rewrite
from skillward.phrases import counted
from skillward.sources.files.disk import TooLarge, real_path
from skillward.sources.files.scan import Scan
from skillward.sources.files.skill_files import FoundSkill
from skillward.sources.files.walk import ancestors

Wanted = Callable[[str, str], bool]
"""Whether a rule counts at a file, which is given as findings show it."""

_PLACES_SHOWN = 10
_UNSEEN = "The search cannot see a name that a program computes, or one in a binary or outside this checkout."


def outermost(targets: Iterable[str]) -> list[tuple[str, str]]:
    """The real path and the spelling of each target that no other holds, in an order that all processes share."""
    roots = {real_path(target): target for target in targets}
    return sorted((root, target) for root, target in roots.items() if roots.keys().isdisjoint(ancestors(root)))


class Plan:
    def __init__(self, scan: Scan, wanted: Wanted = lambda rule, file: True, *, rename: bool = False) -> None:
        self._scan, self._root, self._wanted, self._fixable = scan, scan.tree.root, wanted, Fixable(scan)
        self._rewrites: dict[str, Rewrite] = {}
        self._moves: list[Move] = []
        self.remarks: list[str] = []
        """What is left alone and why, and what else names each path. They are for before the change."""
        for skill in scan.skills:
            if skill.faults or "argument-hint" in skill.fields:
                with suppress(OSError, TooLarge):  # Changed since the scan. The check that follows tells how.
                    self._respell(skill)
        if rename:
            self._rename([r for r in wanted_renames(scan, self._fixable) if self._wants(r.rule, r.skill)])
        self.changes = Changes(self._root, list(self._rewrites.values()), self._moves)

    def preview(self) -> Iterator[str]:
        return patch_lines(self.changes)

    def summary(self) -> list[str]:
        show = self._scan.tree.show
        said = [f"repaired {show(rewrite.path)}" for rewrite in self.changes.rewrites]
        return said + [f"renamed {show(move.path)} to {show(move.new_path)}" for move in self._moves]

    def _wants(self, rule: str, skill: FoundSkill) -> bool:
        places = f"{self._root}/{skill.folder}/{skill.skill_file}".replace("//", "/"), skill.files[0].location
        return all(self._wanted(rule, self._show(place)) for place in places)

    def _show(self, location: str) -> str:
        path = location.removeprefix(f"{self._root}/")
        return location if path == location else self._scan.tree.show(path)

    def _respell(self, skill: FoundSkill) -> None:
        before, (after, met) = self._fixable.respelled(skill, [rule for rule in RESPELLED if self._wants(rule, skill)])
        location = skill.files[0].location
        if met and (seal := self._fixable.seal(location)):
            self.remarks.append(f"{self._show(location)} was left alone: {seal}")
        else:
            self._edit(location, before, after)

    def _rename(self, renames: list[Rename]) -> None:
        names = {r.location: Naming(r.old, r.new, r.moves) for r in renames if not r.obstacle}
        folders = {self._fixable.location(skill) for skill in self._scan.skills}
        edited = {location: rewrite.after for location, rewrite in self._rewrites.items()}
        naming = references(repository_of(self._root), names, folders, edited) if names else {}
        edits: dict[str, list[tuple[Reference, str]]] = {}
        named: list[Rename] = []
        for rename in renames:
            # A link to a `SKILL.md` does not depend on the name in it.
            places = [p for p in naming.get(rename.location, ()) if rename.moves or (p.line and not p.span)]
            stuck = [place for place in places if not self._can_follow(place, rename)]
            subject = self._show(rename.location) if rename.moves else f"the name in {self._show(rename.location)}"
            if rename.obstacle:
                self.remarks.append(f"{subject} was not renamed: {rename.obstacle}")
            elif stuck:
                advice = f"To call it {rename.new}, change by hand what names it, in {counted(len(stuck), 'place')}:"
                self.remarks += [f"{subject} was not renamed. {advice}", *self._listed(stuck)]
            else:
                links = f"{counted(len(places), 'link')} will follow:" if places else "no mention of it was found"
                self.remarks += [f"{subject} becomes {rename.new}; {links}", *self._listed(places)]
                for place in places:
                    edits.setdefault(place.location, []).append((place, rename.new))
                named += [rename] * (rename.rule == "name-illegal")
                self._moves += [Move(rename.location.removeprefix(f"{self._root}/"), rename.new)] * rename.moves
        if named or self._moves:
            self.remarks.append(_UNSEEN)
        for location, links_there in edits.items():
            before = self._scan.tree.read(location)[0]
            self._edit(location, before, relinked(edited.get(location, before), links_there))
        for rename in named:  # Last, since it moves what follows it in the file.
            location = rename.skill.files[0].location
            before = self._scan.tree.read(location)[0]
            current = self._rewrites[location].after if location in self._rewrites else before
            self._edit(location, before, respell(current, rename.new, ["name-illegal", "yaml-unquoted"]).data)

    def _edit(self, location: str, before: bytes, after: bytes) -> None:
        if after != before:
            self._rewrites[location] = Rewrite(location.removeprefix(f"{self._root}/"), before, after)

    def _can_follow(self, place: Reference, rename: Rename) -> bool:
        is_ours = place.location.startswith(f"{self._root}/") and self._wanted(rename.rule, self._show(place.location))
        return bool(place.span and is_ours and not self._fixable.seal(place.location))

    def _listed(self, places: list[Reference]) -> list[str]:
        said = [f"  {self._show(location)}{f':{line}' if line else ', a symlink'}" for location, line, _ in places]
        said = list(dict.fromkeys(said))
        return said[:_PLACES_SHOWN] + [f"  and {len(said) - _PLACES_SHOWN:,} more"] * (len(said) > _PLACES_SHOWN)
