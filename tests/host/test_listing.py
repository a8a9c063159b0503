import asyncio
import json

import pytest

from skillward import ApprovalNeeded, Host, ServerUnreachable, SkillUnusable, UnknownSkill, UsageError
from skillward.limits import LIMITS
from tests.support.hosts import ID, URI, approved, held, refused, statuses
from tests.support.misbehaving import Misbehaving, RpcError
from tests.support.skills import write_skill

DIGEST = "sha256:" + "0" * 64


def extra_file(uri, size=1, digest=DIGEST):
    return lambda entry: entry["resources"].append({"uri": uri, "digest": digest, "size": size})


def without(key):
    return lambda entry: {name: value for name, value in entry.items() if name != key}


FAULTS = {
    "no resources": (without("resources"), "entry-malformed"),
    "resources of another type": (lambda entry: entry.update(resources="static"), "entry-malformed"),
    "upper-case digest": (extra_file("skill://bad/a", digest="sha256:" + "A" * 64), "entry-malformed"),
    "negative size": (extra_file("skill://bad/a", size=-1), "entry-malformed"),
    "size as a boolean": (extra_file("skill://bad/a", size=True), "entry-malformed"),
    "no SKILL.md": (lambda entry: entry.update(resources=[]), "skill-file-unlisted"),
    "file twice": (extra_file("skill://bad/SKILL.md"), "file-repeated"),
    "file twice in two spellings": (extra_file("skill://bad/%53KILL.md"), "file-repeated"),
    "sibling folder": (extra_file("skill://bad-too/a"), "file-outside-skill"),
    "dot segments": (extra_file("skill://bad/../refunds/a"), "file-outside-skill"),
    "encoded dot segments": (extra_file("skill://bad/%2e%2E/a"), "file-outside-skill"),
    "twice encoded dot segments": (extra_file("skill://bad/%252e%252e/a"), "file-outside-skill"),
    "encoded slash": (extra_file("skill://bad/..%2Fa"), "file-outside-skill"),
    "backslash": (extra_file("skill://bad/..\\a"), "file-outside-skill"),
    "another scheme": (extra_file("file:///bad/a"), "file-outside-skill"),
    "name against URI": (lambda entry: entry["frontmatter"].update(name="other"), "name-uri-mismatch"),
    "empty description": (lambda entry: entry["frontmatter"].update(description=""), "description-missing"),
    "deep frontmatter": (lambda e: e["frontmatter"].update(a=json.loads("[" * 32 + "]" * 32)), "frontmatter-depth"),
    "one byte too many": (extra_file("skill://bad/a", size=LIMITS.skill_bytes), "too-large"),
}


@pytest.mark.parametrize(("fault", "rule"), FAULTS.values(), ids=FAULTS)
async def test_a_bad_entry_is_unusable_and_costs_no_other(host, server, fault, rule):
    server.add("bad")
    server.entries["bad"] = fault
    assert await statuses(host) == {"docs:bad": "unusable", ID: "pending"}
    bad = await host.skill("docs:bad")
    assert (bad.rule, bool(bad.reason)) == (rule, True)
    with refused(host, SkillUnusable, rule):
        await host.approve(bad)
    with refused(host, SkillUnusable, rule):
        await host.load("docs:bad")
    assert server.reads == []


@pytest.mark.parametrize("junk", [None, 7, "text", [], {}, {"uri": 5}, {"uri": "a\0b"}, {"uri": "refunds"}])
async def test_junk_in_a_listing_takes_no_skill_s_id(host, server, junk):
    server.replies["skills/list"] = lambda request, result: result["skills"].append(junk)
    found = await statuses(host)
    assert found.pop(ID) == "pending"
    assert list(found.values()) == ["unusable"]


async def test_the_limits_are_accepted_exactly_and_one_file_more_is_not(host, server):
    server.add("big", {f"f{n}.md": "x" for n in range(511)})
    server.skills["big"]["f0.md"] = "x" * (LIMITS.skill_bytes - 510 - len(server.skills["big"]["SKILL.md"]))
    assert (await statuses(host))["docs:big"] == "pending"
    server.skills["big"] |= {"f0.md": "x", "more.md": "x"}
    await host.refresh()
    assert (await host.skill("docs:big")).reason == "it has 513 files; the limit is 512"


async def test_one_uri_listed_with_two_contents_is_unusable(host, server):
    def twice(request, result):
        first = result["skills"][0]
        result["skills"].append(first | {"frontmatter": first["frontmatter"] | {"description": "Other."}})

    server.replies["skills/list"] = twice
    assert [skill.rule for skill in await host.list()] == ["uri-repeated"]


async def test_connecting_listing_and_approving_read_no_file(host, server):
    await approved(host)
    assert server.reads == []
    await host.load(ID)
    assert server.reads == [URI]


async def test_a_listed_entry_is_enough_without_skills_get(host, server):
    def unknown_method(request, result):
        raise RpcError(-32601, "Method not found")

    server.replies["skills/get"] = unknown_method
    server.ttl_ms = None
    await approved(host)
    assert "See [notes]" in (await host.load(ID)).text
    server.skills["refunds"]["new.md"] = "New."
    with refused(host, ApprovalNeeded, "changed"):
        await host.load(ID)


@pytest.mark.parametrize("skill_id", [f"docs:{URI}", ID])
async def test_an_unlisted_skill_is_reached_through_skills_get(host, server, skill_id):
    server.unlisted.add("refunds")
    assert await statuses(host) == {}
    await host.approve((await host.inspect(skill_id)).skill)
    assert await statuses(host) == {ID: "approved"}
    assert (await host.load(skill_id)).skill.uri == URI


async def test_an_approved_skill_that_leaves_the_listing_stays_while_skills_get_has_it(host, server):
    await approved(host)
    server.unlisted.add("refunds")
    assert await statuses(host) == {ID: "approved"}


async def test_a_withdrawn_skill_is_unusable_until_the_same_entry_returns(host, server):
    await approved(host)
    await host.load(ID)
    files = server.skills.pop("refunds")
    with refused(host, SkillUnusable, "withdrawn"):
        await host.load(ID)
    server.skills["refunds"] = files
    assert await statuses(host) == {ID: "approved"}


async def test_a_pending_skill_that_leaves_is_forgotten_in_every_process(host, server):
    async with Host() as other:
        await host.refresh()
        assert await statuses(other, refresh=False) == {ID: "pending"}
        server.skills.clear()
        await host.refresh()
        assert await statuses(other, refresh=False) == {}


async def test_skills_get_answering_with_another_skill_stands_in_for_nothing(host, server):
    await approved(host)
    server.replies["skills/get"] = lambda request, result: result["skill"].update(uri="skill://x/refunds/SKILL.md")
    with refused(host, SkillUnusable, "entry-substituted"):
        await host.load(ID)


async def test_a_skill_uri_alone_makes_no_skill(host, server):
    server.form = "none"
    with refused(host, UnknownSkill, "unknown"):
        await host.load(f"docs:{URI}")
    assert server.seen("skills/get") == server.seen("skills/list") == []
    assert URI not in server.reads


async def test_another_scheme_is_as_good_and_is_never_resolved(host, server):
    other = "https://example.invalid/refunds/"

    def rewrite(entry):
        for part in (entry, *entry["resources"]):
            part["uri"] = part["uri"].replace("skill://refunds/", other)

    text = server.skills["refunds"]["SKILL.md"]
    server.entries["refunds"] = rewrite
    server.replies["resources/read"] = lambda request, _: {
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "public",
        "contents": [{"uri": other + "SKILL.md", "text": text}],
    }
    assert await statuses(host) == {"docs:~https/example.invalid/refunds": "pending"}
    await approved(host)
    assert (await host.load(ID)).untagged == text


async def test_same_names_are_kept_told_apart_and_never_stand_in(host, server, tmp_path):
    local = write_skill(tmp_path, ".claude/skills/refunds")
    server.add("eu/refunds")
    with Misbehaving(skills={"refunds": dict(server.skills["refunds"])}) as twin:
        await host.add("twin", twin.url)
        await approved(host)
        assert await statuses(host) == {"docs:eu/refunds": "pending", ID: "approved", "twin:refunds": "pending"}
        assert (await host.skill("twin:refunds")).fingerprint == (await host.skill(ID)).fingerprint
        assert set((await host.inspect(ID)).collisions) == {"docs:eu/refunds", "twin:refunds", str(local)}
        with refused(host, ApprovalNeeded, "pending"):
            await host.load("twin:refunds")


async def test_a_name_reaches_a_skill_only_if_it_is_unique(host, server):
    server.add("eu/returns")
    await host.refresh()
    assert (await host.skill("docs:returns")).id == "docs:eu/returns"
    server.add("us/returns")
    await host.refresh()
    with pytest.raises(UsageError, match="2 skills"):
        await host.skill("docs:returns")


async def test_a_label_pointed_elsewhere_is_another_server(host, server):
    await approved(host)
    loaded = await host.load(ID)
    with pytest.raises(UsageError, match="skillward remove docs"):
        await host.add("docs", server.url + "/other")
    assert held(host)
    await host.remove("docs")
    assert held(host) == []
    await host.add("docs", server.url)
    assert await statuses(host) == {ID: "pending"}
    with refused(host, SkillUnusable, "withdrawn"):
        await host.read(loaded, "references/notes.md")
    assert "approve" in [record["event"] for record in host.audit()]


async def test_a_hanging_or_dead_server_holds_up_no_other(host, server):
    with Misbehaving() as slow, Misbehaving() as dead:
        await host.add("a-slow", slow.url)
        await host.add("b-dead", dead.url)
        slow.hang("skills/list")
        dead.stop()
        results = host.refreshing()
        first = dict([await anext(results), await anext(results)])
        slow.release()
        assert await anext(results) == ("a-slow", None)
        await results.aclose()
    assert first["docs"] is None
    assert isinstance(first["b-dead"], ServerUnreachable)
    assert host.server("b-dead").contact.error


async def test_an_unchanged_refresh_records_nothing(host):
    await host.refresh()
    before = list(host.audit())
    await asyncio.gather(host.refresh(), host.refresh())
    assert list(host.audit()) == before
    assert before[-1]["event"] == "offer"
    assert [file["uri"] for file in before[-1]["detail"]["resources"]] == [URI, "skill://refunds/references/notes.md"]
