"""A git repository at one ref as a tree, through the `git` program.

Files are the blobs themselves, so no checkout setting or filter changes a digest. They are kept in one nameless
temporary file, which not even a killed process leaves behind.
"""

import errno
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable
from urllib.parse import unquote

from skillward.errors import UsageError
from skillward.limits import LIMITS, Limits
from skillward.sources.files.disk import Kind, ReadFailed, TooLarge
from skillward.sources.files.git_program import Git, GitFailed, watchdog, without_credentials
from skillward.sources.files.tree import Tree

_LINK_HOPS = 40  # What Linux follows.
_ADDRESS = re.compile(
    r"(?:https?|ssh|git)://(?:(?!-)[^/]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d+)?(?=/|$)"
    r"|file://[^/]*|(?:\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)|(?=/)"
)
_BAD_REF = re.compile(r"^$|^[-+]|[\s~^:?*\[\\]|\.\.|@\{")
_KINDS: dict[bytes, Kind] = {b"040000": "folder", b"120000": "link", b"160000": "submodule"}


def split_git_source(text: str) -> tuple[str, str | None]:
    """The URL and ref of `git+URL[@REF]`. The ref follows `.git@`, or else the last `@` of the URL's path."""
    source = text.removeprefix("git+")
    address = _ADDRESS.match(source)
    if not address or re.search(r"[\x00-\x1f\x7f]", source):
        raise UsageError("A git source is git+URL[@REF], with an https, http, ssh, git or file URL, or user@host:path.")
    path = source[address.end() :]
    found = re.fullmatch(r"(.*?\.git/?)@(.*)", path) or re.fullmatch(r"(.*[^/])@(.*)", path)
    if not found:
        return source, None
    if _BAD_REF.search(found[2]):
        raise UsageError("The git source's @REF must be a branch, a tag or a commit.")
    return address[0] + found[1], found[2]


class GitTree(Tree):
    root = ""

    def __init__(self, source: str) -> None:
        """An empty tree. `fetch` fills one."""
        self.shown = without_credentials(source)
        url = without_credentials(split_git_source(source)[0])
        self.name = re.split("[/:]", unquote(url).rstrip("/").removesuffix(".git").rstrip("/"))[-1]
        self.commit = ""
        self.advertised = b""
        self._folders: dict[str, dict[str, Kind]] = {"": {}}
        self._blobs: dict[str, tuple[int, int, int]] = {}
        """The offset, size and stamp at each location."""
        self._executable: set[str] = set()
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._seeking = threading.Lock()
        weakref.finalize(self, self._spool.close)

    @classmethod
    def fetch(
        cls,
        source: str,
        known: "GitTree | None" = None,
        checkpoint: Callable[[], None] = lambda: None,
        limits: Limits = LIMITS,
    ) -> "GitTree":
        """The repository as it is now, which is `known` if the ref has not moved. Raises `ServerUnreachable`."""
        url, ref = split_git_source(source)
        try:
            with tempfile.TemporaryDirectory(prefix="skillward-git-") as folder, watchdog(folder) as running:
                git = Git(folder, limits, checkpoint, running)
                ref = ref or "HEAD"
                advertised = git.output("ls-remote", "--", url, ref, f"{ref}^{{}}")
                # A commit is not advertised, and cannot move.
                if known and known.advertised == advertised and (not advertised or known.commit.encode() in advertised):
                    return known
                tree = cls(source)
                tree.advertised, tree.commit = advertised, _fetch_commit(git, url, ref, advertised)
                tree._unpack(git)
                return tree
        except GitFailed as error:
            raise error.for_source(source) from None
        except OSError as error:
            raise GitFailed(str(error.strerror)).for_source(source) from None

    def _unpack(self, git: Git) -> None:
        offsets: dict[bytes, int] = {}
        end = 0
        for line in git.output("ls-tree", "-r", "-t", "-l", "-z", self.commit).split(b"\0")[:-1]:
            head, _, path = line.partition(b"\t")
            mode, _, blob, length = head.split()
            location, kind = "/" + os.fsdecode(path), _KINDS.get(mode, "file")
            folder, _, name = location.rpartition("/")
            self._folders.setdefault(folder, {})[name] = kind
            if mode == b"100755":
                self._executable.add(location)
            if length.isdigit():
                size = int(length)
                if blob not in offsets and size <= LIMITS.skill_bytes:
                    offsets[blob] = end + len(b"%b blob %d\n" % (blob, size))
                    end = offsets[blob] + size + 1
                self._blobs[location] = offsets.get(blob, 0), size, int(blob[:15], 16)
        if end > (most := git.limits.repository_bytes):
            raise GitFailed(f"its files take over {most:,} bytes")
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(blob + b"\n" for blob in offsets)
            wanted.seek(0)
            git.run("cat-file", "--batch", "--buffer", into=self._spool, stdin=wanted, limit=most)

    def entries(self, folder: str) -> dict[str, Kind]:
        return self._folders.get(folder, {})

    def kind(self, location: str) -> Kind | None:
        folder, _, name = location.rpartition("/")
        return self.entries(folder).get(name) if location else "folder"

    def target(self, link: str) -> str:
        at, rest, hops = "", link.split("/")[::-1], 0
        while rest:
            name = rest.pop()
            if name == "..":
                if not at:
                    return ".."
                at = at.rpartition("/")[0]
            elif self.kind(step := f"{at}/{name}") == "link":
                if (hops := hops + 1) > _LINK_HOPS or self._blobs[step][1] > LIMITS.uri_chars:
                    return step
                if (text := os.fsdecode(self.read(step)[0])).startswith("/"):
                    return ".."
                rest += text.split("/")[::-1]
            elif name not in ("", "."):
                at = step
        return at

    def read(self, location: str, limit: int = LIMITS.skill_bytes) -> tuple[bytes, int]:
        if location not in self._blobs:
            raise OSError(errno.ENOENT, "No such file")
        offset, size, stamp = self._blobs[location]
        if size > limit:
            raise TooLarge
        try:
            with self._seeking:
                self._spool.seek(offset)
                return self._spool.read(size), stamp
        except OSError as error:
            raise ReadFailed.because_of(error) from None

    def stamp(self, location: str) -> int:
        return self._blobs[location][2] if location in self._blobs else 0

    def is_executable(self, location: str) -> bool:
        return location in self._executable

    def origin(self, folder: str) -> str:
        return self.commit


def _fetch_commit(git: Git, url: str, ref: str, advertised: bytes) -> str:
    is_commit = not advertised and re.fullmatch("[0-9a-fA-F]{4,64}", ref)
    if not advertised and not is_commit:
        raise GitFailed(f"it has no branch or tag {ref!r}")
    sha256 = len(advertised.partition(b"\t")[0] or ref) == 64
    git.output("init", "--bare", "--template=", *["--object-format=sha256"] * sha256)
    fetch = ("--git-dir=.", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    try:
        git.output(*fetch, "--depth=1", "--", url, ref)
        ref = "FETCH_HEAD"
    except GitFailed:
        if not is_commit:
            raise
        # An abbreviated commit, or a server that gives out only what a ref names.
        git.output(*fetch, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
    git.options = ("--git-dir=.",)
    return git.output("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()
