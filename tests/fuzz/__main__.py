"""`python -m tests.fuzz [TARGET] --seconds N`: run the targets in turn under atheris, which is installed by hand."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("target", nargs="?")
parser.add_argument("--seconds", type=int, default=60, help="for each target")
parser.add_argument("--corpus", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()

with atheris.instrument_imports(include=["skillward"] if options.corpus else ["nothing"]):
    from tests.fuzz import seeds
    from tests.fuzz.targets import TARGETS


def fuzz(name, corpus):
    """libFuzzer ends the process, so each target gets one."""
    for number, data in enumerate([*seeds.seeds(name), *(path.read_bytes() for path in seeds.finds(name))]):
        (corpus / str(number)).write_bytes(data)
    words = corpus.with_name("words")
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()[:64]) for word in seeds.WORDS)
    words.write_text("".join(f'"{word}"\n' for word in escaped))
    flags = [f"-max_total_time={options.seconds}", "-max_len=8192", "-timeout=20", "-print_final_stats=1"]
    flags += [f"-dict={words}", f"-artifact_prefix={tempfile.gettempdir()}/skillward-{name}-"]
    atheris.Setup([sys.argv[0], *flags, str(corpus)], lambda data: TARGETS[name](data) and None)
    atheris.Fuzz()


def report(name):
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        command = [sys.executable, "-m", "tests.fuzz", name, f"--seconds={options.seconds}", f"--corpus={corpus}"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    runs = int("".join(re.findall(r"number_of_executed_units: (\d+)", done.stdout)) or 0)
    print(f"{name:14} {runs:>11,} runs, {'a find' if done.returncode else 'no find'}", flush=True)
    if done.returncode:
        print(done.stdout.rpartition("=== Uncaught")[2][-3000:], file=sys.stderr)
        print(f"Keep that input in tests/fuzz/finds/{name}/, named for its fault.", file=sys.stderr)
    return done.returncode


if options.target not in (None, *TARGETS):
    parser.error(f"the targets are {', '.join(TARGETS)}")
if options.corpus:
    fuzz(options.target, options.corpus)
sys.exit(any([report(name) for name in TARGETS if options.target in (None, name)]))  # noqa: C419 (run them all)
