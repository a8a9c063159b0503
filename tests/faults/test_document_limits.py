"""Documents at their real limits and just past them, under caps on memory and processor time."""

import json
import os
import re
from pathlib import Path

import pytest

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.sources.parsing import check_source, parse_source
from tests.faults.scale import heavy
from tests.support.signing import AUTHORITY, SIGNATURE_FILE, make_root, sign_folder
from tests.support.skills import write_skill

QUICKLY, IN_TIME = {"CPU": 20}, {"CPU": 120}


def filled(size, start, unit, end=""):
    """Exactly `size` characters. `unit` may have a place for its number."""
    count = (size - len(start) - len(end)) // len(unit.format(10**6))
    return (start + "".join(unit.format(10**6 + number) for number in range(count)) + end).ljust(size)


def said(forks, *args, code, caps=QUICKLY):
    command = forks.run(*args, code=code, caps=caps, seconds=170)
    assert not code or len(command.stderr) < 1000
    return command.stdout + command.stderr


def policy(text):
    Path("policy.toml").write_text(text)
    return "policy", "policy.toml"


def config(text):
    Path("skillward.toml").write_text(text)
    return "check", write_skill("skills", "pdf")


def roots(over):
    Path("roots.pem").write_text(filled(LIMITS.roots_bytes + over, "", make_root().pem))
    return policy(f"signed_by = {['roots.pem'] * 50_000}")


def servers(size, start, unit):
    Path("mcp.json").write_text(filled(size, start + '{"mcpServers": {"a": {"command": "sh"}}, "b": [', unit, "0]}"))
    return "add", "--from", "mcp.json"


def signed(chain=2, size=0):
    signer = root = make_root()
    for number in range(chain - 2):
        signer = signer.issue(f"Issuer {number}", AUTHORITY)
    file = sign_folder(folder := write_skill("skills", "pdf"), signer.issue()) / SIGNATURE_FILE
    file.write_text(file.read_text().ljust(size))
    Path("root.pem").write_text(root.pem)
    return "check", folder, "--signed-by", "root.pem"


def scanned(results, size=0, **run):
    rule = {"id": "R", "shortDescription": {"text": "word " * 100_000}}
    log = {
        "version": "2.1.0",
        "runs": [{"tool": {"driver": {"name": "s", "rules": [rule]}}, "results": results, **run}],
    }
    Path("log.sarif").write_text(json.dumps(log).ljust(size))
    return "scan", "--", "sh", "-c", "cat log.sarif", "{}"


def many_results(over):
    """Each is short, and refers to a long description and a long folder."""
    places = ({"artifactLocation": {"uri": str(n), "uriBaseId": "B"}} for n in range(LIMITS.scanner_results + over))
    results = [{"ruleIndex": 0, "message": {}, "locations": [{"physicalLocation": place}]} for place in places]
    return scanned(results, originalUriBaseIds={"B": {"uri": f"file:///{'a' * 10**6}/"}})


LIMITED = {
    "policy_bytes": (
        lambda over: policy(filled(LIMITS.policy_bytes + over, "sources = [", '"acme/{}/*",', "]")),
        "1 MiB",
    ),
    "policy_reviewers": (lambda over: policy(f"reviewers = {LIMITS.policy_reviewers + over}"), "1 to 10"),
    "roots_bytes": (roots, "1 MiB"),
    "rules_bytes": (lambda over: config(filled(LIMITS.rules_bytes + over, "[check]\n", "# {}\n")), "4,194,304"),
    "source_chars": (lambda over: ("add", "a", "git+/a".ljust(LIMITS.source_chars + over, "a")), "8,192"),
    "signature_bytes": (lambda over: signed(size=LIMITS.signature_bytes + over), "4 MiB"),
    "signature_certificates": (lambda over: signed(chain=LIMITS.signature_certificates + over), "<= 8"),
    "scanner_output_bytes": (lambda over: scanned([], LIMITS.scanner_output_bytes + over), "16 MiB"),
    "scanner_results": (many_results, "20,000"),
    "mcp_json_bytes": (lambda over: servers(LIMITS.mcp_json_bytes + over, "", '"history {}",'), "67,108,864"),
    "mcp_json5_bytes": (lambda over: servers(LIMITS.mcp_json5_bytes + over, "// A comment.\n", '"{}",'), "262,144"),
}
_HEAVY = ("mcp_json_bytes", "mcp_json5_bytes")


@pytest.mark.parametrize("limit", [*(name for name in LIMITED if name not in _HEAVY), *heavy(*_HEAVY)])
def test_a_document_at_and_past_each_limit(forks, limit):
    write, cause = LIMITED[limit]
    forks.run("add", "docs", write_skill("skills", "pdf"))
    assert cause in said(forks, *write(1), code=(1, 2))
    assert cause not in said(forks, *write(0), code=0, caps=IN_TIME)


def access(text):
    Path("rules.toml").write_text(text)
    return "access", "--access", "rules.toml", "ann"


@pytest.mark.parametrize("write", [policy, config, access])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("a." * (LIMITS.toml_key_parts - 1) + "a = 1", "no key|unknown", id="at the limit"),
        pytest.param("a." * LIMITS.toml_key_parts + "a = 1", "16 parts", id="past it"),
        pytest.param("b = [{ " + "'a' . " * 170_000 + "a = 1}]", "16 parts", id="inline"),
        pytest.param("\n[[" + '"\\"".' * 200_000 + "a]]", "16 parts", id="a table"),
        pytest.param("a = " + "[" * 500_000, "too deeply", id="arrays"),
        pytest.param(" " * 1_000_000 + "\na = 1", "no key|unknown", id="spaces"),
        pytest.param("a" * 1_000_000 + " = 1", "no key|unknown", id="a long key"),
    ],
)
def test_toml_of_any_shape_is_refused_quickly(forks, write, text, cause):
    assert re.search(cause, said(forks, *write(text), code=2))


@pytest.mark.parametrize(
    "args",
    [
        ("sync",),
        ("lock", "--merge"),
        ("inventory", "--review", "skills-lock.json"),
        ("add", "--from", "a.json"),
        ("check", "a.json"),
        ("check", "skills", "--baseline", "a.json"),
    ],
    ids=" ".join,
)
def test_json_of_too_many_values_is_not_parsed(forks, args, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    write_skill("skills", "pdf")
    Path("a.json").write_text("[" + "[]," * (LIMITS.document_values // 2 - 1) + "[[]]]")
    for name in ("skillward.lock", "skills-lock.json"):
        os.link("a.json", name)
    assert "6,000,000" in said(forks, *args, code=(1, 2))


@pytest.mark.parametrize("unit", ["[0]", *heavy("[]", '{"a":{"a":{}}}')])
def test_a_lockfile_at_the_limit_of_values_fits_in_memory(forks, unit):
    count = LIMITS.document_values // (1 + unit.count("[") + unit.count("{")) - 1
    Path("skillward.lock").write_text("[" + f"{unit}," * count + "0]")
    assert "Expected `object`" in said(forks, "lock", "--check", code=1, caps=IN_TIME)


def test_a_lockfile_of_empty_lines_is_merged_in_little_memory(forks):
    Path("skillward.lock").write_text("\n" * 100_000_000)
    assert "cannot be merged" in said(forks, "lock", "--merge", code=1)


def test_a_lockfile_that_is_a_pipe_is_not_waited_for(forks):
    os.mkfifo("skillward.lock")
    assert "not a plain file" in said(forks, "lock", "--check", code=1)


@pytest.mark.parametrize("start", ["a/b/", "git+/", "https://gitlab.com/a/", "git@a:"])
def test_the_longest_source_is_read_quickly(start):
    """Parsing makes no request. Time in the cube of this length would be minutes."""
    for unit in ("@", "/-/", ".git@", "a@", "\n/", "#ref=", "%2"):
        with pytest.raises(UsageError):
            check_source(parse_source((start + unit * LIMITS.source_chars)[: LIMITS.source_chars - 1] + "\x1b"))


@pytest.mark.parametrize("pattern", ["*a" * 20 + "*b", "*[a-c]?" * 20 + "*b", "**/a/" * 20 + "b"])
def test_a_pattern_of_many_stars_is_matched_quickly(forks, pattern):
    write_skill("skills", "pdf", {"a" * 200: "", "a/" * 55 + "c": ""})
    Path("skills/.gitignore").write_text(pattern)
    forks.run("add", "docs", "skills")
    assert forks.statuses(caps=QUICKLY) == {"docs:pdf": "pending"}
