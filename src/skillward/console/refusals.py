"""Why an approval is refused, in words for someone who is in the console and not at a terminal."""

from typing import NamedTuple


class Refusal(NamedTuple):
    label: str
    """For a row of the queue."""
    sentence: str


REFUSALS = {
    "policy-inspected": Refusal(
        "", "The policy lets only those approve a skill who were shown its content. Open it, and approve it there."
    ),
    "policy-signature": Refusal(
        "needs a signature", "The policy asks for a valid signature under one of its roots. Ask the publisher for one."
    ),
    "policy-source": Refusal("source not allowed", "The policy does not allow its source."),
    "policy-reviewers": Refusal(
        "needs your team", "The policy asks for several reviewers. Ask your team to add its source."
    ),
    "team-decides": Refusal("your team's", "Your team decides on it. Ask one of its reviewers."),
    "resembles-denied": Refusal("like a denied skill", "It resembles a denied skill. Open it, and approve it there."),
}
"""By rule."""
