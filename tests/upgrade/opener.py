"""A process that opens homes in forks of itself, and can kill a fork at an exact step of the migration.

Each line of input is a JSON array of a home, its database URL and a step, or 0 for no kill. The answer is a line with
the number of steps that the opening took, or with `killed`. A step is an SQL statement, a commit, the release of a
connection, or an operation on a file of the home's cache.
"""

import asyncio
import json
import os
import signal
import sys
import traceback
import warnings
from importlib import import_module

import sqlalchemy as sa

from skillward import Host

_FILE_EVENTS = ("open", "os.remove", "os.rename", "os.rmdir", "shutil.rmtree")


async def open_home(home, database_url, fatal_step):
    steps = 0

    def step(*_):
        nonlocal steps
        steps += 1
        if steps == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_file_event(event, arguments):
        if event in _FILE_EVENTS and str(arguments[0]).startswith(f"{home}/cache"):
            step()

    sa.event.listen(sa.Engine, "before_cursor_execute", step)
    sa.event.listen(sa.Engine, "commit", step)
    sa.event.listen(sa.Pool, "checkin", step)
    sys.addaudithook(on_file_event)
    async with Host(home, database_url=database_url):
        return steps


def answer(line):
    try:
        print(asyncio.run(open_home(*json.loads(line))), flush=True)
    except BaseException:
        traceback.print_exc()
        print("failed", flush=True)
    finally:
        os._exit(0)


def main():
    for module in ("alembic.command", "alembic.config", "psycopg", "sqlalchemy.dialects.postgresql"):
        import_module(module)  # Once, and not in each fork.
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
    print("ready", flush=True)
    for line in sys.stdin:
        if not (child := os.fork()):
            answer(line)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print("killed" if code == -signal.SIGKILL else f"exit {code}", flush=True)


if __name__ == "__main__":
    main()
