"""Read the text of a source: which kind it is, and its parts. Nothing here makes a request."""

import os
import re
from typing import Literal, NamedTuple
from urllib.parse import unquote

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.source import ARCHIVE_SUFFIXES, WEB_URL, WELL_KNOWN, Source, url_kind

SOURCES = "a folder, OWNER/REPO, the URL of a repository, site or MCP server, a .zip, .skill or .tar.gz, or -- COMMAND"

_GIT_HOST = re.compile(
    r"(?:https?|ssh|git)://(?:(?!-)[^/]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\])(?::\d+)?(?=/|$)"
    r"|file://[^/]*|(?:\w[\w.-]*@)?\w[\w.-]*:(?![:-]|//)|(?=/)"
    + (r"|(?=\\\\)" if os.name == "nt" else "")  # A share, as in \\server\skills.
)
_GIT_ONLY = re.compile(r"(?:ssh|git)://|\w[\w.-]*@\w[\w.-]*:")
_GIT_OPTIONS = re.compile(r"#((?:ref|subdirectory|egg)=[^#]*)\Z")
# The rules of `git check-ref-format --allow-onelevel`. Like `git branch`, we also refuse a leading hyphen.
_BAD_REF = re.compile(r"\A@?\Z|\A[-/]|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(?:\A|/)\.|\.lock(?:/|\Z)|[/.]\Z")
_SHORTHAND = re.compile(r"(?P<repository>[A-Za-z0-9][\w-]*/(?!\.+(?:[/@]|\Z))[\w.-]+)(?P<rest>[/@].*)?", re.ASCII)
_PAGE = re.compile(r"(?P<repository>/.+?)/-/(?P<page>.*)")
_GITHUB_PAGE = re.compile(r"(?P<repository>/[^/@]+/[^/@]+)/(?P<page>.+)")
_VIEW = re.compile(r"(?P<view>tree|blob|commit|releases/tag|tags)/(?P<rest>.+)")


class Spelling(NamedTuple):
    source: Source
    """The likeliest reading."""
    doubt: Literal["mistyped-folder", "longer-ref", "site"] | None = None
    """The other reading, which only a request can rule out."""


def read_spelling(text: str) -> Spelling:
    """Raises `UsageError`, whose message repeats no URL, since that may hold a credential."""
    if len(text) > LIMITS.source_chars:
        raise UsageError(f"The source has {len(text):,} characters; the limit is {LIMITS.source_chars:,}.")
    prefix, _, rest = text.partition("+")
    if prefix == "git":
        return Spelling(git_source(rest))
    if prefix == "mcp" and WEB_URL.match(rest):
        return Spelling(Source(kind="http", location=rest))
    if prefix == "site" and WEB_URL.match(rest):
        return Spelling(_site(rest))
    if prefix == "archive" and (WEB_URL.match(rest) or os.path.isabs(rest)):
        return Spelling(_archive(rest))
    if WEB_URL.match(text):
        return _web_spelling(text)
    if "\0" not in text and os.path.isdir(folder := os.path.expanduser(text)):
        return Spelling(Source(kind="folder", location=os.path.realpath(folder)))
    if _GIT_ONLY.match(text):
        return Spelling(git_source(text))
    if "://" in text:
        raise UsageError(f"That URL's scheme is not supported. A source is {SOURCES}.")
    if "\0" not in text and (spelling := _path_spelling(text)):
        return spelling
    raise UsageError(f"There is no folder {text!r}. A source is {SOURCES}.")


def git_source(text: str) -> Source:
    """`URL[@REF][#subdirectory=PATH]`. With `#ref=REF` in place of `@REF`, every `@` is the URL's own."""
    options: dict[str, str] = {}
    if fragment := _GIT_OPTIONS.search(text):
        options = {name: unquote(value) for name, _, value in (pair.partition("=") for pair in fragment[1].split("&"))}
        text = text[: fragment.start()]
    host = _GIT_HOST.match(text)
    if not host or re.search(r"[\x00-\x1f\x7f]", text):
        raise UsageError("A git source is git+URL[@REF], with an https, http, ssh, git or file URL, or user@host:path.")
    url, ref = (text, options["ref"] or None) if "ref" in options else _split_ref(host[0], text[host.end() :])
    return _repository(os.path.abspath(url) if os.path.isabs(url) else url, ref, options.get("subdirectory", ""))


def is_ref(text: str) -> bool:
    return not _BAD_REF.search(text)


def _repository(url: str, ref: str | None, subdirectory: str) -> Source:
    if ref is not None and not is_ref(ref):
        raise UsageError("The git source's @REF must be a branch, a tag or a commit.")
    names = [name for name in subdirectory.split("/") if name not in ("", ".")]
    if ".." in names or re.search(r"[\x00-\x1f\x7f]", subdirectory):
        raise UsageError("A subdirectory is a path inside the repository, with no '..' and no control character.")
    if names and names[-1].lower() == "skill.md":
        names.pop()
    return Source(kind="git", location=url, ref=ref, subdirectory="/".join(names) or None)


def _split_ref(host: str, path: str) -> tuple[str, str | None]:
    """The ref follows `.git@`, or else the first `@` inside a name. A path on this machine may have more of those."""
    signs = [found.end() - 1 for found in re.finditer(r"\.git/?@", path)][:1]
    signs = signs or [found.start() for found in re.finditer(r"(?<=[^/])@", path)]
    if not signs:
        return host + path, None
    at = signs[0]
    if not host or host.startswith("file:"):
        at = next((sign for sign in signs if os.path.isdir(path[:sign])), signs[-1])
    return host + path[:at], path[at + 1 :]


def _web_spelling(url: str) -> Spelling:
    kind = url_kind(url)
    if kind == "git":
        return _forge_spelling(url)
    if kind == "http":
        return Spelling(Source(kind="http", location=url), "site")
    return Spelling(_archive(url) if kind == "archive" else _site(url))


def _forge_spelling(text: str) -> Spelling:
    """The URL of a repository, or of one of its pages at GitHub or GitLab."""
    url = WEB_URL.match(text)
    assert url
    origin, host, path = url["origin"], url["host"].lower(), url["path"].rstrip("/")
    if host in ("github.com", "gitlab.com"):
        scheme, _, authority = origin.partition("://")
        origin = f"{scheme}://{''.join(authority.rpartition('@')[:2])}{host}"
        if path.count("/") < 2:
            raise UsageError(f"That URL names no repository. Expected https://{host}/OWNER/REPO.")
    origin = re.sub("^[^:]*", lambda scheme: scheme[0].lower(), origin)
    page = (_GITHUB_PAGE.fullmatch(path) if host.startswith("github.") else None) or _PAGE.fullmatch(path)
    if not page:
        options = _GIT_OPTIONS.search(text)
        return Spelling(git_source(origin + path + (options[0] if options else "")))
    repository, view = git_source(f"{origin}{page['repository']}#ref=").location, _VIEW.fullmatch(page["page"])
    if not view or (view["view"] == "blob" and not path.lower().endswith("/skill.md")):
        raise UsageError("That page is no source. Give the URL of the repository, of a folder in it, or of a SKILL.md.")
    names = view["rest"].split("/")
    if view["view"] not in ("tree", "blob"):
        return Spelling(_repository(repository, unquote(view["rest"]), ""))
    length = 3 if names[0] == "refs" else 1
    source = _repository(repository, unquote("/".join(names[:length])), unquote("/".join(names[length:])))
    is_settled = not source.subdirectory or re.fullmatch("HEAD|[0-9a-f]{40}|[0-9a-f]{64}", names[0])
    return Spelling(source, None if is_settled else "longer-ref")


def _path_spelling(text: str) -> Spelling | None:
    """Text that is neither a URL nor a folder."""
    path = os.path.expanduser(_split_pin(text)[0])
    if os.path.isfile(path) and path.lower().endswith(ARCHIVE_SUFFIXES):
        return Spelling(_archive(text))
    if os.path.exists(path):
        raise UsageError(f"{text!r} is a file; name the folder that holds it, or a .zip, .skill or .tar.gz archive.")
    if text.startswith(("github.com/", "gitlab.com/")):
        return _web_spelling(f"https://{text}")
    short = _SHORTHAND.fullmatch(text)
    # Some repositories are named `NAME.skill`.
    if path.lower().endswith(ARCHIVE_SUFFIXES) and not (short and text.endswith(".skill") and not short["rest"]):
        raise UsageError(f"There is no file {path!r}.")
    if not short:
        return None
    url, rest = f"https://github.com/{short['repository']}", short["rest"] or ""
    found = re.fullmatch(r"(?P<path>.*?)(?:(?<!/)@(?P<ref>.*))?", rest)
    assert found
    return Spelling(_repository(url, found["ref"], found["path"]), "mistyped-folder")


def _split_pin(text: str) -> tuple[str, str | None]:
    location, mark, digest = text.rpartition("#sha256=")
    return (location, digest) if mark and not digest.lower().endswith(ARCHIVE_SUFFIXES) else (text, None)


def _archive(text: str) -> Source:
    location, digest = _split_pin(text)
    if digest is not None and not re.fullmatch("[0-9a-fA-F]{64}", digest):
        raise UsageError("An archive's pin is #sha256= and 64 hexadecimal digits.")
    if not WEB_URL.match(location):  # A symlink such as `latest.zip` stays one, so that it can be pointed elsewhere.
        folder, name = os.path.split(os.path.expanduser(location))
        location = os.path.join(os.path.realpath(folder) if "\0" not in folder else folder, name)
    elif "#" in location:
        raise UsageError("The only fragment that an archive's URL can have is #sha256=HEX.")
    return Source(kind="archive", location=location, ref=digest and f"sha256:{digest.lower()}")


def _site(url: str) -> Source:
    url, mark, query = url.partition("#")[0].partition("?")
    if mark and not url.endswith(".json"):
        raise UsageError("A site's URL has no query. Give the URL of its index.json instead.")
    url = url.rstrip("/") if WEB_URL.match(url.rstrip("/")) else url
    if WELL_KNOWN.search(url) and not url.endswith(".json"):
        url += "/index.json"
    return Source(kind="site", location=url + mark + query)
