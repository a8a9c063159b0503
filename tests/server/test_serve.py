"""`skillward serve` as a process."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest
from mcp import Client, StdioServerParameters
from mcp.extensions.skills.client import SkillsClientExtension

from skillward.limits import LIMITS
from tests.support.endpoints import request
from tests.support.processes import SKILLWARD, free_port, listening, serving, skillward
from tests.support.skills import skill_text, write_skill

SIGNALS = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
HANDSHAKE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def line(method, **params):
    return json.dumps(request(method, **params)[1]) + "\n"


@contextmanager
def exchange(port, method, headers, message=None):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, "/mcp", message and json.dumps(message), headers)
        yield connection.getresponse()
    finally:
        connection.close()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_skill_at_both_limits_and_the_tools_work_over_stdio(tmp_path, mode):
    files = {f"f{n}": b"" for n in range(LIMITS.skill_files - 2)}
    files["large.txt"] = b"a" * (LIMITS.skill_bytes - len(skill_text("big")))
    write_skill(tmp_path, "big", files)
    server = StdioServerParameters(command=SKILLWARD[0], args=[*SKILLWARD[1:], "serve", str(tmp_path)])
    async with Client(server, mode=mode, extensions=[SkillsClientExtension()]) as client:
        skills = client.extension(SkillsClientExtension)
        [skill] = (await skills.list_skills()).skills
        assert len(skill.resources) == 512
        assert (await skills.read_file(skill, "large.txt")).content == files["large.txt"]
        assert "Follow the steps." in (await client.call_tool("load_skill", {"id": "big"})).content[0].text
        assert len((await client.list_tools()).tools) == 3


async def test_an_edit_on_disk_is_announced_and_served(tmp_path):
    write_skill(tmp_path, "notes")
    with serving("serve", tmp_path) as url:
        async with Client(url, extensions=[SkillsClientExtension()]) as client:
            skills = client.extension(SkillsClientExtension)
            await skills.list_skills()
            async with client.listen(resources_list_changed=True) as events:
                (tmp_path / "next").write_text(skill_text("notes", body="Edited."))
                (tmp_path / "next").replace(tmp_path / "notes/SKILL.md")
                await anext(events)
            [skill] = (await skills.list_skills()).skills
            assert (await skills.read_file(skill)).text.endswith("Edited.")


def test_piped_requests_are_answered_and_findings_are_inert_lines(tmp_path):
    write_skill(tmp_path, "good")
    write_skill(tmp_path, "bad\x1b[2J\nforged", {"SKILL.md": "no frontmatter"})
    done = skillward("serve", tmp_path, input=line("skills/list"))
    assert [skill["uri"] for skill in json.loads(done.stdout)["result"]["skills"]] == ["skill://good/SKILL.md"]
    finding, summary = done.stderr.splitlines()
    assert "bad<U+001B>[2J<U+000A>forged" in finding
    assert summary == "Serving 1 skill (1 error)."


def test_an_endless_line_ends_the_server_with_its_cause(tmp_path):
    done = skillward("serve", tmp_path, input="x" * (LIMITS.request_bytes + 1), code=2)
    assert "over 4 MiB" in done.stderr


@SIGNALS
def test_a_signal_ends_a_stdio_server_whose_input_is_open(tmp_path, number):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SKILLWARD, "serve", tmp_path], text=True, **pipes) as process:
        process.stdin.write(line("skills/list"))
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["result"]["skills"] == []
        process.send_signal(number)
        assert process.wait(30) == 0
        assert [text[:7] for text in process.stderr] == ["Serving"]


@SIGNALS
def test_a_signal_ends_an_http_server_with_open_streams(tmp_path, number):
    port = free_port()
    headers, listen = request("subscriptions/listen", notifications={"resourcesListChanged": True})
    plain = {name: value for name, value in headers.items() if not name.startswith("mcp-")}
    initialize = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HANDSHAKE}
    with listening([*SKILLWARD, "serve", tmp_path, "--http", port], port, stderr=subprocess.PIPE, text=True) as process:
        with exchange(port, "POST", plain, initialize) as response:
            session = plain | {"mcp-session-id": response.headers["mcp-session-id"]}
            response.read()
        with exchange(port, "POST", headers, listen) as modern, exchange(port, "GET", session) as older:
            assert (modern.status, older.status) == (200, 200)
            process.send_signal(number)
            assert b'"resultType":"complete"' in modern.read()
            assert process.wait(30) == 0
        assert [text.split()[0] for text in process.stderr] == ["Listening", "Serving"]


def test_a_port_in_use_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = skillward("serve", tmp_path, "--http", taken.getsockname()[1], code=1)
    assert "already in use. Choose another address with --http." in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--http", "0.0.0.0:0"], "--public"),
        (["--http", "web"], "[HOST:]PORT"),
        (["--allow-host", "a.example"], "need --http"),
        (["--http", "0", "--allow-host", "https://a.example"], "a name alone"),
        (["--http", "0", "--allow-origin", "a.example"], "a scheme and a host"),
    ],
)
def test_wrong_listening_options_are_refused(tmp_path, options, cause):
    assert cause in skillward("serve", tmp_path, *options, code=2).stderr
