import os
import sys

import pytest

from skillward import Host, Source, UsageError
from skillward.sources.parsing import check_source, parse_source

SECRET = "ghp_" + "Zx9" * 12
HTTPS = "https://example.invalid/mcp"


@pytest.mark.parametrize(
    "source",
    [
        "https://me:hunter2@example.invalid/mcp",
        "https://hunter2@example.invalid/mcp",
        f"{HTTPS}?api_key=hunter2",
        f"{HTTPS}?accessToken=hunter2",
        f"{HTTPS}/{SECRET}",
        "git+https://me:hunter2@example.invalid/skills.git",
        [sys.executable, "--token", "hunter2"],
        [sys.executable, "--api-key=hunter2"],
        [sys.executable, "GITHUB_TOKEN=hunter2"],
        [sys.executable, "--header", "Authorization: Bearer hunter2"],
        [sys.executable, "postgresql://me:hunter2@db/x"],
        Source(kind="http", location=HTTPS, token_env=SECRET),
        Source(kind="http", location=HTTPS, token_env="hunter2"),
        Source(kind="http", location=HTTPS, header_env={"Authorization": "Bearer hunter2"}),
        Source(kind="http", location="http://example.invalid/mcp", token_env="TOKEN"),
    ],
)
async def test_a_credential_is_refused_and_not_repeated(source):
    async with Host() as host:
        with pytest.raises(UsageError) as caught:
            await host.add("docs", source)
        assert "hunter2" not in str(caught.value)
        assert SECRET not in str(caught.value)
        assert host.servers() == list(host.audit()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["--token-env", "NAME"],
        ["--max-tokens", "5"],
        ["--header", "Authorization: Bearer ${TOKEN}"],
        ["sk-learn-skills"],
    ],
)
async def test_ordinary_arguments_are_no_credentials(arguments):
    async with Host() as host:
        assert (await host.add("docs", [sys.executable, *arguments])).source.command[1:] == tuple(arguments)


async def test_a_command_is_stored_with_its_absolute_path_and_working_folder(tmp_path, monkeypatch):
    (tmp_path / "server").symlink_to(sys.executable)
    monkeypatch.chdir(tmp_path)
    async with Host() as host:
        source = (await host.add("docs", ["./server", "skills"])).source
    assert (source.command, source.cwd) == ((os.path.join(os.getcwd(), "server"), "skills"), os.getcwd())


@pytest.mark.parametrize(
    ("label", "source", "cause"),
    [
        ("Docs", HTTPS, "A label has"),
        ("docs", "no-such-folder", "no folder"),
        ("docs", "x" * 300, "no folder"),
        ("docs", "~\0", "no folder"),
        ("docs", "ftp://example.invalid", "scheme"),
        ("docs", "http://", "no valid host"),
        ("docs", "http://host:port/", "no valid host"),
        ("docs", ["no-such-program"], "no program"),
    ],
)
async def test_a_bad_label_or_source_names_its_cause(label, source, cause):
    async with Host() as host:
        with pytest.raises(UsageError, match=cause):
            await host.add(label, source)


async def test_a_token_is_sent_and_never_stored(host, server, home, monkeypatch):
    server.token = SECRET
    monkeypatch.setenv("DOCS_TOKEN", SECRET)
    assert list(await host.refresh()) == ["docs"]
    await host.add("docs", Source(kind="http", location=server.url, token_env="DOCS_TOKEN"))
    assert await host.refresh() == {}
    assert not [path for path in home.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Source(kind="http", location=f"{HTTPS}\u202e"), "control characters"),
        (Source(kind="stdio", command=("a",), cwd="\udcff"), "not UTF-8"),
        (Source(kind="stdio", command=("a",), token_env="TOKEN"), "for MCP URLs"),
        (Source(kind="http", location=HTTPS, env=("TOKEN",)), "is a command"),
        (Source(kind="http", location=HTTPS, token_env="A=B"), "not its value"),
        (Source(kind="http", location=HTTPS, token_env="AKIA" + "Z" * 16), "not its value"),
        (Source(kind="http", location=HTTPS, header_env={"A: b": "TOKEN"}), "NAME=VARIABLE"),
        (Source(kind="http", location="https://example.invalid:0/mcp"), "no valid host"),
    ],
)
def test_a_source_whose_parts_do_not_fit_is_refused(source, cause):
    with pytest.raises(UsageError, match=cause):
        check_source(source)


@pytest.mark.parametrize(
    "source",
    [
        Source(kind="stdio", command=("a",), env=("NOT_SET_YET", "set_in_lower_case")),
        Source(kind="http", location=HTTPS, token_env="TOKEN"),
        Source(kind="http", location="http://example.invalid/mcp"),
        Source(kind="folder", location=f"/{SECRET}"),
        Source(kind="git", location="/a/repository"),
    ],
)
async def test_a_source_that_leaks_nothing_is_accepted(source, monkeypatch):
    monkeypatch.setenv("set_in_lower_case", "1")
    async with Host() as host:
        assert (await host.add("docs", source)).source == source


@pytest.mark.parametrize(("text", "command"), [(None, []), (".", ["sh"]), ("", [])])
def test_no_source_or_two_are_refused(text, command):
    with pytest.raises(UsageError):
        parse_source(text, command=command)
