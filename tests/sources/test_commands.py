"""Each command that takes a source takes every kind."""

import json

import pytest
from mcp import Client
from mcp.server import MCPServer

from skillward import Publisher
from tests.sources.web import zipped
from tests.support.processes import serving, skillward
from tests.support.publishing import commit, git
from tests.support.skills import skill_text, write_skill


@pytest.fixture(params=["shorthand", "tree", "archive", "site"])
def source(request, forge, web, tmp_path):
    write_skill(forge, "acme/skills/docs/pdf")
    commit(forge / "acme/skills")
    git(forge / "acme/skills", "branch", "feature/x")
    (tmp_path / "pdf.skill").write_bytes(zipped(("pdf/SKILL.md", skill_text("pdf"))))
    web.index(web.skill("pdf"))
    tree = "https://github.com/acme/skills/tree/feature/x/docs"
    spellings = {"shorthand": "acme/skills/docs", "tree": tree, "archive": "../pdf.skill", "site": web.url}
    return spellings[request.param]


def test_add_check_and_diff(source):
    skillward("add", "docs", source)
    assert [skill["id"] for skill in json.loads(skillward("list", "--json").stdout)] == ["docs:pdf"]
    assert skillward("check", source).stderr.startswith("Checked 1 skill and 1 file")
    write_skill(".", "pdf")
    assert skillward("diff", "pdf", source).stderr == "0 differences.\n"


def test_serve_and_access(source):
    with serving("serve", source) as url:
        assert skillward("check", url).stderr.startswith("Checked 1 skill")
    assert skillward("access", "oidc:ann", "pdf", "--serve", source).stdout.startswith("oidc:ann gets pdf")


def test_pilot(source):
    assert skillward("pilot", source, "--yes").stdout.startswith("# Skillward pilot: passed")


async def test_publisher(source):
    async with Client(MCPServer("shop", extensions=[Publisher(source)])) as client:
        assert (await client.read_resource("skill://pdf/SKILL.md")).contents[0].text == skill_text("pdf")


@pytest.mark.parametrize("words", [["add", "docs"], ["serve"], ["check"]])
def test_a_mistyped_folder_names_both_readings(forge, words):
    assert "no folder 'skills/pfd', and the GitHub repository" in skillward(*words, "skills/pfd", code=2).stderr
