"""The audit: search it, see it over time, verify its chain, and export it."""

import asyncio
import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from skillward.console.chart import chart
from skillward.console.page_request import PageRequest
from skillward.console.team_pages import policy_changes
from skillward.errors import UsageError
from skillward.host.host import BaseHost
from skillward.skill.inert import one_line
from skillward.skill.uri import SKILL_FILE, file_uri
from skillward.store.audit.query import FIELDS, Filter, Row, Sums

_CHART_DAYS = 30
_VERIFY_SECONDS = 0.15  # A short chain is verified by the time that the page is back.
# Where a cell starts, which for a spreadsheet in many locales is after each semicolon too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""")
# Offered even before they have a record. So is every other event that has one.
_EVENTS = """add approve call deny download inspect install join leave offer policy prune remove revoke scan token
tools uninstall verify withdraw"""
_OUTCOMES = """allowed approved archived broken delivered denied done failed forgotten installed joined lapsed left
refused removed revoked sent set unusable update waiting"""
_encode = msgspec.json.Encoder()


async def show(request: PageRequest) -> Response:
    chosen, host = await _filter(request), request.console.host
    until = chosen.until or max(datetime.now(UTC).date(), chosen.since or datetime.min.date())
    since = chosen.since or until - timedelta(days=min(_CHART_DAYS, until.toordinal()) - 1)
    verifying = bool(request.console.verifying)  # Before the result is read, or the page could show neither.

    detailed = replace(chosen, server="", since=None, until=None) != Filter()

    def sums() -> Sums:
        if detailed:
            return host.audit_search.by_hour(replace(chosen, since=since, until=until), whole="whole" in request.query)
        hours = host.audit_tally.by_hour(since=f"{since}T00", until=f"{until}T23", server=chosen.server)
        return Sums([(*hour, 0) for hour in hours], None)

    def read() -> dict[str, object]:
        counted, found = sums(), host.audit_search.page(chosen, before=request.number("before"))
        return {
            "chart": chart(counted.hours, since, until),
            "counted_to": counted.before,
            "found": found,
            "size": host.audit_tally.size(),
            "verified": request.console.unrecorded or host.audit_search.latest("verify"),
            "servers": sorted({*host.audit_search.servers(), *host.last_registry.servers}),
            "events": sorted({*host.audit_search.events(), *_EVENTS.split()}),
            "outcomes": sorted({*(record["outcome"] for record in found.records), *_OUTCOMES.split()}),
        }

    values = {"chosen": chosen, "filtered": chosen != Filter(), "detailed": detailed, "verifying": verifying}
    return await request.page("audit", policy_changes=policy_changes, **values, **await asyncio.to_thread(read))


async def verify(request: PageRequest) -> Response:
    await asyncio.wait([request.console.verify(request.person.actor)], timeout=_VERIFY_SECONDS)
    return request.done("", request.url("/audit"))


async def export_lines(request: PageRequest) -> Response:
    batches = request.console.host.audit_search.batches(await _filter(request))
    return _download(map(_encode.encode_lines, batches), "jsonl", "application/jsonl")


async def export_csv(request: PageRequest) -> Response:
    return _download(_csv(request.console.host.audit_search.batches(await _filter(request))), "csv", "text/csv")


def cell(value: object) -> str:
    """Text that no spreadsheet takes for a formula."""
    text = one_line(_encode.encode(value).decode() if isinstance(value, dict) else str(value))
    return _FORMULA.sub(r"\1'", text)


def _csv(batches: Iterable[list[Row]]) -> Iterator[bytes]:
    yield (",".join(FIELDS) + "\r\n").encode("utf-8-sig")  # Excel reads UTF-8 only after a BOM.
    for batch in batches:
        out = io.StringIO()
        csv.writer(out, quoting=csv.QUOTE_ALL).writerows([cell(record[name]) for name in FIELDS] for record in batch)
        yield out.getvalue().encode()


def _download(chunks: Iterator[bytes], suffix: str, media_type: str) -> Response:
    headers = {"content-disposition": f'attachment; filename="skillward-audit.{suffix}"'}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)


async def _filter(request: PageRequest) -> Filter:
    given = {name: value.strip() for name, value in request.query.items() if value.strip()}
    try:
        chosen = msgspec.convert({name: value.replace("\0", "<U+0000>") for name, value in given.items()}, Filter)
    except msgspec.ValidationError:
        raise UsageError("A day in the audit's filter looks like 2026-07-28.") from None
    if not chosen.uri:
        return chosen
    await request.console.host.registry()
    return await asyncio.to_thread(_with_uri, request.console.host, chosen)


def _with_uri(host: BaseHost, chosen: Filter) -> Filter:
    """A person may name the skill by its id, even that of a removed server, or by its name alone."""
    registry, (label, colon, path) = host.last_registry, chosen.uri.partition(":")
    if not colon:
        named = (registry.known(f"{server}:{chosen.uri}") for server in registry.servers)
        uris = {skill.uri for skill in named if skill and chosen.server in ("", skill.server)}
        return replace(chosen, uri=uris.pop()) if len(uris) == 1 else chosen
    if path.startswith("//"):
        return chosen
    uri = skill.uri if (skill := registry.known(chosen.uri)) else host.audit_search.uri_of(label, path)
    if not uri and label not in registry.servers and label in host.audit_search.servers():  # Its offer was pruned.
        uri = file_uri(f"skill://{path}", SKILL_FILE)
    return replace(chosen, server=label, uri=uri) if uri else chosen
