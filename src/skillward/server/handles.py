"""Handles: proof that one caller loaded one version of a skill under one approval.

A handle is `ID@TOKEN`, where the token holds an expiry time and a 128-bit MAC. No state is kept, so any replica with
the same secret honours it. The id is in the clear so that the record can say which skill a dead handle was for.
"""

import hmac
from base64 import urlsafe_b64encode
from time import time

import msgspec

from skillward.catalog.catalog import Caller
from skillward.catalog.view import Offer
from skillward.limits import LIMITS
from skillward.rules import Rule

_MINUTE_DIGITS = 7


def _handle(secret: bytes, offer: Offer, caller: Caller, minute: int) -> str:
    claim = msgspec.json.encode(["handle", caller.name, offer.id, offer.fingerprint, offer.approval, minute])
    mac = urlsafe_b64encode(hmac.digest(secret, claim, "sha256")[:16]).decode().rstrip("=")
    return f"{offer.id}@{minute:0{_MINUTE_DIGITS}x}{mac}"


def issue(secret: bytes, offer: Offer, caller: Caller) -> str:
    return _handle(secret, offer, caller, int(time() + LIMITS.handle_seconds) // 60)


def skill_id(handle: str) -> str:
    """The id that a handle claims to be for. Empty if it is not even shaped like one."""
    return handle.rpartition("@")[0]


def is_live(secret: bytes, handle: str, offer: Offer, caller: Caller) -> bool:
    return time() < _expiry(secret, handle, offer, caller)


def why_dead(secret: bytes, handle: str, offer: Offer | None, caller: Caller) -> Rule:
    """For the record. The MAC cannot tell a forgery from the handle of another caller or an earlier approval."""
    return "handle-expired" if offer and _expiry(secret, handle, offer, caller) else "handle-invalid"


def _expiry(secret: bytes, handle: str, offer: Offer, caller: Caller) -> int:
    """0 for a handle that was not issued for this offer and caller."""
    try:
        minute = int(handle.rpartition("@")[2][:_MINUTE_DIGITS], 16)
    except ValueError:
        return 0
    expected = _handle(secret, offer, caller, minute)
    return minute * 60 if hmac.compare_digest(expected.encode(), handle.encode(errors="replace")) else 0
