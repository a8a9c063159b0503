"""`import-card`: an A2A agent's card and system prompt as a skill.

Of the card, only the name and description are used. Its endpoints, authentication and transport never are.
"""

import asyncio
import re
from pathlib import Path
from typing import Any, BinaryIO

import click
import msgspec

from skillward.check.folder import check_folder
from skillward.check.report import as_text
from skillward.check.settings import Settings
from skillward.cli.terminal import say, tell
from skillward.errors import ServerFault, ServerUnreachable, UsageError
from skillward.limits import LIMITS, MIB
from skillward.skill import frontmatter, rules
from skillward.skill.repair import BeyondRepair, repair, slug
from skillward.skill.uri import SKILL_FILE
from skillward.system import saved_text
from skillward.web import new_client

WELL_KNOWN = "/.well-known/agent-card.json"
_EXPECTED = "An Agent Card is a JSON object with a name and a description"


class _Ability(msgspec.Struct):
    description: str | None = None


class _Interface(msgspec.Struct):
    url: str | None = None


class _Card(msgspec.Struct, rename="camel"):
    """What is read of a card, in the forms of A2A 1.0 and 0.3."""

    name: str
    description: str | None = None
    skills: list[_Ability] | None = None
    url: str | None = None
    supported_interfaces: list[_Interface] | None = None
    additional_interfaces: list[_Interface] | None = None

    def endpoints(self) -> list[str]:
        interfaces: list[Any] = [self, *(self.supported_interfaces or ()), *(self.additional_interfaces or ())]
        urls = {(interface.url or "").strip().rstrip("/") for interface in interfaces}
        return sorted(urls - {""}, key=len, reverse=True)


@click.command()
@click.argument("location", metavar="CARD")
@click.option("--prompt", required=True, type=click.File("rb"), help="The agent's system prompt; - for stdin.")
@click.option("--to", "parent", default=".", type=click.Path(file_okay=False, path_type=Path), help="Where to put it.")
@click.option("--name", help="The skill's name, in place of one made from the card's.")
def import_card_command(location: str, prompt: BinaryIO, parent: Path, name: str | None) -> None:
    """Turn an A2A Agent Card and a system prompt into a skill folder, and print that folder's path.

    CARD is a file, the card's URL, or the agent's URL.
    """
    body = _text(prompt.read(LIMITS.card_bytes + 1), "The prompt").replace("\r\n", "\n").strip()
    if not body:
        raise UsageError("The prompt is empty. It becomes the skill's instructions.")
    card = _card(location)
    name = slug(card.name) if name is None else name
    if not rules.is_name(name):
        raise UsageError(f"The card {card.name!r:.80} needs a legal skill name. Give --name, of {rules.NAME_GRAMMAR}.")
    text = f"{frontmatter.render({'name': name, 'description': _description(card)})}\n{body}\n"
    try:
        repaired = repair(text.encode(), name)  # Shortens a long description as the publisher would.
    except BeyondRepair as error:
        raise UsageError(f"The card's description does not fit in a skill: {error}") from None
    folder = parent / name
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        raise UsageError(f"{folder} exists, and was left as it is. Give another --to or --name.") from None
    (folder / SKILL_FILE).write_bytes(repaired.data)
    say(str(folder))

    for fault in repaired.faults:
        tell(f"note: {fault.message}, so it was shortened.")
    if any(endpoint in body for endpoint in card.endpoints()):
        tell("warning: the prompt mentions the agent's endpoint, which a skill has no use for.")
    if findings := Settings(None).apply(check_folder(str(folder)).findings):
        click.echo(as_text(findings).rstrip("\n"), err=True)
    tell("Name the server's tools in SKILL.md to bind them, then publish it with `skillward serve` or `Publisher`.")


def _card(location: str) -> _Card:
    if re.match("https?://", location, re.IGNORECASE):
        data = asyncio.run(_fetch(location))
    else:
        try:
            with open(location, "rb") as file:
                data = file.read(LIMITS.card_bytes + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {location!r}: {error.strerror}. CARD is a file or an http(s) URL.") from None
    try:
        return msgspec.json.decode(_text(data, "The card"), type=_Card)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(f"{_EXPECTED}. This is not one: {error}") from None


def _description(card: _Card) -> str:
    abilities = " ".join(ability.description or "" for ability in card.skills or ())
    description = (card.description or "").strip() or abilities
    for endpoint in card.endpoints():
        description = re.sub(rf"{re.escape(endpoint)}(?:\S*[\w/])?", "its server", description)
    if not description.strip():
        raise UsageError(f"{_EXPECTED}. This one has no description, and neither have its skills.")
    return " ".join(description.split())


def _text(data: bytes, called: str) -> str:
    if len(data) > LIMITS.card_bytes:
        raise UsageError(f"{called} is larger than {LIMITS.card_bytes // MIB} MiB.")
    try:
        return saved_text(data)
    except UnicodeDecodeError:
        raise UsageError(f"{called} is not UTF-8. Save it as UTF-8.") from None


async def _fetch(location: str) -> bytes:
    import httpx2

    data = bytearray()
    try:
        url = httpx2.URL(location)
        if not url.path.endswith(".json"):
            url = url.copy_with(path=url.path.rstrip("/") + WELL_KNOWN)
        async with (
            asyncio.timeout(LIMITS.request_seconds),
            new_client(httpx2.AsyncClient, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            if response.status_code != 200:  # A redirect too: only the address that the user gave is contacted.
                raise ServerFault(
                    f"{url.host} answered HTTP {response.status_code} for {url.path}. "
                    "Give the card's own URL, or save the card and give its file."
                )
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > LIMITS.card_bytes:
                    break
    except httpx2.InvalidURL as error:
        raise UsageError(f"The card's URL is not valid: {error}") from None
    except (httpx2.HTTPError, TimeoutError) as error:
        raise ServerUnreachable("Cannot fetch the card.", detail=str(error) or "no answer in time") from None
    return bytes(data)
