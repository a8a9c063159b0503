"""Commands for the judges that have a Python environment of their own, which `make test` installs."""

from pathlib import Path

from tests.clients.machine import new_namespace
from tests.support.processes import require

_ENVIRONMENTS = Path(__file__).parents[2] / ".cache" / "judges"


def isolated(judge, program, home):
    """The words that start a judge's program with a home of its own, none of our environment and no network."""
    path = require(_ENVIRONMENTS / judge / "bin" / program)
    return [*new_namespace(), "env", "-i", f"HOME={home}", "LANG=C.UTF-8", str(path)]
