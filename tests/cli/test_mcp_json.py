import json
import os
import shutil
import sys

import pytest
from hypothesis import given, strategies as st

from skillward.cli.mcp_json import read_servers
from skillward.errors import UsageError
from skillward.skill.rules import is_name
from skillward.source import Source
from skillward.sources.parsing import check_source

URL = "https://docs.example.com/mcp"
GOOD = {"url": URL}
SECRET = "hunter2-hunter2"


@pytest.fixture
def read(tmp_path):
    def read(servers):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return read_servers(tmp_path / "mcp.json")

    return read


@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_a_file_as_editors_save_it(key, tmp_path):
    text = f'\ufeff// Ours\r\n{{"{key}": {{ /* два */ "docs": {{"url": "{URL}",}},\r\n}}, "inputs": [],}} \r\n'
    (tmp_path / "mcp.json").write_bytes(text.encode())
    assert read_servers(tmp_path / "mcp.json") == ({"docs": Source(kind="http", location=URL)}, [])


@pytest.mark.parametrize("name", [".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json"])
def test_paths_start_from_the_workspace_and_a_symlinked_program_stays_one(name, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/python").symlink_to(sys.executable)
    servers = {
        "a": {"command": "./python", "args": ["${workspaceFolder}${/}a.py", 8], "cwd": "tools"},
        "b": {"command": "sh"},
    }
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(json.dumps({"servers": servers}))
    sources, sentences = read_servers(tmp_path / name)
    assert sources["a"].command == (f"{tmp_path}/tools/python", f"{tmp_path}/a.py", "8")
    assert sources["a"].cwd == f"{tmp_path}/tools"
    assert (sources["b"].command, sources["b"].cwd, sentences) == ((shutil.which("sh"),), str(tmp_path), [])


def test_names_become_unique_labels_and_a_legal_name_keeps_its_own(read):
    sources, sentences = read(dict.fromkeys(["My Docs", "my-docs", "Café_2", "文档", "文件", "x" * 70, "x" * 71], GOOD))
    assert list(sources) == ["my-docs-2", "my-docs", "cafe-2", "server", "server-2", "x" * 64, "x" * 62 + "-2"]
    assert (sentences[0], len(sentences)) == ("'My Docs': Its label is my-docs-2.", 6)


@pytest.mark.parametrize("form", ["${%s}", "${env:%s}"])
def test_references_to_variables_are_kept_as_names(form, read, monkeypatch):
    monkeypatch.setenv("DOCS_TOKEN", SECRET)
    reference = form % "DOCS_TOKEN"
    sources, sentences = read(
        {
            "web": {"url": URL, "headers": {"authorization": f"Bearer {reference}", "X-Api-Key": reference}},
            "local": {"command": "sh", "env": {"DOCS_TOKEN": reference, "UNUSED": None}},
        }
    )
    assert (sources["web"].token_env, sources["web"].header_env) == ("DOCS_TOKEN", {"X-Api-Key": "DOCS_TOKEN"})
    assert (sources["local"].env, sentences) == (("DOCS_TOKEN",), [])


def test_values_that_cannot_be_stored_name_the_variables_to_set(read):
    env = {"REGION": "moon-1", "PORT": 80, "API_KEY": "${OTHER}", "DB": "postgres://me:${input:password}@db"}
    headers = {"Authorization": "Bearer ${input:token}", "X-Region": "moon-1"}
    sources, sentences = read({"a": {"command": "sh", "env": env}, "b": {"url": URL, "headers": headers}})
    assert sources["a"].env == tuple(env)
    assert (sources["b"].token_env, sources["b"].header_env) == ("MCP_B_TOKEN", {"X-Region": "MCP_B_X_REGION"})
    assert "Set REGION, PORT, API_KEY, DB " in sentences[0]
    assert "Set MCP_B_TOKEN to its bearer token" in sentences[1]
    assert "moon-1" not in f"{sources}{sentences}"


def test_a_path_an_origin_and_a_default_are_filled_in(read, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", str(tmp_path))
    monkeypatch.setenv("BASE", "https://docs.example.com")
    sources, sentences = read(
        {"a": {"command": "sh", "args": ["${env:DATA}/x", "${NO_SUCH_LEVEL:-3}"]}, "b": {"url": "${BASE}/mcp"}}
    )
    assert (sources["a"].command[1:], sources["b"].location) == ((f"{tmp_path}/x", "3"), URL)
    assert "BASE was filled in once" in sentences[1]


def test_oauth_and_an_env_file_say_what_to_do_next(read):
    sources, sentences = read({"a": {"url": URL, "oauth": {}}, "b": {"command": "sh", "envFile": ".env"}})
    assert sources["a"].oauth is True
    assert "skillward login a" in sentences[0]
    assert "--env" in sentences[1]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": URL, "headers": {"Authorization": f"Bearer {SECRET}"}}, '"${VARIABLE}"'),
        ({"url": URL, "headers": {"X-Api-Key": SECRET}}, "credential"),
        ({"url": f"{URL}?token={SECRET}"}, "credential"),
        ({"url": f"https://me:{SECRET}@example.com/mcp"}, "credential"),
        ({"command": "sh", "env": {"GITHUB_TOKEN": SECRET}}, '"${GITHUB_TOKEN}"'),
        ({"command": "sh", "env": {"API_KEY": f"${{API_KEY:-{SECRET}}}"}}, "credential"),
        ({"command": "sh", "env": {"DB": f"postgres://me:{SECRET}@db"}}, "credential"),
        ({"command": "sh", "args": ["--api-key", SECRET]}, "credential"),
        ({"command": "sh", "args": ["${INNOCENT}"]}, "would be stored"),
        ({"url": URL + "/${env:INNOCENT}"}, "would be stored"),
        ({"command": "sh", "args": ["${NO_SUCH_VARIABLE}"]}, "NO_SUCH_VARIABLE, which is not set"),
        ({"command": "sh", "args": ["${input:folder}"]}, "only its editor"),
        ({"command": f"no-such-program --key {SECRET}"}, "not a program"),
        ({"command": "sh", "cwd": "absent"}, "not a folder"),
        ({"command": "sh", "args": ["\0"]}, "NUL"),
        ({"command": "uvx", "args": ["skillward[all]", "gateway"]}, "own gateway"),
        ({"command": sys.executable, "args": ["-m", "skillward", "gateway"]}, "own gateway"),
        ({"command": "sh", "sandboxEnabled": True}, "sandbox"),
        ({"url": URL, "disabled": True}, "disabled"),
        ({"url": URL, "type": "sse"}, "Streamable HTTP"),
        ({"url": URL, "headersHelper": "make-headers"}, "--header-env"),
        ({"url": "unix:///run/docs.sock"}, "http(s)"),
        ({"command": "sh", "args": SECRET}, "Expected `array`"),
        ({}, '"command" or a "url"'),
        (SECRET, "Expected `object`"),
    ],
)
def test_a_server_is_left_out_alone_with_its_cause_and_no_secret(entry, cause, read, monkeypatch):
    monkeypatch.setenv("INNOCENT", SECRET)
    sources, [sentence] = read({"bad": entry, "good": GOOD})
    assert list(sources) == ["good"]
    assert sentence.startswith("'bad' was left out: ")
    assert cause in sentence
    assert SECRET not in sentence


def test_our_publisher_is_a_server_like_any_other(read):
    sources, _ = read({"skills": {"command": sys.executable, "args": ["-m", "skillward", "serve", "gateway"]}})
    assert list(sources) == ["skills"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"servers": {"a": hunter2}}', "not valid JSON at line 2, column 18"),
        (b"", "not valid JSON"),
        (b"[" * 5000, "not valid JSON"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[]", "mcpServers"),
        (b'{"servers": []}', "mcpServers"),
        (b" " * 300_000, "is over"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, cause, tmp_path):
    if data is not None:
        (tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read_servers(tmp_path / "mcp.json")


words = st.sampled_from(["sh", URL, "${HOME}", "${", "~x", "\ud800", "\x1b[2J\n", "http://["]) | st.text(max_size=4)
fields = {"args": st.lists(words, max_size=2), "cwd": words}
fields |= dict.fromkeys(["env", "headers"], st.dictionaries(words, words, max_size=2))
entries = st.one_of(
    st.fixed_dictionaries({key: st.just(usual) | words}, optional=fields)
    for key, usual in [("command", "sh"), ("url", URL)]
)


@given(servers=st.dictionaries(words, entries, max_size=3))
def test_every_server_is_fit_to_add_or_is_explained_in_one_inert_line(servers, read):
    sources, sentences = read(servers)
    assert len(sources) + sum(" was left out: " in sentence for sentence in sentences) == len(servers)
    assert not any("\n" in sentence or "\x1b" in sentence for sentence in sentences)
    for label, source in sources.items():
        check_source(source)
        assert is_name(label)
        assert all(map(os.path.isabs, source.command[:1]))
