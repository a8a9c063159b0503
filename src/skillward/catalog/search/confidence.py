"""The skills that a message plainly asks for, judged by the words of their names and descriptions.

A skill's *lead* is its score less the best that any other skill gets from the same words. It is counted in words that
no other skill has, each of which is worth about 0.45, so that it means the same in a catalog of any size.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from skillward.catalog.search.bm25 import Bag, Field, TermCounter, shared_terms
from skillward.catalog.search.words import terms

# By catalog size, the least lead at which four picks in five are right. `benchmarks/preloading.py` derives them.
# Among a few skills, a chance word seldom matches any, so less is enough.
LEADS = {4: 0.6, 16: 0.8, 64: 1.05, 198: 1.1}


def needed_lead(size: int) -> float:
    return float(np.interp(size, list(LEADS), list(LEADS.values())))


def leaders(field: Field, heads: Sequence[Bag], message: str) -> Iterator[tuple[int, float]]:
    """The best match's position and lead, then those of the best match for the words that are left, and so on."""
    left = TermCounter(terms).bag(message)
    while heads and (scores := field.scores(left)).any():
        best = int(scores.argmax())
        matched = shared_terms(left, heads[best])
        rivals = field.scores(left[matched])
        rivals[best] = 0
        yield best, float(scores[best] - rivals.max()) / field.rarity(1)
        left = left[~matched]
