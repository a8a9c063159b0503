"""`access`."""

import sys
from pathlib import Path

import click

from skillward.catalog.access import Rules, Verdict, every_name, judge, nested_skills, skill_names
from skillward.catalog.catalog import ANYONE, Caller
from skillward.catalog.matching import Names
from skillward.catalog.view import View
from skillward.cli.terminal import say, table, tell, to_json, with_host
from skillward.cli.token import status_of
from skillward.errors import UnknownSkill, UsageError
from skillward.host.gateway import ApprovedCatalog, names_of
from skillward.host.host import BaseHost


@click.command()
@click.argument("name", metavar="CALLER")
@click.argument("skill_id", metavar="[ID]", required=False)
@click.option("--access", "file", metavar="FILE", help="The rules that the server is run with.")
@click.option(
    "--group", "groups", metavar="NAME", multiple=True, help="A group in the JWT. Without any, its groups are unknown."
)
@click.option("--serve", "sources", metavar="SOURCE", multiple=True, help="Ask about `serve SOURCE`, not the gateway.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array.")
@with_host
async def access_command(
    host: BaseHost,
    name: str,
    skill_id: str | None,
    file: str | None,
    groups: tuple[str, ...],
    sources: tuple[str, ...],
    as_json: bool,
) -> None:
    """Explain why CALLER does or does not get a skill, or each skill. Exits 1 if it does not get ID.

    CALLER is a token's name, or oidc:SUBJECT for a JWT. Skills are as last listed: no server is contacted.
    """
    rules = Rules(Path(file), labelled=not sources) if file is not None else None
    caller, admitted, sign_in = _caller(host, name, groups)
    statuses, names, view = await (_published(sources, skill_id) if sources else _registered(host, skill_id))
    for rule in rules.all if rules and not skill_id else ():
        for pattern in rule.idle_patterns([*names.values(), *view.derived(every_name)]):
            advice = " An allow rule takes full ids." if rule.allows else ""
            tell(f"warning: {rule.title} covers no known skill with {pattern!r:.200}.{advice}")
    nested, rows = nested_skills(view), []
    for key, status in statuses.items():
        verdict = judge(rules.audience(caller), names[key], nested.get(key, ())) if rules else Verdict(True, None)
        gets = admitted and verdict.allowed and key in view.by_id
        rows.append(
            {"id": key, "gets": gets, "sign_in": sign_in, "status": status, "rules": _explained(verdict, caller)}
        )
    if as_json:
        click.echo(to_json(rows))
    elif skill_id:
        say(f"{name} {'gets' if rows[0]['gets'] else 'does not get'} {rows[0]['id']}.")
        table((f"  {key.replace('_', '-')}:", str(rows[0][key])) for key in ("sign_in", "status", "rules"))
    else:
        tell(f"{name}: {sign_in}.")
        table(("yes" if row["gets"] else "no", str(row["id"]), str(row["status"]), str(row["rules"])) for row in rows)
    if skill_id and not rows[0]["gets"]:
        sys.exit(1)


def _caller(host: BaseHost, name: str, groups: tuple[str, ...]) -> tuple[Caller, bool, str]:
    """The caller, whether MCP lets it in, and why."""
    if name.startswith("oidc:"):
        caller = Caller(name, frozenset(groups), "" if groups else "without --group, the JWT has no groups claim")
        return caller, True, f"a JWT, if valid and with the agent role, {_in(groups)}"
    token = next((token for token in host.tokens.all().values() if token.name == name), None)
    if not token:
        raise UsageError(f"There is no token {name!r:.120}. `skillward token list` shows them; a JWT is oidc:SUBJECT.")
    if groups:
        raise UsageError("--group is for a JWT. A token has the groups that it was created with.")
    about = f"{status_of(token)} {token.role} token, {_in(token.groups)}"
    is_agent = token.role == "agent"
    advice = "" if is_agent else "; only the agent role may use MCP"
    return Caller(name, frozenset(token.groups)), token.live and is_agent, about + advice


def _in(groups: tuple[str, ...]) -> str:
    return f"in {', '.join(groups) or 'no group'}"


async def _registered(host: BaseHost, skill_id: str | None) -> tuple[dict[str, str], dict[str, Names], View]:
    skills = await host.list(refresh=False)
    asked = [await host.skill(skill_id)] if skill_id else skills
    statuses = {skill.id: skill.status + (f" ({skill.reason})" if skill.reason else "") for skill in asked}
    return statuses, {skill.id: names_of(skill) for skill in asked}, await ApprovedCatalog(host).view(ANYONE)


async def _published(sources: tuple[str, ...], skill_id: str | None) -> tuple[dict[str, str], dict[str, Names], View]:
    from skillward.sources.files.catalog import PublishedCatalog
    from skillward.sources.parsing import published_source

    view = await PublishedCatalog([published_source(source) for source in sources]).view(ANYONE)
    if skill_id and skill_id not in view.by_id:
        raise UnknownSkill(f"There is no skill {skill_id!r:.200}. Leave out ID to see the ids.")
    return dict.fromkeys([skill_id] if skill_id else view.by_id, "published"), skill_names(view), view


def _explained(verdict: Verdict, caller: Caller) -> str:
    if verdict.allowed:
        return f"allowed by {verdict.rule.title}" if verdict.rule else "none given (--access), so all is allowed"
    why = f"denied by {verdict.rule.title}" if verdict.rule else "allowed by no rule"
    if verdict.tool_server:
        why += f", which covers the server {verdict.tool_server}, whose tools it has"
    if verdict.rule and verdict.rule.presumes(caller):
        why += f", since the caller's groups are unknown: {caller.groups_unknown}"
    return f"it contains {verdict.nested}, which is {why}" if verdict.nested else why
