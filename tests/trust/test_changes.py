import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from skillward.limits import LIMITS
from skillward.skill.index import IndexItem
from skillward.trust import changes, versions
from skillward.trust.changes import follow, is_narrowed, merge_alias, moved_to, says_nothing_about, still_offers
from tests.trust.values import (
    BROKEN,
    GONE,
    URI,
    V1,
    V2,
    V3,
    Ledger,
    approval,
    dynamic,
    index_item,
    record,
    version,
    with_traits,
)

MISSING = versions.unreadable(IndexItem(**index_item()))
LITTERED = version(files={"x/.DS_Store": b"", "build/a.txt": b"", "kept.md": b""})
TIDY = with_traits(version(files={"kept.md": b""}), folder="a", left_out=("build",))


# Each row: the source's rule, what it offers, the status then, whether that waits, and the status once V1 is back.
@pytest.mark.parametrize(
    ("on_change", "offered", "status", "waiting", "afterwards"),
    [
        ("keep", V2, "approved", True, "approved"),
        ("keep", BROKEN, "approved", True, "approved"),
        ("keep", GONE, "approved", True, "approved"),
        ("keep", MISSING, "approved", True, "approved"),
        ("stop", V2, "changed", True, "approved"),
        ("stop", BROKEN, "unusable", False, "approved"),
        ("stop", GONE, "unusable", False, "approved"),
        ("stop", MISSING, "unusable", False, "approved"),
        ("revoke", V2, "changed", True, "changed"),
        ("revoke", BROKEN, "unusable", False, "changed"),
        ("revoke", dynamic(), "unusable", False, "changed"),
        ("revoke", GONE, "unusable", False, "approved"),
        ("revoke", MISSING, "unusable", False, "approved"),
    ],
)
def test_the_table(on_change, offered, status, waiting, afterwards):
    skill = Ledger(V1, on_change).approve(grants=["exec"])
    given, now = skill.now.approval, skill.offer(offered).now
    assert (now.status, now.waiting) == (status, waiting)
    assert (now.approval, now.version) == ((given, V1) if status == "approved" else (None, offered))
    now = skill.offer(V1).now
    assert (now.status, now.waiting) == (afterwards, afterwards != "approved")
    assert now.approval == (given if afterwards == "approved" else None)


@pytest.mark.parametrize("on_change", changes.EFFECTS)
def test_the_same_offer_changes_nothing(on_change):
    for before in (record(V1), record(V1, approval(V1)), record(V2, approval(V1, state="lapsed"))):
        assert follow(before, before.offered, on_change) == before


@pytest.mark.parametrize("on_change", changes.EFFECTS)
@pytest.mark.parametrize("state", ["lapsed", "ended"])
def test_no_offer_revives_an_approval(on_change, state):
    assert follow(record(V2, approval(V1, state=state)), V1, on_change).valid_approvals == []


def test_an_absence_does_not_hide_another_version_from_the_extension_s_rule():
    assert Ledger(V1, "revoke").approve().offer(GONE).offer(V2).offer(GONE).offer(V1).now.status == "changed"


@pytest.mark.parametrize("on_change", ["keep", "stop"])
def test_of_two_approved_versions_the_offered_one_is_in_service_with_its_own_grants(on_change):
    skill = Ledger(V1, on_change).approve(grants=["exec"]).offer(V2).approve()
    assert (skill.now.version, skill.now.grants) == (V2, ())
    assert (skill.offer(V1).now.version, skill.now.grants) == (V1, ("exec",))
    assert [each.version for each in skill.record.approvals] == [V2, V1]


@given(st.sampled_from([*changes.EFFECTS]), st.lists(st.sampled_from([V1, V2, V3, GONE, BROKEN]), max_size=12))
def test_no_sequence_of_offers_puts_in_service_what_nobody_approved(on_change, offers):
    skill, untouched = Ledger(V1, on_change).approve(), Ledger(V1, on_change)
    given, lapsed = skill.now.approval, False
    for offered in offers:
        lapsed |= on_change == "revoke" and offered not in (V1, GONE)
        in_service = on_change == "keep" or (offered is V1 and not lapsed)
        assert skill.offer(offered).now.approval == (given if in_service else None)
        assert untouched.offer(offered).now.approval is None


def test_a_version_that_comes_back_is_still_known_to_hold_code():
    before = record(V2, approval(with_traits(V1, code=("notes.txt",), folder="old")))
    traits = follow(before, with_traits(V1, folder="new"), "keep").last_approval.version.traits
    assert (traits.code, traits.folder) == (("notes.txt",), "new")


def test_an_accepted_absence_lasts_until_the_source_says_something_else():
    accepted = record(GONE, approval(V1), absence_accepted=True)
    assert follow(accepted, GONE, "keep").absence_accepted
    assert not follow(accepted, V2, "keep").absence_accepted


def test_only_one_ordinary_approval_that_is_kept_needs_no_word_from_the_source():
    assert changes.is_settled(record(V1, approval(V1)), "keep")
    assert not changes.is_settled(record(V1, approval(V1)), "stop")
    for approvals in ([], [approval(V1, migrated=True)], [approval(V2), approval(V1)]):
        assert not changes.is_settled(record(V1, *approvals), "keep")


@pytest.mark.parametrize("failure", ["unauthorized", "sign-in-needed", "unreachable"])
def test_a_refused_credential_stops_held_bytes_and_no_other_failure_ends_that(failure):
    assert changes.refuses_us(failure, refused_before=False) == (failure != "unreachable")
    assert changes.refuses_us(failure, refused_before=True)


@pytest.mark.parametrize(
    ("answer", "stored", "heard", "stale"), [("1", "2", "1", True), ("2", "2", "1", False), ("2", "1", "1", False)]
)
def test_a_child_is_stale_if_it_contradicts_news_from_elsewhere(answer, stored, heard, stale):
    assert changes.is_stale_word(answer, stored=stored, last_heard=heard) == stale


@pytest.mark.parametrize(
    ("known", "place", "silent"),
    [
        *[(with_traits(TIDY, folder="x/y"), place, True) for place in ("", "x", "x/y", "x/y/kept.md")],
        *[(with_traits(TIDY, folder="x/y"), place, False) for place in ("a", "x/yy", "x/y/kept", "x/y/other")],
        (with_traits(TIDY, folder=""), "kept.md", True),
        (BROKEN, "a", True),
        (BROKEN, "b", False),
        (versions.unusable("skill://x%20y/a/SKILL.md", "failed", ""), "x y", True),
    ],
)
def test_what_a_scan_could_not_read_is_no_news(known, place, silent):
    assert says_nothing_about(known, {place}) == silent


def test_leaving_out_litter_and_ignored_files_narrows_a_version():
    assert is_narrowed(LITTERED, TIDY)
    assert is_narrowed(version(files={"kept.md": b""}), TIDY)


@pytest.mark.parametrize(
    "offered",
    [
        pytest.param(with_traits(TIDY, left_out=()), id="a file is removed"),
        pytest.param(with_traits(TIDY, folder=None), id="an MCP server"),
        pytest.param(versions.withdrawn(URI, TIDY), id="withdrawn"),
        pytest.param(replace(version(files={"kept.md": b"x"}), traits=TIDY.traits), id="a file is changed"),
        pytest.param(replace(version(files={"kept.md": b"", "b": b""}), traits=TIDY.traits), id="a file is added"),
        pytest.param(moved_to(TIDY, "skill://x/a/SKILL.md"), id="another URI"),
    ],
)
def test_nothing_else_narrows_a_version(offered):
    assert not is_narrowed(LITTERED, offered)


@pytest.mark.parametrize(
    ("migrated", "offered", "covered"), [(True, TIDY, True), (False, TIDY, False), (True, V2, False)]
)
def test_only_a_migrated_approval_passes_to_the_narrowed_version(migrated, offered, covered):
    after = follow(record(LITTERED, approval(LITTERED, migrated=migrated)), offered, "stop")
    assert after.last_approval.version == (offered if covered else LITTERED)


def test_an_approval_of_the_very_version_goes_before_a_migrated_one():
    old, exact = approval(LITTERED, migrated=True, grants=("exec",)), approval(TIDY)
    assert follow(record(V2, old, exact), TIDY, "stop").approvals == (old, exact)


def test_a_version_moves_only_to_where_it_is_usable():
    assert moved_to(V1, "skill://x/a/SKILL.md") == version(path="x/a")
    assert moved_to(V1, "skill://b/SKILL.md") is None
    assert moved_to(BROKEN, URI) is None
    deep = version(files={"f" * (LIMITS.uri_chars - len("skill://a/")): b""})
    assert moved_to(deep, "skill://x/a/SKILL.md") is None


def linked(body, **terms):
    return approval(version(body, "link/a"), **terms)


def test_an_approval_under_a_symlink_s_path_passes_to_the_folder():
    given = linked("One.", grants=("exec",))
    assert merge_alias(record(V1), record(given.version, given)).approvals == (replace(given, version=V1),)


def test_grants_under_two_paths_add_up_and_the_version_in_service_stays():
    own, alias = approval(V1, grants=("exec",)), [linked("One.", grants=("allowed-tools",)), linked("Number two.")]
    merged = merge_alias(record(V1, own), record(alias[0].version, *alias))
    assert merged.approvals == (replace(alias[1], version=V2), replace(own, grants=("allowed-tools", "exec")))


@pytest.mark.parametrize("given", [linked("One.", state="ended"), approval(version(path="b"))])
def test_an_alias_brings_no_ended_approval_and_none_of_another_name(given):
    before = record(V1, approval(V2, state="ended"))
    assert merge_alias(before, record(given.version, given)) == before


def test_a_locked_version_is_recognised_by_its_path_by_a_symlink_s_or_narrowed():
    locked, other = version(path="link/a"), version(path="link/b")
    assert still_offers(V1, V1)
    assert still_offers(TIDY, LITTERED)
    assert still_offers(with_traits(V1, aliases=(locked.uri,)), locked)
    assert not still_offers(V1, locked)
    assert not still_offers(V1, V2)
    assert not still_offers(with_traits(V1, aliases=(other.uri,)), other)
