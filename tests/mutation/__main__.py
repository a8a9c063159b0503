"""`python -m tests.mutation [TEXT...]`. Exits 1 if a mutant survives that `equivalent.toml` does not explain."""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.mutation import runner

parser = argparse.ArgumentParser(prog="python -m tests.mutation", description=runner.__doc__)
parser.add_argument("text", nargs="*", help="only mutants whose name holds one of these, such as trust/verify.py")
parser.add_argument("--target", choices=runner.TARGETS, default="trust", help="all of trust/, or the calls into it")
parser.add_argument("--tests", nargs="+", help="the tests to run, if not the target's own")
parser.add_argument("--most", type=int, help="try only so many tests on a mutant: quicker, with false survivors")
parser.add_argument("--list", action="store_true", help="name the mutants, and run nothing")
options = parser.parse_args()
target = runner.TARGETS[options.target]

with tempfile.TemporaryDirectory() as folder:
    everything = dict(runner.prepare(Path(folder), target))
    chosen = [name for name in everything if any(text in name for text in options.text or [""])]
    if options.list or not chosen:
        print(*chosen, sep="\n")
        sys.exit(0 if chosen else "No mutant has such a name.")
    to_run = [name for name in chosen if name not in runner.EQUIVALENT]
    counts = Counter(killed=0, survived=0, equivalent=len(chosen) - len(to_run))
    for name, verdict, evidence in runner.verdicts(Path(folder), to_run, options.tests or target.tests, options.most):
        counts[verdict] += 1
        print(f"{verdict:8} {name}  [line {everything[name]}; {evidence}]", flush=True)
explained = {name for name in runner.EQUIVALENT if name.partition("/")[0] in target.packages}
for name in (stale := explained - everything.keys()):
    print(f"equivalent.toml names no mutant: {name}")
print(f"{len(chosen)} mutants:", ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
sys.exit(bool(counts["survived"] or stale))
