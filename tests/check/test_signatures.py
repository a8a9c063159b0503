import json
import shutil
from pathlib import Path

import pytest

from skillward import Host
from skillward.review.signatures import SIGNATURE_FILE, signature_of
from tests.support.misbehaving import Misbehaving, RpcError
from tests.support.processes import SKILLWARD, skillward
from tests.support.publishing import commit
from tests.support.signing import make_root, sign_folder
from tests.support.skills import write_skill

ROOT = make_root()
TEAM = ROOT.issue("Docs team")
SIGNED_BY = ("--signed-by", "root.pem")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("root.pem").write_text(ROOT.pem)
    sign_folder(write_skill(tmp_path, "skills/good", {"docs/é.md": "Notes.\r\n"}), TEAM)
    sign_folder(write_skill(tmp_path, "skills/grown"), TEAM).joinpath("run.sh").write_text("echo\n")
    sign_folder(write_skill(tmp_path, "skills/other"), make_root("Stranger").issue())
    write_skill(tmp_path, "skills/plain")


def states(*arguments, code):
    found = json.loads(skillward("check", "--format", "json", *arguments, code=code).stdout)
    return {
        each["file"].split("/")[-2]: (each["rule"].removeprefix("signature-"), each["severity"])
        for each in found
        if each["rule"].startswith("signature-")
    }


@pytest.mark.parametrize("kind", ["folder", "git", "archive", "server"])
def test_with_roots_every_state_but_valid_is_an_error(kind, tmp_path):
    if kind == "git":
        commit(tmp_path / "skills")
    target = {
        "folder": ["skills"],
        "git": [f"git+{(tmp_path / 'skills').as_uri()}"],
        "archive": [shutil.make_archive("all", "zip", ".", "skills")],
        "server": ["--", *SKILLWARD, "serve", "skills"],
    }
    assert states(*SIGNED_BY, *target[kind], code=1) == {
        "good": ("valid", "note"),
        "grown": ("stale", "error"),
        "other": ("untrusted", "error"),
        "plain": ("missing", "error"),
    }


def test_without_roots_no_state_is_an_error():
    untrusted = ("untrusted", "note")
    assert states("skills", code=0) == {"good": untrusted, "grown": ("stale", "warning"), "other": untrusted}


def test_the_text_names_the_signer_and_the_files():
    Path("more.pem").write_text(make_root("More").pem)
    said = skillward("check", "skills/good", "--signed-by", "more.pem", *SIGNED_BY).stdout
    assert said.startswith(f"skills/good/{SIGNATURE_FILE}: note: the signature is valid. Every file is as CN=Docs team")
    assert "Not signed: run.sh [signature-stale]" in skillward("check", "skills/grown", *SIGNED_BY, code=1).stdout


def test_a_skill_that_an_index_alone_lists_is_unsigned():
    with Misbehaving(form="index") as server:
        server.add("demo")
        assert states(*SIGNED_BY, server.source().location, code=1) == {"demo": ("missing", "error")}


async def test_check_and_a_host_judge_a_repaired_skill_by_its_author_s_bytes(tmp_path):
    folder = sign_folder(write_skill(tmp_path, "repaired/demo", description="Use when: asked"), TEAM)
    assert states(*SIGNED_BY, "repaired", code=1) == {"demo": ("valid", "note")}
    async with Host(tmp_path / "host") as host:
        await host.add("docs", str(folder.parent))
        [skill] = await host.list()
    version = skill.standing.version
    assert version.traits.repaired
    assert signature_of(version, (folder / SIGNATURE_FILE).read_bytes(), [ROOT.pem]).state == "valid"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["skills", "--signed-by", "gone.pem"], "no file or folder 'gone.pem'"),
        (["skills", "--signed-by", "skills/good/SKILL.md"], "Expected trusted roots"),
        (["skills", "--signed-by", "skills"], "directory"),
        ([f"skills/good/{SIGNATURE_FILE}", *SIGNED_BY], "needs skills with their files"),
    ],
)
def test_roots_that_cannot_be_used_are_wrong_usage(arguments, words):
    assert words in skillward("check", *arguments, code=2).stderr


@pytest.mark.parametrize("written_with", [(), SIGNED_BY], ids=["without-roots", "with-roots"])
def test_no_baseline_hides_a_failure_of_signed_by(written_with):
    baseline = "--baseline", "known.json"
    skillward("check", "skills", *baseline, "--write-baseline", *written_with, code=int(bool(written_with)))
    Path("skills/good/docs/é.md").write_text("Tampered.")
    sign_folder(Path("skills/good"), make_root("Stranger").issue())
    assert states(*SIGNED_BY, *baseline, "skills", code=1) == {
        "good": ("untrusted", "error"),
        "grown": ("stale", "error"),
        "other": ("untrusted", "error"),
        "plain": ("missing", "error"),
    }


def test_only_an_option_and_no_file_of_settings_excuses_a_failure_of_signed_by():
    Path("skillward.toml").write_text('[check.rules]\nsignature-untrusted = "off"\n')
    assert states("skills/other", code=0) == {}
    assert states(*SIGNED_BY, "skills/other", code=1) == {"other": ("untrusted", "error")}
    assert states(*SIGNED_BY, "skills/plain", "--ignore", "signature-missing", code=0) == {}


def test_a_skill_too_broken_to_verify_fails_signed_by_although_its_fault_is_in_the_baseline():
    Path("skills/good/SKILL.md").write_text("No frontmatter.")
    baseline = "--baseline", "known.json"
    skillward("check", "skills/good", *baseline, "--write-baseline")
    assert states(*SIGNED_BY, *baseline, "skills/good", code=1) == {"good": ("missing", "error")}


def test_a_signature_that_a_server_does_not_deliver_fails_signed_by():
    def refuse(request, result):
        raise RpcError

    with Misbehaving() as server:
        server.add("demo", {SIGNATURE_FILE: "{}"})
        server.replies["resources/read"] = refuse
        said = skillward("check", server.source().location, *SIGNED_BY, code=1).stdout
    assert "1 skill cannot be used, so no signature was checked [signature-missing]" in said
