"""A deny rule holds however it spells a skill or a group, and an allow rule gains nothing by that."""

import json
from unicodedata import normalize
from urllib.parse import quote

import pytest
from hypothesis import given, strategies as st

from skillward import Host
from skillward.catalog.access import RuledCatalog, Rules
from skillward.catalog.catalog import ANYONE
from skillward.catalog.matching import Broad, BroadGroups, Names, Narrow
from skillward.host.gateway import ApprovedCatalog
from skillward.skill.repair import name_for
from skillward.skill.uri import encode_path
from skillward.sources.files.catalog import PublishedCatalog
from tests.support.skills import skill_text

FOLDERS = {
    "hr/payroll": "payroll",
    "Billing Dept/EU/Tax_Rules": "vat",
    "Платежи/fees": "fees",
    "suite": "suite",
    "suite/Old Part": "child",
    "open": "open",
}
SPELLINGS = {
    "payroll": "payroll|PayRoll|pay*|hr|HR/*|hr/payroll/*|/hr/payroll|./hr//payroll|hr\\payroll|**/payroll"
    "|hr/**/payroll|h%72/payroll|\uff48\uff52/*|skills/hr/payroll|Links/Wages|wages|links/*|hr/payroll/skill.md"
    "|hr/|hr/payroll/SKILL.md|skill://hr/payroll/SKILL.md|skill://hr/",
    "vat": "Billing Dept/*|billing-dept|Billing%20Dept/EU|Billing Dept/EU/Tax_Rules|tax-rules|eu/vat|vat|Billing D*",
    "fees": "Платежи/*|ПЛАТЕЖИ|плат*",
    "suite child": "suite|suite/Old Part|old part|child",
}


@pytest.mark.parametrize("front", ["gateway", "serve"])
async def test_each_spelling_of_a_skill_denies_it_and_no_other(tmp_path, front):
    root, file, label = tmp_path / "skills", tmp_path / "access.toml", "docs:" * (front == "gateway")
    for folder, name in FOLDERS.items():
        (root / folder).mkdir(parents=True)
        (root / folder / "SKILL.md").write_text(skill_text(name))
    (root / "Links").mkdir()
    (root / "Links" / "Wages").symlink_to(root / "hr" / "payroll")

    async def served(**patterns):
        tables = (f'[[{key}]]\ncallers = ["*"]\nskills = [{json.dumps(label + p)}]\n' for key, p in patterns.items())
        file.write_text("".join(tables))
        view = await RuledCatalog(inner, Rules(file, labelled=bool(label))).view(ANYONE)
        return {offer.entry.name for offer in view.offers}

    async with Host(tmp_path / "home") as host:
        await host.add("docs", root)
        await host.approve(*await host.list("docs"))
        inner = ApprovedCatalog(host) if label else PublishedCatalog([root])
        for names, spellings in SPELLINGS.items():
            for spelling in spellings.split("|"):
                assert await served(allow="*", deny=spelling) == {*FOLDERS.values()} - {*names.split()}, spelling
        assert await served(allow="*", deny=f"{root}/hr/*") == {*FOLDERS.values()} - {"payroll"}
        for spelling in ("payroll", "hr", "HR/*", "Billing Dept/*", "Links/Wages", "skills/open", "open/*"):
            assert await served(allow=spelling) == set(), spelling


words = st.lists(st.text("abZ\xe9\xdfЯй1_.?[%", min_size=1, max_size=4), min_size=1, max_size=2).map(" ".join)
folders = st.lists(words.filter(lambda word: word.strip(".")), min_size=1, max_size=4)
respellings = st.sampled_from([str, str.upper, str.lower, quote, lambda text: normalize("NFD", text)])


@given(folders, respellings, st.sampled_from(["", "/*", "*"]), st.sampled_from(["docs:", "Docs:", "*:"]), st.data())
def test_any_part_of_a_path_denies_in_any_spelling_and_allows_only_as_the_id(folder, respell, tail, label, data):
    served = encode_path("/".join([name_for(folder[0]), *folder[1:], "name"]))
    skill = Names(f"docs:{served}", paths=["/".join([*folder, "name"])])
    start = data.draw(st.integers(0, len(folder)))
    part = [*folder, "name"][start : data.draw(st.integers(start + 1, len(folder) + 1))]
    pattern = label + respell("/".join(part)) + tail
    assert Broad([pattern]).covers(skill)
    assert not Broad([pattern.replace(label, "other:", 1)]).covers(skill)
    assert Narrow([pattern]).covers(skill) == Narrow([pattern]).covers(Names(skill.id))


@given(st.text("ab/:*", min_size=1, max_size=6), st.text("ab/", min_size=1, max_size=6))
def test_a_denial_covers_all_that_the_same_words_allow(pattern, path):
    skill = Names(f"a:{path}")
    assert Broad([pattern]).covers(skill) >= Narrow([pattern]).covers(skill)


@pytest.mark.parametrize(
    "pattern", ["docs:pay", "docs:roll", "docs:eu/payroll", "doc:*", "docs:_*", "docs:*/*/*", "docs:Я"]
)
def test_a_denial_leaves_other_skills_alone(pattern):
    assert not Broad([pattern]).covers(Names("docs:hr/payroll", paths=["Ж/payroll"], root="/srv/pay"))


@pytest.mark.parametrize(
    ("denied", "group", "expected"),
    [
        ("contractors", "/contractors", True),
        ("/contractors", "contractors", True),
        ("/contractors", "/contractors/eu", True),
        ("/staff/contractors", "contractors", True),
        ("contractors", "ACME\\Contractors", True),
        ("/staff/contractors", "/staff", False),
        ("/staff/contractors", "/guests/contractors", False),
        ("contractors", "/subcontractors", False),
    ],
)
def test_a_denied_group_takes_in_its_spellings_and_subgroups(denied, group, expected):
    assert BroadGroups([denied]).has_any(["other", group]) == expected
