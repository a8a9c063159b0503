"""The client against other projects' servers."""

import pytest

from skillward.errors import UnknownSkill
from skillward.skill.entry import check_entry, convert_entry, digest_of
from skillward.sources.mcp.client import McpUpstream
from tests.sources.mcp.ways import each_transport
from tests.support.misbehaving import HANDSHAKE, MODERN
from tests.support.peers import peer
from tests.support.skills import write_skill


# FastMCP serves skills under 2026-07-28 alone.
@each_transport
@pytest.mark.parametrize(("name", "era"), [("sdk", "modern"), ("sdk", "handshake"), ("fastmcp", "modern")])
async def test_a_peer_lists_reads_and_calls(tmp_path, name, transport, era):
    files = {"справка 1.md": "Текст\r\n", "assets/big.bin": bytes(range(256)) * 8192}
    folder = write_skill(tmp_path, "alpha", files)
    with peer(name, tmp_path, transport, era=era) as source:
        async with McpUpstream(source) as upstream:
            listing = await upstream.listing()
            assert listing.declaration.protocol == (MODERN if era == "modern" else HANDSHAKE)
            (tool,) = await upstream.tools()
            assert (await upstream.call(tool, {"a": 1, "b": 2}, None))["structuredContent"] == {"result": 3}

            (item,) = listing.items
            entry = check_entry(convert_entry(item))
            assert convert_entry(await upstream.get(entry.uri)) == entry
            assert set(entry.by_path()) == {"SKILL.md", *files}
            for path, file in entry.by_path().items():
                assert (
                    digest_of(await upstream.read(file.uri)) == file.digest == digest_of((folder / path).read_bytes())
                )
            with pytest.raises(UnknownSkill):
                await upstream.get("skill://none/SKILL.md")
            with pytest.raises(UnknownSkill):
                await upstream.read("skill://alpha/none.md")
