"""A policy as TOML. A file with any fault is refused whole, and the message names the line."""

import difflib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from skillward.errors import UsageError
from skillward.limits import LIMITS, MIB
from skillward.phrases import counted, some_of
from skillward.review.signatures import describe_root, read_roots
from skillward.skill.documents import parse_toml
from skillward.system import saved_text
from skillward.trust import source_patterns
from skillward.trust.policy import MOST_REVIEWERS, Policy

_EXPECTED: dict[str, tuple[str, Callable[[Any], object]]] = {
    "reviewers": (f"a whole number from 1 to {MOST_REVIEWERS}", lambda v: type(v) is int and 1 <= v <= MOST_REVIEWERS),
    "unattended": ("true or false", lambda v: type(v) is bool),
    "inspected": ("true or false", lambda v: type(v) is bool),
    "sources": ('a list of patterns, such as ["github.com/acme/*"]', lambda v: _is_texts(v)),
    "signed_by": ('a list of PEM files or texts, such as ["root.pem"]', lambda v: _is_texts(v)),
    "notify": (
        "the name of the variable that holds the webhook's URL, and not the URL",
        lambda v: isinstance(v, str) and re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,199}", v),
    ),
}


def read_policy(data: bytes, name: str, folder: Path) -> Policy:
    """`name` is the file's, for messages. Paths in `signed_by` start from `folder`."""

    def refusal(fault: str, line: int | None = None) -> UsageError:
        return UsageError(f"{name}{f', line {line}' if line else ''}: {fault}. The policy is unchanged.")

    if len(data) > LIMITS.policy_bytes:
        raise refusal(f"it is over {LIMITS.policy_bytes // MIB} MiB")
    try:
        values = parse_toml(text := saved_text(data))
    except UnicodeDecodeError as error:
        raise refusal("it is not UTF-8; save it as that", data.count(b"\n", 0, error.start) + 1) from None
    except ValueError as error:
        place = re.search(r" \(at (?:line (\d+), column \d+|end of document)\)$", cause := str(error))
        line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
        raise refusal(f"it is not TOML: {cause[: place.start() if place else 200]}", line) from None
    if not values:  # As from a command that failed before a pipe.
        raise refusal("it sets no key. To reset the policy on purpose, give a file with only `reviewers = 1`", 1)
    for key, value in values.items():
        line = _line_of(text, key)
        if key not in _EXPECTED:
            near = difflib.get_close_matches(key.lower(), _EXPECTED, 1)
            advice = f"did you mean {near[0]}" if near else f"the keys are {', '.join(_EXPECTED)}, outside any table"
            raise refusal(f"there is no key {key!r:.60} ({advice}{'?' * bool(near)})", line)
        if not _EXPECTED[key][1](value):  # Without the value, which may be a secret URL.
            raise refusal(f"{key} takes {_EXPECTED[key][0]}", line)
    for pattern in values.get("sources", ()):
        if fault := source_patterns.fault(pattern):
            raise refusal(f"the pattern {pattern!r:.200} {fault}", _line_of(text, "sources", pattern))
    roots: list[str] = []
    for root in dict.fromkeys(values.get("signed_by", ())):
        try:
            roots += read_roots(root.encode() if "-----BEGIN" in root else _read(folder / Path(root).expanduser()))
        except (OSError, ValueError, RuntimeError, UsageError) as error:
            cause = f"{root!r:.200} cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
            raise refusal(cause.rstrip("."), _line_of(text, "signed_by", root)) from None
    return msgspec.convert(values | {"signed_by": list(dict.fromkeys(roots))}, Policy)


def render_policy(policy: Policy) -> str:
    """With every key, so that it can be edited and read again."""
    roots = "".join(f"  # {describe_root(pem)}\n  '''\n{pem.strip()}\n''',\n" for pem in policy.signed_by)
    sources = "".join(f"  {_quoted(pattern)},\n" for pattern in policy.sources or ())
    lines = [
        f"reviewers = {policy.reviewers}",
        f"unattended = {json.dumps(policy.unattended)}",
        f"inspected = {json.dumps(policy.inspected)}",
        "# sources is not set, so any is allowed" if policy.sources is None else _listed("sources", sources),
        _listed("signed_by", roots),
        f"notify = {_quoted(policy.notify)}" if policy.notify else "# notify is not set, so no alert is sent",
    ]
    return "\n".join(lines) + "\n"


def loosened(old: Policy, new: Policy) -> list[str]:
    """A sentence for each way in which `new` may allow more than `old`, or tell less."""
    known = set(old.sources or ())
    patterns = [pattern for pattern in new.sources or () if old.sources is not None and pattern not in known]
    roots = [describe_root(pem) for pem in new.signed_by if old.signed_by and pem not in old.signed_by]
    reviewers = counted(new.reviewers, "reviewer")
    changes = {
        f"An approval now needs {reviewers}, and not {old.reviewers}.": new.reviewers < old.reviewers,
        "A script may now approve.": new.unattended and not old.unattended,
        "A reviewer no longer has to be shown a skill's content.": old.inspected and not new.inspected,
        "Any source is now allowed.": new.sources is None and old.sources is not None,
        f"These patterns for sources are new: {some_of(patterns)}.": patterns,
        "A signature is no longer required.": old.signed_by and not new.signed_by,
        f"These roots are newly trusted: {some_of(roots)}.": roots,
        f"Alerts no longer go to the webhook in {old.notify}.": old.notify and old.notify != new.notify,
    }
    return [sentence for sentence, applies in changes.items() if applies]


def _listed(key: str, items: str) -> str:
    return f"{key} = [\n{items}]" if items else f"{key} = []"


def _quoted(text: str) -> str:
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text) + '"'


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(LIMITS.roots_bytes + 1)


def _line_of(text: str, key: str, item: str = "") -> int:
    """That of a key or, where it is written plainly, of an item in its list. The parser keeps no places."""
    found = re.search(rf"""^[ \t]*+\[*+[ \t]*+["']?{re.escape(key)}["']?[ \t]*[=.\]]""", text, re.MULTILINE)
    start = found.start() if found else 0
    quoted = re.compile(rf"""["']{re.escape(item)}["']""").search(text, start) if item else None
    return text.count("\n", 0, quoted.start() if quoted else start) + 1
