"""Register and remove servers, and remember how contact with each went. Nothing here contacts one."""

import re
import secrets
import shutil
from typing import Any

import msgspec
from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, UsageError
from skillward.host.registry import Registry
from skillward.host.state import State
from skillward.skill.entry import digest_json
from skillward.skill.inert import one_line
from skillward.skill.rules import NAME_GRAMMAR, is_name
from skillward.source import Source
from skillward.sources.kinds import KINDS
from skillward.sources.parsing import check_source
from skillward.sources.upstream import Declaration, Form
from skillward.store.audit.chain import Record
from skillward.store.database import damaged
from skillward.trust.decisions import check_ours
from skillward.trust.policy import source_refusal
from skillward.trust.records import OnChange, ServerRecord
from skillward.trust.sharing import overlaps


class Contact(msgspec.Struct, frozen=True, kw_only=True):
    """How a server's last refresh went. Its text is for people only."""

    declaration: Declaration | None = None
    form: Form | None = None
    refreshed: str | None = None
    """When a listing last succeeded."""
    or_later: bool = False
    """Whether a long-running process may have had later ones. It stores no time while nothing else changes."""
    error: str | None = None
    refused: bool = False
    """Whether it has refused our credential, and has not answered since."""
    notes: tuple[str, ...] = ()


class Server(msgspec.Struct, frozen=True):
    id: str
    label: str
    source: Source
    on_change: OnChange
    contact: Contact
    team: bool = False
    """Whether it is a joined team's, whose gateway alone reaches it."""

    @property
    def mcp(self) -> bool:
        """Whether it is an MCP server, and not a folder or repository."""
        return self.on_change == "revoke"


def servers(state: State, only: str | None = None) -> list[Server]:
    """All of them, or the one whose id is `only`. Blocks."""
    try:
        rows = (dict(zip(Server.__struct_fields__, row, strict=False)) for row in state.store.servers(only))
        return [msgspec.convert(row, Server) for row in rows]
    except msgspec.ValidationError as error:
        raise damaged(error) from None


def with_those_of_team(state: State, own: list[Server]) -> list[Server]:
    """And without those of our own that are set aside."""
    heard, failure = state.team.heard, state.team.failure
    if not heard or not heard.state:
        return own
    contact = Contact(
        error=one_line(failure.for_people()) if failure else heard.refused or None, refused=bool(heard.refused)
    )
    theirs = {
        each.label: Server(each.id, each.label, each.source, each.on_change, contact, True)
        for each in heard.state.servers
    }
    return [
        server
        for _, server in sorted(
            ({each.label: each for each in own if not heard.state.claims(each.source)} | theirs).items()
        )
    ]


def last_contact(state: State, server_id: str) -> Contact:
    """Blocks."""
    return next((server.contact for server in servers(state, server_id)), Contact())


def as_known_here(state: State, server: Server) -> Server:
    """With the time at which this process last reached it, if that is later than the stored one."""
    reached, contact = state.reached(server.id), server.contact
    if reached and contact.refreshed and reached > contact.refreshed:
        return replace(server, contact=replace(contact, refreshed=reached, or_later=False))
    return server


def add(state: State, label: str, source: Source, on_change: str | None, reset: bool, moved: bool, actor: str) -> None:
    """Adding a label again keeps its decisions and, without `reset`, each option that is not given. Blocks."""
    if not is_name(label):
        raise UsageError(f"A label has {NAME_GRAMMAR}; found {label!r:.80}.")
    if source.kind not in KINDS:
        raise UsageError(f"Only its gateway can reach {source.address}. Run `skillward join`.")
    kind = KINDS[source.kind]
    if on_change is not None and kind.mcp:
        raise UsageError("--on-change is for folders and repositories. A change at an MCP server ends the approval.")
    if on_change not in (None, "keep", "stop"):
        raise UsageError(f"--on-change takes keep or stop; found {on_change!r:.40}.")
    with state.store.changing() as change:
        registry = state.registry(change.before)
        if (old := registry.servers.get(label)) and old.team:
            raise UsageError(f"{label} is a label of your team's. Choose another.", rule="team-decides")
        check_allowed(state, registry, source)
        if label in registry.snapshot.set_aside:
            registry.server(label)
        moved_from = _moved_from(registry.server(label) if moved else old, source, moved)
        if old and not reset:
            source = source.with_options_of(old.source)
        check_source(source)
        empty = digest_json({})
        server = old or ServerRecord(
            id=secrets.token_hex(8),
            label=label,
            source=source,
            on_change=kind.on_change,
            toolset=empty,
            toolsets={empty: {}},
        )
        server = replace(
            server,
            barred=False,
            source=source,
            moved_from=moved_from,
            on_change=on_change or (kind if reset else server).on_change,
        )
        change.put_server(server)
        detail: dict[str, Any] = {"source": source.address, "on_change": server.on_change}
        if old and old.source.publisher != source.publisher:
            detail["moved_from"] = old.source.address
        if source.settings:  # Only their names: a secret that was taken for a setting could never leave the audit.
            detail["settings"] = sorted(source.settings)
        change.record([Record(actor=actor, event="add", outcome="added", server=label, detail=detail)])


def _moved_from(old: ServerRecord | None, source: Source, moved: bool) -> tuple[Source, ...]:
    """An approval of bytes can follow them to another address. An MCP server's would send tool calls there too."""
    if old and old.source.publisher != source.publisher:
        can_move = old.source.kind == source.kind and not KINDS[source.kind].mcp
        if not (can_move and moved):
            remedy = f"Choose another label, or `skillward remove {old.label}` first, which drops its approvals."
            remedy += " If it has only moved, give --moved, which keeps them." * can_move
            raise UsageError(f"{old.label} is already {old.source.address}. {remedy}")
    return tuple(each for each in old.addresses if each.publisher != source.publisher) if old else ()


def check_allowed(state: State, registry: Registry, source: Source) -> None:
    """Whether this machine may have that source for its own."""
    if (team := state.team.heard and state.team.heard.state) and team.claims(source):
        labels = [each.label for each in team.servers if overlaps(source, each)]
        remedy = f"`skillward list {labels[0]}` shows what it gives you." if labels else "Ask one of its reviewers."
        raise ApprovalNeeded(f"Your team decides on {source.address}. {remedy}", rule="team-decides")
    if not registry.snapshot.policy.allows(source):
        raise source_refusal(source.address)


def remove(state: State, label: str, actor: str) -> None:
    """Blocks."""
    with state.store.changing() as change:
        server = state.registry(change.before).server(label)
        check_ours(server, label)
        change.drop_server(server)
        change.record([Record(actor=actor, event="remove", outcome="removed", server=label)])
    shutil.rmtree(state.credentials(server.id), ignore_errors=True)
    forget_repositories(state)


def forget_repositories(state: State) -> None:
    """Those of servers that were removed, here or by a process with another home. Blocks."""
    from skillward.sources.files.leftovers import discard, is_temporary, names_in

    names = names_in(state.repositories)  # Before the servers are read, or one that was just added would lose its own.
    for name in names - state.store.sync().servers.keys():
        if re.fullmatch("[0-9a-f]{16}", name) or is_temporary(name):  # Anything else is not ours.
            discard(state.repositories / name)
