"""What may be on a disk or in a context. It knows git and what the people did, and nothing that Skillward stored."""

import json
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

AGENT_FOLDERS = (".claude/skills", ".agents/skills", ".gemini/skills", ".config/opencode/skills")
_NEXT_STEP = re.compile(
    r"`skillward [a-z]|(?:^|[.;:,] |, or )(?:Ask|Check|Give|Put|Move|Run|Set|Try|Undo) ", re.I | re.M
)
_WORDS_OF_A_REPAIR = b" metadata skillward"
_LITTER = re.compile(r"(^|/)(\.DS_Store|__pycache__|node_modules)(/|$)")


class Violation(AssertionError):
    pass


def require(condition, message):
    if not condition:
        raise Violation(message)


def files_in(folder):
    found = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def is_copy(files, version):
    """Whether these are all of a version's files. The frontmatter of `SKILL.md` may have been repaired."""

    def compared(each):
        kept = {path: data for path, data in each.items() if not _LITTER.search(path)}
        return kept | {"SKILL.md": _body(each.get("SKILL.md", b""))}

    head, original = (each.get("SKILL.md", b"").partition(b"\n---")[0] for each in (files, version))
    head = re.sub(rb"(?m)^name: \"?[a-z0-9-]+\"?\r?$", b"", head)  # An illegal name gives way to its folder's.
    known = original.lower() + _WORDS_OF_A_REPAIR
    return compared(files) == compared(version) and all(word in known for word in _words(head))


def sentences(version):
    """The lines of `SKILL.md` that are long enough to tell one text from another."""
    lines = (line.removeprefix("description:").strip(" \"'") for line in version["SKILL.md"].decode().splitlines())
    return {line for line in lines if len(line) >= 40}


class Oracle:
    """A version is a skill's files by path. `counts` tells how much was checked."""

    def __init__(self):
        self.counts, self.reviewers = Counter(), 1
        self.approved = defaultdict(list)
        """The versions by id, the latest last. Those of a denied skill stay, since a laptop may not have heard."""
        self.denied = set()
        self._votes, self._published = defaultdict(set), set()

    def note_published(self, repository):
        self._published.update(*map(sentences, repository.skills().values()))

    def note_vote(self, person, skill_id, version):
        voters = self._votes[skill_id, frozenset(version.items())]
        voters.add(person)
        if len(voters) >= self.reviewers and self.approved[skill_id][-1:] != [version]:
            self.approved[skill_id].append(version)
            self.counts["versions approved"] += 1

    def allowed(self, denied):
        return [version for key, versions in self.approved.items() if key not in denied for version in versions]

    def check_message(self, args, done):
        said = f"`skillward {' '.join(args)}` exited with {done.code}:\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
        require(not re.search(r"(?m)^[ +|]*Traceback", done.stderr), f"A traceback. {said}")
        if done.code > 0:
            require(_NEXT_STEP.search(done.stderr), f"No next step is named. {said}")
            self.counts["refusals that named a next step"] += 1

    def check_disk(self, laptop):
        for base in laptop.places():
            allowed = self.allowed(laptop.heard[base])
            for folder in (each for parent in AGENT_FOLDERS for each in (base / parent).glob("*")):
                files = laptop.without_own_work(files_in(folder))
                if files or folder not in laptop.own_folders:
                    require(any(is_copy(files, each) for each in allowed), f"{folder} is no approved version.")
                    self.counts["copies compared with git"] += 1
        for text, file in laptop.own_work.items():
            kept = [file, *laptop.home.glob(f"set-aside/**/{file.name}")]
            require(any(each.is_file() and text in each.read_bytes() for each in kept), f"The work in {file} is lost.")
            self.counts["pieces of users' work found"] += 1

    def check_locked(self, laptop, project):
        """After a `sync`, a project has each skill in its lockfile that is not denied, and no other."""
        servers = json.loads((project / "skillward.lock").read_bytes())["servers"]
        locked = {
            entry["frontmatter"]["name"]: entry
            for label, server in servers.items()
            for path, entry in server["skills"].items()
            if entry.get("agents") and f"{label}:{path}" not in self.denied
        }
        found = {each.name for each in (project / AGENT_FOLDERS[0]).glob("*") if each not in laptop.own_folders}
        other_names = {name for entry in locked.values() for name in entry.get("also_as", ())}
        require(found - other_names == locked.keys(), f"{project} has {sorted(found)}, and locks {sorted(locked)}.")

    def check_context(self, text, denied, innocent=""):
        """`innocent` is text that the reader has of its own."""
        allowed = self.allowed(denied)
        for sentence in self._published.difference(*map(sentences, allowed)):
            if sentence in text and sentence not in innocent:
                is_part = any(sentence.encode() in data for version in allowed for data in version.values())
                require(is_part, f"A context has a sentence that is not approved: {sentence}")
        self.counts["contexts searched"] += 1

    def check_diff(self, skill_id, version, shown):
        """`show` of an update has each line of plain text that git adds or removes."""
        old = self.approved[skill_id][-1]
        for path in (path for path in old.keys() | version.keys() if old.get(path) != version.get(path)):
            require(path in shown, f"The review of {skill_id} does not name {path}, which has changed.")
            texts = [_body(each[path]) if path == "SKILL.md" else each.get(path, b"") for each in (old, version)]
            if path in version and b"\0" not in b"".join(texts):
                for line in set(texts[0].splitlines()) ^ set(texts[1].splitlines()):
                    text = line.decode(errors="replace").strip()
                    is_plain = text.isprintable() and len(text) < 200 and max(text, default="") < "\u0100"
                    require(text in shown or not is_plain, f"The review of {skill_id} leaves out: {text}")
        self.counts["updates whose diff was that of git"] += 1


def _body(skill_file):
    return skill_file.partition(b"\n---")[2]


def _words(text):
    """A repair may cut a word short, and may write a character as an escape."""
    return set(re.findall(rb"[a-z]+", re.sub(rb"\\(u[0-9a-f]{4}|.)", b" ", text.lower())))
