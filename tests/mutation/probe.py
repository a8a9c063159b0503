"""What rewritten source calls at each check. It is copied into the private package, and changes one check at most.

With no mutant `active` the code acts as it was written, and `reached` gathers the mutants that would have changed a
value. Only the tests that reach a mutant in that sense can kill it.
"""

active = None
reached = set()


def condition(value, forced):
    """`forced` maps mutants to the truth that each gives this condition."""
    if active is None:
        reached.update(mutant for mutant, truth in forced.items() if truth != bool(value))
    return forced[active] if active in forced and forced[active] != bool(value) else value


def checker(mutant, function, stand_in):
    """`function`, or else `stand_in`, which gives the same result and checks nothing."""

    def call(*args, **options):
        if mutant == active:
            return stand_in(function, *args)
        try:
            return function(*args, **options)
        except Exception:
            reached.add(mutant)
            raise

    return call


class Row(dict):
    """A row of the status table. `wrong` maps each event to its mutants, and those to their wrong decisions."""

    def __init__(self, cells, wrong):
        super().__init__(cells)
        self.wrong = wrong

    def __getitem__(self, event):
        reached.update(self.wrong[event])
        return self.wrong[event].get(active) or super().__getitem__(event)
