import json

import pytest

from skillward.skill.entry import digest_of
from skillward.skill.frontmatter import split
from tests.sources.listings import local, uri
from tests.support.publishing import commit
from tests.support.skills import write_skill


@pytest.mark.parametrize("kind", ["folder", "git"])
async def test_a_change_of_mode_alone_shows_in_a_rescan(tmp_path, kind):
    folder = write_skill(tmp_path, "pdf", {"scripts/run": "true"})
    first = commit(tmp_path)
    upstream = local(f"git+{tmp_path}" if kind == "git" else tmp_path)
    before = (await upstream.listing()).places[uri("pdf")]
    (folder / "scripts/run").chmod(0o755)
    second = commit(tmp_path)
    after = (await upstream.listing()).places[uri("pdf")]
    assert (before.executable, after.executable) == ((), ("scripts/run",))
    assert (before.origin, after.origin) == ((first, second) if kind == "git" else (None, None))


@pytest.mark.parametrize(
    ("extra", "repaired", "has_head"),
    [
        ("", False, False),
        ("allowed-tools:\r\n  - Read\r\nmetadata:\n  version: 1.10\n", True, True),
        (f"compatibility: {'long ' * 200}\n", True, True),
        ("allowed-tools: [Read]\nlicense: See: the file\n", True, False),
    ],
)
async def test_the_author_s_head_is_kept_where_clients_need_no_repair(tmp_path, extra, repaired, has_head):
    folder = write_skill(tmp_path, "pdf", extra=extra, body="One\n---\nTwo\n")
    upstream = local(tmp_path)
    place = (await upstream.listing()).places[uri("pdf")]
    assert (place.repaired, place.author_head is not None) == (repaired, has_head)
    assert place.author_digest == (digest_of((folder / "SKILL.md").read_bytes()) if repaired else None)
    if has_head:
        body = split((await upstream.read(uri("pdf"))).decode()).body
        assert (place.author_head + body).encode() == (folder / "SKILL.md").read_bytes()


def write_marketplace(root, content):
    (root / ".claude-plugin").mkdir(exist_ok=True)
    (root / ".claude-plugin/marketplace.json").write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("kind", ["folder", "git"])
async def test_a_marketplace_s_plugins_group_the_skills_and_change_no_entry(tmp_path, kind):
    expected = {"skills/pdf": "docs", "skills/loose": None, "plugins/crm/skills/deals": "crm", "shared/tone": "crm"}
    for path in expected:
        write_skill(tmp_path, path)
    (tmp_path / "plugins/crm/skills/tone").symlink_to("../../../shared/tone")
    commit(tmp_path)
    upstream = local(f"git+{tmp_path}" if kind == "git" else tmp_path)
    before = await upstream.listing()
    plugins = [{"name": "docs", "source": "./", "skills": ["./skills/pdf"]}, {"name": "crm", "source": "./plugins/crm"}]
    write_marketplace(tmp_path, {"plugins": plugins})
    commit(tmp_path)
    after = await upstream.listing()
    assert {place.folder: place.plugin for place in after.places.values()} == expected
    assert (after.items, after.notes) == (before.items, ())


async def test_a_plugin_root_goes_before_each_source(tmp_path):
    write_skill(tmp_path, "plugins/crm/skills/deals")
    write_marketplace(
        tmp_path, {"metadata": {"pluginRoot": "./plugins"}, "plugins": [{"name": "crm", "source": "crm"}]}
    )
    assert [place.plugin for place in (await local(tmp_path).listing()).places.values()] == ["crm"]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("{", "it is ignored"),
        ({"plugins": {}}, "it is ignored"),
        ({"plugins": [7]}, "plugin 1 is ignored"),
        ({"plugins": [{"name": "a\nb"}]}, "plugin 1 is ignored"),
        ({"plugins": [{"name": "a", "source": "../outside"}]}, "outside the source"),
        ({"plugins": [{"name": "a", "skills": ["/skills"]}]}, "outside the source"),
        ({"plugins": [{"name": "a", "source": {"source": "npm", "package": "a"}}]}, "no repository"),
        ({"plugins": [{"name": "a", "source": {"source": "url", "url": "file:///srv/a"}}]}, "no repository"),
        (
            {"plugins": [{"name": "a", "source": {"source": "git-subdir", "url": "o/r", "path": "p", "ref": "v1"}}]},
            "add it as 'git+https://github.com/o/r@v1#subdirectory=p'",
        ),
    ],
)
async def test_what_a_marketplace_cannot_give_is_a_note_and_costs_no_skill(tmp_path, content, note):
    write_skill(tmp_path, "outside/secret")
    write_skill(tmp_path, "source/skills/pdf")
    write_marketplace(tmp_path / "source", content)
    listing = await local(tmp_path / "source").listing()
    assert [(place.folder, place.plugin) for place in listing.places.values()] == [("skills/pdf", None)]
    assert [note in each for each in listing.notes] == [True]


async def test_a_marketplace_behind_a_symlink_that_leaves_the_source_is_not_read(tmp_path):
    write_skill(tmp_path, "source/skills/pdf")
    write_marketplace(tmp_path, {"plugins": [{"name": "private"}]})
    (tmp_path / "source/.claude-plugin").symlink_to("../.claude-plugin")
    assert (await local(tmp_path / "source").listing()).places[uri("skills/pdf")].plugin is None
