"""The site index that `serve` and `gateway` publish."""

import json

from tests.deployment.clients import exchange
from tests.judges.node import PROGRAMS, node
from tests.server.guarded import bearer
from tests.support.machines import Machine, tree
from tests.support.processes import eventually, require, serving
from tests.support.teams import FORECAST, NOTES, PDF

SITE = "/.well-known/agent-skills/"


def names(port, headers=None):
    return [each["name"] for each in json.loads(exchange(port, f"{SITE}index.json", headers)[1])["skills"]]


def contents(folder):
    return {path: data for path, (data, _) in tree(folder).items()}


def npx_skills(url, home):
    home.mkdir()
    done = node(require(PROGRAMS / "skills"), "add", url, "--skill", "*", "-a", "claude-code", "-y", home=home)
    assert done.returncode == 0, done.stdout + done.stderr
    return contents(home / ".claude/skills")


def test_npx_skills_installs_what_a_gateway_has_approved_and_that_is_recorded(company):
    company.upstream.write("draft")
    company.approve(NOTES, PDF, FORECAST)
    with company.gateway():
        assert names(company.port) == ["notes"]  # One is pending, one lacks its grant, and one is an MCP server's.
        assert exchange(company.port, f"{SITE}pdf.zip")[0] == exchange(company.port, f"{SITE}forecast.zip")[0] == 404
        company.approve(PDF, grants=["exec"])
        eventually(lambda: names(company.port) == ["notes", "pdf"])
        assert not company.office.records("download")
        expected = {
            path: data for path, data in contents(company.upstream.folder / "skills").items() if "draft" not in path
        }
        assert npx_skills(company.url.removesuffix("/mcp"), company.folder / "npx") == expected
        company.run("deny", NOTES)
        assert exchange(company.port, f"{SITE}notes/SKILL.md")[0] == 404
    assert {each[2] for each in company.records("anonymous") if each[0] == "download"} == {"notes", "pdf"}


def test_serve_publishes_it_for_npx_skills_and_for_install(company):
    skills, machine = company.upstream.folder / "skills", Machine(company.folder / "other", company.folder)
    with serving("serve", skills) as url:
        assert npx_skills(url.removesuffix("/mcp"), company.folder / "npx") == contents(skills)
        machine.install(source=url.removesuffix("/mcp"))
    assert tree(machine.copy("pdf")) == tree(skills / "pdf")


def test_it_needs_the_same_sign_in_and_obeys_the_access_rules(company):
    company.approve_all()
    (company.folder / "access.toml").write_text(f'[[allow]]\ncallers = ["*"]\nskills = ["{NOTES}"]\n')
    headers = bearer(company.token("dev"))
    with company.gateway("--access", "access.toml"):
        assert exchange(company.port, f"{SITE}index.json")[0] == 401
        assert names(company.port, headers) == ["notes"]
        assert exchange(company.port, f"{SITE}pdf.zip", headers)[0] == 404
