"""Every limit that input can meet, with its unit and the reason for its value. `docs/limits.md` has the same table."""

from dataclasses import dataclass, fields

from skillward.errors import UsageError

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The limits of one process, or of one `Host`."""

    # One skill
    skill_files: int = 512  # Set by the Skills extension.
    skill_bytes: int = 16 * MIB  # Set by the Skills extension.
    frontmatter_chars: int = 64 * KIB  # What the official SDKs accept.
    frontmatter_depth: int = 32  # What the official SDKs accept.
    uri_chars: int = 4096  # The longest path that Linux opens.

    # Publishing
    folder_depth: int = 64  # Real repositories reach 6.
    link_hops: int = 40  # Symlinks on the way to one file of a repository or an archive. Linux follows as many.
    linked_entries: int = 1_000_000  # Files and folders reached through symlinks, a few of which unfold into billions.
    repository_bytes: int = 4096 * MIB  # The files at one git ref; 100,000 skills take about 1 GiB.
    repository_paths_bytes: int = 256 * MIB  # Two million paths. A tiny repository can unfold into billions.
    kept_repository_bytes: int = 1024 * MIB  # A repository's last fetch, in the home. A larger one is not kept.
    kept_packs: int = 32  # Each fetch adds one or two to those kept. Then one starts afresh, and old objects go.
    git_seconds: float = 300  # A shallow fetch of a large repository on a slow line.
    body_cache_bytes: int = 32 * MIB  # File contents in memory: the largest skill twice. Others are read again.
    encoded_cache_bytes: int = 8 * MIB  # Hundreds of files ready as JSON, and as much for loads under their tags.
    follow_seconds: float = 15  # Between two looks of `serve` at a branch, an archive or a site.
    marketplace_bytes: int = 4 * MIB  # Thousands of plugins. A larger `marketplace.json` is ignored.

    # Watching
    idle_seconds: float = 300  # Between two looks at a repository, archive or site while no request needs it.
    swept_files_per_second: int = 400  # Looked at for edits that give no event: a fifth of a percent of a core.
    swept_files_per_request: int = 2_500  # About 10 ms. A larger tree is swept only in the background.
    prompt_changes: int = 10  # In a row, of one file. The pause before the next is noticed then doubles each time.
    restless_seconds: float = 3600  # The longest such pause, which a log reaches. A request still sees the change.
    still_seconds: float = 60  # Without a change for this long, a file's last one is noticed and its pauses end.

    # Archives and sites
    archive_bytes: int = 256 * MIB  # As downloaded: sixteen skills of the largest size, uncompressed.
    unpacked_bytes: int = 1024 * MIB  # One archive's files, or one site's; 100,000 skills take about this much.
    archive_entries: int = 100_000  # Files and folders; a few seconds to read.
    archive_directory_bytes: int = (
        32 * MIB
    )  # All paths, links and headers of an archive or a site, which stay in memory.
    tar_header_bytes: int = 64 * KIB  # One extended header: two of the longest paths, and a file's attributes.
    archive_ratio: int = 100  # Unpacked to packed size, once past 32 MiB. Text reaches about ten.
    site_index_bytes: int = 16 * MIB  # The most skills, each with the longest description.
    site_skills: int = 10_000  # Each is a download.
    site_archive_bytes: int = (
        32 * MIB
    )  # One skill's archive at a site, with its headers and litter, packed or unpacked.
    site_archive_entries: int = 2048  # Its files and folders: four times the files of the largest skill.
    download_seconds: float = 300  # One archive, or all of one site, on a slow line.
    redirects: int = 5  # For one download. A release on a forge takes one or two.
    probe_seconds: float = 3  # To tell a site from an MCP server, which may be down.

    # What a server can make us do
    reply_bytes: int = 100 * MIB  # A 16 MiB text file at JSON's worst, six bytes a character.
    reply_depth: int = 64  # Frontmatter or a tool schema, and the envelope around it.
    listing_pages: int = 10_000  # 100,000 skills at ten a page.
    listing_entries: int = 200_000  # Twice the largest catalog measured.
    listing_bytes: int = 512 * MIB  # That many entries of a few files each.
    server_tools: int = 5_000  # Large servers have a few hundred.
    connect_seconds: float = 20  # A stdio server may have to install itself first.
    request_seconds: float = 30  # The largest file at 1 MB a second.
    listing_seconds: float = 120  # All the pages of one listing.
    tool_call_seconds: float = 300  # A tool may do real work.
    input_rounds: int = 10  # Repeats of a request that the server answers with only its state, as in the official SDKs.
    retry_after_seconds: float = 3600  # A longer `Retry-After` counts as this. Most quotas are renewed every hour.
    recorded_changes: int = 20  # A day's audit records of one kind about one skill or tool. A log changes each second.
    fresh_min_seconds: float = 1  # A shorter cache hint counts as this, or each load would be a request.
    fresh_max_seconds: float = 60  # A longer cache hint counts as this, so that it cannot hide a change.

    # A team
    team_seconds: float = 5  # For a team's gateway to connect and say what is new, while an agent waits to start.
    caller_machines: int = 1_000  # Remembered for one caller. A token of CI gains one with each container.
    policy_reviewers: int = (
        10  # The most that a policy can ask for. More is likelier a slip that would stop all approvals.
    )
    alert_skills: int = 20  # Named in one message, which people have to read. The rest are counted.
    alert_attempts: int = 100  # With growing pauses, about eight hours.
    policy_bytes: int = 1 * MIB  # Thousands of patterns.

    # What a client can make us do
    request_bytes: int = 4 * MIB  # Tool arguments are the only large part of a request.
    requests_per_second: float = 2_000  # For each signed-in caller and process; a busy agent makes a few.
    subscribed_uris: int = 1024  # For one connection: two skills of the largest size.
    query_chars: int = 2_000  # A model may paste the user's whole request.
    search_results: int = 50  # More would only fill a model's context.
    handle_seconds: int = 12 * 3600  # A working day of one agent.
    shutdown_seconds: int = 5  # For requests in flight, within the ten that process supervisors allow.

    # What a model gets
    part_bytes: int = 32_000  # Longer text comes in parts. Clients cut a whole result at about 40,000 bytes.
    file_list_bytes: int = 1_500  # About 50 paths. In a longer list, the fullest folders are one line each.
    instructions_chars: int = 4_000  # With the tool definitions. A larger catalog is listed in less detail.
    server_instructions_bytes: int = 2_000  # An MCP server's part of that. Claude Code cuts it at 2 KB.
    image_bytes: int = 3 * MIB  # What model providers accept as one picture.
    searched_body_chars: int = 64 * KIB  # The rest is not indexed. Three times what the format recommends.
    preloaded_skills: int = 5  # In one conversation. Each is paid for in every request, whether or not it is used.
    preload_messages: int = 50  # The user's latest unsearched ones, which preloading searches in one run.
    run_tools: int = 128  # In one agent run. OpenAI refuses a request with more.
    explained_chars: int = 24_000  # Of a change, for `show --explain`: what a small local model can take.
    model_seconds: float = 300  # A local model on a CPU may take minutes.
    model_answer_bytes: int = 4 * MIB  # Several times the longest answer that a model can write.

    # What people hand us
    document_bytes: int = 256 * MIB  # A saved listing or lockfile of 100,000 skills.
    document_values: int = 6_000_000  # In such JSON, counted by commas and opening brackets. A skill has about 40.
    source_chars: int = 8192  # A source's address. Web servers take no longer URL.
    rules_bytes: int = 4 * MIB  # Access rules that name 100,000 callers. Also for `skillward.toml`.
    toml_key_parts: int = 16  # In one dotted key of a policy, access rules or `skillward.toml`, which need three.
    mcp_json_bytes: int = 64 * MIB  # Claude Code keeps each project's history in the same file as its servers.
    mcp_json5_bytes: int = 256 * KIB  # Such a file with comments, which is slow to parse. About a thousand servers.
    card_bytes: int = 1 * MIB  # An Agent Card has a few kilobytes, and a prompt of this size fills any context.
    reason_chars: int = 2_000  # A reason is a sentence or two, and stays in the audit for good.

    # Checking
    report_lines: int = 400  # Of `check` as text, without `--all`: what a person still scrolls through.

    # Reviewing
    diff_lines: int = 20_000  # A longer changed stretch is shown whole, old and then new.
    notes_of_a_kind: int = 10  # In one file, at one level. The rest are counted, since they would bury other notes.
    file_findings: int = 2_000  # Places to note in one file. Past that, a high note says that the rest is unexamined.
    console_lines: int = 500_000  # Of one file: 16 MiB of prose. `show` prints any number.
    rendered_bytes: int = 256 * KIB  # About a second of Markdown. A longer file is shown as source.
    console_patience_seconds: float = 1  # For a source's answer, before a skill's page shows what is held.
    console_selection: int = 500  # Skills in one decision: ten pages of the queue.
    form_fields: int = 12_000  # Two for each tool of the largest server.
    workbench_bytes: int = 32 * MIB  # More than a browser's text area bears. `check` takes larger files.
    console_session_seconds: int = 12 * 3600  # A working day.
    console_sessions: int = 20  # For one person, whose oldest then ends.

    # Signatures and outside scanners
    signature_bytes: int = 4 * MIB  # The most files that a skill can have, each with the longest path.
    signature_certificates: int = 8  # In one signature. Real chains have three.
    roots_bytes: int = 1 * MIB  # One file of trusted roots. A browser's whole list takes a quarter of this.
    scanner_seconds: float = 300  # For one skill, by default. A scanner that asks a model takes a minute or two.
    scanner_output_bytes: int = 16 * MIB  # Stdout and stderr together. Some logs describe thousands of rules.
    scanner_results: int = 20_000  # In one log: forty for each file of the largest skill.
    scanner_notes: int = 200  # From one scan, high ones first. The rest are counted.
    scanner_message_chars: int = 500  # A paragraph.

    # The database
    database_lock_seconds: float = 60  # Another process may be recording a listing of 100,000 skills.
    database_silence_seconds: float = 5  # A replica must notice soon that its database is gone.


LIMITS = Limits()

# The limits that one `Host` can have values of its own for. The others belong to a front, or to every process alike.
_ONLY_LOWER = ("skill_files", "skill_bytes")
_OF_A_HOST = (
    *_ONLY_LOWER,
    *("repository_bytes", "repository_paths_bytes", "git_seconds", "body_cache_bytes"),
    *("kept_repository_bytes", "kept_packs"),
    *("archive_bytes", "unpacked_bytes", "archive_entries", "archive_ratio", "site_index_bytes", "site_skills"),
    *("archive_directory_bytes", "tar_header_bytes", "site_archive_bytes", "site_archive_entries"),
    *("download_seconds", "redirects", "probe_seconds"),
    *("reply_bytes", "reply_depth", "listing_pages", "listing_entries", "listing_bytes", "server_tools"),
    *("connect_seconds", "request_seconds", "listing_seconds", "tool_call_seconds"),
    *("input_rounds", "retry_after_seconds"),
    *("fresh_min_seconds", "fresh_max_seconds", "part_bytes", "instructions_chars", "image_bytes", "run_tools"),
    *("reason_chars", "idle_seconds", "team_seconds"),
)


def check_host_limits(limits: Limits) -> None:
    """Refuse a value that a host would not apply."""
    for field in fields(Limits):
        name, value, default = field.name, getattr(limits, field.name), field.default
        if value == default:
            continue
        if name not in _OF_A_HOST:
            raise UsageError(f"A Host cannot apply the limit {name}. It takes {', '.join(_OF_A_HOST)}.")
        kinds, may_be_zero = (int, float) if field.type is float else (int,), name.startswith("fresh_")
        if type(value) not in kinds or not (value > 0 or (may_be_zero and value == 0)):
            raise UsageError(f"The limit {name} must be a positive {kinds[-1].__name__}; found {value!r:.40}.")
        if name in _ONLY_LOWER and value > getattr(LIMITS, name):
            raise UsageError(f"The Skills extension sets {name} at {default:,}, so it can only be lowered.")
