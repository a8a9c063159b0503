"""Give the skills of all sources their URIs and entries.

URIs follow from the content and the order of the sources alone, so replicas and restarts agree. No skill lies in
another's URI folder unless that one lists its files, with the same digests: one URI never means two byte strings.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import msgspec

from skillward.catalog.view import Offer
from skillward.limits import LIMITS
from skillward.skill.entry import Entry, EntryError, File, check_entry, fingerprint
from skillward.skill.findings import Finding
from skillward.skill.invocation import is_manual_only, other_names
from skillward.skill.repair import name_for
from skillward.skill.uri import SKILL_FILE, encode_path, file_uri
from skillward.sources.files.aliases import SkillPath, find_aliases
from skillward.sources.files.scan import Scan
from skillward.sources.files.skill_files import FoundFile, FoundSkill, as_unicode
from skillward.sources.files.walk import ancestors

# What URL parsers leave alone in the place of a host, which rules out capitals.
_AUTHORITY = re.compile(r"(?!index\.json$)[a-z0-9._-]+")
_PLAIN_CHARS = LIMITS.uri_chars // 32  # Of a folder and of a file. A character takes up to twelve in a URI.


class Placed(msgspec.Struct, frozen=True, gc=False):
    offer: Offer
    source: int
    skill: FoundSkill
    files: tuple[FoundFile, ...]
    """In the order of the entry's."""


class Placement(NamedTuple):
    served: dict[str, Placed]
    """By id. An alias is served unlisted."""
    aliases: dict[str, list[str]]
    """By a skill's URI, those of its aliases."""
    links: dict[str, list[str]]
    """By a skill's URI, the folders of its aliases."""
    unusable: dict[str, FoundSkill]
    """By URI, the skills that are not served because a file is a git LFS pointer."""
    findings: list[Finding]


class Namespace:
    """Skill paths, none of which is or holds another."""

    def __init__(self) -> None:
        self._skills: set[str] = set()
        self._folders: set[str] = set()

    def claim(self, path: str) -> bool:
        above = list(ancestors(path))
        if path in self._skills or path in self._folders or not self._skills.isdisjoint(above):
            return False
        self._skills.add(path)
        self._folders.update(above)
        return True


def is_authority(segment: str) -> bool:
    return _AUTHORITY.fullmatch(segment) is not None


def make_offer(path: str, entry: Entry, unlisted: Collection[str]) -> Offer:
    """The offer of `entry` at the decoded skill path `path`. Raises `EntryError`."""
    spelled = encode_path(path)
    listed = path not in unlisted and spelled not in unlisted
    manual = is_manual_only(entry.frontmatter)
    return Offer(id=spelled, entry=check_entry(entry), fingerprint=fingerprint(entry), listed=listed, manual=manual)


def place(
    scans: Sequence[Scan | None], reserved: Collection[str], unlisted: Collection[str], before: dict[str, Placed]
) -> Placement:
    """Place every skill, avoiding the `reserved` paths. An unchanged skill keeps its object from `before`."""
    sources = {number: scan for number, scan in enumerate(scans) if scan}
    nestings = {number: _nesting(scan) for number, scan in sources.items()}
    aliases = find_aliases({number: (scan.tree.root, scan.by_folder) for number, scan in sources.items()})
    paths, findings = _outermost_paths(sources, nestings, reserved, aliases)
    placement = Placement({}, {}, {}, {}, findings)
    for number, scan in sources.items():
        inside: dict[str, list[FoundSkill]] = {}
        path_of = paths[number]
        for skill in scan.with_uri:
            if (parent := nestings[number].get(skill.folder)) is not None:
                path_of[skill.folder] = f"{path_of[parent]}/{_moved(scan, skill, parent)}"
                inside.setdefault(parent, []).append(skill)
        files_of: dict[str, tuple[FoundFile, ...]] = {}
        for skill in reversed(scan.with_uri):
            path, files = path_of[skill.folder], skill.files
            if nested := inside.get(skill.folder):
                files = _with_nested(files, {path_of[s.folder][len(path) + 1 :]: files_of[s.folder] for s in nested})
            files_of[skill.folder] = files
            is_alias = (number, skill.folder) in aliases
            if skill.lfs_problem:
                if not is_alias:
                    placement.unusable[_uri(path)] = skill
                continue
            spelled = encode_path(path)
            listed = not is_alias and path not in unlisted and spelled not in unlisted
            old = before.get(spelled)
            try:
                if old and old.skill is skill and (old.source, old.offer.listed, old.files) == (number, listed, files):
                    placement.served[old.offer.id] = old
                else:
                    offer = make_offer(path, _entry(path, skill, files), () if listed else (path,))
                    placement.served[offer.id] = Placed(offer, number, skill, files)
            except EntryError as error:
                if not is_alias:
                    message, file = f"{error}; the skill is left out", _shown(scan, skill)
                    findings.append(Finding(rule=error.rule, severity="error", message=message, file=file))
    for alias, (number, folder) in sorted(aliases.items()):
        if (other := paths[alias.source].get(alias.folder)) is not None:
            placement.aliases.setdefault(_uri(paths[number][folder]), []).append(_uri(other))
            placement.links.setdefault(_uri(paths[number][folder]), []).append(as_unicode(alias.folder))
    _add_paths(placement, sources, paths, aliases)
    return placement


def placement_findings(scan: Scan) -> list[Finding]:
    """Those of `place` for one source, which for most there is no need to place.

    The scan has held each skill to the limits. If each also lies apart, at a short path that needs no change for
    a URI, then no URI is taken twice and every entry is valid.
    """
    folders = [skill.folder or skill.name for skill in scan.with_uri]
    longest = max(map(len, folders + [file.path for skill in scan.with_uri for file in skill.files]), default=0)
    is_plain = longest <= _PLAIN_CHARS and all(map(is_authority, {folder.partition("/")[0] for folder in folders}))
    return [] if is_plain and not scan.moves and not _nesting(scan) else place([scan], (), (), {}).findings


def _add_paths(
    placement: Placement,
    sources: dict[int, Scan],
    paths: dict[int, dict[str, str]],
    aliases: dict[SkillPath, SkillPath],
) -> None:
    """Tell each offer every path to its folder, so that an access rule that denies one of them denies all."""
    same: dict[SkillPath, set[str]] = {}
    for alias, listed in aliases.items():
        for number, folder in (alias, listed):
            same.setdefault(listed, set()).update([as_unicode(folder), paths[number].get(folder, "")])
    roots = {n: posixpath.join(posixpath.dirname(scan.tree.root), scan.tree.name) for n, scan in sources.items()}
    for key, placed in placement.served.items():
        at = SkillPath(placed.source, placed.skill.folder)
        found = same.get(aliases.get(at, at), {as_unicode(at.folder)})
        if plugin := sources[at.source].marketplace.plugin_of(placed.skill):
            found = found | {f"{plugin}/{placed.skill.name}"}
        known, root = tuple(sorted(found - {"", key})), roots[at.source]
        offer, skill = placed.offer, placed.skill
        names = other_names(skill.name, written=skill.author_name, folder=as_unicode(at.folder), plugin=plugin)
        manual = offer.manual or skill.manual
        if (offer.paths, offer.root, offer.names, offer.manual) != (known, root, names, manual):
            offer = msgspec.structs.replace(offer, paths=known, root=root, names=names, manual=manual)
            placement.served[key] = msgspec.structs.replace(placed, offer=offer)


def _uri(path: str) -> str:
    return f"skill://{encode_path(path)}/{SKILL_FILE}"


def _entry(path: str, skill: FoundSkill, files: tuple[FoundFile, ...]) -> Entry:
    root = f"skill://{encode_path(path)}"
    resources = tuple([File(file_uri(root, file.path), file.digest, file.size) for file in files])
    return Entry(resources[0].uri, skill.fields, resources)


def _nesting(scan: Scan) -> dict[str, str]:
    """For each nested skill's folder, that of the nearest served skill around it."""
    nesting = {}
    for node in scan.node.flatten():
        if len(node.skills) > 1:
            served = {skill.folder for skill in node.skills if skill.files}
            for folder in served:
                if (parent := next((above for above in ancestors(folder) if above in served), None)) is not None:
                    nesting[folder] = parent
    return nesting


def _moved(scan: Scan, skill: FoundSkill, base: str) -> str:
    """The skill's path below the folder `base`, ending in its name."""
    path = skill.folder[len(base) :].lstrip("/")
    if tail := scan.moves.get(skill.folder):
        path = path[: path.rfind("/") + 1] + tail
    return as_unicode(path) or skill.name


def _outermost_paths(
    sources: dict[int, Scan],
    nestings: dict[int, dict[str, str]],
    reserved: Collection[str],
    aliases: Collection[SkillPath],
) -> tuple[dict[int, dict[str, str]], list[Finding]]:
    namespace, findings = Namespace(), []
    for path in reserved:
        namespace.claim(path)
    paths: dict[int, dict[str, str]] = {number: {} for number in sources}
    displaced = []
    for number, scan in sources.items():
        preferred = []
        for skill in scan.with_uri:
            if skill.folder not in nestings[number]:
                first, slash, rest = _moved(scan, skill, "").partition("/")
                altered = not is_authority(first)
                preferred.append((altered, (name_for(first) if altered else first) + slash + rest, skill))
        for _, path, skill in sorted(preferred, key=lambda choice: choice[0]):
            if namespace.claim(path):
                paths[number][skill.folder] = path
            else:
                displaced.append((number, path, skill))
    for number, wanted, skill in displaced:  # Last, so that they displace no one in turn.
        scan = sources[number]
        path = paths[number][skill.folder] = next(filter(namespace.claim, _prefixed(scan, wanted)))
        if (number, skill.folder) in aliases:
            continue
        message = f"skill://{wanted} is taken by another skill, so this one is served at skill://{path}"
        fix = "rename or move one of them"
        findings.append(
            Finding(rule="uri-collision", severity="warning", message=message, fix=fix, file=_shown(scan, skill))
        )
    return paths, findings


def _prefixed(scan: Scan, path: str) -> Iterator[str]:
    label = name_for(as_unicode(scan.tree.name))
    yield f"{label}/{path}"
    yield from (f"{label}-{number}/{path}" for number in count(2))


def _with_nested(own: tuple[FoundFile, ...], nested: dict[str, tuple[FoundFile, ...]]) -> tuple[FoundFile, ...]:
    """A skill's files with those of its nested skills as they are served.

    A nested skill that moved also stays where it was, since the outer skill's text points there.
    """
    files = {file.path: file for file in own}
    for folder, inner in nested.items():
        files |= {(path := f"{folder}/{file.path}"): msgspec.structs.replace(file, path=path) for file in inner}
    if len(files) > LIMITS.skill_files or sum(file.size for file in files.values()) > LIMITS.skill_bytes:
        return tuple(files[file.path] for file in own)  # Second copies must not push the skill over a limit.
    return tuple(files.values())


def _shown(scan: Scan, skill: FoundSkill) -> str:
    return scan.tree.show(f"{skill.folder}/{SKILL_FILE}".lstrip("/"))
