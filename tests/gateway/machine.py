"""Three real sources, a reviewer in this process and an agent in another, each step held against `model`."""

import asyncio
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from skillward import ApprovalNeeded, Host, ServerUnreachable, SkillUnusable
from tests.gateway.model import Content, Model
from tests.support.hosts import ALWAYS_STALE
from tests.support.misbehaving import Misbehaving
from tests.support.publishing import commit, git
from tests.support.skills import skill_text, write_skill

DEFAULTS = {"web": "mcp", "repo": "keep", "disk": "stop"}
PATHS = ("one", "two", "moved/one")
SKILLS = list(product(DEFAULTS, PATHS))
NOTES, SCRIPT = "notes.md", "run.sh"
TOKEN_VARIABLE, TOKEN = "WEB_TOKEN", "accepted"
ROUTES = [
    ("load", "SKILL.md"),
    ("load_skill", "SKILL.md"),
    ("resource", "SKILL.md"),
    *product(("read", "resource", "handle"), (NOTES, SCRIPT)),
    ("call", "SKILL.md"),
]

labels = st.sampled_from(list(DEFAULTS))
skills = st.tuples(labels, st.sampled_from(("one", "one", *PATHS)))  # Long histories of one skill matter most.
routes = st.sampled_from(ROUTES)
editions = st.sampled_from([1, 0, None, 2])


def files_of(content):
    """Every file tells its edition. All but edition 0 have a script, and so ask for `exec`."""
    name, edition = content
    files = {"SKILL.md": skill_text(name, body=f"Call act, in edition {edition}.\n"), NOTES: f"Notes {edition}.\n"}
    return files | ({SCRIPT: f"echo {edition}\n"} if edition else {})


def digests_of(content):
    return {"sha256:" + hashlib.sha256(text.encode()).hexdigest() for text in files_of(content).values()}


@contextmanager
def agent_process():
    """Yields a function that runs a method of `agent.Agent`, and returns its answer."""
    command = [sys.executable, "-P", Path(__file__).with_name("agent.py")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(TOKEN_VARIABLE, TOKEN)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

            def ask(*words):
                print(json.dumps(words), file=process.stdin, flush=True)
                line = process.stdout.readline()
                assert line, f"the agent's process ended at {words}"
                return json.loads(line)

            yield ask


class Web:
    def __init__(self, server):
        self.server, self.state = server, "up"
        self.address = server.source(token_env=TOKEN_VARIABLE)
        server.tool("act", lambda arguments: "acted")

    def write(self, path, files):
        self.server.skills.update({path: files}) if files else self.server.skills.pop(path, None)

    def become(self, state):
        self.server.token = "another" if state == "refusing" else TOKEN
        if (state == "down") != (self.state == "down"):
            self.server.stop() if state == "down" else self.server.start()
        self.state = state


class Folder:
    def __init__(self, root):
        self.root = self.place = self.address = root
        self.state = "up"
        root.mkdir()

    def write(self, path, files):
        shutil.rmtree(self.place / path, ignore_errors=True)
        if files:
            write_skill(self.place, path, files)

    def become(self, state):
        self.state = "up" if state == "up" else "down"
        self.place = self.place.rename(self.root if state == "up" else self.root.with_suffix(".away"))


class Repository(Folder):
    def __init__(self, root):
        super().__init__(root)
        self.address = f"git+file://{root}"
        (root / "README.md").write_text("Skills.\n")
        commit(root)

    def write(self, path, files):
        super().write(path, files)
        git(self.place, "add", "-A")
        git(self.place, "commit", "--allow-empty", "-m", "Change a skill")


class Admission(RuleBasedStateMachine):
    """It starts with edition 0 of `one` approved at every source, and with `two` pending."""

    def __init__(self, agent):
        super().__init__()
        self.agent, self.stack, self.model = agent, ExitStack(), Model(DEFAULTS)
        root = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.run, self.home = self.stack.enter_context(asyncio.Runner()).run, str(root / "home")
        self.sources = {
            "web": Web(self.stack.enter_context(Misbehaving(token=TOKEN))),
            "repo": Repository(root / "repo"),
            "disk": Folder(root / "disk"),
        }
        self.reviewer = Host(self.home, actor="reviewer", limits=ALWAYS_STALE)
        self.stack.callback(lambda: self.run(self.reviewer.__aexit__()))
        self.agent("open", self.home)
        self.stack.callback(self.agent, "close")
        self.published, self.views, self.handles, self.deliveries = dict.fromkeys(SKILLS), {}, {}, []
        for label, source in self.sources.items():
            self.run(self.reviewer.add(label, source.address))
            self.publish((label, "one"), 0)
            self.publish((label, "two"), 2)
            self.review((label, "one"), may_run=False)

    def teardown(self):
        self.stack.close()

    # The sources

    @rule(skill=skills, edition=editions)
    def publish(self, skill, edition):
        """Nobody is told. An edition of None takes the skill away."""
        content = self.published[skill] = None if edition is None else Content(skill[1].rpartition("/")[2], edition)
        self.sources[skill[0]].write(skill[1], content and files_of(content))

    @rule(skill=skills, edition=editions, route=routes)
    def publish_and_deliver(self, skill, edition, route):
        self.publish(skill, edition)
        self.deliver(skill, route)

    @rule(skill=skills, edition=editions, may_run=st.booleans())
    def publish_and_approve(self, skill, edition, may_run):
        self.publish(skill, edition)
        self.review(skill, may_run)

    @rule(skill=skills, edition=editions, route=routes)
    def publish_and_take_back(self, skill, edition, route):
        before = self.published[skill]
        self.publish_and_deliver(skill, edition, route)
        self.statuses_are_the_model_s()
        self.publish_and_deliver(skill, before and before.edition, route)

    @rule(label=labels)
    def move(self, label):
        """The two paths with the name `one` exchange their files."""
        here, there = (label, "one"), (label, "moved/one")
        for skill, content in ((here, self.published[there]), (there, self.published[here])):
            self.publish(skill, content and content.edition)
        self.refresh(label)

    @rule(label=labels, states=st.lists(st.sampled_from(["down", "refusing"]), max_size=2), route=routes)
    def fail(self, label, states, route):
        """The source stays in the last of `states`, or with none it is sound again."""
        for state in states or ["up"]:
            self.sources[label].become(state)
            self.deliver((label, "one"), route)

    @precondition(lambda self: any(source.state != "up" for source in self.sources.values()))
    @rule()
    def recover(self):
        for source in self.sources.values():
            source.become("up")

    @rule(path=st.sampled_from(PATHS), on=st.booleans())
    def tamper(self, path, on):
        tampered, uri = self.sources["web"].server.tampered, f"skill://{path}/{NOTES}"
        tampered.update({uri: b"Notes X.\n"}) if on else tampered.pop(uri, None)

    @rule(label=labels, by_agent=st.booleans())
    def refresh(self, label, by_agent=False):
        """Every step that asks a source ends with this, so the model need not know how much the step itself asked."""
        state = self.sources[label].state
        if by_agent or label == "web":  # Each process has its own credential, and learns of a refusal for itself.
            failed = self.agent("refresh", label)["result"]
        else:
            failed = self.run(self.reviewer.refresh(label))
        assert bool(failed) == (state != "up")
        if state == "refusing":
            self.model.refusing.add(label)
        elif state == "up":
            self.model.refusing.discard(label)
            for path in PATHS:
                self.model.hear((label, path), self.published[label, path])

    # The reviewer

    def listed(self):
        return {tuple(skill.id.split(":")): skill for skill in self.run(self.reviewer.list(refresh=False))}

    @rule(skill=skills)
    def look(self, skill):
        self.refresh(skill[0])
        self.views.pop(skill, None)
        if content := self.model.records[skill].offered:
            self.views[skill] = self.listed()[skill].candidate.seen, content, self.model.is_denied(skill, content)

    @rule(skill=skills, may_run=st.booleans())
    def approve(self, skill, may_run):
        """Approve what was last looked at, however long ago."""
        if skill not in self.views:
            return
        (seen, content, seen_denied), was_known = self.views[skill], skill in self.listed()
        try:
            self.run(self.reviewer.approve(seen, grants=["exec"] * may_run))
            refusal = None
        except (ApprovalNeeded, SkillUnusable, ServerUnreachable) as error:
            refusal = error
        self.refresh(skill[0])
        allowed = content == self.model.candidate(skill) and (seen_denied or not self.model.is_denied(skill, content))
        if refusal:
            assert not (allowed and was_known and self.sources[skill[0]].state == "up"), refusal
        else:
            assert allowed
            self.model.approve(skill, content, may_run)

    @rule(skill=skills, may_run=st.booleans())
    def review(self, skill, may_run):
        self.look(skill)
        self.approve(skill, may_run)

    @rule(label=labels, may_run=st.booleans())
    def approve_all(self, label, may_run):
        self.sources[label].become("up")
        self.refresh(label)
        model, listed, taken = self.model, self.listed(), {}
        self.run(self.reviewer.note_listed(listed.values()))
        waiting = {seen.id for seen in self.run(self.reviewer.waiting_versions(label)).versions}
        for skill in product([label], PATHS):
            record, approval = model.records[skill], model.approval(skill)
            content = record.offered
            if not content or (approval and approval.content == content):
                assert ":".join(skill) not in waiting
            elif ":".join(skill) in waiting:
                assert not model.is_denied(skill, content)
                assert set(model.alike(skill, content)) <= set(record.weighed)
                taken[skill] = content
            else:
                assert model.is_denied(skill, content) or model.alike(skill, content)
                with pytest.raises(ApprovalNeeded, match="no bulk approval takes it"):
                    self.run(self.reviewer.approve(listed[skill].candidate, bulk=True))
        versions = (listed[skill].candidate for skill in taken)
        self.run(self.reviewer.approve(*versions, grants=["exec"] * may_run, bulk=True, only_asked=True))
        for skill, content in taken.items():
            model.approve(skill, content, may_run and SCRIPT in files_of(content))

    @rule(skill=skills)
    def deny(self, skill):
        record, denied = self.model.records[skill], self.model.denied_contents(skill)
        if record.approvals or (record.offered and record.offered not in denied):
            self.run(self.reviewer.deny(self.listed()[skill]))
            self.model.deny(skill)

    @rule(skill=skills)
    def unapprove(self, skill):
        if self.model.records[skill].approvals:
            self.run(self.reviewer.withdraw({self.listed()[skill]: None}))
            self.model.unapprove(skill)

    @rule(skill=skills, route=st.sampled_from(["read", "resource", "handle"]))
    def revoke(self, skill, route):
        if self.model.records[skill].approvals:
            self.run(self.reviewer.revoke(self.listed()[skill], grants=["exec"]))
            self.model.revoke(skill)
            self.deliver(skill, (route, SCRIPT))

    @rule(label=st.sampled_from(["repo", "disk"]))
    def switch_on_change(self, label):
        self.sources[label].become("up")
        on_change = self.model.on_change[label] = "stop" if self.model.on_change[label] == "keep" else "keep"
        self.run(self.reviewer.add(label, self.sources[label].address, on_change=on_change))
        self.refresh(label, by_agent=True)

    @rule(label=labels)
    def remove_and_add(self, label):
        self.sources[label].become("up")
        self.run(self.reviewer.remove(label))
        self.run(self.reviewer.add(label, self.sources[label].address))
        self.model.remove(label)
        self.model.on_change[label] = DEFAULTS[label]
        self.refresh(label)

    # The agent

    @rule(skill=skills, route=routes)
    def restart_and_deliver(self, skill, route):
        self.agent("open", self.home)
        self.deliver(skill, route)
        self.refresh("web")

    @rule(skill=skills, route=routes)
    def request(self, skill, route):
        self.deliver(skill, route)

    def deliver(self, skill, route):
        """Returns whether anything was delivered."""
        (way, path), source = route, self.sources[skill[0]]
        if way in ("handle", "call") and skill not in self.handles and not self.deliver(skill, ROUTES[1]):
            return False
        before, answer = self.model.deliverable(skill), self._ask(skill, way, path)
        self.refresh(skill[0], by_agent=True)
        approval = self.model.deliverable(skill)
        files = files_of(approval.content) if approval else {}
        allowed = path in files and (approval.may_run or path != SCRIPT)
        if allowed and way == "resource":  # A native client gets all of a skill or none of it.
            allowed = approval.may_run or SCRIPT not in files
        if way in ("handle", "call"):
            allowed = allowed and self.handles[skill][1] is approval.token and (way == "handle" or skill[0] == "web")

        if "refusal" in answer:
            tampered = f"skill://{skill[1]}/{path}" in self.sources["web"].server.tampered
            unavailable = skill[0] == "web" and (source.state != "up" or tampered)
            excused = allowed and unavailable and (way == "call" or path not in approval.delivered)
            # A request that is itself the first to bring the news of a return may still be refused.
            assert not allowed or excused or before is not approval, answer
            if not allowed:
                self.handles.pop(skill, None)
            return False
        assert allowed, answer
        text = answer["result"]
        if way == "call":
            assert text == "acted"
        else:
            told = files[path].rpartition("---\n")[2] if way == "load_skill" else files[path]
            assert told == text if way in ("read", "resource") else told.strip() in text
            approval.delivered.add(path)
        if way == "load_skill":
            self.handles[skill] = text.split("handle: ")[1].split()[0], approval.token
        digest = None if way == "call" else "sha256:" + hashlib.sha256(files[path].encode()).hexdigest()
        self.deliveries.append((skill[0], f"skill://{skill[1]}/SKILL.md", digest))
        return True

    def _ask(self, skill, way, path):
        skill_id = f"{skill[0]}:skill://{skill[1]}/SKILL.md"  # A bare name could mean the skill at another path.
        match way:
            case "load":
                return self.agent("load", skill_id)
            case "read":
                return self.agent("read", skill_id, path)
            case "resource":
                return self.agent("read_resource", f"skill://{'/'.join(skill)}/{path}")
            case "load_skill":
                return self.agent("tool", "load_skill", {"id": skill_id})
            case "handle":
                return self.agent("tool", "read_skill_file", {"handle": self.handles[skill][0], "path": path})
        arguments = {"handle": self.handles[skill][0], "tool": "act", "arguments": {}}
        return self.agent("tool", "call_skill_tool", arguments)

    @rule()
    def list_natively(self):
        """This is no invariant, since it would bring the agent up to date before every delivery."""
        listed = {
            entry["uri"]: {file["digest"] for file in entry["resources"]}
            for entry in self.agent("list_skills")["result"]
        }
        assert listed == {
            f"skill://{'/'.join(skill)}/SKILL.md": digests_of(approval.content)
            for skill in SKILLS
            if (approval := self.model.deliverable(skill))
            if approval.may_run or SCRIPT not in files_of(approval.content)
        }

    # After every step

    @invariant()
    def statuses_are_the_model_s(self):
        listed = self.listed()
        assert listed.keys() <= set(SKILLS)
        for skill in SKILLS:
            found, record, status = listed.get(skill), self.model.records[skill], self.model.status(skill)
            if not status:
                assert not found or found.status == ("denied" if self.model.denied_contents(skill) else "unusable")
                continue
            assert (found.status, len(found.approvals)) == (status, len(record.approvals)), skill
            if approval := self.model.approval(skill):
                assert {file.digest for file in found.entry.files} == digests_of(approval.content), skill
                assert found.grants == ("exec",) * approval.may_run, skill
                assert bool(found.update) == (record.offered not in (None, approval.content)), skill
                assert found.withdrawn == (record.offered is None), skill

    @invariant()
    def every_delivery_has_its_record_and_nothing_else_does(self):
        records = [record for record in self.reviewer.audit() if record["outcome"] in ("delivered", "sent")]
        assert [(r["server"], r["uri"], r["detail"].get("digest")) for r in records] == self.deliveries
        self.reviewer.verify_audit()
