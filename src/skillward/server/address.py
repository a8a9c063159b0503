"""Where to listen, and which Host and Origin headers belong to that place. Light enough for any command to import.

A web page can reach a private server only under a DNS name of its own, or with its own Origin. Both are refused.
"""

import ipaddress
import re
import socket
from dataclasses import dataclass

from skillward.errors import SkillwardError, UsageError
from skillward.source import is_loopback

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def host_name(authority: str) -> str | None:
    """The name or IP address in `HOST[:PORT]`."""
    found = _AUTHORITY.fullmatch(authority.lower())
    return (found[1] or found[2]) if found else None


def _ip(name: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name or "")
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    names: tuple[str, ...] = ()
    """Further host names, in lower case, that clients reach this server by, as through a proxy."""
    origins: tuple[str, ...] = ()
    """Further web origins, in lower case, whose requests are accepted."""

    @classmethod
    def parse(cls, text: str) -> "Address":
        """`[HOST:]PORT`, with an IPv6 address in brackets."""
        _, colon, port = text.rpartition(":")
        name = host_name(text) if colon else "127.0.0.1"
        if not name or not re.fullmatch("[0-9]{1,5}", port) or int(port) > 65535:
            raise UsageError(f"Expected [HOST:]PORT, such as 8000 or 127.0.0.1:8000, but found {text!r:.80}.")
        return cls(name, int(port))

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def accepts_host(self, header: str) -> bool:
        # Nobody can rebind an IP address, so a public server answers on whichever of its own a client used.
        name = host_name(header)
        return self._is_ours(name) or (not self.loopback and _ip(name) is not None)

    def accepts_origin(self, header: str) -> bool:
        scheme, _, authority = header.lower().partition("://")
        return header.lower() in self.origins or (scheme in ("http", "https") and self._is_ours(host_name(authority)))

    def bind(self) -> socket.socket:
        """A listening socket. With port 0, its `getsockname` tells which port the system chose."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as error:
            cause = (
                str(error.strerror).partition(" (while")[0].rstrip(".") if (error.errno or 0) > 0 else "no such host"
            )
            message = f"Cannot listen on {self.url}: {cause}. Choose another address with --http."
            raise SkillwardError(message, rule="cannot-listen") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def _is_ours(self, name: str | None) -> bool:
        return name in _LOOPBACK_NAMES or name == self.host or name in self.names
