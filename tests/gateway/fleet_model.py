"""What a laptop may have and must get, worked out from the documented rules. It imports nothing of Skillward's.

A version is a skill's name and an edition. The repository only moves forward, since `model` has the change table.
"""

from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field

NAMES = ("notes", "pdf")
RUNS_CODE = "pdf"


@dataclass
class Decisions:
    """Those of one database."""

    approved: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """By name, the edition in service last."""
    revoked: set[tuple[str, int]] = field(default_factory=set)
    """The versions whose `exec` grant was taken back."""
    denied_names: set[str] = field(default_factory=set)
    denied: set[tuple[str, int]] = field(default_factory=set)

    def approve(self, name, edition):
        self.approved[name] = [*(each for each in self.approved[name] if each != edition), edition]
        self.denied_names.discard(name)
        self.denied.discard((name, edition))
        self.revoked.discard((name, edition))

    def approve_by_script(self, name, edition):
        """It overturns nothing, gives no grant back, and displaces no version."""
        if name not in self.denied_names and (name, edition) not in self.denied and edition not in self.approved[name]:
            self.approved[name].insert(0, edition)
            self.revoked.discard((name, edition))

    def deny(self, name, offered):
        self.denied_names.add(name)
        self.denied |= {(name, edition) for edition in (*self.approved.pop(name, ()), offered)}

    def revoke(self):
        self.revoked |= {(RUNS_CODE, edition) for edition in self.approved[RUNS_CODE]}

    def in_service(self, name):
        return self.approved[name][-1] if self.approved[name] else None

    def copies(self):
        return {(name, edition) for name in NAMES for edition in self.approved[name]} - self.revoked


@dataclass
class Team(Decisions):
    """It needs two reviewers."""

    votes: dict[tuple[str, int], set[str]] = field(default_factory=lambda: defaultdict(set))

    def vote(self, name, edition, reviewer):
        self.votes[name, edition].add(reviewer)
        if len(self.votes[name, edition]) > 1:
            self.approve(name, edition)
            del self.votes[name, edition]

    def drop_votes(self, name):
        for version in [version for version in self.votes if version[0] == name]:
            del self.votes[version]


@dataclass
class LaptopModel:
    own: Decisions = field(default_factory=Decisions)
    heard: Decisions | None = None
    """Its team's decisions when it last reached them. None unless it has joined."""
    chosen: dict[str, bool] = field(default_factory=dict)
    """The names that are installed for the user, each with whether it is the team's skill."""
    doubtful: set[str] = field(default_factory=set)
    """The names that a lockfile has denied. Whether that holds for the whole laptop depends on what else it had."""

    @property
    def is_joined(self):
        return self.heard is not None

    @property
    def in_force(self):
        return self.heard if self.is_joined else self.own

    def hear(self, team, *, is_refused):
        self.heard = Decisions() if is_refused else deepcopy(team)

    def may_have(self):
        """The laptop's own denials hold under a team too."""
        return self.in_force.copies() - self.own.denied

    def must_get(self):
        return {each for each in self.may_have() if each[0] not in self.doubtful | self.own.denied_names}
