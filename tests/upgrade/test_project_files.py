"""The lockfile, vendored copies and access rules that a project committed under the released version."""

import json
import os

import pytest

from skillward import ApprovalNeeded
from tests.support.processes import skillward
from tests.upgrade.released import Home
from tests.upgrade.sources import LITTER, POLICY


@pytest.fixture
def sources(sources):
    """With the changed tool put back, since no version lets a lockfile match a tool that differs from its pin."""
    sources.crm.tool("export")
    return sources


async def assert_approved_as_locked(home):
    locked = json.loads((home.sources.project / "skillward.lock").read_text())
    assert locked["format"] == 1
    skills = {
        f"{label}:{path}": s for label, server in locked["servers"].items() for path, s in server["skills"].items()
    }
    assert {"docs:littered", "docs:keyed", "work:billing", "linked:.agents/skills/one"} <= skills.keys()
    async with home.host() as host:
        for skill_id, skill in skills.items():
            loaded = await host.load(skill_id)
            assert list(loaded.skill.grants) == skill["grants"], skill_id
            assert sorted(loaded.tools) == sorted(skill["pins"]), skill_id
        for skill_id in ("docs:drafts", "docs:pricing", "docs:phishing", "linked:skills/bad", "crm:leads"):
            with pytest.raises(ApprovalNeeded):
                await host.load(skill_id)


def delete_litter(sources):
    """A fresh clone has none of it."""
    for path in LITTER:
        (sources.docs / "littered" / path).unlink()
    (sources.project / "work/skills/billing/.DS_Store").unlink()


@pytest.mark.parametrize("litter", ["kept", "deleted"])
def test_the_lockfile_matches_without_a_home(sources, home, litter):
    if litter == "deleted":
        delete_litter(sources)
    assert "matches" in skillward("lock", "--check", cwd=sources.project).stdout
    assert not home.exists()


def test_the_lockfile_still_finds_a_real_change(sources):
    for path in ("docs/littered/guide.md", "checkout/skills/one/guide.md"):
        (sources.project / path).write_text("Edited.\n")
    sources.crm.tool("export", description="Edited.")
    printed = skillward("lock", "--check", cwd=sources.project, code=1).stdout
    assert "docs:littered" in printed
    assert "skills/one" in printed
    assert "crm:reports" in printed


async def test_the_lockfile_matches_and_applies_in_the_upgraded_home(released):
    assert "matches" in released.run("lock", "--check").stdout
    applied = released.run("lock", "--apply", "--yes").stdout
    assert [line for line in applied.splitlines() if line.startswith("Approved")] == []
    await assert_approved_as_locked(released)


@pytest.mark.parametrize("litter", ["kept", "deleted"])
async def test_the_lockfile_applies_in_a_fresh_home(sources, home, database_url, litter):
    if litter == "deleted":
        delete_litter(sources)
    fresh = Home(home, database_url, sources)
    fresh.run("lock", "--apply", "--yes")
    await assert_approved_as_locked(fresh)


def test_a_lockfile_written_over_the_released_one_matches(released):
    released.run("lock")
    assert "matches" in released.run("lock", "--check").stdout


async def test_vendor_recognises_its_copy_and_updates_it(released, sources):
    copy = sources.project / "vendored/docs/refunds/references/policy.md"
    assert released.run("vendor", "docs:refunds", "--to", "vendored").stdout.startswith("Unchanged")
    assert copy.read_text() == POLICY
    (sources.docs / "refunds/references/policy.md").write_text("Refund within 90 days.\n")
    async with released.host() as host:
        await host.approve((await host.inspect("docs:refunds")).skill)
    assert released.run("vendor", "docs:refunds", "--to", "vendored").stdout.startswith("Updated")
    assert copy.read_text() == "Refund within 90 days.\n"


def test_vendor_takes_the_litter_that_it_once_copied_for_no_edit(released, sources):
    copy = sources.project / "vendored/docs/littered"
    assert (copy / ".DS_Store").exists()
    assert released.run("vendor", "docs:littered", "--to", "vendored").stdout.startswith(("Unchanged", "Updated"))
    assert os.access(copy / "scripts/run.sh", os.X_OK)
    (copy / "guide.md").write_text("Our own edit.\n")
    assert "guide.md (edited)" in released.run("vendor", "docs:littered", "--to", "vendored", code=1).stderr


@pytest.mark.parametrize("caller", ["support-bot", "contractor-bot"])
async def test_access_rules_allow_and_deny_the_same_skills(released, host, caller):
    def real_ids(ids):
        return {skill_id.replace(":.agents/", ":") for skill_id in ids}

    def allowed():
        return real_ids(row["id"] for row in released.json("access", caller, "--access", "access.toml") if row["gets"])

    expected = real_ids(released.facts["access"][caller])
    assert ("linked:skills/one" in expected) == (caller == "support-bot")  # Both rules name it by the link's id.
    assert allowed() == expected
    assert await host.refresh() == {}
    assert allowed() == expected
