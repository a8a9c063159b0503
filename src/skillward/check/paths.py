"""Whether the links, paths and skills that a skill's Markdown names are there when an agent looks for them."""

import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from unicodedata import normalize

from skillward.check.prose import Mention, Prose, is_placeholder, without_own_folder
from skillward.check.rules import finding
from skillward.check.surroundings import Surroundings
from skillward.skill.findings import Finding
from skillward.skill.links import links
from skillward.skill.uri import SKILL_FILE
from skillward.sources.files.walk import ancestors

_Fault = tuple[str, str]
"""A rule and a message."""

# Such a file's paths belong to the document that is made from it, or to a made-up project.
_SPECIMEN = re.compile(r"(?i:template|example|sample|fixture|changelog|(?:^|/)(?:assets|evals?|tests?)/)")
_FILE_NAME = re.compile(r"[^/]\.(?!html?$|com$|org$|io$)[A-Za-z]\w{0,5}$")
_BUNDLED = ("references", "reference", "scripts", "assets", "templates", "resources")
_READ_OR_RUN = (".md", ".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".ps1", ".rb", ".R")
_OF_ANY_PROJECT = ("readme.md", "skill.md", "agents.md", "claude.md", "license.txt", "license.md", "memory.md")
_PLUGIN_ROOT = re.compile(r"\$\{?CLAUDE_PLUGIN_ROOT\}?/")
_IN_A_SIBLING = re.compile(r"\.\./[^/.]+/(?:SKILL\.md|(?:references|scripts)/.*)")
_INSTALLED = re.compile(r"/|~/|\$\{?HOME\}?/|(?:\./)?\.[\w-]+/skills/")
_MOST_SEARCHES = 200  # Each reads a whole file, and more would tell nothing new.
_ABOUT_SKILLS = re.compile(
    r"\b(?:plugin|hook|command)s?\b|^(?=.*\bskills?\b)"
    r".*\b(?:creat|writ|develop|build|author|mak|generat|factory|guide|review|audit|valid|lint|struct|templ|exampl)"
)


class SkillPaths:
    """One skill's files, for the findings in each of them."""

    def __init__(self, folder: str, name: str, files: Collection[str], around: Surroundings) -> None:
        self._folder, self._name, self._files, self._around = folder, name, files, around
        self._needed: set[str] = set()
        self._searches = 0
        # A skill that teaches how to write skills or plugins is full of made-up paths.
        self._teaches = _ABOUT_SKILLS.search(name) is not None

    def findings(self, path: str, text: str, file: str) -> Iterator[Finding]:
        """Those of the Markdown file at `path`, reported at `file`. Each fault is told once."""
        if path != SKILL_FILE and _SPECIMEN.search(path):
            return
        told: set[_Fault] = set()
        for fault, line, column in self._faults(path, text):
            if fault not in told:
                told.add(fault)
                yield finding(*fault, file, line=line, column=column)

    def _faults(self, path: str, text: str) -> Iterator[tuple[_Fault, int, int]]:
        base, prose = posixpath.dirname(path), Prose(text)
        for link, line, column in links(text):
            if fault := self._link(link, base, path):
                yield fault, line, column
        for mention in prose.paths():
            if fault := self._mention(mention, base, prose, path):
                yield fault, *prose.place(mention.at)
        if path != SKILL_FILE:
            return
        for mention in prose.homes():
            yield ("path-absolute", f"{mention.text!r:.200} is in one person's home folder"), *prose.place(mention.at)
        for mention in () if self._teaches else prose.skills(self._around.plugin_name(self._folder)):
            is_needed = prose.is_claim(mention) and not prose.says_where(mention)
            if is_needed and self._around.lacks_skill(self._folder, mention.text):
                yield ("sibling-named", f"this source has no skill {mention.text!r}"), *prose.place(mention.at)
        variable = not self._teaches and _PLUGIN_ROOT.search(text)
        if variable and (plugin := self._around.plugin(self._folder)) is not None:
            said = "Claude Code sets CLAUDE_PLUGIN_ROOT only for a plugin's skills"
            if plugin is False:
                yield ("plugin-root", f"{said}, and this skill is in no plugin"), *prose.place(variable.start())
            else:
                yield ("plugin-only", f"{said}, so this path fails in a lone copy"), *prose.place(variable.start())

    def _link(self, link: str, base: str, path: str) -> _Fault | None:
        if link.startswith(("/", "~/")):  # Most are pages of the website that the text was copied from.
            return self._absolute(link, "")
        own = without_own_folder(link)
        # Clients resolve against the skill's root, and Markdown viewers against the file: either will do.
        readings = [own] if own != link else [posixpath.normpath(posixpath.join(base, link)), link]
        if any(map(self._has, readings)):
            return None
        if fault := self._other_case(readings):
            return fault
        is_file = bool(_FILE_NAME.search(own)) and not is_placeholder(own)
        if f"{readings[0]}/".startswith("../"):
            return self._leaving(link, readings, "link-outside" if is_file else None, path)
        if not is_file and (is_placeholder(own) or own.partition("/")[0] not in _BUNDLED):
            return None
        return "link-missing", f"the skill has no {readings[0]!r:.200}{self._nearest(own)}"

    def _mention(self, mention: Mention, base: str, prose: Prose, path: str) -> _Fault | None:
        written = mention.text
        if written in self._files:
            return None
        if _INSTALLED.match(written):
            return self._absolute(written, prose.text) if path == SKILL_FILE else None
        if variable := _PLUGIN_ROOT.match(written):
            return self._in_plugin(written[variable.end() :]) if prose.is_claim(mention) else None
        own = without_own_folder(written)
        readings = list(dict.fromkeys(posixpath.normpath(posixpath.join(start, own)) for start in ("", base)))
        if any(map(self._has, readings)):
            return None
        if fault := self._other_case(readings[:1]):
            is_pointed_to = path == SKILL_FILE and own.lower() not in _OF_ANY_PROJECT and prose.is_order(mention)
            return fault if "/" in readings[0] or is_pointed_to else None
        if "/" not in written or self._teaches or is_placeholder(own):
            return None
        if readings[0].startswith("../"):
            is_sibling = _IN_A_SIBLING.fullmatch(readings[0]) and readings[-1].startswith("../")
            if not (is_sibling and prose.is_claim(mention)):
                return None
            # Installed skills lie side by side, wherever they lie in their source.
            is_gone = self._around.lacks_skill(self._folder, readings[0].split("/")[1])
            dead = "sibling-missing" if is_gone and not prose.says_where(mention) else None
            return self._leaving(written, readings, dead, path)
        is_explicit = own != written and not own.startswith(f"{posixpath.basename(self._folder)}/")
        if not (is_explicit or self._is_bundled(readings[0], mention, prose, path)) or not prose.is_claim(mention):
            return None
        rule = "path-missing" if self._is_sure(readings[0], is_explicit, mention, prose, path) else "path-doubtful"
        return rule, f"the skill has no {readings[0]!r:.200}{self._nearest(own)}"

    def _is_sure(self, target: str, is_explicit: bool, mention: Mention, prose: Prose, path: str) -> bool:
        """What a skill writes as it works, or runs in someone's project, is named much like a file of its own."""
        top = target.partition("/")[0]
        if top.startswith("reference") and target.endswith(".md"):
            return path == SKILL_FILE or prose.is_order(mention) or bool(self._nearest(target))
        if path != SKILL_FILE or prose.is_order(mention):
            return path == SKILL_FILE
        if not target.endswith(_READ_OR_RUN):
            return False
        is_used = prose.language(mention.at) is not None or prose.is_listed(mention)
        return is_explicit or (top in self._folders and is_used)

    def _is_bundled(self, target: str, mention: Mention, prose: Prose, path: str) -> bool:
        """Whether a path means a file of this skill, and not one of another or of the project that it works on."""
        top = target.partition("/")[0]
        if top not in _BUNDLED or self._around.has_elsewhere(self._folder, target):
            return False
        if any(known.endswith(f"/{target}") for known in self._files):
            return False
        if prose.language(mention.at) is None and self._around.any_skill_has(target):
            return False
        if top.startswith("reference") and target.endswith(".md"):
            return path == SKILL_FILE or top in self._folders
        if top in self._folders:
            return path == SKILL_FILE and not prose.is_in_checkout(mention)
        return path == SKILL_FILE and not (self._around.is_of_a_project(self._folder) or prose.is_in_checkout(None))

    def _in_plugin(self, path: str) -> _Fault | None:
        if self._teaches or is_placeholder(path) or not (root := self._around.plugin(self._folder)):
            return None
        is_gone = self._around.outside(self._folder, f"{root}/{path}").kind == "nothing"
        return ("path-missing", f"its plugin has no {path!r:.200}") if is_gone else None

    def _absolute(self, written: str, text: str) -> _Fault | None:
        """For a path to one of the skill's own files, by way of a place where it may be installed."""
        for name in {self._name, posixpath.basename(self._folder)}:
            own = written.rpartition(f"/{name}/")[2]
            if own not in self._files or own == SKILL_FILE or "path/to" in written:
                continue
            self._searches += 1
            if self._searches > _MOST_SEARCHES:
                return None
            tries_others = text.count(f"/{name}/{own}") > max(text.count(written), 1)
            if not tries_others and not (written[0] == "." and self._around.has_elsewhere(self._folder, written)):
                return "path-absolute", f"{written!r:.200} is {own!r:.100} only if the skill is installed there"
        return None

    def _leaving(self, written: str, readings: list[str], dead: str | None, path: str) -> _Fault | None:
        found = [self._around.outside(self._folder, reading) for reading in readings]
        kind, skill = next((outside for outside in found if outside.kind != "nothing"), found[0])
        if kind == "skill" and skill not in self._needed and skill != posixpath.basename(self._folder):
            self._needed.add(skill)
            return "link-sibling", f"it needs the skill {skill!r:.80} installed beside it"
        if kind == "unshipped" and not posixpath.basename(path).lower().startswith("readme"):
            return "link-unshipped", f"{written!r:.200} is in no skill, so an installed copy lacks it"
        if dead and kind in ("nothing", "unknown"):
            where = "and nothing is there" if kind == "nothing" else "and its source"
            return dead, f"{written!r:.200} is outside the skill{',' * (kind == 'nothing')} {where}"
        return None

    def _has(self, path: str) -> bool:
        return path in self._files or path in self._folders or (not path.isascii() and self._is_composed(path))

    def _is_composed(self, path: str) -> bool:
        return normalize("NFC", self._by_case.get(_folded(path), "")) == normalize("NFC", path)

    def _other_case(self, readings: list[str]) -> _Fault | None:
        for reading in readings:
            if real := self._by_case.get(_folded(reading)):
                return "path-case", f"the skill has {real!r:.100}, and on Linux {reading!r:.100} is another name"
        return None

    def _nearest(self, path: str) -> str:
        alike = self._by_name.get(posixpath.basename(path).lower(), ())
        return f", but it has {alike[0]!r:.200}" if len(alike) == 1 and alike[0] != SKILL_FILE else ""

    @cached_property
    def _folders(self) -> set[str]:
        return {".", *(folder for path in self._files for folder in ancestors(path))}

    @cached_property
    def _by_case(self) -> dict[str, str]:
        return {_folded(path): path for path in self._files}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for path in self._files:
            named.setdefault(posixpath.basename(path).lower(), []).append(path)
        return named


def _folded(path: str) -> str:
    return normalize("NFC", path).lower()
