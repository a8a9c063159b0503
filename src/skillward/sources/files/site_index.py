"""Find and read a site's index of skills, in discovery 0.2.0 or 0.1.0. Everything blocks."""

import io
from typing import Any, NamedTuple

import msgspec

from skillward.limits import Limits
from skillward.skill.entry import digest_of
from skillward.skill.index import SCHEMA
from skillward.sources.files.download import Downloader, DownloadFailed, DownloadRefused

_PLACES = ("/.well-known/agent-skills/index.json", "/.well-known/skills/index.json")


class Index(NamedTuple):
    url: str
    """After redirects, since the items' URLs resolve against it."""
    items: list[Any]
    """As the site sent them, so that a malformed one costs no other."""
    schema: str | None
    """None for 0.1.0."""
    digest: str
    """Of the fields above."""

    @property
    def is_supported(self) -> bool:
        return self.schema in (None, SCHEMA)


class _Document(msgspec.Struct):
    skills: list[Any]
    schema: str | None = msgspec.field(default=None, name="$schema")


def read_index(site: str, downloader: Downloader, limits: Limits) -> Index:
    """`site` is the index itself, or the URL that has `/.well-known/` under it. Raises `DownloadFailed`."""
    is_index = site.partition("?")[0].endswith(".json")
    causes = []
    for url in [site] if is_index else [site + place for place in _PLACES]:
        body = io.BytesIO()
        try:
            found, _ = downloader.get(url, body, limits.site_index_bytes)
            document = msgspec.json.decode(body.getvalue(), type=_Document)
            return Index(found, document.skills, document.schema, digest_of(msgspec.json.encode((found, document))))
        except DownloadRefused as cause:
            raise DownloadFailed(f"its index is refused: {cause}") from None
        except DownloadFailed as cause:
            # Trouble with the newer index must not pass the older one off as what the site offers.
            if cause.status not in (403, 404, 410):
                raise
            causes.append(str(cause))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as cause:
            if body.getvalue().lstrip().startswith(b"{"):  # Many sites answer any path with a page.
                raise DownloadFailed(f"its index is malformed ({cause})") from None
            causes.append("the answer is not a JSON object")
    raise DownloadFailed(f"it has no index of skills{'' if is_index else f' at {_PLACES[0]}'} ({causes[0]})")
