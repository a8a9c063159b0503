"""A pytest plugin for the private copy: collect once, then try each mutant in a fork of the warm process."""

import gc
import importlib
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import Counter, namedtuple
from contextlib import suppress
from pathlib import Path

from skillward import _probe

# Imported late by the product, so each fork would pay for them.
WARM = ["skillward.sources.kinds", "skillward.sources.mcp.client", "skillward.trust.tool_calls", "skillward.agents.run"]


Outcome = namedtuple("Outcome", "passed seconds reached")
failures = set()


def pytest_runtest_logreport(report):
    if report.failed:
        failures.add(report.nodeid)


def pytest_runtestloop(session):
    assert not session.testsfailed, "The tests could not be collected."
    for name in WARM:
        importlib.import_module(name)
    gc.collect()
    gc.freeze()
    mutants, most = json.loads(Path("mutants.json").read_text())
    outcomes = forked(lambda: list(run(session.items)), 1800)
    assert outcomes, "The tests hung or crashed with no mutant."
    baseline = dict(zip(session.items, outcomes, strict=True))
    broken = [item.nodeid for item, outcome in baseline.items() if not outcome.passed]
    assert not broken, f"These tests fail with no mutant: {broken}"
    with open(int(os.environ["MUTATION_RESULTS"]), "w", buffering=1) as results:
        for mutant in mutants:
            print(json.dumps([mutant, *judge(mutant, baseline, most)]), file=results)
    return True


def judge(mutant, baseline, most):
    """The verdict, and its evidence."""
    reaching = likeliest_first(mutant, baseline)
    items = reaching[:most]

    def attempt():
        _probe.active = mutant
        return next((item.nodeid for item, outcome in zip(items, run(items), strict=True) if not outcome.passed), "")

    killer = forked(attempt, 30 + 5 * sum(baseline[item].seconds for item in items)) if items else ""
    if killer is None:
        return "killed", "the tests hung or crashed"
    return ("killed", killer) if killer else ("survived", f"passed {len(items)} of {len(reaching)} tests that reach it")


def likeliest_first(mutant, baseline):
    """The tests that reach `mutant`. One that takes rare turns in the same function is probably about it."""
    module, function = mutant.partition(" ")[0], mutant.partition(":")[0]
    reaching = {item: outcome for item, outcome in baseline.items() if mutant in outcome.reached}
    counts = Counter(name for outcome in reaching.values() for name in outcome.reached)
    weights = {name: 100 if name.startswith(function) else 10 if name.startswith(module) else 1 for name in counts}
    rarity = {item: sum(weights[name] / counts[name] for name in each.reached) for item, each in reaching.items()}
    return sorted(reaching, key=lambda item: reaching[item].seconds / rarity[item] ** 2)


def run(items):
    probed = [vars(module) for module in [*sys.modules.values()] if "_probe" in getattr(module, "__dict__", ())]
    caches = [value for names in probed for value in names.values() if hasattr(value, "cache_clear")]
    for item, following in zip(items, [*items[1:], None], strict=True):
        for cached in caches:  # Else only the first test to call such a function would reach its checks.
            cached.cache_clear()
        _probe.reached, start = set(), time.monotonic()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        yield Outcome(item.nodeid not in failures, time.monotonic() - start, _probe.reached)


def forked(work, seconds):
    """The result of `work` in a child, or None. The child's process group ends with it."""
    reading, writing = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            os.setpgid(0, 0)
            writing.send(work())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    writing.close()
    try:
        with reading, suppress(EOFError):
            return reading.recv() if reading.poll(seconds) else None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)
        os.waitpid(child, 0)
