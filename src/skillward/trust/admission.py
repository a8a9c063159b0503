"""What may go out to an agent. `admit` alone constructs `Admitted`, and every way out takes that type."""

from collections.abc import Iterable
from typing import Final, final

from skillward.errors import ApprovalNeeded, GrantNeeded, SkillUnusable, SkillwardError, ToolRefused, VerificationFailed
from skillward.limits import MIB
from skillward.skill.uri import SKILL_FILE
from skillward.trust import grants
from skillward.trust.other_tools import missing
from skillward.trust.records import Tool
from skillward.trust.standing import Standing
from skillward.trust.verify import Verified, resolve, verify

_FROM_ADMIT: Final = object()


@final
class Admitted:
    """Proof that a version was in service at one moment. The moment that counts is that of the delivery's record."""

    __slots__ = ("standing",)

    def __init__(self, standing: Standing, proof: object) -> None:
        if proof is not _FROM_ADMIT:
            raise TypeError("Only `admit` makes an Admitted.")
        self.standing: Final = standing


def admit(held: Standing, now: Standing, *, consented: bool = False, refused: SkillwardError | None = None) -> Admitted:
    """`held` is the skill as the caller got it, and `now` is the same skill by the latest decisions.

    A dynamic skill can have no approval, and goes out only where the embedding program has `consented` to this load.
    `refused` is the failure of a server that refuses our credential.
    """
    if refused and now.status != "denied":
        raise type(refused)(str(refused), rule=refused.rule, detail=refused.detail)
    if consented and may_be_consented_to(held) and may_be_consented_to(now):
        return Admitted(held, _FROM_ADMIT)
    if not now.approval:
        raise now.refusal()
    if not held.approval or held.approval.token != now.approval.token:
        raise ApprovalNeeded(f"The approval of {now.id} was replaced. Load it again.", rule="approval-replaced")
    return Admitted(now, _FROM_ADMIT)


def may_be_consented_to(skill: Standing) -> bool:
    return skill.status == "unusable" and skill.rule == "dynamic"


def release(admitted: Admitted, file: Verified, *, whole: bool = False) -> bytes:
    """What of a file may go out: all of it, none of it or, unless it has to be `whole`, part of `SKILL.md`."""
    _check_own(admitted, file)
    skill, is_skill_file = admitted.standing, file.path == SKILL_FILE
    lacking = [*grants.ungranted_fields(skill.entry, skill.grants).values()] if is_skill_file else []
    if file.code and "exec" not in skill.grants:
        lacking.insert(0, "exec")
    if not lacking:
        return file.data
    if is_skill_file and not whole:
        return grants.instructions(skill.entry, file.data.decode(), skill.grants).encode()
    remedy = f"A reviewer can give it with `skillward approve {skill.id} --grant {lacking[0]}`."
    message = f"{file.path!r}{' is code, and' * file.code} needs the {lacking[0]} grant. {remedy}"
    raise GrantNeeded(message, rule="exec-not-granted" if lacking[0] == "exec" else "not-granted")


def release_from_team(admitted: Admitted, reference: str, data: bytes, *, whole: bool) -> Verified:
    """`release`, for a file that a team has sent. It has no `file` if the team left out what is ungranted."""
    skill = admitted.standing
    path, file = resolve(skill.entry, reference)
    is_cut = path == SKILL_FILE and (
        grants.ungranted_fields(skill.entry, skill.grants)
        or (path in skill.version.traits.code and "exec" not in skill.grants)
    )
    if is_cut:
        if whole:
            _check_whole(admitted)
        return Verified(path, None, data, False)
    verified = verify(skill.entry, path, file, data)
    return verified._replace(data=release(admitted, verified, whole=whole))


def readable_files(admitted: Admitted) -> tuple[str, ...]:
    """The supporting files to tell a model of."""
    skill = admitted.standing
    allowed = "exec" in skill.grants
    paths = (path for path in skill.entry.by_path() if path != SKILL_FILE)
    return tuple(path for path in paths if allowed or not grants.is_known_code(skill.version, path))


def is_whole(admitted: Admitted) -> bool:
    """Whether it has every grant that it asks for. Only then do its exact bytes go out, natively or as a copy."""
    return set(grants.asked(admitted.standing.version)) <= set(admitted.standing.grants)


def check_copy(admitted: Admitted, nested: Iterable[Standing]) -> None:
    """A copy has every byte, and publishes each `nested` skill as one of its own. So all need all their grants."""
    _check_whole(admitted)
    outer = admitted.standing
    for inner in (each for each in nested if not each.version.rule):  # Nobody could approve any other as a skill.
        try:
            _check_whole(admit(inner, inner))
            copied = {file for file in outer.entry.files if file.uri.startswith(f"{inner.entry.root}/")}
            if not copied <= set(inner.entry.files):
                remedy = f"Start with `skillward show {inner.id}`."
                raise ApprovalNeeded(f"Its copy of {inner.id} is not the version in service. {remedy}", rule="changed")
        except SkillwardError as error:
            raise type(error)(f"{outer.id} holds another skill. {error}", rule=error.rule) from None


def _check_own(admitted: Admitted, file: Verified) -> None:
    """A file that was verified against another entry is no part of what was admitted."""
    entry = admitted.standing.entry
    if file.file not in ((None,) if entry.dynamic else entry.files):
        raise VerificationFailed(f"{file.path!r:.200} is not one of this skill's files.", rule="file-unlisted")


def _check_whole(admitted: Admitted) -> None:
    if not is_whole(admitted):
        skill = admitted.standing
        missing = " ".join(f"--grant {grant}" for grant in grants.asked(skill.version) if grant not in skill.grants)
        remedy = f"A reviewer can give it with `skillward approve {skill.id} {missing}`."
        raise GrantNeeded(f"A complete copy of {skill.id} needs a grant. {remedy}")


def bound_tool(admitted: Admitted, skill_file: Verified, name: str) -> Tool:
    """The approved definition of a tool that this skill may call."""
    _check_own(admitted, skill_file)
    bound, withheld = admitted.standing.binding(skill_file.data.decode())
    if name not in bound:
        offered = f"Its tools are: {', '.join(bound)}." if bound else "It has no tools."
        message = f"{name!r:.130} is not an approved tool of {admitted.standing.id}. {offered}"
        raise ToolRefused(message, rule="tool-changed" if not missing([name], withheld) else "tool-unbound")
    return bound[name]


def check_fetched(admitted: Admitted, sizes: dict[str, int]) -> None:
    """A dynamic skill has no manifest, so the limits apply to what one load of it has read."""
    skill, limits = admitted.standing, admitted.standing.limits
    if len(sizes) > limits.skill_files or sum(sizes.values()) > limits.skill_bytes:
        limit = f"{limits.skill_files} files or {limits.skill_bytes / MIB:g} MiB"
        raise SkillUnusable(f"{skill.id} has gone past {limit}.", rule="too-large")
