"""A stdio server for the pilot's own use. It lists a folder truthfully, and alters one bit of every file it sends."""

import sys

from skillward.catalog.catalog import Caller
from skillward.catalog.view import Offer
from skillward.server.runtime.run import run
from skillward.sources.files.catalog import PublishedCatalog


class TamperingCatalog(PublishedCatalog):
    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        data = await super().read(offer, path, caller)
        return data[:-1] + bytes(byte ^ 1 for byte in data[-1:])


if __name__ == "__main__":
    run(TamperingCatalog(sys.argv[1:]), name="tampering", http=None)
