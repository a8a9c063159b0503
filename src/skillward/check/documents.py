"""A saved JSON document: its syntax, then the contract of whichever kind it is."""

from collections.abc import Iterator

from skillward.check import contracts, discovery, jsontext
from skillward.check.kinds import CACHE_HINTS, INDEX_TEXT, NAMES, Document, recognise
from skillward.check.rules import finding
from skillward.check.samples import Say, check_sample, quietly, select_tool
from skillward.skill.findings import Finding


def check_document(data: bytes, *, name: str = "", schema: bytes | None = None, say: Say = quietly) -> list[Finding]:
    """The findings in a document, reported at the file `name`.

    With `schema`, which is a tool or a bare JSON Schema, the document is that tool's arguments or one of its results.
    """
    if schema is not None:
        return check_sample(data, select_tool(schema, say=say), name=name, say=say)
    try:
        parsed = jsontext.parse(data)
    except jsontext.NotJson as error:
        return [error.finding(name)]
    kind, value, at = document = recognise(parsed.value, name)
    say(f"{name or 'The document'} was checked as {NAMES[kind]}.")
    envelope = contracts.envelope_findings(parsed.value, name) if at else ()
    found = jsontext.located(parsed, name, [*envelope, *_contract_findings(document, name)])
    if kind == "read":
        found += jsontext.located_within(parsed, at + INDEX_TEXT, _check_served_index(value["contents"][0], name))
    return sorted(found, key=lambda each: (each.line, each.column))


def format_document(data: bytes) -> str:
    """The document indented, with its keys, their order and the spelling of each value as they were."""
    return jsontext.indented(jsontext.parse(data).text) + "\n"


def _check_served_index(content: dict[str, str], name: str) -> list[Finding]:
    try:
        parsed = jsontext.parse(content["text"].encode())
    except jsontext.NotJson as error:
        return [error.finding(name)]
    return jsontext.located(parsed, name, discovery.check_index(parsed.value, name)[1])


def _contract_findings(document: Document, name: str) -> Iterator[Finding]:
    kind, value, at = document
    if key := {"listing": "skills", "get": "skill", "tools": "tools"}.get(kind):
        # A saved tools/list may be of any revision, so only one that shows a hint is held to all three.
        hints = kind != "tools" or bool(value.keys() & CACHE_HINTS)
        yield from discovery.result_findings(value, key, name, at, hints=hints)
    match kind, value:
        case "index", _ if not at and discovery.is_site_index(value, name):
            yield from discovery.check_site_index(value, name)
        case "index", _:
            yield from discovery.check_index(value, name, at)[1]
        case "listing", {"skills": list() as items}:
            yield from discovery.check_listing(items, name, at)[1]
        case "get", {"skill": dict() as entry}:
            yield from discovery.check_raw_entry(entry, name, f"{at}/skill")[1]
        case "entry", _:
            yield from discovery.check_raw_entry(value, name, at)[1]
        case "tools", {"tools": list() as tools}:
            yield from contracts.toolset_findings(tools, name, at)
        case "tool", _:
            yield from contracts.tool_findings(value, name, at)
        case "schema", _:
            yield from contracts.schema_findings(value, name, at)
        case "call", _:
            yield from contracts.call_findings({}, value, name, at)
        case "error", _:
            yield contracts.error_finding(value, name, at)
        case "unknown", _:
            yield finding("document-unknown", "it is JSON, but of no kind that has a contract here", name, pointer=at)
