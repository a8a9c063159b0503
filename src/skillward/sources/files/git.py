"""A git repository at one ref as a tree, through the `git` program.

Files are the blobs themselves, so no checkout setting or filter changes a digest.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import unquote

from skillward.limits import LIMITS, Limits
from skillward.programs import watchdog
from skillward.source import Source
from skillward.sources.files.disk import Kind
from skillward.sources.files.git_program import Git, GitFailed, without_credentials
from skillward.sources.files.spooled import Blob, Spool, SpooledTree
from skillward.sources.files.tree import Tree

_KINDS: dict[bytes, Kind] = {b"040000": "folder", b"120000": "link", b"160000": "submodule"}
_REMOTE = "skillward-source"
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
_NO_BLOBS = "--filter=blob:none"
# The order in which git looks up a short name.
_REF_FORMS = ("{}", "refs/{}", "refs/tags/{}", "refs/heads/{}", "refs/remotes/{}", "refs/remotes/{}/HEAD")


class GitTree(SpooledTree):
    def __init__(self, source: Source, commit: str, is_pinned: bool) -> None:
        """An empty tree. `fetch` fills one."""
        url = unquote(without_credentials(source.location)).rstrip("/").removesuffix(".git").rstrip("/")
        name = source.subdirectory.rpartition("/")[2] if source.subdirectory else re.split("[/:]", url)[-1]
        super().__init__(name, without_credentials(source.address), Spool(), source.subdirectory)
        self.commit, self._is_pinned = commit, is_pinned
        if source.subdirectory:
            cause = f"is outside the subdirectory {source.subdirectory}, and nothing else of the repository is read"
            self.outside = cause, "name a folder that holds both as the source, or copy the target in"

    @classmethod
    def fetch(cls, source: Source, known: Tree | None, checkpoint: Callable[[], None], limits: Limits) -> "GitTree":
        """The repository as it is now, which is `known` if the ref has not moved. Raises `ServerUnreachable`."""
        if isinstance(known, GitTree) and known._is_pinned:
            return known
        with _scratch(source, limits, checkpoint) as git:
            ref = source.ref or "HEAD"
            if isinstance(known, GitTree) and _advertised(git, source.location, ref) == known.commit:
                return known
            try:
                tree = cls._fetch_shallow(git, source, ref)
            except GitFailed as error:
                if not error.stderr:
                    raise
                tree = cls._fetch_plain(git, source, ref)
            return tree

    def origin(self, folder: str) -> str:
        return self.commit

    @classmethod
    def _fetch_shallow(cls, git: Git, source: Source, ref: str) -> "GitTree":
        """One commit, and of a subdirectory only its own blobs. Nothing is asked first, since this mostly works."""
        _start_repository(git, "shallow", source.location, sha256=False)
        # The `+` keeps git from reading a ref such as `+x` or `tag` as syntax.
        git.output(*_FETCH, "--depth=1", *[_NO_BLOBS] * bool(source.subdirectory), _REMOTE, f"+{ref}")
        commit, root = _look_up(git, "FETCH_HEAD", source.subdirectory)
        if source.subdirectory:  # Otherwise git would fetch them one at a time. It skips those that it has.
            lines = (line.split(maxsplit=3) for line in git.output("ls-tree", "-r", "-z", root).split(b"\0")[:-1])
            if blobs := b"".join({line[2] + b"\n" for line in lines if line[1] == b"blob"}):
                git.output("-c", "fetch.negotiationAlgorithm=noop", *_FETCH, _NO_BLOBS, "--stdin", _REMOTE, stdin=blobs)
        return cls(source, commit, is_pinned=ref.lower() == commit)._filled(git, root)

    @classmethod
    def _fetch_plain(cls, git: Git, source: Source, ref: str) -> "GitTree":
        """For abbreviated commits, SHA-256, and servers that make no shallow packs or give only what a ref names."""
        refs = _remote_refs(git, source.location)
        name = _full_name(refs, ref)
        if not name and not re.fullmatch("[0-9a-fA-F]{4,64}", ref):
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
        return cls(source, commit, is_pinned=not name)._filled(git, root)

    def _filled(self, git: Git, root: str) -> "GitTree":
        offsets: dict[bytes, int] = {}
        end = 0
        for line in git.output("ls-tree", "-r", "-t", "-l", "-z", root).split(b"\0")[:-1]:
            head, _, path = line.partition(b"\t")
            mode, kind, name, length = head.split()
            blob = None
            if kind == b"blob":
                if not length.isdigit():
                    raise GitFailed("it did not send every file")
                size = int(length)
                if name not in offsets and size <= LIMITS.skill_bytes:
                    offsets[name] = end + len(b"%b blob %d\n" % (name, size))
                    end = offsets[name] + size + 1
                blob = Blob(offsets.get(name, 0), size, mode == b"100755", int(name[:15], 16))
            self.add(os.fsdecode(path), _KINDS.get(mode, "file"), blob)
        if end > (most := git.limits.repository_bytes):
            raise GitFailed(f"its files take over {most:,} bytes")
        wanted = b"".join(name + b"\n" for name in offsets)
        git.run("cat-file", "--batch", "--buffer", into=self.spool.file, stdin=wanted, limit=most)
        return self


def ref_names(source: Source, limits: Limits, checkpoint: Callable[[], None]) -> set[str]:
    """The repository's branches and tags, by their short and their full names. Raises `ServerUnreachable`."""
    with _scratch(source, limits, checkpoint) as git:
        names = _remote_refs(git, source.location, options=("--heads", "--tags"))
    return {*names, *(name.split("/", 2)[-1] for name in names)}


@contextmanager
def _scratch(source: Source, limits: Limits, checkpoint: Callable[[], None]) -> Iterator[Git]:
    try:
        with tempfile.TemporaryDirectory(prefix="skillward-git-") as folder, watchdog(folder) as running:
            yield Git(folder, limits, checkpoint, running)
    except GitFailed as error:
        raise error.for_source(source.address) from None
    except OSError as error:
        raise GitFailed(str(error.strerror)).for_source(source.address) from None


def _start_repository(git: Git, name: str, url: str, *, sha256: bool) -> None:
    git.options = ()
    git.output("init", "--bare", "--template=", f"--object-format={'sha256' if sha256 else 'sha1'}", name)
    # The repository lives for a moment, so its objects stay in their pack and are not flushed to the disk.
    settings = (f"remote.{_REMOTE}.url={url}", "fetch.unpackLimit=1", "core.fsync=none", "fetch.writeCommitGraph=false")
    git.options = (f"--git-dir={name}", *(word for setting in settings for word in ("-c", setting)))


def _remote_refs(git: Git, url: str, *patterns: str, options: tuple[str, ...] = ()) -> dict[str, str]:
    lines = os.fsdecode(git.output("ls-remote", *options, "--", url, *patterns)).split("\n")[:-1]
    return {name: value for value, _, name in (line.partition("\t") for line in lines)}


def _full_name(refs: dict[str, str], ref: str) -> str | None:
    return next((name for form in _REF_FORMS if (name := form.format(ref)) in refs), None)


def _advertised(git: Git, url: str, ref: str) -> str | None:
    """The commit that `ref` names now."""
    refs = _remote_refs(git, url, ref, f"{ref}^{{}}")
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
