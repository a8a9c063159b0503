"""The `team` folder of a home: which team this machine follows, and what it last heard and said.

`sync` runs whenever an agent starts, so this module imports next to nothing.
"""

import hashlib
import json
import os
from contextlib import suppress
from typing import Any

URL_VARIABLE, TOKEN_VARIABLE = "SKILLWARD_TEAM_URL", "SKILLWARD_TEAM_TOKEN"
QUICK_SECONDS = 3


class TeamFolder:
    def __init__(self, home: str | os.PathLike[str], *, from_environment: bool = True) -> None:
        self.path, self._from_environment = os.path.join(home, "team"), from_environment
        self.gateway = os.path.join(self.path, "gateway.json")
        """The gateway's address and the names of our credentials, as a `Source`."""
        self.heard = os.path.join(self.path, "heard.json")
        self.told = os.path.join(self.path, "told.json")
        """The ETag and the receipts under which the team was last told what is installed."""
        self.machine = os.path.join(self.path, "machine")
        self.credentials = os.path.join(self.path, "credentials")

    @property
    def is_joined(self) -> bool:
        return bool(self.url_in_environment) or os.path.lexists(self.gateway)

    @property
    def url_in_environment(self) -> str:
        return os.environ.get(URL_VARIABLE, "").strip() if self._from_environment else ""

    def source(self) -> Any:
        """The fields of the gateway's `Source`, or None. The environment goes before what `join` stored."""
        if url := self.url_in_environment:
            return {"kind": "http", "location": url, "token_env": TOKEN_VARIABLE}
        try:
            with open(self.gateway, encoding="utf-8") as file:
                return json.load(file)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def told_etag(self, receipts: str) -> str | None:
        """That of the team's state under which it was told what the receipts in this folder say, if it was."""
        with suppress(OSError, ValueError, TypeError), open(self.told, encoding="utf-8") as file:
            url, etag, stamp = json.load(file)
            if (url, stamp) == (self.source()["location"], stamp_of(receipts)) and os.path.exists(self.heard):
                return str(etag)
        return None

    def note_told(self, etag: str, stamp: str) -> None:
        with suppress(OSError), open(self.told, "w", encoding="utf-8") as file:  # Else it is told again.
            json.dump([self.source()["location"], etag, stamp], file)

    def has_no_news(self, etag: str) -> bool:
        """Whether the team's state still has this ETag. One request."""
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        try:
            if (source := self.source()).keys() - {"kind", "location", "token_env"}:
                return False  # Only the full client can refresh a sign-in.
            request = Request(route(source["location"], "state"), headers={"If-None-Match": etag})
            if token := os.environ.get(source.get("token_env", ""), "").strip():
                request.add_unredirected_header("Authorization", f"Bearer {token}")
            urlopen(request, timeout=QUICK_SECONDS).close()
        except HTTPError as answer:
            answer.close()
            return answer.code == 304 and answer.url == request.full_url
        except Exception:  # The full `sync` will name the cause.
            return False
        return False


def route(url: str, name: str) -> str:
    """Below the MCP URL, so that a proxy which passes that on passes these on too."""
    return f"{url.rstrip('/')}/team/{name}"


def file_stamp(path: str) -> str:
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
    return ""


def stamp_of(receipts: str) -> str:
    """Changes whenever a receipt in this folder does."""
    names = sorted(name for name in os.listdir(receipts) if name.endswith(".json")) if os.path.isdir(receipts) else []
    return hashlib.sha256(ascii([file_stamp(os.path.join(receipts, name)) for name in names]).encode()).hexdigest()
