"""Tools that a skill names but its server lacks.

Skills also name functions, fields, and the tools of the agent and of other servers. So a word in prose counts only if
it nearly spells one of this server's tools, or if the text calls it a tool and points to no other server.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches

import msgspec

from skillward.check.rules import finding
from skillward.skill.entry import Entry
from skillward.skill.findings import Finding
from skillward.skill.rules import DECLARATION_KEY
from skillward.trust.records import Toolset
from skillward.trust.tools import declared

_MOST_NAMES = 200  # Each is compared with every tool, and a real skill has a few dozen.
_NAME = re.compile(r"(?<![\w./$-])(?:`([A-Za-z][\w-]{2,127})(?:\([^`\n]{0,200}\))?`|([a-z][a-z0-9]*+_\w{1,100}+))")
_COMPOUND = re.compile(r"[A-Za-z0-9][_-][A-Za-z]|[a-z][A-Z]")
_TOOL_BEFORE = re.compile(r"\btool:? \**$", re.IGNORECASE)
_CALL_BEFORE = re.compile(r"\b(?:call|calling|invoke) (?:the )?\**$", re.IGNORECASE)
_TOOL_AFTER = re.compile(r"\** tool\b(?! is available| exists)")
_FENCED = re.compile(r"^[ \t]*```", re.MULTILINE)
_SNAKE = re.compile(r"(?!mcp_)[a-z][a-z0-9]*(?:_[a-z0-9]+)+")
_OTHER_SERVER = re.compile(r"MCP\b(?<!\wMCP)|mcp_(?<!\wmcp_)|Copilot|VS Code")  # A leading `\b` is slow.


class Mentions:
    def __init__(self, tools: Toolset) -> None:
        self._tools = tools
        self._by_plain = {_plain(name): name for name in tools}
        # Arguments, fields and values: whatever the definitions say is not a misspelled tool.
        self._vocabulary = set(re.findall(r"[\w-]+", msgspec.json.encode(tools).decode()))
        self._near: dict[str, str | None] = {}

    def findings(self, entry: Entry, text: str, file: str) -> Iterator[Finding]:
        listed = declared(entry) or []
        for name in dict.fromkeys(listed[:_MOST_NAMES]):
            if name not in self._tools:
                message = f"{DECLARATION_KEY} names {name!r:.130}, which is not in tools/list"
                yield finding("tool-missing", message + self._advice(name), file)
        if self._tools:
            yield from self._prose_findings(entry, text, file, set(listed))

    def _prose_findings(self, entry: Entry, text: str, file: str, seen: set[str]) -> Iterator[Finding]:
        prose = "".join("\n" * part.count("\n") if n % 2 else part for n, part in enumerate(_FENCED.split(text)))
        words = [(found[1] or found[2], found) for found in _NAME.finditer(prose)]
        candidates = [pair for pair in words if pair[0] not in self._vocabulary and _COMPOUND.search(pair[0])]
        if not candidates:
            return
        seen |= {entry.name, *re.findall(r"[\w-]+", str(entry.frontmatter.get("allowed-tools", "")))}
        uses_server = any(name in self._tools and _COMPOUND.search(name) for name, _ in words)
        only_server = uses_server or not _OTHER_SERVER.search(text)
        has_code = "```" in text
        for name, found in candidates[: _MOST_NAMES * 10]:
            before = prose[max(found.start() - 24, 0) : found.start()]
            named_tool = _TOOL_BEFORE.search(before) or _TOOL_AFTER.match(prose, found.end())
            # Where a skill teaches programming, what it calls are functions.
            called = _CALL_BEFORE.search(before) and (uses_server or not has_code)
            claimed = (named_tool or called) and only_server and _SNAKE.fullmatch(name)
            if name not in seen and (claimed or self._misspelled(name)):
                seen.add(name)
                line, message = prose.count("\n", 0, found.start()) + 1, f"{name!r} is not in tools/list"
                column = found.start() - prose.rfind("\n", 0, found.start())
                yield finding("tool-mention", message + self._advice(name), file, line=line, column=column)

    def _misspelled(self, name: str) -> bool:
        if name not in self._near:
            self._near[name] = next(iter(get_close_matches(_plain(name), self._by_plain, 1, 0.88)), None)
        return self._near[name] is not None

    def _advice(self, name: str) -> str:
        nearest = get_close_matches(_plain(name), self._by_plain, 1, 0)
        return f"; the nearest is {self._by_plain[nearest[0]]!r}" if nearest else "; the server has no tools"


def _plain(name: str) -> str:
    return re.sub("[_.-]", "", name[:128].lower())
