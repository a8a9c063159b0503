"""Values against JSON Schemas. No `$ref` is ever fetched, and a `Decimal` is an exact number."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs
import msgspec

from skillward.skill.json_pointer import Mismatch, pointer, step

_MESSAGE_CHARS = 300
_DEFAULT_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_encode = msgspec.json.Encoder(decimal_format="number").encode


class SchemaError(ValueError):
    """A schema that is invalid, or that refers to another document. `pointer` leads to its first fault."""

    def __init__(self, message: str, pointer: str) -> None:
        super().__init__(message)
        self.pointer = pointer


def mismatches(schema: Any, value: Any) -> list[Mismatch]:
    """Every one. Raises `SchemaError`."""
    validator = _validator(_encode(schema))
    try:
        return [found for error in validator.iter_errors(value) for found in _placed(error)]
    except ValueError:
        return [Mismatch("", "is not JSON")]


def schema_faults(schema: Any) -> list[Mismatch]:
    """All that makes `schema` unusable. There is some exactly when `mismatches` raises."""
    try:
        _validator(_encode(schema))
    except SchemaError as error:
        faults = {error.pointer: _shortened(str(error))}
    else:
        return []
    dialect = schema.get("$schema", _DEFAULT_DIALECT) if isinstance(schema, dict) else _DEFAULT_DIALECT
    with suppress(SchemaError):  # The dialect itself may be the fault.
        faults = dict(mismatches({"$schema": dialect, "$ref": dialect}, schema)) | faults
    return [Mismatch(*fault) for fault in faults.items()]


def _placed(error: jsonschema_rs.ValidationError) -> Iterator[Mismatch]:
    at, kinds = pointer(error.instance_path), jsonschema_rs.ValidationErrorKind
    if isinstance(error.kind, kinds.AdditionalProperties | kinds.UnevaluatedProperties):
        for key in error.kind.unexpected:
            yield Mismatch(at + step(key), f"the property {key!r:.80} is not allowed")
    else:
        yield Mismatch(at, _shortened(error.message))


def _shortened(message: str) -> str:
    """A message opens with the value, which may be long, and ends with the reason."""
    half = _MESSAGE_CHARS // 2
    return message if len(message) <= _MESSAGE_CHARS else f"{message[:half]}…{message[1 - half :]}"


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(schema.decode(), offline=True)  # As text, so that no number is rounded.
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        at = pointer(error.instance_path) if isinstance(error, jsonschema_rs.ValidationError) else ""
        raise SchemaError(str(error).partition("\n")[0], at) from None
