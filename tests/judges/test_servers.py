"""Every outside judge, against `serve` and against `gateway`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension, SkillVerificationError

from tests.judges.catalog import EXACT, FILE_COUNT, NAMES, REPAIRED, write_catalog
from tests.judges.node import conformance, inspector
from tests.support.processes import require

MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
VERIFY = ("--method", "skills/list", "--verify", "--require-digests", "--protocol-era")


def skills_checks(url, part, *options):
    return conformance("server", "--url", url, "--scenario", f"sep-2640-skills-{part}", *options)


def test_all_45_skills_checks_pass(url):
    verdicts = [skills_checks(url, part) for part in ("enumeration", "manifest", "directory")]
    output = "".join(verdict.output for verdict in verdicts)
    assert [(v.counts, v.code) for v in verdicts] == [({"SUCCESS": n}, 0) for n in (32, 6, 7)], output


@pytest.mark.parametrize(
    ("part", "counts"),
    [
        ("enumeration", {"SUCCESS": 30, "SKIPPED": 2}),  # That revision has no cache hints to check.
        ("manifest", {"SUCCESS": 6}),
        ("directory", {"SUCCESS": 7}),
    ],
)
def test_the_skills_checks_pass_after_a_handshake(url, part, counts):
    verdict = skills_checks(url, part, "--spec-version", HANDSHAKE, "--force")
    assert (verdict.counts, verdict.code) == (counts, 0), verdict.output


@pytest.mark.parametrize(
    ("scenario", "revision", "checks"),
    [
        ("tools-list", MODERN, 4),
        ("tools-list", HANDSHAKE, 3),
        ("resources-list", MODERN, 2),
        ("resources-list", HANDSHAKE, 2),
        ("sep-2164-resource-not-found", MODERN, 4),
        ("http-header-validation", MODERN, 14),
        ("dns-rebinding-protection", MODERN, 2),
        ("dns-rebinding-protection", HANDSHAKE, 2),
        ("server-initialize", HANDSHAKE, 3),
        ("server-session-lifecycle", HANDSHAKE, 3),
        ("server-sse-multiple-streams", HANDSHAKE, 2),
        ("ping", HANDSHAKE, 2),
    ],
)
def test_the_base_protocol_checks_pass(url, scenario, revision, checks):
    verdict = conformance("server", "--url", url, "--scenario", scenario, "--spec-version", revision)
    assert (verdict.counts, verdict.code) == ({"SUCCESS": checks}, 0), verdict.output


# It checks the form of a digest but not its value, which is left to the other judges.
@pytest.mark.parametrize("tampered_url", ["sha256:"], indirect=True)
def test_the_conformance_suite_fails_a_malformed_digest(tampered_url):
    verdict = skills_checks(tampered_url, "enumeration")
    assert (verdict.counts.keys() >= {"SUCCESS", "FAILURE"}, verdict.code) == (True, 1), verdict.output


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_inspector_verifies_every_file(url, era):
    done = inspector(url, *VERIFY, era)
    assert done.returncode == 0, done.stdout + done.stderr
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(report["name"] for report in reports) == NAMES
    assert [file["status"] for report in reports for file in report["files"]] == ["verified"] * FILE_COUNT
    assert [finding for report in reports for finding in report["conformance"] + report["frontmatter"]] == []


def test_inspector_fails_a_tampered_skill(tampered_url):
    done = inspector(tampered_url, *VERIFY, "modern")
    assert done.returncode == 7, done.stdout + done.stderr
    assert [report["name"] for report in map(json.loads, done.stdout.splitlines()) if not report["ok"]] == ["accounts"]


async def download(url, **options):
    """Every file of every skill by name and path, each verified by the official SDK."""
    async with Client(url, extensions=[SkillsClientExtension()], **options) as client:
        skills, found = client.extension(SkillsClientExtension), {}
        for skill in (await skills.list_skills()).skills:
            name = skill.frontmatter["name"]
            found[name] = {
                path: (await skills.read_file(skill, path)).content for path in EXACT.get(name, ["SKILL.md"])
            }
        return found


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_verifies_every_file(url, mode):
    found = await download(url, mode=mode)
    assert sorted(found) == NAMES
    assert {name: found[name] for name in EXACT} == EXACT


async def test_the_official_client_fails_a_tampered_skill(tampered_url):
    with pytest.RaisesGroup(SkillVerificationError, flatten_subgroups=True, allow_unwrapped=True):
        await download(tampered_url)


def fastmcp_client(url):
    import fastmcp
    from fastmcp.skills.client import SkillsClientExtension

    return fastmcp.Client(url, extensions=[SkillsClientExtension()])


async def test_fastmcp_reads_every_skill(url):
    async with fastmcp_client(url) as client:
        found = {entry.frontmatter.name: await client.read_skill(entry.uri) for entry in await client.list_skills()}
    assert sorted(found) == NAMES
    assert {name: dict(found[name].files) for name in EXACT} == EXACT


async def test_fastmcp_fails_a_tampered_skill(tampered_url):
    async with fastmcp_client(tampered_url) as client:
        first, *_ = await client.list_skills()
        with pytest.raises(ValueError, match="does not match its manifest digest"):
            await client.read_skill(first.uri)


@pytest.mark.filterwarnings("ignore:The opentelemetry._logs module is deprecated")  # Agent Framework imports it.
@pytest.mark.filterwarnings("ignore:.*MCPSkill.* is experimental")
async def test_agent_framework_loads_every_skill_through_the_index(url):
    from agent_framework import MCPSkillsSource

    async with Client(url) as client:
        found = {skill.frontmatter.name: skill for skill in await MCPSkillsSource(client=client).get_skills(None)}
        assert sorted(found) == NAMES
        # It verifies nothing itself, so the comparison is ours.
        for name, files in EXACT.items():
            assert files["SKILL.md"].decode() in await found[name].get_content()
        logo = await found["accounts"].get_resource("assets/logo.png")
        assert await logo.read() == EXACT["accounts"]["assets/logo.png"]


def validate(folder):
    program = require(Path(sys.executable).with_name("agentskills"))
    return subprocess.run([program, "validate", folder], capture_output=True, text=True, timeout=60)


async def test_the_reference_validator_accepts_every_served_skill(url, tmp_path):
    for name, files in (await download(url)).items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "SKILL.md").write_bytes(files["SKILL.md"])
    verdicts = {folder.name: validate(folder) for folder in tmp_path.iterdir()}
    assert {name: done.returncode for name, done in verdicts.items()} == dict.fromkeys(NAMES, 0), verdicts


def test_the_reference_validator_fails_the_repaired_skill_as_it_was_written(tmp_path):
    done = validate(write_catalog(tmp_path) / REPAIRED)
    assert (done.returncode, "Validation failed" in done.stderr) == (1, True)
