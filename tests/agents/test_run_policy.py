"""A run's gates, with no framework between."""

import pytest

from skillward import Host
from skillward.limits import LIMITS, Limits
from tests.support.hosts import ID, approved
from tests.support.misbehaving import Misbehaving

OTHER = "other:maps"


@pytest.fixture
async def both(host):
    with Misbehaving() as other:
        other.add("maps")
        await host.add("other", other.url)
        await host.approve(*await host.list())
        yield host


async def started(host, *ids, **options):
    run = host.run(code_execution=["shell"], **options)
    await run.tools(["shell"])
    for skill_id in ids:
        assert not (await load(run, skill_id)).failed
    return run


async def load(run, skill_id):
    return await run.call("load_skill", {"id": skill_id})


async def may_run(run, tool="shell"):
    async with run.guard(tool, {}) as refusal:
        return refusal is None


def last(host):
    record = list(host.audit())[-1]
    return record["outcome"], record["rule"], record["server"]


async def yes(question):
    return True


def never(question):
    pytest.fail(f"Nobody should be asked: {question}")


async def test_only_code_execution_is_gated_and_a_summary_closes_no_gate(host):
    await approved(host)
    run = await started(host)
    run.notice(await run.summary())
    assert await may_run(run)
    await load(run, ID)
    assert (await may_run(run), await may_run(run, "clock")) == (False, True)


@pytest.mark.parametrize("ask", [yes, lambda question: True], ids=["async", "plain"])
async def test_consent_lets_code_run_and_is_recorded_as_consent(host, ask):
    await approved(host)
    assert await may_run(await started(host, ID, ask_execution=ask))
    assert last(host) == ("allowed", "exec-consent", "docs")


async def test_a_grant_needs_no_consent(host):
    await approved(host, grants=["exec"])
    assert await may_run(await started(host, ID, ask_execution=never))
    assert not last(host)[1]


async def test_no_consent_outweighs_a_denial_even_one_made_while_the_person_thinks(host):
    async def slow(question):
        await host.deny(ID)
        return True

    await approved(host)
    run = await started(host, ID, ask_execution=slow)
    assert not await may_run(run)
    later = await started(host, ask_execution=never)
    later.notice(run.saved())
    assert not await may_run(later)


async def test_the_text_of_a_removed_server_s_skill_still_needs_consent(host):
    await approved(host, grants=["exec"])
    runs = [await started(host, ID), await started(host, ID, ask_execution=yes)]
    await host.remove("docs")
    assert [await may_run(run) for run in runs] == [False, True]


@pytest.mark.parametrize(("skill_id", "allowed"), [(ID, False), ("docs:pending", True), ("docs:nothing", True)])
async def test_a_load_in_the_same_turn_closes_the_gate_if_it_can_arrive(host, server, skill_id, allowed):
    server.add("pending")
    await approved(host)
    run = await started(host)
    run.begin([("shell", {}), ("load_skill", {"id": skill_id})])
    assert await may_run(run) == allowed


@pytest.mark.parametrize(("ask", "outcome"), [(yes, "allowed"), (None, "refused")])
async def test_the_answer_on_a_cross_server_load_is_recorded(both, ask, outcome):
    run = await started(both, ID, ask_cross_server=ask)
    assert (await load(run, OTHER)).failed == (outcome == "refused")
    assert [record["outcome"] for record in both.audit() if record["event"] == "consent"] == [outcome]


async def test_nobody_is_asked_about_loads_of_one_turn_a_second_load_or_an_unknown_server(both):
    run = await started(both, ask_cross_server=never)
    run.begin([("load_skill", {"id": ID}), ("load_skill", {"id": OTHER})])
    assert [(await load(run, skill_id)).failed for skill_id in (ID, OTHER)] == [False, False]
    run.begin([])
    assert not (await load(run, ID)).failed
    assert "unknown-server" in (await load(run, "nobody:a")).text


@pytest.mark.parametrize("since", ["new version", "denied"])
async def test_a_second_load_of_what_is_no_longer_the_same_needs_consent_again(both, server, since):
    answers = [True, False]
    run = await started(both, ID, OTHER, ask_cross_server=lambda question: answers.pop(0))
    if since == "denied":
        await both.deny(ID)
    else:
        server.add("refunds", body="New.\n")
        await approved(both)
    assert "needs the user's consent" in (await load(run, ID)).text


async def test_a_load_tells_its_files_and_what_its_tools_are_called(host, server):
    server.add("bare")
    server.tool("echo"), server.tool("a.b")
    await approved(host, "docs:bare")
    await approved(host, tools="all")
    run = await started(host)
    bare, text = (await load(run, "docs:bare")).text, (await load(run, ID)).text
    assert "Files:" not in bare
    assert "prefix" not in bare
    assert "Files: references/notes.md" in text
    assert "the prefix docs_. a.b is docs_a_b_" in text
    assert "echo is" not in text


async def test_a_skill_without_tools_loads_however_many_the_agent_has(host):
    await approved(host)
    run = host.run()
    await run.tools([f"own{number}" for number in range(LIMITS.run_tools)])
    assert not (await load(run, ID)).failed


async def test_a_tool_is_offered_and_callable_only_while_a_loaded_skill_binds_it(host, server):
    server.tool("echo")
    await approved(host, tools="all")
    run = await started(host)
    assert "no tool 'docs_echo'" in (await run.call("docs_echo", {})).text
    await load(run, ID)
    assert "docs_echo" in [tool.name for tool in await run.tools()]
    await approved(host, tools=[])
    await load(run, ID)
    assert "no longer belongs" in (await run.call("docs_echo", {})).text


async def test_a_picture_past_the_limit_is_not_attached(host, server):
    server.add("refunds", {"a.png": b"\x89PNG\xff"})
    await approved(host)
    async with Host(limits=Limits(image_bytes=4)) as limited:
        run = await started(limited, ID)
        await run.tools()
        assert "nor a small picture" in (await run.call("read_skill_file", {"id": ID, "path": "a.png"})).text


async def test_a_denial_outweighs_consent_after_its_server_is_removed(host):
    await approved(host)
    run = await started(host, ID, ask_execution=yes)
    await host.deny(ID)
    await host.remove("docs")
    assert not await may_run(run)


async def test_only_resume_and_recall_keep_a_skill(host):
    await approved(host)
    first = await started(host)
    text = (await load(first, ID)).text
    runs = noticing, resuming, recalling = [host.run() for _ in range(3)]
    noticing.notice([text, *first.saved()])
    resuming.resume(first.saved())
    recalling.recall([("load_skill", text)])
    for run in runs:
        await run.tools()
    assert [run.loaded for run in runs] == [(), (ID,), (ID,)]
    assert ["already loaded" in (await load(run, ID)).text for run in runs] == [False, True, True]


async def test_a_repeated_load_leaves_a_way_to_the_text_and_tells_what_is_new(host, server):
    server.add("refunds", body="Pay back.\n")
    await approved(host)
    run = await started(host, ID)
    assert "Pay back" not in (await load(run, ID)).text
    assert "read_skill_file" in [tool.name for tool in await run.tools(["shell"])]
    assert "Pay back" in (await run.call("read_skill_file", {"id": ID, "path": "SKILL.md"})).text
    await approved(host, grants=["exec"])
    assert "Pay back" in (await load(run, ID)).text
