"""A new process downloads no archive or site that has not changed, and misses no change."""

import pytest

from skillward import Host
from tests.sources.web import WELL_KNOWN, tarred
from tests.support.skills import skill_text


def publish(web, kind, body):
    if kind == "site":
        web.index(web.skill("pdf", body=body))
        return f"site+{web.url}"
    web.pages["/skills.tar.gz"] = tarred(("pdf/SKILL.md", skill_text("pdf", body=body)))
    return f"{web.url}/skills.tar.gz"


async def listed(home):
    async with Host(home) as host:
        [skill] = await host.list()
        return skill.fingerprint, host.server("web").contact.error


@pytest.mark.parametrize("kind", ["site", "archive"])
async def test_only_a_change_is_downloaded(web, tmp_path, kind):
    async with Host(home := tmp_path / "skillward") as running:
        await running.add("web", publish(web, kind, "One."))
        await running.refresh()
        assert len(web.sent()) == 1
        first = await listed(home)
        revision = (await running.registry()).snapshot.revision
        assert await running.refresh() == {}
        assert (await running.registry()).snapshot.revision == revision
        assert web.sent() == []
        publish(web, kind, "Two.")
        assert await listed(home) != first
        assert (await running.inspect("web:pdf")).file("SKILL.md").data.endswith(b"Two.")
    async with Host(home) as host:
        assert (await host.inspect("web:pdf")).file("SKILL.md").data.endswith(b"Two.")
    web.pages = dict.fromkeys(web.pages, 401)
    assert "401" in (await listed(home))[1]


async def test_a_download_that_failed_is_tried_again(web, tmp_path):
    async with Host(home := tmp_path / "skillward") as host:
        await host.add("web", publish(web, "site", "One."))
        web.pages[f"{WELL_KNOWN}/pdf/SKILL.md"] = 404
        assert await host.list() == []
    publish(web, "site", "One.")
    assert (await listed(home))[1] is None
