"""The HTTP errors that turn a request away."""

from starlette.responses import PlainTextResponse


class Refusal(Exception):
    """Ends a request with an HTTP error before either path sees it. The message is logged, so it quotes no header."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None, *, caller: str = "") -> None:
        super().__init__(message)
        self.status, self.caller = status, caller
        self.response = PlainTextResponse(message, status, headers)


def unavailable(what: str) -> Refusal:
    return Refusal(503, f"{what} cannot be checked now. Try again shortly.", {"Retry-After": "1"})
