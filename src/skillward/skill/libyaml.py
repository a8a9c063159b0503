"""The names of PyYAML, imported at their first use.

That import takes a tenth of a short `check`, and plain frontmatter needs no parser. A process that lives long imports
`yaml` at its start instead (`sources/files/scans.py`), so that a failed import is never taken for an unreadable skill.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    import yaml

    return globals().setdefault(name, getattr(yaml, name))
