"""Which sources a pattern in a policy stands for. `*` is any text, but in a host's name it never reaches the path."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from skillward.source import WEB_URL, Source, has_plain_host

_REMOTE = re.compile(
    r"(?:(?P<scheme>[a-z]+)://)?(?:[^/@]*@)?(?P<host>\[[^/]*\]|[^/:]*)(?P<port>:[\d*]+(?=/|$))?[:/]?(?P<path>.*)",
    re.DOTALL | re.IGNORECASE,
)
_KIND = re.compile(r"^(?:git|mcp|site|archive)\+")
_LOCAL = re.compile(r"/|[A-Za-z]:[/\\]|\\\\")
_FORGES = ("github.com", "gitlab.com")
_USUAL_PORTS = {"ssh": ":22", "http": ":80", "https": ":443", "git": ":9418"}


class _Place(NamedTuple):
    host: str
    """With any unusual port. Empty for this machine."""
    path: str
    is_plain_text: bool = False
    """Whether it is reached without encryption."""


def fault(pattern: str) -> str | None:
    """Why a pattern could not mean what it seems to, to follow it in a sentence."""
    if not pattern or pattern != pattern.strip():
        return "is empty or has spaces around it"
    if pattern.startswith("-- "):
        return None
    if pattern.startswith((".", "~")) or _climbs(_place(pattern).path):
        return "is a relative path; give a folder by its whole path"
    if re.search(r"[?#]|[^/]@", _place(pattern).path):
        return "has a ref, a query or a fragment; a pattern names a host and a path"
    return None


def matches(pattern: str, source: Source) -> bool:
    """A pattern covers a repository at every ref. A source without encryption needs a pattern that spells that out."""
    if pattern == "*":
        return True
    if source.kind == "stdio":
        return pattern.startswith("-- ") and _fits(pattern, source.address)
    web = WEB_URL.match(source.location)  # Without its query, which may follow the host directly.
    wanted, place = _place(pattern), _place(web[0] if web else source.location)
    if place.host and not has_plain_host(source.location):
        return False
    if bool(wanted.host) != bool(place.host) or (place.is_plain_text and not wanted.is_plain_text):
        return False
    repository = place.path.lower() if place.host in _FORGES else place.path
    paths = [repository, "/".join(filter(None, [repository, source.subdirectory]))]
    if not _fits(wanted.host, place.host) or _climbs(paths[-1]):
        return False
    path = wanted.path
    if place.host in _FORGES:  # They ignore the case of a repository's name, but not that of a folder in it.
        names, depth = path.split("/"), place.path.count("/") + 1
        path = "/".join([*map(str.lower, names[:depth]), *names[depth:]])
    return any(not path or _fits(path, each) or _fits(path, f"{each}/") for each in paths)


def _place(text: str) -> _Place:
    text = _KIND.sub("", text)
    if text.startswith("file://"):
        text = "/" + unquote(text).removeprefix("file://").partition("/")[2]
    if _LOCAL.match(text):
        return _Place("", _bare(text.replace("\\", "/")))
    found = _REMOTE.fullmatch(text)
    assert found
    scheme, host, port, path = found.groups("")
    scheme, host = scheme.lower(), host.lower()
    if re.fullmatch(r"[\w-]+/[^:]*", text) and host != "localhost":
        host, path = "github.com", text
    if host.removeprefix("www.") in _FORGES:
        host = host.removeprefix("www.")
    port = "" if port == _USUAL_PORTS.get(scheme) else port
    return _Place(host + port, _bare(path.lstrip("/")), scheme in ("http", "git"))


def _bare(path: str) -> str:
    return path.rstrip("/").removesuffix(".git")


def _climbs(path: str) -> bool:
    """git and web servers resolve `..`, which would lead out of what the pattern allows."""
    return ".." in re.split(r"[/\\]", unquote(path))


def _fits(pattern: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))
