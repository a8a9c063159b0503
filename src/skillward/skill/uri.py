"""Skill URIs as text. Nothing here resolves one, on the network or on disk."""

import re
from urllib.parse import quote, unquote

from skillward.limits import LIMITS

SKILL_FILE = "SKILL.md"
SIGNATURE_FILE = "skill.oms.sig"
INDEX_URI = "skill://index.json"

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(/?)")
_PLAIN_PATH = re.compile(r"\w[\w.-]*(?:/\w[\w.-]*)*", re.ASCII)
_NEVER_IN_SEGMENT = re.compile(r"[\x00-\x1f\x7f-\x9f/\\\ud800-\udfff]")
_SKILL_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.+/SKILL\.md")
_DECODINGS = 3  # A careless server may decode again; a name that changes this often is no real file.


class UriError(ValueError):
    """A URI or path that could mean something outside its skill."""


def encode_path(path: str) -> str:
    return path if _PLAIN_PATH.fullmatch(path) else quote(path, safe="/")


def file_uri(root: str, path: str) -> str:
    return f"{root}/{encode_path(path)}"


def root_of(skill_uri: str) -> str:
    return skill_uri.removesuffix(f"/{SKILL_FILE}")


def check_path(path: str) -> str:
    """Return a decoded relative path, if it stays below its folder however often a server decodes it."""
    for segment in path.split("/"):
        for _ in range(_DECODINGS):
            if not segment.strip(". ") or _NEVER_IN_SEGMENT.search(segment):
                raise UriError("has an empty or dot segment, a backslash, an encoded slash or a control character")
            if segment == (segment := unquote(segment)):
                break
        else:
            raise UriError("is percent-encoded many times over")
    return path


def decode_path(spelled: str) -> str:
    """The relative path that a piece of a URI spells."""
    if _PLAIN_PATH.fullmatch(spelled):
        return spelled
    if "?" in spelled or "#" in spelled:
        raise UriError("has a query or a fragment")
    try:
        path = unquote(spelled, errors="strict")
    except UnicodeDecodeError:
        raise UriError("is not percent-encoded UTF-8") from None
    if path.count("/") != spelled.count("/"):
        raise UriError("has an encoded slash")
    return check_path(path)


def path_within(root: str, uri: str) -> str:
    """The decoded path of `uri` below the skill folder `root`."""
    if len(uri) > LIMITS.uri_chars:
        raise UriError(f"is over {LIMITS.uri_chars:,} characters")
    if not uri.startswith(root + "/"):
        raise UriError("is outside the skill's folder")
    return decode_path(uri[len(root) + 1 :])


def name_of(skill_uri: str) -> str:
    """The name that a skill's URI gives it, if it is the URI of a `SKILL.md`."""
    scheme = _SCHEME.match(skill_uri)
    if not scheme or not skill_uri.endswith(f"/{SKILL_FILE}"):
        raise UriError(f"is not of the form scheme://skill-path/{SKILL_FILE}")
    segments = path_within(scheme[0][:-1], skill_uri).split("/")
    if len(segments) < 2:
        raise UriError("has no skill path")
    return segments[-2]


def skill_path(skill_uri: str) -> str:
    """The part of a skill id after the label. Different valid URIs give different paths.

    It is the URI's own skill path under `skill://`, and has `~SCHEME/` in front under any other scheme.
    """
    root = root_of(skill_uri)
    scheme = _SCHEME.match(root)
    if not scheme:
        return root
    rest = root[scheme.end() :]
    if scheme[0] == "skill://" and not rest.startswith("~"):
        return rest
    return f"~{scheme[1]}{'~' if scheme[2] else ''}/{rest}"


def id_path(uri: str) -> str:
    """`skill_path` for any text. No skill path starts with `~/`, so a malformed URI cannot take another skill's id."""
    return skill_path(uri) if _SKILL_URI.fullmatch(uri) else f"~/{uri}"
