import pytest
from hypothesis import given, strategies as st

from skillward.skill.links import Link, links, mentions


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("[a](./x/../a.md#top) ![b](b.png 'title')", ["a.md", "b.png"]),
        ("[a](<setup guide.md>) [b](a%20b.md) [c](f(1).md)", ["setup guide.md", "a b.md", "f(1).md"]),
        ("[a]: ref.md\r\n[^note]: word\r\n", ["ref.md"]),
        ("[a](../up.md) [b](/etc/x)", ["../up.md", "/etc/x"]),
        ("[a](https://example.com/a) [b](#top) [c](mailto:a) [d](//h/a)", []),
        ("`[a](a.md)`\n````\n```\n[b](b.md)\n````\r\n[c](c.md)", ["c.md"]),
    ],
)
def test_relative_links_outside_code_are_found(text, paths):
    assert [link.path for link in links(text)] == paths


def test_a_link_has_its_place():
    assert list(links("one\n`x` [a](a.md)")) == [Link("a.md", 2, 9)]


def test_paths_in_the_usual_folders_are_mentions():
    text = "Run `./scripts/go.py`, then read references/a.md. Not https://h/assets/x.png or my/scripts/y.py."
    assert list(mentions(text)) == ["scripts/go.py", "references/a.md"]


@given(st.lists(st.sampled_from([*"[]()<>`\n :#a", "](", "[a](b)", "```"])).map("".join))
def test_every_link_points_into_its_line(text):
    lines = text.split("\n")
    assert all(link.path and link.column <= len(lines[link.line - 1]) for link in links(text))
