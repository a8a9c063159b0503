"""The quick form of these tests is the default. `SKILLWARD_FAULTS=full pytest -s tests/faults` runs the full one."""

import os

FULL = os.environ.get("SKILLWARD_FAULTS") == "full"


def scaled(quick, full):
    return full if FULL else quick


def heavy(*cases):
    """Cases for the full form alone."""
    return scaled((), cases)
