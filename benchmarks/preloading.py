"""How often preloading picks the right skill, a wrong one, or none.

    python -m benchmarks.preloading FOLDER

FOLDER is MetaTool's, as for `search_quality.py`. Each query meets a seeded sample of the tools. Half
of the time the query's own tool is missing from it, and then the right thing is to abstain.

The lead is chosen on queries 1, 3, 5 and so on. The figures are for the others, with the lead that Skillward uses.
"""

import random
from collections import Counter
from itertools import islice, takewhile

from benchmarks.search_quality import metatool
from skillward.catalog.search.bm25 import Field, TermCounter
from skillward.catalog.search.confidence import LEADS, leaders, needed_lead
from skillward.catalog.search.words import spaced, terms
from skillward.limits import LIMITS

PRECISION = 0.8
Trial = tuple[int | None, list[tuple[int, float]]]
"""Where the right skill is, and the leaders."""


def trials(tools: dict[str, str], queries: list[tuple[str, str]], size: int) -> list[Trial]:
    chance, counter, done = random.Random(size), TermCounter(terms), []
    heads = {name: counter.bag(f"{spaced(name).lower()} {description}") for name, description in tools.items()}
    for number, (query, right) in enumerate(queries):
        present = number % 2 == 0
        others = [name for name in tools if name != right]
        names = chance.sample(others, min(size - present, len(others))) + [right] * present
        bags = [heads[name] for name in names]
        found = [*islice(leaders(Field(bags), bags, query), LIMITS.preloaded_skills)]
        done.append((len(names) - 1 if present else None, found))
    return done


def picks(trial: Trial, lead: float) -> list[bool]:
    """For each skill that would be loaded, whether it is the right one."""
    return [position == trial[0] for position, _ in takewhile(lambda each: each[1] >= lead, trial[1])]


def chosen_lead(done: list[Trial]) -> float:
    for lead in (step / 20 for step in range(1, 60)):
        made = [pick for trial in done for pick in picks(trial, lead)]
        if sum(made) >= PRECISION * len(made):
            break
    return lead


def outcome(made: list[bool]) -> str:
    return "abstains" if not made else "right" if all(made) else "mixed" if any(made) else "wrong"


def main() -> None:
    tools, queries = metatool(__doc__)
    print("| Skills | Lead chosen | Lead used | The right one is | Right | Right and another | Wrong | Abstains |")
    print("|--:|--:|--:|---|--:|--:|--:|--:|")
    for size in LEADS:
        chosen, used = chosen_lead(trials(tools, queries[::2], size)), needed_lead(size)
        held_out = trials(tools, queries[1::2], size)
        for present in (True, False):
            counts = Counter(outcome(picks(each, used)) for each in held_out if (each[0] is not None) == present)
            if counts:
                shares = (f"{counts[name] / counts.total():.1%}" for name in ("right", "mixed", "wrong", "abstains"))
                print(f"| {size} | {chosen} | {used} | {'there' if present else 'missing'} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
