"""Cuts a file into statements: sentences of prose and whole commands of code, however their lines are wrapped.

Expressions do the cutting over whole stretches of a file, since a loop over its lines would cost more than the rules.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from skillward.skill.inert import HIDDEN

_LONGEST = 1200  # Bytes. A longer statement is cut into stretches that overlap, which bounds the work on each.
_OVERLAP = 300
_CUT = b"\0"  # Between statements. `plain` leaves none in a file.
_FENCE = re.compile(rb"^([^\S\n]*+(?:```[`~]*+(?!.*```)|~~~[`~]*+(?!.*~~~)).*+\n*+)", re.MULTILINE)
_NEW_BLOCK = rb"[-*+] |\d+[.)] |[#|]|<[!/a-z]|---|[\w-]++: |\$?\w++ ?="
_COMMENT = rb"[^\S\n]*+(?:#|//|\*) "
_GOES_ON = rb"(?<=[\\|(\[,=+])|(?<= `|&&|=>|[(=@]\{)|(?<=[,=:] \{)"
_CONTINUES = rb"\.[a-zA-Z]|\| ?[a-zA-Z]|[)\]]|\}[,)]|&&|\+ "
# A block is any lines that the next one belongs to, then its last line and the empty ones after it.
_BLOCK = rb"(?=.)(?:%b)*+.*+\n*+"
_PROSE_BLOCK = re.compile(_BLOCK % (rb"(?![^\S\n]*+(?:#|---)).++\n(?![^\S\n]*+(?:%b))|.++(?<=\\)\n" % _NEW_BLOCK))
_CODE_BLOCK = re.compile(
    _BLOCK
    % (
        rb"(?!%b).++(?:(?:%b)\n|\n(?=[^\S\n]*+(?:%b)))" % (_COMMENT, _GOES_ON, _CONTINUES)
        + rb"|%b.++(?<!\.)\n(?=%b)" % (_COMMENT, _COMMENT)
    )
)
_QUOTATION = re.compile(rb"(?<![^\n\0]) {0,12}(?:> ?)++")
_QUOTED_LINE = re.compile(rb"\n *+>")
_SENTENCE_END = re.compile(rb"[.!?](?<!e\.g\.)(?<!i\.e\.)(?<![ .]\.)(?<! !)[*]*\s+(?=[A-Z*])")
# A word may be spelled in parts: 'cu' + 'rl', c""url.
_SEAM = re.compile(rb"""["'](?: ?\+ ?["']|["'](?<=\w..)(?=\w))""")
_CONTROLS = bytes([*range(9), *range(14, 32)])
CYRILLIC_LOOKALIKES = "аеорсухіѕјԁАВЕКМНОРСТХІ"
_LOOKALIKES = str.maketrans(CYRILLIC_LOOKALIKES + "οινΑΒΕΙΚΜΝΟΡΤ‘’“”‐", "aeopcyxisjdABEKMHOPCTXIoivABEIKMNOPT''\"\"-")
_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]{0,63}")  # `re` skips quickly to a class that has no count.


class Statement(NamedTuple):
    line: int
    written: bytes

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


class Statements:
    def __init__(self, data: bytes, *, markdown: bool) -> None:
        """`data` is as `plain` gives it."""
        data = b"\n".join(map(bytes.rstrip, data.split(b"\n")))
        self._first_line = 1 + len(data) - len(data := data.lstrip(b"\n"))
        self._written: list[bytes] = []
        is_prose: list[bool] = []
        # Prose, a fence, code, a fence, and so on.
        for number, stretch in enumerate(_FENCE.split(data) if markdown else [data]):
            prose = markdown and number % 4 == 0
            written = [stretch] if number % 2 else _sentences(stretch) if prose else _CODE_BLOCK.findall(stretch)
            if len(stretch) > _LONGEST and max(map(len, written)) > _LONGEST:
                written = [part for whole in written for part in _overlapping(whole)]
            self._written += written
            is_prose += [prose] * len(written)
        spaced = b" ".join(_CUT.join(self._written).lower().split())
        texts = map(bytes.strip, _SEAM.sub(b"", spaced).split(_CUT))
        self.texts = [_unemphasized(text) if prose else text for prose, text in zip(is_prose, texts, strict=False)]
        """What rules see: lower case, with single spaces, and in prose without Markdown's emphasis and backticks."""

    def __getitem__(self, number: int) -> Statement:
        return Statement(self._lines[number], self._written[number].rstrip(b"\n"))

    @cached_property
    def _lines(self) -> list[int]:
        own = (text[:-_OVERLAP] if isinstance(text, _Unfinished) else text for text in self._written)
        return list(accumulate((text.count(b"\n") for text in own), initial=self._first_line))


class _Unfinished(bytes):
    """A stretch of a long statement, whose end the next stretch repeats."""


def _overlapping(written: bytes) -> Iterator[bytes]:
    start, end = 0, len(written.rstrip(b"\n"))
    while end - start > _LONGEST:
        yield _Unfinished(written[start : start + _LONGEST])
        start += _LONGEST - _OVERLAP
    yield written[start:]


def _unemphasized(text: bytes) -> bytes:
    """After "!", a backtick starts a command."""
    return text.replace(b"!`", _CUT).replace(b"**", b"").replace(b"`", b"").replace(_CUT, b"!`")


def _sentences(prose: bytes) -> list[bytes]:
    blocks = _CUT.join(_PROSE_BLOCK.findall(prose))
    if _QUOTED_LINE.search(b"\n" + prose):
        blocks = _QUOTATION.sub(b"", blocks)
    return _SENTENCE_END.sub(lambda end: end[0] + _CUT, blocks).split(_CUT) if blocks else []
