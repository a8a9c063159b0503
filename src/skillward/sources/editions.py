"""An edition stands for a whole listing: a mark of the source's content, and all else that the listing depends on.

That is the source's address, the limits and our own code. So after an upgrade every source is scanned anew.
"""

import hashlib
import math
import os
import sys
import time
from dataclasses import asdict
from functools import cache
from pathlib import Path

from skillward.limits import Limits
from skillward.source import Source

_LOADED = time.time()
_JUDGES = ("skill", "sources", "trust", "catalog", "host")  # The packages that turn files into stored versions.
_LIMITS = ("repository_", "archive_", "unpacked_", "site_")


class Editions:
    def __init__(self, source: Source, limits: Limits) -> None:
        chosen = {name: value for name, value in asdict(limits).items() if name.startswith(_LIMITS)}
        self._rules = hashlib.sha256(ascii((_code(), source.address, chosen)).encode()).hexdigest()[:24]

    def of(self, mark: str) -> str:
        return f"{mark}-{self._rules}"

    def mark_of(self, edition: str) -> str | None:
        """None if it was made under other rules."""
        mark, _, rules = edition.rpartition("-")
        return mark if rules == self._rules else None


@cache
def _code() -> str:
    """If the files may not be the code that runs, as after an upgrade under this process, it equals no other."""
    import yaml

    package, digest, times = Path(__file__).parents[1], hashlib.sha256(), []
    files = [*package.glob("*.py"), *(file for name in _JUDGES for file in (package / name).rglob("*.py"))]
    for file in sorted(map(str, files)):
        try:
            with open(file, "rb") as stream:
                digest.update(stream.read())
                times.append(os.fstat(stream.fileno()).st_ctime)
        except OSError:
            times.append(math.inf)
    if max(times, default=math.inf) > _LOADED:
        digest.update(os.urandom(16))
    return f"{digest.hexdigest()} {sys.version} {sys.getfilesystemencoding()} {yaml.__version__}"
