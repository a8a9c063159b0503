"""Run the `git` program within limits. It never prompts, never outlives us, and no message holds a credential."""

import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL
from typing import IO
from urllib.parse import unquote

from skillward.errors import ServerUnreachable
from skillward.limits import Limits
from skillward.programs import TooMuchOutput, start, wait_within
from skillward.sources.files.disk import ReadFailed
from skillward.system import decode_names

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]*")
_SETTINGS = (
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.longpaths=true",
)
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
if sys.platform == "win32":  # There ssh has a hidden console, on which it would wait for an answer.
    _ENVIRONMENT |= {"SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS": "false"}
# Set inside a git hook, where they would point our commands at the hook's repository.
_INHERITED = re.compile(r"GIT_(?:DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|OBJECT_DIRECTORY|NAMESPACE|QUARANTINE_PATH)")


class GitFailed(Exception):
    def __init__(self, cause: str, stderr: str = "") -> None:
        self.cause, self.stderr = cause, stderr

    def for_source(self, source: str) -> ServerUnreachable:
        """The error for a failed fetch of `source`, without any credential in its URL."""
        detail = self.stderr
        for secret in re.findall(r"://[^/:@]*:([^/]+)@", source):
            detail = detail.replace(secret, "…").replace(unquote(secret), "…")
        advice = "; check the URL, the ref and your access" if self.stderr else ""
        message = f"Could not fetch {without_credentials(source)}: {self.cause}{advice}."
        return ServerUnreachable(message, rule="source-unreachable", detail=without_credentials(detail))


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def ask_git(folder: str, limits: Limits, *arguments: str) -> str:
    """What a command prints in a folder of a work tree. Raises `ReadFailed`."""
    git = Git(folder or "/", limits)
    git.environment["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # Git must find the repository that we found.
    git.environment.pop("GIT_CEILING_DIRECTORIES", None)
    try:
        return decode_names(git.output(*arguments))
    except GitFailed as error:
        raise ReadFailed(f"git has to say which files belong to them, but {error.cause}", error.stderr) from None
    except OSError as error:
        raise ReadFailed.because_of(error) from None


@contextmanager
def _as_file(data: bytes | None) -> Iterator[IO[bytes] | int]:
    if data is None:
        yield DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file


class Git:
    """Runs git in one folder, with one time limit over all its commands. Methods raise `GitFailed`."""

    def __init__(
        self,
        folder: str,
        limits: Limits,
        checkpoint: Callable[[], None] = lambda: None,
        running: Callable[[int | None], object] = lambda group: None,
    ) -> None:
        self.folder, self.limits, self._checkpoint, self._running = folder, limits, checkpoint, running
        self._deadline = time.monotonic() + limits.git_seconds
        self.repository = Path(folder)
        """Where the commands find their repository, which `options` have to tell them."""
        self.options: tuple[str, ...] = ()
        self.environment = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
        self.environment |= _ENVIRONMENT

    def output(self, *arguments: str, stdin: bytes | None = None) -> bytes:
        with tempfile.TemporaryFile() as into:
            self.run(*arguments, into=into, limit=self.limits.repository_paths_bytes, stdin=stdin)
            into.seek(0)
            return into.read()

    def run(self, *arguments: str, into: IO[bytes], limit: int, stdin: bytes | None = None) -> None:
        command = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *self.options, *arguments]
        with tempfile.TemporaryFile() as errors, _as_file(stdin) as given:
            try:
                process, group = start(
                    command, self.environment, cwd=self.folder, stdin=given, stdout=into, stderr=errors
                )
            except OSError as error:
                advice = "; install git" if isinstance(error, FileNotFoundError) else ""
                raise GitFailed(f"the git program did not start ({error.strerror}){advice}") from None
            try:
                self._running(process.pid)
                wait_within(process, (into, errors), limit, self._deadline, self._checkpoint)
            except TooMuchOutput:
                raise GitFailed(f"git wrote over {limit:,} bytes") from None
            except TimeoutError:
                raise GitFailed(f"git took over {self.limits.git_seconds:g} s") from None
            finally:
                if process.poll() is None:
                    group.end()
                    process.wait()
                self._running(None)
            if process.returncode:
                errors.seek(0)
                said = " ".join(errors.read(2000).decode(errors="replace").split())
                raise GitFailed("git failed", said)
