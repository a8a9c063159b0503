import math

import anyio
import pytest
from mcp import Client
from mcp.shared.subscriptions import PromptsListChanged, ResourcesListChanged, ResourceUpdated

from skillward.catalog.catalog import Caller
from skillward.server.changes import follow
from skillward.server.sdk import SkillServer
from tests.support.endpoints import http_url

GUIDE = "skill://docs/s/guide.md"
OTHER = "skill://docs/s/other.md"


async def test_a_listener_hears_of_the_list_and_of_its_files_that_changed(catalog):
    catalog.put("docs:s", {"guide.md": "1", "other.md": "1"})
    async with (
        http_url(catalog) as url,
        Client(url) as client,
        client.listen(resources_list_changed=True, resource_subscriptions=[OTHER, GUIDE]) as events,
    ):
        catalog.put("docs:s", {"guide.md": "2", "other.md": "1"})
        assert [await anext(events), await anext(events)] == [ResourcesListChanged(), ResourceUpdated(GUIDE)]


async def test_a_listener_gets_only_the_kind_that_it_asked_for(catalog):
    async with http_url(catalog) as url, Client(url) as client, client.listen(resource_subscriptions=[GUIDE]) as events:
        catalog.put("docs:s", {"guide.md": "new"})
        assert await anext(events) == ResourceUpdated(GUIDE)


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_a_handshake_client_is_notified_until_it_leaves(catalog):
    send, received = anyio.create_memory_object_stream(math.inf)
    server = SkillServer(catalog, name="test")
    with send, received:
        async with Client(server, mode="legacy", message_handler=send.send) as client:
            await client.subscribe_resource(GUIDE)
            catalog.put("docs:s", {"guide.md": "new"})
            assert (await received.receive()).method == "notifications/resources/list_changed"
            assert (await received.receive()).params.uri == GUIDE
    assert server._subscribed == {}


async def test_a_caller_hears_nothing_of_skills_that_it_may_not_have(catalog):
    catalog.hidden_from["guest"] = {"docs:s"}
    events = []

    async def send(event):
        events.append(event)

    async with anyio.create_task_group() as group:
        group.start_soon(follow, catalog, Caller("guest"), [GUIDE], send)
        for id, expected in [("docs:s", []), ("docs:open", [ResourcesListChanged(), PromptsListChanged()])]:
            await anyio.wait_all_tasks_blocked()
            catalog.put(id, {"guide.md": "new"})
            await anyio.wait_all_tasks_blocked()
            assert events == expected
        group.cancel_scope.cancel()
