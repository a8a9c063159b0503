"""`model-signing` against Skillward: each verifies what the other's side signed, and both refuse a change."""

import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.signatures import compare
from skillward.review.signatures import SIGNATURE_FILE
from tests.judges.python import isolated
from tests.support.processes import skillward
from tests.support.signing import AUTHORITY, make_root, sign_folder
from tests.support.skills import write_skill

ROOT = make_root()
ISSUING = ROOT.issue("Issuing", AUTHORITY)


@pytest.fixture
def model_signing(tmp_path):
    (tmp_path / "root.pem").write_text(ROOT.pem)
    return isolated("model-signing", "model_signing", tmp_path)


def test_what_model_signing_signs_is_valid_until_it_changes(model_signing, tmp_path):
    files = {"docs/я b.md": "é\r\n", "docs-b/a": b"\0\xff", "empty": "", ".gitattributes": "* -text\n"}
    folder, signer = write_skill(tmp_path, "demo", files), ISSUING.issue("Docs team", curve=ec.SECP384R1)
    words = ["sign", "certificate", folder, "--signature", folder / SIGNATURE_FILE, "--no-ignore-git-paths"]
    keys = {"private_key": signer.key_pem, "signing_certificate": signer.pem, "certificate_chain": ISSUING.pem}
    for option, text in keys.items():
        (tmp_path / option).write_text(text)
        words += [f"--{option}", tmp_path / option]
    subprocess.run([*model_signing, *words], check=True)
    check = ["check", folder, "--signed-by", tmp_path / "root.pem"]
    assert "is valid. Every file is as CN=Docs team signed it" in skillward(*check).stdout
    (folder / "empty").write_text("\n")
    assert "Changed: empty [signature-stale]" in skillward(*check, code=1).stdout


def test_the_two_differ_only_where_skillward_is_stricter(model_signing, tmp_path, capsys):
    skills, signer = tmp_path / "skills", ISSUING.issue()
    sign_folder(write_skill(skills, "repaired", description="Use when: asked"), signer)
    sign_folder(write_skill(skills, "grown"), signer).joinpath("run.sh").write_text("echo\n")
    sign_folder(write_skill(skills, "stranger"), make_root("Stranger").issue())
    sign_folder(write_skill(skills, "ignoring", {"notes.md": "Notes."}), signer, ignore=["notes.md"])
    old = make_root("Old root", days=(-20, 365))
    sign_folder(write_skill(skills, "expired"), old.issue(days=(-9, -1)))
    write_skill(skills, "plain")
    (tmp_path / "root.pem").write_text(ROOT.pem + old.pem)
    assert compare(skills, tmp_path / "root.pem") == 1  # It knows only the difference that real skills have shown.
    said = capsys.readouterr().out
    assert "expired: untrusted, not valid." in said
    assert "ignoring: stale, not valid." in said
    assert all(f"| {state} | {state} | 1 |" in said for state in ("valid", "stale", "untrusted", "unsigned"))
