"""Replacing a policy never loosens it unnoticed."""

import subprocess
from pathlib import Path

import pytest

from skillward.errors import UsageError
from skillward.review.policy_file import loosened, read_policy
from skillward.trust.policy import Policy
from tests.support.processes import skillward
from tests.support.signing import make_root

ROOT = make_root().pem
STRICT = Policy(
    reviewers=2, unattended=False, inspected=True, sources=("a.example/*",), signed_by=(ROOT,), notify="HOOK"
)


@pytest.mark.parametrize("data", [b"", b" \r\n", "".encode("utf-8-sig"), "\n".encode("utf-16"), b"# reviewers = 2\n"])
def test_input_without_a_key_is_refused(data):
    with pytest.raises(UsageError, match="`reviewers = 1`"):
        read_policy(data, "-", Path())


def test_empty_input_changes_nothing_and_a_reset_says_what_it_gives_up(tmp_path):
    (file := tmp_path / "policy.toml").write_text("reviewers = 2")
    skillward("policy", file)
    skillward("policy", "-", stdin=subprocess.DEVNULL, code=2)
    file.write_text("reviewers = 1")
    assert "now needs 1 reviewer, and not 2." in skillward("policy", file).stderr


def test_each_key_that_is_loosened_gets_a_sentence_and_none_that_is_tightened():
    assert len(loosened(STRICT, Policy())) == len(Policy.__struct_fields__)
    assert loosened(Policy(), STRICT) == loosened(STRICT, STRICT) == []
    wider = Policy(sources=("a.example/*", "b.example/*"), signed_by=(ROOT, make_root("Other").pem))
    sources, roots = loosened(Policy(sources=STRICT.sources, signed_by=(ROOT,)), wider)
    assert sources.endswith(": b.example/*.")
    assert "Other" in roots
