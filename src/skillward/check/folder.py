"""Check any source but an MCP server, through the scan that `serve` makes of it. Nothing here imports the SDK."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from skillward.check.content import Signs, budget_findings, collision_findings, file_findings, sift
from skillward.check.rules import finding
from skillward.check.signatures import folder_signatures
from skillward.limits import LIMITS
from skillward.skill import frontmatter, rules
from skillward.skill.findings import Finding
from skillward.skill.repair import locate
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.disk import TooLarge
from skillward.sources.files.fetching import fetch_tree
from skillward.sources.files.placement import place
from skillward.sources.files.scan import Scan, existing_folder, scan_tree
from skillward.sources.files.scans import Published, folder_or_fetched
from skillward.sources.files.skill_files import FoundSkill
from skillward.sources.files.tree import DiskTree
from skillward.sources.files.walk import ancestors

Progress = Callable[[int, int | None], None]
"""Told how much is done, and of how much if that is known."""

_NO_DIGEST = "sha256:" + "0" * 64


class Checked(NamedTuple):
    findings: list[Finding]
    skills: int
    files: int


class _SiftedTree(DiskTree):
    """Sifts the files as the scan reads them, so that only those with a sign are read again.

    No finding depends on a digest, so none is made, and `Scan.read` gives nothing from this tree.
    """

    def __init__(self, folder: str, *, shown: str) -> None:
        super().__init__(folder, shown=shown)
        self.signs: dict[str, Signs] = {}

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        content = super().read(location, limit)
        self.signs[location] = sift(content[0])
        return content

    def digest(self, data: bytes) -> str:
        return _NO_DIGEST


def scan_source(
    source: Published, progress: Progress = lambda done, total: None, disk: type[DiskTree] = DiskTree
) -> Scan:
    folders = count()

    def checkpoint() -> None:
        progress(next(folders), None)

    source = folder_or_fetched(source)
    if isinstance(source, str):
        return scan_tree(disk(existing_folder(source), shown=source), checkpoint=checkpoint)
    return scan_tree(fetch_tree(source, None, checkpoint), checkpoint=checkpoint)


def check_folder(
    source: Published, progress: Progress = lambda done, total: None, roots: Sequence[str] = ()
) -> Checked:
    scan = scan_source(source, progress, _SiftedTree)
    tree = scan.tree
    shown = {folder: tree.show(f"{folder}/{skill.skill_file}".lstrip("/")) for folder, skill in scan.found.items()}
    found = list(_format_findings(scan, shown))
    # A file of a nested skill, or one behind a symlink, is looked at once: with the innermost skill that has it.
    seen: set[str] = set()
    sifted = tree.signs if isinstance(tree, _SiftedTree) else {}
    for number, skill in enumerate(reversed(scan.skills)):
        progress(number, len(scan.skills))
        paths = {file.path for file in skill.files}
        for file in skill.files:
            is_new = file.location not in seen or file.path == SKILL_FILE
            seen.add(file.location)
            signs = sifted.get(file.location)
            if is_new and (signs is None or any(signs) or not file.path.isascii()):
                at = shown[skill.folder] if file is skill.files[0] else _show(scan, skill, file.path)
                with suppress(OSError, TooLarge):  # Changed since the scan, which has read it.
                    found += file_findings(file.path, tree.read(file.location)[0], paths, at, signs)
    moved = {known.file for known in found if known.rule == "name-collision"}
    namesakes = collision_findings((s.name, shown[s.folder], shown[s.folder], None) for s in scan.skills)
    found += [known for known in namesakes if known.file not in moved]
    found += folder_signatures(scan, shown, roots)
    found.sort(key=lambda known: (known.file, known.line or 0, known.column or 0, known.rule))
    found += budget_findings([(skill.name, skill.fields["description"]) for skill in scan.skills], tree.show(""))
    skills = sum(1 for skill in scan.found.values() if skill.files or skill.findings)
    skills += len(tree.unusable) + len(tree.unreadable)
    if not skills:
        found.append(finding("no-skills", f"there is no {SKILL_FILE} here", tree.show("")))
    return Checked(found, skills, len(seen))


def _show(scan: Scan, skill: FoundSkill, path: str) -> str:
    """A served path is Unicode, where a tree's own paths are as the system's locale reads them."""
    return scan.tree.show(f"{skill.folder}/{os.fsdecode(path.encode())}".lstrip("/"))


def _format_findings(scan: Scan, shown: dict[str, str]) -> Iterator[Finding]:
    """The publisher's findings, with the severities of `check`: a fault that `serve` repairs is still an error."""
    told: list[Finding] = []
    for folder, skill in scan.found.items():
        for fault in skill.faults:
            is_target = not folder and fault.rule == "name-folder-mismatch"  # Which --fix never renames.
            fix = fault.fix if is_target else f"{fault.fix}, or use --fix"
            told.append(
                finding(fault.rule, fault.message, shown[folder], line=fault.line, column=fault.column, fix=fix)
            )
        if skill.findings and not skill.files:
            told += _left_out(scan, skill, shown[folder])
    yield from told
    places = {(known.file, known.rule) for known in told}
    for known in (*scan.findings, *place([scan], (), (), {}).findings):
        if (known.file, known.rule) not in places and not _is_no_fault(scan, known, shown):
            yield finding(known.rule, known.message, known.file, line=known.line, column=known.column, fix=known.fix)


def _is_no_fault(scan: Scan, known: Finding, shown: dict[str, str]) -> bool:
    if known.rule == "name-folder-mismatch":  # Whoever clones a repository chooses the name of its folder.
        return known.file == shown.get("") and os.path.exists(f"{scan.tree.root}/.git")
    if known.rule == "version-control":
        return known.file == scan.tree.show(".git")
    if known.rule in ("git-ignored", "secret-file"):  # Such folders matter only inside a skill.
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
