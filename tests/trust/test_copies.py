import pytest
from msgspec.structs import replace

from skillward.limits import Limits
from skillward.skill.entry import Entry, File, digest_of
from skillward.skill.repair import repair
from skillward.source import Source
from skillward.trust import copies, versions
from skillward.trust.admission import admit
from skillward.trust.decisions import Terms
from skillward.trust.denials import Denials
from skillward.trust.verify import verify
from tests.trust.values import (
    BROKEN,
    MOMENT,
    URI,
    V1,
    V2,
    V3,
    Ledger,
    denial,
    refused,
    skill_file,
    verified,
    version,
    with_traits,
)

CODE = version(files={"run.py": b"1"})


def locked(ledger, made, *others, **terms):
    servers = [each.server for each in (ledger, *others)]
    return ledger.store(copies.approve_locked(ledger.now, made, servers, Terms(actor="ann", **terms), MOMENT))


def in_git(ledger, label, folder="skills/a", offered=V2, location="https://example.com/r", **source):
    other = ledger.neighbour(with_traits(offered, folder=folder), label)
    other.server = replace(other.server, source=Source(kind="git", location=location, **source))
    return other


@pytest.mark.parametrize(("on_change", "stays"), [("keep", True), ("stop", False)])
def test_an_earlier_version_can_be_copied_only_where_its_source_keeps_it(on_change, stays):
    now = Ledger(V1, on_change).approve().offer(V2).approve().now
    assert (copies.of_version(now, V1.fingerprint) is not None) == stays
    assert copies.of_version(now, V2.fingerprint).approval.fingerprint == V2.fingerprint
    assert copies.of_version(now, V3.fingerprint) is None


def test_a_parent_carries_the_nested_version_that_it_holds():
    old, new = version("Old.", "a/b"), version("New.", "a/b")
    inner = Ledger(old).approve().offer(new).approve().now
    for body, expected in (("Old.", old), ("New.", new), ("Neither.", new)):
        outer = Ledger(version(files={"b/SKILL.md": skill_file(body, "b")})).now
        assert copies.as_copied(inner, outer).version == expected
    stopped = Ledger(old, "stop").approve().offer(new).now
    assert copies.as_copied(stopped, outer) is stopped


def test_an_mcp_server_s_skill_is_never_installed_and_a_working_folder_needs_exec():
    with refused("not-installable"):
        locked(Ledger(V1, "revoke"), V1)
    plain, granted = Ledger().approve().now, Ledger().approve(grants=["exec"]).now
    copies.check_working_folder(admit(granted, granted))
    with refused("exec-not-granted"):
        copies.check_working_folder(admit(plain, plain))


HEAD = "---\nname: a\ndescription: D.\nmetadata:\n  n: 2\n---\n"


@pytest.mark.parametrize("head", [HEAD, HEAD.replace("n: 2", "n: 3"), "---\nname: [\n---\n", None])
def test_the_author_s_frontmatter_counts_only_if_it_repairs_to_the_approved_one(head):
    data, fields, _ = repair(f"{HEAD}Text.\n".encode(), "a")
    files = [File(uri, digest_of(data), len(data)) for uri in (URI, "skill://a/copy.md")]
    made = with_traits(versions.Version(URI, "sha256:0", Entry(URI, fields, tuple(files))), author_head=head)
    now = Ledger(made).approve().now
    own, other = (verify(made.entry, file.uri[10:], file, data) for file in files)
    assert copies.bytes_for_copy(admit(now, now), own) == (f"{HEAD}Text.\n".encode() if head == HEAD else data)
    assert copies.bytes_for_copy(admit(now, now), other) == data


def test_a_copy_has_no_file_without_its_grant():
    now = Ledger(CODE).approve().now
    with refused("exec-not-granted"):
        copies.bytes_for_copy(admit(now, now), verified(CODE, "run.py"))


def test_a_project_moves_only_to_what_a_review_has_put_in_service_since():
    one, two = V1.fingerprint, V2.fingerprint
    reviewed = Ledger().approve().offer(V2).approve().now
    assert copies.takes_update(reviewed, one, one)
    assert not any(copies.takes_update(reviewed, *given) for given in [(one, two), (two, one), (one, None)])
    assert not copies.takes_update(Ledger().approve().offer(V2).approve(via="install").now, one, one)
    assert not copies.takes_update(Ledger(V2).now, one, one)


def test_a_lockfile_has_gone_back_only_to_a_version_that_was_reviewed_earlier():
    one, two = V1.fingerprint, V2.fingerprint
    reviewed = Ledger().approve().offer(V2).approve().now
    assert copies.has_gone_back(reviewed, one, two)
    assert not any(copies.has_gone_back(reviewed, *given) for given in [(two, one), (two, two), (one, None)])
    assert not copies.has_gone_back(Ledger().approve(via="lockfile").offer(V2).approve().now, one, two)


def test_a_project_is_behind_only_a_version_that_is_known_to_be_later():
    def is_behind(ledger, index=0):
        return copies.is_behind(ledger.now, ledger.record.approvals[index])

    assert is_behind(Ledger().approve().offer(V2).approve().offer(V3))
    assert not is_behind(Ledger().approve().offer(V2).approve(), -1)
    assert not is_behind(Ledger(on_change="stop").approve().offer(V2))
    brought = Ledger().approve(via="lockfile").offer(V2).approve()
    assert is_behind(brought)
    assert not is_behind(brought.offer(V1))


def test_a_grant_leaves_an_approval_the_kind_that_it_was():
    ledger = Ledger(CODE).approve(via="install").approve(grants=["exec"], amends_only=True)
    assert ledger.now.approval.via == "install"
    assert ledger.approve().now.approval.via == "review"


def test_a_denial_holds_at_every_ref_and_subdirectory_of_a_repository():
    denied = in_git(Ledger(), "main", offered=V1).approve()
    same = [in_git(denied, "tag", ref="v2"), in_git(denied, "part", "", subdirectory="skills/a")]
    others = [
        in_git(denied, "next", "skills/b", version(path="b"), ref="v2"),
        in_git(denied, "fork", location="https://example.com/fork"),
        in_git(denied, "loose", None, version("Loose."), subdirectory="skills/a"),
    ]
    assert not copies.stopped_with(denied.now, same[0].now)
    for each in (*same, *others):
        assert copies.stopped_with(denied.now, each.approve().now) == (each in same)
    assert not copies.stopped_with(denied.now, in_git(denied, "twin").approve().now)
    servers = [each.server for each in (denied.deny(), *same, *others)]
    for each in (*same, *others):
        assert bool(copies.denied_elsewhere(each.now, servers)) == (each in same)
    assert copies.denied_elsewhere(same[0].now, servers[1:]) is None
    denied.offer(with_traits(V3, folder="skills/a")).approve()
    assert copies.denied_elsewhere(same[0].now, servers) is None


def test_other_sources_go_by_a_skill_s_paths():
    denied = Ledger(with_traits(V1, folder="x")).deny()
    linked = with_traits(version("Other.", "real/a"), aliases=(URI,))
    for offered, is_denied in ((with_traits(V2, folder="y"), True), (linked, True), (version("Other.", "b"), False)):
        other = denied.neighbour(offered)
        assert bool(copies.denied_elsewhere(other.now, [denied.server])) == is_denied
    assert copies.is_same_skill(denied.now, denied.neighbour(with_traits(V2, folder="y")).now)
    assert not copies.is_same_skill(in_git(denied, "top", "").now, in_git(denied, "unplaced", None).now)


def test_what_install_may_approve():
    def rules(ledger, *others):
        found = (copies.obstacle(ledger.now, [o.server for o in others], attended=at) for at in (True, False))
        return [error and error.rule for error in found]

    denied = Ledger().deny()
    assert rules(Ledger()) == [None, None]
    assert rules(denied) == ["denied", "denied"]
    assert rules(Ledger(BROKEN)) == ["entry-malformed"] * 2
    assert rules(denied.neighbour(V2), denied) == ["denied", "denied"]
    assert rules(Ledger(V1, "stop").approve().offer(V2)) == [None, "changed"]
    assert rules(denied.neighbour(version(files={"more.md": b"1"}))) == [None, "resembles-denied"]


def test_a_grant_goes_only_where_it_is_asked_for_and_a_script_gives_back_no_revoked_one():
    both = ["allowed-tools", "exec"]
    ledger = Ledger(CODE)
    assert [copies.grants_to_add(ledger.now, given) for given in (both, [])] == [["exec"], []]
    assert copies.grants_to_add(ledger.approve(grants=both).now, both) == []
    assert ledger.revoke("allowed-tools").now.approval.revoked == ("allowed-tools",)
    assert ledger.revoke("exec").approve().now.approval.revoked == tuple(both)
    assert copies.grants_to_add(ledger.now, both) == []
    assert ledger.approve(grants=["exec"]).now.approval.revoked == ("allowed-tools",)
    assert Ledger(CODE).approve(grants=["exec"]).revoke(*both).now.approval.revoked == ("exec",)


def test_a_lockfile_s_version_does_not_displace_the_one_in_service():
    ledger = locked(Ledger(V2).approve(), V1, grants=["exec"])
    assert ledger.offer(V1).now.approval.fingerprint == V2.fingerprint
    assert [(each.fingerprint, each.grants) for each in ledger.record.approvals] == [
        (V1.fingerprint, ("exec",)),
        (V2.fingerprint, ()),
    ]
    assert ledger.offer(with_traits(V1, origin="later")).record.approvals[0].version.traits.origin == "later"
    assert locked(Ledger(V2), V1).now.approval.fingerprint == V1.fingerprint
    stopping = locked(Ledger(V2, "stop").approve().offer(V1), V1)
    assert stopping.now.approval.fingerprint == V1.fingerprint
    assert stopping.offer(V2).offer(V1).now.approval.fingerprint == V1.fingerprint


def test_a_lockfile_amends_no_approval_and_overrides_no_denial_or_limit():
    assert locked(Ledger().approve(), V1, grants=["exec"]).record.approvals[0].grants == ()
    denied = Ledger().deny()
    for ledger, made, others in (
        (denied, V2, ()),
        (denied.neighbour(V2), V1, ()),
        (denied.neighbour(V2), V2, [denied]),
    ):
        with refused("denied", match="never overrides"):
            locked(ledger, made, *others)
    small = Ledger(CODE)
    small.limits = Limits(skill_files=1)
    with refused("too-many-files"):
        locked(small, CODE)


def test_approving_by_id_overturns_the_denial_that_was_known():
    ledger = Ledger().deny()
    [denial_id] = ledger.denials
    assert not copies.is_overturned(denial_id, ledger.now)
    assert copies.is_overturned(denial_id, ledger.offer(V2).approve().now)
    assert not copies.is_overturned("another", ledger.now)


def test_a_folder_is_a_denied_skill_by_its_skill_file_until_its_id_is_freed():
    more = version(files={"more.md": b"1"})
    bound, freed = Denials([denial(V1)]), Denials([denial(V1, binds_id=False)])
    assert [bool(each.of_skill_file(made)) for each in (bound, freed) for made in (V1, more, V2)] == [
        *(True, True, False),
        *(True, False, False),
    ]


def test_a_denial_outlasts_its_server():
    denials = Denials([denial(V1)])
    asked = [("docs:a", ""), ("other:b", V1.fingerprint), ("docs:b", ""), ("other:a", V2.fingerprint)]
    assert [denials.outlast(*each) for each in asked] == [True, True, False, False]


def test_a_lockfile_withholds_what_it_does_not_give_unless_the_team_decides():
    ledger = Ledger(CODE).approve(grants=["exec"])
    assert [copies.withheld_by_lockfile(ledger.now, given) for given in ([], ["exec"])] == [["exec"], []]
    ledger.server = replace(ledger.server, team=True)
    assert copies.withheld_by_lockfile(ledger.now, []) == []
