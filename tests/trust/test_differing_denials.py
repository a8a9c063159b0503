"""The quick test of which skills a new or lifted denial may touch. A wrong no would leave a denied skill on offer."""

import pytest

from skillward.trust.denials import Denials
from tests.trust.values import BROKEN, V1, V2, approval, denial, record, version, with_traits

INNER, ELSEWHERE = version("Inner.", "suite/inner"), version("Other.", "b")
UNCHANGED = denial(version("Old.", "old"))


def differs(added, skill):
    before, after = Denials([UNCHANGED]), Denials([UNCHANGED, added])
    answer = after.differing_from(before)(skill)
    assert before.differing_from(after)(skill) is answer
    return answer


@pytest.mark.parametrize(
    ("denied", "skill"),
    [
        (V1, record(V2)),
        (V1, record(with_traits(ELSEWHERE, aliases=(V1.uri,)))),
        (INNER, record(version("Outer.", "suite"))),
        (V1, record(version("One.", "moved/a"))),
        (V1, record(version("Later.", "moved/a"), approval(version("One.", "moved/a")))),
    ],
    ids=["id", "alias", "folder above", "content", "approved content"],
)
def test_a_skill_that_a_denial_may_stop_differs(denied, skill):
    assert differs(denial(denied), skill)


@pytest.mark.parametrize(
    ("denied", "offered"),
    [(V1, ELSEWHERE), (INNER, BROKEN), (V1, UNCHANGED.version)],
    ids=["unrelated", "without files", "denied before"],
)
def test_any_other_skill_does_not(denied, offered):
    assert not differs(denial(denied), record(offered))


@pytest.mark.parametrize("added", [denial(BROKEN), denial(V1, content="sha256:0")], ids=["no files", "a team's"])
def test_a_denial_that_cannot_be_found_by_its_files_may_touch_any_skill(added):
    assert differs(added, record(ELSEWHERE))


def test_equal_denials_touch_nothing():
    denials = Denials([UNCHANGED])
    assert not any(denials.differing_from(each)(record(UNCHANGED.version)) for each in (denials, Denials([UNCHANGED])))
