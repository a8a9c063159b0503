"""One skill folder's files, hashed and repaired. No body is kept: a file is its location and its digest."""

import os
import sys
from typing import NamedTuple

import msgspec

from skillward.limits import LIMITS, MIB
from skillward.skill.entry import digest_of
from skillward.skill.findings import Finding, Severity
from skillward.skill.frontmatter import Fields, split
from skillward.skill.invocation import CODEX_FILES, codex_forbids_models
from skillward.skill.repair import BeyondRepair, Fault, locate, name_for, repair, replaced_name
from skillward.skill.uri import SKILL_FILE, UriError, check_path, decode_path
from skillward.sources.files.disk import ReadFailed, TooLarge
from skillward.sources.files.lfs import is_lfs_pointer
from skillward.sources.files.private import holds_private_key
from skillward.sources.files.tree import Tree

_LFS_FIX = "commit the file without LFS, or name a checkout in which `git lfs pull` has run as the source"
_LEFT_OUT = ("file-name", "file-unreadable")  # Notes on files that a skill lacks, and that may be gone by now.
_TOLERATED = {"allowed-tools-type", "compatibility-type", "compatibility-length", "metadata-type", "metadata-value"}


class FoundFile(msgspec.Struct, frozen=True, gc=False):
    path: str
    """In the skill, as served."""
    location: str
    """In the tree."""
    digest: str
    size: int
    stamp: int
    patch: tuple[bytes, int] | None = None
    """The repaired start of the file, and how many of its own bytes that replaces."""

    def read(self, tree: Tree) -> bytes | None:
        """The bytes as served, or None if the file no longer has them. Raises `ReadFailed` if we cannot tell."""
        try:
            data = tree.read(self.location, self.size + (self.patch[1] if self.patch else 0))[0]
        except PermissionError as error:
            raise ReadFailed.because_of(error) from None
        except (OSError, TooLarge):
            return None
        return self.as_served(data)

    def as_served(self, data: bytes) -> bytes | None:
        """The file's own bytes with any repair. None if they are not those that were scanned."""
        data = self.patch[0] + data[self.patch[1] :] if self.patch else data
        return data if digest_of(data) == self.digest else None


class SkillFolder(NamedTuple):
    """What a walk found in a skill's folder."""

    path: str
    linked_to: str | None
    listing: list[tuple[str, str]]
    """The path in the skill and the location of each file, with the skill's own file first."""
    left_out: tuple[str, ...]


class FoundSkill(msgspec.Struct, frozen=True, gc=False):
    folder: str
    """Relative to the root, and empty for the root itself."""
    skill_file: str
    """The name of its `SKILL.md` in the tree."""
    fields: Fields
    files: tuple[FoundFile, ...]
    """`SKILL.md` first. Empty if the skill is left out."""
    findings: tuple[Finding, ...]
    faults: tuple[Fault, ...] = ()
    """What has to be repaired in the source for a strict scan to accept it."""
    linked_to: str | None = None
    """The location of its folder, if the path to it leads through a symlink."""
    left_out: tuple[str, ...] = ()
    """The files and folders that git ignores or that hold a secret, by their path in the skill."""
    unreadable: tuple[str, ...] = ()
    """The files that we may not read, by their path from the root."""
    lfs_problem: str = ""
    """Which file is a git LFS pointer, if one is. Such a skill has its URI, but is not served."""
    author_head: str | None = None
    """The author's text before the body, if the only repairs are those that coding agents do not need."""
    author_digest: str | None = None
    """The digest of the author's `SKILL.md`, if it was repaired."""
    author_name: str | None = None
    """The name as its author wrote it, if that had to be replaced."""
    manual: bool = False
    """Whether its file for Codex lets only a person start it."""

    @property
    def name(self) -> str:
        return str(self.fields["name"])


def as_unicode(path: str) -> str:
    """A path from the system as UTF-8, whatever the locale."""
    return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")


def read_skill(tree: Tree, folder: SkillFolder, before: FoundSkill | None, *, strict: bool) -> FoundSkill:
    """Files that have not changed since `before` are not read again."""
    listing = folder.listing
    known = {
        file.location: file
        for file in (before.files if before and not before.lfs_problem else ())
        if file.stamp and file.stamp == tree.stamp(file.location)
    }
    if (
        before
        and before.skill_file == listing[0][0]
        and len(known) == len(listing)
        and before.files[0].location == listing[0][1]
        and [(file.path, file.location) for file in before.files[1:]] == listing[1:]
        and len(before.files) == len(listing)
        and not any(found.rule in _LEFT_OUT for found in before.findings)
        and (before.linked_to, before.left_out) == (folder.linked_to, folder.left_out)
    ):
        return before
    reader = _Reader(tree, folder)
    try:
        return reader.read(known, strict)
    except TooLarge:
        message = f"its files take over {LIMITS.skill_bytes // MIB} MiB"
        return reader.refuse("too-large", message, "remove or shrink its largest files")
    except BeyondRepair as error:
        if error.rule == "frontmatter-missing" and reader.skill_file != SKILL_FILE:  # A page about skills.
            return FoundSkill(folder.path, reader.skill_file, {}, (), (), linked_to=folder.linked_to)
        return reader.refuse(error.rule, str(error), error.fix, error.line, error.column)
    except OSError as error:
        reader.unreadable.append(reader.from_root(reader.skill_file))
        return reader.refuse("file-unreadable", f"it cannot be read ({error.strerror})", "check its permissions")
    except UriError as error:
        return reader.refuse("file-name", f"its folder's path {error}", "rename the folder")


class _Reader:
    def __init__(self, tree: Tree, found: SkillFolder) -> None:
        self.tree, self.found, self.folder, self.skill_file = tree, found, found.path, found.listing[0][0]
        self.findings: list[Finding] = []
        self.unreadable: list[str] = []
        self._secrets: list[str] = []
        self._lfs_problem = ""
        self._author_head: str | None = None
        self._author_digest: str | None = None
        self._author_name: str | None = None
        self._manual = False

    def read(self, known: dict[str, FoundFile], strict: bool) -> FoundSkill:
        listing = self.found.listing
        if len(listing) > LIMITS.skill_files:
            message = f"it has {len(listing):,} files, and the limit is {LIMITS.skill_files}"
            return self.refuse("too-many-files", message, "remove files, or list them in .gitignore")
        folder = _checked(self.folder) if self.folder else as_unicode(self.tree.name)
        location = listing[0][1]
        raw, stamp = self.tree.read(location)
        if holds_private_key(SKILL_FILE, raw):
            return self.refuse(
                "secret-file", "it holds a private key", "remove the key, and replace it where it is used"
            )
        folder = folder.rpartition("/")[2]
        if self.skill_file == SKILL_FILE and is_lfs_pointer(raw):  # Only the folder can tell its name.
            self._note_pointer(SKILL_FILE)
            pointer = FoundFile(SKILL_FILE, location, self.tree.digest(raw), len(raw), stamp)
            return self._skill({"name": name_for(folder), "description": "Unknown."}, (pointer,))
        data, fields, faults = repair(raw, folder)
        if faults:
            self._author_digest, self._author_name = self.tree.digest(raw), replaced_name(raw, fields)
        if faults and all(fault.rule in _TOLERATED for fault in faults):
            self._author_head = "".join(split(raw.decode())._replace(body=""))
        if self.skill_file != SKILL_FILE:
            message, fix = f"the file is named {self.skill_file}", f"rename it to {SKILL_FILE}"
            faults += (Fault("skill-file-case", message, fix, 1, 1, f"served as {SKILL_FILE}"),)
        if fields["name"] != folder:
            faults += self._misplaced(raw, fields["name"], folder)
        if strict and faults:
            for fault in faults:
                left_out = self.refuse(fault.rule, fault.message, fault.fix, fault.line, fault.column)
            return left_out
        for rule, message, fix, line, column, remedy in faults:
            self._note(rule, self.skill_file, f"{message}; repaired in the served copy: {remedy}", fix, line, column)
        files = [FoundFile(SKILL_FILE, location, self.tree.digest(data), len(data), stamp, _patch(raw, data))]
        room = LIMITS.skill_bytes - len(data)
        for path, location in listing[1:]:
            if file := self._file(path, location, known.get(location), room):
                files.append(file)
                room -= file.size
                if path in CODEX_FILES:
                    self._manual |= codex_forbids_models(file.read(self.tree) or b"")
        if room < 0:
            raise TooLarge
        fields = {sys.intern(key): value for key, value in fields.items()}
        return self._skill(fields, tuple(files), faults)

    def refuse(
        self, rule: str, message: str, fix: str, line: int | None = None, column: int | None = None
    ) -> FoundSkill:
        self._note(rule, self.skill_file, f"{message}; the skill is left out", fix, line, column, "error")
        return self._skill({}, ())

    def from_root(self, path: str) -> str:
        return f"{self.folder}/{path}".lstrip("/")

    def _skill(self, fields: Fields, files: tuple[FoundFile, ...], faults: tuple[Fault, ...] = ()) -> FoundSkill:
        return FoundSkill(
            self.folder,
            self.skill_file,
            fields,
            files,
            tuple(self.findings),
            faults,
            self.found.linked_to,
            (*self.found.left_out, *self._secrets),
            tuple(self.unreadable),
            self._lfs_problem,
            self._author_head,
            self._author_digest,
            self._author_name,
            self._manual,
        )

    def _misplaced(self, raw: bytes, name: str, folder: str) -> tuple[Fault, ...]:
        rule, message = "name-folder-mismatch", f"the name is {name!r}, but the folder is {folder!r}"
        fix, place = f"rename the folder to {name!r}", locate(raw, "name")
        if self.folder:
            return (Fault(rule, message, fix, *place, "its URI is built from the name"),)
        if self.tree.root:  # A root's own name is no part of any URI, and a repository has no folder at all.
            self._note(rule, self.skill_file, message, fix, *place)
        return ()

    def _file(self, path: str, location: str, known: FoundFile | None, room: int) -> FoundFile | None:
        try:
            served = sys.intern(_checked(path))
            if known and not known.patch:
                return FoundFile(served, location, known.digest, known.size, known.stamp)
            data, stamp = self.tree.read(location, room)
        except UriError:
            message = "left out: its name is not UTF-8, or has a backslash, a control character or only dots"
            self._note("file-name", path, message, "rename it")
        except FileNotFoundError:  # Removed since its folder was listed.
            pass
        except OSError as error:
            self._note("file-unreadable", path, f"left out: {error.strerror}", "check its permissions")
            self.unreadable.append(self.from_root(path))
        else:
            if is_lfs_pointer(data):
                self._note_pointer(path)
            if not holds_private_key(location[location.rfind("/") + 1 :], data):
                return FoundFile(served, location, self.tree.digest(data), len(data), stamp)
            self._note("secret-file", path, "left out: it holds a private key", "move it out of the skill")
            self._secrets.append(path)
        return None

    def _note_pointer(self, path: str) -> None:
        cause = "is a git LFS pointer in place of the real file"
        self._lfs_problem = self._lfs_problem or f"{as_unicode(path)} {cause}; {_LFS_FIX}"
        self._note("lfs-pointer", path, f"it {cause}; the skill is left out", _LFS_FIX, severity="error")

    def _note(
        self,
        rule: str,
        path: str,
        message: str,
        fix: str,
        line: int | None = None,
        column: int | None = None,
        severity: Severity = "warning",
    ) -> None:
        file = self.tree.show(self.from_root(path))
        self.findings.append(
            Finding(rule=rule, severity=severity, message=message, fix=fix, file=file, line=line, column=column)
        )


def _checked(path: str) -> str:
    """`path` as it is served. Raises `UriError` if no URI can name it."""
    # Without these signs a path is its own spelling, and `decode_path` passes an everyday one at once.
    return check_path(as_unicode(path)) if "%" in path or "?" in path or "#" in path else decode_path(as_unicode(path))


def _patch(raw: bytes, repaired: bytes) -> tuple[bytes, int] | None:
    if repaired is raw:
        return None
    body = len(raw) - raw.index(b"\n---")  # No repair reaches past the frontmatter.
    return (repaired[:-body], len(raw) - body) if raw[-body:] == repaired[-body:] else (repaired, len(raw))
