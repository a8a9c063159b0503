"""The tag under which a server's content enters a model's context, and how to find it again in a conversation."""

import hashlib
import re
from collections.abc import Iterator
from html import escape, unescape
from typing import NamedTuple

_LOOKALIKE = re.compile(r"<(?=\s{0,8}/?\s{0,8}untrusted)", re.IGNORECASE)
# Text in Latin letters and everyday punctuation, without `<` or anything that looks like one, can show no tag at all.
_PLAIN = re.compile("[\t\n\r -;=-~\xa0-\xaa\xac\xae-\u017f\u2013\u2014\u2018\u2019\u201c\u201d\u2022\u2026\u20ac]*")
_SUFFIX_DIGITS = 10
_VERSION_DIGITS = 24  # An author who writes both versions would need 2**48 tries to give them the same start.
_OPENING = re.compile(
    r"<untrusted(?:-(?P<suffix>[0-9a-f]{1,64}))? (?P<skill>(?P<server>[a-z0-9-]{1,64}):[^\s<>]+)"
    r"(?: v=(?P<version>[0-9a-f]{24,64}))?>"
    # Conversations outlive an upgrade, and a skill that 0.1.0 put into one must keep restricting it.
    r'|<untrusted-skill-(?P<old>[0-9a-f]{16}) server="(?P<old_server>[a-z0-9-]{1,64})" skill="(?P<old_skill>[^"<>]+)">'
)


class Origin(NamedTuple):
    """One piece of a skill's text in a conversation."""

    server: str
    skill: str
    digest: str
    """Tells the text from any other. If the text was cut short, it equals no whole text's."""
    version: str
    """The start of a fingerprint, if the tag gives one."""

    @property
    def tag(self) -> str:
        """An opening tag that stands for the text without holding it. `origins` reads it back."""
        return f"<untrusted{'-' if self.digest else ''}{self.digest} {_spelled(self.skill)}{_versioned(self.version)}>"


def tagged(text: str, *, server: str = "", skill: str = "", fingerprint: str = "") -> str:
    """`text` between tags that it can neither close nor imitate. Without a `skill`, its lines name their own origins.

    Lookalikes inside are escaped. Where the text could show a tag in some other way, the tag's name also ends in a
    hash of the text, which the text cannot contain.
    """
    body = escaped(text).removesuffix("\n")
    name = "untrusted" if _PLAIN.fullmatch(text) else f"untrusted-{_digest(body)[:_SUFFIX_DIGITS]}"
    origin = skill if not skill or skill.startswith(f"{server}:") else f"{server}:{skill}"
    version = _versioned(fingerprint[: len("sha256:") + _VERSION_DIGITS])
    return f"<{name}{' ' if origin else ''}{_spelled(origin)}{version}>\n{body}\n</{name}>"


def escaped(text: str) -> str:
    return _LOOKALIKE.sub("&lt;", text)


def text_digest(text: str) -> str:
    """The `digest` of the origin that is found for `text` once it is tagged."""
    return _digest(escaped(text).removesuffix("\n"))


def origins(text: str) -> Iterator[Origin]:
    """The skills' texts in a message. A list of skills holds descriptions only, and is not among them."""
    for found in _OPENING.finditer(text) if "<untrusted" in text else ():
        if found["old"]:
            origin = Origin(found["old_server"], unescape(found["old_skill"]), found["old"], "")
        else:
            following = _LOOKALIKE.search(text, found.end())
            is_whole = following and text.startswith("</", following.start())
            digest = _digest(text[found.end() + 1 : following.start() - 1]) if following and is_whole else None
            version = f"sha256:{found['version']}" if found["version"] else ""
            origin = Origin(found["server"], unescape(found["skill"]), digest or found["suffix"] or "", version)
        if origin.skill not in ("*", f"{origin.server}:*"):
            yield origin


def _digest(body: str) -> str:
    return hashlib.sha256(body.encode(errors="replace")).hexdigest()[:32]


def _spelled(origin: str) -> str:
    return re.sub(r"\s", lambda space: f"&#{ord(space[0])};", escape(origin))


def _versioned(fingerprint: str) -> str:
    return f" v={fingerprint.removeprefix('sha256:')}" if fingerprint else ""
