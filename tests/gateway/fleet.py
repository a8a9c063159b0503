"""A repository, a team with a gateway, and two laptops, each step held against `fleet_model`.

Commands run in this process, each with its machine's environment. The gateway is a process of its own.
"""

import json
import os
import re
import shutil
from contextlib import ExitStack, chdir
from itertools import count
from unittest.mock import patch

import httpx2
from click.testing import CliRunner

from skillward.cli.main import skillward
from skillward.errors import SkillwardError
from tests.gateway.fleet_model import NAMES, RUNS_CODE, LaptopModel, Team
from tests.support.machines import SOURCE, Machine, tree
from tests.support.processes import eventually
from tests.support.publishing import commit
from tests.support.skills import skill_text, write_skill
from tests.support.teams import counting_proxy

AGENT_FOLDERS = (".claude/skills", ".agents/skills")
TEAM_LABEL, OWN_LABEL = "acme", "acme-skills"


def files_of(name, edition):
    """As `tree` gives them."""
    files = {"SKILL.md": skill_text(name, body=f"Edition {edition}.\n"), f"since/{edition}.md": "New.\n"}
    files |= {"run.sh": f"#!/bin/sh\necho {edition}\n"} if name == RUNS_CODE else {}
    return {path: (text.encode(), path == "run.sh") for path, text in files.items()}


def edition_in(text):
    found = re.search(r"Edition (\d+)\.", text)
    return found and int(found[1])


class Computer(Machine):
    def command(self, *args, by="me"):
        """Returns the exit code, and leaves what was printed in `said`."""
        with patch.dict(os.environ, self.env | {"LOGNAME": by}, clear=True), chdir(self.project):
            result = CliRunner().invoke(skillward, list(map(str, args)))
        error = result.exception
        if error and not isinstance(error, SkillwardError | SystemExit):
            raise error
        self.stdout, self.said = result.stdout, f"{result.output}{error or ''}"
        return error.exit_code if isinstance(error, SkillwardError) else result.exit_code

    def succeed(self, *args, **options):
        assert self.command(*args, **options) == 0, self.said
        return self.stdout

    def new_records(self):
        """Those since the last call."""
        records = [*map(json.loads, self.succeed("audit", "--json").splitlines())]
        new, self._records = records[getattr(self, "_records", 0) :], len(records)
        return new


class Laptop(Computer):
    def __init__(self, folder, forge):
        super().__init__(folder, forge)
        self.name, self.lockfile, self.model = folder.name, self.project / "skillward.lock", LaptopModel()
        self.token_name, self.has_source = None, False
        self.own_texts, self.from_git = set(), {}

    def places(self, name, for_user):
        return [(self.user if for_user else self.project) / each / name for each in AGENT_FOLDERS]

    def disk(self):
        parents = (base / each for base in (self.project, self.user) for each in AGENT_FOLDERS)
        return {folder: tree(folder) for parent in parents for folder in parent.glob("*")}

    def locked(self):
        """The edition of each skill that the lockfile installs, and the names that it denies."""
        servers = json.loads(self.lockfile.read_text())["servers"].values() if self.lockfile.exists() else ()
        skills = [(path, skill) for server in servers for path, skill in server["skills"].items()]
        editions = {path: int(re.search(r"since/(\d+)", str(skill["resources"]))[1]) for path, skill in skills}
        assert len(editions) == len(skills)
        return editions, {path for server in servers for path in server.get("denials", ())}


def is_users(files):
    return any(b"My own" in data for data, _ in files.values())


def version_in(folder, files):
    """None for a folder that the user made."""
    edition = edition_in(files["SKILL.md"][0].decode())
    return edition and (folder.name, edition)


class Fleet(ExitStack):
    """Each public method is a step. It starts with edition 1 of both skills on offer, and nothing approved."""

    def __init__(self, folder, forks):
        super().__init__()
        self._forge, self._forks, self._numbers = folder / "forge", forks, count(1)
        self.team, self.offered, self.is_up, self.branches = Team(), dict.fromkeys(NAMES, 0), True, []
        self._fingerprints = {}
        self.office = Computer(folder / "office", self._forge)
        self.laptops = [Laptop(folder / name, self._forge) for name in ("first", "second")]
        # Since the gateway cannot reach the repository, nothing changes between two steps.
        self._gateway_env = Machine(folder / "gateway", folder / "no-forge").env
        self._gateway_env["SKILLWARD_HOME"] = str(self.office.home)

    def __enter__(self):
        for name in NAMES:
            self.publish(name)
        (self.office.project / "policy.toml").write_text("reviewers = 2\n")
        self.office.succeed("policy", "policy.toml")
        self.office.succeed("add", TEAM_LABEL, SOURCE)
        serving = self._forks.serving("gateway", "--sign-in", whole_env=self._gateway_env)
        self._direct_url = self.enter_context(serving)[1]
        self._url, _ = self.enter_context(counting_proxy(httpx2.URL(self._direct_url).port, lambda: self.is_up))
        return self

    # The publisher and the team

    def publish(self, name):
        self.offered[name] += 1
        files, repository = files_of(name, self.offered[name]), self._forge / "acme/skills.git"
        shutil.rmtree(repository / name, ignore_errors=True)
        folder = write_skill(repository, name, {path: data for path, (data, _) in files.items()})
        if name == RUNS_CODE:
            (folder / "run.sh").chmod(0o755)
        commit(repository)

    def vote(self, name, *reviewers):
        for reviewer in reviewers:
            self._review(self.office, f"{TEAM_LABEL}:{name}", reviewer)
            self.team.vote(name, self.offered[name], reviewer)

    def release(self, name):
        self.publish(name)
        self.vote(name, "ann", "bob")

    def deny_for_team(self, name):
        self.office.succeed("list")
        self.office.succeed("deny", f"{TEAM_LABEL}:{name}")
        self.team.deny(name, self.offered[name])
        self.team.drop_votes(name)

    def revoke_for_team(self):
        if self.team.approved[RUNS_CODE]:
            self.office.succeed("approve", f"{TEAM_LABEL}:{RUNS_CODE}", "--revoke", "exec")
            self.team.revoke()
            self.team.drop_votes(RUNS_CODE)

    def network(self, is_up):
        self.is_up = is_up

    def revoke_token(self, number):
        if (laptop := self.laptops[number]).token_name:
            self.office.succeed("token", "revoke", laptop.token_name)
            laptop.token_name, headers = None, {"Authorization": f"Bearer {laptop.env['TEAM_TOKEN']}"}
            with httpx2.Client(headers=headers, trust_env=False) as client:
                eventually(lambda: client.get(f"{self._direct_url}/team/state").status_code == 401)

    def give_token(self, number):
        if not (laptop := self.laptops[number]).token_name:
            laptop.token_name = f"{laptop.name}-{next(self._numbers)}"
            laptop.env["TEAM_TOKEN"] = self.office.succeed("token", "create", laptop.token_name).strip()

    # An engineer's commands

    def join(self, number):
        if not (laptop := self.laptops[number]).model.is_joined:
            self.give_token(number)
            if self.is_up:
                laptop.model.hear(self.team, is_refused=False)
            assert self._run(laptop, "join", self._url, "--token-env", "TEAM_TOKEN") == (0 if self.is_up else 5)
            if self.is_up:
                self._only_approved_copies(laptop)

    def leave(self, number):
        if (model := (laptop := self.laptops[number]).model).is_joined:
            model.heard, model.chosen = None, {name: False for name, is_teams in model.chosen.items() if not is_teams}
            assert self._run(laptop, "leave") == 0, laptop.said
            self._only_approved_copies(laptop)

    def install(self, number, name, for_user=False):
        model, (locked, denied) = (laptop := self.laptops[number]).model, laptop.locked()
        locked, denied = ({}, ()) if for_user else (locked, denied)
        model.doubtful |= {*denied}
        if not model.is_joined:
            laptop.has_source = True
            if not model.own.approved[name] and name not in denied:
                model.own.approve_by_script(name, locked.get(name, self.offered[name]))
            self._refresh(laptop)
        is_clear = self._is_clear(laptop, name, for_user)
        options = ["--skill", name, "--yes", "--grant", "exec", *["--global"] * for_user]
        code = self._run(laptop, "install", SOURCE, *options)
        edition, places = model.in_force.in_service(name), laptop.places(name, for_user)
        if (name, edition) in model.must_get() and is_clear and self._is_served(laptop):
            assert code == 0, laptop.said
        if code == 0:
            assert (name, edition) in model.may_have()
            assert [tree(place) for place in places] == [files_of(name, edition)] * 2
            assert for_user or laptop.locked()[0][name] == edition
        if for_user and (code == 0 or "was left as it is" in laptop.said):  # The second place is never in the way.
            model.chosen[name] = model.is_joined

    def uninstall(self, number, name, for_user=False):
        laptop = self.laptops[number]
        if name in (laptop.model.chosen if for_user else laptop.locked()[0]):
            is_clear = self._is_clear(laptop, name, for_user)
            assert self._run(laptop, "uninstall", name, *["--global"] * for_user) == 0 or not is_clear, laptop.said
            assert not is_clear or not any(place.exists() for place in laptop.places(name, for_user))
            assert laptop.model.chosen.pop(name) in (True, False) if for_user else name not in laptop.locked()[0]

    def sync(self, number, *options):
        model, (before, denied) = (laptop := self.laptops[number]).model, laptop.locked()
        model.doubtful |= denied
        if "--yes" in options and not model.is_joined:
            for name in before.keys() - denied:
                laptop.has_source, was_new = True, before[name] not in model.own.approved[name]
                model.own.approve_by_script(name, before[name])
                if was_new:
                    self._refresh(laptop)
        in_the_way = {(name, for_user) for name in NAMES for for_user in (False, True)}
        in_the_way = {place for place in in_the_way if not self._is_clear(laptop, *place)}
        code = self._run(laptop, "sync", *options)
        self._only_approved_copies(laptop)
        locked, denied = laptop.locked()
        assert locked.keys() == before.keys()
        assert all(edition in (before[name], model.in_force.in_service(name)) for name, edition in locked.items())
        wanted = {(name, False): edition for name, edition in locked.items()}
        for name, is_teams in model.chosen.items():
            if is_teams == model.is_joined:
                wanted[name, True] = model.in_force.in_service(name)
        for (name, for_user), edition in wanted.items():
            found = [tree(place) for place in laptop.places(name, for_user)]
            may_move = "--move-aside" in options or (name, for_user) not in in_the_way
            if (name, edition) in model.must_get() and may_move and self._is_served(laptop):
                assert found == [files_of(name, edition)] * 2, laptop.said
            elif code == 0 and (name, edition) not in model.may_have():  # Not even a copy that came through git.
                assert files_of(name, edition) not in found, laptop.said
        if not self._is_served(laptop):
            assert code == 5, laptop.said
        elif not in_the_way and {(name, edition) for (name, _), edition in wanted.items()} <= model.must_get():
            assert code == 0, laptop.said
        if code == 0:
            assert self._run(laptop, "sync", "--check") == 0, laptop.said

    def review(self, number, name):
        if (laptop := self.laptops[number]).has_source and not laptop.model.is_joined:
            self._review(laptop, self._id(laptop, name), "me")
            laptop.model.own.approve(name, self.offered[name])

    def deny(self, number, name):
        if (laptop := self.laptops[number]).has_source and not laptop.model.is_joined:
            laptop.succeed("list")
            laptop.model.own.deny(name, self.offered[name])
            assert self._run(laptop, "deny", self._id(laptop, name)) == 0, laptop.said
            self._only_approved_copies(laptop)

    def load(self, number, name):
        model = (laptop := self.laptops[number]).model
        if not (model.is_joined or laptop.has_source):
            return
        recorder = self.office if model.is_joined else laptop
        recorder.new_records()
        code, text = self._run(laptop, "load", self._id(laptop, name)), laptop.stdout
        said = laptop.said
        if model.is_joined:  # A load need not bring all of the team's news, and the model does not know how much.
            self._run(laptop, "list")
        version = name, model.in_force.in_service(name)
        delivered = [record for record in recorder.new_records() if record["outcome"] == "delivered"]
        if code:
            assert version not in model.must_get() or not self._is_served(laptop), said
            assert (edition_in(text), delivered) == (None, [])
            return
        assert self._is_served(laptop)
        assert (name, edition_in(text)) in {(name, each) for each in model.in_force.approved[name]} - model.own.denied
        assert edition_in(text) == version[1]
        [record] = delivered
        self._check_record(record, version)
        assert not model.is_joined or laptop.token_name in record["actor"]

    # An engineer's own hands

    def edit(self, number, name, for_user, path):
        """In a copy, or else in a new folder where the copy would go."""
        laptop, text = self.laptops[number], f"My own words, number {next(self._numbers)}.\n"
        folder = laptop.places(name, for_user)[0]
        file = folder / (path if folder.exists() else "SKILL.md")
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("a") as stream:
            stream.write(text)
        laptop.own_texts.add(text.encode())

    def delete_copy(self, number, name, for_user):
        folder = self.laptops[number].places(name, for_user)[1]
        shutil.rmtree(folder, ignore_errors=True)

    def push(self, number):
        if (laptop := self.laptops[number]).lockfile.exists():
            self.branches.append(laptop.lockfile.read_bytes())

    def switch(self, number, branch, with_copies=False):
        """To a branch that either laptop has pushed, or for None to one without a lockfile."""
        laptop = self.laptops[number]
        laptop.lockfile.unlink(missing_ok=True)
        if branch is None or not self.branches:
            return
        laptop.lockfile.write_bytes(self.branches[branch % len(self.branches)])
        locked, denied = laptop.locked()
        for name in sorted(locked.keys() - denied) if with_copies else ():
            for place in (place for place in laptop.places(name, False) if not is_users(tree(place))):
                shutil.rmtree(place, ignore_errors=True)
                files = laptop.from_git[place] = files_of(name, locked[name])
                write_skill(place.parent, name, {path: data for path, (data, _) in files.items()})
                if name == RUNS_CODE:
                    (place / "run.sh").chmod(0o755)

    # What holds for every command

    def _run(self, laptop, *args):
        model, before = laptop.model, laptop.disk()
        if model.is_joined and self.is_up:
            model.hear(self.team, is_refused=not laptop.token_name)
        code = laptop.command(*args)
        printed, after = (laptop.stdout, laptop.said), laptop.disk()
        kept = b"".join(
            data for files in (*after.values(), tree(laptop.home / "set-aside")) for data, _ in files.values()
        )
        assert all(text in kept for text in laptop.own_texts), "something of the user's is lost"
        if "--move-aside" not in args:
            assert all(after.get(at) == files for at, files in before.items() if not version_in(at, files))
        assert "--check" not in args or after == before
        if written := {folder: files for folder, files in after.items() if files != before.get(folder)}:
            self._check_written(laptop, written)
        laptop.from_git = {at: files for at, files in laptop.from_git.items() if at in after and at not in written}
        laptop.stdout, laptop.said = printed
        return code

    def _check_written(self, laptop, written):
        assert self._is_served(laptop), "a copy was made that the team could not record"
        own = [record for record in laptop.new_records() if record["outcome"] == "installed"]
        teams = [record for record in self.office.new_records() if record["outcome"] == "installed"]
        for folder, files in written.items():
            version = version_in(folder, files)
            assert version in laptop.model.may_have(), f"{folder} is not approved"
            assert files == files_of(*version)
            records = [record for record in own if str(folder) in record["detail"]["folders"]]
            assert records, f"{folder} has no record"
            self._check_record(records[-1], version)
            if laptop.model.is_joined:
                told = [each["fingerprint"] for each in teams if laptop.token_name in each["actor"]]
                assert records[-1]["fingerprint"] in told, f"{folder} has no record at the team"

    def _check_record(self, record, version):
        assert record["uri"] == f"skill://{version[0]}/SKILL.md"
        assert self._fingerprints.setdefault(record["fingerprint"], version) == version

    def _only_approved_copies(self, laptop):
        """An edited copy counts too. What git has put there is not ours to take."""
        for folder, files in laptop.disk().items():
            if (version := version_in(folder, files)) and folder not in laptop.from_git:
                assert version in laptop.model.may_have(), f"{folder} stays, and is not approved: {laptop.said}"

    def _is_clear(self, laptop, name, for_user):
        """Whether nothing but our own unchanged copies is in the skill's places."""
        return not any(is_users(tree(place)) or place in laptop.from_git for place in laptop.places(name, for_user))

    def _is_served(self, laptop):
        return not laptop.model.is_joined or (self.is_up and bool(laptop.token_name))

    def _refresh(self, laptop):
        """An approved version that the source offers is the one in service."""
        for name, edition in self.offered.items():
            if edition in (approved := laptop.model.own.approved[name]):
                approved.append(approved.pop(approved.index(edition)))

    def _id(self, laptop, name):
        if laptop.model.is_joined:
            return f"{TEAM_LABEL}:{name}"
        [server] = json.loads(laptop.succeed("servers", "--json"))
        return f"{server['label']}:{name}"

    def _review(self, computer, skill_id, reviewer):
        computer.succeed("show", skill_id, by=reviewer)
        grants = ["--grant", "exec"] * skill_id.endswith(RUNS_CODE)
        computer.succeed("approve", skill_id, "--yes", *grants, by=reviewer)
