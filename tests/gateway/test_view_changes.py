"""A gateway's view is built from the last one, and has to equal one that is built afresh."""

import random
from contextlib import suppress

import pytest

from skillward import Host, SkillwardError
from skillward.catalog.catalog import ANYONE
from skillward.host.gateway import ApprovedCatalog
from tests.support.skills import skill_text, write_skill


@pytest.mark.parametrize("seed", range(4))
async def test_after_any_decision_it_is_what_a_new_gateway_would_have(tmp_path, seed):
    root, chance = tmp_path / "skills", random.Random(seed)
    for folder in ("a/pdf", "b/pdf", "é", "é/inner", "plain"):
        write_skill(root, folder)
    write_skill(root, "carrier", {"copy.txt": skill_text("plain")})
    (root / "linked").symlink_to("a")
    async with Host(tmp_path / "home") as host:
        for label in ("one", "two"):
            await host.add(label, root, on_change="keep")
        await host.approve(*await host.list())
        catalog, sizes = ApprovedCatalog(host), set()
        for step in range(25):
            skills = await host.list(refresh=False)
            with suppress(SkillwardError):
                match chance.choice(["deny", "deny", "approve", "approve", "approve", "edit"]):
                    case "deny":
                        await host.deny(chance.choice(skills).id)
                    case "approve":
                        await host.approve(chance.choice([s for s in skills if not s.approval] or skills))
                    case "edit":
                        write_skill(root, chance.choice(["é/inner", "b/pdf"]), body=f"Edit {step}.\n")
                        await host.refresh()
            offers = (await catalog.view(ANYONE)).offers
            assert offers == (await ApprovedCatalog(host).view(ANYONE)).offers
            sizes.add(len(offers))
    assert len(sizes) > 2
