import pytest

from skillward import ApprovalNeeded, ServerUnreachable, SkillUnusable, UsageError, VerificationFailed
from tests.support.hosts import ID, NOTES, URI, approved, refused, statuses
from tests.support.skills import skill_text

PATH = "references/notes.md"
EDITS = {
    "changed": lambda files: files.update({PATH: "Ninety days.\n"}),
    "added": lambda files: files.update({"new.md": ""}),
    "removed": lambda files: files.pop(PATH),
}


@pytest.mark.parametrize("edit", EDITS)
async def test_any_change_voids_the_approval_and_its_grants_for_good(host, server, edit):
    await approved(host, grants=["exec"])
    original = dict(server.skills["refunds"])
    EDITS[edit](server.skills["refunds"])
    with refused(host, ApprovalNeeded, "changed"):
        await host.load(ID)
    assert [file.change for file in (await host.inspect(ID)).files if file.change != "same"] == [edit]
    server.skills["refunds"] = original
    assert await statuses(host) == {ID: "changed"}
    assert (await approved(host)).grants == ()


async def test_order_and_meta_are_no_change(host, server):
    await approved(host)
    server.entries["refunds"] = lambda entry: {
        "_meta": {"example.org/seen": 1},
        "resources": entry["resources"][::-1],
        "frontmatter": dict(reversed(entry["frontmatter"].items())),
        "uri": entry["uri"],
    }
    assert await statuses(host) == {ID: "approved"}


async def test_if_the_server_has_moved_on_nothing_in_the_batch_is_approved(host, server):
    server.add("other")
    seen = await host.list()
    server.skills["refunds"][PATH] = "Ninety days.\n"
    with refused(host, ApprovalNeeded, "moved"):
        await host.approve(*seen)
    assert set((await statuses(host)).values()) == {"pending"}


async def test_nothing_is_approved_while_the_server_cannot_confirm_it(host, server):
    seen = await host.list()
    server.stop()
    with refused(host, ServerUnreachable, "unreachable"):
        await host.approve(*seen)


async def test_a_denial_contacts_no_server_and_stays_through_changes_and_absence(host, server):
    await approved(host)
    requests = len(server.log)
    await host.deny(ID, reason="Out of policy")
    assert len(server.log) == requests
    files = server.skills.pop("refunds")
    await host.refresh()
    server.skills["refunds"] = files | {"new.md": ""}
    assert await statuses(host) == {ID: "denied"}
    with refused(host, ApprovalNeeded, "denied"):
        await host.load(ID)
    assert (await approved(host)).status == "approved"


async def test_the_audit_says_who_decided_what(host):
    skill = await approved(host, grants=["exec"], reason="Read it", unattended=True, actor="second")
    record = list(host.audit())[-1]
    assert (record["actor"], record["event"], record["fingerprint"]) == ("second", "approve", skill.fingerprint)
    assert {"grants": ["exec"], "reason": "Read it", "unattended": True}.items() <= record["detail"].items()


async def test_an_unknown_grant_is_refused(host):
    with pytest.raises(UsageError, match="no grant 'root'"):
        await approved(host, grants=["root"])


@pytest.mark.parametrize("folder", ["inner", "Inner Copy"])
async def test_a_nested_skill_needs_its_own_approval_and_its_denial_withholds_the_parent(host, server, folder):
    server.add("refunds/inner", extra="allowed-tools: Bash\n")
    nested = server.skills["refunds"][f"{folder}/SKILL.md"] = server.skills["refunds/inner"]["SKILL.md"]
    server.add("refunds-too")
    await approved(host, "docs:refunds-too")
    await approved(host, grants=["allowed-tools"])
    assert await host.read(ID, f"{folder}/SKILL.md") == nested.encode()
    with refused(host, ApprovalNeeded, "pending"):
        await host.load("docs:refunds/inner")
    await host.deny("docs:refunds/inner")
    with refused(host, SkillUnusable, "nested-denied"):
        await host.load(ID)
    assert (await host.skill("docs:refunds-too")).status == "approved"
    assert (await approved(host, "docs:refunds/inner")).grants == ()
    assert (await host.skill(ID)).status == "approved"


async def test_a_change_is_shown_against_the_bytes_that_were_inspected(host, server):
    await host.approve((await host.inspect(ID)).skill)
    server.skills["refunds"][PATH] = "Ninety days.\nSee https://example.invalid/x\n"
    review = await host.inspect(ID)
    [hunk] = review.files[1].hunks
    assert [line.mark + line.text for line in hunk][:2] == ["-Thirty days.", "+Ninety days."]
    assert [(note.kind, note.path, note.line) for note in review.notes] == [("links", "", None)]


async def test_without_approved_bytes_the_whole_new_file_is_shown(host, server):
    await approved(host)
    server.skills["refunds"][PATH] = "Thirty days.\nMore.\n"
    file = (await host.inspect(ID)).files[1]
    assert file.approved is None
    assert [line.mark + line.text for line in file.hunks[0]] == ["+Thirty days.", "+More."]


async def test_inspection_shows_no_bytes_that_fail_verification(host, server):
    server.tampered[NOTES] = b"Thirty days!\n"
    review = await host.inspect(ID)
    assert review.files[1].data is None
    assert review.failure.rule == "digest-mismatch"


class TestIndexAlone:
    @pytest.fixture(autouse=True)
    def index_only(self, server):
        server.form = "index"
        server.skills["refunds"]["unlinked.md"] = "Not pinned."

    async def test_approving_pins_skill_md_and_what_it_links_to(self, host, server):
        await host.list()
        assert server.reads == ["skill://index.json"]
        skill = await approved(host)
        assert [file.uri for file in skill.entry.files] == [URI, NOTES]
        assert await statuses(host) == {ID: "approved"}
        assert await host.read(await host.load(ID), PATH) == b"Thirty days.\n"
        with refused(host, VerificationFailed, "file-unlisted"):
            await host.read(ID, "unlinked.md")
        assert server.seen("skills/get") == []

    @pytest.mark.parametrize("path", ["SKILL.md", PATH])
    async def test_a_mismatch_on_a_read_makes_it_changed(self, host, server, path):
        await approved(host)
        await host.read(ID, path)
        server.skills["refunds"][path] += "More.\n"
        with refused(host, ApprovalNeeded, "changed"):
            await host.read(ID, path)
        [changed] = [file for file in (await host.inspect(ID)).files if file.change == "changed"]
        assert [line.text for line in changed.hunks[0] if line.mark == "+"] == ["More."]

    async def test_another_index_description_makes_it_changed(self, host, server):
        await approved(host)
        server.skills["refunds"]["SKILL.md"] = skill_text("refunds", description="Another.")
        assert await statuses(host) == {ID: "changed"}

    async def test_what_was_inspected_is_what_gets_approved(self, host, server):
        inspected = (await host.inspect(ID)).skill
        server.skills["refunds"][PATH] = "Ninety days.\n"
        with refused(host, ApprovalNeeded, "moved"):
            await host.approve(inspected)

    async def test_its_cached_files_load_while_the_server_is_down(self, host, server):
        await approved(host)
        server.stop()
        assert await host.read(ID, PATH) == b"Thirty days.\n"

    async def test_a_skill_md_under_another_name_is_unusable(self, host, server):
        server.tampered[URI] = skill_text("other").encode()
        with pytest.raises((SkillUnusable, ApprovalNeeded)):
            await approved(host)
        assert (await host.skill(ID)).rule == "name-uri-mismatch"


@pytest.mark.parametrize(("terms", "cause"), [({"reason": "x" * 2001}, "the limit"), ({"tools": "echo"}, "list of")])
async def test_a_long_reason_or_one_word_for_tools_is_refused(host, terms, cause):
    with pytest.raises(UsageError, match=cause):
        await approved(host, **terms)


async def test_approving_again_keeps_the_choice_of_tools_and_what_is_loaded(host):
    await approved(host, tools="all")
    loaded = await host.load(ID)
    assert (await approved(host)).approval.tools == "all"
    assert await host.read(loaded, PATH) == b"Thirty days.\n"


@pytest.mark.parametrize(
    ("path", "status"), [("inner/a.md", "unusable"), ("inner.md", "approved"), ("copy/SKILL.md", "approved")]
)
async def test_a_denial_withholds_its_folder_and_not_a_longer_name_or_a_shared_file(host, server, path, status):
    server.add("refunds/inner", {"a.md": "Shared."})
    server.skills["refunds"][path] = "Shared."
    await approved(host)
    await host.deny("docs:refunds/inner")
    assert (await host.skill(ID)).status == status


async def test_a_malformed_entry_can_be_listed_and_denied_and_has_no_entry(host, server):
    server.add("broken")
    server.entries["broken"] = lambda entry: entry.update(resources=None)
    await host.refresh()
    [denied] = await host.deny("docs:broken")
    assert (denied.status, denied.ungranted, denied.withheld_tools) == ("denied", [], [])
    with pytest.raises(SkillUnusable):
        _ = denied.entry


async def test_until_skill_md_is_read_any_new_tool_waits_for_review(host, server):
    server.tool("old")
    await approved(host)
    server.tool("new")
    [skill] = await host.list()
    assert skill.withheld_tools == ["new"]


@pytest.mark.parametrize("skill_id", [":refunds", "docs:", URI])
async def test_what_is_no_id_is_answered_with_the_form_of_one(host, skill_id):
    with pytest.raises(UsageError, match="LABEL:SKILL-PATH"):
        await host.skill(skill_id)


async def test_revoking_needs_an_approval_in_force_and_an_absent_grant_changes_nothing(host):
    skill = await approved(host)
    assert (await host.revoke(ID, grants=["exec"]))[0].approval == skill.approval
    await host.deny(ID)
    with pytest.raises(UsageError, match="holds no grant"):
        await host.revoke(ID, grants=["exec"])
