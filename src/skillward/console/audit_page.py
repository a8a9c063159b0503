"""The audit: search it, see it over time, verify its chain, and export it."""

import asyncio
import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

import msgspec
from starlette.responses import Response, StreamingResponse

from skillward.console.chart import chart
from skillward.console.page_request import PageRequest
from skillward.errors import UsageError
from skillward.skill.inert import one_line
from skillward.store.audit.query import FIELDS, Filter, Row

_CHART_DAYS = 30
_VERIFY_SECONDS = 0.15  # A short chain is verified by the time that the page is back.
# Where a cell starts, which for a spreadsheet in many locales is after each semicolon too.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])""")
_encode = msgspec.json.Encoder()


async def show(request: PageRequest) -> Response:
    chosen, host = _filter(request), request.console.host
    until = chosen.until or max(datetime.now(UTC).date(), chosen.since or datetime.min.date())
    since = chosen.since or until - timedelta(days=min(_CHART_DAYS, until.toordinal()) - 1)
    verifying = bool(request.console.verifying)  # Before the result is read, or the page could show neither.

    def read() -> dict[str, object]:
        hours = host.audit_tally.by_hour(since=f"{since}T00", until=f"{until}T23", server=chosen.server)
        return {
            "chart": chart(hours, since, until),
            "found": host.audit_search.page(chosen, before=request.number("before")),
            "size": host.audit_tally.size(),
            "verified": host.audit_search.latest("verify"),
            "servers": [server.label for server in request.console.host.servers()],
        }

    given = msgspec.to_builtins(chosen)
    return await request.page("audit", chosen=chosen, given=given, verifying=verifying, **await asyncio.to_thread(read))


async def verify(request: PageRequest) -> Response:
    await asyncio.wait([request.console.verify(request.person.actor)], timeout=_VERIFY_SECONDS)
    return request.done("", request.url("/audit"))


async def export_lines(request: PageRequest) -> Response:
    batches = request.console.host.audit_search.batches(_filter(request))
    return _download(map(_encode.encode_lines, batches), "jsonl", "application/jsonl")


async def export_csv(request: PageRequest) -> Response:
    return _download(_csv(request.console.host.audit_search.batches(_filter(request))), "csv", "text/csv")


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


def _filter(request: PageRequest) -> Filter:
    given = {name: value.strip() for name, value in request.query.items() if value.strip()}
    try:
        return msgspec.convert({name: value.replace("\0", "<U+0000>") for name, value in given.items()}, Filter)
    except msgspec.ValidationError:
        raise UsageError("A day in the audit's filter looks like 2026-07-28.") from None
