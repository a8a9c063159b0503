import pytest

from skillward.errors import UnknownSkill
from tests.sources.listings import files_in, local, uri
from tests.support.publishing import commit, publish
from tests.support.skills import skill_text, write_skill

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"


@pytest.mark.parametrize("kind", ["folder", "git"])
@pytest.mark.parametrize("name", ["assets/template.docx", "SKILL.md"])
async def test_a_skill_with_a_pointer_is_unusable_with_the_cause(tmp_path, kind, name):
    write_skill(tmp_path, "good")
    write_skill(tmp_path, "team/forms", {name: POINTER})
    (tmp_path / "mirror").symlink_to("team")
    if kind == "git":
        commit(tmp_path)
    source = f"git+file://{tmp_path}" if kind == "git" else tmp_path
    skills, rules = await publish(source)
    assert (list(skills), rules) == (["good"], ["lfs-pointer"])
    listing = await local(source).listing()
    [(key, (rule, cause))] = listing.unusable.items()
    assert (key, rule, list(listing.places)) == (uri("team/forms"), "lfs-pointer", [uri("good")])
    assert cause.startswith(f"{name} is a git LFS pointer")
    with pytest.raises(UnknownSkill) as caught:
        await local(source).get(key)
    assert (caught.value.rule, caught.value.detail) == (rule, cause)


async def test_the_skill_has_the_same_uri_once_the_real_file_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr("skillward.sources.files.disk._CLOCK_TICK_NS", 0)
    folder = write_skill(tmp_path, "old", {"SKILL.md": skill_text("forms"), "a.docx": POINTER.replace("\n", "\r\n")})
    upstream = local(tmp_path)
    assert list((await upstream.listing()).unusable) == [uri("forms")]
    (folder / "notes.md").touch()
    assert list((await upstream.listing()).unusable) == [uri("forms")]
    (folder / "a.docx").write_bytes(b"PK")
    listing = await upstream.listing()
    assert (listing.unusable, list(listing.places)) == ({}, [uri("forms")])


@pytest.mark.parametrize("text", [f"```\n{POINTER}```\n", f"{POINTER}\nThat is a pointer.\n", POINTER.split("oid")[0]])
async def test_a_document_that_quotes_a_pointer_is_served(tmp_path, text):
    write_skill(tmp_path, "pdf", {"a.md": text})
    assert files_in(await local(tmp_path).listing()) == {"pdf/a.md"}
