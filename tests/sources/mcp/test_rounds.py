"""Servers that want a request again, or want a person to open a page."""

import pytest

from skillward.errors import ServerFault, ServerUnreachable
from tests.sources.mcp.ways import NOTES, each_transport, fails
from tests.support.misbehaving import RpcError

PAGE = "https://docs.example/connect?flow=1"


def again(state, **more):
    return {"resultType": "input_required", "requestState": state, **more}


def asks_to_open(server, url, message="Connect your account."):
    """Make `tools/call` ask for this page, in the way of the server's era."""
    page = {"mode": "url", "url": url, "message": message, "elicitationId": "1"}

    def reply(*_):
        if server.era == "handshake":
            raise RpcError(-32042, "Connect first", {"elicitations": [page]})
        return again("1", inputRequests={"connect": {"method": "elicitation/create", "params": page}})

    server.replies["tools/call"] = reply


@each_transport
async def test_a_request_is_sent_again_with_the_latest_state(server, upstream):
    states = {None: again("one"), "one": again("", inputRequests={})}
    for method in ("tools/call", "resources/read"):
        server.replies[method] = lambda request, _: states.get(request.params.get("requestState"))
    assert (await upstream.call(server.tools["echo"], {"a": 1}))["structuredContent"] == {"a": 1}
    assert await upstream.read(NOTES) == b"Notes.\n"
    for requests in map(server.seen, server.replies):
        assert [request.params.get("requestState") for request in requests] == [None, "one", ""]
        assert len({request.id for request in requests}) == 3


async def test_repeats_are_bounded_in_number_and_time(server, connect):
    server.replies["tools/call"] = lambda *_: again("1")
    with fails(ServerFault, "reply-incomplete"):
        await connect(input_rounds=2).call(server.tools["echo"], {})
    assert len(server.seen("tools/call")) == 3
    with fails(ServerUnreachable, "timeout"):
        await connect(input_rounds=10**6, tool_call_seconds=0.3).call(server.tools["echo"], {})


@pytest.mark.parametrize(
    "reply", [again("1", inputRequests={"a": {"method": "roots/list"}}), again(None), again(7), {"resultType": "task"}]
)
async def test_a_call_that_needs_more_than_its_state_is_made_once(server, upstream, reply):
    server.replies["tools/call"] = lambda *_: reply
    with fails(ServerFault, "reply-incomplete"):
        await upstream.call(server.tools["echo"], {})
    assert len(server.seen("tools/call")) == 1


@pytest.mark.parametrize("era", ["modern", "handshake"])
async def test_a_page_to_open_goes_to_people_only_and_is_inert(server, connect, caplog, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value")
    upstream = connect(server.source(token_env="TOKEN"))
    asks_to_open(server, f"{PAGE}&t=s3cret-value", "Connect\n\x1b[2J your account.")
    with fails(ServerFault, "visit-needed") as caught:
        await upstream.call(server.tools["echo"], {})
    assert "docs.example" not in str(caught.value)
    for told in (caught.value.for_people(), caplog.messages[0]):
        assert f"{PAGE}&t=[secret]" in told
        assert told.isprintable()
    assert len(server.seen("tools/call")) == 1
    server.replies.clear()
    assert await upstream.call(server.tools["echo"], {})


@pytest.mark.parametrize("era", ["modern", "handshake"])
@pytest.mark.parametrize(
    "url", ["javascript:go()", "file:///etc/hosts", "https://docs.example@other.example/", f"{PAGE}\x1b[2J", None]
)
async def test_an_address_that_is_no_plain_web_page_is_not_passed_on(server, upstream, caplog, url):
    asks_to_open(server, url)
    with pytest.raises(ServerFault) as caught:
        await upstream.call(server.tools["echo"], {})
    assert caught.value.rule != "visit-needed"
    assert str(url) not in caught.value.for_people() + caplog.text
