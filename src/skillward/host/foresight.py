"""Tell beforehand that an approval would be refused, so that a front need not offer it. Nothing is stored."""

from skillward.errors import SkillwardError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.rules import Rule
from skillward.skill.uri import SIGNATURE_FILE
from skillward.trust import decisions
from skillward.trust.decisions import Moment, Terms


def rule_against(host: BaseHost, shown: Skill | Review, *, bulk: bool) -> Rule | None:
    """What would refuse a person who has seen a review, or only a line about a skill. None promises nothing."""
    if isinstance(shown, Review):
        skill, seen, may_be_signed = shown.skill, shown.skill.seen, shown.signature.state == "valid"
    else:
        skill, seen = shown, shown.as_listed
        may_be_signed = SIGNATURE_FILE in shown.candidate.standing.version.digests()
    signed = [seen.fingerprint] if may_be_signed else []
    moment = Moment("", str, host.last_registry.snapshot.policy, signed, is_joined=bool(host.team.gateway))
    try:
        decisions.approve(skill.standing, seen, Terms(actor="", bulk=bulk), moment, offered_before=seen.fingerprint)
    except SkillwardError as error:
        return None if error.rule == "moved" else error.rule  # A real approval reads what an index left unread.
    return None
