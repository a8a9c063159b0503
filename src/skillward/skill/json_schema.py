"""Values against JSON Schemas. No `$ref` is ever fetched."""

from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

_MOST_MISMATCHES = 10  # Enough for a model to correct its call.


class SchemaError(ValueError):
    """A schema that is invalid, or that refers to another document."""


class Mismatch(NamedTuple):
    pointer: str
    message: str


def mismatches(schema: Any, value: Any) -> list[Mismatch]:
    errors = islice(_validator(msgspec.json.encode(schema)).iter_errors(value), _MOST_MISMATCHES)
    return [Mismatch(pointer(error.instance_path), error.message[:300]) for error in errors]


def pointer(path: list[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise SchemaError(str(error).partition("\n")[0]) from None
