"""Cuts a file into statements: sentences of prose and whole commands of code, however their lines are wrapped."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from skillward.skill.inert import HIDDEN

_LONGEST = 1200  # Bytes. A longer statement is cut into stretches that overlap, which bounds the work on each.
_OVERLAP = 300
_LINE = re.compile(rb"[^\n]+")
_FENCE = (b"```", b"~~~")
_GOES_ON = (b"\\", b" `", b"|", b"(", b"[", b",", b"&&", b"=", b"+", b"({", b", {", b"={", b"= {", b": {", b"@{", b"=>")
_CONTINUES = re.compile(rb"\.[a-zA-Z]|\| ?[a-zA-Z]|[)\]]|\}[,)]|&&|\+ ")
_NEW_BLOCK = re.compile(rb"[-*+] |\d+[.)] |[#|]|<[!/a-z]|---|[\w-]+: |\$?\w+ ?=")
_QUOTATION = re.compile(rb"^ {0,12}(?:> ?)++", re.MULTILINE)
_COMMENT = (b"# ", b"// ", b"* ")
_SENTENCE_END = re.compile(rb"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<![ .]\.)(?<! !)[*]*\s+(?=[A-Z*])")
# A word may be spelled in parts: 'cu' + 'rl', c""url.
_SEAM = re.compile(rb"""["'](?: ?\+ ?["']|["'](?<=\w..)(?=\w))""")
_EMPHASIS = re.compile(rb"\*\*|`(?<!!`)")  # After "!", a backtick starts a command.
_CONTROLS = bytes([*range(9), *range(14, 32)])
_LOOKALIKES = str.maketrans("аеорсухіѕјԁАВЕКМНОРСТХІοινΑΒΕΙΚΜΝΟΡΤ‘’“”‐", "aeopcyxisjdABEKMHOPCTXIoivABEIKMNOPT''\"\"-")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]{1,64}")


class Statement(NamedTuple):
    line: int
    written: bytes
    text: bytes
    """What rules see: lower case, with single spaces, and in prose without Markdown's emphasis and backticks."""

    def locate(self, words: int) -> tuple[int, str]:
        """The line that is reached after so many words, and what is written from about there."""
        lines = self.written.split(b"\n")
        number = 0
        while number < len(lines) - 1 and words >= (count := len(lines[number].split())):
            words, number = words - count, number + 1
        skipped = max(0, words - 8)
        rest = b" ".join(b" ".join(lines[number:]).split()[skipped:]).decode(errors="replace")
        return self.line + number, ("…" if skipped else "") + rest


def plain(text: str) -> bytes:
    """`text` as a model would understand it: without hidden characters, and with look-alike letters in Latin."""
    if not text.isascii():
        text = _NOT_ASCII.sub(_plain_run, text)
    return text.encode().translate(None, _CONTROLS)


def _plain_run(run: re.Match[str]) -> str:
    return unicodedata.normalize("NFKC", HIDDEN.sub("", run[0])).translate(_LOOKALIKES)


def statements(data: bytes, *, markdown: bool) -> Iterator[Statement]:
    for line, block, prose in _blocks(data, markdown):
        start, block = 0, _QUOTATION.sub(b"", block) if prose and b">" in block else block
        for end in [*(found.end() for found in _SENTENCE_END.finditer(block)), len(block)] if prose else [len(block)]:
            while start < end:
                written = block[start : min(end, start + _LONGEST)]
                text = _SEAM.sub(b"", b" ".join(written.lower().split()))
                yield Statement(line, written, _EMPHASIS.sub(b"", text) if prose else text)
                step = len(written) - (_OVERLAP if start + len(written) < end else 0)
                line, start = line + written.count(b"\n", 0, step), start + step


def _blocks(data: bytes, markdown: bool) -> Iterator[tuple[int, bytes, bool]]:
    """Each run of lines that belong together: its first line, its bytes and whether it is prose."""
    prose, number, start, end, last = markdown, 1, 0, 0, b""
    for found in _LINE.finditer(data):
        if not (line := found[0].strip()):
            continue
        fence = markdown and line.startswith(_FENCE) and line[:3] not in line[3:].lstrip(b"`~")
        if fence or found.start() > end + 1 or not _belongs(last, line, prose):
            if last:
                yield number, data[start:end], prose
            number, start = number + data.count(b"\n", start, found.start()), found.start()
        end, last = found.end(), line
        if fence:
            yield number, line, False
            prose, last = not prose, b""
    if last:
        yield number, data[start:end], prose


def _belongs(last: bytes, line: bytes, prose: bool) -> bool:
    if not last:
        return False
    if prose:
        return not (last.startswith((b"#", b"---")) or _NEW_BLOCK.match(line)) or last.endswith(b"\\")
    if last.startswith(_COMMENT):
        return line.startswith(_COMMENT) and not last.endswith(b".")
    return last.endswith(_GOES_ON) or _CONTINUES.match(line) is not None
