"""What a maintainer meets in the first days: renames, baselines, a site's folder, patches and saved calls."""

import json
import shutil
import signal
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from skillward.check import jsontext
from skillward.check.baseline import beyond_baseline, write_baseline
from skillward.check.documents import check_document
from skillward.check.fix import Plan
from skillward.check.folder import check_folder
from skillward.check.settings import Settings
from skillward.check.transaction import undo
from skillward.errors import UsageError
from skillward.skill.entry import digest_of
from skillward.skill.index import SCHEMA
from tests.check.test_documents import compare_documents
from tests.check.test_fix import BROKEN, contents, fix, misnamed, save, signalled
from tests.support.processes import require, skillward
from tests.support.skills import scan_folder, skill_text, write_skill


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(target="."):
    return check_folder(str(target)).findings


@pytest.mark.parametrize(
    ("data", "is_held"),
    [
        (b"cp -r skills/pdf-* dist/", True),
        (b"cd skills; zip a.zip pdf-?", True),
        (b"cp -r skills/pdf-{a,b} dist/", True),
        (b'cp -r "skills/pdf-$kind" dist/', True),
        (b"rm -r skills/doc*", True),
        ("Copy-Item skills\\pdf-a dist".encode("utf-16"), True),
        ("Copy-Item skills\\pdf-a dist".encode("utf-16-le"), True),
        ("cp skills/pdf-a café".encode("latin-1"), True),
        (b"cp -r skills/* skills/*-a skills/$name dist/; echo $((a*b))", False),
    ],
)
def test_patterns_and_other_encodings_hold_a_rename_back(tmp_path, data, is_held):
    misnamed(tmp_path, "skills/pdf-a", "doc-a")
    (tmp_path / "build").write_bytes(data)
    said = fix(tmp_path, rename=True)
    assert (tmp_path / "skills/pdf-a").exists() == ("  build:1" in said) == is_held
    assert ("cannot see" in said) != is_held


@pytest.mark.parametrize(
    ("text", "is_held"),
    [
        ('{"description": "Helpers for the OpenAI API"}', False),
        ("// OpenAI API client\n# Calls the OpenAI API", False),
        ('npx skills add . --skill "OpenAI API"', True),
        ("skills:\n  - OpenAI API\n", True),
    ],
)
def test_only_a_whole_value_holds_back_a_name_that_is_no_path(tmp_path, text, is_held):
    misnamed(tmp_path, "openai-api", "OpenAI API")
    save(tmp_path, {"other": text})
    assert "--rename" in findings()[0].fix
    assert ("was not renamed" in fix(tmp_path, rename=True)) == is_held


def test_diff_is_a_patch_that_makes_the_same_changes(tmp_path):
    for root in (tmp_path / "patched", tmp_path / "fixed"):
        save(root, {"s/demo/SKILL.md": BROKEN, "s/README.md": "\tÉ [a](old/notes.md)", "s/old/é a.txt": "x"})
        save(root, {"s/old/SKILL.md": skill_text("new", "Use when: asked"), "s/old/notes.md": ""})
    fix(tmp_path / "fixed", rename=True)
    patch = "".join(f"{line}\n" for line in Plan(scan_folder(tmp_path / "patched"), rename=True).preview())
    subprocess.run([require("git"), "apply", "-p2"], input=patch.encode(), cwd=tmp_path / "patched", check=True)
    assert contents(tmp_path / "patched") == contents(tmp_path / "fixed")


def test_killed_run_is_seen_from_a_folder_inside_and_names_what_cannot_be_undone(tmp_path):
    save(tmp_path, {"s/a/SKILL.md": skill_text("a", body="[b](../old/notes.md)\n")})
    misnamed(tmp_path, "s/old", "new")
    assert signalled(tmp_path, 3, signal.SIGKILL).returncode == -signal.SIGKILL
    assert "fix-unfinished" in {found.rule for found in findings("s")}
    assert "A --fix of '.' is unfinished" in skillward("check", "s", "--fix", code=2).stderr
    with open("s/a/SKILL.md", "a") as file:
        file.write("An edit.\n")
    assert undo(str(tmp_path))[1].startswith("could not undo s/a/SKILL.md")


def test_killed_run_is_undone_from_a_folder_around_it(tmp_path):
    save(tmp_path, {f"s/{name}/SKILL.md": BROKEN.replace("demo", name) for name in "ab"})
    signalled(tmp_path / "s", 3, signal.SIGKILL)
    assert "s/.skillward-fix" in {found.file for found in findings()}
    assert "undid an unfinished --fix" in skillward("check", ".", "--fix").stderr


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"extra": "metadata: {a: 1, b: 2, c: 3}\n"}, {"extra": "metadata: {b: 2, c: 3}\n"}),
        ({"extra": "one: a\ntwo: b\n"}, {"extra": "two: b\n"}),
        ({"description": "Reads <a> and <b>."}, {"description": "Reads a and <b>."}),
        ({"body": "a\u202eb\u2066c"}, {"body": "a\u202ebc"}),
        ({"body": "`" * 3 + "\na\u200bb\n```\n" + "a\u202eb\n" * 20}, {"body": "a\u202eb\n" * 20}),
        ({"body": ("word " * 10 + "\n") * 600}, {"body": "word\n" * 600}),
        ({"body": "[a](docs/a.md)", "files": {"old/a.md": ""}}, {"body": "[a](docs/a.md)"}),
    ],
)
def test_better_file_passes_its_baseline(tmp_path, before, after):
    write_skill(tmp_path, "demo", **before)
    write_baseline("known.json", findings(), ["."])
    shutil.rmtree("demo")
    write_skill(tmp_path, "demo", **after)
    assert findings()
    assert beyond_baseline("known.json", findings()) == []


def test_writing_a_baseline_replaces_only_the_entries_of_its_target(tmp_path):
    for name in ("a", "ab"):
        write_skill(tmp_path, f"skills/{name}", body="[a](gone.md)")
    write_baseline("known.json", findings("skills"), ["skills"])
    write_skill(tmp_path, "skills/a")
    assert "keeps 1 finding" in skillward("check", "skills/a", "--baseline=known.json", "--write-baseline").stderr
    assert [each["file"] for each in json.loads((tmp_path / "known.json").read_text())["findings"]] == [
        "skills/ab/SKILL.md"
    ]
    assert write_baseline("known.json", [], ["."]) == 0


@pytest.mark.parametrize("target", [".", "site", "site/.well-known/agent-skills"])
def test_index_of_a_site_is_checked_before_it_is_deployed(tmp_path, target):
    texts = {name: skill_text(name) for name in ("good", "stale", "gone")}
    items = [
        {"name": n, "type": "skill-md", "description": "D.", "url": f"{n}/SKILL.md", "digest": digest_of(t.encode())}
        for n, t in texts.items()
    ]
    files = {"good/SKILL.md": texts["good"], "stale/SKILL.md": texts["stale"] + "More."}
    save(
        tmp_path / "site/.well-known/agent-skills",
        files | {"index.json": json.dumps({"$schema": SCHEMA, "skills": items})},
    )
    assert [(found.rule, found.pointer) for found in findings(target)] == [
        ("digest-mismatch", "/skills/1/digest"),
        ("file-missing", "/skills/2/url"),
    ]


def test_findings_of_a_site_are_at_its_real_addresses(tmp_path):
    item = {"name": "gone", "type": "skill-md", "description": "D.", "url": "/x/gone.md", "digest": digest_of(b"")}
    save(tmp_path, {"index.json": json.dumps({"$schema": SCHEMA, "skills": [item]})})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        try:
            said = skillward("check", f"{origin}/index.json", code=1).stdout
        finally:
            server.shutdown()
    assert said.startswith(f"{origin}/x/gone.md: error: it could not be downloaded: the server answered HTTP 404")


def test_exclude_holds_within_an_archive(tmp_path):
    write_skill(tmp_path, "top/vendor/a", description="Use when: asked")
    write_skill(tmp_path, "top/b", body="[a](gone.md)")
    shutil.make_archive("s", "zip", ".", "top")
    said = skillward("check", "s.zip", "--exclude", "/vendor/", "--format", "json").stdout
    assert [each["rule"] for each in json.loads(said)] == ["link-missing"]


def test_good_and_bad_examples_are_no_missing_paths(tmp_path):
    body = (
        "- ✓ **Good**: `reference/a.md`\n  - Good: `reference/b.md`, `reference/c.md`\n\nA good start: `reference/d.md`"
    )
    body += "\n\n**Example:**\n\n```\nreference/\n└── e.md\n```\n\nClaude sees `reference/e.md`.\n"
    write_skill(tmp_path, "demo", body=body)
    assert [found.message for found in findings()] == ["the skill has no 'reference/d.md'"]


def test_request_for_another_tool_is_an_error():
    request = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "b", "arguments": {}}}'
    [found] = check_document(request, schema=b'{"name": "a", "inputSchema": {"type": "object"}}')
    assert (found.severity, found.pointer) == ("error", "/params/name")


def test_reply_needs_its_version_and_base64():
    reply = b'{"jsonrpc":"1.0","result":{"content":[{"type":"image","data":"!!notb64","mimeType":"image/png"}]}}'
    assert [found.pointer for found in check_document(reply)] == ["/jsonrpc", "/result/content/0/data"]


def test_meta_of_a_call_s_result_is_ignored_aloud():
    a, b = (b'{"jsonrpc":"2.0","id":1,"result":{"content":[],"_meta":{"a":%d}}}' % n for n in (1, 2))
    assert compare_documents(a, b) == ([], ["_meta (/result/_meta)"])


def test_huge_number_is_not_called_a_fault_of_syntax():
    with pytest.raises(jsontext.NotJson, match="cannot be read: this number is beyond"):
        jsontext.parse(b"[1e400]")


def test_bad_size_and_digest_get_their_own_hints():
    listed = {"uri": "skill://a/SKILL.md", "digest": "md5:1", "size": -1}
    entry = {"uri": listed["uri"], "frontmatter": {"name": "a", "description": "D."}, "resources": [listed]}
    digest, size = (found.fix for found in check_document(json.dumps(entry).encode()))
    assert "sha256:" in digest
    assert "bytes" in size


def test_misspelled_setting_gets_the_nearest_key(tmp_path):
    save(tmp_path, {"skillward.toml": '[check]\nfail_on = "warning"\n'})
    with pytest.raises(UsageError, match="there is no key 'fail_on'; the nearest is 'fail-on'"):
        Settings("skillward.toml")
