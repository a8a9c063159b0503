"""What a team has decided goes on holding on a joined machine as skills, rules and settings change around it."""

import shutil

import pytest

from tests.deployment.clients import exchange
from tests.server.guarded import bearer
from tests.support.processes import SKILLWARD, eventually, free_port, listening
from tests.support.publishing import commit
from tests.support.skills import write_skill
from tests.support.teams import NOTES

SITE = "/.well-known/agent-skills/"
KIT, PAYROLL = "acme:skills/kit", "acme:skills/hr/payroll"
RULES = '[[allow]]\ncallers = ["*"]\nservers = ["acme"]\n[[deny]]\ncallers = ["guest"]\nskills = ["acme:hr/*"]\n'


@pytest.fixture
def linked(company):
    """`kit` has a symlink to a skill that the rules hide from `guest`."""
    company.upstream.write("hr/payroll", body="Salaries.\n")
    company.upstream.write("kit")
    (company.upstream.folder / "skills/kit/payroll").symlink_to("../hr/payroll")
    commit(company.upstream.folder)
    company.approve(PAYROLL, KIT)
    (company.folder / "access.toml").write_text(RULES)
    with company.gateway("--access", "access.toml"):
        yield company


def test_a_skill_that_links_to_a_hidden_one_stays_hidden_when_that_is_updated(linked):
    guest, staff = linked.joined("guest"), linked.joined("staff")
    linked.upstream.write("hr/payroll", body="Higher salaries.\n")
    linked.approve(PAYROLL)
    assert "Higher" in staff.run("load", PAYROLL)
    assert "Salaries." in staff.run("load", KIT, "payroll/SKILL.md")
    assert "does not offer" in guest.run("load", KIT, "payroll/SKILL.md", code=1)
    assert exchange(linked.port, f"{SITE}kit.zip", bearer(guest.env["TEAM_TOKEN"]))[0] == 404
    assert ("read", "refused", "kit.zip") in linked.records("guest")


def test_an_earlier_version_that_links_to_a_hidden_skill_is_not_installed(linked):
    guest, staff = linked.joined("guest"), linked.joined("staff")
    staff.run("install", KIT)
    (linked.upstream.folder / "skills/kit/payroll").unlink()
    commit(linked.upstream.folder)
    linked.approve(KIT)
    guest.pull_from(staff)
    assert "does not offer you the version" in guest.run("sync", code=3)
    assert guest.installed() == []
    guest.run("install", KIT)
    assert [each.name for each in guest.copy("kit").iterdir()] == ["SKILL.md"]


def test_the_teams_mcp_server_cannot_be_added_under_another_label(running):
    assert "Your team decides on" in running.joined("dev").run("add", "mine", running.weather.url, code=3)


def test_each_download_from_a_local_site_index_is_the_teams_to_record(company):
    company.approve(NOTES)
    port, path = free_port(), f"{SITE}notes/SKILL.md"
    with company.gateway("--sign-in"):
        laptop = company.joined("dev")
        local = company.enter_context(listening([*SKILLWARD, "gateway", "--http", port], port, env=laptop.env))
        assert exchange(port, path)[0] == 200
        before = len(company.records("dev"))
        assert exchange(port, path)[0] == 200
        assert company.records("dev")[before:] == [("download", "delivered", "notes")]
    assert (exchange(port, path)[0], local.poll()) == (503, None)


def test_files_that_the_team_approves_in_spite_of_its_denial_load_on_its_machines(running):
    laptop = running.joined("dev")
    running.run("deny", NOTES)
    (tools := running.upstream.folder / "tools").mkdir()
    shutil.move(running.upstream.folder / "skills/notes", tools)
    commit(running.upstream.folder)
    running.approve("acme:tools/notes")
    assert "Take notes." in laptop.run("load", "acme:tools/notes")
    laptop.run("load", NOTES, code=3)


def test_broken_access_rules_are_an_outage_that_leaves_a_machines_own_skills_alone(company, tmp_path):
    (rules := company.folder / "access.toml").write_text(RULES)
    company.approve(NOTES)
    with company.gateway("--access", "access.toml"):
        laptop = company.joined("dev")
        laptop.run("install", NOTES)
        laptop.run("install", write_skill(tmp_path / "own", "diary").parent, "--yes", "--global")
        rules.write_text("oops")
        eventually(lambda: "Nothing is served" in company.log)
        assert "Follow the steps" in laptop.run("load", "own:diary")
        laptop.run("deny", "own:diary")
        assert "The access rules cannot be used" in laptop.run("sync", code=5)
    assert (laptop.installed(), laptop.installed(laptop.user)) == (["notes"], [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"SSL_CERT_FILE": "/no/such/file"}, "Check SSL_CERT_FILE"),
        ({"ALL_PROXY": "gopher://name:secret@127.0.0.1:1"}, "A proxy setting cannot be used"),
    ],
)
def test_a_setting_that_no_http_client_can_use_is_named(running, settings, words):
    laptop = running.joined("dev")
    running.office.env |= settings
    laptop.env |= settings
    for said in (laptop.run("load", NOTES, code=5), running.run("list", "weather", code=5)):
        assert (words in said, "secret" in said) == (True, False)


def test_a_socks_proxy_in_the_environment_is_no_obstacle(running):
    laptop = running.joined("dev")
    laptop.env |= {"ALL_PROXY": "socks5://127.0.0.1:1", "NO_PROXY": "127.0.0.1"}
    assert "Take notes." in laptop.run("load", NOTES)


def test_a_webhook_with_an_impossible_port_ends_no_command(company):
    company.set_policy('notify = "HOOK"\n')
    company.office.env["HOOK"] = "http://127.0.0.1:99999/hook"
    assert "An alert was not taken" in company.run("list")


def test_lock_apply_names_the_policy_that_refuses_an_earlier_version(company):
    company.approve(NOTES)
    company.run("lock")
    company.upstream.write("notes", body="Second.\n")
    company.run("remove", "acme")
    company.set_policy("unattended = false\n")
    said = company.run("lock", "--apply", "--yes", code=3)
    assert "(changed). The policy" in said
    assert "1 skill differs" in said
