"""The state of a version's signature, under the roots that the policy trusts."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from skillward.errors import GrantNeeded, VerificationFailed
from skillward.host.content import Contents
from skillward.host.skills import Skill
from skillward.review.signatures import SIGNATURE_FILE, Signature, signature_of


async def signature(contents: Contents, skill: Skill, roots: Sequence[str]) -> Signature:
    """Reads no file but the signature, since the manifest has the digests that it covers."""
    version, bundle = skill.standing.version, None
    if SIGNATURE_FILE not in version.digests():
        return signature_of(version, None, roots)
    with suppress(VerificationFailed, GrantNeeded):
        bundle = (await contents.fetch(skill, SIGNATURE_FILE)).data
    return await asyncio.to_thread(signature_of, version, bundle, roots)
