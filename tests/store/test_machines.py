from contextlib import closing

from skillward.limits import LIMITS
from skillward.store import machines, schema
from skillward.store.database import Database


def test_a_caller_s_oldest_machine_is_forgotten_past_the_limit(home):
    with closing(Database(home, None)) as database, database.writing() as connection:
        for caller, count in (("ann", 1), ("ci", LIMITS.caller_machines + 1)):
            for number in range(count):
                row = dict.fromkeys(set(schema.machines.c.keys()) - {"caller", "id", "copies"}, f"{number:04}")
                machines.replace(connection, caller, str(number), row, [])
        kept = {(row.caller, int(row.id)) for row, _ in machines.read(connection)}
    assert kept == {("ann", 0), *(("ci", number + 1) for number in range(LIMITS.caller_machines))}
