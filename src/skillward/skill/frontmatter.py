"""The YAML frontmatter of a `SKILL.md` as JSON.

libyaml reads the syntax only. Values are typed here by the YAML 1.2 core schema, so that we see what the official
SDKs see, and whatever two parsers could read differently is an error.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from skillward.limits import LIMITS
from skillward.rules import Rule
from skillward.skill import libyaml as yaml

Fields = dict[str, Any]

_OPENING = re.compile(r"\ufeff?---[ \t]*\r?\n")
_CLOSING = re.compile(r"\n---[ \t]*\r?(?:\n|\Z)")
_DISPUTED = re.compile(r"[\x85\u2028\u2029\ufeff]|\r(?!\n)")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<radix>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<float>[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<special>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
# Most frontmatter: words in ASCII, with neither of the two signs that mean something inside an unquoted value.
_PLAIN_LINES = re.compile(r'(?:[a-z][a-z_-]{0,40}: [A-Za-z][ !"$-9;-~]*+(?<! )\n)++')
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class FrontmatterError(ValueError):
    """Frontmatter that has no one meaning. `line` and `column` count from 1, in the file."""

    def __init__(self, rule: Rule, message: str, line: int = 1, column: int = 1) -> None:
        super().__init__(message)
        self.rule, self.line, self.column = rule, line, column


class Parts(NamedTuple):
    """A `SKILL.md` cut in four. Joined again, the parts are the file."""

    opening: str
    yaml: str
    closing: str
    body: str


def decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FrontmatterError("not-utf8", "the file is not UTF-8; save it as UTF-8", line) from None


def split(text: str) -> Parts:
    opening = _OPENING.match(text)
    if not opening:
        raise FrontmatterError("frontmatter-missing", "the file must open with a '---' line and YAML frontmatter")
    closing = _CLOSING.search(text, opening.end() - 1)
    if not closing:
        raise FrontmatterError("frontmatter-unclosed", "no '---' line closes the frontmatter")
    end = closing.start() + 1  # The newline before '---' is YAML: a final block scalar keeps it.
    if end - text.startswith("\ufeff") > LIMITS.frontmatter_chars:
        raise FrontmatterError("frontmatter-size", f"the frontmatter is over {LIMITS.frontmatter_chars:,} characters")
    return Parts(opening[0], text[opening.end() : end], text[end : closing.end()], text[closing.end() :])


def parse(data: bytes) -> Fields:
    """The frontmatter of a whole `SKILL.md`."""
    return parse_yaml(split(decode(data)).yaml)


def parse_yaml(source: str) -> Fields:
    """The frontmatter in `Parts.yaml`."""
    if _PLAIN_LINES.fullmatch(source):
        lines = source.splitlines()
        fields = {key: _WORDS.get(text, text) for key, _, text in (line.partition(": ") for line in lines)}
        if len(fields) == len(lines):
            return fields
    stream = events(source)
    starts = (event for event in stream if isinstance(event, yaml.DocumentStartEvent))
    # The opening '---' is not in `source`, so an explicit start is that of a second document.
    documents = [None if start.explicit else _value(next(stream), stream, 1) for start in starts]
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise FrontmatterError("frontmatter-not-mapping", "the frontmatter must be one set of 'key: value' lines", 2)
    return documents[0]


def events(source: str) -> Iterator[Any]:
    """libyaml's events for `Parts.yaml`. Their marks count lines from the file's second."""
    if found := _DISPUTED.search(source):
        line = source.count("\n", 0, found.start()) + 2
        raise FrontmatterError("yaml-disputed-character", f"YAML parsers disagree about {found[0]!a}", line)
    try:
        yield from iter(yaml.CBaseLoader(source).get_event, None)
    except yaml.MarkedYAMLError as error:
        raise _at(error.problem_mark, "yaml-syntax", f"invalid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = source.encode().count(b"\n", 0, error.position) + 2
        raise FrontmatterError("yaml-syntax", f"invalid YAML: {error.reason}", line) from None
    except UnicodeError:
        raise FrontmatterError("yaml-syntax", "invalid YAML: an escape in a tag is not UTF-8") from None


def typed(text: str) -> Any:
    """The value of an unquoted scalar. Raises `ValueError` for a number that JSON cannot hold."""
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if number.lastgroup == "special" or (number.lastgroup == "float" and not math.isfinite(float(text))):
        raise ValueError(text)
    if number.lastgroup == "float":
        return float(text)
    value = int(text, 0 if number.lastgroup == "radix" else 10)
    str(value)  # Raises where the number is too long for Python to write as JSON.
    return value


def quoted(value: Any) -> str:
    """`value` on one line, in a form that every YAML parser reads back unchanged."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def render(fields: Fields) -> str:
    """A frontmatter block, with its two '---' lines, that parses to `fields`."""
    lines = (
        f"{key if re.fullmatch('[a-z][a-z-]{5,}|name', key) else quoted(key)}: {quoted(value)}\n"
        for key, value in fields.items()
    )
    return f"---\n{''.join(lines)}---\n"


def _at(mark: Any, rule: Rule, message: str) -> FrontmatterError:
    return FrontmatterError(rule, message, mark.line + 2, mark.column + 1)


def _refuse_indirection(event: Any) -> None:
    if isinstance(event, yaml.AliasEvent) or event.tag:
        raise _at(event.start_mark, "yaml-alias-or-tag", "frontmatter cannot use YAML aliases or tags")


def _value(event: Any, stream: Iterator[Any], depth: int) -> Any:
    _refuse_indirection(event)
    if isinstance(event, yaml.ScalarEvent):
        try:
            return event.value if event.style else typed(event.value)
        except ValueError:
            raise _at(event.start_mark, "yaml-number", "JSON cannot hold this number; put it in quotes") from None
    if depth > LIMITS.frontmatter_depth:
        raise _at(event.start_mark, "frontmatter-depth", f"the frontmatter nests over {LIMITS.frontmatter_depth} deep")
    if isinstance(event, yaml.SequenceStartEvent):
        items = []
        while not isinstance(item := next(stream), yaml.SequenceEndEvent):
            items.append(_value(item, stream, depth + 1))
        return items
    fields: Fields = {}
    while not isinstance(key := next(stream), yaml.MappingEndEvent):
        _refuse_indirection(key)
        if not isinstance(key, yaml.ScalarEvent):
            raise _at(key.start_mark, "yaml-key", "a key must be plain text")
        if key.value in fields:
            raise _at(key.start_mark, "yaml-duplicate-key", f"the key {key.value!r} appears twice")
        fields[key.value] = _value(next(stream), stream, depth + 1)
    return fields
