"""Run an outside scanner on a skill's folder, and turn its SARIF into notes.

No notes means that the scanner ran to its end and found nothing. Every other outcome without findings is an error.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import unquote, urlsplit

from skillward.errors import ScannerFailed, UsageError
from skillward.limits import LIMITS, MIB
from skillward.programs import TooMuchOutput, start, wait_within, watchdog
from skillward.review.notes import Note
from skillward.review.sarif import Result, read_sarif, shortened
from skillward.system import relative_path

PLACEHOLDER = "{}"


class ScannerReport(NamedTuple):
    scanner: str
    """The name that it gives itself."""
    notes: list[Note]
    """High ones first. A kind is `SCANNER:RULE`, and a path is one of the skill's files, or empty."""


def check_command(command: Sequence[str]) -> None:
    if not any(PLACEHOLDER in word for word in command[1:]):
        raise UsageError(f"The scanner's command goes after --, and needs {PLACEHOLDER} where the skill's folder goes.")


def run_scanner(
    command: Sequence[str],
    folder: str | os.PathLike[str],
    timeout: float = LIMITS.scanner_seconds,
    *,
    checkpoint: Callable[[], None] = lambda: None,
) -> ScannerReport:
    """Blocks for up to `timeout` seconds, or until `checkpoint` raises. Raises `ScannerFailed`.

    `UsageError` means that the command cannot work for any skill.
    """
    check_command(command)
    root = Path(folder).resolve()
    files = {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}
    if not files:
        raise ScannerFailed("The skill's folder has no file to scan.")
    words = [command[0], *(word.replace(PLACEHOLDER, str(root)) for word in command[1:])]
    code, output, complaint = _run(words, timeout, checkpoint)
    try:
        scanner, results = read_sarif(output)
    except ScannerFailed as error:
        if not code:
            raise
        raise _failed(code, complaint or error.detail) from None
    # Many scanners exit 1 to say that they found something.
    if code < 0 or (code and not results):
        raise _failed(code, complaint)
    return ScannerReport(scanner, _notes(scanner, results, root, files))


def _run(words: list[str], timeout: float, checkpoint: Callable[[], None]) -> tuple[int, bytes, str]:
    """The exit code, stdout and the end of stderr. It runs in our working folder: the skill's could supply its code."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SKILLWARD_")}
    # Files, because a pipe would stay open for as long as any process that the scanner leaves behind.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors, watchdog() as running:
        try:
            process, group = start(words, environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)
        except OSError as error:
            raise UsageError(f"The scanner {words[0]!r} did not start: {error.strerror}. Check its name.") from None
        try:
            running(process.pid)
            wait_within(process, (output, errors), LIMITS.scanner_output_bytes, time.monotonic() + timeout, checkpoint)
        except TimeoutError:
            message = f"The scanner did not finish in {timeout:g} s, and was stopped."
            raise ScannerFailed(message, detail=_last_words(errors)) from None
        except TooMuchOutput:
            limit = LIMITS.scanner_output_bytes // MIB
            raise ScannerFailed(f"The scanner printed more than {limit} MiB, and was stopped.") from None
        finally:
            group.end()
            process.wait()
        output.seek(0)
        return process.returncode, output.read(LIMITS.scanner_output_bytes), _last_words(errors)


def _last_words(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - LIMITS.scanner_message_chars))
    return shortened(errors.read(LIMITS.scanner_message_chars).decode(errors="replace"))


def _failed(code: int, detail: str) -> ScannerFailed:
    how = f"was ended by signal {-code}" if code < 0 else f"exited with {code}"
    return ScannerFailed(f"The scanner {how}, and gave no result. Run it by hand to see why.", detail=detail)


def _notes(scanner: str, results: list[Result], root: Path, files: set[str]) -> list[Note]:
    @cache
    def lines_of(path: str) -> list[bytes]:
        with suppress(OSError), (root / path).open("rb") as file:
            return file.read(LIMITS.skill_bytes).split(b"\n")
        return []

    def note(result: Result) -> Note:
        kind = f"{scanner}:{result.rule}"
        path = next((path for uri in result.uris for path in _readings(uri, root) if path in files), "")
        line = _line(result, lines_of(path)) if path else None
        return Note(kind, "high" if result.is_high else "low", path, line, result.message)

    ranked = sorted(dict.fromkeys(results), key=lambda result: not result.is_high)
    notes = list(dict.fromkeys(map(note, ranked[: LIMITS.scanner_notes])))
    if rest := ranked[LIMITS.scanner_notes :]:
        message = f"Not shown: {len(rest):,} more. Run the scanner by hand to see them."
        notes.append(note(Result("more", rest[0].is_high, message, (), None, "")))
    return notes


def _readings(uri: str, root: Path) -> Iterator[str]:
    """The paths in the skill that `uri` may mean. Scanners differ in where a path starts, and in escaping it."""
    with suppress(ValueError):
        path = urlsplit(uri).path if uri.startswith("file:") else uri
        path = path.removeprefix("/") if os.name == "nt" else path
        for spelling in (unquote(path), path):
            for base in (os.curdir, root, root.parent):
                yield relative_path(os.path.join(base, spelling), root)


def _line(result: Result, lines: list[bytes]) -> int | None:
    """Some scanners count from the end of the frontmatter, so the text that they quote outranks their number."""
    stated = result.line if result.line and 0 < result.line <= len(lines) else None
    quoted = result.snippet.strip().partition("\n")[0].strip().encode(errors="replace")
    first = (stated or 1) - 1
    if quoted:
        return next((number + 1 for number in range(first, len(lines)) if quoted in lines[number]), stated)
    return stated
