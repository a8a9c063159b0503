"""`token`, `access`, and the options that `serve` and `gateway` refuse."""

import json

import pytest
from click.testing import CliRunner

from skillward.cli import hosting
from skillward.cli.main import skillward
from skillward.errors import UsageError
from skillward.server.runtime import run
from tests.support.skills import write_skill

RULES = '[[allow]]\ngroups = ["support"]\nskills = ["*"]\n[[deny]]\ncallers = ["*"]\nskills = ["*suite/child"]\n'


@pytest.fixture(autouse=True)
def started(monkeypatch, tmp_path):
    """The settings of each server that would have been started. None listens."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hosting, "log_to_stderr", lambda **_: None)
    monkeypatch.setattr(run, "run_http", lambda _, **options: started.append(options["settings"]))
    (tmp_path / "access.toml").write_text(RULES)
    return started


def command(line, code=0):
    result = CliRunner().invoke(skillward, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def test_a_token_is_shown_once_listed_and_revoked(home):
    [secret] = command("token create bot --group a --group b --expires 2h").split()
    command("token revoke bot")
    [listed] = json.loads(command("token list --json"))
    assert (listed["role"], listed["groups"], listed["status"]) == ("agent", ["a", "b"], "revoked")
    assert command("token list").splitlines()[1].split()[:3] == ["bot", "agent", "revoked"]
    assert not any(secret.encode() in file.read_bytes() for file in home.glob("skillward.db*"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("token create oidc:agent-1", "A name has"),
        ("token create anonymous", "did not sign in"),
        ("token create bot --expires 30", "lifetime"),
        ("token create bot --expires 999999999d", "lifetime"),
        ("token revoke nobody", "no token"),
        ("access nobody", "no token"),
        ("gateway --http 0.0.0.0:0", "Add --sign-in"),
        ("gateway --http 0 --allow-host skills.example.com", "by name"),
        ("serve . --http 0 --public-url https://skills.example.com/mcp", "--public"),
        ("serve . --http 0 --public --access access.toml", "cannot go with"),
        ("gateway --http 0 --no-sign-in --access access.toml", "needs callers to sign in"),
        ("gateway --access access.toml", "--access needs --http"),
        ("gateway --http 0 --access missing.toml", "No such file"),
        ("gateway --http 0 --issuer http://login.example.com", "https"),
        ("gateway --http 0.0.0.0:1 --issuer https://login.example.com", "needs --public-url"),
        ("gateway --http 0 --audience x", "needs --issuer"),
        ("gateway --http 0 --scope x", "needs --issuer"),
        ("gateway --http 1 --issuer https://login.example.com --scope \xe9", "without quotes"),
        ("gateway --http 0 --rate-limit nan", "a number"),
    ],
)
def test_what_is_unsafe_or_makes_no_sense_is_refused(line, cause, started):
    with pytest.raises(UsageError, match=cause):
        command(line)
    assert not started


@pytest.mark.parametrize("server", ["gateway", "serve ."])
def test_sign_in_is_required_with_rules_and_once_a_token_has_existed(server, started):
    command(f"{server} --http 0")
    command(f"{server} --http 0 --access access.toml")
    command("token create bot")
    command("token revoke bot")
    command(f"{server} --http 0")
    command(f"{server} --http 0.0.0.0:0")
    command(f"{server} --http 0 --no-sign-in")
    assert [settings.sign_in for settings in started] == [False, True, True, True, False]
    with pytest.raises(UsageError, match="other machines"):
        command(f"{server} --http 0.0.0.0:0 --no-sign-in")


def test_the_scopes_reach_the_server(started):
    command("gateway --http 1 --issuer https://login.example.com --scope api://app/agent")
    assert started[0].oidc.scopes == ("api://app/agent",)


def test_access_says_when_a_denial_rests_on_unknown_groups(tmp_path):
    write_skill(tmp_path / "skills", "hr/payroll")
    rules = '[[allow]]\ncallers = ["*"]\nskills = ["*"]\n[[deny]]\ngroups = ["temps"]\nskills = ["payroll"]'
    (tmp_path / "access.toml").write_text(rules)
    question = "access oidc:x hr/payroll --serve skills --access access.toml"
    assert "rule 1, since the caller's groups are unknown" in command(question, 1)
    assert "unknown" not in command(f"{question} --group /temps/eu", 1)
    command(f"{question} --group staff")


def test_access_warns_of_a_rule_that_covers_nothing(tmp_path):
    write_skill(tmp_path / "skills", "open")
    said = CliRunner().invoke(skillward, ["access", "oidc:x", "--serve", "skills", "--access", "access.toml"]).stderr
    assert "[[deny]] rule 1 covers no known skill" in said
    assert "[[allow]]" not in said


def test_access_gives_the_reason(tmp_path):
    for path in ("open", "waiting", "suite", "suite/child"):
        write_skill(tmp_path / "skills", path)
    for line in (
        "add docs skills",
        "list",
        "approve docs:open docs:suite --yes",
        "token create bot --group support",
        "token create stranger",
        "token create person --role reviewer --group support",
        "token create old --group support",
        "token revoke old",
    ):
        command(line)
    for question, code, reason in [
        ("bot docs:open", 0, "allowed by [[allow]] rule 1"),
        ("oidc:x docs:open --group support", 0, "gets docs:open"),
        ("oidc:bot docs:open", 1, "allowed by no rule"),
        ("stranger docs:open", 1, "allowed by no rule"),
        ("bot docs:waiting", 1, "pending"),
        ("bot docs:suite", 1, "it contains docs:suite/child, which is denied by [[deny]] rule 1"),
        ("person docs:open", 1, "only the agent role"),
        ("old docs:open", 1, "revoked"),
        ("bot waiting --serve skills", 0, "published"),
        ("bot suite --serve skills", 1, "it contains suite/child"),
    ]:
        assert reason in command(f"access {question} --access access.toml", code)
    assert [row["id"] for row in json.loads(command("access stranger --json")) if row["gets"]] == [
        "docs:open",
        "docs:suite",
    ]
    assert [line.split()[0] for line in command("access bot --access access.toml").splitlines()] == ["yes", *["no"] * 3]
