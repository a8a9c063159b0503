"""The shortcut against the SDK: the same status, the same reply and the same calls to the catalog."""

import json
from base64 import b64decode

import pytest
from hypothesis import given, settings, strategies as st
from mcp.shared.inbound import encode_header_value

from skillward.catalog.catalog import ANYONE
from skillward.errors import ServerUnreachable, UnknownSkill
from skillward.server import handles, pages
from skillward.server.endpoint import Endpoint
from skillward.skill.origin import origins
from tests.support.endpoints import LOCAL, META, post, request
from tests.support.memory_catalog import MemoryCatalog

URI = "skill://docs/s/SKILL.md"
FILES = {"я b.md": '\ufeff"\\\x00\u2028😀\r\n', "p.png": b"\xff\x00", "f.bin": b"\xfe", "empty": ""}
TEXTS = ["Vérifier — “déjà” → ✅", "Проверить заказ", "检查订单 🚀", "é\u0301\x7f\x85\ufffd\U0010ffff"]


@pytest.fixture(autouse=True)
def fixed(monkeypatch):
    monkeypatch.setattr(handles, "time", lambda: 0)
    monkeypatch.setattr(pages, "PAGE_WEIGHT", 4)


def make_catalog():
    catalog = MemoryCatalog()
    catalog.put("docs:s", FILES, extra="none: null\nodd: [1e30, 0.1, 123456789012345678901234567890, {a: ~}]\n")
    catalog.put("docs:asks", native=False)
    catalog.put("plain", dynamic=True)
    return catalog


def well_formed():
    handle = handles._handle(MemoryCatalog.secret, make_catalog().skills["docs:s"][0], ANYONE, 10)
    uris = [URI, "skill://plain/SKILL.md", "skill://docs/asks/SKILL.md", "skill://index.json", "skill://docs/s/f.bin"]
    uris += ["skill://docs/s/%D1%8F%20b.md", "skill://docs/s/я b.md", "skill://docs/s/empty", "skill://plain/no", "x"]
    calls = [("load_skill", {"id": id}) for id in ("docs:s", "docs:asks", "plain", "nobody", 5, None)]
    calls += [("find_skills", arguments) for arguments in ({"query": "thing"}, {"limit": 1}, {"limit": 0}, {}, None)]
    calls += [("read_skill_file", {"handle": h, "path": p}) for h in (handle, "dead") for p in (*FILES, "no")]
    cases = [request(method, uri=uri) for method in ("skills/get", "resources/read") for uri in uris]
    cases += [request("skills/list", **more) for more in ({}, {"cursor": pages._cursor(URI)}, {"cursor": "bad"})]
    cases += [request("tools/call", name=name, arguments=arguments) for name, arguments in calls]
    return [({name: encode_header_value(value) for name, value in h.items()}, message) for h, message in cases]


CASES = well_formed()


async def compare(headers, message, prepare=lambda catalog: None):
    """Assert that both paths agree, and return whether the shortcut answered."""
    outcomes, by_sdk = [], []
    for shortcut in (True, False):
        catalog = make_catalog()
        prepare(catalog)
        app = Endpoint(catalog, name="test", address=LOCAL, shortcut=shortcut)

        async def note(ctx, call_next, shortcut=shortcut):
            by_sdk.append(shortcut)
            return await call_next(ctx)

        app.server.middleware.append(note)
        async with app.running():
            outcomes.append((json.dumps(await post(app, headers, message), sort_keys=True), catalog.calls))
    assert outcomes[0] == outcomes[1]
    return by_sdk == [False]


@pytest.mark.parametrize(("headers", "message"), CASES)
async def test_a_well_formed_read_takes_the_shortcut_and_gets_the_sdks_answer(headers, message):
    assert await compare(headers, message)


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(TEXTS).map(str.encode) | st.text().map(str.encode) | st.binary(), min_size=1, max_size=3)
)
async def test_each_version_of_a_file_is_answered_alike_whatever_was_read_before(versions):
    catalog = MemoryCatalog()
    ours, sdk = (Endpoint(catalog, name="test", address=LOCAL, shortcut=shortcut) for shortcut in (True, False))
    case = request("resources/read", uri="skill://docs/s/a.md")
    async with ours.running(), sdk.running():
        for data in versions * 2:
            catalog.put("docs:s", {"a.md": data})
            catalog.calls.clear()
            first, again = await post(ours, *case), await post(ours, *case)
            assert len(catalog.calls) == 2
            assert first == again == await post(sdk, *case)
            [sent] = first[1]["result"]["contents"]
            assert (sent["text"].encode() if "text" in sent else b64decode(sent["blob"])) == data


async def test_a_load_gives_the_text_of_now_under_the_tag_of_its_own_skill(catalog, rpc):
    for id, text in [("a:s", TEXTS[1]), ("b:s", TEXTS[1]), ("a:s", TEXTS[2]), ("a:s", TEXTS[2]), ("a:s", TEXTS[1])]:
        catalog.put(id, extra=f"license: {text}\n")
        loaded = (await rpc("tools/call", name="load_skill", arguments={"id": id}))["structuredContent"]
        assert text in loaded["instructions"]
        assert [origin.skill for origin in origins(loaded["instructions"])] == [id]


@pytest.mark.parametrize("text", TEXTS[:3])
async def test_a_skill_in_any_script_is_answered_alike(text):
    for case in (
        request("skills/get", uri=URI),
        request("resources/read", uri=URI),
        request("tools/call", name="load_skill", arguments={"id": "docs:s"}),
        request("tools/call", name="find_skills", arguments={"query": text}),
    ):
        assert await compare(*case, lambda catalog: catalog.put("docs:s", description=text))


@pytest.mark.parametrize("error", [UnknownSkill("gone"), ServerUnreachable("down"), RuntimeError("secret")])
@pytest.mark.parametrize(
    "case", [request("resources/read", uri=URI), request("tools/call", name="load_skill", arguments={"id": "plain"})]
)
async def test_a_failing_catalog_is_asked_once_and_answered_alike(error, case):
    def prepare(catalog):
        async def fail(*_):
            catalog.calls.append("failed")
            raise error

        catalog.read = catalog.load = fail

    assert await compare(*case, prepare)


@pytest.mark.parametrize("name", ["mcp-method", "mcp-name", "mcp-protocol-version", "accept", "content-type"])
async def test_a_repeated_header_is_left_to_the_sdk(name):
    headers, message = request("resources/read", uri=URI)
    assert not await compare([(name, "other"), *headers.items()], message)


@pytest.mark.parametrize("inside", [b'"\xff"', b'"\\ud800"', b"NaN", b"1e999", b"9" * 5000, b"[" * 250 + b"]" * 250])
@pytest.mark.parametrize("place", ["id", "uri", "_meta"])
async def test_json_that_parsers_read_differently_is_answered_alike(inside, place):
    headers, message = request("skills/get", uri=URI)
    {"id": message, "uri": message["params"], "_meta": message["params"]["_meta"]}[place][place] = "HERE"
    await compare(headers, json.dumps(message).encode().replace(b'"HERE"', inside))


ABSENT = object()
WORDS = st.sampled_from(["", "2.0", "2026-07-28", "2099-01-01", URI, "skills/get", "load_skill", "info", "*/*"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "version", "roots"]), inner),
    max_leaves=3,
)
RESERVED = [f"io.modelcontextprotocol/{key}" for key in ("clientInfo", "logLevel")]
PLACES = [
    *((key,) for key in ("jsonrpc", "id", "method", "params", "result")),
    *(("params", key) for key in ("_meta", "uri", "cursor", "name", "arguments", "requestState", "inputResponses")),
    *(("params", "_meta", key) for key in (*META, *RESERVED, "progressToken", "progress_token", "other")),
    *(("params", "arguments", key) for key in ("id", "query", "limit", "part", "other")),
]
HEADERS = ["accept", "content-type", "mcp-method", "mcp-name", "mcp-protocol-version", "mcp-param-id", "mcp-session-id"]
HEADER_VALUES = WORDS | st.sampled_from([ABSENT, "application/json", "text/plain", "=?base64?eA==?=", "я"])


@settings(max_examples=400)
@given(
    st.sampled_from(CASES),
    st.lists(st.tuples(st.sampled_from(PLACES), st.just(ABSENT) | JSON), max_size=2),
    st.just({}) | st.dictionaries(st.sampled_from(HEADERS), HEADER_VALUES, max_size=1),
)
async def test_any_edit_of_a_request_is_answered_alike(case, edits, header_edits):
    headers, message = json.loads(json.dumps(case))
    for (*parents, key), value in edits:
        target = message
        for parent in parents:
            target = target.get(parent) if isinstance(target, dict) else None
        if isinstance(target, dict):
            target.pop(key, None) if value is ABSENT else target.update({key: value})
    await compare({name: value for name, value in (headers | header_edits).items() if value is not ABSENT}, message)
