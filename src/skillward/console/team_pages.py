"""The policy, and the machines that have joined. Both are only shown here."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec
from starlette.responses import Response

from skillward.console.page_request import PageRequest
from skillward.host.machines import InstalledCopy, Machine
from skillward.limits import LIMITS
from skillward.phrases import counted
from skillward.review.policy_file import render_policy
from skillward.review.signatures import describe_root
from skillward.store.audit.query import Filter
from skillward.trust.policy import Policy

_MACHINES_A_PAGE = 50
_CHANGES_SHOWN = 10


async def policy(request: PageRequest) -> Response:
    host = request.console.host
    in_force = await host.team.policy()
    return await request.page(
        "policy",
        policy=in_force,
        roots=map(describe_root, in_force.signed_by),
        as_file=await asyncio.to_thread(render_policy, in_force),
        gateway=host.team.gateway,
        barred=[label for label, server in host.last_registry.servers.items() if server.barred],
        changes=await asyncio.to_thread(host.audit_search.page, Filter(event="policy"), size=_CHANGES_SHOWN),
        policy_changes=policy_changes,
    )


async def machines(request: PageRequest) -> Response:
    host, text = request.console.host, request.query.get("q", "")[: LIMITS.query_chars]
    words, skill_id = text.casefold().split(), request.query.get("skill") or None
    found = await asyncio.to_thread(_matching, await host.team.machines(skill_id), words)
    behind = [each for each in found if each[0].behind]
    return await request.page(
        "machines",
        part=request.part(behind if "behind" in request.query else found, _MACHINES_A_PAGE),
        counts={"all": len(found), "behind": len(behind)},
        text=text,
        skill_id=skill_id,
        gateway=host.team.gateway,
    )


def policy_changes(detail: Mapping[str, Any]) -> str:
    """What a `policy` record changed. A record that was tampered with may hold anything."""
    try:
        old, new = (msgspec.convert(detail.get(name), Policy) for name in ("was", "policy"))
    except msgspec.ValidationError:
        return ""
    values = ((key, getattr(old, key), getattr(new, key)) for key in Policy.__struct_fields__)
    return "; ".join(f"{key}: {_worded(key, was)} → {_worded(key, now)}" for key, was, now in values if was != now)


def _worded(key: str, value: object) -> str:
    if isinstance(value, tuple):
        return counted(len(value), "root") if key == "signed_by" else ", ".join(value) or "none"
    return "not set" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _matching(every: list[Machine], words: list[str]) -> list[tuple[Machine, list[InstalledCopy]]]:
    """Each machine with the copies that have all the words which its own names lack."""
    found = []
    for machine in every:
        own, copies = f"{machine.caller} {machine.name}".casefold(), machine.copies
        for word in (rest := [word for word in words if word not in own]):
            copies = [copy for copy in copies if word in copy.id.casefold() or word in copy.fingerprint]
        if copies or not rest:
            found.append((machine, copies))
    return found
