"""`review`."""

from collections import defaultdict
from collections.abc import Sequence

import click

from skillward.cli.copies import ProgressLine
from skillward.cli.decide import ask_grant, deny, report_approved
from skillward.cli.listing import risk_option
from skillward.cli.show import print_review, print_shared_change, print_the_rest
from skillward.cli.terminal import ask, confirm, has_terminal, say, tell, with_host
from skillward.errors import SkillwardError, StoreError, UsageError
from skillward.host.host import BaseHost
from skillward.host.inspection import Review
from skillward.host.skills import Skill
from skillward.phrases import some_of
from skillward.trust.decisions import Terms
from skillward.trust.grants import GRANTS
from skillward.trust.records import Grant


@click.command()
@click.argument("label", required=False)
@risk_option
@click.option("--updates", is_flag=True, help="Only skills that you use already, and none that is new.")
@with_host
async def review_command(host: BaseHost, label: str | None, risks: tuple[str, ...], updates: bool) -> None:
    """Walk through the skills that wait, the riskiest first, and decide on each.

    Updates that make the same change are one diff and one decision.
    """
    if not has_terminal():
        raise UsageError("`review` asks questions, so it needs a terminal. Use `show` and `approve --yes` instead.")
    for failed, error in (down := await host.refresh(label)).items():
        tell(f"{failed}: {error.for_people()}", fg="red")
    waiting = [skill for skill in await host.list(label, refresh=False) if skill.waiting]
    in_use = [skill for skill in waiting if skill.status != "pending"]
    if updates:
        waiting = in_use
    elif 0 < len(in_use) < len(waiting):
        tell(f"{len(waiting):,} skills wait. `skillward review --updates` takes only the {len(in_use):,} in use.")
    await host.notes.make(waiting, ProgressLine().reading, down=down, processes=True)
    assessed, groups = await host.notes.assessments(waiting), defaultdict(list)
    for skill in sorted(waiting, key=lambda skill: (assessed[skill.id].rank, skill.status == "pending")):
        if not risks or (assessed[skill.id].risk or "unread") in risks:
            groups[assessed[skill.id].change or skill.id].append(skill)
    for number, skills in enumerate(groups.values(), 1):
        say("\N{BOX DRAWINGS LIGHT HORIZONTAL}" * 8 + f" {number} of {len(groups)}", dim=True)
        if not await _decide_on(host, skills):
            return
    if not groups:
        tell(f"{'No update' if updates else 'Nothing'} {'of that risk ' * bool(waiting)}waits for a decision.")


async def _decide_on(host: BaseHost, skills: Sequence[Skill]) -> bool:
    """Whether to go on."""
    left = {skill.id: skill for skill in skills}
    while left:
        try:
            review = await host.inspect(left.pop(next(iter(left))).id)
            same = await host.same_change(review, among=left.values()) if left else []
            answer = await _decide_together(host, [review, *same]) if same else "o"
            for each in same:
                del left[each.skill.id]
            for each in [review, *same] if answer == "o" else ():
                if (answer := await _decide(host, each)) == "q":
                    break
            if answer == "q":
                return False
        except StoreError:
            raise
        except SkillwardError as error:
            tell(error.for_people(), fg="red")
    return True


async def _decide_together(host: BaseHost, reviews: list[Review]) -> str:
    print_shared_change(reviews)
    answer = ask(f"[a]pprove these {len(reviews)} updates, take them [o]ne by one, [s]kip or [q]uit", "aosq", "s")
    if answer == "a":
        grants: dict[str, list[Grant]] = {review.skill.id: [] for review in reviews}
        for grant in GRANTS:
            keep = [review.skill.id for review in reviews if grant in review.skill.earlier_grants]
            ask_anew = [review.skill.id for review in reviews if grant in review.asked and review.skill.id not in keep]
            for ids, question, default in (
                (keep, f"Keep {grant} for {some_of(keep)} (what asks for it is unchanged)?", True),
                (
                    ask_anew,
                    f"Grant {grant} to {some_of(ask_anew)} (it was not granted, or what asks for it has changed)?",
                    False,
                ),
            ):
                for skill_id in ids if ids and confirm(question, default=default) else ():
                    grants[skill_id].append(grant)
        requests = [
            (each.skill.seen, Terms(actor=host.actor, grants=grants[each.skill.id], bulk=True)) for each in reviews
        ]
        report_approved(await host.approve_each(requests))
    return answer


async def _decide(host: BaseHost, review: Review) -> str:
    skill = review.skill
    print_review(host, review)
    if review.failure:
        tell(f"It cannot be approved: {review.failure.for_people()}", fg="red")
    else:
        await host.note_shown(review)
    choices = "dfsq" if review.failure else "adfsq"
    question = (
        f"{skill.id}: {'' if review.failure else '[a]pprove, '}[d]eny, see all [f]iles and tools, [s]kip or [q]uit"
    )
    while (answer := ask(question, choices, "s")) == "f":
        print_the_rest(review)
    try:
        if answer == "a":
            offered = [grant for grant in GRANTS if grant in (*review.asked, *skill.earlier_grants)]
            grants = [grant for grant in offered if grant not in skill.grants and ask_grant(skill, grant)]
            more = [name for name in review.suggested_tools if confirm(f"Bind {name} to {skill.id}?")]
            tools = [*(tool.name for tool in review.tools if tool.definition), *more] if more else None
            report_approved(await host.approve(skill, grants=grants, tools=tools))
        elif answer == "d":
            await deny(host, [skill.id], "")
    except StoreError:
        raise
    except SkillwardError as error:
        tell(error.for_people(), fg="red")
    return answer
