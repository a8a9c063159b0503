"""A scripted model that speaks the four clients' APIs. `python model.py LOG COMMAND…` serves it while COMMAND runs.

It must be started in a new network namespace. If the client lists the skill, the model loads it, runs its script and
stops. It learns the skill's folder only from what the client sends. Asked GATEWAY_PROMPT, it does so through the
gateway's tools, and also reads all of the skill. The requests of the conversation go to LOG as JSON.
"""

import fcntl
import json
import os
import re
import shlex
import socket
import struct
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from pathlib import Path
from threading import Thread

PORT = 8317  # Any port is free in a new namespace.
URL = f"http://127.0.0.1:{PORT}"
SKILL_VARIABLE = "SCRIPTED_SKILL"
SKILL = os.environ.get(SKILL_VARIABLE, "tide-table")
SCRIPT = "scripts/tide.sh"
GATEWAY_PROMPT = "Ask the gateway when high water is."


def strings(value):
    """Every string in a JSON value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def lists(text, name):
    """Whether a request offers a skill. Its bare name may also be in a listing of the project's files."""
    return f"- {name}:" in text or f"<name>{name}</name>" in text


def skill_folder(text):
    # Codex may list a skill as `r0/NAME/SKILL.md`, beside a table that says which folder `r0` is.
    for alias, root in re.findall(r"`(r\d+)` = `([^`]+)`", text):
        text = text.replace(f"{alias}/{SKILL}", f"{root}/{SKILL}")
    found = re.search(rf"(?<![\w<])/[\w./-]+/{SKILL}(?![\w-])", text)
    return found[0] if found else "/the-client-named-no-folder"


def gateway_steps(api, text):
    """The calls to make, as far as the conversation so far tells their arguments."""
    yield "find_skills", {"query": "high water"}
    yield "load_skill", {"id": SKILL}
    if handle := re.search(r"[\w:/-]+@[0-9a-f]{7}[\w-]{22}", text):
        parts = re.search(r"This is part 1 of (\d+)", text)
        for part in range(2, int(parts[1]) + 1 if parts else 0):
            yield "read_skill_file", {"handle": handle[0], "path": "SKILL.md", "part": part}
        for path in ("chart.png", "font.ttf"):
            yield "read_skill_file", {"handle": handle[0], "path": path}
    if folder := re.search(r"Use the copy in (/\S+), at the same path", text):
        yield api.run(shlex.quote(f"{folder[1]}/{SCRIPT}"))


def as_offered(call, tools):
    """The call under the name that the client gave the tool, and with its namespace if it has one."""
    name, arguments = call
    for tool in tools:
        if tool.get("type") == "namespace" and name in strings(tool):
            return name, arguments, tool["name"]
    return next((each for each in strings(tools) if re.fullmatch(rf"\w*skillward\w*_{name}", each)), name), arguments


class Anthropic:
    shell = "Bash"

    def load(self, folder):
        return "Skill", {"skill": SKILL}

    def run(self, command):
        return self.shell, {"command": command}

    def events(self, number, call):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": call[0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        yield {"type": "message_start", "message": message | {"usage": usage}}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        yield {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage}
        yield {"type": "message_stop"}


class Responses:
    shell = "exec_command"

    def load(self, folder):
        return self.run(shlex.join(["cat", f"{folder}/SKILL.md"]))

    def run(self, command):
        return self.shell, {"cmd": command, "login": False, "yield_time_ms": 30_000}

    def events(self, number, call):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if call:
            item = {"type": "function_call", "call_id": f"c{number}", "name": call[0], "arguments": json.dumps(call[1])}
            item |= {"namespace": call[2]} if call[2:] else {}
        yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
        yield {"type": "response.output_item.done", "item": item}
        yield {"type": "response.completed", "response": {"id": f"resp_{number}"}}


class Gemini:
    shell = "run_shell_command"

    def load(self, folder):
        return "activate_skill", {"name": SKILL}

    def run(self, command):
        return self.shell, {"command": command}

    def events(self, number, call):
        part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class ChatCompletions:
    shell = "bash"

    def load(self, folder):
        return "skill", {"name": SKILL}

    def run(self, command):
        return self.shell, {"command": command, "description": "Run the skill's script"}

    def events(self, number, call):
        delta = {"content": "Done."}
        if call:
            function = {"name": call[0], "arguments": json.dumps(call[1])}
            delta = {"tool_calls": [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]}
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if call else "stop"}]}


APIS = {
    "/v1/messages": Anthropic(),
    "/v1/responses": Responses(),
    ":streamGenerateContent": Gemini(),
    "/v1/chat/completions": ChatCompletions(),
}


class Handler(BaseHTTPRequestHandler):
    def log_request(self, *args):
        """Only errors are worth a line among the client's output."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        api = next((api for ending, api in APIS.items() if self.path.partition("?")[0].endswith(ending)), None)
        if not api:
            self.send_error(404)
            return
        request, conversation, call = json.loads(body), self.server.conversation, None
        # Clients also ask for titles and summaries, and offer no tools then.
        if api.shell in strings(request.get("tools")):
            conversation.append(request)
            text = "\n".join(strings(request))
            if GATEWAY_PROMPT in text:
                call = next(islice(gateway_steps(api, text), len(conversation) - 1, None), None)
                call = call and as_offered(call, request["tools"])
            elif lists(text, SKILL) and len(conversation) == 1:
                call = api.load(skill_folder(text))
            elif SCRIPT in text and len(conversation) == 2:
                call = api.run(shlex.quote(f"{skill_folder(text)}/{SCRIPT}"))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api.events(len(conversation), call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def start_loopback():
    # Some kernels put idle tunnel devices into every namespace, so it is the routes that tell.
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "this is not a new network namespace"
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP.
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))


def main(log, *command):
    start_loopback()
    server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
    server.conversation = []
    Thread(target=server.serve_forever, daemon=True).start()
    code = subprocess.call(command)
    Path(log).write_text(json.dumps(server.conversation), "utf-8")
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
