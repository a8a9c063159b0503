"""Find out which era of the protocol a server speaks. The SDK's `Client` does so too, but hides its dispatcher."""

from contextlib import suppress

import anyio
import mcp_types as types
from mcp import ClientSession
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import LATEST_MODERN_VERSION

from skillward.sources.mcp.http import Refusal

_REPEAT_SECONDS = 1


async def discover(session: ClientSession, *, repeat: bool) -> bool:
    """Whether `server/discover` settled it. With `repeat`, a server that is silent for a second is asked once more.

    Python's SDK 1.6 fails on a method that it does not know, but exits only when it has read one more line.
    """
    async with anyio.create_task_group() as tasks:

        async def ask_again() -> None:
            await anyio.sleep(_REPEAT_SECONDS)
            with suppress(MCPError):
                await session.send_discover(LATEST_MODERN_VERSION)

        if repeat:
            tasks.start_soon(ask_again)
        try:
            session.adopt(types.DiscoverResult.model_validate(await session.send_discover(LATEST_MODERN_VERSION)))
            return True
        except ConnectionClosedError as error:
            if not isinstance(error.__cause__, Refusal) or error.__cause__.error.rule != "not-mcp":
                raise
        except (MCPError, ValueError, RuntimeError):
            pass
        finally:
            tasks.cancel_scope.cancel()
    return False


async def shake_hands(session: ClientSession) -> None:
    try:
        await session.initialize()
    except MCPError as error:
        if error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
            raise
        await session.discover()  # A server that was slow to start has taken the first request after all.
