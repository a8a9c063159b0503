"""A website's skills: its index against the files in a folder that is yet to be deployed."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from skillward.check import discovery, jsontext
from skillward.check.rules import finding
from skillward.errors import SkillwardError
from skillward.limits import LIMITS
from skillward.skill.entry import digest_of
from skillward.skill.findings import Finding
from skillward.sources.files.disk import TooLarge, read_file, real_path


def index_findings(location: str, file: str) -> list[Finding]:
    """For the index at `location`, which is in a folder of `.well-known`. They are reported at `file`."""
    site, _, place = location.rpartition("/.well-known/")
    try:
        parsed = jsontext.parse(_read(site, location, LIMITS.site_index_bytes))
    except jsontext.NotJson as error:
        return [error.finding(file)]
    except (OSError, TooLarge, SkillwardError):
        return [finding("result-malformed", "the index is unreadable, too large or outside the site", file)]
    found = discovery.check_site_index(parsed.value, file)
    items = parsed.value.get("skills") if isinstance(parsed.value, dict) else None
    for number, item in enumerate(items if isinstance(items, list) else ()):
        for url, at, digest in _listed(item):
            with suppress(ValueError):  # No URL, or no path.
                found += _file_findings(
                    site, urljoin(f"/.well-known/{place}", url), digest, file, f"/skills/{number}", at
                )
    return jsontext.located(parsed, file, found)


def _listed(item: Any) -> Iterator[tuple[str, str, str | None]]:
    """The URL of each file of an item, its pointer within the item, and any digest."""
    match item:
        case {"url": str() as url, "digest": str() as digest}:
            yield url, "/url", digest
        case {"name": str() as name, "files": list() as files}:
            for number, path in enumerate(files):
                yield quote(f"{name}/{path}", errors="replace"), f"/files/{number}", None


def _file_findings(site: str, url: str, digest: str | None, file: str, item: str, at: str) -> Iterator[Finding]:
    parts = urlsplit(url)
    if parts.scheme or parts.netloc:  # The folder does not tell which origin it will have.
        return
    path = posixpath.normpath(f"/{unquote(parts.path).lstrip('/')}")
    try:
        actual = digest_of(_read(site, site + path, LIMITS.archive_bytes))
    except (OSError, TooLarge):
        fix = "add the file, or remove its item from the index"
        yield finding("file-missing", f"the site has no readable file {path!r:.200}", file, pointer=item + at, fix=fix)
        return
    if digest is not None and digest.lower() != actual:
        message = f"{path!r:.200} has the digest {actual}, but the index has {digest:.80}"
        yield finding("digest-mismatch", message, file, pointer=f"{item}/digest", fix="build the index again")


def _read(site: str, location: str, limit: int) -> bytes:
    if not (real := real_path(location)).startswith(f"{site}/") or not os.path.isfile(real):
        raise FileNotFoundError(location)
    return read_file(real, limit)[0]
