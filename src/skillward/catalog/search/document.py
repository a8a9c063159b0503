"""One skill as search reads it."""

from collections.abc import Callable
from typing import NamedTuple


class Document(NamedTuple):
    name: str
    description: str
    body: str | Callable[[], str] = ""
    """A function is called only until it has given text for this `version`."""
    version: str = ""
    """Changes whenever the body does. Without one, each index reads the document anew."""
    other_names: tuple[str, ...] = ()
