"""Where each target starts: inputs written here, and the finds kept in `finds/TARGET/`."""

import difflib
import io
import json
import tarfile
from pathlib import Path

import msgspec

from skillward.check.rules import RULES
from skillward.server import pages
from skillward.skill.entry import digest_of
from skillward.skill.index import SCHEMA
from skillward.source import Source
from skillward.team.state import TeamState
from skillward.trust import sharing, versions
from skillward.trust.policy import Policy
from skillward.trust.records import Approval, Approver, Denial, ServerRecord
from tests.fuzz.document_targets import BETWEEN_PARTS, BUNDLE, ROOT, parts_of
from tests.fuzz.source_targets import PAGES
from tests.fuzz.targets import HANDLE, LISTING
from tests.server.test_shortcut import CASES
from tests.skill.test_repair import MENDED, D, N, document
from tests.sources.web import zipped

DIGEST = "sha256:" + "0a" * 32

# Pieces of syntax that a mutation may insert.
WORDS = [
    *("\n", "\r\n", "\t", ": ", "- ", "? ", " #", "---\n", "...\n", "|+\n", ">-\n", "&a ", "*a", "!!str ", "{}", "[]"),
    *("name: ", "metadata:", "hooks: ", "null", "true", "1e999", "-0.0", "0x1f", "9" * 25, "NaN", "\\ud800", "\\u0000"),
    *("\ufeff", "\u2028", "\u202e", "é", "😀", "%2e", "%2F", "%25", "%ff", "../", "//", "~", "/SKILL.md", "x" * 300),
    *(" !`a`", "```!", "`", "$1", "<<: "),
    *("@", "?", "#", "\\", ":", "[", "]", "*", "**/", ".git", "://", "&ref=", "git+", "github.com", "=======\n", "/.."),
]

_DOCUMENTS = [
    document(N + D),
    document(N + D + "allowed-tools: Read\nhooks: {stop: [a, 1, ~, 1.5, true]}\n", "\ufeff", "\r\n"),
    document(N + "description: >-\n  folded\n\n  text\nlicense: |\n  kept\n? 'odd key'\n: \"\\x41\\u00e9\"\n"),
    document("{name: A b, description: 'c', metadata: {n: 0o17}, compatibility: [d]}\n"),
    document(N + f"description: {'word ' * 210}\nmetadata: &m\n  a: b\n"),
    document(f"  {N}  {D}  compatibility: |\n    {'x' * 501}\n  # end\n"),
    *(document(source) for _, source, _ in MENDED),
]


def _entry(root="skill://acme/pdf", *paths):
    files = [{"uri": f"{root}/{path}", "digest": DIGEST, "size": 1} for path in ("SKILL.md", *paths)]
    fields = {"name": "pdf", "description": "Reads.", "x": [1, 0.5, None, {"y": True}]}
    return {"uri": f"{root}/SKILL.md", "frontmatter": fields, "resources": files}


def _lockfile(source, **terms):
    skill = {**_entry(), "fingerprint": "SEAL", "grants": [], "tools": "default", "pins": {}, **terms}
    return {"format": 1, "servers": {"docs": {"source": source, "skills": {"acme/pdf": skill}}}}


def _project(**server):
    """A lockfile of format 2, as it is written."""
    skill = {**_entry(), "fingerprint": "SEAL", "commit": "c" * 40, "agents": ["codex"], "also_as": ["PDF tools"]}
    skill |= {"grants": ["exec"], "tools": "default", "pins": {}, **server.pop("terms", {})}
    source = {"kind": "git", "location": "https://github.com/acme/skills", "subdirectory": "a"}
    value = {"format": 2, "servers": {"docs": {"source": source, "skills": {"acme/pdf": skill}, **server}}}
    return json.dumps(value, indent=1)


def _denials(*ids):
    return {"acme/pdf": [{"id": ids[0], **_entry()}, *({"id": each, "uri": _entry()["uri"]} for each in ids[1:])]}


def _conflict(ours, theirs, base=""):
    lines = [text.splitlines(keepends=True) for text in (ours, theirs)]
    text = ""
    for tag, *ends in difflib.SequenceMatcher(None, *lines).get_opcodes():
        first, second = "".join(lines[0][slice(*ends[:2])]), "".join(lines[1][slice(*ends[2:])])
        text += first if tag == "equal" else f"<<<<<<< HEAD\n{first}{base}=======\n{second}>>>>>>> other\n"
    return text


def _tar(style, **extended):
    """Uncompressed, with a file, a folder, both kinds of link and a long name."""
    kinds = {"a": tarfile.DIRTYPE, "a/" + "é" * 60: tarfile.REGTYPE, "b": tarfile.SYMTYPE, "c": tarfile.LNKTYPE}
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w", format=style, pax_headers=extended) as archive:
        for name, kind in kinds.items():
            info = tarfile.TarInfo(name)
            info.type, info.size = kind, 3 * (kind == tarfile.REGTYPE)
            info.linkname = [*kinds][1] if name in "bc" else ""
            archive.addfile(info, io.BytesIO(b"abc"))
        return buffer.getvalue()


def _item(name, kind, path, url=None):
    return {"name": name, "type": kind, "url": url or path, "digest": digest_of(PAGES[path])}


def _sarif(result, **run):
    rule = {"id": "R1", "messageStrings": {"m": {"text": "{0} {{"}}, "properties": {"security-severity": "7.5"}}
    return {
        "version": "2.1.0",
        "runs": [{"tool": {"driver": {"name": "s", "rules": [rule]}}, "results": [result], **run}],
    }


def _at(**place):
    return [{"physicalLocation": {"artifactLocation": place, "region": {"startLine": 2, "snippet": {"text": "END"}}}}]


def _team_state():
    version, source = versions.judge_entry(_entry(), {}), Source(kind="git", location="https://github.com/acme/skills")
    server = sharing.shared_server(
        ServerRecord(id="1", label="docs", source=source, on_change="keep", toolset="", toolsets={})
    )
    approval = Approval(
        version=version,
        approvers=(Approver(by="a", at="t"),),
        token="t",
        grants=(),
        tools="default",
        toolset=server.toolset,
    )
    denial = sharing.shared_denial(Denial(id="d", label="docs", version=version, by="a", at="t"), may_know_id=True)
    skills, policy = {"docs": [(sharing.shared_approval(approval),)]}, Policy(reviewers=2, sources=("acme/*",))
    return msgspec.json.encode(TeamState(servers=(server,), skills=skills, denials=(denial,), policy=policy))


_SEEDS = {
    "spellings": [
        *("acme/skills", "acme/skills/a/b@v1", "github.com/acme/skills", "git@github.com:acme/skills.git@v1"),
        *("https://github.com/acme/skills/tree/main/a%20b", "https://gitlab.com/a/b/c/-/blob/v1/d/SKILL.md"),
        *("git+ssh://git@github.com:22/acme/skills#ref=a@b&subdirectory=c", "git+file:///a/b.git@v1", "git+/a@b"),
        *("git+other.invalid:a/github.com/acme/skills#ref=", "mcp+https://other.invalid/github.com/acme/skills"),
        *("https://a.invalid/b.tar.gz#sha256=" + "0a" * 32, "archive+/a/b", "http://[::1]:8000/mcp?a=b"),
        *("site+https://a.invalid/b", "https://a.invalid/.well-known/agent-skills/", "https://a.invalid/index.json?b"),
    ],
    "archives": [
        PAGES["b.zip"],
        zipped(("a/", ""), ("é", "abc" * 9, 0o755), ("a/b", "../é", 0o120777)),
        _tar(tarfile.GNU_FORMAT),
        _tar(tarfile.PAX_FORMAT, comment="c" * 40),
    ],
    "members": [
        "f top/SKILL.md Text\nx top/bin/run true\nl top/bin/up ../SKILL.md\nf __MACOSX/a b",
        "f a/b/c d\nl a/up ..\nl far a/up/a/b\nl a/b/back ../../far/c\nf É 1\nf .\\d\\e 2",
        "l a b\nl b a\nl c .\nl d c/c/e/..\nf e/f g",
    ],
    "sites": [
        {"$schema": SCHEMA, "skills": [_item("a", "skill-md", "a/SKILL.md"), _item("b", "archive", "b.zip")]},
        {
            "$schema": SCHEMA,
            "skills": [_item("b", "archive", "b.zip", "//cdn.invalid:443/.well-known/agent-skills/b.zip")],
        },
        {"skills": [{"name": "a", "files": ["SKILL.md", "b/c.md"]}, {"name": "c", "files": ["SKILL.md"]}, 1]},
    ],
    "merges": [
        _conflict(_project(), _project(terms={"agents": ["claude-code"], "grants": []})),
        _conflict(_project(denials=_denials("a")), _project(denials=_denials("b", "c")), "||||||| base\n{\n"),
        _conflict(_project(), _project(on_change="stop")),
        _conflict(_project(), _project().replace("docs", "more")).replace("\n", "\r\n"),
    ],
    "policies": [
        'reviewers = 2\nunattended = false\ninspected = true\nnotify = "HOOK"\n',
        'sources = [\n  "acme/*", \'*.a.invalid/b\', "http://127.0.0.1:*", "/srv/*", "-- /bin/a \\u00e9*",\n]\n',
        f"\ufeffsigned_by = ['root.pem', '''\r\n{ROOT}''']\r\n",
        "[policy]\na.b = {c = [1979-05-27, 0x1f]}\n",
    ],
    "signatures": [BUNDLE, BETWEEN_PARTS.join(parts_of(BUNDLE)), BETWEEN_PARTS.join(parts_of(BUNDLE)[:-1])],
    "sarif": [
        _sarif({"ruleId": "R1", "message": {"id": "m", "arguments": ["a"]}, "locations": _at(uri="signed/root.pem")}),
        _sarif(
            {"ruleIndex": 0, "level": "note", "message": {"text": "a\nb"}, "locations": _at(index=0)},
            artifacts=[{"location": {"uri": "root%2Epem", "uriBaseId": "B"}}],
            originalUriBaseIds={"B": {"uri": "file:///a/"}},
            invocations=[{"executionSuccessful": True, "toolExecutionNotifications": [{"message": {"text": "a"}}]}],
        ),
    ],
    "team_states": [_team_state(), '{"format": 1}'],
    "check_settings": [
        '[check]\nexclude = ["./skills/a*", "!b", "**/c/", "[a-c]?"]\nfail-on = "warning"\nbaseline = "known.json"\n',
        f'[check.rules]\n{next(iter(RULES))} = "off"\n',
    ],
    "frontmatter": _DOCUMENTS,
    "repairs": _DOCUMENTS,
    "uris": [*LISTING, "skill://a/b%20c/100%25.md", "file:///x/a/SKILL.md", "skill://~x/a/SKILL.md", "./a/../b.md#c"],
    "entries": [
        _entry(),
        _entry("other:///pdf", "a%20b.md", "я/SKILL.md"),
        _entry() | {"resources": "dynamic"},
        {"name": "pdf", "type": "skill-md", "description": "Reads.", "url": "skill://pdf/SKILL.md"},
    ],
    "cursors": ["", *map(pages._cursor, LISTING)],
    "handles": [HANDLE, "docs:s@", "@-000001"],
    "lockfiles": [
        _project(on_change="stop", denials=_denials("a", "b")),
        _project(source={"kind": "archive", "location": "./a.zip", "ref": DIGEST}, terms={"archive": DIGEST}),
        _lockfile({"kind": "folder", "location": "."}),
        _lockfile({"kind": "http", "location": "http://127.0.0.1:1/mcp?a=b", "token_env": "T"}, index_description="R."),
        _lockfile({"kind": "git", "location": "./repo", "ref": "main"}, grants=["allowed-tools", "exec"]),
        _lockfile({"kind": "stdio", "command": ["sh", "${LOCK_DIR}/a"], "cwd": "."}, tools=["a"], pins={"a": DIGEST}),
    ],
    "shortcut": [
        "".join(f"{name}: {value}\n" for name, value in headers.items() if name != "host") + "\n" + json.dumps(message)
        for headers, message in CASES
    ],
}


def seeds(target):
    texts = (json.dumps(seed) if isinstance(seed, dict) else seed for seed in _SEEDS[target])
    return [text.encode() if isinstance(text, str) else text for text in texts]


def finds(target):
    return sorted(Path(__file__).parent.glob(f"finds/{target}/*"))
