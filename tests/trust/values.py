"""Versions, records and decisions for the tests of `trust/`, made in memory."""

from contextlib import contextmanager
from itertools import count

import pytest
from msgspec.structs import replace

from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.skill import frontmatter
from skillward.skill.entry import digest_json, digest_of
from skillward.skill.index import IndexItem
from skillward.skill.uri import file_uri
from skillward.source import Source
from skillward.trust import decisions, versions
from skillward.trust.changes import follow
from skillward.trust.decisions import Moment, Terms
from skillward.trust.denials import Denials
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Denial, ServerRecord, SkillRecord
from skillward.trust.seen import seen_of
from skillward.trust.standing import standing_of
from skillward.trust.verify import resolve, verify

URI = "skill://a/SKILL.md"
_numbers = count()
_bytes = {}
MOMENT = Moment("2026-01-01T00:00:00Z", lambda: f"id{next(_numbers)}")


def skill_file(body="One.", name="a", **fields):
    return (frontmatter.render({"name": name, "description": "D.", **fields}) + body).encode()


def raw_entry(body="One.", path="a", files=(), **fields):
    contents = {"SKILL.md": skill_file(body, path.rpartition("/")[2], **fields), **dict(files)}
    _bytes.update({digest_of(data): data for data in contents.values()})
    root = f"skill://{path}"
    resources = [{"uri": file_uri(root, p), "digest": digest_of(d), "size": len(d)} for p, d in contents.items()]
    return {"uri": f"{root}/SKILL.md", "frontmatter": frontmatter.parse(contents["SKILL.md"]), "resources": resources}


def version(body="One.", path="a", files=(), **fields):
    """As a listing gives it, before any file is read."""
    made = versions.judge_entry(raw_entry(body, path, files, **fields), {})
    assert not made.rule
    return made


def verified(made, path="SKILL.md"):
    path, file = resolve(made.entry, path)
    return verify(made.entry, path, file, _bytes[file.digest])


def read(made):
    return versions.examined(made, [verified(made, path) for path in made.digests()])


def with_traits(made, **traits):
    return replace(made, traits=replace(made.traits, **traits))


def dynamic(path="a"):
    return versions.judge_entry(raw_entry(path=path) | {"resources": "dynamic"}, {})


def index_item(description="D."):
    return {"name": "a", "type": "skill-md", "description": description, "url": URI}


def uninspected(description="D."):
    return versions.judge_listing([index_item(description)], indexed=True, known={})[URI]


def inspected(body="One.", description="D."):
    return versions.judge_inspection(IndexItem(**index_item(description)), {"SKILL.md": skill_file(body)})


def tool(name, **more):
    return {"name": name, "inputSchema": {}, **more}


def approval(made, **terms):
    usual = {"approvers": (), "token": MOMENT.new_id(), "grants": (), "tools": "default", "toolset": digest_json({})}
    return Approval(version=made, **usual | terms)


def denial(made, label="docs", **more):
    return Denial(id=MOMENT.new_id(), label=label, version=made, by="ann", at=MOMENT.at, **more)


def record(offered, *approvals, **more):
    return SkillRecord(key="key", server_id="server", offered=offered, approvals=approvals, **more)


V1, V2, V3 = version("One."), version("Number two."), version("The third version.")
GONE = versions.withdrawn(URI, V1)
BROKEN = versions.unusable(URI, "entry-malformed", "it is broken")


@contextmanager
def refused(rule, kind=SkillwardError, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield
    assert caught.value.rule == rule


class Ledger:
    """What a store would keep of one skill. Ledgers that share `denials` are skills of one store."""

    def __init__(self, offered=V1, on_change="keep", *, label="docs", denials=None, tools=()):
        self.record, self.denials, self.limits = record(offered), {} if denials is None else denials, LIMITS
        source = Source(kind="folder")
        self.server = ServerRecord(id=label, label=label, source=source, on_change=on_change, toolset="", toolsets={})
        self.moment = MOMENT
        self.serve(*tools)

    def under(self, *, signed=(), **policy):
        self.moment = MOMENT._replace(policy=Policy(**policy), signed=signed)
        return self

    @property
    def now(self):
        return standing_of(self.server, self.record, Denials(self.denials.values()), self.limits)

    def neighbour(self, offered, label="other"):
        return Ledger(offered, label=label, denials=self.denials)

    def serve(self, *tools):
        toolset = {each["name"]: each for each in tools}
        toolsets = self.server.toolsets | {digest_json(toolset): toolset}
        self.server = replace(self.server, toolset=digest_json(toolset), toolsets=toolsets)
        return self

    def offer(self, offered):
        self.record = follow(self.record, offered, self.server.on_change)
        return self

    def approve(self, seen=None, *, offered_before=None, **terms):
        """By default, the version that waits as `show` displays it."""
        seen = seen or seen_of(self.now.candidate(), inspected=True)
        before = offered_before or self.record.offered.fingerprint
        terms = Terms(**{"actor": "ann"} | terms)
        return self.store(decisions.approve(self.now, seen, terms, self.moment, offered_before=before))

    def deny(self, **terms):
        return self.store(decisions.deny(self.now, Terms(actor="ann", **terms), MOMENT))

    def revoke(self, *grants):
        return self.store(decisions.revoke(self.now, Terms(actor="ann", revoke=grants), MOMENT))

    def withdraw(self, keep=None):
        return self.store(decisions.withdraw(self.now, keep=keep))

    def store(self, decision):
        self.decision, self.record = decision, decision.record
        self.denials.update({each.id: each for each in decision.denials})
        for each in decision.lifted:
            del self.denials[each.id]
        self.server = decisions.with_pins(self.server, decision.pinned)
        return self
