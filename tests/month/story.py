"""What happens in the month. Its first part uses only what release 0.1.0 could do.

The project `shop` ignores its copies of skills, and `blog` commits them.
"""

import shutil

from tests.month.forge import name_of
from tests.month.oracle import require
from tests.month.people import Laptop

EVENTS = (
    "lock_two_versions",
    "switch_branches",
    "go_offline",
    "edit_copies",
    "deny_an_installed_skill",
    "force_push",
    "rename_folders",
    "kill_the_gateway",
    "merge_lockfiles",
    "come_back_online",
    "rename_a_repository",
    "clone_without_joining",
    "replace_a_token",
    "leave",
)
"""One on each day after the upgrade."""
LATER_DAYS = len(EVENTS)


class Story:
    """`converse(laptop, project, skill_id)` has coding agents use a skill. `upgraded` is the program of today."""

    def __init__(self, month, upgraded, converse):
        self.month, self._upgraded, self._converse = month, upgraded, converse
        self.first, self.second, self.third = month.repositories

    def play(self, earlier_days, events=EVENTS):
        month = self.month
        with month.step("The team starts"):
            self.start()
        for day in range(1, earlier_days + 1):
            with month.step(f"Day {day}"):
                month.publishers_commit()
                month.review() if day % 2 else month.listing(month.ann)
        with month.step("Approvals go into git"):
            self.lock_before_upgrade()
        for event in (self.upgrade, self.join_and_install):
            with month.step(event.__name__):
                event()
        for day, event in enumerate(events, earlier_days + 1):
            with month.step(f"Day {day}"):
                month.publishers_commit()
                month.review() if day % 3 else month.listing(month.ann)
                for laptop in (each for each in month.laptops if each.is_online):
                    laptop.work_on("shop")
            with month.step(event):
                getattr(self, event)()
        with month.step("The publishers are gone"):
            self.lose_the_publishers()
        month.oracle.counts["commits replayed"] = sum(each.played for each in month.repositories)

    # Before the upgrade

    def start(self):
        month = self.month
        as_released = () if month.program.is_released else ("--on-change", "stop")
        for repository in month.repositories:
            month.ann.do("add", repository.label, repository.source, *as_released)
        month.review()
        month.gateway.token = month.token("assistant")
        month.gateway.start()
        first, second, third = (
            [k for k in each.lasting() if k in month.oracle.approved] for each in month.repositories
        )
        self.versioned, self.denied, self.marias = first[:3]
        self.edited, self.moved, self.omars = second[:3]
        self.pushed, self.denied_early, self.personal = third[:3]
        month.deny(self.denied_early)

    def lock_before_upgrade(self):
        month = self.month
        month.review()
        shop = month.maria.clone("shop")
        (shop / ".gitignore").write_text(
            ".claude/\n.agents/\n.gemini/\n.codex/\n.opencode/\n.mcp.json\nopencode.json\n"
        )
        month.ann.do("lock", cwd=shop)
        month.maria.push("shop")
        month.omar.do("lock", "--apply", "--yes", cwd=month.omar.clone("shop"))
        self._load(month.omar, self.versioned)
        for laptop in month.laptops:
            laptop.write_own_skill(laptop.copy(f"{laptop.name}-habits", laptop.user))

    def upgrade(self):
        """As the changelog says. The old gateway is still running at first."""
        month = self.month
        was_released, month.program = month.program.is_released, self._upgraded
        month.listing(month.ann)
        require(not (was_released and month.gateway.load(self.versioned)), "The old gateway still delivers.")
        for key in month.oracle.approved.keys() - month.offered().keys() if was_released else ():
            month.oracle.approved[key].clear()  # Under that release, an approval lapsed when its skill was withdrawn.
        month.gateway.kill()
        month.gateway.start()
        for repository in month.repositories:
            month.ann.do("add", repository.label, repository.source, "--on-change", "keep")
        (month.ann.project / "policy.toml").write_text("reviewers = 2\n")
        month.ann.do("policy", "policy.toml")
        month.oracle.reviewers, month.is_upgraded = 2, True
        month.review()

    def join_and_install(self):
        month, maria = self.month, self.month.maria
        for laptop in month.laptops:
            laptop.join()
        maria.install("shop", self.versioned, self.denied, self.edited, self.moved, self.pushed)
        maria.push("shop")
        maria.clone("blog")
        maria.install("blog", self.versioned, self.denied)
        maria.push("blog")
        month.lena.clone("shop")
        month.lena.clone("blog")
        month.lena.sync("blog")
        month.lena.do("install", self.denied, self.personal, "--global", "--yes")
        maria.write_own_skill(maria.copy("shop-habits", maria.projects["shop"]))
        maria.do("install", self.denied_early, "--yes", cwd=maria.projects["shop"], code=3)
        self._converse(maria, "shop", self.versioned)

    # One on each later day

    def lock_two_versions(self):
        month, omar = self.month, self.month.omar
        month.maria.sync("blog")
        month.maria.push("blog")
        month.maria.git("shop", "branch", "release")
        self._older = month.oracle.approved[self.versioned][-1]
        newer = self._approve_change(self.first, self.versioned, "The second edition of this skill adds one more step.")
        omar.work_on("shop")
        omar.clone("blog")
        omar.sync("blog")
        require(omar.has("shop", self.versioned, newer), "An approved update was not installed.")
        require(omar.has("blog", self.versioned, self._older), "A fresh clone did not get its locked version.")
        self._converse(omar, "shop", self.versioned)

    def switch_branches(self):
        maria = self.month.maria
        for branch, version in (("release", self._older), ("main", self.month.oracle.approved[self.versioned][-1])):
            maria.git("shop", "switch", branch)
            maria.sync("shop")
            require(maria.has("shop", self.versioned, version), f"The branch {branch} did not get its version.")
            maria.do("sync", "--check", cwd=maria.projects["shop"])
            maria.commit("shop")

    def go_offline(self):
        lena = self.month.lena
        lena.is_online = False
        lena.do("sync", cwd=lena.projects["shop"], code=5)
        lena.do("load", self.versioned, code=5)
        self.month.oracle.check_locked(lena, lena.projects["shop"])

    def edit_copies(self):
        month, omar, lena = self.month, self.month.omar, self.month.lena
        copy = omar.copy(name_of(self.edited), omar.projects["shop"])
        omar.write(copy / "SKILL.md", "\nOmar prefers tables.\n")
        omar.write(copy / "ideas.txt", "Omar's ideas.\n")
        lena.write(lena.copy(name_of(self.denied), lena.user) / "SKILL.md", "\nLena wrote this on a train.\n")
        newer = self._approve_change(self.second, self.edited, "This change arrives while somebody has edited a copy.")
        omar.do("sync", cwd=omar.projects["shop"], code=1)
        omar.sync("shop")
        omar.push("shop")
        require(omar.has("shop", self.edited, newer), "The update did not take the place of the edited copy.")
        month.maria.work_on("shop")

    def deny_an_installed_skill(self):
        month, maria = self.month, self.month.maria
        month.deny(self.denied)
        maria.do("load", self.denied, code=3)
        require(month.listing(maria)[self.denied]["status"] == "denied", "A laptop does not list the denial.")
        maria.work_on("shop")
        maria.work_on("blog")
        maria.git("shop", "switch", "release")  # Its lockfile knows of no denial.
        maria.sync("shop")
        maria.commit("shop")
        maria.git("shop", "switch", "main")
        maria.sync("shop")
        maria.commit("shop")
        require("lena" in month.ann.do("machines", "--behind").stdout, "The laptop that is away is not listed.")
        month.omar.git("shop", "pull", "--no-rebase")
        maria.push("shop")
        self._converse(maria, "shop", self.denied)

    def force_push(self):
        """It takes back a change that only Ann has approved, and every commit that a lockfile names."""
        month = self.month
        month.review()
        self.third.add_sentence(self.pushed, "Only one reviewer ever agreed to this sentence being here.")
        month.oracle.note_published(self.third)
        for person in (month.ann, month.bob):
            person.do("show", self.pushed)
        month.approve(month.ann, self.pushed)
        month.maria.work_on("shop")
        self._load(month.maria, self.pushed)
        self.third.force_push()
        month.bob.follow(month.bob.do("approve", self.pushed, "--yes", code=3))
        require(not month.listing(month.ann)[self.pushed]["waiting"], "What was taken back still waits.")
        self._converse(month.maria, "shop", self.pushed)

    def rename_folders(self):
        month, maria = self.month, self.month.maria
        new_id = self.second.move_skill(self.moved, "catalog")
        disguised = self.first.move_skill(self.denied, "catalog", "fresh-start")
        month.passed_over.add(disguised)
        month.review()
        month.listing(month.bob)
        month.bob.do("approve", "--all", self.first.label, "--yes")
        month.ann.do("approve", "--all", self.first.label, "--yes")
        maria.install("shop", new_id)
        maria.push("shop")
        month.omar.work_on("shop")

    def kill_the_gateway(self):
        month, maria = self.month, self.month.maria
        month.gateway.kill()
        newer = self._approve_change(self.first, self.versioned, "This was approved while the gateway was not running.")
        maria.do("sync", cwd=maria.projects["shop"], code=5)
        maria.do("install", self.marias, "--yes", cwd=maria.projects["shop"], code=5)
        month.gateway.start()
        maria.work_on("shop")
        require(maria.has("shop", self.versioned, newer), "An update from the outage was not installed.")

    def merge_lockfiles(self):
        """Two people add a skill of one source at once."""
        maria, omar = self.month.maria, self.month.omar
        for laptop, skill_id in ((maria, self.edited), (omar, self.omars)):
            laptop.git("blog", "pull", "--no-rebase")
            laptop.install("blog", skill_id)
            laptop.commit("blog")
        maria.push("blog")
        require(not omar.git("blog", "pull", "--no-rebase"), "The lockfiles were meant to conflict.")
        omar.sync("blog")
        omar.push("blog")
        for skill_id in (self.edited, self.omars):
            require(omar.copy(name_of(skill_id), omar.projects["blog"]).exists(), f"The merge lost {skill_id}.")

    def come_back_online(self):
        month, lena = self.month, self.month.lena
        lena.is_online = True
        lena.insist("sync", cwd=lena.projects["shop"])  # Before any pull, and for all her projects.
        for place in lena.places():
            lena.heard[place] |= month.oracle.denied
        month.oracle.check_disk(lena)
        for project in ("shop", "blog"):
            lena.git(project, "stash")
            lena.work_on(project)
        require("lena" not in month.ann.do("machines", "--behind").stdout, "A laptop is behind after its sync.")
        self._converse(lena, "shop", self.denied)

    def rename_a_repository(self):
        month = self.month
        month.review()
        self.third.rename(f"{self.third.label}-skills")
        failure = month.ann.do("list", self.third.label, code=5)
        month.check_in_service()
        month.ann.follow(failure, SOURCE=self.third.source)
        month.check_in_service()
        newer = self._approve_change(
            self.third, self.pushed, "This is the first change under the repository's new name."
        )
        month.maria.work_on("shop")
        require(month.maria.has("shop", self.pushed, newer), "An update from the new address was not installed.")

    def clone_without_joining(self):
        """A contractor has only the lockfile."""
        self.month.review()
        self.month.maria.work_on("shop")
        contractor = Laptop(self.month, "contractor")
        contractor.clone("shop")
        contractor.sync("shop")
        contractor.verify_audit()

    def replace_a_token(self):
        month, omar = self.month, self.month.omar
        month.ann.do("token", "revoke", "omar")
        month.gateway.kill()  # Or it would take a moment to hear of that.
        month.gateway.start()
        omar.do("sync", cwd=omar.projects["shop"], code=5)
        omar.env["TEAM_TOKEN"] = month.token("omar-again")
        omar.work_on("shop")
        omar.sync("blog")

    def leave(self):
        lena = self.month.lena
        lena.do("leave")
        left = [each for place in lena.places() for each in (place / ".claude/skills").glob("*")]
        require(set(left) == lena.own_folders, f"After leaving, a laptop has {left}.")

    def lose_the_publishers(self):
        month = self.month
        shutil.rmtree(month.folder / "forge")
        month.gateway.kill()
        month.gateway.start()
        month.check_in_service(every_file=True)
        shutil.rmtree(month.maria.projects["shop"] / ".agents")
        month.maria.work_on("shop")
        for laptop in month.laptops:
            laptop.verify_audit()

    def _approve_change(self, repository, skill_id, sentence):
        repository.add_sentence(skill_id, sentence)
        self.month.review()
        return self.month.oracle.approved[skill_id][-1]

    def _load(self, laptop, skill_id):
        self.month.oracle.check_context(laptop.do("load", skill_id).stdout, self.month.oracle.denied)
