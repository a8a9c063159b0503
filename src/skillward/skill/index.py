"""The older discovery form: the resource `skill://index.json`."""

import msgspec

SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"


class IndexItem(msgspec.Struct, frozen=True, gc=False):
    name: str
    type: str
    description: str
    url: str


def encode_index(items: list[IndexItem]) -> bytes:
    return msgspec.json.encode({"$schema": SCHEMA, "skills": items})
