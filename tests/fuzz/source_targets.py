"""Targets for what names a source, and for what an archive or a site holds. None of them opens a socket."""

import gzip
import io
import os
import posixpath
import re
import tarfile
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from unicodedata import normalize
from unittest.mock import patch
from urllib.parse import urlsplit

import httpx2

from skillward.errors import ServerUnreachable, UsageError
from skillward.install import lock_sources
from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.skill.rules import is_name
from skillward.source import Source
from skillward.sources.files.site import SiteTree
from skillward.sources.files.spooled import Spool
from skillward.sources.files.unpack import ArchiveRefused, unpack
from skillward.sources.parsing import check_source, parse_source, suggested_label
from skillward.trust.policy import Policy
from tests.sources.web import WELL_KNOWN, tarred, zipped
from tests.support.skills import skill_text

SITE = "https://site.invalid"
PAGES = {
    "a/SKILL.md": skill_text("a").encode(),
    "a/b/c.md": b"More.\n",
    "b.zip": zipped(("b/SKILL.md", skill_text("b")), ("b/link", "SKILL.md", 0o120777)),
}
MODES = {"f": 0o644, "x": 0o755, "l": 0o120777}


def spellings(data):
    """A source's address reads back as the source, and the policy judges the host that would really be contacted."""
    try:
        check_source(source := parse_source(data.decode(errors="surrogateescape")))
    except UsageError:
        return False
    # A plain path means an archive only while that file exists.
    is_missing = source.kind == "archive" and source.address.startswith("/")
    assert parse_source("archive+" * is_missing + source.address) == source
    root = Path(__file__).parent
    assert lock_sources.local(lock_sources.portable(source, root), root) == source
    assert is_name(suggested_label(source))
    assert not any(word.startswith("-") for word in (source.location, source.ref or ""))  # git would see an option.
    assert ".." not in (source.subdirectory or "").split("/")
    is_allowed = Policy(sources=("github.com/acme/*",)).allows(source)
    if is_allowed or source.publisher[1].startswith("github.com/acme/"):
        assert _host(source.location) in ("github.com", "www.github.com")
    return True


def _host(location):
    """As git and HTTP clients find it. Without a scheme, git ends it at the first colon."""
    if re.match(r"\w+://", location):
        return urlsplit(location).hostname
    return location.partition(":")[0].rpartition("@")[2].lower()


def archives(data):
    """A zip, or a tar that is yet to be compressed. What is accepted stays in its folder."""
    return _unpacked(data if data.startswith((b"PK", b"\x1f\x8b")) else gzip.compress(_summed(data), 1)) is not None


def members(data):
    """Lines of a mode's letter, a path and the content. Both formats give the same, and a file keeps its bytes."""
    lines = (line.split(" ", 2) for line in data.decode(errors="replace").replace("\0", "").split("\n"))
    entries = [(line[1], line[2], MODES[line[0]]) for line in lines if len(line) == 3 and line[0] in MODES]
    entries = [entry for entry in entries if entry[0] and not entry[0].endswith(("/", "\\"))]
    found = _unpacked(zipped(*entries))
    assert found == _unpacked(tarred(*entries))
    given = {(text.encode(), mode == 0o755) for _, text, mode in entries}
    assert all(
        (content, is_executable) in given for kind, content, is_executable in (found or {}).values() if kind == "file"
    )
    return found is not None


def _summed(data):
    """With each header's checksum right, so that an edit reaches the checks behind that one."""
    blocks = [data[at : at + 512] for at in range(0, len(data), 512)]
    for number, block in enumerate(blocks):
        if len(block) == 512 and block[257:262] == b"ustar":
            blocks[number] = block[:148] + b"%06o\0 " % tarfile.calc_chksums(block)[0] + block[156:]
    return b"".join(blocks)


def _unpacked(data):
    spool = Spool()
    with spool.file:
        try:
            found = unpack(io.BytesIO(data), spool, LIMITS, lambda: None).members
        except ArchiveRefused:
            return None
        return _checked(found, spool)


def _checked(members, spool):
    """Each member's kind, bytes and mode, once no path or link is found to leave the folder or to meet another."""
    assert len({normalize("NFC", path).casefold() for path in members}) == len(members)
    found = {}
    for path, (kind, blob) in members.items():
        assert posixpath.normpath(f"/root/{path}") == f"/root/{path}"
        assert not {*"\\\0"} & {*path}
        assert "/" not in path or members[posixpath.dirname(path)].kind == "folder"
        is_held = blob and blob.size <= LIMITS.skill_bytes
        found[path] = kind, is_held and spool.read(blob.offset, blob.size), kind == "file" and blob.executable
    if links := [path for path in found if found[path][0] == "link"]:
        _check_on_disk(found, links)
    return found


def _check_on_disk(found, links):
    """The kernel is the judge of where a link leads."""
    with tempfile.TemporaryDirectory() as folder:
        root = os.path.join(os.path.realpath(folder), "root")
        os.mkdir(root)
        with suppress(OSError, ValueError):  # A name or a link that no disk takes.
            for path in sorted(found):
                kind, content, _ = found[path]
                if kind == "folder":
                    os.mkdir(f"{root}/{path}")
                elif kind == "link":
                    os.symlink(content or b"", f"{root}/{path}")
        for link in (f"{root}/{path}" for path in links):
            assert not os.path.exists(link) or Path(os.path.realpath(link)).is_relative_to(root)


def sites(data):
    """An index, served in memory. It leads to no plain or local address, and gives only the bytes that it pins."""
    pages = {f"{WELL_KNOWN}/{path}": page for path, page in (PAGES | {"index.json": data}).items()}

    def answer(request):
        assert request.url.scheme == "https"
        assert request.url.host not in ("localhost", "127.0.0.1", "::1")
        page = pages.get(request.url.path)
        return httpx2.Response(404 if page is None else 200, stream=httpx2.ByteStream(page or b""))

    with patch.object(httpx2, "Client", partial(httpx2.Client, transport=httpx2.MockTransport(answer))):
        try:
            tree = SiteTree.fetch(Source(kind="site", location=SITE), None, lambda: None, LIMITS, None)
        except ServerUnreachable:
            return False
    with tree.spool.file:
        assert all(map(is_name, tree.entries("")))
        assert sorted(tree.entries("")) == sorted([*tree.downloads, *tree.unusable, *tree.unreadable])
        for name, download in tree.downloads.items():
            files = _checked(download.members, tree.spool)
            if download.item and download.item.type == "skill-md":
                assert digest_of(files["SKILL.md"][1]) == download.item.digest.lower()
            assert not download.item or download.digest in map(digest_of, pages.values())
            tree.address(tree.show(f"{name}/SKILL.md"))
        for finding in tree.findings:
            tree.address(finding.file)
    return True
