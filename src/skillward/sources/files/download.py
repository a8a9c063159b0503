"""Download over HTTP within limits. Importing this is slow, so only a source that is a URL does. Everything blocks."""

import socket
import time
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address
from typing import IO, Self

import httpx2

from skillward.limits import Limits
from skillward.sources.pauses import Pauses
from skillward.web import new_client


class DownloadFailed(Exception):
    """The download may work another time, so it says nothing about what is offered."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class DownloadRefused(Exception):
    """The server leads where we do not go, or sends too much."""


class Unchanged(Exception):
    """The server still has what the given ETag stands for."""


class Downloader:
    """Downloads on behalf of `start`, the URL that a person named, with one time limit. Any thread may call it."""

    def __init__(
        self, start: str, limits: Limits, checkpoint: Callable[[], None], pauses: Pauses | None = None
    ) -> None:
        """`pauses` is the source's own, where it is fetched more than once."""
        self._pauses = pauses or Pauses(limits.retry_after_seconds)
        self._start, self._limits, self._checkpoint = start, limits, checkpoint
        self._deadline = time.monotonic() + limits.download_seconds
        # A digest is that of the bytes as they are sent, and a compressed reply could unfold past any limit.
        self._client = new_client(httpx2.Client, headers={"Accept-Encoding": "identity", "User-Agent": "skillward"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def get(self, url: str, into: IO[bytes], limit: int, etag: str | None = None) -> tuple[str, str | None]:
        """Returns the URL after redirects, and the ETag. Raises `DownloadFailed`, `DownloadRefused` or `Unchanged`."""
        headers = {"If-None-Match": etag} if etag and etag.isascii() else {}
        asked = url
        try:
            for _ in range(self._limits.redirects + 1):
                check_destination(self._start, url)
                # Trouble behind one redirect stops that download, and not all others from the origin that redirects.
                keys = (_origin(httpx2.URL(url)), asked)
                self._check_pauses(keys)
                timeout = min(self._seconds_left(), self._limits.request_seconds)
                with self._client.stream("GET", url, headers=headers, timeout=timeout) as response:
                    if response.next_request:
                        url = str(response.next_request.url)
                        continue
                    if response.status_code == 304 and headers:
                        raise Unchanged
                    if response.status_code != 200:
                        for key in keys:
                            self._pauses.hear(response.status_code, response.headers, key)
                        self._check_pauses(keys)
                        raise DownloadFailed(f"the server answered HTTP {response.status_code}", response.status_code)
                    self._copy(response, into, limit)
                    return url, response.headers.get("etag")
        except (httpx2.InvalidURL, UnicodeError):
            raise DownloadRefused("its URL is malformed") from None
        except httpx2.TimeoutException:
            raise DownloadFailed("the server did not answer in time") from None
        except httpx2.HTTPError as error:
            raise DownloadFailed(f"the connection failed ({error})") from None
        raise DownloadFailed(f"it redirects over {self._limits.redirects} times")

    def _check_pauses(self, keys: Iterable[Hashable]) -> None:
        for cause in filter(None, map(self._pauses.cause, keys)):
            raise DownloadFailed(cause)

    def _copy(self, response: httpx2.Response, into: IO[bytes], limit: int) -> None:
        size = 0
        for chunk in response.iter_raw():
            self._seconds_left()
            if (size := size + len(chunk)) > limit:
                raise DownloadRefused(f"it takes over {limit:,} bytes")
            into.write(chunk)

    def _seconds_left(self) -> float:
        self._checkpoint()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise DownloadFailed(f"downloading took over {self._limits.download_seconds:g} s")
        return left


def check_destination(start: str, url: str) -> None:
    """Raise `DownloadRefused` unless the server at `start` may send us to `url`, by its index or by a redirect."""
    first, then = httpx2.URL(start), httpx2.URL(url)
    if then.scheme not in ("http", "https") or not then.host or not 0 <= (then.port or 0) < 65536:
        raise DownloadRefused("its URL is not an http or https one")
    if _origin(first) == _origin(then):
        return
    if first.scheme == "http" and _is_this_machine(first.host):
        return
    # With TLS, a public name that resolves to this machine reaches nothing here that lacks its certificate.
    if then.scheme != "https":
        raise DownloadRefused("it leads to plain http on another origin")
    if _is_this_machine(then.host):
        raise DownloadRefused("it leads to this machine or its local link")


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_this_machine(host: str) -> bool:
    host = host.rstrip(".")
    address: IPv4Address | IPv6Address | None = None
    with suppress(OSError, ValueError):
        if ":" in host:
            address = IPv6Address(host).ipv4_mapped or IPv6Address(host)
        else:
            address = IPv4Address(socket.inet_aton(host))  # Resolvers also take `127.1` and `2130706433`.
    if address is None:
        return host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified or address.is_link_local
