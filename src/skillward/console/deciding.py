"""Pass a person's decision to the host, once, and explain it if their page no longer told the truth."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from starlette.responses import Response

from skillward.console import outcomes
from skillward.console.displayed_version import displayed_version, parse_displayed
from skillward.console.page_request import PageRequest
from skillward.console.queue_filter import QueueFilter
from skillward.console.refusals import REFUSALS
from skillward.console.state import state_of
from skillward.errors import ApprovalNeeded, UsageError
from skillward.host.skills import Skill
from skillward.limits import LIMITS
from skillward.trust.grants import GRANTS
from skillward.trust.seen import Seen


async def decide(request: PageRequest) -> Response:
    """The action is `approve`, `deny`, `grant:NAME` or `revoke:NAME`."""
    form = request.form
    action, _, grant = form.get("action", "").partition(":")
    # Beside an update, the buttons for grants are about the version in service.
    field = "in_service" if grant and "in_service" in form else "skill"
    versions = [parse_displayed(text) for text in dict.fromkeys(form.getlist(field)[: LIMITS.console_selection + 1])]
    if action not in ("approve", "deny", "grant", "revoke") or len(versions) > LIMITS.console_selection:
        raise UsageError(f"Expected an approval, a denial or a grant, of up to {LIMITS.console_selection} skills.")
    if not versions:
        return request.done("Nothing was decided: select at least one skill first.", _again(request, versions))

    async def state() -> object:
        return [skill and state_of(skill) for skill in await _as_they_are(request, versions)]

    submission, ids = request.person.submissions.of(form), [seen.id for seen in versions]
    async with submission.turn:
        if submission.left != await state():
            if action == "deny" and (warning := await _warn_of_reach(request, ids, _again(request, versions))):
                return warning
            try:
                submission.outcome = await _carry_out(request, action, grant, versions)
            except ApprovalNeeded as error:
                if error.rule != "moved":
                    message, back = f"Nothing was decided. {_why(error, ids)}", _again(request, versions)
                    return await request.page("problem", 400, title="That cannot be done", message=message, back=back)
                return await _stale(request, versions, action)
            submission.left = await state()
    return request.done(submission.outcome, _back(request, versions), decided=ids)


def _why(error: ApprovalNeeded, ids: Sequence[str]) -> str:
    """The host's own message names the skill, and then gives commands, which are of no use here."""
    if refusal := REFUSALS.get(error.rule):
        words = {word.rstrip(".,`") for word in str(error).split()}
        named = [each for each in ids if each in words or len(ids) == 1] or ["One of the skills"]
        return f"{', '.join(named)} {'were' if named[1:] else 'was'} refused. {refusal.sentence}"
    return str(error)


def _back(request: PageRequest, versions: Sequence[Seen]) -> str:
    form, chosen = request.form, QueueFilter.given_in(request.form)
    if "from" in form or len(versions) != 1:
        return request.url("/", **chosen.query, page=form.get("page"))
    return request.url("/skill", id=versions[0].id, **chosen.query, next=form.get("next"))


def _again(request: PageRequest, versions: Sequence[Seen], unmoved: Sequence[Seen] = ()) -> str:
    """The page that sent the form. A shared change is found through a skill that still makes it."""
    form = request.form
    if form.get("from") != "change":
        return _back(request, versions)
    skill_id = unmoved[0].id if unmoved else form.get("id")
    return request.url("/change", id=skill_id, **QueueFilter.given_in(form).query, again="yes")


async def _carry_out(request: PageRequest, action: str, grant: str, versions: list[Seen]) -> str:
    """Returns what was done, with the name of every skill."""
    host, form, actor = request.console.host, request.form, request.person.actor
    reason = form.get("reason", "").strip()
    if action == "deny":
        # Allow denying a changed skill; otherwise a server could evade denial.
        targets = (seen.id if "regardless" in form else seen for seen in versions)
        return f"Denied {outcomes.named(await host.deny(*targets, reason=reason, actor=actor))}."
    if action == "revoke":
        revoked = await host.revoke(*versions, grants=[grant], reason=reason, actor=actor)
        return f"Took {grant} from {outcomes.named(revoked)}."
    if action == "grant":
        return outcomes.of_grant(grant, await host.grant(*versions, grants=[grant], reason=reason, actor=actor))
    bulk = "from" in form or len(versions) > 1
    if not bulk and versions[0].denied and "overturn" not in form:
        raise UsageError(f"Nothing was decided. {versions[0].id} is denied: tick “Overturn the denial” to approve it.")
    before = await _as_they_are(request, versions)
    if form.get("from") == "change":
        terms, ticked = replace(host.terms(actor, reason), bulk=True, replaces_vote=True), set(form.getlist("grant_to"))
        grants = ([grant for grant in GRANTS if f"{grant} {quote(seen.id)}" in ticked] for seen in versions)
        skills = await host.approve_each([(seen, replace(terms, grants=next(grants))) for seen in versions])
    else:
        chosen = set(form.getlist("tool"))
        terms = replace(
            host.terms(actor, reason),
            grants=form.getlist("grant"),
            tools=None if chosen == set(form.getlist("bound")) else tuple(sorted(chosen)),
            bulk=bulk,
            replaces_vote=not bulk,  # The queue has no boxes for grants.
        )
        skills = await host.approve_each([(seen, terms) for seen in versions])
    return await asyncio.to_thread(outcomes.of_approval, versions, before, skills, actor)


async def _warn_of_reach(request: PageRequest, ids: list[str], back: str) -> Response | None:
    """A page that names what else the denial would stop, unless the person has been told of all that."""
    stopped = await asyncio.to_thread(request.console.host.stopped_by_denying, ids)
    if {skill.id for skill in stopped} <= {parse_displayed(text).id for text in request.form.getlist("stops")}:
        return None
    return await request.page(
        "denial_reaches", denied=ids, stopped=stopped, displayed_version=displayed_version, back=back
    )


async def _as_they_are(request: PageRequest, versions: Sequence[Seen]) -> list[Skill | None]:
    registry = await request.console.host.registry()
    return [skill if (skill := registry.known(seen.id)) and skill.id == seen.id else None for seen in versions]


async def _stale(request: PageRequest, versions: Sequence[Seen], action: str) -> Response:
    now = list(zip(versions, await _as_they_are(request, versions), strict=True))
    whys = [(seen, skill, skill.moved_since(seen) if skill else "is no longer offered") for seen, skill in now]
    deniable = [skill for _, skill in now if skill and skill.status != "denied" and action == "deny"]
    return await request.page(
        "stale",
        409,
        moved=[(seen, skill, why) for seen, skill, why in whys if why],
        deniable=[displayed_version(skill, listed=True) for skill in deniable],
        back=_again(request, versions, [seen for seen, _, why in whys if not why]),
    )
