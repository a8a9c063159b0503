"""The one table of source kinds. Code elsewhere asks it about a source, and does not compare kinds itself."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from skillward.limits import LIMITS, Limits
from skillward.source import Source, SourceKind
from skillward.sources.editions import Editions
from skillward.sources.upstream import Upstream
from skillward.startup import prepare_sdk
from skillward.trust.records import OnChange


class _Options(NamedTuple):
    limits: Limits
    credentials: Path | None
    label: str
    kept: Path | None


def _open_server(source: Source, options: _Options) -> Upstream:
    prepare_sdk()
    from skillward.sources.mcp.client import McpUpstream  # The SDK is slow to import.

    return McpUpstream(source, limits=options.limits, credentials=options.credentials, label=options.label)


def _open_files(source: Source, options: _Options) -> Upstream:
    from skillward.sources.local import LocalUpstream  # Commands that contact no source skip this import.

    is_remembered = options.kept and source.kind != "folder"
    return LocalUpstream(source, options.limits, Editions(source, options.limits) if is_remembered else None)


def _open_repository(source: Source, options: _Options) -> Upstream:
    from skillward.sources.repository import RepositoryUpstream

    if not options.kept:
        return _open_files(source, options)
    return RepositoryUpstream(source, options.limits, Editions(source, options.limits), options.kept)


class Kind(NamedTuple):
    open: Callable[[Source, _Options], Upstream]
    on_change: OnChange
    """What a change does unless `add` says otherwise."""
    mcp: bool = False
    """Whether the Skills extension's rules for a host apply: a listing may be partial, and no file is read early."""
    child_process: bool = False
    """Whether a process of ours answers, which may have read its skills only as it started."""
    answers_for_one: bool = True
    """Whether asking about one skill costs less than asking about all."""


KINDS: dict[SourceKind, Kind] = {
    "http": Kind(_open_server, "revoke", mcp=True),
    "stdio": Kind(_open_server, "revoke", mcp=True, child_process=True),
    "folder": Kind(_open_files, "stop"),
    "git": Kind(_open_repository, "keep", answers_for_one=False),
    "archive": Kind(_open_files, "keep", answers_for_one=False),
    "site": Kind(_open_files, "keep", answers_for_one=False),
}


def open_upstream(
    source: Source,
    *,
    limits: Limits = LIMITS,
    credentials: Path | None = None,
    label: str = "LABEL",
    kept: Path | None = None,
) -> Upstream:
    """`credentials` is the folder of OAuth tokens, and `label` is for the advice to sign in.

    `kept` is a folder of this source's own, in which one process leaves its last fetch for the next. With it, a
    listing has an edition where the source allows.
    """
    return KINDS[source.kind].open(source, _Options(limits, credentials, label, kept))
