"""A team, its publishers and its routine. `story.py` says what happens to them."""

import json
import random
from contextlib import ExitStack, contextmanager

from tests.month.forge import Repository
from tests.month.oracle import Oracle, require
from tests.month.people import GRANTS, Computer, Gateway, Laptop
from tests.support.processes import eventually
from tests.support.publishing import git


class Month(ExitStack):
    """`program` runs every command, until the story replaces it. What they all printed is in `transcript.txt`."""

    def __init__(self, folder, database_url, program, originals, *, commits, seed):
        super().__init__()
        self.folder, self.program = folder, program
        self.oracle, self.chance, self.audit_head = Oracle(), random.Random(seed), None
        self.repositories = [Repository(folder / "forge", *each, commits) for each in originals.items()]
        self.ann, self.bob, self.server = (Computer(self, name) for name in ("ann", "bob", "server"))
        for computer in (self.ann, self.bob, self.server):
            computer.env["SKILLWARD_DATABASE_URL"] = database_url
        self.maria, self.omar, self.lena = self.laptops = [Laptop(self, name) for name in ("maria", "omar", "lena")]
        self.gateway = self.enter_context(Gateway(self))
        self.is_upgraded, self.passed_over = False, set()
        for project in ("shop", "blog"):
            git(folder, "init", "--bare", f"{project}.git")

    def log(self, heading, done=None):
        with open(self.folder / "transcript.txt", "a", encoding="utf-8") as file:
            print(heading, file=file)
            if done:
                print(f"{done.stdout[:1500]}{done.stderr}[{done.code}]\n", file=file)

    @contextmanager
    def step(self, title):
        """The oracle looks at everything afterwards."""
        self.log(f"==== {title}")
        try:
            yield
            self._check()
        except AssertionError as error:
            error.add_note(f"In the step: {title}. See {self.folder / 'transcript.txt'}.")
            raise
        self.oracle.counts["steps"] += 1

    def offered(self):
        return {skill_id: files for each in self.repositories for skill_id, files in each.skills().items()}

    def publishers_commit(self):
        for repository in self.repositories:
            repository.play()

    def listing(self, person, label=None):
        rows = json.loads(person.do("list", *filter(None, [label]), "--json").stdout)
        return {row["id"]: row for row in rows if row["server"] in (each.label for each in self.repositories)}

    def review(self):
        """Ann reads each change and approves. Under the policy, Bob then approves from the list."""
        rows = self.listing(self.ann)
        waiting = [key for key, row in rows.items() if row.get("waiting", row["status"] in ("pending", "changed"))]
        if not (waiting := [key for key in waiting if key not in self.passed_over]):
            return
        offered = self.offered()
        for key in (key for key in waiting if key in self.oracle.approved):
            shown = self.ann.do("show", key).stdout
            if rows[key].get("update"):
                self.oracle.check_diff(key, offered[key], shown)
        self.approve(self.ann, *waiting)
        if self.oracle.reviewers > 1:
            self.listing(self.bob)
            self.approve(self.bob, *waiting)
        if self.is_upgraded:
            left = {key: row["reason"] for key, row in self.listing(self.ann).items() if row["waiting"]}
            require(left.keys() <= self.passed_over, f"These still wait after both approvals: {left}")

    def approve(self, person, *skill_ids):
        offered = self.offered()
        for key in offered.keys() & skill_ids:
            self.oracle.note_vote(person.name, key, offered[key])
        person.insist("approve", *skill_ids, *GRANTS, "--yes")

    def deny(self, skill_id):
        self.bob.do("deny", skill_id, "--reason", "We no longer want it.")
        approved = self.oracle.approved
        # A denial covers the same files in another repository too.
        copies = (key for key, versions in approved.items() if versions and versions[-1] in approved.get(skill_id, ()))
        self.oracle.denied |= {skill_id, *copies}

    def token(self, name):
        return self.ann.do("token", "create", name).stdout.strip()

    def check_in_service(self, *, every_file=False):
        for key, versions in self.oracle.approved.items():
            if key not in self.oracle.denied and versions:
                # A gateway hears of an approval a moment later.
                version = versions[-1] if every_file else {"SKILL.md": versions[-1]["SKILL.md"]}
                try:
                    eventually(lambda key=key, version=version: self.gateway.serves(key, version))
                except AssertionError:
                    require(False, f"The gateway does not serve the approved version of {key}.")
                self.oracle.counts["files served as approved"] += len(version)

    def _check(self):
        for repository in self.repositories:
            self.oracle.note_published(repository)
        for laptop in self.laptops:
            self.oracle.check_disk(laptop)
        loaded = (self.gateway.load(key) for key in {*self.offered(), *self.oracle.approved})
        self.oracle.check_context("\n".join(filter(None, loaded)), self.oracle.denied)
        if self.is_upgraded:
            self.check_in_service()
        self.audit_head = self.ann.verify_audit(self.audit_head)
