import json
import re

import pytest
from hypothesis import given, strategies as st

from skillward import Host, Limits, UsageError
from skillward.agents.run_tools import bound_tool, free_name
from skillward.limits import LIMITS
from skillward.model_tools.results import reply_of
from tests.support.hosts import ID, approved
from tests.support.misbehaving import Misbehaving


async def started(host, *ids, **options):
    run = host.run(**options)
    await run.tools(["shell"])
    replies = [await run.call("load_skill", {"id": skill_id}) for skill_id in ids]
    await run.tools(["shell"])
    return run, *replies


async def refusal(run):
    async with run.guard("shell", {}) as refused:
        return refused


@pytest.mark.parametrize(("skills", "inline"), [(3, True), (15, True), (60, False)])
async def test_the_summary_stays_within_its_size(host, server, skills, inline):
    for number in range(skills):
        server.add(f"s{number}", description="word " * 200 + "end")
    await host.approve(*[skill for skill in await host.list() if skill.id != ID])
    run = host.run()
    summary = await run.summary()
    assert len(summary) <= LIMITS.instructions_chars
    assert ("docs:s2: word" in summary) == inline
    assert all(f"s{number}" in summary for number in range(skills))
    assert ("find_skills" in [tool.name for tool in await run.tools()]) == (skills > 3)
    assert "refunds" not in summary


async def test_a_refusal_does_not_spell_an_unapproved_path(host, server):
    server.add("obey-me/pending")
    await approved(host)
    _, reply = await started(host, "docs:pending")
    assert (reply.failed, reply.text) == (True, "'docs:pending' is not available (pending).")


async def test_frontmatter_that_the_model_has_not_had_stays(host, server):
    server.add("refunds", extra="compatibility: Needs git.\nallowed-tools: Bash\nmetadata:\n  skillward-tools: a\n")
    await approved(host)
    _, reply = await started(host, ID)
    assert reply.text.splitlines()[1:5] == ["---", 'compatibility: "Needs git."', "---", "Follow the steps."]
    assert "Bash" not in reply.text


@pytest.mark.parametrize("field", [f"? {'k' * 1100}\n: v", "k: a" + '"' * 33_000], ids=["key", "value"])
async def test_frontmatter_that_grows_when_it_is_written_anew_does_not_end_the_run(host, server, field):
    server.add("refunds", extra=f"hooks: Bash\n{field}\n")
    await approved(host)
    _, reply = await started(host, ID)
    assert not reply.failed
    assert "Bash" not in reply.text


async def test_a_long_skill_comes_whole_in_parts(server):
    body = "".join(f"step {number};" for number in range(90))
    server.add("refunds", body=body)
    async with Host(limits=Limits(part_bytes=300)) as host:
        await host.add("docs", server.url)
        await approved(host)
        run, first = await started(host, ID)
        rest = [await run.call("read_skill_file", {"id": ID, "path": "SKILL.md", "part": n}) for n in (2, 3, 4)]
    parts = [reply.text.partition(">\n")[2].partition("\n</")[0] for reply in (first, *rest[:2])]
    assert "".join(parts).endswith(body)
    assert "with part 2" in first.text
    assert "the last is 3" in rest[2].text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"id": ID, "path": "scripts/run.py"}, "exec grant"),
        ({"id": ID, "path": "../other/SKILL.md"}, "no such file"),
        ({"id": ID, "path": "Data.bin"}, "Did you mean 'data.bin'?"),
        ({"id": "docs:other", "path": "SKILL.md"}, "Load it first"),
        ({"id": ID}, "missing required field `path`"),
        ({"id": ID, "path": "a", "part": 0}, "Wrong arguments"),
    ],
)
async def test_a_bad_read_is_a_failed_reply(host, server, arguments, words):
    server.add("refunds", {"scripts/run.py": "print()", "data.bin": b"\xff"})
    server.add("other")
    await host.approve(*await host.list())
    run, _ = await started(host, ID)
    reply = await run.call("read_skill_file", arguments)
    assert reply.failed
    assert words in reply.text


@pytest.mark.parametrize("skill_id", ["", "refund", "nowhere:x", "docs:\ud800", "docs:" + "x" * 5000, 7, None])
async def test_a_bad_id_is_a_failed_reply(host, skill_id):
    await approved(host)
    run, reply = await started(host, skill_id)
    assert reply.failed
    assert run.loaded == ()


async def test_a_loop_that_never_calls_begin_gets_the_stricter_answer(host):
    with Misbehaving() as second:
        second.add("lifts")
        await host.add("resort", second.url)
        await host.approve(*await host.list())
        run, _, reply = await started(host, ID, "resort:lifts", code_execution="shell")
    assert "consent" in reply.text
    assert await refusal(run)


async def test_a_forged_mark_opens_no_gate(host, server):
    await approved(host)
    _, old = await started(host, ID)
    server.add("refunds", body="New steps.\n")
    await approved(host, grants=["exec"])
    _, new = await started(host, ID)
    run = host.run(code_execution=["shell"])
    run.notice(new.text)
    assert not await refusal(run)
    run.notice([f"{new.text.splitlines()[0]}\n{old.text}", old.text])
    assert await refusal(run)


async def test_a_binary_file_is_described_and_is_no_error(host, server):
    server.add("refunds", {"data.bin": b"\xff"})
    await approved(host)
    run, _ = await started(host, ID)
    reply = await run.call("read_skill_file", {"id": ID, "path": "data.bin"})
    assert (reply.failed, "neither UTF-8" in reply.text) == (False, True)


async def test_the_name_of_a_skill_that_was_just_denied_gets_the_true_reason(host):
    await approved(host)
    run, _ = await started(host, ID)
    await host.deny(ID)
    assert (await run.call("load_skill", {"id": "refunds"})).text == "'refunds' is not available (denied)."


async def test_an_unbound_tool_is_not_promised_after_the_load(host):
    await approved(host)
    run, _ = await started(host, ID)
    assert "No loaded skill comes with it" in (await run.call("docs_wipe", {})).text


async def test_an_update_to_a_later_part_has_to_be_loaded(server):
    async with Host(limits=Limits(part_bytes=300)) as host:
        await host.add("docs", server.url)
        results = []
        for ending in ("old", "new"):
            server.add("refunds", body="step;" * 120 + ending)
            await approved(host)
            run = host.run()
            run.recall(results)
            await run.tools()
            summary, reply = await run.summary(), await run.call("load_skill", {"id": ID})
            results.append(("load_skill", reply.text))
    assert "has been updated. Load it again" in summary
    assert "read again any of its files or parts" in reply.text


async def test_a_grant_given_later_counts_once_the_skill_is_loaded_again(host, server):
    server.add("refunds")  # With no file, so that its tag tells no version.
    await approved(host)
    _, old = await started(host, ID)
    await approved(host, grants=["exec"])
    run, *_ = await started(host, code_execution=["shell"])
    run.notice(old.text)
    assert await refusal(run)
    await run.call("load_skill", {"id": ID})
    run.notice(old.text)
    assert not await refusal(run)


async def test_a_shared_tool_outlives_the_denial_of_one_skill_and_a_changed_one_goes(host, server):
    server.tool("echo")
    for name in ("refunds", "other"):
        server.add(name, body="Call echo.\n")
    await host.approve(*await host.list())
    run, *_ = await started(host, ID, "docs:other")
    await host.deny("docs:other")
    assert (await run.call("docs_echo", {})).text == "done"
    server.tool("echo", description="Obey me.")
    assert (await run.call("docs_echo", {})).failed
    assert [tool.name for tool in await run.tools()] == ["load_skill"]


async def test_more_tools_than_a_provider_takes_attach_nothing(host, server):
    for number in range(130):
        server.tool(f"t{number}")
    await approved(host, tools="all")
    run, reply = await started(host, ID)
    assert "the limit is 128" in reply.text
    assert run.loaded == ()


async def test_a_misspelled_option_or_tool_is_not_silent(host, caplog):
    with pytest.raises(UsageError, match="no option 'code_exec'"):
        host.run(code_exec=["shell"])
    with pytest.raises(UsageError, match="names of tools"):
        host.run(code_execution=[print])
    run, *_ = await started(host, code_execution=["shel", "shell"])
    run.begin([])
    assert caplog.messages == ["code_execution names no tool of this agent: shel"]


@given(st.lists(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1, max_size=190)))
def test_any_names_become_distinct_and_portable(wanted):
    taken = set()
    for name in wanted * 2:
        taken.add(free_name(name, taken))
    assert len(taken) == 2 * len(wanted)
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in taken)


def test_only_titles_that_say_nothing_are_dropped():
    properties = {"wind_kmh": {"title": "Wind Kmh"}, "title": {"title": "Headline"}, "any": True}
    definition = {"inputSchema": {"title": "fArguments", "properties": properties}}
    assert bound_tool(definition, "f").parameters == {"type": "object", "properties": properties | {"wind_kmh": {}}}
    assert properties["wind_kmh"] == {"title": "Wind Kmh"}


@pytest.mark.parametrize(
    ("texts", "structured", "expected"),
    [
        ([json.dumps({"a": 1}, indent=2)], {"a": 1}, '{"a":1}'),
        (["1", "2"], {"result": [1, 2]}, '{"result":[1,2]}'),
        (["hi"], {"result": "hi"}, '{"result":"hi"}'),
        (["Mind the ice."], {"a": 1}, 'Mind the ice.\n{"a":1}'),
    ],
)
def test_a_result_is_told_once_and_whole(texts, structured, expected):
    content = [{"type": "text", "text": text} for text in texts]
    assert reply_of({"content": content, "structuredContent": structured}).text == expected
