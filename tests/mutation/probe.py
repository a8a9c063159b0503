"""What rewritten source calls at each check. It is copied into the private package, and changes one check at most.

With no mutant `active` the code acts as it was written, and `reached` gathers the mutants that would have changed a
value. Only the tests that reach a mutant in that sense can kill it.
"""

import operator

active = None
reached = set()


def condition(value, forced):
    """`forced` maps mutants to the truth that each gives this condition."""
    if active is None:
        reached.update(mutant for mutant, truth in forced.items() if truth != bool(value))
    return forced[active] if active in forced and forced[active] != bool(value) else value


def bound(left, right, mutant, written, mistaken):
    """A comparison by the operator that was `written`, or else by the `mistaken` one."""
    if left == right:
        reached.add(mutant)
    return getattr(operator, mistaken if mutant == active else written)(left, right)


def members(constant, dropped):
    """`dropped` maps mutants to the member that each takes from this constant."""
    reached.update(dropped)
    return type(constant)(each for each in constant if each != dropped[active]) if active in dropped else constant


def checker(function, mutant, kind):
    """`function`, or else a stand-in that gives the same kind of result and checks nothing."""

    def call(*args, **options):
        if mutant == active:
            return _unchecked(kind, function, *args)
        if kind == "release":  # It also withholds without raising.
            reached.add(mutant)
        try:
            return function(*args, **options)
        except Exception:
            reached.add(mutant)
            raise

    return call


def _unchecked(kind, function, *args):
    from skillward.trust import admission, grants, verify

    match kind:
        case "admit":
            registry = getattr(function, "__self__", None)
            return admission.Admitted(registry.latest(args[0]).standing if registry else args[1], admission._FROM_ADMIT)
        case "release":
            return args[1].data
        case "verify":
            return verify.Verified(*args[1:], grants.is_code(args[1], args[3]))
        case "check_entry" | "check_path":
            return args[0]
    return None


class Row(dict):
    """A row of a table. `wrong` maps each column to its mutants, and those to their wrong values."""

    def __init__(self, cells, wrong):
        super().__init__(cells)
        self.wrong = wrong

    def __getitem__(self, column):
        reached.update(self.wrong[column])
        return self.wrong[column].get(active) or super().__getitem__(column)
