"""Register and remove servers. Nothing here contacts one."""

import secrets
import shutil

import msgspec

from skillward.errors import UsageError
from skillward.host.refresh import Contact
from skillward.host.state import State, stored
from skillward.skill.entry import digest_json
from skillward.skill.rules import NAME_GRAMMAR, is_name
from skillward.source import Source
from skillward.sources.parsing import check_source
from skillward.store.audit.chain import Record
from skillward.store.snapshot import ServerRow


class Server(msgspec.Struct, frozen=True):
    id: str
    label: str
    source: Source
    contact: Contact


def servers(state: State) -> list[Server]:
    return [stored(dict(zip(Server.__struct_fields__, row, strict=True)), Server) for row in state.store.servers()]


def add(state: State, label: str, source: Source, actor: str) -> None:
    """Adding the same server again only replaces the names of its credentials."""
    if not is_name(label):
        raise UsageError(f"A label has {NAME_GRAMMAR}; found {label!r:.80}.")
    check_source(source)
    plain = msgspec.json.decode(msgspec.json.encode(source))
    with state.store.changing() as change:
        if not (server := state.registry(change.before).servers.get(label)):
            empty = digest_json({})
            server = ServerRow(id=secrets.token_hex(8), label=label, source=plain, toolset=empty, toolsets={empty: {}})
        elif (old := msgspec.convert(server.source, Source)).identity != source.identity:
            remedy = f"Choose another label, or `skillward remove {label}` first, which drops its approvals."
            raise UsageError(f"{label} is already {old.address}. {remedy}")
        change.put_server(msgspec.structs.replace(server, source=plain))
        change.record(
            [Record(actor=actor, event="add", outcome="added", server=label, detail={"source": source.address})]
        )


def remove(state: State, label: str, actor: str) -> None:
    with state.store.changing() as change:
        server = state.registry(change.before).server(label)
        change.drop_server(server)
        change.record([Record(actor=actor, event="remove", outcome="removed", server=label)])
    state.cache.drop(server)
    shutil.rmtree(state.credentials(server.id), ignore_errors=True)
