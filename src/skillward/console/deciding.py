"""Pass a person's decision to the host, unless the page that it was made on no longer tells the truth."""

from collections.abc import Sequence

from starlette.responses import Response

from skillward.console.tickets import Ticket
from skillward.console.visit import Visit
from skillward.errors import ApprovalNeeded, UsageError
from skillward.host.skills import Skill, split_id
from skillward.limits import LIMITS
from skillward.trust.approval import Seen


async def decide(visit: Visit) -> Response:
    """The action is `approve`, `deny`, `grant:NAME` or `revoke:NAME`."""
    host, form, actor = visit.desk.host, visit.form, visit.person.actor
    action, _, grant = form.get("action", "").partition(":")
    tickets = [Ticket.parse(text) for text in dict.fromkeys(form.getlist("skill")[: LIMITS.console_selection + 1])]
    if action not in ("approve", "deny", "grant", "revoke") or len(tickets) > LIMITS.console_selection:
        raise UsageError(f"Expected an approval, a denial or a grant, of up to {LIMITS.console_selection} skills.")
    if form.get("from") == "queue" or not tickets:
        back = visit.url("/", **{name: form.get(name) for name in ("status", "server", "q", "page")})
    else:
        back = visit.url("/skill", id=tickets[0].seen.id)
    if not tickets:
        return visit.done("Nothing was decided: select at least one skill first.", back)

    now = await _look_up(visit, tickets)
    # Or a server could keep a skill from being denied by changing it all the time.
    regardless = action == "deny" and "regardless" in form
    if not regardless and any(ticket.outdated_by(skill) for ticket, skill in now):
        error = ApprovalNeeded("The page was out of date.", rule="moved")
        for ticket, skill in now:
            event, subject = "deny" if action == "deny" else "approve", skill or ticket.seen.id
            await host.state.record_refusal(event, actor, subject, error, seen=ticket.seen.fingerprint)
        return await _stale(visit, now, action, back)

    skills, reason = [skill for _, skill in now if skill], form.get("reason", "").strip()
    subject = tickets[0].seen.id if len(tickets) == 1 else f"{len(tickets)} skills"
    try:
        if action == "deny":
            await host.deny(*(ticket.seen.id for ticket in tickets), reason=reason, actor=actor)
            return visit.done(f"Denied {subject}.", back)
        if action == "approve":
            chosen = form.getlist("tool")
            tools = None if set(chosen) == set(form.getlist("bound")) else chosen
            versions = (ticket.seen for ticket in tickets)
            await host.approve(*versions, grants=form.getlist("grant"), tools=tools, reason=reason, actor=actor)
            return visit.done(f"Approved {subject}.", back)
        if action == "revoke":
            await host.revoke(*(skill.id for skill in skills), grants=[grant], reason=reason, actor=actor)
            return visit.done(f"Took {grant} from {subject}.", back)
        await host.approve(*map(_as_approved, skills), grants=[grant], reason=reason, actor=actor)
        return visit.done(f"Granted {grant} to {subject}.", back)
    except ApprovalNeeded:
        return await _stale(visit, await _look_up(visit, tickets), action, back)


def _as_approved(skill: Skill) -> Seen:
    """With only the tools that are pinned already, so that changing a grant approves no tool that waits."""
    if not skill.approval:
        raise UsageError(f"{skill.id} is not approved. A grant goes with an approval.")
    return Seen(skill.id, skill.fingerprint)


async def _look_up(visit: Visit, tickets: Sequence[Ticket]) -> list[tuple[Ticket, Skill | None]]:
    registry = await visit.desk.host.state.sync()
    return [(t, registry.find(t.seen.id) if split_id(t.seen.id)[0] in registry.servers else None) for t in tickets]


async def _stale(visit: Visit, now: list[tuple[Ticket, Skill | None]], action: str, back: str) -> Response:
    moved = [(ticket, skill, why) for ticket, skill in now if (why := ticket.outdated_by(skill))]
    deniable = [Ticket.of(skill) for _, skill in now if skill and skill.status != "denied" and action == "deny"]
    return await visit.page("stale", 409, moved=moved, deniable=deniable, back=back)
