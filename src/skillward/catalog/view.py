"""An unchanging snapshot of the skills that one audience may have, with the look-ups that serving needs."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from skillward.skill.entry import Entry, File, digest_json
from skillward.skill.paths import file_at
from skillward.skill.uri import SKILL_FILE, UriError, path_within

T = TypeVar("T")

_REMEMBERED_URIS = 2048  # The files in demand at one time, in under 1 MB with URIs of ordinary length.


class Offer(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One skill as it is served."""

    id: str
    entry: Entry
    """With the URIs that clients see."""
    fingerprint: str
    server: str | None = None
    """The label of the server that it came from, under `gateway`."""
    approval: str = ""
    """Differs for each approval, so that a handle dies with the one it was issued under."""
    native: bool = True
    """False where the exact bytes ask for something ungranted: only the tools offer such a skill."""
    listed: bool = True
    installable: bool = True
    """False for an MCP server's skill, which the Skills extension keeps out of agents' folders."""
    aliases: tuple[str, ...] = ()
    """Its other ids, where symlinks lead to its folder."""
    paths: tuple[str, ...] = ()
    """What else people know it by, without a label: its folders as they are spelled, and its place in a plugin.

    Only deny rules match these.
    """
    holds: tuple[tuple[str, str], ...] = ()
    """The skill path and the folder of each skill that a symlink brings into this one."""
    root: str = ""
    """The folder that those paths start from, on disk or in a repository."""
    names: tuple[str, ...] = ()
    """What else a model may ask for it by. No approval covers these, so they are matched and never shown."""
    tool_servers: tuple[str, ...] = ()
    """The labels of the other servers whose tools are bound to it."""
    manual: bool = False
    """Whether its author lets only a person start it."""


class Located(NamedTuple):
    offer: Offer
    path: str
    file: File | None
    """None in a dynamic skill."""


class View:
    def __init__(self, offers: Iterable[Offer]) -> None:
        self.offers = sorted(offers, key=lambda offer: offer.entry.uri)
        self.by_id = {offer.id: offer for offer in self.offers}
        self.by_uri = {offer.entry.uri: offer for offer in self.offers if offer.native}
        self.listed = [offer for offer in self.offers if offer.native and offer.listed]
        self._derived: dict[Callable[[View], Any], Any] = {}
        self._located: dict[str, Located] = {}

    @cached_property
    def generation(self) -> str:
        """Changes with the content, and is the same on every replica that has the same content."""
        return digest_json([(o.id, o.fingerprint, o.approval, o.native, o.listed) for o in self.offers])[-16:]

    @cached_property
    def for_models(self) -> list[Offer]:
        """Those that a model may hear of."""
        return [offer for offer in self.offers if offer.listed and not offer.manual]

    def named(self, reference: str) -> Offer | None:
        """By its id, its URI or an alias."""
        return self.by_id.get(reference) or self.by_uri.get(reference) or self._by_alias.get(reference)

    @cached_property
    def _by_alias(self) -> dict[str, Offer]:
        return {alias: offer for offer in self.offers for alias in offer.aliases}

    def derived(self, build: Callable[["View"], T]) -> T:
        """`build(self)`, computed once for each `build`."""
        if build not in self._derived:
            self._derived[build] = build(self)
        return cast(T, self._derived[build])

    def enclosing(self, uri: str) -> Iterator[Offer]:
        """The native skills whose folder holds `uri`, innermost first."""
        end = len(uri)
        while (end := uri.rfind("/", 0, end)) > 0:
            if offer := self.by_uri.get(f"{uri[:end]}/{SKILL_FILE}"):
                yield offer

    def locate(self, uri: str) -> Located | None:
        """The innermost native skill with a file at `uri`, however its path is percent-encoded or composed."""
        found = self._located.get(uri)
        if found is None and (found := self._search(uri)):
            if len(self._located) >= _REMEMBERED_URIS:
                self._located.clear()
            self._located[uri] = found
        return found

    def _search(self, uri: str) -> Located | None:
        for offer in self.enclosing(uri):
            entry = offer.entry
            try:
                path = path_within(entry.root, uri)
            except UriError:
                return None
            for file in entry.files:
                if file.uri == uri:
                    return Located(offer, path, file)
            if entry.dynamic:
                return Located(offer, path, None)
            if found := file_at(entry.by_path(), path):
                return Located(offer, *found)
        return None

    def below(self, folder: str) -> list[Offer]:
        """The native skills at or under the folder URI `folder`."""
        start, end = (bisect_left(self.offers, folder + mark, key=lambda offer: offer.entry.uri) for mark in "/0")
        return [offer for offer in self.offers[start:end] if offer.native]
