import json
import os

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)
from hypothesis import given, settings, strategies as st

from skillward.limits import Limits
from skillward.sources.files import walk
from tests.support.publishing import commit, git, publish
from tests.support.skills import scan_folder, skill_text, write_skill

ED, EC = ed25519.Ed25519PrivateKey.generate(), ec.generate_private_key(ec.SECP256R1())
PEM = ED.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
LOCKED = EC.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, BestAvailableEncryption(b"word"))
SECRETS = {
    **dict.fromkeys([".env", ".ENV.local", "sub/prod.env", "id_rsa", ".aws/credentials", "a.p12", "tls.key"], "x"),
    "notes.txt": PEM,
    "account.json": json.dumps({"private_key": PEM}),
    "key.example": PEM,
    "deploy": ED.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
    "locked.md": b"The key:\n" + LOCKED,
    "key.der": EC.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
}
for codec in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
    SECRETS[f"{codec}.txt"] = PEM.encode(codec)
    SECRETS[f"{codec}-bom.txt"] = f"\ufeff{PEM}".replace("\n", "\r\n").encode(codec)
    SECRETS[f"{codec}-cut.txt"] = f"\ufeff{PEM[:40]}".encode(codec)
    SECRETS[f"{codec}.json"] = f'{{"ключ": {json.dumps(PEM)}}}'.encode(codec)


async def paths_and_rules(*sources):
    skills, rules = await publish(*sources)
    return {f"{id_}/{path}" for id_, files in skills.items() for path in files} - {"pdf/SKILL.md"}, rules


@pytest.mark.parametrize("name", SECRETS)
async def test_a_secret_is_left_out_directly_and_through_a_symlink(tmp_path, name):
    folder = write_skill(tmp_path, "pdf", {name: SECRETS[name]})
    assert await paths_and_rules(tmp_path) == (set(), ["secret-file"])
    (folder / "innocent.md").symlink_to(name)
    paths, rules = await paths_and_rules(tmp_path)
    assert (paths, len(rules)) == (set(), 2)


async def test_examples_and_placeholders_are_no_secrets(tmp_path):
    header = PEM.splitlines()[0]
    files = dict.fromkeys([".env.example", "sample.env", "id_rsa.pub", "environment.md"], "x")
    files |= {"a.md": f"Like:\n{header}\nMIIEvQIBADANBg...\n", "b.md": f"Like:\n{header}\n{'X' * 64}\n", "s.key": "PK"}
    files |= {"wide.md": files["b.md"].encode("utf-16")}
    write_skill(tmp_path, "pdf", files)
    assert await paths_and_rules(tmp_path) == ({f"pdf/{name}" for name in files}, [])


async def test_a_skill_file_with_a_private_key_costs_its_skill(tmp_path):
    write_skill(tmp_path, "pdf", body=PEM)
    assert await publish(tmp_path) == ({}, ["secret-file"])


async def test_a_repositorys_history_is_left_out(tmp_path):
    folder = write_skill(tmp_path, "pdf")
    commit(folder)
    (folder / "config").symlink_to(".git/config")
    assert await paths_and_rules(folder) == (set(), ["symlink-outside", "version-control"])


async def test_ignored_files_are_left_out_unless_tracked(tmp_path):
    folder = write_skill(tmp_path, "pdf", {"kept.log": "", "out/kept": ""})
    commit(tmp_path)
    write_skill(tmp_path, "pdf", {"new.log": "", "out/new": "", "mine": ""})
    (tmp_path / ".gitignore").write_text("\ufeff*.log\r\nout/\r\n")
    (tmp_path / ".git/info/exclude").write_text("mine\n")
    (folder / "link").symlink_to("out/new")
    assert await paths_and_rules(tmp_path) == (
        {"pdf/kept.log", "pdf/out/kept"},
        ["git-ignored"] * 3 + ["symlink-outside"],
    )


async def test_a_folder_that_git_ignores_is_served_when_it_is_named(tmp_path):
    (tmp_path / ".gitignore").write_text(".venv\n")
    commit(tmp_path)
    write_skill(tmp_path, ".venv/skills/pdf")
    assert await publish(tmp_path) == ({}, ["git-ignored"])
    assert list((await publish(tmp_path / ".venv/skills"))[0]) == ["pdf"]


GLOBS = st.lists(st.sampled_from(["a", "b", "*", "**", "*.log", "[ab]"]), min_size=1, max_size=3).map("/".join)
LINES = st.tuples(st.sampled_from(["", "/", "!", "!/"]), GLOBS, st.sampled_from(["", "/", " "])).map("".join)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    names = [f"{folder}{name}" for folder in ("", "a/", "b/", "a/a/", "a/b/", "b/a/b/") for name in ("f", "x.log")]
    folder = write_skill(tmp_path_factory.mktemp("ignoring"), "pdf", dict.fromkeys(names, ""))
    git(folder, "init")
    git(folder, "add", "SKILL.md")
    return folder


@settings(max_examples=200)
@given(outer=st.lists(LINES, max_size=4), inner=st.lists(LINES, max_size=2))
def test_ignore_rules_mean_what_they_mean_to_git(repository, outer, inner):
    (repository / ".gitignore").write_text("\n".join(outer))
    (repository / "a/.gitignore").write_text("\n".join(inner))
    expected = git(repository, "ls-files", "--cached", "--others", "--exclude-standard").split()
    assert sorted(file.path for file in scan_folder(repository).skills[0].files) == sorted(expected)


async def test_symlinks_are_followed_inside_the_served_roots_only(tmp_path):
    write_skill(tmp_path, "store/pdf")
    (tmp_path / "root/doc").mkdir(parents=True)
    (tmp_path / "store/doc.md").write_text(skill_text("doc"))
    (tmp_path / "root/doc/SKILL.md").symlink_to("../../store/doc.md")
    (tmp_path / "root/linked").symlink_to("../store")
    assert await publish(tmp_path / "root") == ({}, ["symlink-outside"] * 2)
    assert list((await publish(tmp_path / "root", tmp_path / "store"))[0]) == ["doc", "linked/pdf", "pdf"]


async def test_a_folder_whose_name_starts_with_the_roots_is_outside(tmp_path):
    write_skill(tmp_path, "root-private/other")
    (write_skill(tmp_path, "root/pdf") / "link").symlink_to(tmp_path / "root-private/other/SKILL.md")
    assert await paths_and_rules(tmp_path / "root") == (set(), ["symlink-outside"])


async def test_loops_broken_links_and_pipes_cost_only_themselves(tmp_path):
    folder = write_skill(tmp_path, "pdf")
    os.mkfifo(folder / "pipe")
    for name, target in {"up": "..", "self": "self", "gone": "absent", "to-pipe": "pipe"}.items():
        (folder / name).symlink_to(target)
    assert await paths_and_rules(tmp_path) == (set(), ["special-file", *["symlink-broken"] * 3, "symlink-loop"])


async def test_links_that_unfold_without_end_are_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(walk, "LIMITS", Limits(linked_entries=200))
    write_skill(tmp_path, "pdf")
    for level in range(30):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(f"../{level + 1}")
    skills, rules = await publish(tmp_path)
    assert list(skills) == ["pdf"]
    assert "symlink-loop" in rules
