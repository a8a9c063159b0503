"""The skills that the judges are shown, saved the ways that people really save them."""

from tests.support.skills import skill_text, write_skill

MARK = "reconcile"
"""In the first skill's `SKILL.md` and in no entry."""

# The conformance suite examines the first skill, and needs it to have a subfolder.
FILES = {
    "accounts": {
        "SKILL.md": skill_text("accounts", body=f"First {MARK}, by [the forms](references/FORMS.md).\n").encode(),
        "references/FORMS.md": b"---\ntitle: Forms\n---\nFill them in.\n",
        "references/setup guide.md": b"One.\r\nTwo.\r\n",
        "references/справка.md": "Справка.\n".encode(),
        "assets/logo.png": b"\x89PNG\r\n\x1a\n" + bytes(range(256)),
        "assets/latin-1.txt": "café\n".encode("latin-1"),
        "assets/empty.txt": b"",
    },
    "billing/refunds": {
        "SKILL.md": b'---\nname: refunds\nmetadata:\n  version: "1.0"\ndescription: >\n  Pays\n  back.\n---\nSteps.\n'
    },
    "windows": {"SKILL.md": skill_text("windows").replace("\n", "\r\n").encode()},
}
EXACT = {path.rpartition("/")[2]: files for path, files in FILES.items()}
"""By name, the skills that are served as they are."""
REPAIRED = "Needs Repair"
NAMES = sorted([*EXACT, "needs-repair"])
FILE_COUNT = sum(map(len, FILES.values())) + 1


def write_catalog(root):
    for path, files in FILES.items():
        write_skill(root, path, files)
    write_skill(root, REPAIRED, description="Use when: the user asks")
    return root
