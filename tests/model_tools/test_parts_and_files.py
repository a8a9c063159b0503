import json
import re

import pytest
from hypothesis import given, strategies as st

from skillward.limits import LIMITS
from skillward.model_tools.files import Binary, Image, content_of, folded, folder_listing, no_such_file
from skillward.model_tools.parts import first_part, part_of, weight
from skillward.model_tools.results import for_client
from tests.support.memory_catalog import MemoryCatalog
from tests.support.skills import skill_text

PNG = b"\x89PNG\r\n\x1a\n...."
ENTRY = MemoryCatalog().put("s", {"references/forms.md": "", "references/deep/api.md": "", "LICENSE.txt": ""}).entry


@given(st.lists(st.sampled_from(["a", "字", "🙂", "\n", '"', "\x01", "<untrusted"])).map("".join), st.integers(6, 40))
def test_parts_join_up_and_none_is_too_heavy(text, size):
    parts = [part_of(text, number + 1, size).text for number in range(part_of(text, 1, size).total)]
    assert "".join(parts) == text
    assert all(len(json.dumps(part, ensure_ascii=False).encode()) - 2 <= weight(part) <= size for part in parts)


def test_a_part_ends_with_a_line():
    assert part_of("ten chars\n" * 30, 1, 105).text == "ten chars\n" * 9


def test_a_skill_without_a_body_keeps_its_description():
    assert "All of it." in first_part(skill_text("s", description="All of it.", body=""), 1000).text


@pytest.mark.parametrize(
    ("path", "data", "expected"),
    [
        ("a.bin", "\ufeffя\r\n".encode(), "\ufeffя\r\n"),
        ("a.pdf", b"%PDF-1.4\n1 0 obj\n", Binary(17, "application/pdf")),
        ("a.ttf", b"\0\1\0\0", Binary(4, "font/ttf")),
        ("a.jpg", PNG, Image(PNG, "image/png")),
        ("a.png", PNG * 2, Binary(24, "image/png")),
        ("a.png", b"\xff", Binary(1, "image/png")),
    ],
)
def test_the_bytes_decide_what_a_file_is(path, data, expected):
    assert content_of(path, data, 20) == expected


@given(st.sets(st.tuples(st.lists(st.sampled_from("ab"), max_size=4).map(tuple), st.integers(0, 99)), max_size=60))
def test_a_folded_list_is_short_and_counts_every_file(files):
    paths = sorted("/".join([*folders, f"{number:080}.md"]) for folders, number in files)
    lines = folded(paths)
    assert weight("\n".join(lines)) <= LIMITS.file_list_bytes
    assert sum(int(found[1]) if (found := re.search(r"\((\d+) files", line)) else 1 for line in lines) == len(paths)


def test_only_the_fullest_folder_is_folded():
    paths = ["forms.md", "scripts/a.py", "scripts/b.py", *(f"assets/fonts/font-{n}.ttf" for n in range(90))]
    assert folded(paths) == [*paths[:3], "assets/fonts/ (90 files; read this path to list them)"]


def test_a_folder_lists_the_files_below_it():
    assert folder_listing(ENTRY, "./references/") == "references/forms.md\nreferences/deep/api.md"
    assert len(folder_listing(ENTRY, "./").splitlines()) == 4
    assert [folder_listing(ENTRY, path) for path in ("", "/", "..", "ref")] == [None] * 4


@pytest.mark.parametrize("path", ["FORMS.md", "References/Forms.md", "reference/form.md", "/tmp/s/forms.md"])
def test_a_near_miss_names_the_file(path):
    assert no_such_file(ENTRY, path).endswith("Did you mean 'references/forms.md'?")


def test_a_far_miss_tells_how_to_list_the_files():
    assert no_such_file(ENTRY, "zebra").endswith("Read ./ to list its files.")


@pytest.mark.parametrize("text", ['{"a":1}', "Radar."])
def test_structured_content_hides_no_picture(text):
    content = [{"type": "text", "text": text}, {"type": "image", "data": "", "mimeType": "image/png"}]
    result = for_client({"content": content, "structuredContent": {"a": 1}, "_meta": {}})
    assert list(result) == ["content"]
    assert result["content"][:2] == content
    assert [block.get("text") for block in result["content"]].count('{"a":1}') == 1
