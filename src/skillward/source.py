"""Where skills come from. A source holds the names of the variables that have its secrets, never a secret."""

import ipaddress
import re
import shlex
from typing import Any, Literal
from urllib.parse import quote, unquote, urlsplit

import msgspec

SourceKind = Literal["http", "stdio", "folder", "git", "archive", "site", "team"]
"""A `team` source is one that only a joined team's gateway can reach. Its location is its label there."""

OAUTH_FIELDS = ("oauth", "client_id", "client_secret_env", "issuer", "callback_port", "scopes")
ARCHIVE_SUFFIXES = (".zip", ".skill", ".tar.gz", ".tgz")
WEB_URL = re.compile(r"(?P<origin>https?://(?:[^/?#]*@)?(?:www\.)?(?P<host>[^/?#]*))(?P<path>[^?#]*)", re.IGNORECASE)
WELL_KNOWN = re.compile(r"/\.well-known/(?:agent-)?skills(?:/|/index\.json)?$")

_REMOTE = re.compile(r"(?:(?P<scheme>\w+)://)?(?:(?P<user>[^/]*)@)?(?P<host>\[[^/]*\]|[^/:]*)(?P<rest>.*)", re.DOTALL)
_USER_AND_HOST = r"(?:[\w.+~-]+@)?(?:[\w.-]+|\[[0-9a-f:.]+\])"
_PLAIN_HOST = re.compile(
    rf"https?://{_USER_AND_HOST}(?::\d+)?(?:[/?#]|\Z)"
    rf"|(?:\w+://{_USER_AND_HOST}(?::\d+)?(?:/|\Z)|{_USER_AND_HOST}:(?!//|[^/]*@))(?!.*(?:@|%40)(?:\[|%5b))",
    re.IGNORECASE | re.DOTALL,
)
_USUAL_PORTS = {"ssh": ":22", "http": ":80", "https": ":443", "git": ":9418"}


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: SourceKind
    location: str = ""
    """The URL of an MCP server, repository, archive or site, or the absolute path of a folder or archive."""
    ref: str | None = None
    """A repository's branch, tag or commit, or the `sha256:HEX` that an archive must have."""
    subdirectory: str | None = None
    """The only folder of a repository that is read, with forward slashes."""
    command: tuple[str, ...] = ()
    """With an absolute program."""
    cwd: str | None = None
    env: tuple[str, ...] = ()
    """Variables that a stdio server inherits from us."""
    settings: dict[str, str] = {}
    """Variables that a stdio server gets with these values, which are no secrets."""
    unshared: tuple[str, ...] = ()
    """Those of `settings` that were imported and might be secrets after all. A lockfile gets only their names."""
    token_env: str | None = None
    """The variable that holds a bearer token."""
    header_env: dict[str, str] = {}
    """Header names, and the variables that hold their values."""
    oauth: bool = False
    client_id: str | None = None
    """An OAuth client that was registered by hand. Without one, Skillward registers itself."""
    client_secret_env: str | None = None
    """The variable that holds that client's secret."""
    issuer: str | None = None
    """The sign-in service to use, in place of the one that the server names."""
    callback_port: int | None = None
    """The loopback port that a sign-in returns to, in place of any free one."""
    scopes: tuple[str, ...] = ()
    """What a sign-in asks for, in place of what the server suggests."""

    @property
    def options(self) -> dict[str, Any]:
        """The fields that say how it is reached, and not what it is."""
        return {name: getattr(self, name) for name in ("env", "settings", "token_env", "header_env", *OAUTH_FIELDS)}

    @property
    def variables(self) -> list[str]:
        """Every variable of ours that it reads."""
        return [*self.env, *filter(None, [self.token_env, self.client_secret_env]), *self.header_env.values()]

    @property
    def address(self) -> str:
        """The source as a person would type it. Parsing this gives the same source, and needs no request."""
        if self.kind == "stdio":
            return "-- " + shlex.join(self.command)
        if self.kind == "team":
            return f"your team's {self.location}"
        if self.kind == "git":
            return _git_address(self.location, self.ref, self.subdirectory)
        if self.kind == "archive":
            kind = url_kind(self.location)
            is_plain = kind == "archive" if kind else self.location.lower().endswith(ARCHIVE_SUFFIXES)
            pin = f"#{self.ref.replace(':', '=')}" if self.ref else ""
            return f"{'' if is_plain else 'archive+'}{self.location}{pin}"
        if self.kind == "folder" or url_kind(self.location) in (self.kind, None):
            return self.location
        return f"{'mcp' if self.kind == 'http' else self.kind}+{self.location}"

    @property
    def identity(self) -> tuple[object, ...]:
        """Two sources offer the same skills if this is equal. Credentials are no part of it."""
        return *self.publisher, self.ref

    @property
    def publisher(self) -> tuple[object, ...]:
        """`identity` without the ref, and the same for every spelling of a repository. Decisions are bound to this."""
        location = self.location
        if self.kind == "git":
            location = _repository(location)
        elif self.kind == "site":
            location = WELL_KNOWN.sub("", location).rstrip("/")
        return self.kind, location, self.subdirectory, self.command, self.cwd

    def with_options_of(self, old: "Source") -> "Source":
        """This source, with each option of `old` that it neither gives nor contradicts."""
        dropped: set[str] = set()
        if self.token_env or self.oauth:  # A token and OAuth take each other's place.
            dropped |= {"token_env"} if self.oauth else set(OAUTH_FIELDS)
        if self.client_id not in (None, old.client_id):
            dropped.add("client_secret_env")
        kept = {name: value for name, value in old.options.items() if not (name in dropped or getattr(self, name))}
        source = msgspec.structs.replace(self, **kept)
        # A variable is either inherited or set, whichever was said last.
        return msgspec.structs.replace(
            source,
            env=tuple(name for name in source.env if name in self.env or name not in self.settings),
            settings={name: value for name, value in source.settings.items() if name not in self.env},
            unshared=self.unshared if self.settings else tuple(name for name in old.unshared if name not in self.env),
        )


def url_kind(text: str) -> SourceKind | None:
    """What an http(s) URL is by its spelling alone. None for any other text."""
    if not (url := WEB_URL.match(text)):
        return None
    host, path = url["host"].lower(), url["path"]
    is_github = host.startswith("github.")
    if re.search(r"/-/(?:tree|blob)/", path) or (is_github and re.match(r"/[^/]+/[^/]+/(?:tree|blob)/", path)):
        return "git"
    if host in ("github.com", "gitlab.com") and re.fullmatch(r"/[^/]+/[^/]+/?", path):  # Even one named `x.skill`.
        return "git"
    if path.lower().endswith(ARCHIVE_SUFFIXES):
        return "archive"
    if host == "github.com" or (host == "gitlab.com" and not path.startswith("/api/")):
        return "git"
    if re.search(r"\.git/?(?:@|$)", path):
        return "git"
    return "site" if WELL_KNOWN.search(path) or path.endswith("/index.json") else "http"


def archive_name(location: str) -> str:
    """The name of an archive's file, without its suffix."""
    path = unquote(url["path"]) if (url := WEB_URL.match(location)) else location
    name = re.split(r"[/\\]", path)[-1]
    return next((name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), name)


def _git_address(url: str, ref: str | None, subdirectory: str | None) -> str:
    """`@REF` where that has one reading. Otherwise `#ref=` says exactly where the URL ends."""
    path = re.sub(r"^\w+://[^/]*|^[^/:]*:", "", url)
    is_plain = not re.search(r"(?<!/)@|\.git/@|#", path) and "#" not in (ref or "")
    if ref and not path.endswith((".git", ".git/")):
        is_plain = is_plain and "@" not in ref and path[-1:] not in ("", "/")
    options = {} if is_plain else {"ref": ref or ""}
    options |= {"subdirectory": subdirectory} if subdirectory else {}
    fragment = "&".join(f"{name}={quote(value, '/@+', errors='surrogatepass')}" for name, value in options.items())
    return f"git+{url}" + (f"@{ref}" if ref and is_plain else "") + (f"#{fragment}" if fragment else "")


def has_plain_host(url: str) -> bool:
    """Whether git, ssh and HTTP clients all find the same host in a remote address.

    They differ on `a?@b`, `a%2f@b` and `a:x@b`, and git takes `@[` anywhere in an SSH address for the host's start.
    """
    return bool(_PLAIN_HOST.match(url))


def _repository(url: str) -> str:
    """A repository's host and path, without what differs between the ways to reach it."""
    if url.startswith("file://"):
        url = "/" + unquote(url).removeprefix("file://").partition("/")[2]
    elif re.match(r"[A-Za-z]:\\|\\\\", url):  # A path of Windows, as a file URL would spell it.
        url = "/" + url[0].upper() + url[1:].replace("\\", "/") if url[1] == ":" else url.replace("\\", "/")
    elif not url.startswith(".") and has_plain_host(url) and (remote := _REMOTE.fullmatch(url)):
        scheme, user, host, rest = remote["scheme"], remote["user"], remote["host"].lower(), remote["rest"]
        if scheme:
            port, _, path = rest.partition("/")
            rest = f"{'' if port == _USUAL_PORTS.get(scheme.lower()) else port}/{path}"
        else:
            rest = "/" + rest.removeprefix(":").lstrip("/")
        if host.removeprefix("www.") in ("github.com", "gitlab.com"):  # They ignore case.
            host, rest = host.removeprefix("www."), rest.lower()
        # Over SSH, a path may be relative to the home of any user but a forge's `git`.
        url = (f"{user}@" if user not in (None, "git") and scheme in (None, "ssh") else "") + host + rest
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def is_protected(url: str) -> bool:
    """Whether what travels to and from `url` is out of the network's reach."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_private = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))
        is_plain = bool(host) and "@" not in parts.netloc and parts.port != 0
    except ValueError:
        return False
    return is_private and is_plain and url.isascii() and url.isprintable() and not {*' "\\#'} & {*url}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
