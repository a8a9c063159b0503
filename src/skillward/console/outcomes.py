"""Say what an approval or a grant has done. One that waits for another reviewer is never called approved."""

from collections.abc import Sequence

from skillward.host.skills import Skill
from skillward.trust.grants import GRANTS
from skillward.trust.seen import Seen


def named(skills: Sequence[Skill]) -> str:
    ids = ", ".join(skill.id for skill in skills)
    return ids if len(skills) == 1 else f"{len(skills)} skills: {ids}"


def of_approval(versions: Sequence[Seen], before: Sequence[Skill | None], after: Sequence[Skill], actor: str) -> str:
    """Blocks, to tell which tools are withheld."""
    approved, waits, lifted = list[Skill](), list[Skill](), list[Skill]()
    for seen, earlier, skill in zip(versions, before, after, strict=True):
        version = skill if seen.fingerprint == skill.fingerprint else skill.candidate
        was_in_service = bool(earlier and earlier.approval and earlier.fingerprint == version.fingerprint)
        is_waiting = version.vote_of(actor) and (was_in_service or not version.approval)
        (lifted if skill.from_team else waits if is_waiting else approved).append(skill)
    sentences = {
        "Approved {}.": approved,
        **{f"With {grant}: {{}}.": [s for s in approved if grant in s.grants and len(after) > 1] for grant in GRANTS},
        "Lifted this machine's denial of {}.": lifted,
        "Your approval is recorded, and waits for another reviewer: {}.": waits,
        "Tools stay withheld until you review them on the page of {}.": [s for s in approved if s.withheld_tools],
        "A grant or tool that too few have given waits for another reviewer: {}.": [s for s in approved if s.votes],
    }
    return " ".join(sentence.format(named(skills)) for sentence, skills in sentences.items() if skills)


def of_grant(grant: str, skills: Sequence[Skill]) -> str:
    given, waits = [s for s in skills if grant in s.grants], [s for s in skills if grant not in s.grants]
    said = [f"Granted {grant} to {named(given)}."] * bool(given)
    said += [f"Your grant of {grant} is recorded, and waits for another reviewer: {named(waits)}."] * bool(waits)
    return " ".join(said)
