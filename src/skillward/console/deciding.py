"""Pass a person's decision to the host, unless the page that it was made on no longer tells the truth."""

from collections.abc import Sequence

from starlette.responses import Response

from skillward.console.displayed_version import DisplayedVersion
from skillward.console.page_request import PageRequest
from skillward.errors import ApprovalNeeded, UsageError
from skillward.host.skills import Skill, split_id
from skillward.limits import LIMITS
from skillward.trust.approval import Seen


async def decide(request: PageRequest) -> Response:
    """The action is `approve`, `deny`, `grant:NAME` or `revoke:NAME`."""
    host, form, actor = request.console.host, request.form, request.person.actor
    action, _, grant = form.get("action", "").partition(":")
    displayed = [
        DisplayedVersion.parse(text) for text in dict.fromkeys(form.getlist("skill")[: LIMITS.console_selection + 1])
    ]
    if action not in ("approve", "deny", "grant", "revoke") or len(displayed) > LIMITS.console_selection:
        raise UsageError(f"Expected an approval, a denial or a grant, of up to {LIMITS.console_selection} skills.")
    if form.get("from") == "queue" or not displayed:
        back = request.url("/", **{name: form.get(name) for name in ("status", "server", "q", "page")})
    else:
        back = request.url("/skill", id=displayed[0].seen.id)
    if not displayed:
        return request.done("Nothing was decided: select at least one skill first.", back)

    now = await _look_up(request, displayed)
    # Or a server could keep a skill from being denied by changing it all the time.
    regardless = action == "deny" and "regardless" in form
    if not regardless and any(version_shown.outdated_by(skill) for version_shown, skill in now):
        error = ApprovalNeeded("The page was out of date.", rule="moved")
        for version_shown, skill in now:
            event, subject = "deny" if action == "deny" else "approve", skill or version_shown.seen.id
            await host.state.record_refusal(event, actor, subject, error, seen=version_shown.seen.fingerprint)
        return await _stale(request, now, action, back)

    skills, reason = [skill for _, skill in now if skill], form.get("reason", "").strip()
    subject = displayed[0].seen.id if len(displayed) == 1 else f"{len(displayed)} skills"
    try:
        if action == "deny":
            await host.deny(*(version_shown.seen.id for version_shown in displayed), reason=reason, actor=actor)
            return request.done(f"Denied {subject}.", back)
        if action == "approve":
            chosen = form.getlist("tool")
            tools = None if set(chosen) == set(form.getlist("bound")) else chosen
            versions = (version_shown.seen for version_shown in displayed)
            await host.approve(*versions, grants=form.getlist("grant"), tools=tools, reason=reason, actor=actor)
            return request.done(f"Approved {subject}.", back)
        if action == "revoke":
            await host.revoke(*(skill.id for skill in skills), grants=[grant], reason=reason, actor=actor)
            return request.done(f"Took {grant} from {subject}.", back)
        await host.approve(*map(_as_approved, skills), grants=[grant], reason=reason, actor=actor)
        return request.done(f"Granted {grant} to {subject}.", back)
    except ApprovalNeeded:
        return await _stale(request, await _look_up(request, displayed), action, back)


def _as_approved(skill: Skill) -> Seen:
    """With only the tools that are pinned already, so that changing a grant approves no tool that waits."""
    if not skill.approval:
        raise UsageError(f"{skill.id} is not approved. A grant goes with an approval.")
    return Seen(skill.id, skill.fingerprint)


async def _look_up(
    request: PageRequest, displayed: Sequence[DisplayedVersion]
) -> list[tuple[DisplayedVersion, Skill | None]]:
    registry = await request.console.host.state.sync()
    return [(t, registry.find(t.seen.id) if split_id(t.seen.id)[0] in registry.servers else None) for t in displayed]


async def _stale(
    request: PageRequest, now: list[tuple[DisplayedVersion, Skill | None]], action: str, back: str
) -> Response:
    moved = [(version_shown, skill, why) for version_shown, skill in now if (why := version_shown.outdated_by(skill))]
    deniable = [
        DisplayedVersion.of(skill) for _, skill in now if skill and skill.status != "denied" and action == "deny"
    ]
    return await request.page("stale", 409, moved=moved, deniable=deniable, back=back)
