from contextlib import nullcontext

import msgspec
import pytest
from msgspec.structs import replace

from skillward.errors import ApprovalNeeded, GrantNeeded
from skillward.source import Source
from skillward.trust import copies, sharing
from skillward.trust.admission import admit, release_from_team
from skillward.trust.decisions import Terms
from skillward.trust.denials import Denials
from tests.trust.values import (
    BROKEN,
    MOMENT,
    V1,
    V2,
    Ledger,
    denial,
    read,
    refused,
    skill_file,
    tool,
    version,
    with_traits,
)


def joined(ledger):
    """The same skill on a joined machine."""
    here = Ledger(ledger.now.version)
    here.server = sharing.shared_server(ledger.server)
    approvals = tuple(sharing.shared_approval(each.approval) for each in sharing.usable_versions(ledger.now))
    here.record = replace(here.record, approvals=approvals)
    here.denials |= {key: sharing.shared_denial(each, may_know_id=True) for key, each in ledger.denials.items()}
    return here


@pytest.mark.parametrize(
    ("kind", "location", "is_told"),
    [
        ("git", "https://github.com/acme/skills", True),
        ("git", "git@github.com:acme/skills", True),
        ("site", "https://a.example", True),
        ("archive", "https://a.example/a.zip", True),
        ("archive", "https://a.example/a.zip?key=secret", False),
        ("git", "/srv/skills", False),
        ("git", "file:///srv/skills", False),
        ("archive", "C:\\a.zip", False),
        ("archive", "\\\\server\\a.zip", False),
        ("http", "https://a.example/mcp", False),
    ],
)
def test_only_an_address_that_holds_no_secret_or_path_is_told(kind, location, is_told):
    source = Source(kind=kind, location=location, ref="v1", subdirectory="a", token_env="TOKEN")
    told = sharing.shared_server(replace(Ledger(on_change="stop", tools=[tool("a")]).server, source=source))
    assert told.source == (replace(source, token_env=None) if is_told else Source(kind="team", location="docs"))
    assert (told.team, told.tools, told.label, told.on_change, told.id) == (True, {}, "docs", "stop", "team docs")


def test_a_team_tells_only_the_public_addresses_that_a_source_has_left():
    old, new = (Source(kind="git", location=f"https://github.com/{owner}/skills") for owner in ("acme", "apex"))
    private = Source(kind="git", location="/srv/skills")
    told = sharing.shared_server(replace(Ledger().server, source=new, moved_from=(old, private)))
    assert told.addresses == (new, old, Source(kind="team", location="docs"))
    assert sharing.overlaps(old, told)
    assert sharing.shared_server(replace(Ledger().server, source=private, moved_from=(private,))).moved_from == ()


def test_a_source_overlaps_a_teams_in_any_spelling_and_at_any_ref():
    def overlaps(own, team, location="git@github.com:Acme/skills.git"):
        theirs = Source(kind="git", location="https://github.com/acme/skills", subdirectory=team)
        server = replace(Ledger().server, source=theirs)
        return sharing.overlaps(Source(kind="git", location=location, ref="v2", subdirectory=own), server)

    assert all(overlaps(*pair) for pair in [(None, None), ("a", None), (None, "a"), ("a/b", "a"), ("a", "a/b")])
    assert not any(overlaps(*pair) for pair in [("a", "b"), ("ab", "a"), (None, None, "git@github.com:acme/other")])


def test_a_joined_machine_takes_no_first_approval_that_nobody_would_see():
    for reviewers in (1, 2):
        ledger = Ledger().under(reviewers=reviewers)
        ledger.moment = ledger.moment._replace(is_joined=True)
        with refused("policy-reviewers", match="Ask your team") if reviewers > 1 else nullcontext():
            assert ledger.approve().now.approval


def test_a_machine_gets_the_usable_versions_and_no_word_on_who_approved_them():
    ledger = Ledger(with_traits(V1, left_out=("secret.env",)), tools=[tool("a")])
    ledger.approve(reason="Secret.", grants=["exec"], via="install").approve(actor="bob").offer(V2).approve()
    here = joined(ledger)
    first, second = here.record.approvals
    assert (first.version, first.grants, first.via, second.token) == (
        V1,
        ("exec",),
        "review",
        ledger.now.approval.token,
    )
    assert ([each.by for each in first.approvers], first.toolset) == (["your team"], here.server.toolset)
    assert b"ecret" not in msgspec.json.encode(here.record)
    assert not sharing.shared_approval(replace(first, migrated=True)).migrated
    ledger.neighbour(V1).deny()
    assert [each.version for each in sharing.usable_versions(ledger.now)] == [V2]
    assert sharing.usable_versions(Ledger(on_change="stop").approve().offer(V2).now) == []


def test_a_shared_denial_finds_the_same_files_and_tells_nothing_of_them():
    bad = with_traits(read(version("Secret.", "hr/pay", {"secret.md": b"x"}, license="Secret")), folder="Pay")
    made = denial(bad, reason="Secret.")
    for may_know_id in (True, False):
        told = sharing.shared_denial(made, may_know_id=may_know_id)
        text, denials = msgspec.json.encode(told).lower(), Denials([told])
        assert b"secret" not in text
        assert (b"pay" in text, b"docs" in text, bool(denials.of_id("docs", bad))) == (may_know_id,) * 3
        assert told.version.traits.folder == ("Pay" if may_know_id else None)
        assert denials.of_content(bad) == denials.of_fingerprint(bad.fingerprint) == [told]
        assert not denials.of_content(version("Secret.", "hr/pay", {"secret.md": b"y"}, license="Secret"))
        assert denials.resembled_by("other", read(version("Secret.", "b")))
        assert (told.id, told.at, told.adopted, told.version.rule) == (made.id, made.at, True, None)
    assert told.version.entry.name == "hidden"
    assert sharing.shared_denial(told, may_know_id=True).content == told.content
    assert not sharing.shared_denial(replace(made, binds_id=False), may_know_id=True).binds_id
    assert sharing.shared_denial(denial(BROKEN), may_know_id=True).version.rule == "withdrawn"


def test_only_the_team_decides_on_its_skills():
    here = joined(Ledger(version(hooks="x")).approve())
    for decide in here.approve, here.withdraw, lambda: here.revoke("exec"):
        with refused("team-decides", ApprovalNeeded):
            decide()
    with refused("team-decides"):
        copies.approve_locked(here.now, V2, [], Terms(actor="ann"), MOMENT)
    assert copies.grants_to_add(here.now, ["exec"]) == []
    assert copies.obstacle(joined(Ledger()).now, [], attended=True).rule == "pending"


def test_a_person_can_lift_only_their_own_denial():
    here = joined(Ledger().approve())
    record = here.record
    here.deny().record = record  # Only the denial is stored.
    assert here.now.status == "denied"
    assert here.approve().now.status == "approved"

    here = joined(Ledger().deny())
    assert "your team's decision" in str(here.now.refusal())
    for decide in here.approve, here.deny:
        with refused("team-decides"):
            decide()


def test_a_teams_denial_stops_the_same_files_in_a_source_of_our_own():
    own = Ledger(label="mine").approve()
    told = sharing.shared_denial(denial(V1), may_know_id=False)
    own.denials[told.id] = told
    own.record = replace(own.record, approvals=(replace(own.record.last_approval, overrides=(told.id,)),))
    assert own.now.status == "denied"
    with refused("denied", match="only it can overturn"):
        own.approve()
    own.denials[told.id] = replace(sharing.shared_denial(denial(V1, "mine"), may_know_id=True), id=told.id)
    assert told.id in own.deny().denials


def test_what_a_team_sends_is_verified_unless_it_had_to_cut_it():
    def sent(made, data, path="SKILL.md", grants=(), whole=False):
        now = Ledger(made).approve(grants=grants).now
        return release_from_team(admit(now, now), path, data, whole=whole)

    assert sent(V1, skill_file(), whole=True).file
    with refused("size-mismatch"):
        sent(V1, b"Other.")
    for made in version(hooks="x", files={"a.md": b"A", "a.sh": b"B"}), read(version("!`date`")):
        assert sent(made, b"Cut.")[1:] == (None, b"Cut.", False)
        with refused("size-mismatch"):
            sent(made, b"Cut.", grants=["exec"])
        with refused("not-granted", GrantNeeded):
            sent(made, b"Cut.", whole=True)
    made = version(hooks="x", files={"a.md": b"A", "a.sh": b"B"})
    with refused("digest-mismatch"):
        sent(made, b"B", "a.md")
    with refused("exec-not-granted"):
        sent(made, b"B", "a.sh")
    assert b"date" not in sent(version("!`date`"), skill_file("!`date`")).data
    with refused("exec-not-granted"):
        sent(version("!`date`"), skill_file("!`date`"), whole=True)


def test_the_teams_approval_overturns_its_own_denial_of_the_same_files():
    ledger = Ledger()
    ledger.denials["d"] = replace(denial(V1), id="d", label="other")
    assert joined(ledger.approve()).now.status == "approved"


def test_a_refusal_says_when_a_denial_is_this_machines_alone():
    here = joined(Ledger().approve())
    record = here.record
    here.deny().record = record
    assert "on this machine alone" in str(here.now.refusal())
    here.denials.clear()
    here.record = replace(record, approvals=())
    assert "on this machine alone" not in str(here.now.refusal())
