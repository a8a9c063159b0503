import pytest
from msgspec.structs import replace

from skillward.errors import ApprovalNeeded
from skillward.source import Source
from skillward.trust import copies
from skillward.trust.decisions import Terms
from skillward.trust.policy import Policy, falls_short, people, under_team
from skillward.trust.records import Approver
from skillward.trust.seen import as_listed, decision_stamp
from skillward.trust.source_patterns import fault, matches
from tests.trust.values import V1, V2, Ledger, approval, refused


def git(location, **more):
    return Source(kind="git", location=location, **more)


def server(location):
    return Source(kind="http", location=location)


def folder(location):
    return Source(kind="folder", location=location)


ACME = git("https://github.com/acme/skills.git", ref="v1")
COMMAND = Source(kind="stdio", command=("/bin/npx", "acme-docs"))


@pytest.mark.parametrize(
    ("pattern", "source"),
    [
        ("*", COMMAND),
        ("*", server("http://a.example/mcp")),
        ("acme/skills", ACME),
        ("acme/*", ACME),
        ("github.com", ACME),
        ("git+https://www.GitHub.com/Acme/Skills.git/", ACME),
        ("git@github.com:acme/*", ACME),
        ("github.com/acme/skills/*", ACME),
        ("github.com/a*e/s*l*s", ACME),
        ("github.com/acme/*", git("ssh://git@github.com:22/acme/skills")),
        ("gitlab.com/acme/*", git("git@gitlab.com:ACME/skills.git")),
        ("acme/mono/skills/*", git("https://github.com/acme/mono", subdirectory="skills/pdf")),
        ("acme/mono", git("https://github.com/acme/mono", subdirectory="skills")),
        ("*.example.com/mcp", server("HTTPS://A.example.com:443/mcp?key=1")),
        ("a.example:8443", server("https://a.example:8443/mcp")),
        ("a.example", server("https://a.example?to=b@c/d")),
        ("localhost/mcp", server("https://localhost/mcp")),
        ("http://127.0.0.1:*", server("http://127.0.0.1:8000/mcp")),
        ("http://a.example", server("http://a.example:80/mcp")),
        ("git://a.example", git("git://a.example:9418/x")),
        ("https://[::1]:9/*", server("https://[::1]:9/mcp")),
        ("intranet", git("intranet:skills")),
        ("/", folder("/srv/skills")),
        ("/srv/*", folder("/srv/skills")),
        ("/srv/a?b#c", folder("/srv/a?b#c")),
        ("/srv/my skills", git("file:///srv/my%20skills")),
        ("C:/skills/*", folder("C:\\skills\\team")),
        ("-- /bin/npx acme-*", COMMAND),
    ],
)
def test_a_pattern_allows(pattern, source):
    assert matches(pattern, source)


@pytest.mark.parametrize(
    ("pattern", "source"),
    [
        ("acme/skill", ACME),
        ("acme/*", git("https://github.com/acme-evil/skills")),
        ("acme/*", git("https://gitlab.com/acme/skills")),
        ("acme/*", git("https://github.com/acme/../evil/skills")),
        ("acme/*", git("https://github.com/acme/%2e%2e/evil")),
        ("acme/mono/skills/*", git("https://github.com/acme/mono", subdirectory="skills/../other")),
        ("acme/mono/skills/*", git("https://github.com/acme/mono")),
        ("acme/*", git("acme/skills")),
        ("github.com/x*s", ACME),
        ("github.com/a*x*s", ACME),
        ("github.com/a*x", ACME),
        ("github.com/acme*acme/skills", ACME),
        ("github.com/*skills*skills", ACME),
        ("github.com/*ls*ls*", ACME),
        ("github.com/*x*a*", ACME),
        ("github.com/acme/*", git("https://github.com@evil.example/acme/skills")),
        ("*.example.com", server("https://evil.example/.example.com")),
        ("*.example.com", server("https://evil.example?.example.com")),
        ("*.example.com", server("https://evil.example#.example.com")),
        ("a.example", server("https://evil.example?@a.example/mcp")),
        ("acme/*", git("https://evil.example#@github.com/acme/skills")),
        ("acme/*", git("evil.example:x@github.com/acme/skills")),
        ("acme/*", git("ssh://evil.example%2f@github.com/acme/skills")),
        ("acme/*", git("git@github.com:acme/x@[evil.example]:y")),
        ("a.example/MCP", server("https://a.example/mcp")),
        ("a.example", server("https://a.example:8443/mcp")),
        ("a.example", server("http://a.example/mcp")),
        ("a.example", git("git://a.example/x")),
        ("https://*", folder("/srv/skills")),
        ("/srv/*", git("https://a.example/srv/skills")),
        ("/srv/skills", folder("/srv/skills-old")),
        ("/bin/*", COMMAND),
        ("a.example", server("https://www.a.example/mcp")),
        ("-*", COMMAND),
        ("-- /bin/uvx *", COMMAND),
        ("-- *", ACME),
        ("/srv/[a-z]?", folder("/srv/ab")),
    ],
)
def test_a_pattern_does_not_allow(pattern, source):
    assert not matches(pattern, source)


def test_a_pattern_that_would_mislead_has_a_fault():
    faults = {"": "empty", " a/b": "spaces", "./a": "relative", "~/a": "relative", "/a/../b": "relative"}
    for pattern, words in (faults | {"a/b@v1": "ref", "a.example/x?y": "query", "a/b#c": "fragment"}).items():
        assert words in fault(pattern)
    assert not any(map(fault, ["*", "-- npx a@1 ./b/../c#d", "git@github.com:a/*", "a.example/@scope/*"]))


def test_no_list_of_sources_allows_all_and_an_empty_one_none():
    assert [Policy(sources=each).allows(ACME) for each in (None, (), ("b/*", "acme/*"))] == [True, False, True]


def test_a_barred_source_stops_its_skills_and_takes_no_approval():
    ledger = Ledger().approve()
    ledger.server = replace(ledger.server, barred=True)
    assert (ledger.now.status, ledger.now.rule, ledger.now.approval) == ("unusable", "policy-source", None)
    with refused("policy-source", ApprovalNeeded):
        ledger.approve()


def test_each_key_refuses_what_it_names_and_nothing_else():
    with refused("policy-unattended", ApprovalNeeded):
        Ledger().under(unattended=False).approve(unattended=True)
    with refused("policy-inspected", ApprovalNeeded):
        (ledger := Ledger().under(inspected=True)).approve(as_listed(ledger.now))
    with refused("policy-signature", ApprovalNeeded):
        Ledger().under(signed_by=("root",), signed=[V2.fingerprint]).approve()
    strict = {"unattended": False, "inspected": True, "signed_by": ("root",)}
    assert Ledger().under(**strict, signed=[V1.fingerprint]).approve().now.approval
    assert Ledger().approve().under(**strict).approve(grants=["exec"]).now.grants == ("exec",)


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        ({"reviewers": 2}, "policy-reviewers"),
        ({"unattended": False}, "policy-unattended"),
        ({"inspected": True}, "policy-inspected"),
        ({"signed_by": ("root",)}, "policy-signature"),
    ],
)
def test_a_lockfile_is_held_to_the_policy(policy, rule):
    ledger = Ledger().under(**policy)
    with refused(rule, ApprovalNeeded):
        copies.approve_locked(ledger.now, V1, [], Terms(actor="ann", unattended=True), ledger.moment)


def test_on_a_joined_machine_the_stricter_value_and_the_teams_lists_count():
    strict = Policy(reviewers=2, unattended=False, inspected=True, sources=(), signed_by=("a",), notify="MINE")
    assert under_team(strict, Policy()) == strict
    assert under_team(Policy(notify="MINE"), replace(strict, notify="THEIRS")) == strict
    assert under_team(replace(strict, sources=("*",), signed_by=("b",)), strict) == strict
    assert under_team(Policy(), Policy()) == Policy()


def test_an_approval_falls_short_by_the_people_whom_the_policy_heeds():
    ann, bob = Approver(by="Ann@laptop", at="", inspected=True), Approver(by="bob", at="", unattended=True)
    given = approval(V1, approvers=(ann, replace(ann, by="ann"), bob))
    assert people(given.approvers) == {"ann", "bob"}
    assert not falls_short(Policy(reviewers=2), given)
    assert not falls_short(Policy(unattended=False, inspected=True), given)
    for policy in Policy(reviewers=3), Policy(reviewers=2, unattended=False), Policy(reviewers=2, inspected=True):
        assert falls_short(policy, given)


def test_a_first_approval_changes_the_stamp_of_the_decision():
    ledger = Ledger().under(reviewers=2)
    assert decision_stamp(ledger.now) != decision_stamp(ledger.approve().now)


def test_a_forge_ignores_the_case_of_a_repository_but_not_of_a_folder_in_it():
    upper, lower = (
        Source(kind="git", location="https://github.com/ACME/mono", subdirectory=each) for each in ("Skills", "skills")
    )
    assert (matches("acme/Mono/Skills/*", upper), matches("acme/Mono/Skills/*", lower)) == (True, False)
    assert not matches("git.example/acme/*", Source(kind="git", location="https://git.example/ACME/mono"))
    assert not matches("git.example/ACME/*", Source(kind="git", location="https://git.example/acme/mono"))
    assert matches("git.example/ACME/*", Source(kind="git", location="https://git.example/ACME/mono"))
