"""Discovery, reads and tools against a server that keeps to the protocol."""

import asyncio
import codecs
import json
import random

import pytest

from skillward.errors import ServerFault, ServerUnreachable, UnknownSkill, UsageError
from skillward.limits import MIB
from skillward.source import Source
from skillward.sources.mcp.client import McpUpstream
from skillward.sources.upstream import ErrorReply
from tests.sources.mcp.ways import ALPHA, NOTES, each_era, each_framing, each_transport, fails, until
from tests.support.misbehaving import HANDSHAKE, INDEX, MODERN, RpcError


@each_era
@each_framing
async def test_lists_gets_reads_and_calls(server, upstream, era):
    server.add("team/beta", {"a b.bin": b"\xff\x00"})
    server.page_size, server.ttl_ms = 1, 5000
    assert not server.log

    listing = await upstream.listing()
    assert (listing.form, listing.items) == ("extension", [server.entry("alpha"), server.entry("team/beta")])
    assert (listing.declaration.protocol, listing.ttl_ms) == ((MODERN, 5000) if era == "modern" else (HANDSHAKE, None))
    assert not server.reads
    assert await upstream.get(ALPHA) == server.entry("alpha")
    assert await upstream.read("skill://team/beta/a%20b.bin") == b"\xff\x00"
    assert await upstream.tools() == [server.tools["echo"]]
    assert (await upstream.call(server.tools["echo"], {"a": None}, None))["structuredContent"] == {"a": None}
    with pytest.raises(UnknownSkill):
        await upstream.get("skill://none/SKILL.md")
    with pytest.raises(UnknownSkill):
        await upstream.read("skill://alpha/none.md")


@each_era
@each_framing
async def test_a_16_mib_file_loads(server, upstream):
    data = random.Random(1).randbytes(16 * MIB)
    server.tampered[NOTES] = data
    assert await upstream.read(NOTES) == data


async def test_a_16_mib_file_loads_at_six_bytes_a_character(server, upstream):
    server.tampered[NOTES] = data = b"\x01" * 16 * MIB
    assert await upstream.read(NOTES) == data


@each_era
async def test_without_the_declaration_only_the_index_is_asked_for(server, upstream):
    server.form = "index"
    listing = await upstream.listing()
    assert (listing.form, [item["url"] for item in listing.items]) == ("index", [ALPHA])
    with fails(ServerFault, "not-declared"):
        await upstream.get(ALPHA)
    with fails(ServerFault, "not-declared"):
        await upstream.request("resources/directory/read", {"uri": "skill://alpha"})
    assert server.reads == [INDEX]
    assert not [request for request in server.log if "skills/" in request.method or "directory" in request.method]


async def test_the_extension_wins_over_the_index(server, upstream):
    server.form = "both"
    assert (await upstream.listing()).form == "extension"
    assert not server.reads
    assert json.loads(await upstream.read(INDEX))["skills"][0]["url"] == ALPHA


@pytest.mark.parametrize("code", [-32602, -32002, -32601, 0])
async def test_no_index_is_no_form(server, upstream, code):
    server.form = "none"
    server.replies["resources/read"] = refuse(code)
    listing = await upstream.listing()
    assert (listing.form, listing.items) == (None, [])


async def test_a_failing_index_is_not_taken_for_a_missing_one(server, upstream):
    server.form = "index"
    server.replies["resources/read"] = refuse(-32603)
    with fails(ServerFault, "server-error"):
        await upstream.listing()


@pytest.mark.parametrize("code", [-32002, -32601, -32603])
async def test_only_invalid_params_withdraws_a_skill(server, upstream, code):
    server.replies["skills/get"] = refuse(code)
    with fails(ServerFault, "server-error"):
        await upstream.get(ALPHA)


def refuse(code):
    def reply(request, result):
        raise RpcError(code)

    return reply


async def test_an_index_with_a_bom(server, upstream):
    server.form = "index"
    server.tampered[INDEX] = codecs.BOM_UTF8 + b'{"skills": [{"name": "a"}, 7]}\r\n'
    assert (await upstream.listing()).items == [{"name": "a"}, 7]


async def test_reads_ignore_the_cache_hint(server, upstream):
    server.ttl_ms = 3_600_000
    await upstream.read(NOTES)
    server.tampered[NOTES] = b"new"
    assert await upstream.read(NOTES) == b"new"


async def test_missing_cache_hints_are_tolerated_and_visible(server, upstream):
    server.ttl_ms = None
    server.replies["resources/read"] = lambda request, result: result.update(extra=None)
    assert (await upstream.listing()).ttl_ms is None
    assert await upstream.tools()
    assert set(await upstream.request("resources/read", {"uri": NOTES})) == {"resultType", "contents", "extra"}


async def test_a_raw_request_gives_the_error_code_and_data(upstream):
    listed = await upstream.request("resources/directory/read", {"uri": "skill://alpha"})
    assert [child["uri"] for child in listed["resources"]] == [ALPHA, NOTES]
    with pytest.raises(ErrorReply) as caught:
        await upstream.request("skills/get", {"uri": "skill://none"})
    assert (caught.value.code, caught.value.data) == (-32602, {"uri": "skill://none"})
    with pytest.raises(UsageError):
        await upstream.request("tools/call", {"name": "echo"})


@each_transport
async def test_many_reads_share_one_connection_and_get_their_own_replies(server, upstream):
    server.add("many", {f"{n}.txt": str(n) for n in range(200)})
    replies = await asyncio.gather(*(upstream.read(f"skill://many/{n}.txt") for n in range(200)))
    assert replies == [b"%d" % n for n in range(200)]
    assert len(server.seen("server/discover")) == 1


async def test_no_tools_are_asked_of_a_server_without_any(server, upstream):
    server.tools.clear()
    assert await upstream.tools() == []
    assert not server.seen("tools/list")


async def test_a_bad_tool_costs_no_other(server, upstream):
    server.tool("bad", inputSchema={"properties": {"a": {"type": "string", "x-mcp-header": "a b"}}})
    server.tools["nameless"] = {"name": 7}
    assert [tool["name"] for tool in await upstream.tools()] == ["echo"]


async def test_header_parameters_follow_the_given_definition(server, upstream):
    schema = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
    await upstream.call({"name": "echo", "inputSchema": schema}, {"region": "eu"}, None)
    headers = server.seen("tools/call")[0].headers
    assert (headers["mcp-param-region"], headers["mcp-name"], headers["mcp-method"]) == ("eu", "echo", "tools/call")


async def test_a_header_mismatch_causes_no_listing_and_no_second_call(server, upstream):
    server.replies["tools/call"] = refuse(-32020)
    with fails(ServerFault, "server-error"):
        await upstream.call(server.tools["echo"], {}, None)
    assert (len(server.seen("tools/call")), server.seen("tools/list")) == (1, [])


async def test_a_result_is_not_validated(server, upstream):
    server.tool("odd", lambda arguments: {"content": 7}, outputSchema={"$ref": server.url})
    tool = (await upstream.tools())[1]
    assert (await upstream.call(tool, {}, None))["content"] == 7


@each_era
@each_transport
async def test_progress_passes_through(server, upstream):
    server.replies["tools/call"] = lambda request, result: request.progress(1, 2, "half")
    seen = []

    async def progress(*update):
        seen.append(update)

    await upstream.call(server.tools["echo"], {}, progress)
    assert seen == [(1, 2, "half")]


@pytest.mark.parametrize(("transport", "era"), [("stdio", "modern"), ("stdio", "handshake"), ("http", "handshake")])
async def test_cancellation_passes_through(server, upstream):
    server.hang("tools/call")
    call = asyncio.create_task(upstream.call(server.tools["echo"], {}, None))
    await until(lambda: server.seen("tools/call"))
    call.cancel()
    await until(lambda: server.seen("notifications/cancelled"))
    assert server.seen("notifications/cancelled")[0].params["requestId"] == server.seen("tools/call")[0].id
    assert await upstream.read(NOTES) == b"Notes.\n"


@each_transport
async def test_a_slow_tool_times_out_and_keeps_the_connection(server, connect):
    upstream = connect(tool_call_seconds=0.1)
    server.hang("tools/call")
    with fails(ServerUnreachable, "timeout"):
        await upstream.call(server.tools["echo"], {}, None)
    await upstream.read(NOTES)
    assert len(server.seen("server/discover")) == 1


@pytest.mark.parametrize("method", ["sampling/createMessage", "elicitation/create", "roots/list"])
@pytest.mark.parametrize(("transport", "era"), [("stdio", "handshake")])
async def test_the_server_gets_nothing_of_the_client(server, upstream, method):
    params = {"messages": [], "maxTokens": 1, "message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    server.replies["tools/call"] = lambda request, _: request.send({"id": "q", "method": method, "params": params})
    await upstream.call(server.tools["echo"], {}, None)
    await until(lambda: server.seen(""))
    assert "error" in server.seen("")[0].params
    assert server.seen("initialize")[0].params["capabilities"] == {}


@each_era
@each_transport
@pytest.mark.parametrize("what", ["resources", "tools"])
async def test_an_announcement_ends_one_wait(server, upstream, what):
    await upstream.listing()
    await until(lambda: server.notify(what))
    await upstream.changed()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(upstream.changed(), 0.05)


@each_era
@each_transport
async def test_a_lost_connection_ends_the_wait(server, connect):
    upstream = connect(fresh_min_seconds=0)
    await upstream.listing()
    await until(lambda: server.notify())
    await upstream.changed()
    server.stop()
    await upstream.changed()
    with pytest.raises(ServerUnreachable):
        await upstream.listing()
    server.start()
    await upstream.listing()
    await until(lambda: server.notify())
    await upstream.changed()


@each_era
@each_transport
async def test_a_read_survives_a_restart(server, upstream):
    await upstream.read(NOTES)
    server.stop()
    server.start()
    assert await upstream.read(NOTES) == b"Notes.\n"


@pytest.mark.parametrize("era", ["handshake"])
async def test_a_call_is_not_repeated_on_an_expired_session(server, upstream):
    await upstream.read(NOTES)
    server.stop()
    server.start()
    with fails(ServerUnreachable, "disconnected"):
        await upstream.call(server.tools["echo"], {}, None)
    assert not server.seen("tools/call")
    assert await upstream.call(server.tools["echo"], {}, None)


@each_era
@each_transport
@pytest.mark.parametrize("stage", ["server/discover", "resources/read"])
async def test_another_task_closes_it_and_fails_what_waits(server, upstream, stage):
    server.hang(stage)
    read = asyncio.create_task(upstream.read(NOTES))
    await until(lambda: server.seen(stage))
    await asyncio.create_task(upstream.close())
    with fails(ServerUnreachable, "closed"):
        await read
    with fails(ServerUnreachable, "closed"):
        await upstream.listing()


async def test_cancelling_the_first_caller_leaves_the_connection_to_the_second(server, upstream):
    server.hang("server/discover")
    first, second = (asyncio.create_task(upstream.read(NOTES)) for _ in range(2))
    await until(lambda: server.log)
    first.cancel()
    server.release()
    assert await second == b"Notes.\n"


def test_a_folder_is_no_mcp_server():
    with pytest.raises(UsageError):
        McpUpstream(Source(kind="folder", location="/skills"))


@each_transport
@pytest.mark.parametrize("value", ["\udcff", object()], ids=["surrogate", "object"])
async def test_arguments_that_are_no_json_cost_no_connection(server, upstream, value):
    with pytest.raises(UsageError):
        await upstream.call(server.tools["echo"], {"a": value}, None)
    await upstream.read(NOTES)
    assert len(server.seen("server/discover")) == 1


async def test_an_old_declaration_is_renewed_where_no_session_would_tell(server, connect):
    upstream = connect(fresh_max_seconds=0)
    server.form = "index"
    assert (await upstream.listing()).form == "index"
    server.form = "extension"
    assert (await upstream.listing()).form == "extension"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(upstream.changed(), 0.05)


@pytest.mark.parametrize(("transport", "era"), [("stdio", "modern"), ("http", "handshake")])
async def test_a_process_or_session_is_kept(server, connect):
    upstream = connect(fresh_max_seconds=0)
    await upstream.listing()
    await upstream.listing()
    assert len(server.seen("server/discover")) == 1
