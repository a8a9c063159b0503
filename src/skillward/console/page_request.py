"""One request, and how it is answered. Whatever a template prints is escaped, with hidden characters spelled out."""

import asyncio
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse, RedirectResponse, Response

from skillward.console import text
from skillward.console.refusals import REFUSALS
from skillward.console.request_checks import Fields
from skillward.console.sessions import Notice, Session
from skillward.console.state import ConsoleState
from skillward.phrases import counted
from skillward.skill.inert import visible

T = TypeVar("T")


def _count(number: int, noun: str = "") -> str:
    return counted(number, noun) if noun else f"{number:,}"


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("skillward.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "marked": text.marked,
    "json": text.as_json,
    "short": lambda fingerprint: fingerprint.removeprefix("sha256:")[:12],
    "when": lambda time: time[:19].replace("T", " "),
    "count": _count,
}
templates.tests["contains"] = operator.contains
templates.globals["refusals"] = REFUSALS


@dataclass(frozen=True)
class Part(Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    last: int
    total: int


@dataclass
class PageRequest:
    console: ConsoleState
    session: Session | None = None
    local: bool = False
    path: str = "/"
    query: Fields = field(default_factory=Fields)
    form: Fields = field(default_factory=Fields)

    @property
    def person(self) -> Session:
        assert self.session, "only the sign-in pages are open"
        return self.session

    @property
    def decides(self) -> bool:
        return bool(self.session and self.session.role == "reviewer")

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
        return f"{self.session.base if self.session else ''}{path}{'?' if given else ''}{given}"

    def here(self, **changes: object) -> str:
        return self.url(self.path, **{**self.query, **changes})

    def number(self, name: str) -> int | None:
        given = self.query.get(name, "")
        return int(given) if given.isascii() and given.isdigit() and len(given) < 19 else None

    def part(self, items: Sequence[T], size: int, *, holding: int = 0) -> Part[T]:
        """The page that was asked for, or else the one `holding` that index."""
        last = max(math.ceil(len(items) / size), 1)
        number = min(self.number("page") or holding // size + 1, last)
        return Part(items[(number - 1) * size : number * size], number, last, len(items))

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        notice = Notice()
        if self.session:
            notice, self.session.notice = self.session.notice, notice
        render = templates.get_template(f"{template}.html").render
        return HTMLResponse(
            await asyncio.to_thread(render, request=self, url=self.url, notice=notice, **values), status
        )

    def done(self, notice: str, location: str, *, decided: Sequence[str] = ()) -> Response:
        self.person.notice = Notice(notice, decided)
        return RedirectResponse(location, 303)
