"""Random server changes, decisions and deliveries on every route, against a simple model.

The invariant: what was delivered was approved, verified and recorded. What is approved must also be delivered,
so that refusing everything would not pass.
"""

import asyncio
import tempfile
from contextlib import ExitStack, suppress

import msgspec
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from skillward import ApprovalNeeded, Host, SkillUnusable, SkillwardError
from skillward.catalog.catalog import ANYONE
from skillward.host.gateway import ApprovedCatalog
from skillward.server.resources import Resources
from skillward.server.tools import Tools
from tests.support.hosts import ALWAYS_STALE
from tests.support.misbehaving import Misbehaving

LABELS, NAMES = ("east", "west"), ("one", "two")
skills = st.tuples(st.sampled_from(LABELS), st.sampled_from(NAMES))
NOTES = "notes.md"


class Admission(RuleBasedStateMachine):
    """A reviewer's host and an agent's share a home. Every text carries the version of the skill that it is from."""

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        home = self.stack.enter_context(tempfile.TemporaryDirectory())
        self.run = self.stack.enter_context(asyncio.Runner()).run
        self.servers = {label: self.stack.enter_context(Misbehaving()) for label in LABELS}
        self.reviewer, self.agent = (Host(home, actor=name, limits=ALWAYS_STALE) for name in ("reviewer", "agent"))
        catalog = ApprovedCatalog(self.agent)
        self.resources, self.tools = Resources(catalog), Tools(catalog, name="gateway")
        self.offered, self.approved, self.seen = {}, {}, {}
        self.denied, self.tampered, self.handles, self.deliveries = set(), set(), {}, 0

    def teardown(self):
        for host in (self.reviewer, self.agent):
            self.run(host._state.close())
        self.stack.close()

    def observed(self, skill):
        """The host has just asked the server about this skill."""
        if skill in self.approved and self.approved[skill][0] != self.offered[skill]:
            del self.approved[skill]

    @initialize()
    def start(self):
        for label, server in self.servers.items():
            server.tool("act", lambda arguments: "acted")
            self.run(self.reviewer.add(label, server.url))
            for name in NAMES:
                self.publish((label, name), 0)
        self.look()
        self.approve(("east", "one"))
        self.approve(("west", "two"))

    @rule(skill=skills, version=st.sampled_from([0, 1, None]))
    def publish(self, skill, version):
        server, name = self.servers[skill[0]], skill[1]
        self.offered[skill] = version
        server.add(name, {NOTES: f"version {version}."}, body=f"Call act, version {version}.\n")
        if version is None:
            del server.skills[name]

    @rule(skill=skills, on=st.booleans())
    def tamper(self, skill, on):
        tampered, uri = self.servers[skill[0]].tampered, f"skill://{skill[1]}/{NOTES}"
        tampered.update({uri: b"version X."}) if on else tampered.pop(uri, None)
        (self.tampered.add if on else self.tampered.discard)(skill)

    @rule()
    def look(self):
        for listed in self.run(self.reviewer.list()):
            skill = tuple(listed.id.split(":"))
            if self.offered[skill] is not None:
                self.seen[skill] = listed, self.offered[skill]
        for skill in self.offered:
            self.observed(skill)

    @rule(skill=skills)
    def approve(self, skill):
        listed, version = self.seen[skill]
        self.look_without_seeing()
        try:
            self.run(self.reviewer.approve(listed))
        except (ApprovalNeeded, SkillUnusable):
            assert version != self.offered[skill] or (skill in self.denied and listed.status != "denied")
        else:
            assert version == self.offered[skill]
            assert skill not in self.denied or listed.status == "denied"
            self.denied.discard(skill)
            self.approved.setdefault(skill, (version, object()))

    @rule()
    def look_without_seeing(self):
        self.run(self.agent.refresh())
        for skill in self.offered:
            self.observed(skill)

    @rule(skill=skills)
    def deny(self, skill):
        with suppress(SkillwardError):
            self.run(self.reviewer.deny(":".join(skill)))
            self.denied.add(skill)
        self.approved.pop(skill, None)

    def delivered(self, skill, attempt, *, may_fail=False):
        """Run a delivery, which gives text or None, and hold it against the model."""
        try:
            text = self.run(attempt)
        except SkillwardError:
            text = None
        if skill in self.approved or text is not None:
            self.observed(skill)
        if self.offered[skill] is None:  # A withdrawal sends the host to the whole listing.
            self.look_without_seeing()
        if text is None:
            assert may_fail or skill not in self.approved
        else:
            assert text == "acted" or f"version {self.approved[skill][0]}." in text
            assert skill in self.approved
            self.deliveries += 1
        return text

    @rule(skill=skills)
    def load_in_process(self, skill):
        async def attempt():
            return (await self.agent.load(":".join(skill))).text

        self.delivered(skill, attempt())

    @rule(skill=skills)
    def read_in_process(self, skill):
        async def attempt():
            return (await self.agent.read(":".join(skill), NOTES)).decode()

        self.delivered(skill, attempt(), may_fail=skill in self.tampered)

    @rule(skill=skills, path=st.sampled_from(["SKILL.md", NOTES]))
    def read_resource(self, skill, path):
        async def attempt():
            return msgspec.json.encode(await self.resources.read(f"skill://{'/'.join(skill)}/{path}", ANYONE)).decode()

        self.delivered(skill, attempt(), may_fail=skill in self.tampered and path == NOTES)

    async def tool(self, name, **arguments):
        result = await self.tools.call(name, arguments, ANYONE)
        return None if result.get("isError") else result["content"][0]["text"]

    @rule(skill=skills)
    def load_skill(self, skill):
        if text := self.delivered(skill, self.tool("load_skill", id=":".join(skill))):
            self.handles[skill] = text.split("handle: ")[1].split()[0], self.approved[skill]

    @precondition(lambda self: self.handles)
    @rule(data=st.data(), calling=st.booleans())
    def use_handle(self, data, calling):
        skill = data.draw(st.sampled_from(sorted(self.handles)))
        handle, approval = self.handles[skill]
        arguments = {"tool": "act", "arguments": {}} if calling else {"path": NOTES}
        attempt = self.tool("call_skill_tool" if calling else "read_skill_file", handle=handle, **arguments)
        if self.approved.get(skill) is approval:
            self.delivered(skill, attempt, may_fail=skill in self.tampered and not calling)
        else:
            assert self.run(attempt) is None

    @invariant()
    def listings_hold_exactly_the_approved_skills(self):
        listing = self.run(self.resources.list_skills(None, ANYONE))
        assert {tuple(entry["uri"].split("/")[2:4]) for entry in listing["skills"]} == set(self.approved)

    @invariant()
    def every_delivery_has_its_record(self):
        assert sum(record["outcome"] in ("delivered", "sent") for record in self.agent.audit()) == self.deliveries
        self.agent.verify_audit()


TestAdmission = Admission.TestCase
TestAdmission.settings = settings(max_examples=settings.default.max_examples // 5, stateful_step_count=40)
