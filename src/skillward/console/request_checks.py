"""What every request passes before any page sees it, and the headers that every answer carries."""

from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request

from skillward.errors import SkillwardError
from skillward.limits import LIMITS, MIB
from skillward.server.address import Address, host_name

Fields = ImmutableMultiDict[str, str]

HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "same-origin",  # With "no-referrer", browsers would post our own forms with a null Origin.
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


class Refused(SkillwardError):
    """A request that the console itself turns away."""

    def __init__(self, status: int, title: str, message: str) -> None:
        super().__init__(message)
        self.status, self.title = status, title


def is_shared(address: Address) -> bool:
    """Whether other machines are meant to reach it, directly or through a proxy."""
    return not address.loopback or bool(address.names or address.origins)


def is_local(request: Request, address: Address) -> bool:
    return not is_shared(address) and not any(name.startswith(_PROXY_HEADERS) for name in request.headers)


def check_place(request: Request, address: Address) -> None:
    host = request.headers.get("host", "").lower()
    if not address.accepts_host(host):
        raise Refused(421, "Unknown host name", "The console answers to another name only with --allow-host NAME.")
    if (origin := request.headers.get("origin")) is not None and not _is_own(origin.lower(), host, request, address):
        remedy = "If a proxy gives the console that address, start the console with `--allow-origin` and the address."
        message = f"It came from a page of {origin:.200}, which is another site, so nothing was done. {remedy}"
        raise Refused(403, "Request refused", message)


def _is_own(origin: str, host: str, request: Request, address: Address) -> bool:
    """Stricter than an MCP endpoint: a page on another port of this machine is somebody else's."""
    authority = origin.partition("://")[2]
    if authority == host or origin in address.origins:
        return True
    # A proxy may drop the port or put its own name. Then only the browser can tell one port's page from another's.
    name = host_name(authority)
    without_port = name is not None and host in (name, f"[{name}]")
    renamed = name in address.names and host_name(host) not in address.names
    return (without_port or renamed) and request.headers.get("sec-fetch-site", "same-origin") == "same-origin"


async def read_form(request: Request, most_bytes: int) -> Fields:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise Refused(413, "Too much to send", f"This form takes up to {most_bytes / MIB:.2g} MiB once encoded.")
    try:
        return Fields(parse_qsl(body.decode(), errors="strict", max_num_fields=LIMITS.form_fields))
    except ValueError:
        raise Refused(400, "Unreadable form", "Expected a form of this console's, in UTF-8.") from None
