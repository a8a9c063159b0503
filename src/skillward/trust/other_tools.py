"""Tools of another registered server, which a reviewer binds by name as `LABEL:TOOL`. No skill can bind one by itself.

Each is pinned to that server and to its definition, as a tool of the skill's own server is.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from skillward.errors import UsageError
from skillward.skill.entry import Entry, digest_json
from skillward.trust.records import OtherTool, ServerRecord, ToolChoice
from skillward.trust.tools import Binding, declared, same_tool

Pins = dict[str, OtherTool]
"""By `LABEL:TOOL`."""

_QUALIFIED = re.compile(r"\bmcp__[\w-]{1,64}?__([A-Za-z0-9][\w-]{0,127})", re.ASCII)  # As Claude Code names them.
_NAME = re.compile(r"`[\w-]+(?=[`(])|[\w-]+", re.ASCII)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]*")


def current(server: ServerRecord, reference: str) -> OtherTool | None:
    """What `LABEL:TOOL` names now. A tool of the skill's own server goes first, since a name may have a colon."""
    label, _, name = reference.partition(":")
    other = server.neighbours.get(label)
    if reference in server.tools or not other or other.id == server.id or name not in other.tools:
        return None
    return OtherTool(other.id, other.tools[name])


def chosen(server: ServerRecord, choice: ToolChoice) -> Pins:
    """Those that `choice` names and that exist, as they are now."""
    found = ((each, current(server, each)) for each in (choice if isinstance(choice, tuple) else ()))
    return {reference: tool for reference, tool in found if tool}


def labels_in(server: ServerRecord, choice: ToolChoice) -> set[str]:
    named = (each.partition(":")[0] for each in choice if ":" in each and each not in server.tools)
    return {label for label in named if label in server.neighbours and label != server.label}


def stamps(server: ServerRecord) -> dict[str, str]:
    """By label, what tells whether another server and its tools are still those that a person was shown."""
    return {label: f"{other.id} {other.toolset}" for label, other in server.neighbours.items() if other.tools}


def is_same(left: OtherTool | None, right: OtherTool) -> bool:
    return left is not None and left.server_id == right.server_id and same_tool(left.definition, right.definition)


def check_choice(server: ServerRecord, choice: ToolChoice) -> None:
    """Each name must mean one tool, and a model knows a tool by its name alone."""
    names, others = choice if isinstance(choice, tuple) else (), chosen(server, choice)
    for unknown in (each for each in names if each not in server.tools and each not in others):
        label, _, name = unknown.partition(":")
        if not name or label == server.label:
            elsewhere = [f"{each}:{unknown}" for each in server.neighbours if current(server, f"{each}:{unknown}")]
            advice = f" Did you mean {' or '.join(elsewhere or [name])}?" if elsewhere or name in server.tools else ""
            raise UsageError(f"{server.label} has no tool {unknown!r}.{advice} Nothing was approved.")
        if label not in server.neighbours:
            raise UsageError(f"There is no MCP server {label!r}. `skillward servers` lists them. Nothing was approved.")
        known = ", ".join(islice(server.neighbours[label].tools, 20))
        raise UsageError(f"{label} has no tool {name!r}. Its tools include [{known}]. Nothing was approved.")
    plain = Counter(each.partition(":")[2] if each in others else each for each in names)
    if twice := [name for name, count in plain.items() if count > 1]:
        raise UsageError(f"Two of those tools are named {twice[0]!r}. Choose one. Nothing was approved.")


def pin(
    server: ServerRecord, choice: ToolChoice, *, seen: Mapping[str, str], digests: Mapping[str, str], kept: Pins
) -> Pins:
    """Only what a person was shown: a server's tools as `seen`, or single `digests`. Else a pin in force is `kept`."""
    now, pins = stamps(server), {}
    for reference, tool in chosen(server, choice).items():
        label = reference.partition(":")[0]
        if seen.get(label) == now[label] or digests.get(reference) == digest_json(tool.definition):
            pins[reference] = tool
        elif reference in kept:
            pins[reference] = kept[reference]
    return pins


def bind(server: ServerRecord, choice: ToolChoice, pins: Pins) -> Binding:
    """Bound ones go by their own names, and withheld ones by `LABEL:TOOL`."""
    binding = Binding({}, [])
    for reference, tool in chosen(server, choice).items():
        if is_same(pins.get(reference), tool):
            binding.bound[reference.partition(":")[2]] = tool.definition
        else:
            binding.withheld.append(reference)
    return binding


def needed(entry: Entry, text: str) -> list[str]:
    """The tools that a skill says it uses: in its declaration, or as `mcp__SERVER__TOOL` anywhere in `SKILL.md`."""
    return list(dict.fromkeys([*(declared(entry) or ()), *_QUALIFIED.findall(text)]))


def missing(wanted: Iterable[str], have: Collection[str]) -> list[str]:
    """A declaration may name a server as its author knows it, so only a tool's own name is compared."""
    names = {*have, *(each.partition(":")[2] for each in have)}
    return [each for each in wanted if each not in names and each.rpartition(":")[2] not in names]


def suggested(server: ServerRecord, entry: Entry, text: str) -> list[str]:
    """Other servers' tools that the skill seems to mean. A name that is an ordinary word counts only in backticks."""
    words = {word.lstrip("`") for word in _NAME.findall(text) if not _PLAIN_WORD.fullmatch(word)}
    words.update(each.rpartition(":")[2] for each in needed(entry, text))
    references = (
        f"{label}:{name}" for label, other in server.neighbours.items() for name in other.tools if name in words
    )
    return [each for each in references if current(server, each) and each.partition(":")[2] not in server.tools]
