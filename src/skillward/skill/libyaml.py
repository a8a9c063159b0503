"""The names of PyYAML, imported at their first use.

That import takes a tenth of a short `check`, and plain frontmatter needs no parser. A process that lives long imports
`yaml` and `hashlib` at its start (`sources/files/scans.py`), so that a failed import is never taken for a skill that
cannot be read.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    import yaml

    return globals().setdefault(name, getattr(yaml, name))
