"""A joined machine: the team's skills, grants and tools, with every use in the team's audit."""

import json
import shutil
import subprocess
import time
from urllib.request import urlopen

import pytest

from skillward import ApprovalNeeded, Host, ServerUnreachable, ToolRefused
from tests.deployment.clients import exchange, handle_in, tool
from tests.server.guarded import bearer
from tests.server.issuer import Issuer, SigningIn
from tests.support.machines import SCRIPT, SOURCE, Machine, tree
from tests.support.processes import SKILLWARD, eventually, free_port, listening
from tests.support.skills import write_skill
from tests.support.teams import FORECAST, NOTES, PDF, counting_proxy


def test_a_joined_machine_has_the_same_skills_and_each_use_is_in_the_audit(running):
    laptop = running.joined("dev")
    fields = ("id", "status", "fingerprint", "grants")
    here, there = (
        sorted([row[key] for key in fields] for row in each.json("list")) for each in (laptop, running.office)
    )
    assert here == there

    assert "Take notes." in laptop.run("load", NOTES)
    assert laptop.run("load", PDF, "scripts/fill.sh") == SCRIPT
    assert "Fill forms." in laptop.run("show", PDF)
    laptop.run("install", PDF)
    assert tree(laptop.copy("pdf")) == tree(running.upstream.folder / "skills/pdf")
    assert tree(laptop.run("load", PDF, "--folder").strip()) == tree(laptop.copy("pdf"))
    assert "forbids" in laptop.run("install", FORECAST, code=2)
    laptop.run("load", "acme:missing", code=1)
    laptop.run("uninstall", "pdf")

    records = running.records("dev")
    for expected in ("load", "notes"), ("read", "pdf"), ("folder", "pdf"):
        assert (expected[0], "delivered", expected[1]) in records
    assert {("install", "installed", "pdf"), ("uninstall", "removed", "pdf")} <= set(records)
    assert ("load", "refused", "acme:missing") in records
    assert not laptop.records("approve")
    laptop.run("leave")
    assert [running.records("dev")[at][0] for at in (0, -1)] == ["join", "leave"]


def test_a_source_as_pasted_means_the_teams_and_a_clone_needs_no_approval(running):
    first, second = running.joined("one"), running.joined("two")
    first.run("install", SOURCE, "--skill", "notes")
    second.pull_from(first)
    second.run("sync")
    assert second.installed() == ["notes"]

    running.upstream.write("notes", body="Take better notes.\n")
    running.approve(NOTES)
    first.run("sync")
    assert first.body("notes") == "Take better notes.\n"
    assert (
        first.lock()["skills"]["skills/notes"]["fingerprint"] != second.lock()["skills"]["skills/notes"]["fingerprint"]
    )
    versions = {each["caller"]: each["copies"][0]["in_service"] for each in running.office.json("machines")}
    assert versions == {"one": True, "two": False}


@pytest.mark.anyio
async def test_a_host_calls_bound_tools_through_the_team_with_variables_alone(running, monkeypatch):
    monkeypatch.setenv("SKILLWARD_TEAM_URL", running.url)
    monkeypatch.setenv("SKILLWARD_TEAM_TOKEN", running.token("robot"))
    async with Host() as host:
        loaded = await host.load(FORECAST)
        assert (list(loaded.tools), loaded.files) == (["get_snow"], ("units.md",))
        result = await host.call(loaded, "get_snow", {"place": "Oslo"})
        assert result["content"][0]["text"] == "Snow in Oslo."
        with pytest.raises(ToolRefused):
            await host.call(loaded, "delete_all", {})
        running.run("deny", FORECAST)
        with pytest.raises(ApprovalNeeded, match="your team's decision"):
            await host.read(loaded, "units.md")
    events = [record[:2] for record in running.records("robot")]
    assert events == [("load", "delivered"), ("call", "sent"), ("call", "refused"), ("read", "refused")]


def test_no_spelling_of_a_teams_source_gets_round_the_team(company):
    company.upstream.write("draft")
    company.approve(NOTES)
    laptop = Machine(company.folder / "laptop", company.upstream.forge, company.forks)
    laptop.env["TEAM_TOKEN"] = company.token("dev")
    laptop.install("notes", "draft")
    laptop.install("pdf", options=["--global"])
    tree_url = "https://github.com/acme/skills/tree/main/skills"
    with company.gateway():
        assert "set aside" in laptop.run("join", company.url, "--token-env", "TEAM_TOKEN")
        assert "does not offer you the version of acme:skills/draft" in laptop.run("sync", "--yes", code=3)
        assert (laptop.installed(), laptop.installed(laptop.user)) == (["notes"], [])
        assert "set aside" in laptop.run("load", "acme-skills:skills/draft", code=1)
        assert "skillward list acme" in laptop.run("add", "mine", "acme/skills@main", code=3)
        laptop.install("draft", source="acme/skills@main", code=1)
        laptop.install(source=f"{tree_url}/draft", code=3)
        assert "versions that it has approved" in laptop.install(source=f"{tree_url}/notes", options=["--global"])
        assert [row["id"] for row in laptop.json("list")] == [NOTES]
        laptop.run("leave")
    assert "acme:" not in laptop.run("sync")
    assert (laptop.installed(), laptop.installed(laptop.user)) == (["draft", "notes"], ["pdf"])


def test_a_local_gateway_serves_the_teams_skills_and_follows_its_denials(running):
    laptop, port = running.joined("dev"), free_port()
    laptop.run("install", NOTES, "--global")
    with listening([*SKILLWARD, "gateway", "--http", port], port, env=laptop.env):
        handle = handle_in(tool(port, "", "load_skill", id=FORECAST))
        _, reply = tool(port, "", "call_skill_tool", handle=handle, tool="get_snow", arguments={"place": "Bern"})
        assert "Snow in Bern." in reply
        running.run("deny", NOTES)
        eventually(lambda: laptop.listings(laptop.user) == [[], []])
        eventually(lambda: not running.office.json("machines", "--behind"))
        laptop.run("install", PDF, "--global")
        running.run("token", "revoke", "dev")
        eventually(lambda: laptop.listings(laptop.user) == [[], []])
    assert "Forgot 1 machine" in running.run("machines", "--forget", "dev")
    assert ("call", "sent", "forecast") in running.records("dev")


def test_what_is_not_granted_stays_withheld(company):
    company.upstream.write("pdf", extra="allowed-tools: Bash\n", body="Run !`date` now.\n")
    company.approve(PDF)
    with company.gateway("--sign-in"):
        laptop = company.joined("dev")
        text = laptop.run("load", PDF)
        assert "Run [A command" in text
        assert "Bash" not in text
        assert "exec grant" in laptop.run("load", PDF, "scripts/fill.sh", code=3)
        assert "needs a grant" in laptop.run("install", PDF, "--yes", "--grant", "exec", code=3)
        assert "Your team decides" in laptop.run("approve", PDF, "--grant", "exec", "--yes", code=3)
        assert laptop.installed() == []


def test_access_rules_hold_and_the_state_tells_nothing_unapproved(company):
    company.upstream.write("draft", description="Unreviewed words.")
    company.upstream.write("bad", description="Denied words.")
    company.approve_all()
    company.run("deny", "acme:bad", "--reason", "A private reason.")
    rules = '[[allow]]\ncallers = ["*"]\nservers = ["*"]\n[[deny]]\ngroups = ["temps"]\nskills = ["acme:pdf"]\n'
    (company.folder / "access.toml").write_text(rules)
    with company.gateway("--access", "access.toml"):
        temp = company.joined("temp", "--group", "temps")
        assert [row["id"] for row in temp.json("list") if row["status"] == "approved"] == [NOTES, FORECAST]
        temp.run("install", PDF, code=1)
        headers = bearer(temp.env["TEAM_TOKEN"])
        _, state = exchange(company.port, "/mcp/team/state", headers)
        for secret in ("pdf", "draft", "words", "private", "ann@", company.weather.url):
            assert secret not in state
        [fingerprint] = [row["fingerprint"] for row in company.office.json("list") if row["id"] == PDF]
        assert exchange(company.port, "/mcp/team/download", headers, [PDF, fingerprint])[0] == 409
        assert exchange(company.port, "/mcp/team/load", headers, {"nonsense": 1})[0] == 400
        assert exchange(company.port, "/mcp/team/state")[0] == 401


def test_in_an_outage_a_version_that_was_not_heard_of_is_not_called_unoffered(company):
    company.approve_all()
    with company.gateway("--sign-in"):
        away, present = company.joined("away"), company.joined("present")
        away.run("install", NOTES)
        company.upstream.write("notes", body="Take more notes.\n")
        company.approve(NOTES)
        present.run("install", NOTES)
    away.pull_from(present)
    assert "does not offer" not in away.run("sync", code=5)
    assert away.body("notes") == "Take notes.\n"


def test_an_outage_keeps_copies_and_a_refused_credential_delivers_nothing(company):
    company.approve_all()
    with company.gateway("--sign-in"):
        laptop = company.joined("dev")
        laptop.run("install", NOTES)
    assert "Installed skills stay as they are" in laptop.run("sync", code=5)
    laptop.run("load", NOTES, code=5)
    (laptop.home / "team/heard.json").unlink()
    laptop.run("sync", "--yes", code=5)
    assert laptop.installed() == ["notes"]

    with company.gateway("--sign-in"):
        laptop.run("sync")
        company.run("token", "revoke", "dev")
        eventually(lambda: exchange(company.port, "/mcp/team/state", bearer(laptop.env["TEAM_TOKEN"]))[0] == 401)
        assert "Take notes" not in laptop.run("load", NOTES, code=5)
        assert "refuses this machine's credential" in (said := laptop.run("sync", code=5))
        assert laptop.installed() == [], said
        laptop.env["TEAM_TOKEN"] = company.token("dev-again")
        laptop.run("sync")
        assert laptop.installed() == ["notes"]


def test_the_list_of_machines_marks_one_whose_token_has_ended(running):
    for name in ("dev", "gone"):
        running.joined(name).run("install", NOTES)
    running.run("token", "revoke", "gone")
    ended = {each["caller"]: each["token_ended"] for each in running.office.json("machines")}
    assert ended == {"dev": False, "gone": True}
    assert running.run("machines").count("its token is revoked or has expired") == 1
    assert f"No machine has {PDF}." in running.run("machines", "acme:pdf")
    assert "There is no skill" in running.run("machines", "acme:pfd", code=1)
    running.token("gone")
    assert "revoked" not in running.run("machines")


def test_a_sync_with_nothing_to_do_is_one_request_and_sees_a_denial_at_once(running):
    with counting_proxy(running.port) as (url, requests):
        laptop = running.joined("dev", url=url)
        laptop.run("install", NOTES, PDF)
        for _ in range(2):  # The first takes the full way, and the second the quick one.
            requests.clear()
            laptop.run("sync")
            assert requests == ["GET /mcp/team/state"]
        running.run("deny", NOTES)
        [machine] = running.office.json("machines", "--behind")
        assert [bool(copy["stopped"]) for copy in machine["copies"]] == [True, False]
        assert "your team has denied it" in laptop.run("sync")
    assert laptop.installed() == ["pdf"]
    assert running.office.json("machines", "--behind") == []


def test_the_teams_denials_and_policy_hold_for_a_machines_own_sources(running, tmp_path):
    laptop = running.joined("dev")
    write_skill(tmp_path / "mine", "notes", body="Take notes.\n")
    write_skill(tmp_path / "mine", "diary")
    laptop.run("install", tmp_path / "mine", "--yes")
    running.run("deny", NOTES)
    laptop.run("sync")
    assert laptop.installed() == ["diary"]
    laptop.run("show", "mine:notes")
    assert "only it can overturn" in laptop.run("approve", "mine:notes", "--yes", code=3)

    running.set_policy('sources = ["github.com/acme/*", "http://127.0.0.1:*"]')
    assert "policy does not allow" in laptop.run("sync")
    assert laptop.installed() == []
    (laptop.project / "lax.toml").write_text("reviewers = 1")
    laptop.run("policy", "lax.toml", code=3)


def test_a_person_can_stop_a_teams_skill_for_themselves_and_leaving_restores_their_own(running, tmp_path):
    laptop = running.machine("dev")
    laptop.run("add", "acme", write_skill(tmp_path / "mine", "diary").parent)
    laptop.run("install", "acme", "--yes", "--global")
    assert "set aside until you leave" in laptop.run("join", running.url, "--token-env", "TEAM_TOKEN")
    laptop.run("install", NOTES)
    laptop.run("deny", NOTES)
    assert laptop.installed() == []
    for said in (laptop.run("show", NOTES, code=3), laptop.run("sync")):
        assert f"on this machine alone, and `skillward approve {NOTES}` undoes it" in said
    laptop.run("approve", NOTES, "--yes")
    laptop.run("sync")
    assert laptop.installed() == ["notes"]
    laptop.run("remove", "acme", code=3)

    laptop.run("leave")
    assert (laptop.installed(), running.office.json("machines")) == ([], [])
    assert "Follow the steps" in laptop.run("load", "acme:diary")


@pytest.mark.parametrize(
    ("url", "token", "code", "words"),
    [
        ("{url}", "wrong", 5, "refuses this machine's credential"),
        ("{url}", "", 5, "TEAM_TOKEN is not set"),
        ("{url}x", None, 5, "ends in /mcp"),
        ("http://skills.example.invalid/mcp", None, 2, "https, or http on loopback"),
    ],
)
def test_a_join_that_fails_changes_nothing(company, url, token, code, words):
    laptop = company.machine("dev")
    laptop.env |= {} if token is None else {"TEAM_TOKEN": token}
    with company.gateway():
        assert words in laptop.run("join", url.format(url=company.url), "--token-env", "TEAM_TOKEN", code=code)
    assert "joined no team" in laptop.run("leave", code=2)


def test_a_jwt_joins_under_its_subject(company):
    company.approve(NOTES)
    with Issuer() as issuer, company.gateway("--issuer", issuer.url):
        laptop = Machine(company.folder / "laptop", company.folder)
        laptop.env |= {"SKILLWARD_TEAM_URL": company.url, "SKILLWARD_TEAM_TOKEN": issuer.jwt(aud=company.url)}
        laptop.run("load", NOTES)
        entry = json.JSONDecoder().raw_decode(laptop.run("config", "claude-code"))[0]["mcpServers"]["skillward"]
    assert company.records("oidc:agent-1") == [("load", "delivered", "notes")]
    assert entry["env"]["SKILLWARD_TEAM_TOKEN"] == "${SKILLWARD_TEAM_TOKEN}"


def test_a_person_joins_by_signing_in_and_the_token_is_renewed(company):
    company.approve(NOTES)
    laptop = Machine(company.folder / "laptop", company.folder)
    with SigningIn(company.url) as issuer, company.gateway("--issuer", issuer.url):
        command = [*SKILLWARD, "join", company.url, "--client-id", "laptops", "--no-browser"]
        with subprocess.Popen(command, env=laptop.env, stdout=subprocess.PIPE, text=True) as joining:
            urlopen(joining.stdout.readline()).close()
            assert joining.wait(60) == 0
        laptop.run("install", NOTES)
        eventually(lambda: laptop.run("sync") and "refresh_token" in issuer.grants)
        issuer.has_ended = True
        time.sleep(1)  # The lifetime of the last token.
        assert "--oauth` again" in laptop.run("sync", code=5)
    assert laptop.installed() == []
    assert ("install", "installed", "notes") in company.records("oidc:agent-1")


@pytest.mark.anyio
async def test_nothing_is_decided_before_the_team_has_answered_once(monkeypatch, tmp_path):
    monkeypatch.setenv("SKILLWARD_TEAM_URL", f"http://127.0.0.1:{free_port()}/mcp")
    monkeypatch.setenv("SKILLWARD_TEAM_TOKEN", "any")
    async with Host() as host:
        with pytest.raises(ServerUnreachable):
            await host.add("mine", write_skill(tmp_path, "diary"))
    async with Host(tmp_path / "named") as host:  # A program that names its home takes no team from the environment.
        assert await host.list() == []


def test_a_gateway_that_goes_away_during_a_sync_is_told_of_once(running):
    first = running.joined("first")
    first.run("install", NOTES, PDF)
    with counting_proxy(running.port, lambda: "download" not in requests[-1]) as (url, requests):
        laptop = running.joined("dev", url=url)
        laptop.pull_from(first)
        assert laptop.run("sync", code=5).count("cannot be reached. Check your network") == 1


def test_the_earlier_address_of_a_moved_repository_is_still_the_teams(running):
    laptop = running.joined("dev")
    laptop.run("install", NOTES)
    running.run("add", "acme", moved := SOURCE.replace("acme/", "apex/"), "--moved")
    laptop.run("sync")
    assert (laptop.installed(), laptop.lock()["source"]["location"]) == (["notes"], moved)
    assert "Your team decides" in laptop.run("add", "mine", SOURCE, code=3)


def test_the_teams_denial_reaches_a_clone_that_has_not_joined(running):
    laptop = running.joined("dev")
    laptop.run("install", NOTES, PDF)
    running.run("deny", NOTES)
    laptop.run("sync")
    (outsider := outsider_with_lockfile_of(running, laptop)).run("sync", "--yes")
    assert outsider.installed() == ["pdf"]

    running.approve(NOTES)
    laptop.run("sync")
    assert (laptop.installed(), "denials" in laptop.lock()) == (["notes", "pdf"], False)


def test_leaving_in_an_outage_says_that_the_team_was_not_told(company):
    with company.gateway("--sign-in"):
        laptop = company.joined("dev")
    assert "The team could not be told" in laptop.run("leave")


def outsider_with_lockfile_of(company, laptop):
    outsider = Machine(company.folder / "outsider", company.upstream.forge, company.forks)
    outsider.pull_from(laptop)
    return outsider


def test_a_skill_that_the_team_has_denied_as_a_copy_is_denied_in_the_lockfile_until_that_is_lifted(running):
    running.run("add", "mirror", shutil.copytree(running.upstream.folder / "skills", running.folder / "mirror"))
    laptop = running.joined("dev")
    laptop.run("install", NOTES, PDF)
    running.run("list")
    running.run("deny", "mirror:notes")
    for _ in range(2):
        laptop.run("sync")
    laptop.run("sync", "--check")
    (outsider := outsider_with_lockfile_of(running, laptop)).run("sync", "--yes")
    assert laptop.installed() == outsider.installed() == ["pdf"]

    running.approve("mirror:notes")
    laptop.run("sync")
    assert (laptop.installed(), "denials" in laptop.lock()) == (["notes", "pdf"], False)


def test_the_lockfile_follows_the_teams_grants(running):
    laptop = running.joined("dev")
    laptop.run("install", NOTES, PDF)
    before, outsider = laptop.lock(), outsider_with_lockfile_of(running, laptop)
    outsider.run("sync", "--yes")
    running.run("approve", PDF, "--revoke", "exec", "--yes")
    laptop.run("sync")
    fresh = Machine(running.folder / "fresh", running.upstream.forge, running.forks)
    shutil.copytree(outsider.project, fresh.project, dirs_exist_ok=True)  # With committed copies.
    for clone in (outsider, fresh):
        clone.pull_from(laptop)
        clone.run("sync", "--check", code=1)
        assert f"does not give {PDF} the exec grant" in clone.run("sync", "--yes")
        assert laptop.installed() == clone.installed() == ["notes"]

    running.approve(PDF, grants=["exec"])
    laptop.run("sync")
    outsider.pull_from(laptop)
    outsider.run("sync")
    assert (laptop.installed(), outsider.installed(), laptop.lock()) == (["notes", "pdf"], ["notes", "pdf"], before)


@pytest.mark.parametrize("command", [["sync"], ["install", NOTES]], ids=["sync", "install"])
def test_a_lifted_denial_leaves_the_lockfile_after_an_uninstall_too(running, command):
    laptop = running.joined("dev")
    laptop.run("install", NOTES, PDF)
    running.run("deny", NOTES)
    laptop.run("sync")
    laptop.run("uninstall", NOTES)
    assert "denials" in laptop.lock()
    running.approve(NOTES)
    laptop.run(*command)
    assert "denials" not in laptop.lock()


def test_a_source_without_approved_skills_points_to_the_teams_reviewers(company):
    with company.gateway("--sign-in"):
        assert "Your team offers you no skill of acme yet." in company.joined("dev").run("list")
