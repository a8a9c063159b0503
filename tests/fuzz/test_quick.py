"""Each fuzz target without atheris: on its seeds, its kept finds and a few seeded mutations."""

import random

import pytest

from tests.fuzz.seeds import WORDS, finds, seeds
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_the_finds_and_their_mutations_hold(name):
    rng, starts = random.Random(name), [*seeds(name), *(path.read_bytes() for path in finds(name))]
    accepted = [TARGETS[name](data) for data in starts]
    for data in rng.choices(starts, k=200):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([b"", rng.randbytes(1), rng.choice(WORDS).encode(), rng.choice(starts)[-9:]])
        accepted.append(TARGETS[name](data[:at] + piece + data[at + rng.randrange(4) :]))
    assert set(accepted) == {True, False}
