"""The folders of a view: those that group skills, each skill's own, and those inside it."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from skillward.catalog.catalog import Caller, Catalog
from skillward.catalog.view import Offer, View
from skillward.skill.media import media_type
from skillward.skill.uri import SKILL_FILE, UriError, file_uri, path_within

Resource = dict[str, Any]


def skill_resource(offer: Offer) -> Resource:
    entry = offer.entry
    return {"uri": entry.uri, "name": entry.name, "description": entry.description, "mimeType": "text/markdown"}


async def children(catalog: Catalog, view: View, folder: str, caller: Caller) -> list[Resource]:
    """What is directly in `folder`, sorted by URI. Empty if there is no such folder."""
    if "://" not in folder or folder.endswith("/"):
        return []
    known = view.derived(_known_folders)
    if folder in known:
        return known[folder]
    # An unlisted skill is found by its URI alone, so the folders above it do not give it away.
    found = [_child(view, folder, offer.entry.uri[len(folder) + 1 :]) for offer in view.below(folder) if offer.listed]
    owners = list(view.enclosing(f"{folder}/"))
    for offer in owners:
        entry = offer.entry
        uris = [file.uri for file in entry.files]
        if entry.dynamic:
            uris = [file_uri(entry.root, path) for path in (SKILL_FILE, *(await catalog.load(offer, caller)).files)]
        found += (_child(view, folder, rest) for rest in _inside(entry.root, folder, uris))
    listing = [child for _, child in sorted({child["uri"]: child for child in found}.items())]
    if listing and not owners:  # Only a folder of skills can run to many pages.
        known[folder] = listing
    return listing


def _known_folders(_: View) -> dict[str, list[Resource]]:
    return {}


def _inside(root: str, folder: str, uris: list[str]) -> Iterator[str]:
    """The rest of each URI that lies below `folder`, however the two are percent-encoded."""
    try:
        prefix = "" if folder == root else path_within(root, folder) + "/"
    except UriError:
        return
    depth = folder.count("/") + 1
    yield from (uri.split("/", depth)[-1] for uri in uris if path_within(root, uri).startswith(prefix))


def _child(view: View, folder: str, rest: str) -> Resource:
    segment, deeper, _ = rest.partition("/")
    uri = f"{folder}/{segment}"
    if offer := view.by_uri.get(uri):
        return skill_resource(offer)
    kind = "inode/directory" if deeper else media_type(segment)
    return {"uri": uri, "name": unquote(segment)} | ({"mimeType": kind} if kind else {})
