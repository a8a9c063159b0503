"""What programs hand to a host: skills in any form, paths, and limits."""

import inspect
import typing
from dataclasses import fields, replace
from pathlib import Path
from unicodedata import normalize

import pytest
from mcp.server import Extension

import skillward
from skillward import ApprovalNeeded, Host, Limits, SkillUnusable, SkillwardError, StoreError, UsageError
from skillward.catalog.catalog import ANYONE
from skillward.host.gateway import ApprovedCatalog
from skillward.server.resources import Resources
from skillward.server.tools import Tools
from tests.support.hosts import ID, approved, execute, refused, statuses
from tests.support.processes import skillward as run
from tests.support.skills import write_skill


async def test_an_id_approves_what_was_shown_and_nothing_else(host):
    await host.refresh()
    with pytest.raises(ApprovalNeeded, match="not been shown"):
        await host.approve(ID)
    await host.note_shown(await host.inspect(ID))
    assert [skill.status for skill in await host.approve(ID)] == ["approved"]


async def test_every_method_takes_a_skill_in_any_form_or_says_what_it_expected(host, server):
    server.tool("echo")
    skill = await approved(host, tools="all")
    await host.note_shown(review := await host.inspect(ID))
    methods = {
        "skill": host.skill,
        "inspect": host.inspect,
        "approve": host.approve,
        "load": host.load,
        "read": lambda given: host.read(given, Path("references/notes.md")),
        "call": lambda given: host.call(given, "echo", {}),
        "revoke": lambda given: host.revoke(given, grants="exec"),
    }
    for method in methods.values():
        for form in (ID, skill, skill.seen, review, await host.load(ID)):
            assert await method(form)
    for method in (*methods.values(), host.deny):
        for wrong in (None, 5, [skill], b"docs:refunds"):
            with pytest.raises(UsageError, match="Expected a skill or its id"):
                await method(wrong)
    assert [each.status for each in await host.deny(skill)] == ["denied"]


@pytest.mark.parametrize(("stored", "asked"), [("NFD", "NFC"), ("NFC", "NFD")])
async def test_every_route_finds_a_file_in_either_unicode_form(host, server, stored, asked):
    server.add("refunds", {normalize(stored, "café.md"): "Coffee."})
    await approved(host)
    path, catalog = normalize(asked, "café.md"), ApprovedCatalog(host)
    tools = Tools(catalog, name="gateway")
    handle = (await tools.call("load_skill", {"id": ID}, ANYONE))["structuredContent"]["handle"]
    answers = [
        await host.read(ID, path),
        (await host.inspect(ID)).file(path).data,
        await tools.call("read_skill_file", {"handle": handle, "path": path}, ANYONE),
        await Resources(catalog).read(f"skill://docs/refunds/{path}", ANYONE),
    ]
    assert all("Coffee." in str(answer) for answer in answers)


@pytest.mark.parametrize(
    ("limits", "rule"), [({"skill_files": 1}, "too-many-files"), ({"skill_bytes": 9}, "too-large")]
)
async def test_a_lower_limit_holds_for_that_host_alone(host, limits, rule):
    await approved(host)
    async with Host(limits=Limits(**limits)) as limited:
        assert await statuses(limited) == {ID: "unusable"}
        with refused(limited, SkillUnusable, rule):
            await limited.load(ID)
    assert await statuses(host) == {ID: "approved"}


@pytest.mark.parametrize("field", fields(Limits), ids=lambda field: field.name)
async def test_a_limit_is_either_refused_or_read_from_the_host(field):
    """Code that applies a host's limit reads it as `limits.NAME`, and the fixed ones as `LIMITS.NAME`."""
    try:
        async with Host(limits=replace(Limits(), **{field.name: field.default // 2})):
            pass
    except UsageError as error:
        refusal = str(error)
    else:
        sources = (path.read_text() for path in Path(skillward.__file__).parent.rglob("*.py"))
        refusal = None if any(f"limits.{field.name}" in text for text in sources) else "accepted and never read"
    assert refusal is None or f"cannot apply the limit {field.name}" in refusal


@pytest.mark.parametrize(
    "limits", [{"skill_files": 513}, {"part_bytes": 0}, {"request_seconds": "5"}, {"run_tools": 1.5}]
)
def test_a_value_that_cannot_take_effect_is_refused(limits):
    with pytest.raises(UsageError, match=next(iter(limits))):
        Host(limits=Limits(**limits))


async def test_the_limits_on_a_run_take_effect(host, server):
    server.add("refunds", body="Call echo.")
    server.tool("echo")
    await approved(host)
    async with Host(limits=Limits(instructions_chars=10, run_tools=1, reason_chars=1)) as limited:
        agent = limited.run()
        assert "find_skills" in [tool.name for tool in await agent.tools()]
        assert "the limit is 1" in (await agent.call("load_skill", {"id": ID})).text
        with pytest.raises(UsageError, match="the limit is 1"):
            await limited.deny(ID, reason="No.")


@pytest.mark.parametrize(
    "source", ["{", "5", "{}", '{"kind": "ftp"}', '{"kind": "stdio"}', '{"kind": "git", "ref": 5}']
)
async def test_a_damaged_source_is_a_clear_error(host, source):
    await approved(host)
    execute(host, f"UPDATE servers SET source = '{source}'")
    async with Host() as later:
        for attempt in (later.list(), later.load(ID), later.add("docs", "."), later.inspect(ID)):
            with pytest.raises(StoreError, match="damaged") as caught:
                await attempt
            assert "the source of docs" in caught.value.detail


@pytest.mark.parametrize("path", ["loop", "loop/skillward.lock"])
def test_a_loop_of_symlinks_is_a_clear_error(tmp_path, path):
    (tmp_path / "loop").symlink_to("loop")
    write_skill(tmp_path, "skills/one")
    run("add", "docs", tmp_path / "skills")
    for command in (["lock"], ["lock", "--yes"], ["lock", "--check"], ["vendor", "docs:one", "--to"], ["add", "other"]):
        with pytest.raises(AssertionError, match=r"^exit [1-3]\n\nerror: "):
            run(*command, tmp_path / path)
    assert (tmp_path / "loop").is_symlink()


def test_every_type_in_a_public_signature_is_exported():
    exported = {name: getattr(skillward, name) for name in skillward.__all__}
    missing = set()

    def check(hint):
        if inspect.isclass(hint) and hint.__module__.startswith("skillward") and hint.__name__ not in exported:
            missing.add(hint.__name__)
        for inner in hint if isinstance(hint, list) else typing.get_args(hint):
            check(inner)

    for kind in (
        value for value in exported.values() if inspect.isclass(value) and not issubclass(value, SkillwardError)
    ):
        # What `Publisher` overrides of the SDK's `Extension` is for the SDK to call.
        own = (name for name in vars(kind) if not name.startswith("_") and not hasattr(Extension, name))
        members = [vars(kind)[name] for name in own]
        functions = [getattr(member, "fget", getattr(member, "func", member)) for member in members]
        built_by_callers = kind.__name__ in ("BaseHost", "Publisher", "DynamicSkill")
        for owner in (kind, *filter(inspect.isfunction, functions), *([kind.__init__] if built_by_callers else [])):
            for name, hint in typing.get_type_hints(owner).items():
                if not name.startswith("_"):
                    check(hint)
    assert missing == set()
