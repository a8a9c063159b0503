"""Git, for the repositories that benchmarks and the replay of a month make."""

import os
import subprocess
from pathlib import Path

from benchmarks.bench import BenchError

_SETTINGS = ("-c", "user.name=replay", "-c", "user.email=replay@example.invalid", "-c", "init.defaultBranch=main")


def git(folder: Path, *words: str, given: bytes = b"") -> bytes:
    """Run git without the user's own settings. It fetches nothing that a partial clone lacks."""
    quiet = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_LAZY_FETCH": "1"}
    command = ["git", "--literal-pathspecs", "-C", str(folder), *_SETTINGS, *words]
    done = subprocess.run(command, input=given, env=os.environ | quiet, capture_output=True)
    if done.returncode:
        raise BenchError(f"git {words[0]} failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
