"""Make a skill's text safe to show, and make visible what a person would not see but a model would."""

import re

# Controls other than tab and newline, Unicode's format and default-ignorable characters, and lone surrogates.
HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
BIDIRECTIONAL = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")
# Hidden characters doing their everyday work: a CRLF, an opening BOM, or one selector or joiner inside an emoji or a
# word of a script that needs it.
_EVERYDAY = re.compile(
    "\r(?=\n)|\\A\ufeff|(?<=[\xa9\xae\u203c-\u3299\U0001f000-\U0001faff])\ufe0f?\u200d?|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    "|(?<=[\u0620-\u06ff\u0900-\u0dff])[\u200c\u200d]"
)


def code_point(character: str) -> str:
    return f"<U+{ord(character):04X}>"


def visible(text: str) -> str:
    """`text` with each hidden character spelled out. Tabs and newlines stay."""
    return HIDDEN.sub(lambda found: code_point(found[0]), text)


def one_line(text: str) -> str:
    """`visible`, and unable to start a line of its own."""
    return visible(text).replace("\n", "<U+000A>").replace("\t", " ")


def suspicious(text: str) -> list[re.Match[str]]:
    """The hidden characters in `text` that have no everyday reason to be there."""
    found = list(HIDDEN.finditer(text))
    everyday = {index for match in _EVERYDAY.finditer(text) for index in range(*match.span())} if found else set()
    return [match for match in found if match.start() not in everyday]


def as_text(data: bytes) -> str | None:
    """`data` as text if it is UTF-8, with any BOM and line endings kept."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None
