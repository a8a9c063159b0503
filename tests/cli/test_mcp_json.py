import json
import os
import re
import shutil
import sys

import pytest
from hypothesis import given, strategies as st

from skillward.cli.mcp_json import read_servers
from skillward.errors import UsageError
from skillward.skill.rules import is_name
from skillward.source import Source
from skillward.sources.parsing import check_source
from tests.support.misbehaving import Misbehaving
from tests.support.processes import skillward
from tests.support.terminal import at_terminal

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
    env = {"API_KEY": "${OTHER}", "DB": "postgres://me:${input:password}@db"}
    headers = {"Authorization": "Bearer ${input:token}", "X-Region": "moon-1"}
    sources, sentences = read({"a": {"command": "sh", "env": env}, "b": {"url": URL, "headers": headers}})
    assert sources["a"].env == tuple(env)
    assert (sources["b"].token_env, sources["b"].header_env) == ("MCP_B_TOKEN", {"X-Region": "MCP_B_X_REGION"})
    assert "Set API_KEY, DB " in sentences[0]
    assert "Set MCP_B_TOKEN to its bearer token" in sentences[1]
    assert "moon-1" not in f"{sources}{sentences}"


def test_plain_values_are_stored(read, tmp_path):
    env = {"REGION": "eu", "PORT": 80, "USE_AUTH": False, "LEVEL": "${NO_SUCH_LEVEL:-info}", "zone": "eu-west-1"}
    env |= {"API_URL": "https://api.example.com/v2", "DATA": "${workspaceFolder}/new.db", "CREDENTIALS": str(tmp_path)}
    sources, [sentence] = read({"a": {"command": "sh", "env": env}})
    filled = {"PORT": "80", "USE_AUTH": "false", "LEVEL": "info", "DATA": f"{tmp_path}/new.db"}
    assert (sources["a"].settings, sources["a"].env) == (env | filled, ())
    assert ", ".join(env) in sentence


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "hunter") for name in ("GITHUB_TOKEN", "PGPASSWORD", "OPENAI_KEY", "DB_PASS", "GH_PAT", "SENTRY_DSN")),
        ("API_KEY", "${API_KEY:-hunter}"),
        ("PIN", 1234),
        ("DB", "postgres://me:hunter@db"),
        ("DB", "me:hunter@tcp(db)/shop"),
        ("DB", "Server=db;Pwd=hunter"),
        ("HEADERS", '{"Authorization": "Bearer hunter"}'),
        ("ENDPOINT", "https://example.com/?k=hunter"),
        ("ENDPOINT", "https://example.com/T01/a1B2c3D4e5"),
        ("ACCOUNT", "0f8fad5b-d9cb-469f-a165-70867728950e"),
        ("ACCOUNT", "qzXvHkRwPbNmTgLsYdFj"),
        ("ACCOUNT", "$OTHER"),
        ("ACCOUNT", "${INNOCENT}"),
        ("ACCOUNT", "two\nlines"),
    ],
)
def test_a_value_that_may_be_a_secret_is_kept_by_name_only(name, value, read, monkeypatch):
    monkeypatch.setenv("INNOCENT", "hunter")
    sources, [sentence] = read({"a": {"command": "sh", "env": {name: value, "REGION": "eu"}}})
    assert (sources["a"].env, sources["a"].settings) == ((name,), {"REGION": "eu"})
    assert f"Set {name} wherever" in sentence
    assert "hunter" not in sentence


def test_the_projects_of_a_large_claude_code_file(tmp_path):
    shop, blog, local = tmp_path / "shop", tmp_path / "blog", {"command": "sh"}
    for folder in (shop, blog):
        folder.mkdir()
    projects = {
        str(shop): {"mcpServers": {"docs": GOOD, "wiki": GOOD, "db": local}, "history": ["x" * 1_000_000]},
        str(blog): {"mcpServers": {"wiki": GOOD, "db": local, "off": GOOD}, "disabledMcpServers": ["off"]},
        str(tmp_path / "gone"): {"mcpServers": {"old": local}},
        "/none": {"mcpServers": None},
    }
    (file := tmp_path / ".claude.json").write_text(json.dumps({"projects": projects}))
    assert list(read_servers(file)[0]) == ["docs", "wiki", "db", "db-blog"]
    file.write_text(json.dumps({"projects": projects, "mcpServers": {"docs": {"url": URL + "/all"}}}))
    sources, sentences = read_servers(file)
    assert {label: source.cwd or source.location for label, source in sources.items()} == {
        "docs": URL + "/all",
        "docs-shop": URL,
        "wiki": URL,
        "db": str(shop),
        "db-blog": str(blog),
    }
    assert sentences[-2:] == [
        "'off' of the project 'blog' was left out: It is disabled.",
        "'old' of the project 'gone' was left out: The place where it runs is not a folder here.",
    ]


@pytest.mark.parametrize(
    ("entry", "fields"),
    [
        (
            {"oauth": {"clientId": "ours", "callbackPort": 8080, "scopes": "a b"}},
            {"client_id": "ours", "callback_port": 8080, "scopes": ("a", "b")},
        ),
        (
            {"oauth": {"clientId": "ours", "clientSecret": SECRET, "scopes": ["a"]}},
            {"client_id": "ours", "client_secret_env": "MCP_A_CLIENT_SECRET", "scopes": ("a",)},
        ),
        (
            {"auth": {"CLIENT_ID": "ours", "CLIENT_SECRET": "${env:OURS}"}},
            {"client_id": "ours", "client_secret_env": "OURS"},
        ),
        (
            {"oauth": {"authServerMetadataUrl": "https://id.example/.well-known/oauth-authorization-server/acme"}},
            {"issuer": "https://id.example/acme"},
        ),
        ({"oauth": {"authServerMetadataUrl": "https://id.example/metadata.json"}}, {}),
        ({"oauth": {"enabled": False, "clientId": "ours"}}, {"oauth": False}),
    ],
)
def test_an_oauth_client_is_kept_without_its_secret(entry, fields, read):
    sources, sentences = read({"a": GOOD | entry})
    assert sources == {"a": Source(kind="http", location=URL, **{"oauth": True} | fields)}
    assert SECRET not in str(sentences)


def test_an_imported_command_gets_its_settings_here_and_through_a_lockfile(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("API_KEY", "from-the-environment")
    with Misbehaving() as server:
        server.add("refunds")
        arguments = ["-c", 'echo "$REGION $API_KEY" > seen; exec "$@"', "sh", *server.command]
        entry = {"command": "sh", "args": arguments, "env": {"REGION": "eu", "API_KEY": SECRET}}
        (tmp_path / "c.json").write_text(json.dumps({"projects": {str(tmp_path): {"mcpServers": {"docs": entry}}}}))
        skillward("add", "--from", "c.json")
        skillward("list")
        skillward("approve", "docs:refunds", "--yes")
        skillward("lock")
        for file in (tmp_path / "skillward.lock", *filter(os.path.isfile, home.rglob("*"))):
            assert not re.search(f"{SECRET}|from-the-environment".encode(), file.read_bytes())
        assert (tmp_path / "seen").read_text() == "eu from-the-environment\n"
        (tmp_path / "seen").unlink()
        shutil.rmtree(home)
        assert "set REGION=eu" in skillward("lock", "--apply", "--yes", code=3).stderr
        at_terminal("lock", "--apply", typed=["y", "y"])
    assert (tmp_path / "seen").read_text() == "eu from-the-environment\n"


def test_a_short_password_under_an_innocent_name_reaches_no_lockfile(tmp_path, monkeypatch):
    def locked():
        skillward("lock")
        source = json.loads((tmp_path / "skillward.lock").read_text())["servers"]["docs"]["source"]
        return source.get("env"), source.get("settings"), source.get("unshared")

    monkeypatch.chdir(tmp_path)
    entry = {"command": "sh", "env": {"REGION": "eu", "LOGIN": "tulip"}}
    (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"docs": entry}}))
    skillward("add", "--from", "c.json")
    skillward("add", "docs", "--", "sh")
    assert json.loads(skillward("servers", "--json").stdout)[0]["source"]["settings"] == entry["env"]
    assert locked() == (["LOGIN"], {"REGION": "eu"}, None)
    skillward("add", "docs", "--set", "LOGIN=guest", "--", "sh")
    assert locked() == (None, {"LOGIN": "guest"}, None)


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
        ({"url": URL, "oauth": {"clientId": "${INNOCENT}"}}, "would be stored"),
        ({"url": URL, "oauth": {"callbackPort": 70000}}, "callback port"),
        ({"url": URL, "oauth": SECRET}, "Expected `"),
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
        ('{"é": 1}'.encode("latin-1"), "not UTF-8"),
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
