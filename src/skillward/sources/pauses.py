"""`Retry-After`: whom one source's requests must leave alone, and for how long."""

import math
import threading
import time
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime

_STATUSES = (429, 503)


class Pauses:
    """It must outlast the source's connections and downloads. Any thread may call it."""

    def __init__(self, most_seconds: float) -> None:
        self._most_seconds = most_seconds
        self._until: dict[Hashable, tuple[float, str]] = {}
        self._lock = threading.Lock()

    def hear(self, status: int, headers: Mapping[str, str], key: Hashable = None) -> None:
        """Take note of a reply. A later one can lengthen a pause, but not shorten it."""
        if status in _STATUSES and (seconds := min(seconds_asked(headers), self._most_seconds)) > 0:
            # Not the seconds left: a failure whose text changes is stored again each time.
            end = datetime.fromtimestamp(math.ceil(time.time() + seconds), UTC)
            cause = f"the server asked for a pause (HTTP {status}), so nothing is sent to it until {end:%H:%M:%S} UTC"
            with self._lock:
                now = time.monotonic()
                running = {each: pause for each, pause in self._until.items() if pause[0] > now}
                self._until = running | {key: max((now + seconds, cause), running.get(key, (now, "")))}

    def cause(self, key: Hashable = None) -> str | None:
        """Why no request may go out now, if none may."""
        until, cause = self._until.get(key, (-math.inf, ""))
        return cause if time.monotonic() < until else None


def seconds_asked(headers: Mapping[str, str]) -> float:
    text = headers.get("retry-after", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    then = _timestamp(text)
    # By the server's own clock where it tells it, since ours may be minutes off.
    return then - (_timestamp(headers.get("date", "")) or time.time()) if then else 0


def _timestamp(text: str) -> float | None:
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
