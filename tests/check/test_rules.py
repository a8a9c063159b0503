"""A failing and a passing example of every rule, and the table in the manual."""

import asyncio
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from skillward.check.documents import check_document
from skillward.check.folder import check_folder
from skillward.check.rules import RULES
from skillward.check.server import check_source
from skillward.check.settings import Settings
from skillward.skill.index import SCHEMA
from skillward.sources.parsing import parse_source
from tests.sources.web import web_server
from tests.support.misbehaving import INDEX, Misbehaving, RpcError
from tests.support.processes import require
from tests.support.signing import make_root, sign_folder
from tests.support.skills import skill_text, write_skill

ROOT = Path(__file__).parents[2]
URI = "skill://demo/SKILL.md"
FILE = {"uri": URI, "digest": "sha256:" + "0" * 64, "size": 1}
NUMBER = {"type": "integer", "minimum": 0, "maximum": 9}
OBJECT = {"type": "object", "properties": {"n": NUMBER}, "required": ["n"], "additionalProperties": False}
TOOL = {"name": "get_order", "inputSchema": OBJECT, "outputSchema": OBJECT}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"
KEY = "-----BEGIN PRIVATE KEY-----\n"


def folder(build):
    def check(root):
        build(root)
        return check_folder(str(root)).findings

    return check


def skill(path="demo", files=None, **fields):
    return folder(lambda root: write_skill(root, path, files, **fields))


def text(content):
    return skill(files={"SKILL.md": content})


def extra(lines):
    return skill(extra=lines + "\n")


def files(contents, **fields):
    return skill(files=contents, **fields)


def skills(*paths):
    return folder(lambda root: [write_skill(root, path) for path in paths])


def within(change):
    return folder(lambda root: change(write_skill(root, "demo", {"notes.md": "Notes."})))


def signed(*, trusted=True, ignore=()):
    def check(root):
        authority = make_root()
        sign_folder(write_skill(root, "demo", {"notes.md": "Notes."}), authority.issue(), ignore)
        return check_folder(str(root), roots=[authority.pem] if trusted else []).findings

    return check


def must_be_signed(root):
    return check_folder(str(write_skill(root, "demo")), roots=[make_root().pem]).findings


def link(target):
    return within(lambda demo: (demo / "link").symlink_to(target))


def repository(*entries):
    def check(root):
        write_skill(root, "demo")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], *entries, [*identity, "commit", "-m", "Add"]):
            subprocess.run([require("git"), "-C", root, *words], check=True, capture_output=True)
        return check_folder(f"git+{root.as_uri()}").findings

    return check


def marketplace(source):
    return files({"../.claude-plugin/marketplace.json": json.dumps({"plugins": [{"name": "demo", "source": source}]})})


def site(**change):
    def check(root):
        with web_server() as web:
            web.index(web.skill("demo") | change)
            return check_folder(parse_source(f"site+{web.url}")).findings

    return check


def unreadable(root):
    """Root reads any file, so the refusal comes from the system call."""
    write_skill(root, "demo", {"locked.md": ""})
    real = os.open

    def refusing(path, *args, **options):
        if str(path).endswith("locked.md"):
            raise PermissionError(13, "Permission denied")
        return real(path, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "open", refusing)
        return check_folder(str(root)).findings


def document(value, schema=None):
    data = value if isinstance(value, bytes) else json.dumps(value).encode()
    return lambda root: check_document(data, schema=schema and json.dumps(schema).encode())


def listing(*changes, **result):
    entry = {"uri": URI, "frontmatter": {"name": "demo", "description": "Demo."}, "resources": [FILE]}
    hints = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
    return document({"skills": [entry | change for change in changes or [{}]]} | hints | result)


def index(schema=SCHEMA, **change):
    item = {"name": "demo", "type": "skill-md", "description": "Demo.", "url": URI}
    return document({"$schema": schema, "skills": [item | change]})


def tool(**schema):
    return document(TOOL | {"inputSchema": {k: v for k, v in (OBJECT | schema).items() if v is not None}})


def result(said, **rest):
    return document({"content": [{"type": "text", "text": said}], **rest})


def server(script=lambda server: None, *, fields=None, **options):
    def check(root):
        with Misbehaving(**{"form": "both"} | options) as running:
            running.add("demo", {"notes.md": "Notes."}, **(fields or {}))
            running.tool(**TOOL)
            script(running)
            return asyncio.run(check_source(running.source()))

    return check


def reply(method, script):
    return server(lambda running: running.replies.update({method: script}))


def entry(change):
    return server(lambda running: running.entries.update(demo=change))


def tampered(uri, data):
    return server(lambda running: running.tampered.update({uri: data}))


def fail(*_):
    raise RpcError(-32603)


def stale(request, result):
    if result:
        result["skill"]["resources"].pop()


def unparsable(running):
    running.skills["demo"]["SKILL.md"] = "No frontmatter."
    running.entries["demo"] = lambda entry: entry.update(frontmatter={"name": "demo", "description": "Demo."})


def declares(names):
    return server(fields={"extra": f"metadata:\n  skillward-tools: {names}\n"})


SKILL, SERVER = skill(), server()
GHOST = FILE | {"uri": "skill://demo/ghost.md"}
EXAMPLES = {
    "not-utf8": (text(skill_text("demo", "Café").encode("latin-1")), skill(description="Café")),
    "frontmatter-missing": (text("# Demo\n"), text(skill_text("demo").replace("\n", "\r\n"))),
    "frontmatter-unclosed": (text("---\nname: demo\n"), text("---\nname: demo\ndescription: Demo.\n---\r\nDo it.")),
    "frontmatter-size": (extra("more: " + "x" * 70_000), extra("more: " + "x" * 60_000)),
    "frontmatter-depth": (extra("more: " + "[" * 32 + "]" * 32), extra("more: " + "[" * 31 + "]" * 31)),
    "frontmatter-not-mapping": (text("---\n- demo\n---\n"), SKILL),
    "yaml-syntax": (extra('more: "open'), extra('more: "closed"')),
    "yaml-unquoted": (skill(description="Use when: asked"), skill(description='"Use when: asked"')),
    "yaml-duplicate-key": (extra("name: demo"), extra("metadata:\n  name: demo")),
    "yaml-alias-or-tag": (extra("more: !!str a"), extra("more: '!!str a'")),
    "yaml-key": (extra("? [a]\n: b"), extra("'[a]': b")),
    "yaml-number": (extra("more: .inf"), extra("more: '.inf'")),
    "yaml-disputed-character": (skill(description="a\u2028b"), skill(description="a\u2014b")),
    "yaml-ambiguous": (extra("more: no"), extra("more: 'no'\nother: no doubt\nversion: 1.10")),
    "yaml-date": (extra("more: 2026-01-01"), extra("more: '2026-01-01'")),
    "yaml-comment": (skill(description="Fixes issue #12"), skill(description="Writes C# # A comment")),
    "name-missing": (text("---\ndescription: Demo.\n---\n"), SKILL),
    "name-illegal": (text(skill_text("Demo")), skill("a" * 64)),
    "description-missing": (skill(description="' '"), SKILL),
    "description-length": (skill(description="x" * 1025), skill(description="x" * 1024)),
    "compatibility-type": (extra("compatibility: [a]"), extra("compatibility: a")),
    "compatibility-length": (extra("compatibility: " + "x" * 501), extra("compatibility: " + "x" * 500)),
    "metadata-type": (extra("metadata: a"), extra("metadata: {}")),
    "metadata-value": (extra("metadata: {a: 1}"), extra("metadata: {a: '1'}")),
    "allowed-tools-type": (extra("allowed-tools: [Read, Grep]"), extra("allowed-tools: Read Grep")),
    "argument-hint-type": (extra("argument-hint: [topic]"), extra("argument-hint: '[topic]'")),
    "field-type": (extra("user-invocable: 'false'"), extra("user-invocable: false")),
    "file-start": (text("\ufeff" + skill_text("demo")), SKILL),
    "key-misspelled": (extra("allowed_tools: Read"), extra("allowed-tools: Read")),
    "key-unknown": (extra("model: small"), extra("license: MIT")),
    "name-reserved": (skill("claude-tips"), SKILL),
    "description-tag": (skill(description="Explains <dialog>."), skill(description="For sizes < 5 and > 2.")),
    "description-budget": (skill(description="😀" * 513), skill(description="a" + "😀" * 511)),
    "description-placeholder": (skill(description="TODO"), SKILL),
    "body-empty": (skill(body="\n \n"), SKILL),
    "body-size": (skill(body="word " * 4100), skill(body="word " * 4000)),
    "no-skills": (skills(), skills("deep/down/demo")),
    "skill-file-case": (within(lambda demo: (demo / "SKILL.md").rename(demo / "skill.md")), SKILL),
    "name-folder-mismatch": (text(skill_text("other")), SKILL),
    "name-collision": (skills("a/demo", "b/demo"), skills("a/demo", "b/other")),
    "name-shared": (skills("a/skills/demo", "b/skills/demo"), skills("a/skills/demo", "b/skills/other")),
    "uri-collision": (skills("Team A/demo", "team-a/demo"), skills("Team A/demo", "team-a/other")),
    "too-many-files": (files(dict.fromkeys(map(str, range(512)), "")), files(dict.fromkeys(map(str, range(511)), ""))),
    "too-large": (files({"big": bytes(16 << 20)}), files({"big": bytes(15 << 20)})),
    "secret-file": (files({".env": "A=b", "cert.pem": KEY}), files({".env.example": "A=", "a.md": f"As in {KEY}"})),
    "lfs-pointer": (files({"a.docx": POINTER}), files({"a.md": f"A pointer reads:\n\n{POINTER}"})),
    "file-name": (files({"a\\b.md": ""}), files({"100% справка #1.md": ""})),
    "file-unreadable": (unreadable, files({"locked.md": ""})),
    "special-file": (within(lambda demo: os.mkfifo(demo / "pipe")), files({"pipe": ""})),
    "folder-depth": (files({"d/" * 70 + "a.md": ""}), files({"d/" * 60 + "a.md": ""})),
    "symlink-outside": (link(__file__), link("notes.md")),
    "symlink-broken": (link("gone.md"), link("notes.md")),
    "symlink-loop": (link("."), link("notes.md")),
    "git-ignored": (
        files({".gitignore": "out", "out/a": ""}),
        folder(
            lambda root: [write_skill(root, "demo"), (root / "out").mkdir(), (root / ".gitignore").write_text("out")]
        ),
    ),
    "git-submodule": (repository(["update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib"]), repository()),
    "version-control": (files({".hg/store": ""}), SKILL),
    "marketplace-invalid": (marketplace("../other"), marketplace("./")),
    "plugin-elsewhere": (marketplace({"source": "github", "repo": "acme/skills"}), marketplace("./demo")),
    "fix-unfinished": (files({"../.skillward-fix/journal": ""}), SKILL),
    "download-failed": (site(url="gone.md"), site()),
    "download-refused": (site(type="archive"), site()),
    "link-missing": (
        skill(body="[a](gone.md)"),
        files({"docs/a b.md": "[x](../SKILL.md) [y](docs/)"}, body="[a](docs/a%20b.md#top) `[b](code.md)` [c](#top)"),
    ),
    "link-outside": (skill(body="[a](../other/SKILL.md)"), skill(body="[a](https://example.com/a.md)")),
    "link-unshipped": (files({"../a.md": ""}, body="[a](../a.md)"), files({"a.md": ""}, body="[a](a.md)")),
    "link-sibling": (files({"../b/SKILL.md": skill_text("b")}, body="[b](../b/SKILL.md)"), SKILL),
    "path-missing": (skill(body="Read `references/a.md`."), files({"references/a.md": ""}, body="`references/a.md`")),
    "path-doubtful": (skill(body="```sh\npython scripts/a.py\n```"), skill(body="```sh\npython src/a.py\n```")),
    "path-case": (files({"forms.md": ""}, body="Read FORMS.md."), files({"forms.md": ""}, body="Read forms.md.")),
    "path-absolute": (skill(body="Run /Users/mara/a.py."), skill(body="Run /usr/bin/env, as in /home/user/a.py.")),
    "plugin-root": (skill(body="Run ${CLAUDE_PLUGIN_ROOT}/a.py."), SKILL),
    "plugin-only": (files({"../.claude-plugin/plugin.json": "{}", "../a": ""}, body="${CLAUDE_PLUGIN_ROOT}/a"), SKILL),
    "sibling-missing": (skill(body="Read `../other/SKILL.md`."), skill(body="Read `../demo/SKILL.md`.")),
    "sibling-named": (skill(body="Use the `a-b` skill."), skill("a-b", body="Use the `a-b` skill.")),
    "hidden-character": (files({"a.txt": "ok\U000e0041"}), files({"a.txt": "\ufeff👩\u200d💻 ⚠\ufe0f\r\n"})),
    "hidden-in-code": (files({"a.py": "BOM = '\ufeff'"}), files({"a.py": "BOM = '\\ufeff'"})),
    "listing-budget": (skills(*(f"s{n}" for n in range(101))), skills(*(f"s{n}" for n in range(100)))),
    "signature-valid": (signed(), SKILL),
    "signature-stale": (signed(trusted=False, ignore=["notes.md"]), SKILL),
    "signature-untrusted": (signed(trusted=False), SKILL),
    "signature-missing": (must_be_signed, SKILL),
    "json-syntax": (document(b'{"type": "string",}'), document(b'{"type": "string"}')),
    "json-duplicate-key": (document(b'{"type": "null", "type": "string"}'), document({"type": "string"})),
    "json-lone-surrogate": (document({"type": "string", "title": "\ud83d"}), document({"type": "null", "title": "😀"})),
    "json-number-rounded": (document(b"9007199254740993.0", {"minimum": 0}), document(b"1.10", {"minimum": 0})),
    "document-unknown": (document({"skils": []}), listing()),
    "result-malformed": (listing(skills={}), listing(skills=[])),
    "cache-hints": (server(ttl_ms=None), server(era="handshake")),
    "extra-key": (listing({"title": "Demo"}), listing({"_meta": {"title": "Demo"}})),
    "entry-malformed": (listing({"resources": None}), listing()),
    "uri-invalid": (listing({"uri": "skill://demo"}), index(url="github://owner/demo/SKILL.md")),
    "uri-repeated": (listing({}, {}), listing({})),
    "name-uri-mismatch": (index(name="other"), index()),
    "file-outside-skill": (
        listing({"resources": [FILE, FILE | {"uri": "skill://demo/../a"}]}),
        listing({"resources": [FILE, GHOST]}),
    ),
    "file-repeated": (listing({"resources": [FILE, FILE]}), listing()),
    "skill-file-unlisted": (listing({"resources": [GHOST]}), listing()),
    "skill-dynamic": (server(dynamic={"demo"}), SERVER),
    "index-schema": (index(SCHEMA.replace("0.2", "0.1")), index()),
    "index-type": (index(type="archive"), index()),
    "index-url": (index(url="https://example.com/demo/SKILL.md"), index()),
    "server-fault": (reply("skills/list", lambda _, page: page | {"nextCursor": "again"}), server(page_size=1)),
    "capability-missing": (reply("server/discover", lambda _, r: r["capabilities"].update(resources=None)), SERVER),
    "no-discovery": (server(form="none"), SERVER),
    "one-form": (server(form="index"), SERVER),
    "listing-empty": (server(unlisted={"demo"}), SERVER),
    "index-drift": (tampered(INDEX, json.dumps({"$schema": SCHEMA, "skills": []})), SERVER),
    "get-mismatch": (reply("skills/get", stale), SERVER),
    "not-found-code": (reply("skills/get", lambda _, found: found or fail()), SERVER),
    "directory-mismatch": (entry(lambda entry: entry.update(resources=entry["resources"][:1])), SERVER),
    "file-missing": (entry(lambda entry: entry["resources"].append(GHOST)), SERVER),
    "size-mismatch": (tampered("skill://demo/notes.md", "Longer notes."), SERVER),
    "digest-mismatch": (tampered("skill://demo/notes.md", "Votes."), tampered("skill://demo/notes.md", "Notes.")),
    "frontmatter-invalid": (server(unparsable), SERVER),
    "frontmatter-mismatch": (entry(lambda entry: entry["frontmatter"].update(license="MIT")), SERVER),
    "tool-malformed": (document(TOOL | {"name": "get order"}), document(TOOL | {"name": "load_skill"})),
    "tool-repeated": (document({"tools": [TOOL, TOOL | {"title": "Other"}]}), document({"tools": [TOOL]})),
    "tool-listed-twice": (document({"tools": [TOOL, TOOL]}), document({"tools": [TOOL, TOOL | {"name": "other"}]})),
    "schema-invalid": (document(TOOL | {"outputSchema": {"type": "text"}}), document(TOOL)),
    "schema-untyped": (tool(type=None), tool()),
    "schema-required": (tool(required=None), tool(required=None, properties={"n": NUMBER | {"default": 1}})),
    "schema-required-unknown": (tool(required=["m"]), tool(required=[])),
    "schema-open": (tool(additionalProperties=None), tool(additionalProperties=None, unevaluatedProperties=False)),
    "schema-unbounded": (
        tool(properties={"n": {"anyOf": [{"type": "number", "minimum": 0}, {"type": "null"}]}}),
        tool(properties={"n": {"type": "number", "enum": [1, 2]}}),
    ),
    "tool-missing": (declares("get_orders"), declares("get_order")),
    "tool-mention": (server(fields={"body": "Call `fetch_it`."}), server(fields={"body": "Call `get_order`."})),
    "arguments-invalid": (document({"n": 10}, TOOL), document({"n": 9}, TOOL)),
    "result-invalid": (
        document({"content": [], "structuredContent": {}}, TOOL),
        document({"content": [], "structuredContent": {"n": 1}}, TOOL),
    ),
    "result-error": (result("No such order.", isError=True), result("No such order.", isError=False)),
    "result-stack-trace": (result("Error\n    at run (/app/a.js:3:7)"), result("We meet\n at noon, 12:30.")),
}


@pytest.mark.parametrize("rule", RULES)
def test_failing_example_breaks_the_rule(rule, tmp_path):
    found = [finding for finding in EXAMPLES[rule][0](tmp_path) if finding.rule == rule]
    severity = RULES[rule].severity.replace("off", "note")
    assert found
    assert all(finding.severity == severity and finding.fix and finding.message for finding in found)


@pytest.mark.parametrize("rule", RULES)
def test_passing_example_breaks_no_rule(rule, tmp_path):
    assert Settings(None).apply(EXAMPLES[rule][1](tmp_path)) == []


def test_manual_has_every_rule_as_it_is():
    rows = re.findall(
        r"^\| `([a-z0-9-]+)` \| (\w+) \| (.*) \| (.*) \|$",
        (ROOT / "docs/check.md").read_text().partition("\n## Rules\n")[2],
        re.M,
    )
    assert rows == [(name, *rule) for name, rule in RULES.items()]


def test_every_rule_of_the_format_and_the_scan_is_weighed():
    """These modules name their rules in place, and `check` fails on a name that its table lacks."""
    modules = ["skill/frontmatter", "skill/rules", "skill/repair", "skill/entry"]
    modules += [f"sources/files/{name}" for name in ("skill_files", "walk", "scan", "placement")]
    source = "".join((ROOT / f"src/skillward/{module}.py").read_text() for module in modules)
    calls = r"(?:Error|Violation|Fault|refuse|_note|_leave)\(\s*|_at\([\w.]+, |rule="
    named = set(re.findall(rf'(?:{calls})"([a-z0-9]+(?:-[a-z0-9]+)+)"', source))
    assert len(named) > 40
    assert named <= RULES.keys()
