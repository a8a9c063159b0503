"""A git repository at one ref as a tree, through the `git` program.

Files are the blobs themselves, so no checkout setting or filter changes a digest. They are kept in one nameless
temporary file, which not even a killed process leaves behind. Git never prompts, and no message holds a credential.
"""

import errno
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import IO
from urllib.parse import unquote

from skillward.errors import ServerUnreachable, UsageError
from skillward.limits import LIMITS, MIB
from skillward.sources.files.tree import Kind, TooLarge, Tree

_LINK_HOPS = 40  # What Linux follows.
_ADDRESS = re.compile(
    r"(?:https?|ssh|git)://(?:(?!-)[^/]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d+)?(?=/|$)"
    r"|file://[^/]*|(?:\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)|(?=/)"
)
_BAD_REF = re.compile(r"^$|^[-+]|[\s~^:?*\[\\]|\.\.|@\{")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")
_KINDS: dict[bytes, Kind] = {b"040000": "folder", b"120000": "link", b"160000": "submodule"}
_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "gc.auto=0", "maintenance.auto=false")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# Its input ends when we do, however we die.
_WATCHDOG = 'while read -r line; do git=$line; done; [ -z "$git" ] || kill -s KILL -- "-$git"; rm -rf -- "$1"'
# Set inside a git hook, where they would point our commands at the hook's repository.
_INHERITED = re.compile(r"GIT_(?:DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|QUARANTINE_PATH)")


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


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def tracked_paths(folder: str) -> frozenset[str]:
    """The files that git tracks below `folder`, and their folders. None, if git cannot say."""
    try:
        listing = _Git(folder or "/", folder).output("ls-files", "-z")
    except ServerUnreachable:
        return frozenset()
    paths: set[str] = set()
    for path in os.fsdecode(listing).split("\0"):
        while path and path not in paths:
            paths.add(path)
            path = path.rpartition("/")[0]
    return frozenset(paths)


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
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._seeking = threading.Lock()
        weakref.finalize(self, self._spool.close)

    @classmethod
    def fetch(
        cls, source: str, known: "GitTree | None" = None, checkpoint: Callable[[], None] = lambda: None
    ) -> "GitTree":
        """The repository as it is now, which is `known` if the ref has not moved. Raises `ServerUnreachable`."""
        url, ref = split_git_source(source)
        try:
            with tempfile.TemporaryDirectory(prefix="skillward-git-") as folder, _watchdog(folder) as running:
                git = _Git(folder, source, checkpoint, running)
                ref = ref or "HEAD"
                advertised = git.output("ls-remote", "--", url, ref, f"{ref}^{{}}")
                # A commit is not advertised, and cannot move.
                if known and known.advertised == advertised and (not advertised or known.commit.encode() in advertised):
                    return known
                tree = cls(source)
                tree.advertised, tree.commit = advertised, _fetch_commit(git, url, ref, advertised)
                tree._unpack(git)
                return tree
        except OSError as error:
            message = f"Could not fetch {without_credentials(source)}: {error.strerror}."
            raise ServerUnreachable(message, rule="source-unreachable") from None

    def _unpack(self, git: "_Git") -> None:
        offsets: dict[bytes, int] = {}
        end = 0
        for line in git.output("ls-tree", "-r", "-t", "-l", "-z", self.commit).split(b"\0")[:-1]:
            head, _, path = line.partition(b"\t")
            mode, _, blob, length = head.split()
            location, kind = "/" + os.fsdecode(path), _KINDS.get(mode, "file")
            folder, _, name = location.rpartition("/")
            self._folders.setdefault(folder, {})[name] = kind
            if length.isdigit():
                size = int(length)
                if blob not in offsets and size <= LIMITS.skill_bytes:
                    offsets[blob] = end + len(b"%b blob %d\n" % (blob, size))
                    end = offsets[blob] + size + 1
                self._blobs[location] = offsets.get(blob, 0), size, int(blob[:15], 16)
        if end > LIMITS.repository_bytes:
            raise git.failure(f"its files take over {LIMITS.repository_bytes // MIB:,} MiB")
        with tempfile.TemporaryFile() as wanted:
            wanted.writelines(blob + b"\n" for blob in offsets)
            wanted.seek(0)
            git.run("cat-file", "--batch", "--buffer", into=self._spool, stdin=wanted, limit=LIMITS.repository_bytes)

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
        with self._seeking:
            self._spool.seek(offset)
            return self._spool.read(size), stamp

    def stamp(self, location: str) -> int:
        return self._blobs[location][2]


def _fetch_commit(git: "_Git", url: str, ref: str, advertised: bytes) -> str:
    is_commit = not advertised and re.fullmatch("[0-9a-fA-F]{4,64}", ref)
    if not advertised and not is_commit:
        raise git.failure(f"it has no branch or tag {ref!r}")
    sha256 = len(advertised.partition(b"\t")[0] or ref) == 64
    git.output("init", "--bare", "--template=", *["--object-format=sha256"] * sha256)
    fetch = ("--git-dir=.", "fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
    try:
        git.output(*fetch, "--depth=1", "--", url, ref)
        ref = "FETCH_HEAD"
    except ServerUnreachable:
        if not is_commit:
            raise
        # An abbreviated commit, or a server that gives out only what a ref names.
        git.output(*fetch, "--", url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
    git.options = ("--git-dir=.",)
    return git.output("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()


@contextmanager
def _watchdog(folder: str) -> Iterator[Callable[[int | None], object]]:
    """Should this process be killed, end the git that was last reported as running, and remove `folder`."""
    if sys.platform == "win32":
        yield lambda group: None
        return
    command = ["/bin/sh", "-c", _WATCHDOG, "sh", folder]
    with subprocess.Popen(command, 0, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True) as process:
        pipe = process.stdin
        assert pipe
        try:
            yield lambda group: pipe.write(f"{group or ''}\n".encode())
        finally:
            process.kill()


class _Git:
    """Runs git in one folder, with one time limit over all its commands."""

    def __init__(
        self,
        folder: str,
        source: str,
        checkpoint: Callable[[], None] = lambda: None,
        running: Callable[[int | None], object] = lambda group: None,
    ) -> None:
        self._folder, self._source, self._checkpoint, self._running = folder, source, checkpoint, running
        self._deadline = time.monotonic() + LIMITS.git_seconds
        self.options: tuple[str, ...] = ()

    def failure(self, cause: str, detail: str = "") -> ServerUnreachable:
        for secret in re.findall(r"://[^/:@]*:([^/]+)@", self._source):
            detail = detail.replace(secret, "…").replace(unquote(secret), "…")
        message = f"Could not fetch {without_credentials(self._source)}: {cause}."
        return ServerUnreachable(message, rule="source-unreachable", detail=without_credentials(detail))

    def output(self, *arguments: str) -> bytes:
        with tempfile.TemporaryFile() as into:
            self.run(*arguments, into=into)
            into.seek(0)
            return into.read()

    def run(
        self,
        *arguments: str,
        into: IO[bytes],
        stdin: IO[bytes] | None = None,
        limit: int = LIMITS.repository_paths_bytes,
    ) -> None:
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *self.options, *arguments]
        environment = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
        with tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=self._folder,
                    env=environment | _ENVIRONMENT,
                    stdin=stdin or DEVNULL,
                    stdout=into,
                    stderr=errors,
                    start_new_session=True,  # Without a terminal ssh cannot prompt, and its helpers end with it.
                )
            except OSError as error:
                raise self.failure(f"the git program did not start ({error.strerror}); install git") from None
            try:
                self._running(process.pid)
                while process.poll() is None:
                    self._checkpoint()
                    if time.monotonic() > self._deadline:
                        raise self.failure(f"git took over {LIMITS.git_seconds:g} s")
                    if sum(os.fstat(file.fileno()).st_size for file in (into, errors)) > limit:
                        raise self.failure(f"git wrote over {limit // MIB:,} MiB")
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
                    process.wait()
                self._running(None)
            if process.returncode:
                errors.seek(0)
                said = " ".join(errors.read(2000).decode(errors="replace").split())
                raise self.failure("git failed; check the URL, the ref and your access", said)
