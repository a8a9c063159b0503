"""What reaches a real client's model through the gateway, set up as `config` prints it."""

import base64
import json
import struct
import zlib

import pytest

from tests.clients.clients import CLIENTS
from tests.clients.machine import Machine
from tests.clients.model import GATEWAY_PROMPT, SCRIPT, SKILL
from tests.clients.test_install import ANSWER, FILES
from tests.support.skills import write_skill

pytestmark = pytest.mark.timeout(900)

DESCRIPTION = "Tells when high water is, for any harbour."
OTHERS = [f"harbour-chore-{number:02}" for number in range(34)]
LINES = [f'Step {number}: 满潮时刻因港口而异, so "look it up".' for number in range(1500)]
FONT = b"\0\1\0\0" + b"glyphs" * 28_000
MANUAL = "Opens the sluice gates."


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


HEADER, PIXELS = struct.pack(">2I5B", 8, 8, 8, 0, 0, 0, 0), zlib.compress(bytes([0, *range(0, 240, 30)]) * 8)
PICTURE = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", HEADER) + chunk(b"IDAT", PIXELS) + chunk(b"IEND", b"")


def approve(machine, library, *options):
    machine.skillward("add", "harbour", library)
    machine.skillward("list")
    machine.skillward("approve", "--all", "harbour", *options, "--yes")


def connect(machine, client):
    machine.env["MCP_CONNECT_TIMEOUT_MS"] = "60000"  # Claude Code's five seconds are too few on a loaded machine.
    options = ["--env", "PYTHONPATH"] if "PYTHONPATH" in machine.env else []
    printed = machine.skillward("config", client, *options).partition("Merge this into")[0]
    if client == "codex":
        file = machine.home / ".codex/config.toml"
        machine.save(file, file.read_text("utf-8") + printed)
    else:
        files = {"claude-code": ".mcp.json", "gemini": ".gemini/settings.json", "opencode": "opencode.json"}
        machine.save(files[client], printed)


def pictures(value):
    """The data of each block that a model's API takes as a picture."""
    match value:
        case {"type": "image", "source": {"data": data}} | {"inlineData": {"data": data}}:
            yield data
        case {"type": "input_image", "image_url": url} | {"type": "image_url", "image_url": {"url": url}}:
            yield url.partition(",")[2]
        case dict() | list():
            for item in value.values() if isinstance(value, dict) else value:
                yield from pictures(item)


# Codex defers tools only for a model that it knows, and cuts results shorter for one that it does not.
@pytest.mark.parametrize(("client", "options"), [*((client, []) for client in CLIENTS), ("codex", ["--model=gpt-5.5"])])
def test_a_model_finds_and_uses_a_whole_skill_through_the_gateway(client, options, tmp_path):
    machine, library = Machine(tmp_path / "machine"), tmp_path / "library"
    files = FILES | {"chart.png": PICTURE, "font.ttf": FONT}
    (write_skill(library, SKILL, files, description=DESCRIPTION, body="\n".join(LINES)) / SCRIPT).chmod(0o755)
    write_skill(library, "sluice", description=MANUAL, extra="disable-model-invocation: true\n")
    for name in OTHERS:
        write_skill(library, name, description="Takes up room in the list of skills. " * 10)
    approve(machine, library, "--grant", "exec")
    command = CLIENTS[client](machine)
    connect(machine, client)

    session = machine.converse([*command, *options], GATEWAY_PROMPT)

    first, last = session.requests[0], session.requests[-1].replace('\\"', '"')
    assert [name for name in (SKILL, *OTHERS) if name not in first] == [], session.output
    assert (DESCRIPTION in first, DESCRIPTION in session.requests[1]) == (False, True), session.output
    assert [line for line in LINES if line not in last] == []
    assert ANSWER in last, session.output
    sent = json.loads((machine.root / "conversation.json").read_bytes())[-1]
    assert [base64.b64decode(data)[:4] for data in pictures(sent)] == [PICTURE[:4]]
    assert "168,004 bytes of font/ttf" in last
    assert "glyphs" * 3 not in last
    assert MANUAL not in last


def test_a_person_starts_a_manual_only_skill_with_a_slash_command(tmp_path):
    machine = Machine(tmp_path / "machine")
    write_skill(tmp_path / "library", "sluice", body="Turn the wheel.", extra="disable-model-invocation: true\n")
    approve(machine, tmp_path / "library")
    command = CLIENTS["claude-code"](machine)
    connect(machine, "claude-code")
    [request] = machine.converse(command, "/mcp__skillward__sluice the north gate").requests
    assert "Turn the wheel." in request
    assert "the north gate" in request
