"""One function of bytes for each parser. Each returns whether the parser accepted the input, or else raises."""

import asyncio
import hashlib
import io
import json
import posixpath
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import msgspec

from skillward.catalog.catalog import ANYONE, Caller
from skillward.errors import UsageError, VerificationFailed
from skillward.install import lock_conflicts, lock_sources, lockfile
from skillward.server import handles, pages
from skillward.server.sdk import SkillServer
from skillward.server.shortcut import Shortcut
from skillward.skill import frontmatter, inert, repair, rules, uri
from skillward.skill.entry import Entry, EntryError, convert_entry, fingerprint
from skillward.trust import grants, verify, versions
from tests.fuzz.document_targets import check_settings, policies, sarif, signatures, team_states
from tests.fuzz.source_targets import archives, members, sites, spellings
from tests.server.test_shortcut import compare, make_catalog
from tests.skill.test_frontmatter import sdk_reads

SECRET, OFFER = b"k" * 32, make_catalog().skills["docs:s"][0]
HANDLE = handles._handle(SECRET, OFFER, ANYONE, 0xFFFFFF0)
LISTING = sorted(f"skill://{name}/SKILL.md" for name in ("a", "a-b", "a/b", "b", "c", "я", "😀"))


def _text(data):
    return data.decode(errors="surrogateescape")


def _json(data):
    with suppress(ValueError, RecursionError):
        return json.loads(data)


def _stays_below(path):
    """However often a careless server decodes it."""
    for _ in range(6):
        assert posixpath.normpath(f"/root/{path}") == f"/root/{path}"
        assert "\\" not in path
        assert "\0" not in path
        path = unquote(path)


def frontmatter_(data):
    """We accept what the official SDK accepts, with the same values, and can write them back."""
    try:
        fields = frontmatter.parse(data)
    except frontmatter.FrontmatterError as error:
        line = error.line
        assert 1 <= line <= data.count(b"\n") + 1
        assert sdk_reads(data, {}) is None
        return False
    assert sdk_reads(data, fields)
    assert "".join(frontmatter.split(data.decode())).encode() == data
    if not fields or max(map(len, frontmatter.render(fields).split("\n"))) > 1024:
        return True  # YAML wants a longer key in another form, which `render` does not write.
    assert frontmatter.parse(frontmatter.render(fields).encode()) == fields
    entry = Entry("skill://a/SKILL.md", fields, "dynamic")
    shown = grants.instructions(entry, verify.verify(entry, "SKILL.md", None, data).data.decode(), ()).encode()
    assert not grants.is_code("SKILL.md", shown)
    kept = {key: value for key, value in fields.items() if not grants.grants_for_field(key)}
    if kept and "!" not in ascii(kept):  # Disarming a command changes the field that holds it.
        assert frontmatter.parse(shown) == kept
    return True


def repairs(data):
    """A repair breaks no rule, touches only the fields that it is about, and is final."""
    assert min(repair.locate(data, "name")) >= 1
    try:
        mended = repair.repair(data, "pdf")
    except repair.BeyondRepair:
        return False
    assert not list(rules.violations(mended.fields))
    assert sdk_reads(mended.data, mended.fields)
    assert repair.repair(mended.data, "pdf") == (mended.data, mended.fields, ())
    assert bool(mended.faults) == (mended.data != data)
    before, after = (frontmatter.split(text.decode())._replace(yaml="") for text in (data, mended.data))
    assert before == after
    with suppress(frontmatter.FrontmatterError):
        fields = frontmatter.parse(data)
        faulty = {"metadata", *(violation.field for violation in rules.violations(fields))}
        assert {k: v for k, v in fields.items() if k not in faulty} == {
            k: v for k, v in mended.fields.items() if k not in faulty
        }
        if isinstance(old := fields.get("metadata"), dict):
            assert old.keys() <= mended.fields["metadata"].keys()
            assert all(mended.fields["metadata"][k] == v for k, v in old.items() if isinstance(v, str))
    return True


def uris(data):
    """No spelling leaves the skill, a path survives encoding, and a skill's id leads back to its URI."""
    text, root = _text(data), "skill://a"
    with suppress(uri.UriError):
        _stays_below(uri.check_path(text))
        assert uri.decode_path(uri.encode_path(text)) == text
    with suppress(uri.UriError):
        _stays_below(uri.path_within(root, text))
    with suppress(VerificationFailed):
        _stays_below(verify.resolve(Entry(f"{root}/SKILL.md", {}, "dynamic"), text)[0])
    try:
        name = uri.name_of(text)
    except uri.UriError:
        return False
    path = uri.skill_path(text)
    _stays_below(path)
    assert unquote(path.rpartition("/")[2]) == name
    scheme, _, rest = path.partition("/") if path.startswith("~") else ("~skill", "", path)
    assert f"{scheme.strip('~')}://{'/' * scheme.endswith('~')}{rest}/SKILL.md" == text
    return True


def entries(data):
    """Judging never raises, its result can be stored, and a usable entry keeps the rules."""
    raw = _json(data)
    for indexed in (True, False):
        [version] = versions.judge_listing([raw], indexed=indexed, known={}).values()
        assert msgspec.json.decode(msgspec.json.encode(version), type=versions.Version) == version
        assert "\0" not in version.uri
        assert not inert.HIDDEN.search(version.problem)
    if version.rule:
        return False
    files = version.entry.by_path()
    assert len(files) == len(raw["resources"])
    assert files["SKILL.md"].uri == raw["uri"]
    assert rules.is_name(version.entry.name)
    for path, file in files.items():
        _stays_below(path)
        assert file.uri.startswith(raw["uri"].removesuffix("SKILL.md"))
        assert verify.resolve(version.entry, path) == (path, file)
        assert type(file.size) is int
        assert len(bytes.fromhex(file.digest.removeprefix("sha256:"))) == hashlib.sha256().digest_size
    shuffled = dict(reversed(raw.items())) | {"resources": raw["resources"][::-1], "_meta": {"a": 1}}
    assert versions.judge_entry(shuffled, {}).fingerprint == version.fingerprint
    return True


def cursors(data):
    """A cursor is refused, or it is one that we would give, and the walk from it yields all that follows once."""
    cursor, walked = _text(data), []
    with patch.object(pages, "PAGE_WEIGHT", 6):
        try:
            for _ in LISTING:
                items, more = pages.page(LISTING, str, cursor)
                walked += items
                if not (cursor := more.get("nextCursor")):
                    break
        except UsageError:
            assert not walked
            return False
    after = pages._position(_text(data)) if data else ""
    assert not data or pages._cursor(after).encode() == data
    assert walked == [item for item in LISTING if item > after]
    assert cursor is None
    return True


def handles_(data):
    """Only the very text that was issued is live, and only for its caller, approval and secret."""
    text = _text(data)
    live = handles.is_live(SECRET, text, OFFER, ANYONE)
    assert live == (text == HANDLE)
    assert text.startswith(handles.skill_id(text))
    assert not handles.is_live(b"other", text, OFFER, ANYONE)
    assert not handles.is_live(SECRET, text, OFFER, Caller("other"))
    assert not handles.is_live(SECRET, text, _approved_again(), ANYONE)
    return live


@cache
def _approved_again():
    return make_catalog().put("docs:s", make_catalog().skills["docs:s"][1], approval="second")


def lockfiles(data):
    """A file is refused as `read` expects, or it is written back to the same meaning, with nothing hidden."""
    try:
        file = lockfile.parse(_sealed(data))
    except (ValueError, RecursionError, lockfile.LockfileError):
        return False
    text = lockfile.render(file)
    assert not inert.HIDDEN.search(text)
    assert lockfile.parse(text.replace("\n", " \r\n").encode("utf-8-sig")) == file
    for server in file.servers.values():
        with suppress(UsageError):  # This looks at names on disk, and contacts nothing.
            assert lock_sources.local(server.source, Path(__file__).parent).kind == server.source.kind
        for skill in server.skills.values():
            raw = msgspec.to_builtins(skill)
            assert not versions.judge_entry(raw, {}).rule
            assert fingerprint(convert_entry(raw), index_description=skill.index_description) == skill.fingerprint
        for denial in (each for denials in server.denials.values() for each in denials):
            assert denial.version().uri == denial.uri
    return True


def merges(data):
    """Merging a conflict gives a sound file with every skill and denial of each side, and no grant that one lacks."""
    sides = [_sealed(_side(data, dropped)) for dropped in (b"|=", b"<|")]
    seals = {fingerprint for side in sides for fingerprint in re.findall(rb'"fingerprint": "(sha256:\w+)"', side)}
    data = data.replace(b"SEAL", min(seals, default=b""))
    with patch.object(lockfile, "read_bytes", lambda path: data):
        try:
            merged = lock_conflicts.joined(Path("skillward.lock"))
        except lockfile.LockfileError:
            return False
    assert lockfile.parse(lockfile.render(merged).encode()) == merged
    for dropped in (b"|=", b"<|"):
        for label, server in lockfile.parse(_side(data, dropped)).servers.items():
            joined = merged.servers[label]
            assert joined.source == server.source
            assert joined.on_change in (server.on_change, "stop") or (server.on_change, joined.on_change) == (
                "keep",
                None,
            )
            for path, skill in server.skills.items():
                assert joined.skills[path].fingerprint == skill.fingerprint
                assert set(joined.skills[path].agents) >= set(skill.agents)
                assert set(joined.skills[path].grants) <= set(skill.grants)
            for path, denials in server.denials.items():
                assert {each.id for each in joined.denials[path]} >= {each.id for each in denials}
    return True


def _side(data, dropped):
    kept, mark = [], ord(">")
    for line in io.BytesIO(data):
        if line[:7] in (b"<" * 7, b"|" * 7, b"=" * 7, b">" * 7):
            mark = line[0]
        elif mark not in dropped:
            kept.append(line)
    return b"".join(kept)


def _sealed(data):
    """With each fingerprint `SEAL` computed, so that an edit of a manifest reaches the checks behind that one."""
    with suppress(AttributeError, LookupError, TypeError, ValueError, EntryError):
        for server in _json(data)["servers"].values():
            for skill in server["skills"].values():
                sealed = fingerprint(convert_entry(skill), index_description=skill.get("index_description"))
                data = data.replace(b"SEAL", sealed.encode(), 1)
    return data


def shortcut(data):
    """Header lines, an empty line and a body. Whatever the shortcut answers, the SDK answers alike."""
    head, _, body = data.partition(b"\n\n")
    headers = dict(line.partition(": ")[::2] for line in head.decode(errors="replace").split("\n"))
    headers = {name.lower(): value for name, value in headers.items()} | {"host": "127.0.0.1:8000"}

    async def both():
        # What the shortcut declines goes to the SDK on either path, so there is nothing to compare.
        raw = {name.encode(): value.encode() for name, value in headers.items()}
        return await _shortcut().answer(raw, body, ANYONE) is not None and await compare(headers, body)

    with patch.object(handles, "time", lambda: 0):
        return asyncio.run(both())


@cache
def _shortcut():
    return Shortcut(SkillServer(make_catalog(), name="test"))


TARGETS = {
    target.__name__.rstrip("_"): target
    for target in (
        *(frontmatter_, repairs, uris, entries, cursors, handles_, shortcut),
        *(spellings, archives, members, sites),
        *(lockfiles, merges, policies, signatures, sarif, team_states, check_settings),
    )
}
