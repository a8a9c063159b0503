"""A SOURCE as people type it, and the refusal of secrets in one."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from skillward.errors import ServerUnreachable, UsageError
from skillward.limits import LIMITS, Limits
from skillward.skill.inert import HIDDEN
from skillward.source import OAUTH_FIELDS, WEB_URL, Source, archive_name, is_loopback
from skillward.sources.spellings import SOURCES, Spelling, is_ref, read_spelling
from skillward.system import find_program

_SECRET_NAME = r"(?:[\w.-]*[_.-])?(?:token|secret|passw(?:or)?d|(?:api|access|private|secret)[_-]?key|authorization)"
_SECRET_PARAMETER = re.compile(rf"{_SECRET_NAME}|\w*token|key|auth|sig|signature", re.IGNORECASE)
_SECRET_ARGUMENT = re.compile(
    rf"(?:^|\0)(?:-++{_SECRET_NAME}[=\0]|{_SECRET_NAME}(?:=|:(?> ?(?:bearer |basic |token )?)))(?![$-])[^\0]"
    r"|://[^/\0:@]*:[^/\0@]+@",
    re.IGNORECASE,
)
_SECRET_SETTING = re.compile(r"(?:token|secret|passw(?:or)?d|(?:api|_)key)$", re.IGNORECASE)
_KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=[\w-]{0,200}[A-Z])[\w-]{16,}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CLIENT_ID = re.compile(r"[ -~]+")  # RFC 6749, appendix A, as is a scope.
_SCOPE = re.compile(r"[!#-\[\]-~]+")
_MCP_PATHS = ("/mcp", "/sse")
_REMEDY = "Put it in an environment variable, and name that with --token-env, --header-env or --env."


def parse_source(text: str | os.PathLike[str] | None = None, *, command: Sequence[str] = ()) -> Source:
    """A source by its spelling alone, or else the `command` of a stdio server. Makes no request.

    This is exact for every `Source.address`. For what a person typed, use `identify_source`.
    """
    if (text is None) == (not command):
        raise UsageError(f"Give one source: {SOURCES}.")
    if text is None:
        if not (program := find_program(command[0])):
            raise UsageError(f"There is no program {command[0]!r:.80} to run.")
        # Not `resolve`: a virtual environment's Python is a symlink that must stay one.
        return Source(kind="stdio", command=(os.path.abspath(program), *command[1:]), cwd=os.getcwd())
    return _spelling(text).source


async def identify_source(
    text: str | os.PathLike[str], *, probe: bool = True, confirm: bool = True, limits: Limits = LIMITS
) -> Source:
    """`parse_source`, with a request where the spelling has two readings. Raises `UsageError`.

    Args:
        probe: Ask whether a bare URL is a site. Pass False if the caller has credentials for an MCP server there.
        confirm: Ask whether `OWNER/REPO` exists, so that a mistyped folder is refused here and not at the first fetch.
    """
    source, doubt = spelling = _spelling(text)
    if doubt is None or (doubt == "site" and not probe) or (doubt == "mistyped-folder" and not confirm):
        return source
    import anyio

    from skillward.sources.files.threads import in_thread

    if doubt != "site":
        return await in_thread(partial(_settle_repository, os.fspath(text), spelling, limits))
    if "?" not in source.location and not urlsplit(_checked(source).location).path.rstrip("/").endswith(_MCP_PATHS):
        site = parse_source(f"site+{source.location}")
        with anyio.move_on_after(limits.probe_seconds):
            return site if await in_thread(partial(_has_index, site, limits)) else source
    return source


def published_source(text: str | os.PathLike[str]) -> Source | str:
    """What to serve: a folder's path as it was given, or another source. Blocks, and raises `UsageError`.

    An MCP server cannot be served, so a bare URL is a site.
    """
    if os.path.isdir(text):
        return os.fspath(text)
    source, doubt = spelling = _spelling(text)
    if source.kind == "http":
        if doubt != "site" or source.location.rstrip("/").endswith(_MCP_PATHS):
            raise UsageError("An MCP server cannot be published. Use `skillward add` and `skillward gateway` for it.")
        return parse_source(f"site+{source.location}")
    return _settle_repository(os.fspath(text), spelling, LIMITS, lambda: None) if doubt else source


def suggested_label(source: Source) -> str:
    """A legal label that a person would recognise, the same at every ref and for every spelling."""
    if source.kind == "git":
        host, *names = str(source.publisher[1]).split("/")
        words = [*names[-2 if host.strip(".") else -1 :], (source.subdirectory or "").rpartition("/")[2]]
    elif source.kind == "archive":
        words = [archive_name(source.location)]
    elif source.kind in ("folder", "stdio"):
        words = [os.path.basename(source.location or source.command[0])]
    else:
        url = urlsplit(str(source.publisher[1]))
        words = [(url.hostname or "").removeprefix("www."), *url.path.split("/")]
        words = [word for word in words if word not in ("mcp", "sse", "index.json")]
    from skillward.skill.repair import name_for  # Imports the YAML parser.

    return name_for(" ".join(words))


def _spelling(text: str | os.PathLike[str]) -> Spelling:
    if not isinstance(text, str):  # A path object is never OWNER/REPO or a URL.
        text = os.path.abspath(os.path.expanduser(text))
    return read_spelling(text)


def _checked(source: Source) -> Source:
    check_source(source)
    return source


def _settle_repository(text: str, spelling: Spelling, limits: Limits, checkpoint: Callable[[], None]) -> Source:
    from skillward.sources.files.git import ref_names

    source = _checked(spelling.source)
    try:
        refs = ref_names(source, limits, checkpoint)
    except ServerUnreachable as error:
        if spelling.doubt == "longer-ref":  # Few refs have a slash, and the fetch will report the failure.
            return source
        message = f"There is no folder {text!r}, and the GitHub repository {source.location} could not be read."
        raise UsageError(f"{message} Check the spelling and your access.", detail=error.detail or str(error)) from None
    if spelling.doubt == "longer-ref":
        names = f"{source.ref}/{source.subdirectory}".split("/")
        for length in range(len(names), 0, -1):
            if (ref := "/".join(names[:length])) in refs and is_ref(ref):
                return replace(source, ref=ref, subdirectory="/".join(names[length:]) or None)
    return source


def _has_index(site: Source, limits: Limits, checkpoint: Callable[[], None]) -> bool:
    from skillward.sources.files.download import Downloader, DownloadFailed
    from skillward.sources.files.site_index import read_index

    hurried = dataclasses.replace(limits, download_seconds=limits.probe_seconds)
    with suppress(DownloadFailed), Downloader(site.location, hurried, checkpoint) as downloader:
        read_index(site.location, downloader, limits)
        return True
    return False


def check_source(source: Source) -> None:
    """Refuse a source that holds a secret, or would leak one. No message repeats it."""
    if HIDDEN.search(f"{source.location}{source.subdirectory}") or re.search(
        "[\ud800-\udfff]", f"{source.address}{source.cwd}"
    ):
        raise UsageError("The source has control characters, or bytes that are not UTF-8.")
    signs_in = bool(source.token_env or source.header_env or source.oauth)
    if signs_in and source.kind != "http":
        raise UsageError("Tokens, headers and OAuth are for MCP URLs. A command gets its secrets through --env.")
    if source.env and source.kind != "stdio":
        raise UsageError("--env is for a server that is a command.")
    _check_settings(source)
    _check_oauth(source)
    for name in source.variables:
        if not _VARIABLE.fullmatch(name) or _KNOWN_TOKEN.match(name) or not (name.isupper() or name in os.environ):
            raise UsageError("Expected the name of an environment variable, such as DOCS_TOKEN, and not its value.")
    if not all(map(_HEADER.fullmatch, source.header_env)):
        raise UsageError("Expected a header as NAME=VARIABLE, such as X-Api-Key=DOCS_KEY.")
    words = "\0".join(source.command)
    is_path = source.kind == "folder" or (source.kind == "archive" and not WEB_URL.match(source.location))
    if _SECRET_ARGUMENT.search(words) or (not is_path and _KNOWN_TOKEN.search(source.address)):
        raise UsageError(f"The source holds what looks like a credential, which would be stored. {_REMEDY}")
    if source.kind != "stdio" and not is_path:
        _check_url(source, signs_in)
    if (source.subdirectory and source.kind != "git") or (source.ref and source.kind not in ("git", "archive")):
        raise UsageError("Only a repository has a subdirectory, and only a repository or an archive has a ref.")
    if source.kind == "git" and (source.ref or source.subdirectory):
        found = read_spelling(replace(source, location="/").address).source
        if (found.ref, found.subdirectory) != (source.ref, source.subdirectory):
            raise UsageError("A subdirectory is a folder's path inside the repository, as in skills/pdf.")


def _check_settings(source: Source) -> None:
    if source.settings and source.kind != "stdio":
        raise UsageError("--set is for a server that is a command.")
    for name, value in source.settings.items():
        if not _VARIABLE.fullmatch(name) or _KNOWN_TOKEN.match(name) or not value.isprintable() or HIDDEN.search(value):
            raise UsageError("Expected a setting as NAME=VALUE on one line, such as REGION=eu.")
        is_known = _SECRET_ARGUMENT.search(f"{name}={value}\0{value}") or _KNOWN_TOKEN.search(value)
        if is_known or _SECRET_SETTING.search(name):
            raise UsageError(f"{name} looks like a credential, which would be stored. Export it, and use --env {name}.")
        if name in source.env:
            raise UsageError(f"{name} is given both by --env and by --set. Choose one.")


def _check_oauth(source: Source) -> None:
    if not source.oauth and any(getattr(source, name) not in (None, (), False) for name in OAUTH_FIELDS):
        raise UsageError("A client, an issuer, a callback port and scopes are for a server with --oauth.")
    if source.client_secret_env and not source.client_id:
        raise UsageError("--client-secret-env needs --client-id.")
    if source.client_id is not None and not _CLIENT_ID.fullmatch(source.client_id):
        raise UsageError("Expected a client id of printable ASCII characters.")
    if source.callback_port is not None and not 0 < source.callback_port < 65536:
        raise UsageError(f"Expected a callback port from 1 to 65535; found {source.callback_port}.")
    if not all(map(_SCOPE.fullmatch, source.scopes)):
        raise UsageError("Expected each scope as one word of ASCII, such as files:read.")
    if source.issuer is not None:
        if not re.fullmatch(r"https?://[^?#]+", source.issuer) or not _SCOPE.fullmatch(source.issuer):
            raise UsageError("Expected the issuer as a URL without a query, such as https://login.example.com.")
        _check_url(Source(kind="http", location=source.issuer), signs_in=True)


def _check_url(source: Source, signs_in: bool) -> None:
    try:
        url = urlsplit(source.location)
        if source.kind != "git" and (not url.hostname or url.port == 0):
            raise ValueError
    except ValueError:
        raise UsageError("The URL has no valid host and port.") from None
    user = url.password or (url.username and url.scheme in ("http", "https"))
    if user or any(_SECRET_PARAMETER.fullmatch(key) for key, _ in parse_qsl(url.query)):
        remedies = {"http": _REMEDY, "git": "Use a git credential helper or an SSH key."}
        remedy = remedies.get(source.kind, "Download the skills, and name the file or folder.")
        raise UsageError(f"The URL holds a credential, which would be stored. {remedy}")
    if signs_in and url.scheme == "http" and not is_loopback(url.hostname or ""):
        raise UsageError("Credentials would cross the network unencrypted. Use the server's https:// URL.")
