"""One rule over every route of `serve` and `gateway`, and the gateway's record of each refusal."""

import json
import time
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from skillward.catalog.access import Rules
from skillward.host.gateway import ApprovedCatalog
from skillward.server import handles
from skillward.sources.files.catalog import PublishedCatalog
from tests.server.guarded import guarded, until
from tests.support.hosts import ID, approved
from tests.support.processes import SKILLWARD
from tests.support.skills import write_skill

ALL = '[[allow]]\ncallers = ["*"]\nskills = ["*"]\n'
HIDING = ALL + '[[deny]]\ngroups = ["outside"]\nskills = ["*secret"]\n'


@asynccontextmanager
async def with_rules(catalog, file, text, labelled=True):
    file.write_text(text)
    async with guarded(catalog, rules=Rules(file, labelled=labelled)) as server:
        yield server


@pytest.mark.parametrize("command", ["serve", "gateway"])
async def test_a_hidden_skill_answers_on_every_route_like_one_that_never_was(command, host, tmp_path):
    for name in ("open", "secret"):
        write_skill(tmp_path / "skills", name, {"more/notes.md": f"{name} notes"}, description=f"The {name} work.")
    catalog, label, root = PublishedCatalog([tmp_path / "skills"]), "", "skill://"
    if command == "gateway":
        await host.add("team", tmp_path / "skills")
        await host.approve(*await host.list("team"))
        catalog, label, root = ApprovedCatalog(host), "team:", "skill://team/"

    async def overview(token):
        methods = ("skills/list", "resources/list", "prompts/list", "server/discover")
        replies = [await server.rpc(token, method) for method in methods]
        replies.append(await server.rpc(token, "resources/read", uri="skill://index.json"))
        assert {(reply["cacheScope"], reply["ttlMs"]) for reply in replies} == {("private", 0)}
        if label:
            replies.append(await server.rpc(token, "resources/directory/read", uri="skill://team"))
        replies += [await server.tool(token, "find_skills", query=query) for query in ("work", "")]
        return ["secret" in json.dumps(reply) for reply in replies], replies[-2]["structuredContent"]["total"]

    async def answers(token, name):
        held = handle.replace("secret", name)
        replies = [
            await server.rpc(token, "skills/get", uri=f"{root}{name}/SKILL.md"),
            await server.rpc(token, "resources/read", uri=f"{root}{name}/SKILL.md"),
            await server.rpc(token, "resources/read", uri=f"{root}{name}/more/notes.md"),
            await server.rpc(token, "resources/directory/read", uri=f"{root}{name}"),
            await server.rpc(token, "resources/directory/read", uri=f"{root}{name}/more"),
            await server.rpc(token, "prompts/get", name=f"{label}{name}"),
            await server.tool(token, "load_skill", id=f"{label}{name}"),
            await server.tool(token, "load_skill", id=f"{root}{name}/SKILL.md"),
            await server.tool(token, "read_skill_file", handle=held, path="more/notes.md"),
            await server.tool(token, "call_skill_tool", handle=held, tool="any", arguments={}),
        ]
        return [json.dumps(reply).replace(name, "NAME") for reply in replies]

    async with with_rules(catalog, tmp_path / "access.toml", ALL, bool(label)) as server:
        insider, outsider = server.token("insider"), server.token("outsider", groups=("outside",))
        handle = (await server.tool(outsider, "load_skill", id=f"{label}secret"))["structuredContent"]["handle"]
        before = await answers(outsider, "secret")
        async with server.stream(outsider) as lines:
            await anext(lines)
            (tmp_path / "access.toml").write_text(HIDING)
            await anext(line async for line in lines if "list_changed" in line)
        for token, sees, total in [(insider, True, 2), (outsider, False, 1)] * 2:
            seen, found = await overview(token)
            assert (set(seen), found) == ({sees}, total)
        hidden = await answers(outsider, "secret")
        if label:
            assert [(r["actor"], r["rule"]) for r in host.audit()][-10:] == [("outsider", "access-denied")] * 10
        assert hidden == await answers(outsider, "absent")
        by_name = [await server.tool(outsider, "load_skill", id=name) for name in ("secret", "other:secret", "absent")]
        assert by_name == [by_name[-1]] * 3
        assert all(old != new for old, new in zip(before[:-1], hidden, strict=False))


async def test_a_listener_hears_nothing_of_a_hidden_skill(host, server, tmp_path):
    server.add("secret")
    async with with_rules(ApprovedCatalog(host), tmp_path / "access.toml", HIDING) as gateway:
        insider, outsider = gateway.token("insider"), gateway.token("outsider", groups=("outside",))
        await gateway.rpc(insider)
        async with gateway.stream(outsider) as unheard, gateway.stream(insider) as heard:
            await approved(host, "docs:secret")
            await anext(line async for line in heard if "list_changed" in line)
            gateway.revoke("outsider")
            assert not [line async for line in unheard if "list_changed" in line]


async def test_the_audit_tells_a_forged_handle_from_an_expired_one_and_a_pending_skill(
    host, server, tmp_path, monkeypatch
):
    server.add("secret")
    await approved(host)
    async with with_rules(ApprovedCatalog(host), tmp_path / "access.toml", HIDING) as gateway:
        token, other = gateway.token(groups=("outside",)), gateway.token("other")
        handle = (await gateway.tool(token, "load_skill", id=ID))["structuredContent"]["handle"]
        monkeypatch.setattr(handles, "time", lambda: time.time() + 13 * 3600)
        attempts = (token, handle), (other, handle), (token, handle[:-2]), (token, "x"), (token, "docs:secret@1")
        replies = [await gateway.tool(who, "read_skill_file", handle=held, path="SKILL.md") for who, held in attempts]
    assert all(reply == replies[0] and reply["isError"] for reply in replies)
    assert [record["rule"] for record in host.audit()][-5:] == ["handle-expired", *["handle-invalid"] * 3, "pending"]


async def test_a_callers_credential_goes_neither_upstream_nor_into_the_audit(host, server):
    server.tool("echo")
    await approved(host, tools="all")
    async with guarded(ApprovedCatalog(host)) as gateway:
        token = gateway.token()
        handle = (await gateway.tool(token, "load_skill", id=ID))["structuredContent"]["handle"]
        await gateway.tool(token, "call_skill_tool", handle=handle, tool="echo", arguments={})
    [call] = server.seen("tools/call")
    assert "host" in call.headers
    assert token not in repr([[vars(seen) for seen in server.log], list(host.audit())])


async def test_broken_rules_make_a_server_not_ready(host, tmp_path):
    async def not_ready():
        return (await gateway.get("/readyz")).status_code == 503

    await approved(host)
    async with with_rules(ApprovedCatalog(host), tmp_path / "access.toml", ALL) as gateway:
        token = gateway.token()
        assert (await gateway.rpc(token))["skills"]
        (tmp_path / "access.toml").unlink()
        await until(not_ready)
        assert "access rules" in (await gateway.rpc(token))["message"]


async def test_the_stdio_gateway_names_the_local_user(host, home):
    await approved(host)
    environment = {"LOGNAME": "local-user", "SKILLWARD_HOME": str(home)}
    gateway = StdioServerParameters(command=SKILLWARD[0], args=[*SKILLWARD[1:], "gateway"], env=environment)
    async with Client(gateway) as client:
        await client.read_resource("skill://docs/refunds/SKILL.md")
    [delivery] = [record for record in host.audit() if record["outcome"] == "delivered"]
    assert delivery["actor"].startswith("local-user@")
