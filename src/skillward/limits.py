"""Every limit, with its unit and the reason for its value."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    # One skill
    skill_files: int = 512  # Set by the Skills extension.
    skill_bytes: int = 16 * MIB  # Set by the Skills extension.
    frontmatter_chars: int = 64 * KIB  # What the official SDKs accept.
    frontmatter_depth: int = 32  # What the official SDKs accept.
    uri_chars: int = 4096  # The longest path that Linux opens.

    # Publishing
    folder_depth: int = 64  # Real repositories reach 6.
    body_cache_bytes: int = 32 * MIB  # Holds the largest skill twice.
    git_seconds: float = 300  # A shallow fetch of a large repository on a slow line.

    # What a server can make us do
    reply_bytes: int = 100 * MIB  # A 16 MiB text file at JSON's worst, six bytes a character.
    reply_depth: int = 64  # Frontmatter or a tool schema, and the envelope around it.
    listing_pages: int = 10_000  # 100,000 skills at ten a page.
    listing_entries: int = 200_000  # Twice the largest catalog measured.
    listing_bytes: int = 512 * MIB  # That many entries of a few files each.
    server_tools: int = 5_000  # Large servers have a few hundred.
    connect_seconds: float = 20  # A stdio server may have to install itself first.
    request_seconds: float = 30
    listing_seconds: float = 120
    tool_call_seconds: float = 300
    fresh_min_seconds: float = 1  # A server's `ttlMs: 0` must not turn each load into a request.
    fresh_max_seconds: float = 60  # Nor may a long hint hide a change.

    # What a client can make us do
    request_bytes: int = 4 * MIB  # Tool arguments are the only large part of a request.
    requests_per_second: float = 2_000  # For each signed-in caller; a busy agent makes a few.
    query_chars: int = 2_000  # A model may paste the user's whole request.
    search_results: int = 50
    part_chars: int = 40_000  # About 10,000 tokens, below what clients cut a tool result to.
    instructions_chars: int = 4_000  # Together with the tool definitions.
    handle_seconds: int = 12 * 3600  # A working day of one agent.

    # Documents that people hand us
    document_bytes: int = 256 * MIB  # A saved listing or lockfile of 100,000 skills.
    diff_lines: int = 20_000  # Above this a line diff takes too long, and the whole file is shown.


LIMITS = Limits()
