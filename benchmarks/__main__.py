"""Run suites, print their results as Markdown, and save them. Exits 1 if a target is missed or an answer is wrong."""

import argparse
import compileall
import pkgutil
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import skillward
from benchmarks import suites
from benchmarks.bench import CACHE, Bench, BenchError, note


def main() -> int:
    known = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--quick", action="store_true", help="small and short: checks answers, and holds no target")
    parser.add_argument("--out", type=Path, default=CACHE / "results", help="the folder for SUITE.md and SUITE.json")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"there is no suite {min(unknown)!r}; the suites are {', '.join(known)}")
    compileall.compile_dir(Path(skillward.__file__).parent, quiet=1)  # As pip has done for the peers.
    failed = False
    for name in options.suites or known:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="skillward-bench-") as scratch:
            bench = Bench(name, Path(scratch), quick=options.quick)
            try:
                import_module(f"benchmarks.suites.{name}").run(bench)
            except BenchError as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                failed = True
                continue
        print(bench.save(options.out))
        note(f"The {name} suite took {time.monotonic() - start:.0f} s.")
        failed |= not options.quick and not all(row.met for row in bench.rows)
    return int(failed)


sys.exit(main())
