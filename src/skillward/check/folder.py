"""Check any source but an MCP server, through the scan that `serve` makes of it. Nothing here imports the SDK."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from skillward.check.clients import REFUSED_BY, skill_findings
from skillward.check.content import budget_findings, file_findings, may_name_paths
from skillward.check.fixable import JOURNAL_FOLDER, Fixable, unfinished_above, unfinished_within
from skillward.check.respell import RESPELLED
from skillward.check.rules import finding
from skillward.check.signatures import folder_signatures
from skillward.check.surroundings import TreeSurroundings
from skillward.limits import LIMITS
from skillward.skill import frontmatter, rules
from skillward.skill.findings import Finding
from skillward.skill.repair import locate, quote_prose
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.disk import TooLarge
from skillward.sources.files.fetching import fetch_tree
from skillward.sources.files.placement import placement_findings
from skillward.sources.files.scan import Scan, existing_folder, scan_tree
from skillward.sources.files.skill_files import FoundSkill
from skillward.sources.files.tree import DiskTree
from skillward.sources.files.walk import ancestors
from skillward.system import relative_path

if TYPE_CHECKING:
    from skillward.check.paths import SkillPaths
    from skillward.sources.files.scans import Published

Progress = Callable[[int, int | None], None]
"""Told how much is done, and of how much if that is known."""

_NAME_FAULTS = ("name-missing", "name-illegal")
_SKILLS_FOLDER = re.compile(r"(?:.*/)?skills/")
_SITE_FOLDERS = ("agent-skills", "skills")
_NO_DIGEST = "sha256:" + "0" * 64


class Checked(NamedTuple):
    findings: list[Finding]
    skills: int
    files: int
    origin: tuple[str, str] | None = None
    """For a source that was fetched: how the paths of its findings start, and that place's path within the source."""
    address: Callable[[str], str] | None = None
    """For a site: the web address of a finding's file."""


class _KeepingTree(DiskTree):
    """Keeps the files that the scan reads, while there is room, so that they are not read twice.

    No finding depends on a digest, so none is made, and `Scan.read` gives nothing from this tree.
    """

    def __init__(self, folder: str, *, shown: str) -> None:
        super().__init__(folder, shown=shown)
        self._kept: dict[str, tuple[bytes, int]] = {}
        self._room = LIMITS.body_cache_bytes

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        if (content := self._kept.get(location)) and len(content[0]) <= limit:
            return content
        content = super().read(location, limit)
        if len(content[0]) <= self._room:
            self._kept[location] = content
            self._room -= len(content[0])
        return content

    def digest(self, data: bytes) -> str:
        return _NO_DIGEST


def scan_source(
    source: "Published", progress: Progress = lambda done, total: None, disk: type[DiskTree] = DiskTree
) -> Scan:
    folders = count()

    def checkpoint() -> None:
        progress(next(folders), None)

    if not isinstance(source, str) or not os.path.isdir(source):
        from skillward.sources.files.scans import folder_or_fetched  # With all that fetching needs.

        source = folder_or_fetched(source)
    if isinstance(source, str):
        return scan_tree(disk(existing_folder(source), shown=source), checkpoint=checkpoint)
    return scan_tree(fetch_tree(source, None, checkpoint), checkpoint=checkpoint)


def check_folder(
    source: "Published", progress: Progress = lambda done, total: None, roots: Sequence[str] = ()
) -> Checked:
    scan = scan_source(source, progress, _KeepingTree)
    tree = scan.tree
    shown = {folder: tree.show(f"{folder}/{skill.skill_file}".lstrip("/")) for folder, skill in scan.found.items()}
    found = [*_format_findings(scan, shown), *_namesakes(scan, shown), *folder_signatures(scan, shown, roots)]
    # A file of a nested skill, or one behind a symlink, is looked at once: with the innermost skill that has it.
    seen: set[str] = set()
    around = TreeSurroundings(scan)
    for number, skill in enumerate(reversed(scan.skills)):
        progress(number, len(scan.skills))
        paths = _paths_of(skill, around) if len(skill.files) > 1 or around.plugin_name(skill.folder) else None
        for file in skill.files:
            if (is_own := file is skill.files[0]) or file.location not in seen:
                seen.add(file.location)
                at = shown[skill.folder] if is_own else _show(scan, skill, file.path)
                try:
                    data = tree.read(file.location)[0]
                except (OSError, TooLarge):  # Changed since the scan, which has read it.
                    continue
                paths = paths or (_paths_of(skill, around) if may_name_paths(data) else None)
                found += file_findings(file.path, data, paths, at)
                if is_own and not skill.lfs_problem:
                    found += skill_findings(_as_written(skill, data), data, at)
    found = [_with_clients(known) if known.rule in REFUSED_BY else known for known in found]
    if isinstance(tree, DiskTree):
        found = [*_with_offers(scan, shown, found), *_unfinished(scan), *_site_findings(scan)]
    found.sort(key=lambda known: (known.file, known.line or 0, known.column or 0, known.rule))
    found += budget_findings([(skill.name, skill.fields["description"]) for skill in scan.skills], tree.show(""))
    skills = sum(1 for skill in scan.found.values() if skill.files or skill.findings)
    skills += len(tree.unusable) + len(tree.unreadable)
    if not skills:
        found.append(finding("no-skills", f"there is no {SKILL_FILE} here", tree.show("")))
    subdirectory = "" if isinstance(source, str | os.PathLike) else source.subdirectory or ""
    origin = None if isinstance(tree, DiskTree) else (tree.show(""), subdirectory)
    return Checked(found, skills, len(seen), origin, getattr(tree, "address", None))


def _paths_of(skill: FoundSkill, around: TreeSurroundings) -> "SkillPaths":
    from skillward.check.paths import SkillPaths  # Its patterns are slow to compile.

    return SkillPaths(skill.folder, skill.name, {file.path for file in skill.files}, around)


def _as_written(skill: FoundSkill, data: bytes) -> frontmatter.Fields:
    """Clients read the author's frontmatter, and not the publisher's repair of it."""
    if skill.faults:
        with suppress(frontmatter.FrontmatterError):
            return quote_prose(frontmatter.split(frontmatter.decode(data)).yaml)[1]
    return skill.fields


def _with_clients(known: Finding) -> Finding:
    message = known.message.removesuffix("; the skill is left out")
    return replace(known, message=f"{message}; {REFUSED_BY[known.rule]}")


def _unfinished(scan: Scan) -> Iterator[Finding]:
    message = "only some files may be repaired"
    for folder in unfinished_within(scan):
        yield finding("fix-unfinished", message, scan.tree.show(f"{folder}/{JOURNAL_FOLDER}".lstrip("/")))
    for folder in map(relative_path, unfinished_above(scan.tree.root)):
        fix = f"run --fix on {folder!r}, which first undoes that run"
        yield finding("fix-unfinished", message, os.path.normpath(f"{folder}/{JOURNAL_FOLDER}"), fix=fix)


def _site_findings(scan: Scan) -> Iterator[Finding]:
    """For each site's index in the folder: at its top, one folder down, or where it has skills beside it."""
    root = scan.tree.root
    sites = {root, *(f"{root}/{f}/".rpartition("/.well-known/")[0] for f in ("", *scan.found))} - {""}
    with suppress(OSError), os.scandir(root) as entries:
        sites |= {
            entry.path for entry in entries if entry.name not in scan.found and entry.is_dir(follow_symlinks=False)
        }
    for location in sorted(f"{site}/.well-known/{form}/index.json" for site in sites for form in _SITE_FOLDERS):
        if location.startswith(f"{root}/") and os.path.isfile(location):
            from skillward.check.sites import index_findings

            yield from index_findings(location, scan.tree.show(location.removeprefix(f"{root}/")))


def _with_offers(scan: Scan, shown: dict[str, str], found: list[Finding]) -> list[Finding]:
    """`found`, with `--fix` named in each finding that it would settle."""
    if not (files := {known.file for known in found if known.rule in RESPELLED}):
        return found
    fixable, offers = Fixable(scan), set[tuple[str, str]]()
    for skill in scan.skills:
        if shown[skill.folder] in files and not fixable.seal(skill.files[0].location):
            with suppress(OSError, TooLarge):
                offers |= {(shown[skill.folder], rule) for rule in fixable.respelled(skill, RESPELLED)[1].rules}
    return [replace(k, fix=f"{k.fix}, or use --fix") if (k.file, k.rule) in offers else k for k in found]


def _namesakes(scan: Scan, shown: dict[str, str]) -> Iterator[Finding]:
    """Repositories keep a copy of a skill for each agent or plugin, so only a name twice in one of those is a fault."""
    named: dict[str, list[str]] = {}
    for skill in scan.skills:
        if not _has_made_up_name(skill):
            named.setdefault(skill.name, []).append(skill.folder)
    for name, folders in named.items():
        homes: dict[str, str] = {}
        for folder in folders if len(folders) > 1 else ():
            first = homes.setdefault(home[0] if (home := _SKILLS_FOLDER.match(folder)) else "", folder)
            rule, other = ("name-shared", folders[0]) if first == folder else ("name-collision", first)
            if other != folder:
                said = f"{name!r} is also the name of {other or '.':.200}, and npx skills lists only one"
                yield finding(rule, said, shown[folder])


def _has_made_up_name(skill: FoundSkill) -> bool:
    """What follows from a name that the publisher gave it is no fault of the author's."""
    return bool(skill.faults) and any(fault.rule in _NAME_FAULTS for fault in skill.faults)


def _show(scan: Scan, skill: FoundSkill, path: str) -> str:
    """A served path is Unicode, where a tree's own paths are as the system's locale reads them."""
    return scan.tree.show(f"{skill.folder}/{os.fsdecode(path.encode())}".lstrip("/"))


def _format_findings(scan: Scan, shown: dict[str, str]) -> Iterator[Finding]:
    """The publisher's findings, with the severities of `check`: a fault that `serve` repairs is still an error."""
    told: list[Finding] = []
    for folder, skill in scan.found.items():
        for rule, message, fix, line, column, _ in skill.faults:
            if rule == "name-folder-mismatch":
                if _has_made_up_name(skill):
                    continue
                fix = "change the name, or rename the folder; --diff --rename shows what else names it"
            elif rule == "name-illegal" and isinstance(scan.tree, DiskTree):
                fix += "; --diff --rename shows whether it can be renamed for you"
            told.append(finding(rule, message, shown[folder], line=line, column=column, fix=fix))
        if skill.findings and not skill.files:
            told += _left_out(scan, skill, shown[folder])
    yield from told
    places = {(known.file, known.rule) for known in told}
    places |= {(shown[f], "name-folder-mismatch") for f, skill in scan.found.items() if _has_made_up_name(skill)}
    for known in (*scan.findings, *placement_findings(scan)):
        if (known.file, known.rule) not in places and not _is_no_fault(scan, known, shown):
            yield finding(known.rule, known.message, known.file, line=known.line, column=known.column, fix=known.fix)


def _is_no_fault(scan: Scan, known: Finding, shown: dict[str, str]) -> bool:
    if known.rule == "name-folder-mismatch":  # Whoever clones a repository chooses the name of its folder.
        return known.file == shown.get("") and os.path.exists(f"{scan.tree.root}/.git")
    if known.rule == "name-collision":  # Of folders. `_namesakes` compares the names.
        return True
    if known.rule == "version-control":
        return known.file == scan.tree.show(".git")
    is_way_up = known.rule == "symlink-loop" and known.message.endswith("holds it")
    if is_way_up or known.rule in ("git-ignored", "secret-file"):  # Such folders matter only inside a skill.
        path = known.file.removeprefix(scan.tree.show("x")[:-1])
        return not any(folder in shown for folder in ancestors(path))
    return False


def _left_out(scan: Scan, skill: FoundSkill, file: str) -> Iterator[Finding]:
    """The publisher stops at the first fault that it cannot repair, but an author wants to see them all."""
    location = scan.tree.target(f"{scan.tree.root}/{skill.folder}/{skill.skill_file}".replace("//", "/"))
    try:
        data = scan.tree.read(location)[0]
        fields = frontmatter.parse(data)
    except (OSError, TooLarge):
        return
    except frontmatter.FrontmatterError:
        for known in skill.findings:
            fix = _unseen_cause(data) if known.line else known.fix
            yield finding(known.rule, known.message, known.file, line=known.line, column=known.column, fix=fix)
        return
    yield from skill_findings(fields, data, file)
    for rule, field, message, fix in rules.violations(fields):
        if all(rule != known.rule for known in skill.findings):
            line, column = locate(data, field)
            yield finding(rule, message, file, line=line, column=column, fix=fix)


def _unseen_cause(data: bytes) -> str:
    """The fix, where what stops the parser does not show in an editor."""
    head = data.partition(b"\n---")[0]
    if b"\r" in data and b"\n" not in data:
        return "its lines end in a bare CR; save it with LF or CRLF"
    if data.lstrip().startswith(b"---") and not data.startswith(b"---"):
        return "remove the blank space before the first '---'"
    if b"---" in head[:8] and (at := head.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        line = head.count(b"\n", 0, at) + 1
        return f"YAML does not take a no-break space for a space; replace each, starting on line {line}"
    return ""
