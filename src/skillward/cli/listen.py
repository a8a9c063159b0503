"""The `--http` options that `serve`, `gateway` and `console` share."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import click

from skillward.cli.arguments import Command
from skillward.errors import UsageError
from skillward.server.address import Address, host_name


def http_options(*, default: str | None = None) -> Callable[[Command], Command]:
    """Add `--http`, `--allow-host` and `--allow-origin`. The command gets them as `http: Address | None`."""
    where = "Listen on this port, on 127.0.0.1 unless HOST is given." + ("" if default else " Without it, use stdio.")

    def decorate(command: Command) -> Command:
        @click.option("--http", metavar="[HOST:]PORT", default=default, show_default=True, help=where)
        @click.option("--allow-host", metavar="NAME", multiple=True, help="A DNS name that clients reach it by.")
        @click.option("--allow-origin", metavar="URL", multiple=True, help="A web origin whose requests to accept.")
        @wraps(command)
        def with_address(
            *args: Any, http: str | None, allow_host: tuple[str, ...], allow_origin: tuple[str, ...], **options: Any
        ) -> None:
            command(*args, http=_address(http, allow_host, allow_origin), **options)

        return with_address

    return decorate


def require_loopback(http: Address | None, *, remedy: str) -> None:
    if http and not http.loopback:
        raise UsageError(f"{http.url} can be reached from other machines, and nobody has to sign in. {remedy}")


def _address(http: str | None, hosts: tuple[str, ...], origins: tuple[str, ...]) -> Address | None:
    if http is None:
        if hosts or origins:
            raise UsageError("--allow-host and --allow-origin need --http.")
        return None
    names = tuple(filter(None, map(host_name, hosts)))
    if len(names) < len(hosts):
        raise UsageError("--allow-host takes a name alone, such as skills.example.com.")
    origins = tuple(origin.lower().removesuffix("/") for origin in origins)
    if not all(host_name(origin.partition("://")[2]) for origin in origins):
        raise UsageError("--allow-origin takes a scheme and a host, such as https://app.example.com.")
    return replace(Address.parse(http), names=names, origins=origins)
