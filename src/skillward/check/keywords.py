"""JSON Schema's keywords, from draft 4 to 2020-12, by what each holds."""

from collections.abc import Iterator
from typing import Any

from skillward.skill.json_pointer import step

BY_NAME = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
"""Each holds an object of schemas."""
BRANCHES = ("allOf", "anyOf", "oneOf")
INNER = (
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", *BRANCHES),
)
"""Each holds a schema or a list of them."""
UNORDERED = ("required", "enum", "type")
ASSERTING = frozenset(
    {
        *("properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies", "const"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
        *("pattern", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties"),
        *("maxProperties", "$ref", "$dynamicRef", "$recursiveRef", *INNER, *UNORDERED),
    }
)
_DESCRIBING = frozenset(
    {
        *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", "$comment", "$defs"),
        *("definitions", "title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
        *("format", "contentEncoding", "contentMediaType", "contentSchema"),
    }
)


def is_keyword(key: str) -> bool:
    return key in ASSERTING or key in _DESCRIBING or key.startswith("x-")


def without_effect(schema: Any) -> list[str]:
    """The pointers of what looks like a constraint, but lets any value pass."""
    checks_formats = isinstance(schema, dict) and "/draft-0" in str(schema.get("$schema"))
    return [
        at + step(key)
        for at, inner in _schemas(schema, "")
        for key in inner
        if not is_keyword(key) or (key == "format" and not checks_formats)
    ]


def property_names(schema: Any) -> set[str]:
    """The keys that `schema` names for the object at its top."""
    if not isinstance(schema, dict):
        return set()
    names: set[str] = set()
    for key in ("properties", "required"):
        if isinstance(schema.get(key), dict | list):
            names.update(name for name in schema[key] if isinstance(name, str))
    for key in BRANCHES:
        if isinstance(schema.get(key), list):
            names.update(*map(property_names, schema[key]))
    referred = (inner for at, inner in _schemas(schema, "#") if at != "#" and at == schema["$ref"])
    return names.union(*map(property_names, referred)) if "$ref" in schema else names


def _schemas(schema: Any, at: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(schema, dict):
        return
    yield at, schema
    for key, value in schema.items():
        if (key in BY_NAME and isinstance(value, dict)) or (key in INNER and isinstance(value, list)):
            for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _schemas(inner, at + step(key) + step(name))
        elif key in INNER:
            yield from _schemas(value, at + step(key))
