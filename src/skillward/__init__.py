"""Publish Agent Skills over MCP, and admit them into agents verified, approved and on the record.

Names load on first use, because the MCP SDK takes about a second to import and most commands never need it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skillward.errors import (
    ApprovalNeeded,
    GrantNeeded,
    ServerFault,
    ServerUnreachable,
    SkillUnusable,
    SkillwardError,
    StoreError,
    ToolRefused,
    UnknownSkill,
    UsageError,
    VerificationFailed,
)

if TYPE_CHECKING:
    from skillward.host.host import Host
    from skillward.limits import Limits
    from skillward.publisher import Publisher
    from skillward.source import Source
    from skillward.sources.files.dynamic import DynamicSkill

__all__ = [
    "ApprovalNeeded",
    "DynamicSkill",
    "GrantNeeded",
    "Host",
    "Limits",
    "Publisher",
    "ServerFault",
    "ServerUnreachable",
    "SkillUnusable",
    "SkillwardError",
    "Source",
    "StoreError",
    "ToolRefused",
    "UnknownSkill",
    "UsageError",
    "VerificationFailed",
]

_MODULES = {
    "DynamicSkill": "sources.files.dynamic",
    "Host": "host.host",
    "Limits": "limits",
    "Publisher": "publisher",
    "Source": "source",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'skillward' has no attribute {name!r}")
    return getattr(import_module(f"skillward.{_MODULES[name]}"), name)
