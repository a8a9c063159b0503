"""One skill folder's files, hashed and repaired. No body is kept: a file is its location and its digest."""

import os
import sys
from collections.abc import Sequence

import msgspec

from skillward.limits import LIMITS, MIB
from skillward.skill.entry import digest_of
from skillward.skill.findings import Finding
from skillward.skill.frontmatter import Fields
from skillward.skill.repair import BeyondRepair, Fault, locate, repair
from skillward.skill.uri import SKILL_FILE, UriError, check_path, decode_path
from skillward.sources.files.private import holds_private_key
from skillward.sources.files.tree import TooLarge, Tree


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
        """The bytes as served, or None if the file no longer has them."""
        try:
            data = tree.read(self.location, self.size + (self.patch[1] if self.patch else 0))[0]
        except (OSError, TooLarge):
            return None
        data = self.patch[0] + data[self.patch[1] :] if self.patch else data
        return data if digest_of(data) == self.digest else None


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
    """What has to be mended in the source for a strict scan to accept it."""

    @property
    def name(self) -> str:
        return str(self.fields["name"])


def as_unicode(path: str) -> str:
    """A path from the system as UTF-8, whatever the locale."""
    return path if path.isascii() else os.fsencode(path).decode(errors="surrogateescape")


def read_skill(
    tree: Tree, folder: str, listing: Sequence[tuple[str, str]], before: FoundSkill | None, *, strict: bool
) -> FoundSkill:
    """Read the paths and locations in `listing`, the skill's own file first. Unchanged files are not read again."""
    known = {
        file.location: file
        for file in (before.files if before else ())
        if file.stamp and file.stamp == tree.stamp(file.location)
    }
    if (
        before
        and before.skill_file == listing[0][0]
        and len(known) == len(listing)
        and before.files[0].location == listing[0][1]
        and [(file.path, file.location) for file in before.files[1:]] == listing[1:]
        and len(before.files) == len(listing)
    ):
        return before
    reader = _Reader(tree, folder, listing[0][0])
    try:
        return reader.read(listing, known, strict)
    except TooLarge:
        message = f"its files take over {LIMITS.skill_bytes // MIB} MiB"
        return reader.refuse("too-large", message, "remove or shrink its largest files")
    except BeyondRepair as error:
        if error.rule == "frontmatter-missing" and reader.skill_file != SKILL_FILE:  # A page about skills.
            return FoundSkill(folder, reader.skill_file, {}, (), ())
        return reader.refuse(error.rule, str(error), error.fix, error.line, error.column)
    except OSError as error:
        return reader.refuse("file-unreadable", f"it cannot be read ({error.strerror})", "check its permissions")
    except UriError as error:
        return reader.refuse("file-name", f"its folder's path {error}", "rename the folder")


class _Reader:
    def __init__(self, tree: Tree, folder: str, skill_file: str) -> None:
        self.tree, self.folder, self.skill_file = tree, folder, skill_file
        self.findings: list[Finding] = []

    def read(self, listing: Sequence[tuple[str, str]], known: dict[str, FoundFile], strict: bool) -> FoundSkill:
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
        data, fields, faults = repair(raw, folder := folder.rpartition("/")[2])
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
        if room < 0:
            raise TooLarge
        fields = {sys.intern(key): value for key, value in fields.items()}
        return FoundSkill(self.folder, self.skill_file, fields, tuple(files), tuple(self.findings), faults)

    def refuse(
        self, rule: str, message: str, fix: str, line: int | None = None, column: int | None = None
    ) -> FoundSkill:
        self._note(rule, self.skill_file, f"{message}; the skill is left out", fix, line, column)
        self.findings[-1] = msgspec.structs.replace(self.findings[-1], severity="error")
        return FoundSkill(self.folder, self.skill_file, {}, (), tuple(self.findings))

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
        else:
            if not holds_private_key(location[location.rfind("/") + 1 :], data):
                return FoundFile(served, location, self.tree.digest(data), len(data), stamp)
            self._note("secret-file", path, "left out: it holds a private key", "move it out of the skill")
        return None

    def _note(
        self, rule: str, path: str, message: str, fix: str, line: int | None = None, column: int | None = None
    ) -> None:
        file = self.tree.show(f"{self.folder}/{path}".lstrip("/"))
        self.findings.append(
            Finding(rule=rule, severity="warning", message=message, fix=fix, file=file, line=line, column=column)
        )


def _checked(path: str) -> str:
    """`path` as it is served. Raises `UriError` if no URI can name it."""
    # Without these signs a path is its own spelling, and `decode_path` passes an everyday one at once.
    return check_path(as_unicode(path)) if "%" in path or "?" in path or "#" in path else decode_path(as_unicode(path))


def _patch(raw: bytes, mended: bytes) -> tuple[bytes, int] | None:
    if mended is raw:
        return None
    body = len(raw) - raw.index(b"\n---")  # No repair reaches past the frontmatter.
    return (mended[:-body], len(raw) - body) if raw[-body:] == mended[-body:] else (mended, len(raw))
