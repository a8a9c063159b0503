"""Publish Agent Skills over MCP, and admit them into agents verified, approved and on the record.

Every type in a public signature is here. Names load on first use, because the MCP SDK takes about a second to import
and most commands never need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skillward.agents.run import Run as Run, RunOptions as RunOptions
    from skillward.agents.run_notes import Answer as Answer
    from skillward.agents.run_policy import CrossServerRead as CrossServerRead, Execution as Execution
    from skillward.agents.run_tools import RunTool as RunTool
    from skillward.api import Host as Host
    from skillward.errors import (
        ApprovalNeeded as ApprovalNeeded,
        GrantNeeded as GrantNeeded,
        ServerFault as ServerFault,
        ServerUnreachable as ServerUnreachable,
        SkillUnusable as SkillUnusable,
        SkillwardError as SkillwardError,
        StoreError as StoreError,
        ToolRefused as ToolRefused,
        UnknownSkill as UnknownSkill,
        UsageError as UsageError,
        VerificationFailed as VerificationFailed,
    )
    from skillward.host.delivery import Consent as Consent, Loaded as Loaded
    from skillward.host.host import BaseHost as BaseHost
    from skillward.host.inspection import Review as Review
    from skillward.host.machines import InstalledCopy as InstalledCopy, Machine as Machine
    from skillward.host.notes import Notes as Notes
    from skillward.host.registry import Registry as Registry
    from skillward.host.servers import Contact as Contact, Server as Server
    from skillward.host.shown import Waiting as Waiting
    from skillward.host.skills import Skill as Skill
    from skillward.host.team import Team as Team
    from skillward.limits import Limits as Limits
    from skillward.model_tools.files import Image as Image
    from skillward.model_tools.results import Reply as Reply
    from skillward.publisher import Publisher as Publisher
    from skillward.review.assessment import Assessment as Assessment
    from skillward.review.changes import FileReview as FileReview, ToolReview as ToolReview
    from skillward.review.diff import Hunk as Hunk, Line as Line
    from skillward.review.notes import Note as Note, Risk as Risk
    from skillward.review.signatures import Signature as Signature
    from skillward.rules import Rule as Rule
    from skillward.skill.entry import Entry as Entry, File as File
    from skillward.skill.findings import Finding as Finding
    from skillward.skill.index import IndexItem as IndexItem
    from skillward.source import Source as Source, SourceKind as SourceKind
    from skillward.sources.files.dynamic import DynamicSkill as DynamicSkill
    from skillward.sources.upstream import Declaration as Declaration, Progress as Progress
    from skillward.store.audit.chain import Chain as Chain, Record as Record
    from skillward.store.audit.pruning import Pruned as Pruned
    from skillward.store.audit.query import AuditSearch as AuditSearch, Filter as Filter, Page as Page, Sums as Sums
    from skillward.store.audit.tally import AuditTally as AuditTally, Loader as Loader, Size as Size
    from skillward.store.tokens import Token as Token, Tokens as Tokens
    from skillward.trust.admission import Admitted as Admitted
    from skillward.trust.decisions import Terms as Terms
    from skillward.trust.policy import Policy as Policy
    from skillward.trust.records import (
        Approval as Approval,
        Approver as Approver,
        Denial as Denial,
        Grant as Grant,
        OnChange as OnChange,
        OtherTool as OtherTool,
        ServerRecord as ServerRecord,
        Tool as Tool,
        ToolChoice as ToolChoice,
        Toolset as Toolset,
        Traits as Traits,
        Version as Version,
    )
    from skillward.trust.seen import Seen as Seen
    from skillward.trust.standing import Status as Status

_NAMES = {
    "agents.run": "Run RunOptions",
    "agents.run_notes": "Answer",
    "agents.run_policy": "CrossServerRead Execution",
    "agents.run_tools": "RunTool",
    "model_tools.files": "Image",
    "model_tools.results": "Reply",
    "api": "Host",
    "errors": "ApprovalNeeded GrantNeeded ServerFault ServerUnreachable SkillUnusable SkillwardError "
    "StoreError ToolRefused UnknownSkill UsageError VerificationFailed",
    "host.delivery": "Consent Loaded",
    "host.host": "BaseHost",
    "host.inspection": "Review",
    "host.machines": "InstalledCopy Machine",
    "host.notes": "Notes",
    "host.registry": "Registry",
    "host.servers": "Contact Server",
    "host.shown": "Waiting",
    "host.skills": "Skill",
    "host.team": "Team",
    "limits": "Limits",
    "publisher": "Publisher",
    "review.assessment": "Assessment",
    "review.changes": "FileReview ToolReview",
    "review.diff": "Hunk Line",
    "review.notes": "Note Risk",
    "review.signatures": "Signature",
    "rules": "Rule",
    "skill.entry": "Entry File",
    "skill.findings": "Finding",
    "skill.index": "IndexItem",
    "source": "Source SourceKind",
    "sources.files.dynamic": "DynamicSkill",
    "sources.upstream": "Declaration Progress",
    "store.audit.chain": "Chain Record",
    "store.audit.pruning": "Pruned",
    "store.audit.query": "AuditSearch Filter Page Sums",
    "store.audit.tally": "AuditTally Loader Size",
    "store.tokens": "Token Tokens",
    "trust.admission": "Admitted",
    "trust.decisions": "Terms",
    "trust.policy": "Policy",
    "trust.records": "Approval Approver Denial Grant OnChange OtherTool "
    "ServerRecord Tool ToolChoice Toolset Traits Version",
    "trust.seen": "Seen",
    "trust.standing": "Status",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # A type checker goes by the imports above, and so can tell a misspelled name.
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'skillward' has no attribute {name!r}")
        return getattr(import_module(f"skillward.{_MODULES[name]}"), name)
