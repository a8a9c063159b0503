"""What a team tells a joined machine. An agent's credential gets no word that a person has not approved for it."""

from urllib.parse import urlsplit

from msgspec.structs import replace

from skillward.skill.entry import Entry, File, digest_json
from skillward.skill.uri import SKILL_FILE, root_of
from skillward.source import Source
from skillward.trust.copies import of_version
from skillward.trust.denials import content_digest
from skillward.trust.records import Approval, Approver, Denial, ServerRecord, Traits, Version
from skillward.trust.standing import Standing

DECIDER = "your team"
_NO_TOOLS = digest_json({})
_HIDDEN_LABEL, _HIDDEN_URI = "(team)", f"skill://hidden/{SKILL_FILE}"  # No real label has brackets.


def shared_server(server: ServerRecord) -> ServerRecord:
    """Without its tools, which only a load gives, and without any address that could hold a secret or a path."""
    source, *earlier = (_shared_source(each, server.label) for each in server.addresses)
    return ServerRecord(
        id=f"team {server.id}",
        label=server.label,
        source=source,
        moved_from=tuple(each for each in earlier if each.publisher != source.publisher),
        on_change=server.on_change,
        toolset=_NO_TOOLS,
        toolsets={_NO_TOOLS: {}},
        team=True,
    )


def _shared_source(source: Source, label: str) -> Source:
    is_remote = not source.location.startswith(("/", "file:", "\\\\")) and source.location[1:2] != ":"
    if source.kind in ("git", "archive", "site") and is_remote and not urlsplit(source.location).query:
        return Source(kind=source.kind, location=source.location, ref=source.ref, subdirectory=source.subdirectory)
    return Source(kind="team", location=label)


def origin(source: Source) -> str:
    """The same for one repository, archive or site in any spelling and at any ref. It does not tell the address."""
    return digest_json(source.publisher[:2])


def overlaps(own: Source, team: ServerRecord) -> bool:
    """Whether a machine's own source could offer a skill of this server of its team, which alone decides on those.

    A forge goes on answering at a repository's earlier address, so that counts too.
    """

    def overlaps_at(address: Source) -> bool:
        folders = [f"{each.subdirectory}/" if each.subdirectory else "" for each in (own, address)]
        return origin(own) == origin(address) and max(folders).startswith(min(folders))

    return any(map(overlaps_at, team.addresses))


def usable_versions(now: Standing) -> list[Standing]:
    """Each approved version that a project may have, the one in service last."""
    versions = (of_version(now, approval.fingerprint) for approval in now.record.valid_approvals)
    return [version for version in versions if version and version.approval]


def shared_approval(approval: Approval) -> Approval:
    """Who approved it, and why, is for the team's audit. Whatever the team has put in service counts as reviewed."""
    version = replace(approval.version, index_item=None, traits=replace(approval.version.traits, left_out=()))
    approvers = tuple(Approver(by=DECIDER, at=each.at) for each in approval.approvers[-1:])
    return replace(
        approval, version=version, approvers=approvers, toolset=_NO_TOOLS, other_tools={}, migrated=False, via="review"
    )


def shared_denial(denial: Denial, *, may_know_id: bool) -> Denial:
    """Enough to know the same files anywhere, and the same text under another name. It tells nothing of either."""
    old, uri = denial.version, denial.version.uri if may_know_id else _HIDDEN_URI
    entry = None
    if digest := old.digests().get(SKILL_FILE):
        entry = Entry(uri, {"name": root_of(uri).rpartition("/")[2], "description": ""}, (File(uri, digest, 0),))
    traits = Traits(body=old.traits.body, folder=old.traits.folder if may_know_id else None)
    return Denial(
        id=denial.id,
        label=denial.label if may_know_id else _HIDDEN_LABEL,
        version=Version(uri, old.fingerprint, entry, rule=None if entry else "withdrawn", traits=traits),
        by=DECIDER,
        at=denial.at,
        binds_id=denial.binds_id,
        adopted=True,
        content=denial.content or content_digest(old),
    )
