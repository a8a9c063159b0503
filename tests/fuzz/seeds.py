"""Where each target starts: inputs written here, and the finds kept in `finds/TARGET/`."""

import json
from pathlib import Path

from skillward.server import pages
from tests.fuzz.targets import HANDLE, LISTING
from tests.server.test_shortcut import CASES
from tests.skill.test_repair import MENDED, D, N, document

DIGEST = "sha256:" + "0a" * 32

# Pieces of syntax that a mutation may insert.
WORDS = [
    *("\n", "\r\n", "\t", ": ", "- ", "? ", " #", "---\n", "...\n", "|+\n", ">-\n", "&a ", "*a", "!!str ", "{}", "[]"),
    *("name: ", "metadata:", "hooks: ", "null", "true", "1e999", "-0.0", "0x1f", "9" * 25, "NaN", "\\ud800", "\\u0000"),
    *("\ufeff", "\u2028", "\u202e", "é", "😀", "%2e", "%2F", "%25", "%ff", "../", "//", "~", "/SKILL.md", "x" * 300),
    *(" !`a`", "```!", "`", "$1", "<<: "),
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


_SEEDS = {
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
