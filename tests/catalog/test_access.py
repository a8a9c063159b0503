"""Access rules, and the catalog that applies them."""

import re
from contextlib import asynccontextmanager
from itertools import count

import anyio
import pytest
from hypothesis import given, strategies as st

from skillward.catalog import access
from skillward.catalog.access import RuledCatalog, Rules, judge
from skillward.catalog.catalog import Caller
from skillward.catalog.matching import Names
from skillward.catalog.search.finding import find
from skillward.errors import SkillwardError, UnknownSkill, UsageError
from skillward.skill.uri import encode_path
from skillward.sources.files.catalog import PublishedCatalog
from tests.support.memory_catalog import MemoryCatalog
from tests.support.skills import skill_text, write_skill

BOT, PEER = Caller("bot", frozenset({"support"})), Caller("peer", frozenset({"support"}))
ALL = '[[allow]]\ncallers = ["*"]\nskills = ["*"]\n'


def rule(effect, *skills, who='groups = ["support"]'):
    return f"[[{effect}]]\n{who}\nskills = {list(skills)}\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "access.toml"


@pytest.fixture
def inner():
    inner = MemoryCatalog()
    for name in ("docs:refunds", "docs:billing/tax", "hr:pay"):
        inner.put(name)
    return inner


@asynccontextmanager
async def ruled(inner, file, text, labelled=True):
    file.write_bytes(text.encode())
    catalog = RuledCatalog(inner, Rules(file, labelled=labelled))
    async with catalog.running():
        with anyio.fail_after(20):
            yield catalog


async def ids(catalog, caller=BOT):
    return " ".join((await catalog.view(caller)).by_id)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (ALL, "docs:billing/tax docs:refunds hr:pay"),
        ('[[allow]]\ncallers = ["bot"]\nservers = ["docs"]', "docs:billing/tax docs:refunds"),
        ('[[allow]]\ncallers = ["bot"]\nservers = ["doc"]', ""),
        (rule("allow", "docs:billing"), ""),
        (rule("allow", "docs:billing/*", "*:pay"), "docs:billing/tax hr:pay"),
        (rule("allow", "*", who='groups = ["bot"]'), ""),
        (rule("allow", "*", who='callers = ["support", "oidc:bot"]'), ""),
        (rule("allow", "*", who='callers = ["Bot"]'), ""),
        (ALL + rule("deny", "docs:*", who='callers = ["Bot"]'), "hr:pay"),
        (ALL + rule("deny", "skill://docs/billing/tax/SKILL.md", "skill://hr/"), "docs:refunds"),
        (ALL + rule("deny", "skill://billing/tax/SKILL.md"), "docs:refunds hr:pay"),
        (rule("deny", "docs:*") + ALL, "hr:pay"),
        (ALL + rule("deny", "docs:*"), "hr:pay"),
        ("\ufeff" + rule("allow", "hr:pay").replace("\n", "  \r\n"), "hr:pay"),
    ],
)
async def test_a_caller_gets_what_is_allowed_and_not_denied(inner, file, text, expected):
    async with ruled(inner, file, text) as catalog:
        assert await ids(catalog) == expected


@pytest.mark.parametrize(
    ("text", "labelled", "cause"),
    [
        ("[[alow]]", True, "unknown field `alow`"),
        (ALL + "except = []", True, "unknown field `except`"),
        ("[allow]", True, "Expected `array`"),
        ('[[allow]]\ncallers = "bot"', True, "Expected `array`"),
        ("[[allow", True, "at end of document"),
        ('[[allow]]\nskills = ["*"]', True, "needs `callers` or `groups`"),
        (ALL + 'servers = ["docs"]', True, "not both"),
        (ALL + rule("deny"), True, "[[deny]] rule 1 needs either"),
        (rule("deny", "refunds"), True, "LABEL:SKILL-PATH"),
        (rule("deny", "docs:refunds"), False, "skill path alone"),
        (rule("allow", "docs:billing/"), True, "end it with /*"),
        (rule("allow", "skill://docs/refunds/SKILL.md"), True, "where a skill's id belongs"),
        (rule("deny", "docs:skill://refunds/SKILL.md"), False, "skill path alone"),
        (rule("deny", "docs:refunds "), True, "spaces"),
        (rule("deny", "*", who='callers = ["oidc:*"]'), True, "pattern"),
        ('[[deny]]\ncallers = ["*"]\nservers = ["Docs"]', True, "label"),
        ('[[deny]]\ncallers = ["*"]\nservers = ["docs"]', False, "no server"),
    ],
)
def test_a_rule_that_cannot_mean_what_it_says_is_refused(file, text, labelled, cause):
    file.write_text(text)
    with pytest.raises(UsageError, match=re.escape(cause)):
        Rules(file, labelled=labelled)


@given(*[st.text("aя.?[]!+(", min_size=1, max_size=4)] * 2)
def test_only_the_star_is_special_in_a_pattern(tmp_path_factory, folder, other):
    (file := tmp_path_factory.getbasetemp() / "pattern.toml").write_text(rule("allow", f"{folder}/*"), "utf-8")
    audience = Rules(file, labelled=False).audience(BOT)
    assert judge(audience, Names(encode_path(f"{folder}/x"))).allowed
    assert judge(audience, Names(encode_path(f"{other}/x"))).allowed == (other == folder)


def test_a_denied_subject_needs_no_prefix(file):
    file.write_text(ALL + rule("deny", "*", who='callers = ["4F1C9A"]'))
    audience = Rules(file, labelled=False).audience
    assert [judge(audience(Caller(name)), Names("a")).allowed for name in ("oidc:4f1c9a", "oidc:4f1c")] == [False, True]


async def test_a_server_logs_each_deny_pattern_that_covers_nothing(inner, file, caplog):
    async with ruled(inner, file, ALL + rule("deny", "docs:tax", "docs:refnuds")) as catalog:
        await ids(catalog)
        while not caplog.records:
            await anyio.sleep(0.01)
    assert "rule 1 covers no skill that is served now with 'docs:refnuds'. " in caplog.text


def test_a_denial_holds_however_an_accent_is_stored(file):
    file.write_text(ALL + rule("deny", "caf\xe9/*"), "utf-8")
    assert not judge(Rules(file, labelled=False).audience(BOT), Names(encode_path("cafe\u0301/menu"))).allowed


async def test_views_are_shared_by_audience_bounded_and_kept_through_hidden_changes(inner, file, monkeypatch):
    monkeypatch.setattr(access, "CACHED_VIEWS", 2)
    text = rule("allow", "docs:*") + rule("allow", "hr:*", who='callers = ["clerk"]')
    async with ruled(inner, file, text) as catalog:
        view = await catalog.view(BOT)
        inner.put("hr:leave")
        assert await catalog.view(PEER) is view
        assert await ids(catalog, Caller("clerk")) == "hr:leave hr:pay"
        assert await ids(catalog, Caller("bot")) == ""
        assert await catalog.view(BOT) is not view
        assert await ids(catalog) == "docs:billing/tax docs:refunds"


async def test_hidden_skills_change_no_rank_or_total(file):
    async def ranked(hidden):
        inner = MemoryCatalog()
        inner.put("docs:one", description="apple")
        inner.put("docs:two", description="pear")
        for number, word in zip(count(), hidden):
            inner.put(f"hr:s{number}", description=word)
        async with ruled(inner, file, rule("allow", "docs:*") + rule("allow", "*", who='callers = ["all"]')) as catalog:
            await find(catalog, await catalog.view(Caller("all")), "apple", 5)
            found = await find(catalog, await catalog.view(BOT), "apple pear", 5)
        return [offer.id for offer in found.offers], found.total

    assert await ranked(["apple"] * 9) == await ranked(["pear"] * 9) == await ranked([])


@pytest.mark.parametrize("folder", ["child", "Other Name"])
async def test_a_parent_does_not_carry_out_a_hidden_nested_skill(tmp_path, file, folder):
    write_skill(tmp_path / "skills", "suite", {f"{folder}/SKILL.md": skill_text("child")})
    write_skill(tmp_path / "skills", "suite-two")
    for text, expected in [
        (ALL + rule("deny", "suite/child"), "suite-two"),
        (rule("allow", "suite"), ""),
        (rule("allow", "suite/child"), "suite/child"),
        (rule("allow", "suite", "suite/*"), "suite suite/child"),
    ]:
        async with ruled(PublishedCatalog([tmp_path / "skills"]), file, text, labelled=False) as catalog:
            assert await ids(catalog) == expected


@pytest.mark.parametrize("hidden", ["docs:suite/child", "docs:elsewhere/child"], ids=["not on offer", "a copy"])
async def test_a_nested_skill_is_found_by_its_folder_or_its_bytes(file, hidden):
    inner = MemoryCatalog()
    inner.put("docs:suite", {"child/SKILL.md": skill_text("child")})
    inner.put("docs:elsewhere/child")
    async with ruled(inner, file, ALL + rule("deny", hidden)) as catalog:
        assert "docs:suite" not in await ids(catalog)


@pytest.mark.parametrize("content", [None, b"[[allow", b"\xff"], ids=["missing", "broken", "not text"])
async def test_a_file_that_cannot_be_used_denies_all_until_it_is_mended(inner, file, content):
    async with ruled(inner, file, ALL) as catalog:
        assert await ids(catalog)
        file.write_bytes(content) if content else file.unlink()
        await catalog.changed()
        with pytest.raises(SkillwardError, match="access rules"):
            await catalog.view(BOT)
        file.write_text(rule("allow", "hr:pay"))
        await catalog.changed()
        assert await ids(catalog) == "hr:pay"


async def test_a_tool_result_is_withheld_if_its_rule_went_during_the_call(inner, file):
    async def tool(arguments, progress):
        file.write_text("")
        await catalog.changed()
        return {"content": []}

    inner.tool = tool
    async with ruled(inner, file, ALL) as catalog:
        with pytest.raises(UnknownSkill):
            await catalog.call((await catalog.view(BOT)).by_id["hr:pay"], "echo", {}, BOT)
