import json
import os
import shutil

import pytest

from skillward import ApprovalNeeded, GrantNeeded, SkillUnusable, UsageError, VerificationFailed
from skillward.install.vendor import vendor
from skillward.install.vendor_paths import InTheWay
from tests.support.hosts import ID, NOTES, approved
from tests.support.skills import skill_text


@pytest.fixture
def to(tmp_path):
    return tmp_path / "vendor"


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def outcomes(host, to, *ids):
    return [one.outcome for one in await vendor(host, ids or [ID], to)]


async def new_version(host, server):
    server.add("refunds", {"new.md": "New.\n"})
    await approved(host)


async def test_a_copy_is_exact_recorded_and_serves_as_the_same_skill(host, server, to):
    files = {"logo.png": b"\x89PNG\xff", "справка 100%.md": "a\r\nb", "empty": "", "scripts/run": "#!/bin/sh\n"}
    server.add("acme/refunds", files)
    skill = await approved(host, "docs:acme/refunds", grants=["exec"])
    assert await outcomes(host, to, skill.id) == ["copied"]
    assert tree(to / "docs/acme/refunds") == server._files("acme/refunds")
    assert json.loads((to / "docs/acme/refunds.origin.json").read_text())["fingerprint"] == skill.fingerprint
    assert {r["detail"]["path"] for r in host.audit() if r["outcome"] == "delivered"} == {"SKILL.md", *files}
    await host.add("ours", to)
    (ours,) = await host.list("ours")
    assert {p: f.digest for p, f in ours.entry.by_path().items()} == {
        p: f.digest for p, f in skill.entry.by_path().items()
    }


async def test_only_a_newly_approved_version_updates_the_copy(host, server, to):
    await approved(host)
    assert [*await outcomes(host, to), *await outcomes(host, to)] == ["copied", "unchanged"]
    before = tree(to)
    server.add("refunds", {"new.md": "New.\n"})
    with pytest.raises(ApprovalNeeded):
        await vendor(host, [ID], to)
    assert tree(to) == before
    await approved(host)
    assert await outcomes(host, to) == ["updated"]
    assert set(tree(to)) == {"docs/refunds.origin.json", "docs/refunds/SKILL.md", "docs/refunds/new.md"}


EDITS = {
    r"SKILL.md \(edited": lambda copy: (copy / "SKILL.md").write_text("Ours."),
    r"ours.md \(added": lambda copy: (copy / "ours.md").write_text("Ours."),
    r"notes.md \(deleted": lambda copy: (copy / "references/notes.md").unlink(),
    r"link \(added": lambda copy: (copy / "link").symlink_to("references"),
    r"SKILL.md \(deleted": shutil.rmtree,
    r"SKILL.md \(added": lambda copy: copy.with_suffix(".origin.json").unlink(),
    "cannot be read": lambda copy: copy.with_suffix(".origin.json").write_text("<<<<<<< HEAD"),
}


@pytest.mark.parametrize("message", EDITS)
async def test_a_local_change_is_never_overwritten(host, server, to, message):
    await approved(host)
    await vendor(host, [ID], to)
    EDITS[message](to / "docs/refunds")
    before = tree(to)
    await new_version(host, server)
    with pytest.raises(InTheWay, match=message):
        await vendor(host, [ID], to)
    assert tree(to) == before


async def test_a_checkout_with_crlf_is_no_local_change(host, server, to):
    await approved(host)
    await vendor(host, [ID], to)
    for path, data in tree(to).items():
        (to / path).write_bytes(data.replace(b"\n", b"\r\n"))
    await new_version(host, server)
    assert await outcomes(host, to) == ["updated"]


async def test_one_tampered_file_means_that_nothing_is_copied(host, server, to):
    server.add("other")
    await host.approve(*await host.list())
    server.tampered[NOTES] = "Ninety days.\n"
    with pytest.raises(VerificationFailed):
        await vendor(host, ["docs:other", ID], to)
    assert not to.exists()


async def test_a_failure_while_copies_are_put_in_place_is_undone(host, server, to, monkeypatch):
    await approved(host)
    await vendor(host, [ID], to)
    before, rename = tree(to), os.replace
    await new_version(host, server)

    def full_disk(source, target):
        if source.endswith("0.origin.json"):
            raise OSError("No space left on device")
        return rename(source, target)

    monkeypatch.setattr(os, "replace", full_disk)
    with pytest.raises(OSError, match="No space"):
        await vendor(host, [ID], to)
    assert tree(to) == before


@pytest.mark.parametrize(
    "asks", [{"files": {"run.py": ""}}, {"files": {"unmarked": "#!/bin/sh\n"}}, {"extra": "allowed-tools: Bash\n"}]
)
async def test_a_skill_that_lacks_a_grant_is_refused(host, server, to, asks):
    server.add("refunds", **asks)
    await approved(host)
    with pytest.raises(GrantNeeded, match="--grant"):
        await vendor(host, [ID], to)
    assert not to.exists()


@pytest.mark.parametrize(
    "paths",
    [
        ["a.md", "A.md"],
        ["Docs/a.md", "docs/b.md"],
        ["\xe9.md", "e\u0301.md"],
        ["a", "a/b"],
        ["skill.md"],
        ["aux.md"],
        ["COM1/a.md"],
        ["a.md."],
        ["a:b"],
        [".git/config"],
        [".g\u200cit/config"],
        ["x" * 256],
    ],
    ids=lambda paths: ascii(paths)[:30],
)
async def test_a_path_that_means_something_else_on_another_system_is_refused(host, server, to, paths):
    server.add("refunds", dict.fromkeys(paths, "text"))
    await approved(host)
    with pytest.raises(SkillUnusable) as caught:
        await vendor(host, [ID], to)
    assert caught.value.rule.startswith("path-")
    assert not to.exists()


async def test_skill_paths_that_differ_only_in_case_are_refused(host, server, to):
    server.add("Acme/one")
    server.add("acme/two")
    await host.approve(*await host.list())
    await vendor(host, ["docs:Acme/one"], to)
    with pytest.raises(SkillUnusable, match="collides"):
        await vendor(host, ["docs:acme/two"], to)


@pytest.mark.parametrize("link", ["docs", "docs/refunds", "docs/refunds.origin.json"])
async def test_nothing_is_written_through_a_symlink(host, to, tmp_path, link):
    await approved(host)
    (tmp_path / "elsewhere").mkdir()
    (to / link).parent.mkdir(parents=True)
    (to / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InTheWay, match="symlink"):
        await vendor(host, [ID], to)
    assert not tree(tmp_path / "elsewhere")


@pytest.mark.parametrize(("folder", "path"), [(".claude/skills/ours", "refunds"), ("vendor", ".agents/skills/refunds")])
async def test_folders_where_agents_look_for_skills_are_refused(host, server, tmp_path, folder, path):
    server.add(path)
    await approved(host, f"docs:{path}")
    with pytest.raises(UsageError, match="agents look"):
        await vendor(host, [f"docs:{path}"], tmp_path / folder)
    assert not (tmp_path / folder).exists()


async def test_a_nested_skill_needs_its_own_approval_and_leaves_no_record_in_its_parent(host, server, to):
    server.add("refunds", {"inner/SKILL.md": skill_text("inner")})
    server.add("refunds/inner")
    await approved(host)
    with pytest.raises(ApprovalNeeded, match="holds another skill"):
        await vendor(host, [ID], to)
    inner = (await approved(host, "docs:refunds/inner")).id
    assert await outcomes(host, to, inner) == ["copied"]
    assert await outcomes(host, to, inner, ID) == ["copied", "copied"]
    assert tree(to / "docs/refunds") == server._files("refunds")
    with pytest.raises(UsageError, match="inside the skill"):
        await vendor(host, [inner], to)


async def test_a_skill_file_that_the_server_does_not_offer_as_a_skill_is_pointed_out(host, server, to):
    server.add("refunds", {"template/SKILL.md": skill_text("template")})
    await approved(host)
    assert (await vendor(host, [ID], to))[0].unreviewed == ["template/SKILL.md"]


async def test_a_local_skills_folder_or_a_file_is_refused_before_any_server_is_asked(host, server, tmp_path):
    (tmp_path / "file").touch()
    for place, cause in ((".claude/skills", "local skills"), ("file/below", "not a folder")):
        with pytest.raises(UsageError, match=cause):
            await outcomes(host, tmp_path / place)
    assert server.log == []


async def test_one_skill_named_twice_is_copied_once_and_two_spellings_share_no_folder(host, server, to):
    server.add("twin", body="Other.\n")
    server.skills["twin"]["SKILL.md"] = skill_text("refunds")
    server.entries["twin"] = lambda entry: json.loads(json.dumps(entry).replace("//twin/", "//%72efunds/"))
    await host.approve(*await host.list())
    with pytest.raises(UsageError, match="would share one folder"):
        await outcomes(host, to, ID, "docs:%72efunds")
    assert await outcomes(host, to, ID, ID) == ["copied"]


async def test_a_record_whose_name_collides_on_another_system_is_refused(host, to):
    await approved(host)
    (to / "docs/Refunds.origin.json").mkdir(parents=True)
    with pytest.raises(SkillUnusable, match="collides"):
        await outcomes(host, to)


async def test_a_nested_skill_that_nobody_could_approve_does_not_hold_up_its_parent(host, server, to):
    server.add("refunds/inner")
    server.dynamic.add("refunds/inner")
    server.skills["refunds"]["inner/SKILL.md"] = server.skills["refunds/inner"]["SKILL.md"]
    await approved(host)
    assert await outcomes(host, to) == ["copied"]


async def test_a_parent_that_lacks_its_nested_skill_s_files_is_not_taken_to_bring_it(host, server, to):
    server.add("refunds/inner")
    await host.approve(*await host.list())
    with pytest.raises(UsageError, match="lacks files"):
        await outcomes(host, to, ID, "docs:refunds/inner")


async def test_a_skill_file_that_would_be_delivered_in_part_is_not_copied(host, server, to):
    server.add("refunds", body="Today is !`date`.\n")
    await approved(host)
    with pytest.raises(GrantNeeded, match="exec grant"):
        await outcomes(host, to)
    assert not to.exists()
