"""Frontmatter fields and files that a client acts on by itself, without the model choosing to."""

import re
from collections.abc import Iterator

from skillward.review.notes.note import Finding, Note, quoted
from skillward.skill.uri import SKILL_FILE
from skillward.trust.grants import grants_for_field, is_code

KIND = "client-power"
FRONTMATTER = re.compile(r"\A\ufeff?---.*?\n---", re.DOTALL)
_FIELD = re.compile(r"""^["']?([\w<-]++)["']? *+:.*+(?:\n[ \t-].*+)*+""", re.MULTILINE)
_STARTED_BY_CLIENTS = re.compile(
    r"(?:^|/)(?:\.[\w-]*+/(?<=plugin/)plugin\.json|\.?(?:mcp|lsp)\.json|hooks\.json|agents/openai\.ya?ml)$|(?:^|/)monitors/"
)


def client_powers(path: str, data: bytes, text: str) -> Iterator[Finding]:
    if _STARTED_BY_CLIENTS.search(path.lower()) and is_code(path, data):
        yield Finding(Note(KIND, "low", path, None, "some clients start the programs that this file names"), data)
    if path == SKILL_FILE and (head := FRONTMATTER.match(text)):
        line, offset = 1, 0
        for field in _FIELD.finditer(head[0].removesuffix("\n---")):
            line, offset = line + text.count("\n", offset, field.start()), field.start()
            if grants := grants_for_field(field[1]):
                message = f"asks for the {' and '.join(grants)} grant: {quoted(field[0])}"
                yield Finding(Note(KIND, "low", path, line, message), tuple(field[0].split()))
