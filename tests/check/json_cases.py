"""Documents and helpers for the tests of the JSON tools."""

from tests.check.test_documents import compare_documents, encoded

NUMBERED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
OPEN = {"name": "t", "inputSchema": {"type": "object"}}
TYPED = OPEN | {"outputSchema": NUMBERED}


def data(value):
    return value.encode() if isinstance(value, str) else encoded(value)


def differences(a, b):
    return [(each.place, each.change) for each in compare_documents(data(a), data(b)).differences]


def at(document, found):
    """The text from a finding's place to the end of its line."""
    return document.decode().split("\n")[found.line - 1][found.column - 1 :]


def errors(findings):
    return [(found.rule, found.pointer) for found in findings if found.severity == "error"]


def read_result(text, **more):
    return {"contents": [{"uri": "skill://index.json", "text": text, **more}]}


def reply(**fields):
    return {"jsonrpc": "2.0", "id": 1, **fields}


def variants(value):
    """`value` with one change: a part replaced, dropped, repeated or moved."""
    yield from (other for other in (True, "skill://c/SKILL.md") if other is not value)
    if isinstance(value, dict):
        yield value | {"new": 1}
        for key, inner in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in variants(inner))
    elif isinstance(value, list):
        yield from (other for other in (value[::-1], value[1:], value + value[-1:]) if other != value)
        for number, inner in enumerate(value):
            yield from ([*value[:number], changed, *value[number + 1 :]] for changed in variants(inner))
