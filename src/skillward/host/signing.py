"""The state of a version's signature, under the roots that the policy trusts."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

from skillward.errors import GrantNeeded, VerificationFailed
from skillward.host.content import Contents
from skillward.host.holding import read_in_batches
from skillward.host.refresh import SERVER_FAILURES
from skillward.host.servers import last_contact
from skillward.host.skills import Skill
from skillward.host.state import State
from skillward.review.signatures import SIGNATURE_FILE, Signature, State as SignatureState, signature_of
from skillward.sources.kinds import KINDS


async def signature(contents: Contents, skill: Skill, roots: Sequence[str]) -> Signature:
    """Reads no file but the signature, since the manifest has the digests that it covers."""
    version, bundle = skill.standing.version, None
    if SIGNATURE_FILE not in version.digests():
        return signature_of(version, None, roots)
    with suppress(VerificationFailed, GrantNeeded):
        bundle = (await contents.fetch(skill, SIGNATURE_FILE)).data
    return await asyncio.to_thread(signature_of, version, bundle, roots)


async def refused_signatures(state: State, skills: Iterable[Skill]) -> dict[str, SignatureState]:
    """By id, the state of each waiting version's signature that the policy would refuse. Without roots, none.

    A signature that is not held is unknown, and so left out, if it is an MCP server's or its source is down.
    """
    if not (roots := state.registry().snapshot.policy.signed_by):
        return {}
    by_label, found = defaultdict(list), dict[str, SignatureState]()
    for new in (skill.candidate for skill in skills if skill.waiting and not skill.from_team):
        if not (new.rule or new.approval) and new.file_count:
            by_label[new.server].append(new)

    def judge(read: list[tuple[Skill, bytes | None]]) -> dict[str, SignatureState]:
        return {skill.id: signature_of(skill.standing.version, bundle, roots).state for skill, bundle in read}

    for versions in by_label.values():
        found |= await asyncio.to_thread(judge, await _with_bundles(state, versions))
    return {skill_id: each for skill_id, each in found.items() if each != "valid"}


async def _with_bundles(state: State, versions: Sequence[Skill]) -> list[tuple[Skill, bytes | None]]:
    """Of one source. An unsigned version comes with None, and one whose signature cannot be read is left out."""
    server = versions[0].standing.server
    listed = {skill.uri: (skill, skill.entry.by_path().get(SIGNATURE_FILE)) for skill in versions}

    def held() -> dict[str, bytes | None]:
        read = {uri: state.held(s.standing.record.key, file) if file else None for uri, (s, file) in listed.items()}
        return {uri: data for uri, data in read.items() if data is not None or not listed[uri][1]}

    bundles = await asyncio.to_thread(held)
    wanted = [
        (s.standing.version, {SIGNATURE_FILE: file}) for s, file in listed.values() if file and s.uri not in bundles
    ]
    if (
        wanted
        and not KINDS[server.source.kind].mcp
        and not (await asyncio.to_thread(last_contact, state, server.id)).error
    ):
        with suppress(*SERVER_FAILURES):
            async for batch in read_in_batches(state.link(server).upstream, wanted):
                bundles |= {version.uri: files[0].data for version, files in batch if files}
    return [(listed[uri][0], bundle) for uri, bundle in bundles.items()]
