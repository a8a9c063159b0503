import pytest

from tests.mutation import runner
from tests.mutation.checks import CheckingCalls, EveryCheck, rewrite

SIZE = "trust/verify.py verify: `file and len(data) != file.size` is False"
DIGEST = "trust/verify.py verify: `file and digest_of(data) != file.digest` is False"
CELL = "trust/changes.py module: EFFECTS[stop][gone] is "
CALL = "trust/versions.py judge_entry: `check_entry(entry)` checks nothing"

# Each of the first two reaches its check, and only one of them looks at the result.
WEAK = """
import pytest
from skillward.errors import VerificationFailed
from skillward.skill.entry import File, digest_of
from skillward.trust import changes, verify, versions

def test_strong():
    with pytest.raises(VerificationFailed):
        verify.verify(None, "a", File("a", digest_of(b"a"), 1), b"b")

def test_weak():
    with pytest.raises(VerificationFailed):
        verify.verify(None, "a", File("a", digest_of(b"a"), 1), b"bb")

def test_cell():
    assert changes.EFFECTS["stop"]["gone"] != "stays"

def test_call():
    assert versions.judge_entry({"uri": "a", "frontmatter": {}, "resources": []}, {}).rule
"""


def test_the_runner_tells_killed_from_survived_and_leaves_the_source_alone(tmp_path):
    source = runner.ROOT / "src/skillward/trust/verify.py"
    before = source.read_bytes()
    runner.prepare(tmp_path, runner.TARGETS["trust"])
    (tmp_path / "tests/test_weak.py").write_text(WEAK)
    found = runner.verdicts(tmp_path, [DIGEST, SIZE, CELL + "stays", CELL + "lapses", CALL], ["tests/test_weak.py"])
    assert [(verdict, evidence.rpartition(":")[2]) for _, verdict, evidence in found] == [
        ("killed", "test_strong"),
        ("survived", "passed 1 of 1 tests that reach it"),
        ("killed", "test_cell"),
        ("survived", "passed 1 of 1 tests that reach it"),
        ("killed", "test_call"),
    ]
    assert source.read_bytes() == before


def mutants(source, rewriter=EveryCheck):
    text, found = rewrite(source, "new.py", rewriter)
    compile(text, "new.py", "exec")
    return [mutant.name.partition(": ")[2] for mutant in found]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("if a: pass", ["`a` is False", "`a` is True"]),
        ("if a and b: pass", ["`a and b` is False", "`a` is True", "`b` is True"]),
        (
            "if not (a or b): pass",
            ["`not (a or b)` is False", "`not (a or b)` is True", "`a` is False", "`b` is False"],
        ),
        ("x = a or b", ["`a` is False", "`b` is False"]),
        ("x = 1 if a else 2", ["`a` is False", "`a` is True"]),
        ("x = [y for y in z if y]", ["`y` is False", "`y` is True"]),
        ("x = a > b", ["`a > b` is False", "`a > b` is True", "`a > b` errs where the two are equal"]),
        ("x = any(a)", ["`any(a)` is False", "`any(a)` is True"]),
        ("return a.b()", ["`a.b()` is False", "`a.b()` is True"]),
        ("return True", ["`True` is False"]),
        ("check_new(a)", ["`check_new(a)` checks nothing"]),
        ("refuse(a)", ["`refuse(a)` is left out"]),
        ("yield a", ["`yield a` is left out"]),
    ],
)
def test_a_function_that_no_list_names_has_its_mutants(statement, expected):
    assert mutants(f"def new() -> bool:\n    {statement}") == expected


def test_each_member_of_a_constant_is_dropped():
    assert mutants("NEVER = frozenset({'a', 'b'})") == ["NEVER lacks 'a'", "NEVER lacks 'b'"]


def test_in_the_callers_only_checking_calls_are_broken():
    source = "def f():\n    if a: registry.admit(b)\n    chain.verify(c)\n    return verify.verify(d), _check_held(e)"
    calls = ("registry.admit(b)", "verify.verify(d)", "_check_held(e)")
    assert mutants(source, CheckingCalls) == [f"`{call}` checks nothing" for call in calls]


@pytest.mark.parametrize("name", runner.TARGETS)
def test_a_target_has_mutants_and_tests_and_no_stale_excuse(name, tmp_path):
    target = runner.TARGETS[name]
    names = {mutant.name for mutant in runner.prepare(tmp_path, target)}
    assert {name.partition("/")[0] for name in names} == set(target.packages)
    assert all((runner.ROOT / path).exists() for path in target.tests)
    assert {name for name in runner.EQUIVALENT if name.partition("/")[0] in target.packages} <= names
