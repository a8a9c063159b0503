"""`skillward config`: the gateway's entry for a client's configuration file. It names secrets, and never holds one."""

import json
import os
import sys
import sysconfig
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from msgspec.structs import replace

from skillward.cli.terminal import with_host
from skillward.errors import SkillwardError, UsageError
from skillward.limits import LIMITS
from skillward.skill.inert import one_line
from skillward.source import Source
from skillward.sources.parsing import check_source
from skillward.store.home import SQLITE_FILE, home_folder
from skillward.system import find_program
from skillward.team.folder import URL_VARIABLE, TeamFolder
from skillward.team.membership import Membership

if TYPE_CHECKING:
    from skillward.host.host import BaseHost

ENTRY_NAME = "skillward"


class Client(NamedTuple):
    key: str
    reference: str | None
    """How its file refers to an environment variable. None where it has keys for that."""
    place: str
    filters: bool = False
    """Whether it keeps variables from a server that it starts, unless its entry names them."""


CLIENTS = {
    "claude-code": Client("mcpServers", "${%s}", ".mcp.json in your project, or ~/.claude.json for all projects"),
    "vscode": Client("servers", "${env:%s}", ".vscode/mcp.json in your project, or the mcp.json of your profile"),
    "cursor": Client("mcpServers", "${env:%s}", ".cursor/mcp.json in your project, or ~/.cursor/mcp.json for all"),
    "codex": Client("mcp_servers", None, "~/.codex/config.toml, or .codex/config.toml in a trusted project", True),
    "gemini": Client("mcpServers", "${%s}", ".gemini/settings.json in your project, or in your home for all", True),
    "opencode": Client("mcp", "{env:%s}", "opencode.json in your project, or ~/.config/opencode/opencode.json for all"),
}
# What git and HTTP clients read to reach a source. Codex leaves out those that are not set.
_NETWORK_VARIABLES = (
    *("SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "GIT_CONFIG_GLOBAL", "XDG_CONFIG_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO"),
)
_GEMINI_ADVICE = (
    "Gemini CLI tells its model to ignore instructions in what MCP tools return, so it may not follow these skills. "
    "Prefer `skillward install SOURCE --agent gemini`, and keep the gateway for MCP servers' skills."
)


@click.command("config")
@click.argument("client", type=click.Choice(list(CLIENTS), case_sensitive=False))
@click.option("--url", help="The MCP URL of a running gateway. Without it, the client starts its own.")
@click.option("--token-env", metavar="VARIABLE", help="With --url: the variable that holds your token.")
@click.option("--env", metavar="VARIABLE", multiple=True, help="Pass on a variable that one of your servers needs.")
def config_command(client: str, url: str | None, token_env: str | None, env: tuple[str, ...]) -> None:
    """Print the gateway's configuration for a client. No file is changed."""
    if url is None and token_env is not None:
        raise UsageError("--token-env needs --url. A gateway that the client starts has no sign-in.")
    if url is not None and not url.lower().startswith(("http://", "https://")):
        raise UsageError("--url takes an http(s) URL, such as http://127.0.0.1:8000/mcp.")
    if url is None and os.environ.get("SKILLWARD_DATABASE_URL"):
        env = (*env, "SKILLWARD_DATABASE_URL")  # By name, since it may hold a password.
    if url is None and (team := TeamFolder(home_folder())).is_joined:
        membership = Membership(team, LIMITS)
        membership.read_files()
        env += (URL_VARIABLE,) if team.url_in_environment else ()
        env += tuple(membership.source.variables if membership.source else ())
    key, reference, place, filters = CLIENTS[client]
    needed = _needed_variables() if url is None and filters else []
    env = tuple(dict.fromkeys(env))
    if url is None:
        source = Source(kind="stdio", command=(*_program(), "gateway"), env=env)
    else:
        source = Source(kind="http", location=url, token_env=token_env, env=env)
    check_source(source)

    env = tuple(dict.fromkeys((*env, *needed)))  # These were checked when their sources were added.
    source = replace(source, env=env)
    if reference:
        entry = _opencode_entry(source, reference) if client == "opencode" else _json_entry(source, reference)
        if client == "claude-code" and url is None:
            entry["alwaysLoad"] = True  # Or its first request would go out before the gateway has named its skills.
        click.echo(json.dumps({key: {ENTRY_NAME: entry}}, indent=2, ensure_ascii=False))
    else:
        click.echo(f"[{key}.{ENTRY_NAME}]")
        for name, value in _codex_entry(source).items():
            if value:
                click.echo(f"{name} = {_toml(value)}")
    click.echo(f"Merge this into {place}.", err=True)
    if names := token_env or ", ".join(env):
        click.echo(f"Set {names} in the environment that the client starts from.", err=True)
    if url is None and filters:
        click.echo("Run this again after you add a source that needs a variable.", err=True)
    if client == "gemini":
        click.echo(_GEMINI_ADVICE, err=True)


def _needed_variables() -> list[str]:
    """Those that the registered sources read. The rest of the entry is of use without them."""
    if not os.environ.get("SKILLWARD_DATABASE_URL") and not (home_folder() / SQLITE_FILE).exists():
        return []
    try:
        return _source_variables()
    except SkillwardError as error:
        click.echo(
            f"Name your sources' variables with --env, since they could not be read: {one_line(str(error))}", err=True
        )
        return []


@with_host
async def _source_variables(host: "BaseHost") -> list[str]:
    return [name for server in host.servers() if not server.team for name in server.source.variables]


def _program() -> list[str]:
    """This installation. An editor's PATH is seldom the terminal's, so the name alone would not do."""
    script = find_program("skillward", sysconfig.get_path("scripts"))
    # Without -P, modules in the client's working folder would be imported in place of ours.
    return [script] if script else [sys.executable, "-P", "-m", "skillward"]


def _settings() -> dict[str, str]:
    """What a gateway needs to act as this terminal's commands do, from any working folder."""
    names = ("SKILLWARD_HOME", "SKILLWARD_SEARCH", "SKILLWARD_SEARCH_MODEL")
    settings = {name: value for name in names if (value := os.environ.get(name))}
    if "SKILLWARD_HOME" in settings or os.environ.get("XDG_DATA_HOME"):
        settings["SKILLWARD_HOME"] = os.path.abspath(home_folder())
    if os.path.isdir(model := settings.get("SKILLWARD_SEARCH_MODEL", "")):
        settings["SKILLWARD_SEARCH_MODEL"] = os.path.abspath(model)
    return settings


def _json_entry(source: Source, reference: str) -> dict[str, Any]:
    if source.kind == "http":
        headers = source.token_env and {"Authorization": f"Bearer {reference % source.token_env}"}
        entry: dict[str, Any] = {"type": "http", "url": source.location, "headers": headers}
    else:
        env = {name: reference % name for name in source.env} | _settings()
        entry = {"type": "stdio", "command": source.command[0], "args": source.command[1:], "env": env}
    return {name: value for name, value in entry.items() if value}


def _opencode_entry(source: Source, reference: str) -> dict[str, Any]:
    usual, patience = _json_entry(source, reference), {"timeout": int(LIMITS.tool_call_seconds * 1000)}
    if source.kind == "http":
        # With a token, a refusal is no reason to open a browser.
        signed = {"headers": usual["headers"], "oauth": False} if source.token_env else {}
        return {"type": "remote", "url": source.location, **signed, **patience}
    return {"type": "local", "command": source.command, "environment": usual.get("env", {}), **patience}


def _codex_entry(source: Source) -> dict[str, Any]:
    # Codex would give up on a tool call after a minute, well before the gateway does.
    common: dict[str, Any] = {"tool_timeout_sec": LIMITS.tool_call_seconds}
    # For a model that it does not know, it would cut a result at 12,000 bytes. It counts four bytes as a token.
    limit = {"output_token_limit": LIMITS.part_bytes // 3}
    common["tools"] = {"load_skill": limit, "read_skill_file": limit}
    common["omit_tools_from"] = ["deferred"]  # Of a deferred server's instructions, a model gets 250 characters.
    if source.kind == "http":
        return {"url": source.location, "bearer_token_env_var": source.token_env, **common}
    program, *args = source.command
    # Codex's first request waits only briefly for a server that is not required, and then goes out without its skills.
    awaited = {"required": True, "startup_timeout_sec": LIMITS.connect_seconds}
    variables = list(dict.fromkeys((*source.env, *_NETWORK_VARIABLES)))
    return {"command": program, "args": args, "env": _settings(), "env_vars": variables, **awaited, **common}


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {_toml(item)}" for name, item in value.items()) + " }"
    # JSON's strings, numbers and arrays are TOML's too, as long as no character becomes a surrogate pair.
    return json.dumps(value, ensure_ascii=False)
