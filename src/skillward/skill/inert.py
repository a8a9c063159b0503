"""Make a skill's text safe to show, and make visible what a person would not see but a model would."""

import re
from itertools import islice

# Controls other than tab and newline, Unicode's format and default-ignorable characters, and lone surrogates.
HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Hidden characters doing their everyday work: a CRLF, an opening BOM, or one selector or joiner inside an emoji or a
# word of a script that needs it.
_EVERYDAY = re.compile(
    "(?![ -~])(?:\r(?=\n)|\\A\ufeff|(?<=[\xa9\xae\u203c-\u3299\U0001f000-\U0001faff])\ufe0f?\u200d?"
    "|(?<=[0-9#*])\ufe0f(?=\u20e3)|(?<=[\u0620-\u06ff\u0900-\u0dff])[\u200c\u200d])"
)
_MOST_SUSPICIOUS = 10_000  # Far more than anyone is shown. A file of zeros would cost gigabytes of matches.
_SORTED = re.compile(f"(?={HIDDEN.pattern})(?:{_EVERYDAY.pattern}|(?P<suspicious>.))")


def code_point(character: str) -> str:
    return f"<U+{ord(character):04X}>"


def visible(text: str) -> str:
    """`text` with each hidden character spelled out. Tabs and newlines stay."""
    if not HIDDEN.search(text):
        return text
    return text.translate({ord(character): code_point(character) for character in HIDDEN.findall("".join(set(text)))})


def one_line(text: str) -> str:
    """`visible`, and unable to start a line of its own."""
    return visible(text).replace("\n", "<U+000A>").replace("\t", " ")


def suspicious(text: str) -> list[re.Match[str]]:
    """The first hidden characters in `text` that have no everyday reason to be there."""
    return list(islice((match for match in _SORTED.finditer(text) if match.lastgroup), _MOST_SUSPICIOUS))


def suspicious_kinds(text: str) -> list[str]:
    """Each such character once, in order of code point, however late it comes."""
    return HIDDEN.findall("".join(sorted(set(_EVERYDAY.sub("", text))))) if HIDDEN.search(text) else []


def legible(data: bytes) -> str | None:
    """`data` for a reviewer, unless it is a binary. One stray byte must not hide a script, so those become `\\xe9`."""
    return as_text(data) if b"\0" in data else data.decode(errors="backslashreplace")


def as_text(data: bytes) -> str | None:
    """`data` as text if it is UTF-8, with any BOM and line endings kept."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
