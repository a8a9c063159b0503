"""What the audit says about decisions."""

import pytest

from skillward import ApprovalNeeded
from tests.support.hosts import ID, NOTES, URI, approved
from tests.support.processes import skillward


async def test_a_revoked_grant_reads_as_revoked(host):
    await approved(host, grants=["exec"])
    await host.revoke(ID, grants=["exec"])
    granted, revoked = skillward("audit").stdout.splitlines()[-2:]
    assert "granted exec" in granted
    assert revoked.endswith("revoked exec")
    assert list(host.audit())[-1]["detail"] == {"revoked": ["exec"], "reason": ""}


async def test_a_refused_revoke_is_recorded_as_a_revoke(host):
    seen = (await approved(host, grants=["exec"])).seen
    await host.deny(ID)
    with pytest.raises(ApprovalNeeded):
        await host.revoke(seen, grants=["exec"])
    last = list(host.audit())[-1]
    assert (last["event"], last["outcome"], last["rule"]) == ("revoke", "refused", "moved")


async def test_a_decision_lists_the_files_of_every_version_that_it_covers(host, server):
    first = await approved(host)
    assert [file["uri"] for file in list(host.audit())[-1]["detail"]["resources"]] == [URI, NOTES]
    server.skills["refunds"].pop("references/notes.md")
    await host.refresh()
    await host.deny(ID)
    detail = list(host.audit())[-1]["detail"]
    assert [file["uri"] for file in detail["resources"]] == [URI]
    assert [file["uri"] for file in detail["other_versions"][first.fingerprint]] == [URI, NOTES]
