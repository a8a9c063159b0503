"""Logs on stderr, as plain lines or as JSON Lines. Either way no text from outside can start a line of its own."""

import asyncio
import json
import logging
from datetime import UTC, datetime

from skillward.skill.inert import one_line, visible

_FIELDS = ("event", "status", "caller", "client", "unlogged")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        trace = visible(self.formatException(record.exc_info)).split("\n") if record.exc_info else []
        return "\n    ".join([one_line(record.getMessage()), *trace])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **{name: value for name in _FIELDS if (value := getattr(record, name, None))},
        }
        return json.dumps(line | ({"exception": self.formatException(record.exc_info)} if record.exc_info else {}))


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """As it stops, uvicorn says how many requests it has cut short, and then logs each as if it were a fault."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def log_to_stderr(*, as_json: bool) -> None:
    """Libraries are heard from warnings up: below that they quote requests."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("skillward").setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)
    logging.captureWarnings(True)
