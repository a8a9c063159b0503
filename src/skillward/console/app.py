"""The console as an ASGI application: its routes, who may use each, and signing in.

A route that is not in `ROUTES` does not exist, and none there is reached without a session.
"""

import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from skillward import errors
from skillward.console import (
    audit_page,
    change_page,
    deciding,
    queue_page,
    request_checks,
    servers_page,
    skill_page,
    team_pages,
    workbench_page,
)
from skillward.console.page_request import PageRequest
from skillward.console.request_checks import Fields, Refused
from skillward.console.sessions import Session, Sessions, same_secret
from skillward.console.state import ConsoleState
from skillward.host.host import BaseHost
from skillward.limits import KIB, LIMITS
from skillward.server.address import Address

COOKIE = "skillward"
_WANTED_COOKIE = "skillward-wanted"  # The one-time URL comes from the terminal, and so cannot name the wanted page.
_WANTED_SECONDS = 600
_PAGES = ("/", "/skill", "/change", "/servers", "/machines", "/policy", "/audit", "/workbench")
_SIGN_IN_BYTES = 64 * KIB
_BASE = re.compile(r"(/s/[\w-]+)?(.*)", re.DOTALL)
_ASSETS = {
    "console.css": "text/css",
    "console.js": "text/javascript",
    "workbench.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_FAILURES: dict[type[errors.SkillwardError], tuple[int, str]] = {
    errors.UnknownSkill: (404, "Not found"),
    errors.UsageError: (400, "That cannot be done"),
    errors.SkillUnusable: (409, "The skill is unusable"),
    errors.ServerUnreachable: (502, "The server cannot be reached"),
    errors.StoreError: (503, "The database cannot be used"),
    errors.SkillwardError: (502, "The server's answer was refused"),
}


class Route(NamedTuple):
    page: Callable[[PageRequest], Awaitable[Response]]
    reviewers_only: bool = False
    local_only: bool = False
    most_bytes: int = LIMITS.request_bytes


ROUTES = {
    ("GET", "/"): Route(queue_page.show),
    ("GET", "/skill"): Route(skill_page.show),
    ("GET", "/skill/image"): Route(skill_page.image),
    ("GET", "/change"): Route(change_page.show),
    ("POST", "/decide"): Route(deciding.decide, reviewers_only=True),
    ("GET", "/servers"): Route(servers_page.show),
    ("POST", "/servers/refresh"): Route(servers_page.refresh, reviewers_only=True),
    ("POST", "/servers/check"): Route(servers_page.check, reviewers_only=True),
    ("GET", "/machines"): Route(team_pages.machines),
    ("GET", "/policy"): Route(team_pages.policy),
    ("GET", "/audit"): Route(audit_page.show),
    ("GET", "/audit.jsonl"): Route(audit_page.export_lines),
    ("GET", "/audit.csv"): Route(audit_page.export_csv),
    ("POST", "/audit/verify"): Route(audit_page.verify),
    ("GET", "/workbench"): Route(workbench_page.show, local_only=True),
    ("POST", "/workbench"): Route(workbench_page.show, local_only=True, most_bytes=LIMITS.workbench_bytes),
}


class Console:
    """`announce` is given each one-time sign-in URL. Without it, only tokens sign in."""

    def __init__(self, host: BaseHost, address: Address, *, announce: Callable[[str], None] | None) -> None:
        self.state = ConsoleState(host)
        self._address, self._announce = address, announce
        tokens = host.tokens
        self._sessions = Sessions(tokens, local_user=host.actor, secret_paths=not request_checks.is_shared(address))
        folder = files("skillward.console") / "static"
        self._assets = {f"/static/{name}": ((folder / name).read_bytes(), kind) for name, kind in _ASSETS.items()}

    def offer_link(self) -> None:
        if self._announce and (code := self._sessions.new_code()):
            self._announce(f"{self._address.url}/sign-in?code={code}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = PageRequest(self.state)
        try:
            with self.state.notes.paused():
                response = await self._answer(Request(scope, receive), request)
        except ClientDisconnect:
            return
        except errors.SkillwardError as error:
            known = next(failure for kind, failure in _FAILURES.items() if isinstance(error, kind))
            status, title = (error.status, error.title) if isinstance(error, Refused) else known
            message = error.for_people() if request.session else str(error)
            response = await request.page("problem", status, title=title, message=message)
        response.headers.update(request_checks.HEADERS)
        response.headers.setdefault("cache-control", "no-store")
        await response(scope, receive, send)

    async def _answer(self, http: Request, request: PageRequest) -> Response:
        request_checks.check_place(http, self._address)
        method, path = http.method, http.scope["path"]
        if method == "GET" and path in self._assets:
            content, media_type = self._assets[path]
            return Response(content, media_type=media_type, headers={"cache-control": "max-age=60"})
        request.local, request.query = (
            request_checks.is_local(http, self._address),
            Fields(http.query_params.multi_items()),
        )
        if path == "/sign-in" and method in ("GET", "POST"):
            return await self._sign_in(http, request)

        split = _BASE.fullmatch(path)
        assert split
        request.path = split[2] or "/"
        session = await self._sessions.find(http.cookies.get(COOKIE, ""), split[1] or "")
        if not session or not (session.token_hash or request.local):
            return await self._ask_to_sign_in(http, request)
        request.session = session

        route = ROUTES.get((method, request.path))
        if (method, request.path) == ("POST", "/sign-out"):
            route = Route(self._sign_out)
        if not route:
            raise Refused(404, "Not found", "There is no page at this address.")
        if route.local_only and not request.local:
            message = "It is offered only on the machine that runs the console. Use `skillward check` on your own."
            raise Refused(404, "The workbench is off", message)
        if route.reviewers_only and not request.decides:
            raise Refused(403, "Read only", "An auditor can read everything, but this needs a reviewer's token.")
        if method == "POST":
            request.form = await request_checks.read_form(http, route.most_bytes)
            if not same_secret(request.form.get("csrf", ""), session.csrf):
                raise Refused(403, "Request refused", "The form is not from this session. Open its page again.")
        return await route.page(request)

    async def _ask_to_sign_in(self, http: Request, request: PageRequest) -> Response:
        if http.method != "GET":
            return await self._sign_in_page(request, 401, problem="You are signed out, so nothing was done.")
        wanted = _own_page(f"{request.path}?{urlencode(request.query.multi_items())}")
        # A browser leaves the cookie out when a link on another site leads here.
        linked = http.headers.get("sec-fetch-site") == "cross-site"
        response = await self._sign_in_page(request, 401, wanted=wanted, resume=True, linked=linked)
        if self._announce and request.local and request.path in _PAGES:
            value = quote(wanted, safe="")
            response.set_cookie(_WANTED_COOKIE, value, _WANTED_SECONDS, path="/sign-in", httponly=True)
        return response

    async def _sign_in(self, http: Request, request: PageRequest) -> Response:
        session: Session | None
        if http.method == "GET":
            if "code" not in request.query:
                return await self._sign_in_page(request, 200)
            session = self._sessions.with_code(request.query["code"]) if request.local else None
            wanted = _own_page(unquote(http.cookies.get(_WANTED_COOKIE, "")))
            problem = "That link is not valid. Each one works only once."
        else:
            form = await request_checks.read_form(http, _SIGN_IN_BYTES)
            wanted = _own_page(form.get("wanted", ""))
            if "link" in form and request.local and self._announce:
                self.offer_link()
                return await self._sign_in_page(request, 200, wanted=wanted, offered=True)
            session = await self._sessions.with_token(form.get("token", "").strip())
            problem = "That token is unknown, expired or revoked, or is an agent's."
        if not session:
            return await self._sign_in_page(request, 401, wanted=wanted, problem=problem)
        response = RedirectResponse(session.base + wanted, 303)
        secure = http.headers.get("origin", "").startswith("https:")
        response.set_cookie(
            COOKIE, session.cookie, path=session.base or "/", secure=secure, httponly=True, samesite="strict"
        )
        if _WANTED_COOKIE in http.cookies:
            response.delete_cookie(_WANTED_COOKIE, path="/sign-in")
        return response

    async def _sign_in_page(self, request: PageRequest, status: int, **values: object) -> Response:
        values = {"problem": "", "offered": False, "resume": False, "linked": False, "wanted": "/", **values}
        return await request.page("sign_in", status, links=bool(self._announce) and request.local, **values)

    async def _sign_out(self, request: PageRequest) -> Response:
        self._sessions.end(request.person)
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(COOKIE, path=request.person.base or "/")
        return response


def _own_page(address: str) -> str:
    """Where to go after signing in. Anyone can write that, so it is one of our pages or else the queue."""
    path, _, query = address.partition("?")
    return f"{path}?{urlencode(parse_qsl(query))}".removesuffix("?") if path in _PAGES else "/"
