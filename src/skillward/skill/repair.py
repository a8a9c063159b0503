"""Mend the faults in a `SKILL.md` that have one obvious meaning.

Each repair is the smallest edit of the frontmatter's text: comments, order, a BOM, line ends and the body stay. The
result breaks no rule, so repairing it again changes nothing.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from skillward.skill import frontmatter, libyaml as yaml, rules
from skillward.skill.entry import digest_of
from skillward.skill.frontmatter import Fields, FrontmatterError, quoted

_QUOTINGS = 32  # Each one parses the frontmatter again, and real skills need one or two.
_PAIR = re.compile(r"(?P<indent> *)(?P<key>[\w.-]+):[ \t]+(?P<value>\S.*?)\r?")
# Prose that YAML takes for syntax: it has a colon, opens with a reserved sign, or is a hint such as `[file] [mode]`.
_PROSE = re.compile(r"[^\"'|>\[{&*!#].*:(?:\s|$)|[`@]|\[[^\]]*\] +[^\s#]")
_FIELD = re.compile(r"\s*(?:name|description|license|compatibility|metadata|allowed-tools):")
_COMMENT = re.compile(r"(?<=[ \t])#(?:[ \t].*)?$")


class Fault(NamedTuple):
    """A broken rule, at its place in the file as it was given."""

    rule: str
    message: str
    fix: str
    line: int
    column: int
    remedy: str
    """What the repair did."""


class Repaired(NamedTuple):
    data: bytes
    fields: Fields
    faults: tuple[Fault, ...] = ()


class BeyondRepair(ValueError):
    def __init__(self, rule: str, message: str, fix: str, line: int, column: int) -> None:
        super().__init__(message)
        self.rule, self.fix, self.line, self.column = rule, fix, line, column


def repair(data: bytes, folder: str) -> Repaired:
    """A `SKILL.md` from a folder named `folder`, mended if need be. Raises `BeyondRepair`."""
    try:
        parts = frontmatter.split(frontmatter.decode(data))
        source, fields, faults = quote_prose(parts.yaml)
        if not faults and not any(rules.violations(fields)):
            return Repaired(data, fields)
        draft = Draft(source, "\r\n" if parts.opening.endswith("\r\n") else "\n")
        faults += _mend_fields(draft, fields, folder)
        mended = "".join(parts._replace(yaml=draft.source)).encode()
        return Repaired(mended, frontmatter.parse(mended), tuple(faults))
    except FrontmatterError as error:
        raise BeyondRepair(error.rule, str(error), "correct the frontmatter", error.line, error.column) from None


def locate(data: bytes, field: str) -> tuple[int, int]:
    """The line and column of a top-level field in a `SKILL.md`, or of the file's start."""
    try:
        source = quote_prose(frontmatter.split(frontmatter.decode(data)).yaml)[0]
    except FrontmatterError:
        return 1, 1
    return Draft(source, "\n").places().get(field, (1, 1))


def slug(text: str) -> str:
    """The nearest legal name to `text`, which is empty if it has no Latin letter or digit."""
    letters = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    return "-".join(re.findall("[a-z0-9]+", letters))[: rules.NAME_CHARS].rstrip("-")


def name_for(*texts: str) -> str:
    """A legal name from the first of `texts` that gives one, else from a hash of them."""
    hashed = digest_of(ascii([unicodedata.normalize("NFC", text) for text in texts]).encode()).partition(":")[2]
    return next(filter(None, map(slug, texts)), f"skill-{hashed[:8]}")


def replaced_name(data: bytes, repaired: Fields) -> str | None:
    """The name that the author wrote, if `repair` gave the skill another."""
    written = quote_prose(frontmatter.split(frontmatter.decode(data)).yaml)[1].get("name")
    return written[: rules.DESCRIPTION_CHARS] if isinstance(written, str) and written != repaired["name"] else None


def quote_prose(source: str) -> tuple[str, Fields, list[Fault]]:
    """Parse `source`, quoting each value that stops the parser only because it is unquoted. No line moves."""
    faults: list[Fault] = []
    while True:
        try:
            return source, frontmatter.parse_yaml(source), faults
        except FrontmatterError as error:
            lines = source.split("\n")
            fault = error.rule == "yaml-syntax" and len(faults) < _QUOTINGS and _quote_value(lines, error.line - 2)
            if not fault:
                raise
            source = "\n".join(lines)
            faults.append(fault)


def _quote_value(lines: list[str], at: int) -> Fault | None:
    """Quote, in `lines`, the value that line `at` belongs to."""
    at = first = min(at, len(lines) - 1)
    top = next((index for index in range(at, -1, -1) if lines[index][:1].strip()), at)
    if re.match(r"description:[ \t]+[^\s#]", lines[top]):  # Only there is a wrapped line surely prose, not a key.
        first = top
    if not (pair := _PAIR.fullmatch(lines[first])):
        return None
    last = first
    for index in range(first + 1, len(lines)):
        text = lines[index].strip()
        if text and (text.startswith("#") or not lines[index].startswith(pair["indent"] + " ")):
            break
        if _FIELD.match(text):
            return None
        last = index if text else last
    starts = {i: len(lines[i]) - len(lines[i].lstrip()) for i in range(first + 1, last + 1) if lines[i].strip()}
    starts = {first: pair.start("value"), **starts}
    texts = {index: lines[index][start:].rstrip(" \t\r") for index, start in starts.items()}
    texts[last] = _COMMENT.sub("", texts[last]).rstrip(" \t")
    if not _PROSE.match(" ".join(texts.values())):
        return None
    for index, text in texts.items():
        line, start = lines[index], starts[index]
        inner = '"' * (index == first) + quoted(text)[1:-1] + '"' * (index == last)
        lines[index] = line[:start] + inner + line[start + len(text) :]
    message = f"the value of {pair['key']!r} is unquoted, and YAML reads part of it as syntax"
    return Fault("yaml-unquoted", message, "put the value in quotes", first + 2, starts[first] + 1, "quoted")


def _mend_fields(draft: "Draft", fields: Fields, folder: str) -> list[Fault]:
    places, faults = draft.places(), list[Fault]()
    while found := list(rules.violations(fields)):
        # Metadata goes first, since a shortened text is kept there.
        rule, field, message, fix = min(found, key=lambda violation: violation.field != "metadata")
        line, column = places.get(field, (1, 1))
        try:
            tried = any(fault.rule == rule for fault in faults)
            remedy = "" if tried else _mend(draft, fields, rule, field, folder)
            fields = frontmatter.parse_yaml(draft.source)
        except FrontmatterError:  # An unusual layout that the edit did not fit.
            remedy = ""
        if not remedy:
            raise BeyondRepair(rule, message, fix, line, column)
        faults.append(Fault(rule, message, fix, line, column, remedy))
    return sorted(faults, key=lambda fault: fault.line)


def _mend(draft: "Draft", fields: Fields, rule: str, field: str, folder: str) -> str:
    """Edit `draft`, and say how. Nothing is said of a fault with no obvious meaning."""
    root = draft.root()
    pair = root.pairs().get(field)
    if field == "name":
        written = (pair[1].text or "") if pair and fields[field] is not None else ""
        name = name_for(*((folder,) if rules.is_name(folder) and not rules.is_name(written) else (written, folder)))
        draft.set_name(name)
        return f"named {name!r}"
    if not pair:
        return ""
    key, node = pair
    value = fields[field]
    if rule == "metadata-type" and value in (None, "", []):
        draft.replace([(key, node, "{}")])
        return "made an empty mapping"
    if rule == "metadata-value":
        wrong = [(name, pair) for name, pair in node.pairs().items() if not isinstance(value[name], str)]
        draft.replace([(*pair, quoted(_metadata_text(name, pair[1], value[name]))) for name, pair in wrong])
        return "quoted"
    if rule in ("allowed-tools-type", "compatibility-type"):
        words = "" if value is None else node.joined(" " if field == "allowed-tools" else ", ")
        if words is not None:
            draft.replace([(key, node, quoted(words))])
            return "written as one string"
    if rule in ("description-length", "compatibility-length"):
        return _shorten(draft, fields, field)
    return ""


def _metadata_text(name: str, node: "_Node", value: Any) -> str:
    words = node.joined(" ") if name == "skillward-tools" else node.text
    return json.dumps(value, ensure_ascii=False) if words is None else words


def _shorten(draft: "Draft", fields: Fields, field: str) -> str:
    whole, kept = fields[field], f"skillward-{field}"
    limit = rules.DESCRIPTION_CHARS if field == "description" else rules.COMPATIBILITY_CHARS
    # JavaScript clients count UTF-16 units.
    cut = whole.strip().encode("utf-16-le")[: 2 * (limit - 1)].decode("utf-16-le", "ignore")
    short = cut[:space] if (space := cut.rfind(" ")) > len(cut) - 40 > 0 else cut
    draft.replace([(*draft.root().pairs()[field], quoted(short.rstrip() + "…"))])
    while kept in fields.get("metadata", {}):
        kept += "-full"
    root = draft.root()
    if metadata := root.pairs().get("metadata"):
        draft.insert(metadata[1], f"{kept}: {quoted(whole)}")
    else:
        indent = " " * root.column
        draft.source += f"{indent}metadata:{draft.newline}{indent}  {kept}: {quoted(whole)}{draft.newline}"
    return f"shortened, with the whole text in metadata.{kept}"


class _Node(NamedTuple):
    """A YAML value and the span of its text."""

    event: Any
    start: int
    end: int
    children: list["_Node"]

    @property
    def text(self) -> str | None:
        return self.event.value if isinstance(self.event, yaml.ScalarEvent) else None

    @property
    def column(self) -> int:
        return int(self.event.start_mark.column)

    def pairs(self) -> dict[str, tuple["_Node", "_Node"]]:
        return {key.event.value: (key, value) for key, value in zip(*[iter(self.children)] * 2, strict=True)}

    def joined(self, separator: str) -> str | None:
        """A scalar, or a list of scalars, as one text."""
        items = self.children if isinstance(self.event, yaml.SequenceStartEvent) else [self]
        texts = [item.text for item in items if item.text is not None]
        return separator.join(filter(None, texts)) if len(texts) == len(items) else None

    def scalars(self) -> Iterator["_Node"]:
        if self.text is not None:
            yield self
        for child in self.children:
            yield from child.scalars()


class Draft:
    """Frontmatter that parses, under edit. An edit makes earlier nodes stale."""

    def __init__(self, source: str, newline: str) -> None:
        self.source, self.newline = source, newline

    def root(self) -> _Node:
        lines = [0, *(found.end() for found in re.finditer("\n", self.source))]
        stack: list[tuple[Any, list[_Node]]] = [(None, [])]
        for event in frontmatter.events(self.source):
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append((event, []))
            elif isinstance(event, yaml.ScalarEvent | yaml.CollectionEndEvent):
                first: Any
                first, children = stack.pop() if isinstance(event, yaml.CollectionEndEvent) else (event, [])
                last: Any = event.end_mark
                start, end = (lines[mark.line] + mark.column for mark in (first.start_mark, last))
                # libyaml runs a block on to the next token, over blank lines and comments.
                if children and not first.flow_style:
                    end = children[-1].end
                elif isinstance(first, yaml.ScalarEvent) and first.style in ("|", ">"):
                    end = start + len(self.source[start:end].rstrip(" \t\r\n"))
                stack[-1][1].append(_Node(first, start, end, children))
        return stack[0][1][0]

    def places(self) -> dict[str, tuple[int, int]]:
        return {name: (key.event.start_mark.line + 2, key.column + 1) for name, (key, _) in self.root().pairs().items()}

    def replace(self, edits: list[tuple[_Node, _Node, str]]) -> None:
        """Give each key, in the order of the text, a new value. Comments inside the old one move above the key."""
        for key, value, text in reversed(edits):
            gap = self.source[key.end : value.start]
            gap = gap if re.fullmatch(r"[ \t]*:[ \t]+", gap) else ": "
            above = "".join(f"{comment}{self.newline}{' ' * key.column}" for comment in self._comments(key, value))
            written = above + self.source[key.start : key.end] + gap + text
            self.source = self.source[: key.start] + written + self.source[value.end :]

    def insert(self, mapping: _Node, pair: str) -> None:
        """Make `pair` the first of `mapping`."""
        if mapping.event.flow_style:
            at, text = mapping.start + 1, pair + ", " * bool(mapping.children)
        else:
            at, text = mapping.start, pair + self.newline + " " * mapping.column
        self.source = self.source[:at] + text + self.source[at:]

    def set_name(self, name: str) -> None:
        # Some words and all that opens with a digit are not text to every parser.
        text = quoted(name) if re.fullmatch(r"\d.*|null|true|false|y|n|yes|no|on|off", name) else name
        pair = (root := self.root()).pairs().get("name")
        self.replace([(*pair, text)]) if pair else self.insert(root, f"name: {text}")

    def _comments(self, key: _Node, value: _Node) -> Iterator[str]:
        at = key.end
        for scalar in [*value.scalars(), None]:
            until = scalar.start if scalar else value.end
            if scalar and scalar.event.style in ("|", ">"):  # Its first line holds no content.
                until = min(self.source.index("\n", until), scalar.end)
            yield from re.findall(r"#[^\r\n]*", self.source[at:until])
            at = scalar.end if scalar else at
