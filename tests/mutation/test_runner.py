from tests.mutation import runner

SIZE = "trust/verify.py verify: `file and len(data) != file.size` is False"
DIGEST = "trust/verify.py verify: `file and digest_of(data) != file.digest` is False"
CELL = "trust/status.py TRANSITIONS: changed on change is "
CALL = "trust/versions.py judge_entry: `check_entry(entry)` checks nothing"

# Each of the first two reaches its check, and only one of them looks at the result.
WEAK = """
import pytest
from skillward.errors import VerificationFailed
from skillward.skill.entry import File, digest_of
from skillward.trust import status
from skillward.trust import verify
from skillward.trust import versions

def test_strong():
    with pytest.raises(VerificationFailed):
        verify.verify(None, "a", File("a", digest_of(b"a"), 1), b"b")

def test_weak():
    with pytest.raises(VerificationFailed):
        verify.verify(None, "a", File("a", digest_of(b"a"), 1), b"bb")

def test_cell():
    assert status.TRANSITIONS["changed"]["change"] != "approved"

def test_call():
    assert versions.judge_entry({"uri": "a", "frontmatter": {}, "resources": []}, {}).rule
"""


def test_the_runner_tells_killed_from_survived_and_leaves_the_source_alone(tmp_path):
    source = runner.ROOT / "src/skillward/trust/verify.py"
    before = source.read_bytes()
    runner.prepare(tmp_path)
    (tmp_path / "tests/test_weak.py").write_text(WEAK)
    found = runner.verdicts(tmp_path, [DIGEST, SIZE, CELL + "approved", CELL + "denied", CALL], ["tests/test_weak.py"])
    assert [(verdict, evidence.rpartition(":")[2]) for _, verdict, evidence in found] == [
        ("killed", "test_strong"),
        ("survived", "passed 1 of 1 tests that reach it"),
        ("killed", "test_cell"),
        ("survived", "passed 1 of 1 tests that reach it"),
        ("killed", "test_call"),
    ]
    assert source.read_bytes() == before
