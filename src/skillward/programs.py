"""Run an outside program in a process group of its own, within limits on its time and its output.

On Windows the group is a job object. The system ends a job's processes when we end, so no watchdog is needed there.
"""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import IO, Any

from skillward.system import find_program

# This script acts when its input closes, which happens however our process ends.
_WATCHDOG = (
    'while read -r line; do group=$line; done; [ -z "$group" ] || kill -s KILL -- "-$group"; '
    '[ -z "$1" ] || rm -rf -- "$1"'
)


class TooMuchOutput(Exception):
    pass


class Group:
    """A program and every process that it starts. Start `words` with `options`, then call `adopt` at once.

    Methods raise `OSError`, as starting a program does.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.words = list(command)
        self.options: dict[str, Any] = {"env": dict(environment)}
        self._pid = 0
        self._job: Any = None
        if sys.platform == "win32":
            import win32process

            if not (program := find_program(command[0])):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), command[0])
            self.words[0] = os.path.abspath(program)
            if program.lower().endswith((".bat", ".cmd")):
                # cmd.exe expands a variable only once, so a `%` in the line stays what it is.
                self.options["env"]["SKILLWARD_COMMAND"] = batch_line(self.words)
                shell = os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
                self.words = [shell, "/d", "/v:off", "/c", "%SKILLWARD_COMMAND%"]
            # It waits to be in the job before it starts anything. With a console of its own, Ctrl-C is for us alone.
            self.options["creationflags"] = win32process.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
        else:
            self.options["start_new_session"] = True

    def adopt(self, pid: int) -> None:
        self._pid = pid
        if sys.platform == "win32":
            self._job = _run_in_job(pid)

    def end(self, *, politely: bool = False) -> None:
        """Windows has no polite way."""
        if sys.platform == "win32":
            if self._job:
                self._job.Close()
        elif self._pid:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the second for a group that just ended.
                os.killpg(self._pid, signal.SIGTERM if politely else signal.SIGKILL)


def batch_line(words: Sequence[str]) -> str:
    """For cmd.exe, which runs `npx.cmd` and its like. Outside quotation marks it would act on `&`, `|` and `^`."""
    if any("\n" in word or "\r" in word for word in words):
        raise OSError(errno.EINVAL, "a .cmd or .bat file cannot take an argument with a line break", words[0])

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w@:./+-]+", word):
            return word
        # The program that the file starts reads backslashes as escapes wherever a quotation mark follows them.
        return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'

    return " ".join(map(quoted, words))


if sys.platform == "win32":

    def _run_in_job(pid: int) -> object:
        """Put a suspended process in a job that ends when the returned handle closes, and let it run."""
        import ctypes

        import win32api
        import win32con
        import win32job

        try:
            process = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid)
            job, kind = win32job.CreateJobObject(None, ""), win32job.JobObjectExtendedLimitInformation
            settings = win32job.QueryInformationJobObject(job, kind)
            settings["BasicLimitInformation"]["LimitFlags"] = win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(job, kind, settings)
            win32job.AssignProcessToJobObject(job, process)
        except win32api.error as error:
            os.kill(pid, signal.SIGTERM)
            raise ctypes.WinError(error.winerror) from None
        # `ResumeThread` would need a handle that `subprocess` has closed.
        if ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(int(process))):
            job.Close()
            raise OSError(errno.EIO, "it could not be resumed")
        return job


def start(command: Sequence[str], environment: Mapping[str, str], **how: Any) -> tuple[subprocess.Popen[bytes], Group]:
    """`how` is for `Popen`. The program has no terminal."""
    group = Group(command, environment)
    process = subprocess.Popen(group.words, **group.options, **how)
    group.adopt(process.pid)
    return process, group


@contextmanager
def watchdog(folder: str = "") -> Iterator[Callable[[int | None], object]]:
    """Should this process be killed, end the group that was last reported as running, and remove `folder`."""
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


def wait_within(
    process: subprocess.Popen[bytes],
    outputs: Sequence[IO[bytes]],
    limit: int,
    deadline: float,
    checkpoint: Callable[[], None],
) -> None:
    """Raises `TooMuchOutput` once the files pass `limit` bytes, and `TimeoutError` at the monotonic `deadline`."""
    # `wait` with a timeout sleeps between polls, whereas a thread is joined the moment that the program ends.
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    while True:
        has_ended = not waiter.is_alive()
        if sum(os.fstat(file.fileno()).st_size for file in outputs) > limit:
            raise TooMuchOutput
        if has_ended:
            return
        checkpoint()
        if time.monotonic() > deadline:
            raise TimeoutError
        waiter.join(0.05)
