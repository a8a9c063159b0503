"""JSON values with nothing lost: every digit of a number, every use of a repeated key, and lone surrogates.

A float among them stands for the decimal number that it prints as.
"""

import json
import re
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal
from typing import Any, NamedTuple

from skillward.check.jsontext import Parsed

_SURROGATE = re.compile("[\ud800-\udfff]")
_write_scalar = json.JSONEncoder(ensure_ascii=False).encode


class EarlierKey(NamedTuple):
    """Stands for a key in an object that has it again later. The last use is under the key itself."""

    key: str
    use: int


def as_written(parsed: Parsed) -> Any:
    return json.loads(parsed.text, object_pairs_hook=_mapping, parse_float=Decimal) if parsed.lossy else parsed.value


def unrounded(parsed: Parsed) -> Any:
    """As the host reads it, but with every digit. A schema validator can take this."""
    return json.loads(parsed.mended, parse_float=Decimal) if parsed.lossy else parsed.value


def identity(value: Any) -> Hashable:
    """Equal exactly for equal JSON values. Python alone takes `true` for 1, and 1e23 for another integer."""
    if isinstance(value, dict):
        return frozenset((key, identity(inner)) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(identity, value))
    if isinstance(value, bool):
        return b"true" if value else b"false"
    if isinstance(value, float):
        return Decimal(repr(value))
    assert isinstance(value, Hashable)
    return value


def write(value: Any) -> str:
    """Compact JSON that UTF-8 can hold, and that reads back as `value`."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{write(key_of(key))}:{write(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(write, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):x}", _write_scalar(value))


def key_of(key: str | EarlierKey) -> str:
    return key if isinstance(key, str) else key.key


def _mapping(pairs: list[tuple[str, Any]]) -> dict[Any, Any]:
    if len(fields := dict(pairs)) == len(pairs):
        return fields
    uses, seen = Counter(key for key, _ in pairs), Counter[str]()
    whole: dict[Any, Any] = {}
    for key, value in pairs:
        seen[key] += 1
        whole[key if seen[key] == uses[key] else EarlierKey(key, seen[key])] = value
    return whole
