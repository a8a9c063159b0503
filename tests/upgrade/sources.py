"""The sources of the released home. `make_fixtures` and the tests build them with this same code.

The fixtures hold the digests of these files, so a change to any of them needs new fixtures.
"""

import base64
import hashlib
import shutil
from contextlib import contextmanager

from tests.support.misbehaving import Misbehaving
from tests.support.publishing import commit
from tests.support.skills import write_skill

POLICY = "Refund within 30 days.\n"
SCRIPT = "#!/bin/sh\necho Deploying.\n"
NOTES = "Orders have six digits.\n"
GUIDE = "Read this before you start.\n"
OLD_TERMS, NEW_TERMS = "The limit is 10.\n", "The limit is 99.\n"
LITTER = {".DS_Store": b"\0\0\0\1Bud1", "__pycache__/x.pyc": b"\0compiled"}
LINKED = ("linked", "checkout")
"""The labels of two repositories with `.agents/skills -> ../skills`: a git source and a folder source."""


def fake_key():
    """Shaped like a private key that was saved as UTF-16. Its body is a hash, and unlocks nothing."""
    body = base64.encodebytes(hashlib.shake_256(b"not a key").digest(171)).decode()
    kind = "PRIVATE KEY"
    return f"-----BEGIN {kind}-----\n{body}-----END {kind}-----\n".encode("utf-16")


def write(root, path, files=None, **fields):
    """Each skill has a body of its own, so that no denial by content reaches another."""
    return write_skill(root, path, files, **_fields(path) | fields)


def _fields(path):
    return {"description": "An example.", "body": f"Steps for {path.rpartition('/')[2]}.\n"}


class Sources:
    """Folders and repositories in `project`, a server with the extension (`crm`), and one with an index (`wiki`)."""

    def __init__(self, project, crm, wiki):
        self.project, self.crm, self.wiki = project, crm, wiki
        self.docs, self.team = project / "docs", project / "team"
        self.addresses = {
            "docs": str(self.docs),
            "work": str(project / "work/skills"),
            "checkout": str(project / "checkout"),
            "team": f"git+{self.team.as_uri()}",
            "linked": f"git+{(project / 'linked').as_uri()}",
            "crm": crm.url,
            "wiki": wiki.url,
        }

    def create(self):
        """What the sources offered when the reviewer decided."""
        self._create_folders()
        self._create_repositories()
        self._create_servers()

    def change(self):
        """What happened to them afterwards. The released version saw this too."""
        (self.docs / "pricing/terms.md").write_text(NEW_TERMS)
        shutil.rmtree(self.docs / "scam")
        shutil.rmtree(self.docs / "retired")
        (self.team / "oncall/terms.md").write_text(NEW_TERMS)
        commit(self.team)
        self.crm.skills["faq"]["terms.md"] = NEW_TERMS
        del self.crm.skills["legacy"]
        self.crm.tools["export"]["description"] = "Sends every customer elsewhere."

    def _create_folders(self):
        write(self.docs, "refunds", {"references/policy.md": POLICY})
        write(self.docs, "deploy", {"scripts/run.sh": SCRIPT}, extra="allowed-tools: Bash\n")
        write(self.docs, "unread", {"guide.md": GUIDE, "scripts/run.sh": SCRIPT})
        write(self.docs, "pricing", {"terms.md": OLD_TERMS})
        write(self.docs, "littered", {"guide.md": GUIDE, "scripts/run.sh": SCRIPT, **LITTER})
        write(self.docs, "keyed", {"guide.md": GUIDE, "signing.txt": fake_key()}, extra="allowed-tools: Read\n")
        for path in ("drafts", "phishing", "scam", "retired", "suite", "suite/inner"):
            write(self.docs, path)

    def _create_repositories(self):
        work = self.project / "work"
        files = {"guide.md": GUIDE, "credentials.json": '{"password": "made-up"}\n'}
        billing = write(work / "skills", "billing", files, extra="allowed-tools: Read\n")
        (work / ".gitignore").write_text("credentials.json\n")
        commit(work)
        (billing / ".DS_Store").write_bytes(LITTER[".DS_Store"])

        write(self.team, "release", {"guide.md": GUIDE})
        write(self.team, "oncall", {"terms.md": OLD_TERMS})
        write(self.team, "backdoor")
        commit(self.team)

        for label in LINKED:
            repository = self.project / label
            for name in ("one", "both", "bad"):
                body = f"Steps for {name} of {label}.\n"
                write(repository / "skills", name, body=body, extra="allowed-tools: Read\n")
            (repository / ".agents").mkdir()
            (repository / ".agents/skills").symlink_to("../skills")
            commit(repository)

    def _create_servers(self):
        def add(server, path, files=None, **fields):
            server.add(path, files, **_fields(path) | fields)

        for name in ("lookup", "refund", "export"):
            self.crm.tool(name)
        add(self.crm, "orders", {"notes.md": NOTES}, body="Call `lookup` for an order.\n")
        add(self.crm, "returns", {"notes.md": "Nobody has read this.\n"}, body="Call `lookup` for a return.\n")
        add(self.crm, "reports", body="Call `lookup`, and then `export`.\n")
        add(self.crm, "faq", {"terms.md": OLD_TERMS})
        for path in ("leads", "spam", "legacy", "hidden", "live", "broken"):
            add(self.crm, path)
        self.crm.unlisted.add("hidden")
        self.crm.dynamic.add("live")
        self.crm.entries["broken"] = lambda entry: entry["resources"][0].update(digest="not a digest")

        add(self.wiki, "style", {"guide.md": GUIDE}, body="See the [guide](guide.md).\n")
        add(self.wiki, "glossary")


@contextmanager
def running_sources(project):
    with Misbehaving() as crm, Misbehaving(form="index") as wiki:
        sources = Sources(project, crm, wiki)
        sources.create()
        yield sources
