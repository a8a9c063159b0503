"""A git repository at one ref as a tree, through the `git` program.

Files are the blobs themselves, so no checkout setting or filter changes a digest.
"""

import os
import re
import shutil
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from skillward.limits import LIMITS, Limits
from skillward.programs import watchdog
from skillward.source import Source
from skillward.sources.files.disk import Kind
from skillward.sources.files.git_program import Git, GitFailed, without_credentials
from skillward.sources.files.leftovers import remove_abandoned, temporary_folder
from skillward.sources.files.spooled import Blob, Spool, SpooledTree
from skillward.sources.files.tree import Tree
from skillward.system import decode_names

READ_BLOBS = ("cat-file", "--batch", "--buffer")
PACKS = "objects/pack"

_UNSPOOLED = -1  # In place of an offset.
_KINDS: dict[bytes, Kind] = {b"040000": "folder", b"120000": "link", b"160000": "submodule"}
_REMOTE = "skillward-source"
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
_NO_BLOBS = "--filter=blob:none"
# The order in which git looks up a short name.
_REF_FORMS = ("{}", "refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}", "refs/remotes/{}/HEAD")


class Earlier(NamedTuple):
    """An earlier shallow fetch of the same source."""

    commit: str
    packs: Sequence[Path]
    """With their indexes."""


class GitTree(SpooledTree):
    """A file's stamp is its blob's whole id, so no two contents have the same."""

    def __init__(self, source: Source, commit: str, is_pinned: bool) -> None:
        """An empty tree. `fetch` fills one."""
        url = unquote(without_credentials(source.location)).rstrip("/").removesuffix(".git").rstrip("/")
        name = source.subdirectory.rpartition("/")[2] if source.subdirectory else re.split(r"[/:\\]", url)[-1]
        super().__init__(name, without_credentials(source.address), Spool(), source.subdirectory)
        self.commit, self.is_pinned = commit, is_pinned
        self.unspooled: Git | None = None
        """The repository, while it has files that the spool lacks."""
        if source.subdirectory:
            cause = f"is outside the subdirectory {source.subdirectory}, and nothing else of the repository is read"
            self.outside = cause, "name a folder that holds both as the source, or copy the target in"

    @classmethod
    def fetch(cls, source: Source, known: Tree | None, checkpoint: Callable[[], None], limits: Limits) -> "GitTree":
        """The repository as it is now, which is `known` if the ref has not moved. Raises `ServerUnreachable`."""
        if isinstance(known, GitTree) and known.is_pinned:
            return known
        with scratch(source, limits, checkpoint) as git:
            if isinstance(known, GitTree) and advertised(git, source) == known.commit:
                return known
            tree = cls.fetch_into(git, source)
            tree.spool_files()
            return tree

    @classmethod
    def fetch_into(cls, git: Git, source: Source, earlier: Earlier | None = None) -> "GitTree":
        """Fetch into a new repository in git's folder. No file is spooled yet. Raises `GitFailed`."""
        ref = source.ref or "HEAD"
        for onto in (earlier, None) if earlier else (None,):
            try:
                return cls._fetch_shallow(git, source, ref, onto)
            except GitFailed as error:
                if not error.stderr:
                    raise
        return cls._fetch_plain(git, source, ref)

    def spool_files(self, but: Container[str] = ()) -> None:
        """Copy the files out of the repository, `but` for those at some locations. Raises `GitFailed`."""
        if not (git := self.unspooled):
            return
        start = end = self.spool.file.seek(0, os.SEEK_END)
        offsets, spooled, digits = dict[int, int](), {}, len(self.commit)
        for location, (offset, size, executable, stamp) in self._blobs.items():
            if offset == _UNSPOOLED and location not in but:
                if stamp not in offsets:
                    offsets[stamp] = end + digits + len(f" blob {size}\n")
                    end = offsets[stamp] + size + 1
                spooled[location] = Blob(offsets[stamp], size, executable, stamp)
        if end > (most := git.limits.repository_bytes):
            raise GitFailed(f"its files take over {most:,} bytes")
        if end > start:
            git.run(*READ_BLOBS, into=self.spool.file, stdin=blob_ids(offsets, self.commit), limit=most)
        self._blobs |= spooled
        self.unspooled = git if but else None

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        if self.unspooled and (blob := self._blobs.get(location)) and blob.offset == _UNSPOOLED:
            self.spool_files()
        return super().read(location, limit)

    def locations(self) -> Iterable[str]:
        """Of every file and symlink."""
        return self._blobs

    def origin(self, folder: str) -> str:
        return self.commit

    @classmethod
    def _fetch_shallow(cls, git: Git, source: Source, ref: str, earlier: Earlier | None) -> "GitTree":
        """One commit, and of a subdirectory only its own blobs. Nothing is asked first, since this mostly works."""
        _start_repository(git, "later" if earlier else "shallow", source.location, sha256=False)
        if earlier:
            _start_from(git, earlier)
        # The `+` keeps git from reading a ref such as `+x` or `tag` as syntax.
        git.output(*_FETCH, "--depth=1", *[_NO_BLOBS] * bool(source.subdirectory), _REMOTE, f"+{ref}")
        commit, root = _look_up(git, "FETCH_HEAD", source.subdirectory)
        if source.subdirectory:  # Otherwise git would fetch them one at a time.
            objects = git.output("rev-list", "--objects", "--no-object-names", "--missing=print", root).splitlines(True)
            if blobs := b"".join(line[1:] for line in objects if line.startswith(b"?")):
                git.output("-c", "fetch.negotiationAlgorithm=noop", *_FETCH, _NO_BLOBS, "--stdin", _REMOTE, stdin=blobs)
        return cls(source, commit, is_pinned=ref.lower() == commit)._listed(git, root)

    @classmethod
    def _fetch_plain(cls, git: Git, source: Source, ref: str) -> "GitTree":
        """For abbreviated commits, SHA-256, and servers that make no shallow packs or give only what a ref names."""
        refs = _remote_refs(git, source.location)
        name = _full_name(refs, ref)
        if not name and not may_be_commit(ref):
            raise GitFailed(f"it has no branch or tag {ref!r}" if refs else "it is empty")
        _start_repository(git, "plain", source.location, sha256=any(len(each) == 64 for each in refs.values()))
        if name:
            try:
                git.output(*_FETCH, "--depth=1", _REMOTE, name)
            except GitFailed:
                git.output(*_FETCH, _REMOTE, name)
        else:
            _fetch_history(git, ref)
        commit, root = _look_up(git, "FETCH_HEAD" if name else ref, source.subdirectory)
        return cls(source, commit, is_pinned=not name)._listed(git, root)

    def _listed(self, git: Git, root: str) -> "GitTree":
        sizes: dict[bytes, int] = {}
        for line in git.output("ls-tree", "-r", "-t", "-l", "-z", root).split(b"\0")[:-1]:
            head, _, path = line.partition(b"\t")
            mode, kind, name, length = head.split()
            blob = None
            if kind == b"blob":
                if not length.isdigit():
                    raise GitFailed("it did not send every file")
                if fits := (size := int(length)) <= LIMITS.skill_bytes:
                    sizes[name] = size
                blob = Blob(_UNSPOOLED if fits else 0, size, mode == b"100755", int(name, 16))
            self.add(decode_names(path), _KINDS.get(mode, "file"), blob)
        if sum(sizes.values()) > (most := git.limits.repository_bytes):
            raise GitFailed(f"its files take over {most:,} bytes")
        self.unspooled = git
        return self


def may_be_commit(ref: str) -> bool:
    """Whether git would take `ref` for a commit, or for the start of one, if no branch or tag had that name."""
    return re.fullmatch("[0-9a-fA-F]{4,64}", ref) is not None


def blob_ids(stamps: Iterable[int], commit: str) -> bytes:
    """What to give `READ_BLOBS` for these files of a commit."""
    return "".join(f"{stamp:0{len(commit)}x}\n" for stamp in stamps).encode()


def ref_names(source: Source, limits: Limits, checkpoint: Callable[[], None]) -> set[str]:
    """The repository's branches and tags, by their short and their full names. Raises `ServerUnreachable`."""
    with scratch(source, limits, checkpoint) as git:
        names = _remote_refs(git, source.location, options=("--heads", "--tags"))
    return {*names, *(name.split("/", 2)[-1] for name in names)}


@contextmanager
def scratch(
    source: Source, limits: Limits, checkpoint: Callable[[], None], parent: Path | None = None
) -> Iterator[Git]:
    """Git in a new, private folder that goes at the end. A failure inside becomes `ServerUnreachable`."""
    try:
        with temporary_folder(parent) as folder, watchdog(folder) as running:
            remove_abandoned(Path(folder).parent, 2 * limits.git_seconds)
            yield Git(folder, limits, checkpoint, running)
    except GitFailed as error:
        raise error.for_source(source.address) from None
    except OSError as error:
        raise GitFailed(str(error.strerror)).for_source(source.address) from None


def _start_from(git: Git, earlier: Earlier) -> None:
    """Take in the objects of an earlier fetch, so that the server leaves them out. They are never written to."""
    try:
        for pack in earlier.packs:
            try:
                os.link(pack, copy := git.repository / PACKS / pack.name)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(pack, copy)
        (git.repository / "shallow").write_bytes(f"{earlier.commit}\n".encode())
    except OSError as error:
        raise GitFailed("the earlier fetch is gone", str(error)) from None
    git.output("update-ref", "refs/earlier", earlier.commit)


def _start_repository(git: Git, name: str, url: str, *, sha256: bool) -> None:
    git.options = ()
    git.output("init", "--bare", "--template=", f"--object-format={'sha256' if sha256 else 'sha1'}", name)
    git.repository = Path(git.folder, name)
    # Objects stay in their pack. They are not flushed to the disk, since they can be fetched again.
    settings = (f"remote.{_REMOTE}.url={url}", "fetch.unpackLimit=1", "core.fsync=none", "fetch.writeCommitGraph=false")
    git.options = (f"--git-dir={name}", *(word for setting in settings for word in ("-c", setting)))


def _remote_refs(git: Git, url: str, *patterns: str, options: tuple[str, ...] = ()) -> dict[str, str]:
    lines = decode_names(git.output("ls-remote", *options, "--", url, *patterns)).split("\n")[:-1]
    return {name: value for value, _, name in (line.partition("\t") for line in lines)}


def _full_name(refs: dict[str, str], ref: str) -> str | None:
    return next((name for form in _REF_FORMS if (name := form.format(ref)) in refs), None)


def advertised(git: Git, source: Source) -> str | None:
    """The commit that the source's ref names now. None if it is no branch or tag."""
    ref = source.ref or "HEAD"
    refs = _remote_refs(git, source.location, ref, f"{ref}^{{}}")
    name = _full_name(refs, ref)
    return name and refs.get(f"{name}^{{}}", refs[name])


def _fetch_history(git: Git, commit: str) -> None:
    """Fetch refs until one leads to `commit`. Those of pull requests come last, since there may be very many."""
    for refs in (("refs/heads/*", "refs/tags/*"), ("refs/*",)):
        git.output(*_FETCH, _REMOTE, *(f"+{each}:refs/fetched/{each}" for each in refs))
        with suppress(GitFailed):
            git.output("rev-parse", "--verify", f"{commit}^{{commit}}")
            return
    raise GitFailed(f"it has no branch or tag {commit!r}, and not exactly one such commit")


def _look_up(git: Git, name: str, subdirectory: str | None) -> tuple[str, str]:
    """The commit of `name`, and the tree to read. The subdirectory may be a symlink within the repository."""
    asked = os.fsencode(f"{name}^{{commit}}\n{name}:{subdirectory or ''}\n")
    answers = git.output("cat-file", "--batch-check", "--follow-symlinks", stdin=asked)
    found = re.match(rb"(?P<commit>[0-9a-f]+) commit \d+\n(?:(?P<root>[0-9a-f]+) tree \d+\n)?", answers)
    if not found:
        raise GitFailed("that ref is not a commit")
    if not found["root"]:
        raise GitFailed(f"it has no folder {subdirectory!r} at that ref")
    return found["commit"].decode(), found["root"].decode()
