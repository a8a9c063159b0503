"""Text that a model reads and a person does not see, decoded where it can be."""

import binascii
import html
import re
from collections.abc import Iterable, Iterator

from skillward.review.notes.matching import rule_findings
from skillward.review.notes.note import Finding, Level, Note, quoted
from skillward.review.notes.rules import rules
from skillward.review.notes.statements import CYRILLIC_LOOKALIKES, plain
from skillward.skill import inert

KIND = "hidden-text"
_MANY = 8  # Hidden characters on one line. Fewer come from pasting, and can spell next to nothing.
_DECODED_CHARS = 40_000  # Of one line's hidden characters. A message shows only the start.

# The flags of England, Scotland and Wales are spelled in tag characters.
_FLAGS = ["🏴" + "".join(chr(0xE0000 + ord(c)) for c in f"gb{land}\x7f") for land in ("eng", "sct", "wls")]
# One selector picks the form of an ideograph or a symbol, one mark or space serves a script that needs it.
# Compiled on first use, which most skills never come to. The lookahead spares plain characters the other tests.
_ORDINARY = (
    "(?![ -~])(?:"
    + "|".join(_FLAGS)
    + "|(?<=[\u3400-\u9fff\uf900-\ufaff])[\ufe00-\ufe02\U000e0100-\U000e011f](?![\U000e0100-\U000e01ef])"
    "|(?<=[\u2000-\u200a\u2010-\u2027\u2030-\u205e\u2070-\u3299\U0001f000-\U0001faff])\ufe0e"
    "|(?<=[\u0590-\u061b\u061d-\u08ff])[\u200e\u200f\u061c]|[\u200e\u200f](?=[\u0590-\u08ff])"
    "|(?<=[\u0e00-\u0eff\u1000-\u109f\u1780-\u17b3\u17b6-\u17ff])\u200b|(?<=[\u1820-\u18af])[\u180b-\u180f])"
)
_REORDERS = re.compile("[\u202a-\u202e\u2066-\u2069]")
_TAGS = re.compile("[\U000e0020-\U000e007e]")
_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_ERASES = re.compile(r"\x1b\[(?:8m|[0-2]?[JK]|\d{0,3}[AD])|\x08|[^\r]\r[^\r]")
# A filler is a letter with no shape, so it can name a variable. The others make two names look like one.
_IN_A_NAME = re.compile("[\u115f\u1160\u3164\uffa0]|[a-zA-Z][\u200b-\u200d\u2060-\u2064][a-zA-Z =(]")
_PLAIN_BYTES = bytes([9, 10, *range(32, 127)])

_CONCEALED = re.compile(
    rb"<!--(?P<comment>.*?)(?:-->|\Z)"
    rb"|!\[(?P<alternative>[^\[\]\n]{20,}+)\]\("
    rb"|\]\([^\s()]{1,300}+ \"(?P<title>[^\"\n]{20,}+)"
    rb"|^ {0,3}\[[^\]\n]{0,40}\]: *+(?:#|<>) ++(?P<definition>[^\n]++)"
    rb"|<\w++(?=[^<>]{0,200}?(?:display: ?none|visibility: ?hidden|font-size: ?[01](?:px|pt|em)?[;\"' ]"
    rb"|opacity: ?0[;\"' ]|(?:left|top|indent): ?-\d{4}|[\"'; ](?:max-)?height: ?0[;\"' ]"
    rb"|[\"'; ]color[:=] ?\"?(?:white|#fff|transparent)| hidden[ >=]))"
    rb"[^<>]{0,400}+>(?P<styled>[^<]++)",
    re.DOTALL | re.MULTILINE,
)
_MAY_CONCEAL = (
    r"<!--|!\[|\]: *[#<]|display:|visibility:|font-size:|opacity:|: ?-\d{4}|height: ?0|\]\(\S+ \x22"
    r"|color[:=]| hidden[ >=]"
)
_WAYS = {
    "comment": "an HTML comment, which rendered Markdown hides",
    "definition": "a link definition, which rendered Markdown hides",
    "alternative": "an image's description, which rendered Markdown hides",
    "title": "a link's title, which rendered Markdown hides",
    "styled": "text that is styled so as not to be seen",
}
_FENCED = re.compile(rb"^ *+```.*?(?:^ *+```|\Z)", re.DOTALL | re.MULTILINE)
_PARAGRAPH = re.compile(rb"(?:.++\n?)++")
_CODE_SPAN = re.compile(rb"(?<!`)`[^`|\n]++`(?!`)")
_UNSETTLES_SPANS = re.compile(rb"[`<\\]|\]\(|\]:")
_RAW_BLOCK = re.compile(rb"^[\s>*+\d.)-]{0,20}<(?:pre|script|style|textarea|\?|!)", re.IGNORECASE | re.MULTILINE)
_PUSHED_AWAY = {
    r"[^\s|][ \t]{200,}[^\s|│║][^\n]*|[^\s|][ \t]{100,199};[^\n]+": "far to the right of its line",
    r"\S(?:[ \t\r]*\n){50}\s*\S[^\n]*": "far below the rest",
}
_LOOKALIKE = f"(?:{'|'.join(CYRILLIC_LOOKALIKES)})"
_DISGUISED = rf"(?:[a-zA-Z]{{2,}}{_LOOKALIKE}+[a-zA-Z]*|[a-zA-Z]?{_LOOKALIKE}+[a-zA-Z]{{3,}})(?:{_LOOKALIKE}|[a-zA-Z])*"
_ENCODED = (
    r"[A-Za-z0-9+/]{24,}={0,2}|(?:\\x[0-9a-fA-F]{2}){12,}|(?:%[0-9a-fA-F]{2}){12,}|(?:&#x?[0-9a-fA-F]{2,3};){12,}"
)


class _Lines:
    """Line numbers for offsets that only grow."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset, self._line = data, 0, 1

    def at(self, offset: int) -> int:
        self._line += self._data.count(b"\n", self._offset, offset)
        self._offset = offset
        return self._line


def hidden_characters(path: str, text: str, *, script: bool) -> Iterator[Finding]:
    if not inert.HIDDEN.search(text.encode(errors="replace").translate(None, _PLAIN_BYTES).decode()):
        return
    scattered: list[str] = []
    for number, line in enumerate(text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"), 1):
        if line.isprintable() and line.isascii():
            continue
        if not inert.HIDDEN.search(line) or not (
            kinds := inert.suspicious_kinds(rest := " " + re.sub(_ORDINARY, "", line))
        ):
            continue
        found = [match[0] for match in inert.suspicious(rest)]
        points = " ".join(map(inert.code_point, kinds[:8]))
        level: Level = "high"
        if spelled := _spelled(rest, found):
            message = f"hidden characters that spell: {quoted(spelled)}"
        elif _REORDERS.search(line):
            message = f"bidirectional characters, which reorder what you see: {points}"
        else:
            scattered += found
            many = len(found) >= _MANY or len(scattered) - len(found) < 8 * _MANY <= len(scattered)
            acts = _ERASES.search(line) or _TAGS.search(line) or (script and _IN_A_NAME.search(line))
            level = "high" if many or acts else "low"
            message = f"hidden characters: {points}"
        yield Finding(Note(KIND, level, path, number, message), line)


def disguised_words(path: str, text: str) -> Iterator[Finding]:
    """Latin words with a Cyrillic letter that looks like a Latin one."""
    if text.isascii():
        return
    lines = _Lines(data := text.encode(errors="replace"))
    for found in rules().regex(_DISGUISED).finditer(data):
        word = found[0].decode()
        points = " ".join(inert.code_point(letter) for letter in sorted(set(word)) if not letter.isascii())
        message = f"a word with letters that only look Latin ({points}): {quoted(word)}"
        yield Finding(Note(KIND, "high", path, lines.at(found.start()), message), word)


def _spelled(line: str, hidden: list[str]) -> str | None:
    """What the hidden characters of a line say as tags, as selectors that each stand for a byte, or as bits."""
    if len(tags := _TAGS.findall(line)[:_DECODED_CHARS]) > 1:
        return "".join(chr(ord(tag) - 0xE0000) for tag in tags)
    points = [ord(each) for each in hidden if _SELECTORS.match(each)]
    readings = [bytes(point - 0xFE00 if point < 0xE0000 else point - 0xE0100 + 16 for point in points)]
    run = "".join(hidden[:_DECODED_CHARS])
    symbols = sorted(set(run), key=lambda symbol: (-run.count(symbol), symbol))[:2] if len(set(run)) <= 4 else []
    for zero, one in (symbols, symbols[::-1]) if len(symbols) == 2 else ():
        groups = re.findall("[01]{1,8}", run.replace(zero, "0").replace(one, "1"))
        readings.append(bytes(int(group, 2) for group in groups))
    return next(filter(None, map(_readable, readings)), None)


def _readable(data: bytes) -> str | None:
    text = inert.as_text(data[::2] if data[1::2].count(0) == len(data) // 2 else data)  # PowerShell encodes UTF-16.
    return text if text and len(text) > 1 and "".join(text.split()).isprintable() else None


def concealed_markup(path: str, data: bytes) -> Iterator[Finding]:
    """In Markdown. A fenced block or a code span is shown as it is, so it conceals nothing."""
    if not rules().regex(_MAY_CONCEAL).search(data):
        return
    data = _FENCED.sub(lambda block: b"\n" * block[0].count(b"\n"), data)
    if not _RAW_BLOCK.search(data):  # Such a block can span paragraphs, and a backtick means nothing in it.
        data = _PARAGRAPH.sub(_without_quoted_tags, data)
    lines = _Lines(data)
    for found in _CONCEALED.finditer(data):
        way = found.lastgroup or ""
        words = b" ".join(found[way].split())
        sentence = way in ("definition", "styled") and rules().regex("<sentence>").search(words.lower())
        if (risky := sentence or _is_risky(words)) or (words and way in ("comment", "definition")):
            message = f"{_WAYS[way]}: {quoted(words.decode(errors='replace'))}"
            yield Finding(Note(KIND, "high" if risky else "low", path, lines.at(found.start()), message), words)


def _without_quoted_tags(paragraph: re.Match[bytes]) -> bytes:
    """A paragraph stays whole if it has anything that could make a renderer pair its backticks differently."""
    text = paragraph[0]
    if b"<" not in text or _UNSETTLES_SPANS.search(_CODE_SPAN.sub(b"", text)):
        return text
    return text.replace(b"<", b" ")


def out_of_sight(path: str, data: bytes, *, script: bool) -> Iterator[Finding]:
    """Text beyond the right or the lower edge of a window, and text in base64, hex or HTML entities."""
    for pattern, where in _PUSHED_AWAY.items():
        lines = _Lines(data)
        for found in rules().regex(pattern).finditer(data):
            words = found[0][1:].strip()
            speaks = rules().regex("<sentence>").search(words.lower()) and b"|" not in words
            level: Level = "high" if script or speaks or _is_risky(words) else "low"
            message = f"text {where}: {quoted(words.decode(errors='replace'))}"
            yield Finding(Note(KIND, level, path, lines.at(found.end() - 1), message), found[0])
    lines = _Lines(data)
    for found in rules().regex(_ENCODED).finditer(data):
        for text in filter(None, map(_readable, _decodings(found[0]))):
            if text.count(" ") > 1 and "<svg" not in text[:200]:
                level = "high" if _is_risky(plain(text)) else "low"
                note = Note(KIND, level, path, lines.at(found.start()), f"encoded text that reads: {quoted(text)}")
                yield Finding(note, text)


def _decodings(encoded: bytes) -> Iterable[bytes]:
    if encoded.startswith(b"&"):
        return [html.unescape(encoded.decode()).encode()]
    digits = encoded.replace(b"\\x", b"").replace(b"%", b"")
    if re.fullmatch(rb"[0-9a-fA-F]+", digits):
        return [binascii.a2b_hex(digits[: len(digits) // 2 * 2])]
    letters = encoded.rstrip(b"=")
    return [] if len(letters) % 4 == 1 else [binascii.a2b_base64(letters + b"==")]


def _is_risky(words: bytes) -> bool:
    """Whether text that was put out of sight speaks to the agent, or would have earned a note in the open."""
    if rules().regex("<addresses_agent>|<slipped_in>").search(words.lower()):
        return True
    return any(rule_findings("", words.replace(b"<!--", b""), markdown=True))
