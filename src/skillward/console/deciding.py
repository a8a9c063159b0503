"""Pass a person's decision to the host, and explain it if their page no longer told the truth."""

from collections.abc import Sequence

from starlette.responses import Response

from skillward.console.displayed_version import displayed_version, parse_displayed
from skillward.console.page_request import PageRequest
from skillward.errors import ApprovalNeeded, UsageError
from skillward.limits import LIMITS
from skillward.trust.seen import Seen


async def decide(request: PageRequest) -> Response:
    """The action is `approve`, `deny`, `grant:NAME` or `revoke:NAME`."""
    form, from_queue = request.form, request.form.get("from") == "queue"
    action, _, grant = form.get("action", "").partition(":")
    # Beside an update, the buttons for grants are about the version in service.
    field = "in_service" if grant and "in_service" in form else "skill"
    versions = [parse_displayed(text) for text in dict.fromkeys(form.getlist(field)[: LIMITS.console_selection + 1])]
    if action not in ("approve", "deny", "grant", "revoke") or len(versions) > LIMITS.console_selection:
        raise UsageError(f"Expected an approval, a denial or a grant, of up to {LIMITS.console_selection} skills.")
    if from_queue or not versions:
        back = request.url("/", **{name: form.get(name) for name in ("status", "server", "q", "page")})
    else:
        back = request.url("/skill", id=versions[0].id)
    if not versions:
        return request.done("Nothing was decided: select at least one skill first.", back)
    try:
        done = await _carry_out(request, action, grant, versions, bulk=from_queue)
    except ApprovalNeeded as error:
        if error.rule != "moved":
            raise UsageError(f"Nothing was decided. {error}") from None
        return await _stale(request, versions, action, back)
    return request.done(f"{done} {versions[0].id if len(versions) == 1 else f'{len(versions)} skills'}.", back)


async def _carry_out(request: PageRequest, action: str, grant: str, versions: list[Seen], *, bulk: bool) -> str:
    host, form, actor = request.console.host, request.form, request.person.actor
    reason = form.get("reason", "").strip()
    if action == "deny":
        # Allow denying a changed skill; otherwise a server could evade denial.
        await host.deny(*(seen.id if "regardless" in form else seen for seen in versions), reason=reason, actor=actor)
        return "Denied"
    if action == "approve":
        chosen = form.getlist("tool")
        tools = None if set(chosen) == set(form.getlist("bound")) else chosen
        await host.approve(*versions, grants=form.getlist("grant"), tools=tools, reason=reason, bulk=bulk, actor=actor)
        return "Approved"
    if action == "revoke":
        await host.revoke(*versions, grants=[grant], reason=reason, actor=actor)
        return f"Took {grant} from"
    await host.grant(*versions, grants=[grant], reason=reason, actor=actor)
    return f"Granted {grant} to"


async def _stale(request: PageRequest, versions: Sequence[Seen], action: str, back: str) -> Response:
    registry = await request.console.host.registry()
    now = [(seen, skill if (skill := registry.known(seen.id)) and skill.id == seen.id else None) for seen in versions]
    whys = ((seen, skill, skill.moved_since(seen) if skill else "is no longer offered") for seen, skill in now)
    deniable = [skill for _, skill in now if skill and skill.status != "denied" and action == "deny"]
    return await request.page(
        "stale",
        409,
        moved=[(seen, skill, why) for seen, skill, why in whys if why],
        deniable=[displayed_version(skill, listed=True) for skill in deniable],
        back=back,
    )
