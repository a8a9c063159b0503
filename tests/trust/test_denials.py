import pytest

from skillward.trust.denials import Denials
from tests.trust.values import BROKEN, GONE, URI, V1, V2, denial, read, skill_file, uninspected, version, with_traits

LINK = "skill://link/a/SKILL.md"
CHILD = version("Inner.", "a/x/b", {"notes.md": b"Notes."})
CHILD_FILE = skill_file("Inner.", "b")


def test_an_id_is_denied_under_its_label_whatever_its_content():
    denials = Denials([denied := denial(V1)])
    assert denials.of_id("docs", V2) == denials.of_id("docs", BROKEN) == [denied]
    assert denials.of_id("other", V1) == denials.of_id("docs", version(path="b")) == []


def test_a_symlink_s_path_is_the_same_id_in_both_directions():
    both = with_traits(V1, aliases=(LINK,))
    assert Denials([denied := denial(version("Two.", "link/a"))]).of_id("docs", both) == [denied]
    assert Denials([denied := denial(both)]).of_id("docs", version("Two.", "link/a")) == [denied]
    assert Denials([denied]).of_id("docs", both) == [denied]


def test_once_the_id_is_approved_only_the_content_is_denied():
    denials = Denials([denied := denial(V1, binds_id=False)])
    assert denials.of_id("docs", V1) == []
    assert denials.of_content(V1) == denials.of_fingerprint(V1.fingerprint) == [denied]
    assert denials.of_fingerprint(V2.fingerprint) == []


@pytest.mark.parametrize("denied_as", [V1, GONE])
def test_the_same_files_are_denied_anywhere(denied_as):
    denials = Denials([denied := denial(denied_as, "removed")])
    assert denials.of_content(version(path="moved/a")) == [denied]
    for other in (V2, GONE, BROKEN, version(files={"more.md": b""})):
        assert denials.of_content(other) == []


def test_having_no_files_is_no_likeness():
    denials = Denials([denial(uninspected()), denial(BROKEN)])
    assert denials.of_content(uninspected()) == denials.resembled_by("docs", uninspected()) == []


@pytest.mark.parametrize(
    ("denied", "other", "alike"),
    [
        pytest.param(V1, version(files={"more.md": b""}), True, id="a file is added"),
        pytest.param(V1, version(path="renamed"), True, id="renamed, and neither was read"),
        pytest.param(V1, read(version(path="renamed")), True, id="renamed, and the denied one was not read"),
        pytest.param(read(V1), version(path="renamed"), True, id="renamed, and the new one was not read"),
        pytest.param(read(V1), read(version(" One.\n", "b", license="MIT")), True, id="the same body"),
        pytest.param(with_traits(V1, folder=""), with_traits(version("Else.", "b"), folder=""), True, id="the folder"),
        pytest.param(read(V1), read(version("Two.", "b")), False, id="only the size is the same"),
        pytest.param(V1, V2, False, id="another size"),
        pytest.param(V1, version(path="b", files={"more.md": b""}), False, id="other files"),
        pytest.param(V1, GONE, False, id="unusable"),
        pytest.param(version(files={"x": b""}), version("Else.", files={"x": b""}), False, id="one supporting file"),
    ],
)
def test_what_resembles_a_denied_skill(denied, other, alike):
    assert bool(Denials([denial(denied)]).resembled_by("docs", other)) == alike


def test_a_folder_is_a_likeness_only_under_its_label():
    assert Denials([denial(with_traits(V1, folder="a"))]).resembled_by("other", with_traits(V2, folder="a")) == []


def test_likenesses_that_another_version_shares_can_be_left_out():
    denials, fixed = Denials([denial(with_traits(V1, folder="a"))]), with_traits(V2, folder="a")
    assert denials.resembled_by("docs", fixed, unlike=fixed) == []
    assert denials.resembled_by("docs", with_traits(V1, folder="a"), unlike=fixed)


def test_it_is_known_whether_reading_a_body_could_show_a_likeness():
    assert Denials([denial(V2), denial(read(V1))]).know_bodies
    assert not Denials([denial(V1)]).know_bodies


@pytest.mark.parametrize(
    ("label", "binds_id", "files", "inside"),
    [
        pytest.param("docs", True, {"x/b/SKILL.md": b"Edited."}, True, id="its place, edited"),
        pytest.param("docs", True, {"x/b/deep/notes.md": b""}, True, id="its place, without SKILL.md"),
        pytest.param("docs", True, {"x/bb/SKILL.md": b"Edited."}, False, id="a place beside it"),
        pytest.param("other", True, {"x/b/SKILL.md": b"Edited."}, False, id="its place under another label"),
        pytest.param("other", True, {"y/SKILL.md": CHILD_FILE}, True, id="a copy"),
        pytest.param("other", True, {"old.txt": CHILD_FILE}, True, id="a copy under another name"),
        pytest.param("other", True, {"y/notes.md": b"Notes."}, False, id="a supporting file alone"),
        pytest.param("docs", False, {"x/b/SKILL.md": b"Edited."}, False, id="approved since"),
        pytest.param("docs", False, {"x/b/SKILL.md": CHILD_FILE, "x/b/notes.md": b"Fixed."}, False, id="fixed since"),
        pytest.param("docs", False, {"y z/SKILL.md": CHILD_FILE, "y z/notes.md": b"Notes."}, True, id="the old files"),
        pytest.param("docs", False, {"old.md": CHILD_FILE, "notes.md": b"Notes."}, True, id="those, at the top"),
    ],
)
def test_a_denied_skill_inside_another(label, binds_id, files, inside):
    denied = denial(CHILD, label, binds_id=binds_id)
    assert Denials([denied]).inside("docs", version(files=files)) == (denied if inside else None)


def test_a_denied_skill_is_inside_whatever_reaches_it_by_a_symlink():
    denied = denial(with_traits(version(path="b"), aliases=("skill://a/x%20y/b/SKILL.md",)))
    assert Denials([denied]).inside("docs", version(files={"x y/b/SKILL.md": b"Edited."})) == denied


def test_no_skill_is_inside_itself_and_an_unusable_one_holds_nothing():
    twice = version(files={"README.md": skill_file()})
    assert twice.uri == URI
    assert Denials([denial(twice)]).inside("docs", twice) is None
    assert Denials([denial(CHILD)]).inside("docs", BROKEN) is None
