"""Installs, branch switches, edits, joins, outages and a team's decisions in random order, against a simple model.

After every command, whatever it wrote is approved and recorded, and nothing of the user's is lost. After a sync, no
copy is unapproved, and each one that is wanted and approved is there. A failing run prints its steps for `walk`.
"""

import random

import pytest
from hypothesis import settings

from tests.faults.conftest import forks  # noqa: F401
from tests.gateway.fleet import Fleet
from tests.gateway.fleet_model import NAMES

LAPTOP, BOTH = (0, 0, 1), (False, True)
SCOPE = (False, False, True)

# Each step's weight, and the choices for each of its arguments.
STEPS = {
    "publish": (3, NAMES),
    "vote": (3, NAMES, ("ann", "bob")),
    "release": (3, NAMES),
    "deny_for_team": (1, NAMES),
    "revoke_for_team": (1,),
    "network": (2, (True, True, False)),
    "revoke_token": (0.5, LAPTOP),
    "give_token": (2, LAPTOP),
    "join": (2, LAPTOP),
    "leave": (1, LAPTOP),
    "install": (8, LAPTOP, NAMES, SCOPE),
    "uninstall": (2, LAPTOP, NAMES, SCOPE),
    "sync": (10, LAPTOP, ("--quiet", "--quiet", "--yes", "--yes", "--move-aside")),
    "review": (4, LAPTOP, NAMES),
    "deny": (1, LAPTOP, NAMES),
    "load": (3, LAPTOP, NAMES),
    "edit": (2, LAPTOP, NAMES, SCOPE, ("SKILL.md", "mine.md")),
    "delete_copy": (1, LAPTOP, NAMES, SCOPE),
    "push": (4, LAPTOP),
    "switch": (4, (0, 1), (None, 0, 1, 2, -1, -1), (False, False, True)),
}


@pytest.fixture
def walk(tmp_path, forks):  # noqa: F811
    def walk(*steps):
        for name, *arguments in steps:
            print(f"{(name, *arguments)},")
            getattr(fleet, name)(*arguments)
        return fleet

    with Fleet(tmp_path.resolve(), forks) as fleet:
        yield walk


@pytest.mark.parametrize("seed", range(settings.default.max_examples // 50))
def test_random_runs(walk, seed):
    rng = random.Random(seed)
    walk(*(("vote", name, "ann", "bob") for name in NAMES), *[("join", 0)] * (seed % 2))
    for name in rng.choices([*STEPS], [weight for weight, *_ in STEPS.values()], k=50):
        walk((name, *map(rng.choice, STEPS[name][1:])))
    walk(("sync", 0), ("sync", 1))


def test_a_joined_laptop_through_an_update_an_outage_a_denial_and_a_revoked_token(walk):
    walk(("vote", "notes", "ann", "ann"), ("join", 0), ("install", 0, "notes"), ("vote", "notes", "bob"))
    walk(("vote", "pdf", "ann", "bob"), ("install", 0, "pdf"), ("install", 0, "notes", True), ("load", 0, "notes"))
    walk(("edit", 0, "pdf", False, "mine.md"), ("release", "pdf"), ("sync", 0), ("network", False))
    walk(("deny_for_team", "pdf"), ("sync", 0), ("network", True), ("sync", 0), ("revoke_token", 0), ("sync", 0))
    fleet = walk(("give_token", 0), ("load", 0, "notes"), ("sync", 0))
    assert {folder.name for folder in fleet.laptops[0].disk()} == {"notes"}
    assert [folder.name for folder in fleet.laptops[0].set_aside()] == ["pdf"]


def test_branches_with_other_versions_and_a_teammates_denial(walk):
    walk(("install", 0, "notes"), ("push", 0), ("publish", "notes"), ("review", 0, "notes"), ("sync", 0), ("push", 0))
    walk(("switch", 1, 0), ("sync", 1), ("sync", 1, "--yes"), ("switch", 1, 1, True), ("sync", 1), ("sync", 1, "--yes"))
    fleet = walk(
        ("deny", 0, "notes"), ("push", 0), ("switch", 1, 2), ("sync", 1), ("switch", 0, 0), ("sync", 0, "--yes")
    )
    assert [laptop.disk() for laptop in fleet.laptops] == [{}, {}]


def test_a_users_own_skill_is_installed_again_from_the_team(walk):
    walk(("install", 0, "notes", True), ("vote", "notes", "ann", "bob"), ("join", 0), ("install", 0, "notes", True))
    assert walk(("leave", 0), ("sync", 0)).laptops[0].disk() == {}


def test_a_copy_that_came_through_git_goes_if_its_version_is_stopped(walk):
    walk(("vote", "pdf", "ann", "bob"), ("install", 1, "pdf"), ("push", 1), ("join", 0), ("revoke_for_team",))
    assert walk(("switch", 0, 0, True), ("sync", 0)).laptops[0].disk() == {}
    assert walk(("deny_for_team", "pdf"), ("switch", 0, 0, True), ("sync", 0)).laptops[0].disk() == {}
