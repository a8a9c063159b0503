"""The rate limit: each caller may run one second ahead of its steady rate."""

from math import ceil
from time import monotonic

from skillward.server.auth.refusal import Refusal

_SWEEP_AT = 10_000


class RateLimit:
    def __init__(self, per_second: float) -> None:
        self._per_second, self._step = per_second, 1 / per_second
        self._ahead = max(0.0, 1 - self._step) + 1e-6
        self._due: dict[str, float] = {}
        self._sweep_at = _SWEEP_AT

    def charge(self, caller: str) -> None:
        now = monotonic()
        due = self._due.get(caller, now)
        if (wait := due - now - self._ahead) > 0:
            message = (
                f"A caller may make {self._per_second:g} requests a second. The operator sets that with --rate-limit."
            )
            raise Refusal(429, message, {"Retry-After": str(ceil(wait))}, caller=caller)
        self._due[caller] = (due if due > now else now) + self._step
        if len(self._due) > self._sweep_at:  # A caller that is not ahead needs no entry.
            self._due = {name: due for name, due in self._due.items() if due > now}
            self._sweep_at = max(_SWEEP_AT, 2 * len(self._due))
