"""The people of the month. They use the `skillward` command and git, and act on what a message tells them."""

import base64
import json
import math
import re
import shlex
import socket
import subprocess
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from benchmarks.bench import BenchError
from benchmarks.calls import Call
from tests.month.forge import name_of
from tests.month.oracle import files_in, is_copy, require
from tests.month.programs import KILLED
from tests.support.machines import Machine
from tests.support.processes import eventually
from tests.support.publishing import git
from tests.support.skills import skill_text
from tests.support.teams import counting_proxy

GRANTS = ("--grant", "exec", "--grant", "allowed-tools")
_KILLABLE = {"add", "approve", "deny", "install", "join", "list", "lock", "policy", "sync", "uninstall"}
_KILL_CHANCE = 0.3
_WAS_DONE = re.compile(r"No skill .* is installed")  # After a kill that came when the work was finished.


class Computer(Machine):
    """The oracle reads every message, and looks at the disk after every command, also one that was killed."""

    def __init__(self, month, name):
        super().__init__(month.folder / name, month.folder / "forge")
        self.name, self._month, self._oracle = name, month, month.oracle
        self.env["LOGNAME"] = name
        self.projects, self.own_work, self.own_folders = {}, {}, set()
        self.heard = defaultdict(set)
        """By project or home, the denials that have to hold there."""

    def attempt(self, *args, cwd=None, kill=None):
        args = [str(each) for each in args]
        done = self._month.program.run(args, self.env, cwd or self.project, kill)
        self._month.log(f"{self.name} {(cwd or self.project).name}$ skillward {shlex.join(args)}", done)
        self._oracle.counts["commands killed" if done.code == KILLED else "commands"] += 1
        if not self._month.program.is_released:
            self._oracle.check_message(args, done)
        self._oracle.check_disk(self)
        return done

    def do(self, *args, code=0, cwd=None):
        """A command may be killed, and is then run again. With `code=None` it may end in any way."""
        chance = self._month.chance
        kill = chance if args[0] in _KILLABLE and chance.random() < _KILL_CHANCE else None
        if (done := self.attempt(*args, cwd=cwd, kill=kill)).code == KILLED:
            done = self.attempt(*args, cwd=cwd)
            if _WAS_DONE.search(done.stderr):
                return done._replace(code=0)
        require(code in (None, done.code), f"{self.name}: {args} exited with {done.code}, not {code}:\n{done.stderr}")
        return done

    def insist(self, *args, cwd=None):
        """Do what each refusal says, until the command works."""
        tried = set()
        while (done := self.do(*args, code=None, cwd=cwd)).code:
            require(done.stderr not in tried, f"{self.name}: the step that {args} named did not help:\n{done.stderr}")
            tried.add(done.stderr)
            if option := re.search(r"(?:give|`skillward sync) (--move-aside|--yes)", done.stderr):
                args = (*args, option[1])
            else:
                self.follow(done, cwd=cwd)
        self._oracle.counts["next steps followed"] += len(tried)
        return done

    def follow(self, refusal, cwd=None, **blanks):
        """Run the first command that a message names. `blanks` has the values for its words in capitals."""
        named = re.search(r"`skillward ([^`]+)`", refusal.stderr)
        require(named, f"{self.name} finds no command to run in:\n{refusal.stderr}")
        return self.insist(*(blanks.get(word, word) for word in shlex.split(named[1])), cwd=cwd)

    def places(self):
        return [self.user, *self.projects.values()]

    def verify_audit(self, head=None):
        done = self.do("audit", "--verify", "--json", *(["--head", head] if head else []))
        self._oracle.counts["audits verified"] += 1
        return json.loads(done.stdout)["head"]

    def without_own_work(self, files):
        for text in self.own_work:
            files = {path: data.replace(text, b"") for path, data in files.items() if data != text}
        return files


class Laptop(Computer):
    """An engineer's. Its clones are in `projects`."""

    is_joined, is_online = False, True

    def join(self):
        gateway = self._month.gateway
        line = counting_proxy(gateway.port, lambda: self.is_online and gateway.survives_request())
        url, _ = self._month.enter_context(line)
        self.env["TEAM_TOKEN"] = self._month.token(self.name)
        self.do("join", url, "--token-env", "TEAM_TOKEN")
        self.is_joined = True

    def clone(self, name):
        self.projects[name] = self.user / name
        git(self.user, "clone", self._month.folder / f"{name}.git", name)
        return self.projects[name]

    def git(self, name, *args):
        """Whether it went without a conflict. Git may bring back a copy that somebody committed before its denial."""
        if not (self.projects[name] / ".gitignore").exists():
            self.heard[self.projects[name]].clear()
        try:
            git(self.projects[name], *args)
        except subprocess.CalledProcessError:
            require(git(self.projects[name], "ls-files", "--unmerged"), f"git {args} failed for {self.name}.")
            return False
        return True

    def commit(self, name):
        git(self.projects[name], "add", "--all")
        git(self.projects[name], "commit", "--allow-empty", "--message", "Follow the skills")

    def push(self, name):
        self.commit(name)
        if git(self.projects[name], "branch", "--remotes") and not self.git(name, "pull", "--no-rebase"):
            self.sync(name)
            self.commit(name)
        git(self.projects[name], "push", "--set-upstream", "origin", "HEAD")

    def install(self, name, *skill_ids):
        agents = ("--agent", "claude-code", "--agent", "codex")
        return self.insist("install", *skill_ids, *agents, "--yes", cwd=self.projects[name])

    def sync(self, name):
        project = self.projects[name]
        self.insist("sync", cwd=project)
        for place in (project, self.user):
            self.heard[place] |= self._oracle.denied if self.is_joined or place == project else set()
        self._oracle.check_disk(self)
        self._oracle.check_locked(self, project)

    def work_on(self, name):
        self.git(name, "pull", "--no-rebase")
        if (chance := self._month.chance).random() < _KILL_CHANCE / 2:
            with self._month.gateway.dying(chance.randint(1, 3)):
                self.attempt("sync", cwd=self.projects[name])
        self.sync(name)
        self.push(name)

    def has(self, name, skill_id, version):
        return is_copy(files_in(self.copy(name_of(skill_id), self.projects.get(name, self.user))), version)

    def write_own_skill(self, folder):
        folder.mkdir(parents=True)
        self.own_folders.add(folder)
        self.write(folder / "SKILL.md", skill_text(folder.name, f"Belongs to {self.name}."))

    def write(self, file, text):
        """At the end of the file, which may be new."""
        with open(file, "ab") as opened:
            opened.write(text.encode())
        self.own_work[text.encode()] = file


class Gateway(ExitStack):
    """The team's. It only ever ends by SIGKILL."""

    def __init__(self, month):
        super().__init__()
        self._month, self._oracle, self.token = month, month.oracle, None
        self._requests_left, self._lock = math.inf, threading.Lock()
        # No other program is given the port while the gateway is down.
        reservation = month.enter_context(socket.socket())
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        self.port = reservation.getsockname()[1]

    def start(self):
        computer, words = self._month.server, ["gateway", "--http", str(self.port), "--sign-in"]
        self.enter_context(self._month.program.running(words, computer.env, computer.project))
        eventually(self._accepts, 90)

    def kill(self):
        self.close()
        self._oracle.counts["gateways killed"] += 1

    @contextmanager
    def dying(self, requests):
        """It is killed once laptops have made that many requests, or else as the block ends. Then it starts again."""
        self._requests_left = requests
        yield
        with self._lock:
            if self._requests_left >= 0:
                self.kill()
            self._requests_left = math.inf
        self.start()

    def survives_request(self):
        with self._lock:
            self._requests_left -= 1
            if self._requests_left == -1:
                self.kill()
            return self._requests_left >= 0

    def load(self, skill_id):
        """What a model gets, or None if it is refused."""
        result = self._ask("tools/call", name="load_skill", arguments={"id": skill_id})
        return result and "\n".join(block["text"] for block in result["content"])

    def serves(self, skill_id, version):
        label, _, path = skill_id.partition(":")
        answers = {name: self._ask("resources/read", uri=f"skill://{label}/{path}/{name}") for name in version}
        contents = {name: answer["contents"][0] for name, answer in answers.items() if answer}
        files = {k: v["text"].encode() if "text" in v else base64.b64decode(v["blob"]) for k, v in contents.items()}
        return is_copy(files, version)

    def _ask(self, method, **params):
        try:
            return Call(method, params).over_http(self.port, {"Authorization": f"Bearer {self.token}"})
        except BenchError:
            return None

    def _accepts(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
