from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from pydantic import AnyUrl

from tests.support.publishing import publish
from tests.support.skills import scan_folder, skill_text, write_skill


def write_named(root, path, name):
    return write_skill(root, path, {"SKILL.md": skill_text(name, body=ascii(path))})


def mend_on_disk(root):
    scan = scan_folder(root)
    for skill, data in [(skill, scan.read(skill)) for skill in scan.skills if skill.files[0].patch]:
        Path(skill.files[0].location).write_bytes(data)
    for skill in reversed(scan.skills):
        folder = root / skill.folder
        (folder / skill.skill_file).rename(folder / "SKILL.md")
        if tail := scan.moves.get(skill.folder):
            aside = folder.rename(root / "aside")
            (folder.parent / tail).parent.mkdir(exist_ok=True)
            aside.rename(folder.parent / tail)


async def test_a_folder_that_differs_from_the_name_changes_no_byte(tmp_path):
    data = (write_named(tmp_path, "acme/old", "pdf") / "SKILL.md").read_bytes()
    assert await publish(tmp_path) == ({"acme/pdf": {"SKILL.md": data}}, ["name-folder-mismatch"])
    assert await publish(tmp_path, strict=True) == ({}, ["name-folder-mismatch"])


async def test_a_source_may_be_one_skills_folder(tmp_path):
    folder = write_named(tmp_path, "checkout", "pdf")
    write_skill(folder, "parts/forms")
    assert list((await publish(folder, strict=True))[0]) == ["pdf", "pdf/parts/forms"]


async def test_a_repaired_name_never_displaces_a_right_one(tmp_path):
    write_named(tmp_path, "a_b", "A B")
    write_skill(tmp_path, "a-b")
    skills, rules = await publish(tmp_path)
    assert list(skills) == ["a-b", "a_b/a-b"]
    assert skills["a-b"]["SKILL.md"] == skill_text("a-b").encode()
    assert "name-collision" in rules


async def test_a_later_source_moves_no_skill_of_an_earlier_one(tmp_path):
    for path in ("one/pdf", "one/acme", "two/pdf", "two/acme/refunds", "two/own"):
        write_skill(tmp_path, path, body=path)
    skills, rules = await publish(tmp_path / "one", tmp_path / "two", tmp_path / "one")
    assert list(skills) == ["acme", "own", "pdf", "two/acme/refunds", "two/pdf"]
    assert skills["pdf"]["SKILL.md"].endswith(b"one/pdf")
    assert rules == ["uri-collision"] * 2


@pytest.mark.parametrize("folder", ["My Skills", "Acme", "a@b:80", "index.json", "справка", "[x]", ".claude", "100%"])
async def test_the_first_segment_survives_a_url_parser(tmp_path, folder):
    write_skill(tmp_path, f"{folder}/Sub Folder/pdf")
    [path] = (await publish(tmp_path))[0]
    first, rest = path.split("/", 1)
    assert AnyUrl(f"skill://{path}").host == first.lower() == first != "index.json"
    assert rest == "Sub%20Folder/pdf"


async def test_an_outer_skill_lists_a_nested_one_as_repaired(tmp_path):
    write_skill(tmp_path, "outer")
    write_skill(tmp_path, "outer/inner", {"a.md": "a"}, description="Use when: asked")
    skills, _ = await publish(tmp_path)
    assert set(skills["outer"]) == {"SKILL.md", "inner/SKILL.md", "inner/a.md"}
    assert skills["outer"]["inner/SKILL.md"] == skills["outer/inner"]["SKILL.md"]


async def test_a_nested_skill_that_moves_also_stays_where_the_outer_one_points(tmp_path):
    write_skill(tmp_path, "outer")
    write_named(tmp_path, "outer/template", "inner")
    skills, _ = await publish(tmp_path)
    assert list(skills) == ["outer", "outer/inner"]
    assert set(skills["outer"]) == {"SKILL.md", "template/SKILL.md", "inner/SKILL.md"}


async def test_a_bad_outer_skill_does_not_cost_the_nested_one(tmp_path):
    write_skill(tmp_path, "outer", description="")
    write_skill(tmp_path, "outer/inner")
    assert list((await publish(tmp_path))[0]) == ["outer/inner"]


PATHS = st.lists(st.sampled_from(["a", "b", "A", "a-2", "b_"]), min_size=1, max_size=3).map("/".join)


@given(layout=st.dictionaries(PATHS, st.sampled_from(["a", "b", "a-2", "A", "B!", ""]), max_size=6))
async def test_every_skill_gets_a_uri_of_its_own_and_keeps_it_once_mended(tmp_path_factory, layout):
    root = tmp_path_factory.mktemp("skills")
    for path, name in layout.items():
        write_named(root, path, name)
    before, _ = await publish(root)
    assert len(before) == len(layout)
    for outer in before:
        for inner in before:
            if inner.startswith(f"{outer}/"):
                assert f"{inner[len(outer) + 1 :]}/SKILL.md" in before[outer]
    mend_on_disk(root)
    after, _ = await publish(root, strict=True)
    assert {id_: files["SKILL.md"] for id_, files in after.items()} == {
        id_: files["SKILL.md"] for id_, files in before.items()
    }
    assert not (scan := scan_folder(root)).moves
    assert all(skill.skill_file == "SKILL.md" and not skill.files[0].patch for skill in scan.skills)
