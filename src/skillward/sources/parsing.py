"""A SOURCE as people type it, and the refusal of secrets in one."""

import os
import re
import shutil
from collections.abc import Sequence
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

from skillward.errors import UsageError
from skillward.skill.inert import HIDDEN
from skillward.source import Source

_SECRET_NAME = r"(?:[\w.-]*[_.-])?(?:token|secret|passw(?:or)?d|(?:api|access|private|secret)[_-]?key|authorization)"
_SECRET_PARAMETER = re.compile(rf"{_SECRET_NAME}|\w*token|key|auth|sig|signature", re.IGNORECASE)
_SECRET_ARGUMENT = re.compile(
    rf"(?:^|\0)(?:-++{_SECRET_NAME}[=\0]|{_SECRET_NAME}(?:=|:(?> ?(?:bearer |basic |token )?)))(?![$-])[^\0]"
    r"|://[^/\0:@]*:[^/\0@]+@",
    re.IGNORECASE,
)
_KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[abp]-|AKIA|eyJ)(?=[\w-]{0,200}[A-Z])[\w-]{16,}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_REMEDY = "Put it in an environment variable, and name that with --token-env, --header-env or --env."


def parse_source(text: str | os.PathLike[str] | None = None, *, command: Sequence[str] = ()) -> Source:
    """An MCP URL, a folder or `git+URL[@REF]`; or else the `command` of a stdio server."""
    if (text is None) == (not command):
        raise UsageError("Give one source: an MCP URL, a folder, git+URL[@REF], or -- COMMAND.")
    if text is None:
        if not (program := shutil.which(command[0])):
            raise UsageError(f"There is no program {command[0]!r:.80} to run.")
        # Not `resolve`: a virtual environment's Python is a symlink that must stay one.
        return Source(kind="stdio", command=(os.path.abspath(program), *command[1:]), cwd=os.getcwd())
    text = os.fspath(text)
    if text.lower().startswith(("http://", "https://")):
        return Source(kind="http", location=text)
    if text.startswith("git+"):
        from skillward.sources.files.git import split_git_source

        url, ref = split_git_source(text)
        return Source(kind="git", location=os.path.abspath(url) if os.path.isdir(url) else url, ref=ref)
    if "\0" in text or not os.path.isdir(folder := os.path.expanduser(text)):
        found = "That URL's scheme is not supported" if "://" in text else f"There is no folder {text!r}"
        raise UsageError(f"{found}. A source is an http(s) URL, a folder, git+URL[@REF], or -- COMMAND.")
    return Source(kind="folder", location=os.path.realpath(folder))


def check_source(source: Source) -> None:
    """Refuse a source that holds a secret, or would leak one. No message repeats it."""
    if HIDDEN.search(source.location) or re.search("[\ud800-\udfff]", f"{source.address}{source.cwd}"):
        raise UsageError("The source has control characters, or bytes that are not UTF-8.")
    signs_in = bool(source.token_env or source.header_env or source.oauth)
    if signs_in and source.kind != "http":
        raise UsageError("Tokens, headers and OAuth are for MCP URLs. A command gets its secrets through --env.")
    if source.env and source.kind != "stdio":
        raise UsageError("--env is for a server that is a command.")
    for name in (*source.env, *source.header_env.values(), *filter(None, [source.token_env])):
        if not _VARIABLE.fullmatch(name) or _KNOWN_TOKEN.match(name) or not (name.isupper() or name in os.environ):
            raise UsageError("Expected the name of an environment variable, such as DOCS_TOKEN, and not its value.")
    if not all(map(_HEADER.fullmatch, source.header_env)):
        raise UsageError("Expected a header as NAME=VARIABLE, such as X-Api-Key=DOCS_KEY.")
    words = "\0".join(source.command)
    if _SECRET_ARGUMENT.search(words) or (source.kind != "folder" and _KNOWN_TOKEN.search(source.address)):
        raise UsageError(f"The source holds what looks like a credential, which would be stored. {_REMEDY}")
    if source.kind in ("http", "git"):
        _check_url(source, signs_in)


def _check_url(source: Source, signs_in: bool) -> None:
    try:
        url = urlsplit(source.location)
        if source.kind == "http" and (not url.hostname or url.port == 0):
            raise ValueError
    except ValueError:
        raise UsageError("The URL has no valid host and port.") from None
    user = url.password or (url.username and url.scheme in ("http", "https"))
    if user or any(_SECRET_PARAMETER.fullmatch(key) for key, _ in parse_qsl(url.query)):
        remedy = _REMEDY if source.kind == "http" else "Use a git credential helper or an SSH key."
        raise UsageError(f"The URL holds a credential, which would be stored. {remedy}")
    if signs_in and url.scheme == "http" and not _is_loopback(url.hostname or ""):
        raise UsageError("Credentials would cross the network unencrypted. Use the server's https:// URL.")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
