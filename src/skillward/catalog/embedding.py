"""The optional embedding model."""

from typing import Any

Embedder = Any


def configured_embedder() -> Any:
    return None
