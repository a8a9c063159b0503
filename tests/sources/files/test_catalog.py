import os
import shutil

import pytest

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerUnreachable, SkillUnusable, UnknownSkill, UsageError
from skillward.limits import Limits
from skillward.sources.files import disk, tree
from skillward.sources.files.catalog import PublishedCatalog
from skillward.sources.files.dynamic import DynamicSkill
from tests.support.publishing import served
from tests.support.skills import skill_text, write_skill


async def opened(*sources, **options):
    catalog = PublishedCatalog(sources, **options)
    return catalog, (await catalog.view(ANYONE)).offers[0]


async def test_load_and_search_give_the_served_text(tmp_path):
    write_skill(tmp_path, "pdf", {"a b.md": ""}, description="a: b", body="Body\n")
    catalog, offer = await opened(tmp_path)
    activation = await catalog.load(offer, ANYONE)
    assert (activation.text, activation.files) == (skill_text("pdf", '"a: b"', "Body\n"), ("a b.md",))
    assert catalog.search_text(offer) == "Body\n"


@pytest.mark.parametrize("path", ["absent", "../pdf/SKILL.md", ".env", "/SKILL.md"])
async def test_only_listed_paths_are_read(tmp_path, path):
    catalog, offer = await opened(write_skill(tmp_path, "pdf", {".env": "A=1"}))
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, path, ANYONE)


async def test_an_edit_after_the_scan_fails_the_read_and_renews_the_entry(tmp_path):
    folder = write_skill(tmp_path, "pdf", {"a.md": "old"})
    catalog, offer = await opened(tmp_path)
    (folder / "a.md").write_text("new")
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, "a.md", ANYONE)
    assert (await served(catalog))["pdf"]["a.md"] == b"new"
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, "a.md", ANYONE)


@pytest.mark.parametrize("swap", ["file", "folder", "pipe"])
async def test_what_is_swapped_in_after_the_scan_neither_leaks_nor_blocks(tmp_path, swap):
    folder = write_skill(tmp_path, "root/pdf", {"r/a.md": "public"}) / "r"
    private = write_skill(tmp_path, "private", {"a.md": "secret"})
    catalog, offer = await opened(tmp_path / "root")
    (folder / "a.md").unlink()
    if swap == "file":
        (folder / "a.md").symlink_to(private / "a.md")
    elif swap == "folder":
        folder.rmdir()
        folder.symlink_to(private)
    else:
        os.mkfifo(folder / "a.md")
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, "r/a.md", ANYONE)
    assert await served(catalog) == {"pdf": {"SKILL.md": skill_text("pdf").encode()}}


async def test_the_cache_keeps_only_what_was_read_last(tmp_path):
    folder = write_skill(tmp_path, "pdf", {name: name * 10_000 for name in "abc"})
    catalog, offer = await opened(tmp_path, limits=Limits(body_cache_bytes=25_000))
    for name in "abac":
        await catalog.read(offer, name, ANYONE)
    shutil.rmtree(folder)
    assert await catalog.read(offer, "a", ANYONE) == b"a" * 10_000
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, "b", ANYONE)


async def test_a_full_cache_takes_in_a_file_in_demand_and_little_of_a_pass_over_all(tmp_path):
    names = [f"{number:02}" for number in range(20)]
    folder = write_skill(tmp_path, "pdf", {name: name * 5_000 for name in names})
    catalog, offer = await opened(tmp_path, limits=Limits(body_cache_bytes=105_000))
    for name in [*names, *["19"] * 8]:
        await catalog.read(offer, name, ANYONE)
    shutil.rmtree(folder)
    for name in ("05", "19"):
        assert await catalog.read(offer, name, ANYONE) == name.encode() * 5_000


async def test_refresh_reads_only_what_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "_CLOCK_TICK_NS", 0)
    write_skill(tmp_path, "same", {"a.md": "a"})
    folder = write_skill(tmp_path, "pdf", {"a.md": "a", "b.md": "b"})
    catalog = PublishedCatalog([tmp_path])
    view, reads, read = await catalog.view(ANYONE), [], tree.DiskTree.read
    monkeypatch.setattr(tree.DiskTree, "read", lambda *args: reads.append(args[1]) or read(*args))
    await catalog.refresh()
    assert await catalog.view(ANYONE) is view
    (folder / "b.md").write_text("longer")
    await catalog.refresh()
    assert [os.path.relpath(path, folder) for path in reads if ".git" not in path] == ["SKILL.md", "b.md"]


async def test_a_root_that_is_gone_is_unreachable_until_it_returns(tmp_path):
    folder = write_skill(tmp_path, "pdf")
    catalog, _ = await opened(folder)
    shutil.rmtree(folder)
    with pytest.raises(ServerUnreachable, match="is gone"):
        await catalog.refresh()
    assert await served(catalog) == {}
    write_skill(tmp_path, "pdf")
    await catalog.refresh()
    assert (list(await served(catalog)), catalog.findings) == (["pdf"], [])


async def test_each_finding_is_reported_once(tmp_path):
    write_skill(tmp_path, "pdf", description="a: b")
    reported = []
    catalog, _ = await opened(tmp_path, report=reported.append)
    write_skill(tmp_path, "bad", description="")
    await catalog.refresh()
    assert [finding.rule for finding in reported] == ["yaml-unquoted", "description-missing"]


async def test_an_unlisted_skill_is_served_but_not_listed(tmp_path):
    write_skill(tmp_path, "a/pdf")
    catalog, offer = await opened(tmp_path, unlisted=["a/pdf", "typo"])
    assert (offer.listed, list(await served(catalog))) == (False, ["a/pdf"])
    assert [(finding.rule, finding.file) for finding in catalog.findings] == [("unlisted-unknown", "typo")]


def test_replicas_share_a_secret_only_when_given_one(monkeypatch):
    monkeypatch.delenv("SKILLWARD_HANDLE_KEY", raising=False)
    assert PublishedCatalog([]).secret != PublishedCatalog([]).secret
    monkeypatch.setenv("SKILLWARD_HANDLE_KEY", "shared")
    assert PublishedCatalog([]).secret == PublishedCatalog([]).secret


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_dynamic_skill_is_made_for_each_read(is_async):
    files = {"SKILL.md": skill_text("daily"), "data": b"1"}

    async def later():
        return files

    catalog, offer = await opened(dynamic=[DynamicSkill("reports/daily", later if is_async else lambda: files)])
    assert (offer.entry.uri, offer.entry.resources) == ("skill://reports/daily/SKILL.md", "dynamic")
    files["data"] = "2"
    assert await catalog.read(offer, "data", ANYONE) == b"2"
    assert (await catalog.load(offer, ANYONE)).files == ("data",)
    files["SKILL.md"] = skill_text("daily", "Changed.")
    with pytest.raises(UnknownSkill):
        await catalog.read(offer, "SKILL.md", ANYONE)
    assert (await catalog.view(ANYONE)).offers[0].entry.description == "Changed."
    del files["SKILL.md"]
    with pytest.raises(SkillUnusable):
        await catalog.read(offer, "data", ANYONE)


@pytest.mark.parametrize(
    "files",
    [lambda: 1 / 0, dict, lambda: {"SKILL.md": skill_text("other")}, lambda: {"SKILL.md": skill_text("bad"), "..": ""}],
)
async def test_a_failing_dynamic_skill_costs_no_other(tmp_path, files):
    catalog, _ = await opened(write_skill(tmp_path, "pdf"), dynamic=[DynamicSkill("bad", files)])
    assert list(await served(catalog)) == ["pdf"]
    assert [finding.rule for finding in catalog.findings] == ["dynamic-failed"]


@pytest.mark.parametrize("paths", [["Bad"], ["A/b"], ["a/../b"], ["a", "a"], ["a", "a/b"]])
def test_dynamic_paths_are_legal_and_apart(paths):
    with pytest.raises(UsageError):
        PublishedCatalog([], dynamic=[DynamicSkill(path, dict) for path in paths])
