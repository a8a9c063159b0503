"""`skill://index.json` for a view. Its clients know a skill by name alone, so every name in it is unique and legal."""

import hashlib
import re
from collections import Counter

from skillward.catalog.view import Offer, View
from skillward.skill.index import IndexItem, encode_index
from skillward.skill.rules import NAME_CHARS, is_name


def _by_label(offer: Offer) -> str:
    return f"{offer.server}-{offer.entry.name}" if offer.server else ""


def _by_path(offer: Offer) -> str:
    return "-".join(re.findall("[a-z0-9]+", offer.id.lower()))


def _by_digest(offer: Offer) -> str:
    return f"{offer.entry.name[: NAME_CHARS - 17].rstrip('-')}-{hashlib.sha256(offer.id.encode()).hexdigest()[:16]}"


def index_of(view: View) -> bytes:
    names: dict[str, str] = {}
    waiting = view.listed
    # A round settles the candidates that nobody else has or wants, so a qualified name never takes a real one.
    for candidate in (lambda offer: offer.entry.name, _by_label, _by_path):
        wanted = {offer.id: candidate(offer) for offer in waiting}
        counts = Counter([*wanted.values(), *names.values()])
        names |= {id: name for id, name in wanted.items() if counts[name] == 1 and is_name(name)}
        waiting = [offer for offer in waiting if offer.id not in names]
    items = [
        IndexItem(names.get(offer.id) or _by_digest(offer), "skill-md", offer.entry.description, offer.entry.uri)
        for offer in view.listed
    ]
    return encode_index(items)
