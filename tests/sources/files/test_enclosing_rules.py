"""The ignore rules of the repository around a served folder."""

import pytest
from hypothesis import given, settings, strategies as st

from skillward.catalog.catalog import ANYONE
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.single_skill_scan import scan_single_skill
from tests.sources.files.test_leaks import LINES, PEM
from tests.sources.listings import files_in, local, uri
from tests.support.publishing import commit, git, view_when
from tests.support.skills import scan_folder, write_skill

RULE_FILES = ["repo/.gitignore", "repo/team/.gitignore", "repo/.git/info/exclude", "user/.config/git/ignore"]


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    (tmp_path / "user/.config/git").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


@pytest.fixture
def skills(tmp_path):
    write_skill(tmp_path, "repo/team/skills/pdf", {"tracked.json": ""})
    commit(tmp_path / "repo")
    return write_skill(tmp_path, "repo/team/skills/pdf", {"credentials.json": ""}).parent


async def assert_only_the_tracked_file(skills):
    listing = await local(skills).listing()
    assert (files_in(listing), listing.places[uri("pdf")].left_out) == ({"pdf/tracked.json"}, ("credentials.json",))
    assert scan_single_skill(str(skills), uri("pdf"))
    assert await local(skills).get(uri("pdf")) == listing.items[0]


@pytest.mark.parametrize("rules", RULE_FILES)
async def test_enclosing_rules_count_except_for_tracked_files(tmp_path, skills, rules):
    (tmp_path / rules).write_text("*.json\n")
    await assert_only_the_tracked_file(skills)


async def test_a_configured_excludes_file_counts(user, skills):
    (user / ".gitconfig").write_text("[core]\n  excludesFile = ~/mine\n")
    (user / "mine").write_text("*.json\n")
    await assert_only_the_tracked_file(skills)


async def test_a_linked_worktree_has_the_excludes_of_its_repository(tmp_path, skills):
    git(skills, "worktree", "add", tmp_path / "linked")
    (tmp_path / "repo/.git/info/exclude").write_text("/team/skills/*/*.json\n")
    await assert_only_the_tracked_file(write_skill(tmp_path, "linked/team/skills/pdf", {"credentials.json": ""}).parent)


async def test_a_submodule_has_its_own_rules_and_not_those_around_it(tmp_path, skills):
    outer = tmp_path / "outer"
    git(tmp_path, "init", outer)
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "repo", "sub")
    (outer / ".gitignore").write_text("team/\n")
    (outer / ".git/modules/sub/info/exclude").write_text("*.json\n")
    await assert_only_the_tracked_file(write_skill(outer, "sub/team/skills/pdf", {"credentials.json": ""}).parent)


@pytest.mark.parametrize("ignored", ["team/", "skills", "*"])
async def test_no_enclosing_rule_counts_in_a_folder_that_is_itself_ignored(tmp_path, skills, ignored):
    (tmp_path / "repo/.gitignore").write_text(f"*.json\n{ignored}\n")
    assert files_in(await local(skills).listing()) == {"pdf/tracked.json", "pdf/credentials.json"}
    (skills / ".gitignore").write_text("*.json\n")
    await assert_only_the_tracked_file(skills)


async def test_rules_above_the_repository_do_not_count(tmp_path, skills):
    (tmp_path / ".gitignore").write_text("*.json\n")
    assert "pdf/credentials.json" in files_in(await local(skills).listing())


@pytest.mark.parametrize("rules", RULE_FILES)
async def test_a_running_catalog_follows_enclosing_rules_and_the_index(tmp_path, skills, rules):
    def has_it(view):
        return "credentials.json" in view.by_id["pdf"].entry.by_path()

    catalog = PublishedCatalog([skills])
    async with catalog.running():
        assert has_it(await catalog.view(ANYONE))
        (tmp_path / rules).write_text("*.json\n")
        await view_when(catalog, lambda view: not has_it(view))
        git(skills, "add", "--force", "pdf/credentials.json")
        await view_when(catalog, has_it)


async def test_a_place_names_what_is_ignored_or_secret(tmp_path, skills):
    (tmp_path / "repo/.gitignore").write_text("credentials.json\nout/\n.DS_Store\n")
    write_skill(skills, "pdf", {"out/a": "", ".env": "", ".DS_Store": ""})
    write_skill(skills, "pdf/inner", {".ssh/a": "", "key.txt": PEM.encode("utf-16")})
    (skills / "pdf/link").symlink_to("credentials.json")
    upstream = local(skills)
    places = (await upstream.listing()).places
    assert set(places[uri("pdf/inner")].left_out) == {".ssh", "key.txt"}
    assert set(places[uri("pdf")].left_out) == {
        "credentials.json",
        "out",
        ".env",
        "link",
        "inner/.ssh",
        "inner/key.txt",
    }
    (skills / "pdf/.env").unlink()
    assert ".env" not in (await upstream.listing()).places[uri("pdf")].left_out


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("enclosing")
    write_skill(root, "a/b", dict.fromkeys(["f", "x.log", "a/f", "a/x.log", "b/a/f"], ""))
    git(root, "init")
    git(root, "add", "a/b/SKILL.md", "a/b/a/x.log")
    (root / "a/b/probe").touch()
    return root


@settings(max_examples=60)
@given(rules=st.lists(st.lists(LINES, max_size=3), min_size=3, max_size=3))
def test_enclosing_rules_mean_what_they_mean_to_git(repository, rules):
    for name, lines in zip((".git/info/exclude", ".gitignore", "a/.gitignore"), rules, strict=True):
        (repository / name).write_text("\n".join(lines))
    folder = repository / "a/b"
    # A folder's own rules outrank all others, so git hides the probe only if it ignores the folder itself.
    (folder / ".gitignore").write_text("!probe\n")
    options = ["--exclude-standard"] if "probe" in git(folder, "ls-files", "--others", "--exclude-standard") else []
    expected = git(folder, "ls-files", "--cached", "--others", *options).split()
    assert sorted(file.path for file in scan_folder(folder).skills[0].files) == sorted(expected)
