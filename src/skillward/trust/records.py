"""What is stored about servers, versions and decisions. None of it changes: a decision makes new records."""

from typing import Any, Literal

import msgspec

from skillward.rules import Rule
from skillward.skill.entry import Entry
from skillward.skill.index import IndexItem
from skillward.source import Source

OnChange = Literal["keep", "stop", "revoke"]
Grant = Literal["allowed-tools", "exec"]
ToolChoice = tuple[str, ...] | Literal["all", "default"]
"""Tool names, with `LABEL:TOOL` for another server's; every tool of the server; or those that the skill names."""
Via = Literal["review", "install", "lockfile"]
"""How an approval came about. Only a review speaks for every project on a machine."""
Tool = dict[str, Any]
Toolset = dict[str, Tool]
"""MCP tool definitions by name."""


class Traits(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a version's bytes and its place tell, and its entry does not. No part of the fingerprint."""

    body: str = ""
    """The digest of `SKILL.md` after its frontmatter, once that has been read."""
    code: tuple[str, ...] = ()
    """The files read so far that would run something, although their names do not say so."""
    folder: str | None = None
    """Where a folder or repository keeps it. None for an MCP server."""
    aliases: tuple[str, ...] = ()
    """The other URIs that lead to that folder."""
    links: tuple[str, ...] = ()
    """Their paths, as the source spells them."""
    holds: tuple[tuple[str, str], ...] = ()
    """The skill path and the folder of each skill that a symlink brings into this one."""
    left_out: tuple[str, ...] = ()
    """What that folder holds that git ignores, or that is a secret."""
    executable: tuple[str, ...] = ()
    author_head: str | None = None
    """The frontmatter as its author wrote it, where it was repaired only in ways that coding agents do not need."""
    repaired: bool = False
    author_digest: str | None = None
    """The digest of `SKILL.md` as its author wrote it, where it was repaired. A signature covers that one."""
    author_name: str | None = None
    """The name as its author wrote it, where that had to be replaced."""
    manual: bool = False
    """Whether its file for Codex lets only a person start it, once that has been read."""
    plugin: str | None = None
    origin: str | None = None
    """The commit, or the digest of the archive, in which it was last seen."""


class Version(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    uri: str
    fingerprint: str
    entry: Entry | None = None
    """None if there is no well-formed entry."""
    index_item: IndexItem | None = None
    """Set for a skill found through the index alone, whose entry has no files until it is inspected."""
    rule: Rule | None = None
    """Why it is unusable, if it is."""
    problem: str = ""
    """The same for a person. It may quote the server."""
    traits: Traits = Traits()

    def digests(self) -> dict[str, str]:
        """By path in the skill."""
        return {path: file.digest for path, file in self.entry.by_path().items()} if self.entry else {}


class Approver(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    by: str
    at: str
    reason: str = ""
    inspected: bool = False
    """Whether the content was displayed, and not only listed."""
    unattended: bool = False


class OtherTool(msgspec.Struct, frozen=True, gc=False):
    """A tool of a server other than the skill's own."""

    server_id: str
    definition: Tool


class Approval(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    version: Version
    approvers: tuple[Approver, ...]
    token: str
    """New whenever the terms change. Whatever was loaded under it stops working when the token goes."""
    grants: tuple[Grant, ...]
    tools: ToolChoice
    toolset: str
    """The digest of the tool definitions that are pinned."""
    other_tools: dict[str, OtherTool] = {}
    """The pins of other servers' tools, by `LABEL:TOOL`."""
    state: Literal["valid", "lapsed", "ended"] = "valid"
    """A change at an MCP server makes it lapse, and a person ends it. Neither is ever undone."""
    overrides: tuple[str, ...] = ()
    """The ids of the denials in spite of which it was given."""
    migrated: bool = False
    """It comes from database format 0001, and has not been compared with its folder or repository since."""
    via: Via = "review"
    revoked: tuple[Grant, ...] = ()
    """The grants that a person took back."""

    @property
    def fingerprint(self) -> str:
        return self.version.fingerprint


class Denial(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    id: str
    label: str
    version: Version
    by: str
    at: str
    reason: str = ""
    binds_id: bool = True
    """Until someone approves the skill. After that only this version's content stays denied."""
    adopted: bool = False
    """It was made elsewhere, and came here in a lockfile or from a team."""
    content: str | None = None
    """Set in a team's denial, whose version tells nothing but digests: one digest for all its files."""


class ServerRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    """New each time a label is added, so that no approval passes from one server to the next of that label."""
    label: str
    source: Source
    on_change: OnChange
    toolset: str
    """The digest of its current tools."""
    toolsets: dict[str, Toolset]
    """Its current tools, and those that approvals pin, by digest."""
    moved_from: tuple[Source, ...] = ()
    """The addresses that it had, which lockfiles may still name."""
    team: bool = False
    """Whether it is a joined team's. Then it is stored nowhere here, and only the team decides on its skills."""
    barred: bool = False
    """Whether the policy rules it out. That is judged anew for each policy, and never stored."""
    neighbours: "dict[str, ServerRecord]" = {}
    """By label, the MCP servers whose tools a reviewer can bind. Never stored."""

    @property
    def tools(self) -> Toolset:
        return self.toolsets[self.toolset]

    @property
    def addresses(self) -> tuple[Source, ...]:
        return self.source, *self.moved_from


class SkillRecord(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    key: str
    server_id: str
    offered: Version
    listed: bool = True
    """Whether the server's listing had it when it was last offered."""
    approvals: tuple[Approval, ...] = ()
    """One for each approved version. Only the last can be in service; it stays when it ends, for the diff."""
    absence_accepted: bool = False
    """A reviewer has chosen to keep it in service, although its source offers nothing usable."""
    votes: tuple[Approval, ...] = ()
    """Each is one person's approval of the version on offer, or of more for the one in service. It waits for others."""

    @property
    def last_approval(self) -> Approval | None:
        return self.approvals[-1] if self.approvals else None

    @property
    def valid_approvals(self) -> list[Approval]:
        return [approval for approval in self.approvals if approval.state == "valid"]

    @property
    def pinned_toolsets(self) -> set[str]:
        return {approval.toolset for approval in (*self.approvals, *self.votes)}

    def referenced(self) -> set[str]:
        """The digests of the bytes that the store may hold for this skill."""
        entries = (self.offered.entry, *(approval.version.entry for approval in self.approvals))
        return {file.digest for entry in entries if entry for file in entry.files}
