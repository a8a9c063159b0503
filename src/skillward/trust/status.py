"""How a skill's decision moves, as one table."""

from typing import Literal

Decision = Literal["pending", "approved", "changed", "denied"]
Status = Decision | Literal["unusable"]
Event = Literal["approve", "deny", "change", "unapprove"]

# "change" is any other fingerprint, a withdrawal included. Only a person leads back to "approved".
TRANSITIONS: dict[Decision, dict[Event, Decision]] = {
    "pending": {"approve": "approved", "deny": "denied", "change": "pending", "unapprove": "pending"},
    "approved": {"approve": "approved", "deny": "denied", "change": "changed", "unapprove": "pending"},
    "changed": {"approve": "approved", "deny": "denied", "change": "changed", "unapprove": "changed"},
    "denied": {"approve": "approved", "deny": "denied", "change": "denied", "unapprove": "denied"},
}


def status_of(decision: Decision, *, usable: bool) -> Status:
    return decision if usable or decision == "denied" else "unusable"
