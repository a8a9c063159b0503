"""`policy`."""

from pathlib import Path
from typing import BinaryIO

import click

from skillward.cli.terminal import tell, to_json, with_host
from skillward.host.host import BaseHost
from skillward.host.registry import Registry
from skillward.limits import LIMITS
from skillward.phrases import counted, some_of
from skillward.review.policy_file import loosened, read_policy, render_policy
from skillward.trust.policy import Policy, falls_short


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print an object, and not TOML.")
@with_host
async def policy_command(host: BaseHost, file: BinaryIO | None, as_json: bool) -> None:
    """Print the policy, or replace it with the TOML in FILE (- is standard input).

    Its keys are reviewers, unattended, inspected, sources, signed_by and notify. It is kept in the database, so every
    command, console, gateway and joined machine obeys it. A FILE without any key is refused; to reset the policy, give
    only `reviewers = 1`.
    """
    before = await host.team.policy()
    earlier = host.last_registry
    if file:
        policy = read_policy(file.read(LIMITS.policy_bytes + 1), file.name, Path(file.name).parent)
        tell("The policy is now:" if await host.team.set_policy(policy) else "The policy is already:")
    policy = await host.team.policy() if file else before
    if host.team.gateway:
        tell(f"This machine has joined {host.team.gateway.location}, whose policy counts here.")
    click.echo(
        to_json({key: getattr(policy, key) for key in Policy.__struct_fields__})
        if as_json
        else render_policy(policy).rstrip()
    )
    if file:
        for sentence in loosened(before, policy):
            tell(sentence, fg="yellow")
        _tell_effects(earlier, host.last_registry, policy)
        await host.remove_stopped_copies()


def _tell_effects(earlier: Registry, registry: Registry, policy: Policy) -> None:
    voted = (skill for skill in earlier.skills() if skill.standing.record.votes)
    if ended := [s.id for s in voted if s.standing.record.votes != registry.latest(s).standing.record.votes]:
        tell(f"First approvals that do not count under it have ended, and have to be given again: {some_of(ended)}.")
    if barred := [label for label, server in registry.servers.items() if server.barred]:
        tell(f"These sources are not allowed, so their skills are stopped until they are: {some_of(barred)}.", fg="red")
    if short := [skill.id for skill in registry.skills() if skill.approval and falls_short(policy, skill.approval)]:
        staying = counted(len(short), "earlier approval stays", "earlier approvals stay")
        tell(f"{staying} in force that would not be enough under it: {some_of(short)}.")
    if policy.signed_by and any(skill.approval for skill in registry.skills()):
        tell("Signatures are checked as a version is approved. Versions that are approved already stay in force.")
