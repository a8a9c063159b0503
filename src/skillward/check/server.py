"""Check a live server: both discovery forms, every file against its entry, and the tools. No tool is called.

A fault in one reply is a finding and costs no other check. A server that cannot be reached raises.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skillward.check import contracts, discovery, jsontext
from skillward.check.clients import skill_findings
from skillward.check.compare import compare
from skillward.check.content import file_findings
from skillward.check.folder import Checked, Progress, check_folder
from skillward.check.mentions import Mentions
from skillward.check.paths import SkillPaths
from skillward.check.rules import finding
from skillward.check.samples import Say, arguments_in, check_answer, check_sample, pick_tool, quietly
from skillward.check.settings import Settings
from skillward.check.sides import Offering
from skillward.check.signatures import signature_finding, unchecked, unsigned
from skillward.check.surroundings import ListingSurroundings
from skillward.errors import ServerFault, ServerUnreachable, SkillwardError, UnknownSkill, VerificationFailed
from skillward.skill import frontmatter, rules
from skillward.skill.entry import Entry, File
from skillward.skill.findings import Finding
from skillward.skill.index import IndexItem
from skillward.skill.uri import INDEX_URI, SIGNATURE_FILE, SKILL_FILE, UriError, name_of, path_within
from skillward.source import Source
from skillward.sources.files.lfs import is_lfs_pointer
from skillward.sources.files.private import holds_private_key, is_secret_name
from skillward.sources.upstream import ErrorReply
from skillward.trust.tools import well_defined
from skillward.trust.verify import verify

if TYPE_CHECKING:
    from skillward.sources.mcp.client import McpUpstream

_SAMPLED = 20  # One handler answers for all skills, so more of `skills/get` and directory reads add only time.
_WORKERS = 16  # As many requests as the client sends at once.
_NO_SUCH_SKILL = "skill://skillward-check/no-such-skill/SKILL.md"
_FIRST_WITH_HINTS = "2026-07-28"


async def check_source(source: Source, *, credentials: Path | None = None) -> list[Finding]:
    """The findings in a source of any kind. `credentials` is the folder of OAuth tokens."""
    if source.kind not in ("http", "stdio"):
        checked = await asyncio.to_thread(check_folder, source)
    else:
        checked = await check_server(source, credentials=credentials)
    return Settings(None).apply(checked.findings)


async def check_server(
    source: Source,
    *,
    credentials: Path | None = None,
    progress: Progress = lambda done, total: None,
    roots: Sequence[str] = (),
) -> Checked:
    from skillward.sources.mcp.client import McpUpstream  # Imports the SDK.

    async with McpUpstream(source, credentials=credentials) as upstream:
        return await _ServerCheck(upstream, progress, roots).run()


async def check_call(
    source: Source,
    name: str | None,
    arguments: tuple[str, bytes] | None,
    result: tuple[str, bytes] | None,
    call: bool,
    say: Say = quietly,
) -> list[Finding]:
    """Samples, each a file's name and bytes, against a server's tool. With `call`, valid arguments are sent once."""
    from skillward.sources.mcp.client import McpUpstream

    async with McpUpstream(source) as upstream:
        tool = pick_tool(await upstream.tools(), name)
        found = check_sample(result[1], tool, name=result[0], role="result", say=say) if result else []
        if arguments or call:
            file, data = arguments or ("arguments", b"{}")
            found += (faults := check_sample(data, tool, name=file, role="arguments", say=say))
            if call and all(fault.severity != "error" for fault in faults):
                answer = await upstream.call(tool, arguments_in(jsontext.parse(data).value)[0])
                found += check_answer(answer, tool, say)
        return found


class _ServerCheck:
    def __init__(self, upstream: "McpUpstream", progress: Progress, roots: Sequence[str]) -> None:
        self.upstream, self.progress, self.roots = upstream, progress, roots
        self.found: list[Finding] = []
        self.hints = False
        self.mentions: Mentions | None = None
        self.files = 0

    async def run(self) -> Checked:
        declared = await self.upstream.declaration()
        self.hints = declared.protocol >= _FIRST_WITH_HINTS
        if declared.extension and not declared.resources:
            self._add("capability-missing", "it declares skills, but not the resources that carry them", "capabilities")
        tools = await self._list("tools/list", "tools") if declared.tools else []
        if tools is not None:
            self.found += contracts.toolset_findings(tools, "tools/list")
            self.mentions = Mentions(well_defined(tools))
        listed = await self._list("skills/list", "skills") if declared.extension else None
        entries, faults = discovery.check_listing(listed or [], "skills/list")
        self.found += faults
        has_index, indexed, items = await self._index(listed is not None) if declared.resources else (False, None, [])
        self._compare_forms(declared.extension, has_index, listed, indexed)

        # A nested skill's files are read once, with the innermost skill, unless the entries disagree about them.
        around = ListingSurroundings([e.root for e in entries], [f.uri for e in entries for f in e.by_path().values()])
        files: dict[File, tuple[Entry, str, SkillPaths]] = {}
        for entry, by_path in _outermost_first(entries):
            paths = SkillPaths(entry.root, entry.name, by_path, around)
            files |= {file: (entry, path, paths) for path, file in by_path.items()}
        jobs: list[Callable[[], Awaitable[None]]] = [_job(self._read, file, *owner) for file, owner in files.items()]
        jobs += [_job(self._read, None, entry, SKILL_FILE, None) for entry in entries if entry.dynamic]
        uris = {raw.get("uri") for raw in listed or () if isinstance(raw, dict) and isinstance(raw.get("uri"), str)}
        jobs += [_job(self._read_indexed, item) for item in items if item.url not in uris]
        raw_entries = {raw["uri"]: raw for raw in reversed(listed or []) if _is_entry(raw)}
        for entry in entries[:: max(1, -(-len(entries) // _SAMPLED))]:
            jobs.append(_job(self._get, entry.uri, raw_entries[entry.uri]))
            if declared.directory_read and not entry.dynamic:
                jobs.append(_job(self._directory, entry))
        if listed is not None:
            jobs.append(self._get_unknown)
        if entries and self.hints:
            jobs.append(_job(self._read_hints, entries[0].uri))
        settled = len(self.found)
        bare = [entry.uri for entry in entries if SIGNATURE_FILE not in entry.by_path()]
        self.found += unsigned(bare + [item.url for item in items if item.url not in uris], self.roots)
        await self._work(jobs)
        self.found[settled:] = sorted(set(self.found[settled:]), key=lambda f: (f.file, f.line or 0, f.rule, f.message))
        skills = len(listed or indexed or ())
        self.found += unchecked(self.found, skills, self.roots, "skills/list" if listed else INDEX_URI)
        return Checked(self.found, skills, self.files)

    async def _work(self, jobs: list[Callable[[], Awaitable[None]]]) -> None:
        waiting = enumerate(jobs)

        async def worker() -> None:
            for number, job in waiting:
                self.progress(number, len(jobs))
                await job()

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(_WORKERS):
                    group.create_task(worker())
        except* SkillwardError as errors:
            raise errors.exceptions[0] from None

    def _add(self, rule: str, message: str, file: str) -> None:
        self.found.append(finding(rule, message, file))

    @contextmanager
    def _reporting_faults(self, file: str) -> Iterator[None]:
        try:
            yield
        except UnknownSkill as error:
            self._add("file-missing", error.for_people(), file)
        except ServerFault as error:
            self._add("server-fault", error.for_people(), file)

    async def _list(self, method: str, key: str) -> list[Any] | None:
        """Every element, or None if they cannot be had. The first page is also checked as it came."""
        with self._reporting_faults(method):
            try:
                page = await self.upstream.request(method)
            except ServerFault as error:
                if error.rule != "reply-too-deep":
                    raise
                return (await self.upstream.pages(method, key))[0]  # This cuts down only the element at fault.
            self.found += discovery.result_findings(page, key, method, hints=self.hints)
            if isinstance(items := page.get(key), list):
                if isinstance(cursor := page.get("nextCursor"), str):
                    items += (await self.upstream.pages(method, key, {"cursor": cursor}))[0]
                return items
        return None

    async def _index(self, also_listed: bool) -> tuple[bool, list[Any] | None, list[IndexItem]]:
        """Whether there is an index, its items as they came if it has any shape, and those that are usable."""
        with self._reporting_faults(INDEX_URI):
            try:
                parsed = jsontext.parse(await self.upstream.read(INDEX_URI))
            except (UnknownSkill, ErrorReply):  # Servers refuse an unknown resource with all manner of codes.
                return False, None, []
            except jsontext.NotJson as error:
                self.found.append(finding(error.rule, error.cause, INDEX_URI, line=error.line, column=error.column))
                return True, None, []
            except ServerUnreachable:
                raise
            except SkillwardError as error:
                raise ServerFault(str(error), detail=error.detail) from None
            items, faults = discovery.check_index(parsed.value, INDEX_URI)
            self.found += [fault for fault in faults if not (also_listed and fault.rule == "listing-budget")]
            raw = parsed.value.get("skills") if isinstance(parsed.value, dict) else None
            return True, raw if isinstance(raw, list) else None, items
        return True, None, []

    def _compare_forms(self, extension: bool, index: bool, listed: list[Any] | None, indexed: list[Any] | None) -> None:
        if not extension and not index:
            self._add("no-discovery", f"it has neither the Skills extension nor {INDEX_URI}", "capabilities")
        elif not index:
            message = (
                "there is no index, so clients that read only that, such as Microsoft Agent Framework, see no skill"
            )
            self._add("one-form", message, INDEX_URI)
        elif not extension:
            message = "clients of the Skills extension, such as the official SDKs, Inspector and FastMCP, see no skill"
            self._add("one-form", f"the extension is not declared, so {message}", "capabilities")
        if (listed if extension else indexed) == [] and not indexed:
            self._add("listing-empty", "no skill is listed", "skills/list" if extension else INDEX_URI)
        if listed is not None and indexed is not None:
            # Archives and templates have no place in a listing.
            plain = [item for item in indexed if isinstance(item, dict) and item.get("type") == "skill-md"]
            drift = compare(Offering(listed), Offering(plain, indexed=True)).differences
            for place, change, before, after, _ in drift:
                said = {"added": "only in the index", "removed": "only in skills/list"}
                differs = f"{before!r:.100} in skills/list, but {after!r:.100} in the index"
                self._add("index-drift", f"{place:.300} is {said.get(change, differs)}", INDEX_URI)

    async def _read(self, file: File | None, entry: Entry, path: str, paths: SkillPaths | None) -> None:
        uri = file.uri if file else entry.uri
        with self._reporting_faults(uri):
            data = await self.upstream.read(uri)
            try:
                verify(entry, path, file, data)
            except VerificationFailed as error:
                self._add(error.rule, error.for_people(), uri)
            self._inspect(entry, path, data, paths, uri)
            if path == SIGNATURE_FILE:
                digests = {name: each.digest for name, each in entry.by_path().items()}
                self.found.append(signature_finding(digests, data, self.roots, uri))

    async def _read_indexed(self, item: IndexItem) -> None:
        with self._reporting_faults(item.url):
            data = await self.upstream.read(item.url)
            try:
                fields = frontmatter.parse(data)
            except frontmatter.FrontmatterError as error:
                self.found.append(finding("frontmatter-invalid", str(error), item.url, line=error.line))
                return
            self.found += [finding(v.rule, v.message, item.url, fix=v.fix) for v in rules.violations(fields)]
            for key, listed in (("name", name_of(item.url)), ("description", item.description)):
                if key in fields and fields[key] != listed:
                    self._add("frontmatter-mismatch", f"its {key} is not the one in the index", item.url)
            self._inspect(Entry(item.url, {"name": item.name, **fields}, ()), SKILL_FILE, data, None, item.url)

    def _inspect(self, entry: Entry, path: str, data: bytes, paths: SkillPaths | None, uri: str) -> None:
        self.files += 1
        self.found += file_findings(path, data, paths, uri)
        if any(map(is_secret_name, path.split("/"))) or holds_private_key(path.rpartition("/")[2], data):
            self._add("secret-file", "it is served, and by its name or content it holds a secret", uri)
        if is_lfs_pointer(data):
            self._add("lfs-pointer", "a git LFS pointer is served in place of the real file", uri)
        if path == SKILL_FILE:
            self.found += skill_findings(entry.frontmatter, data, uri)
        if path == SKILL_FILE and self.mentions:
            self.found += self.mentions.findings(entry, data.decode(errors="replace"), uri)

    async def _read_hints(self, uri: str) -> None:
        try:
            result = await self.upstream.request("resources/read", {"uri": uri})
        except ServerFault:  # Reported with the file.
            return
        self.found += discovery.hint_findings(result, "resources/read")

    async def _get(self, uri: str, listed: Any) -> None:
        with self._reporting_faults("skills/get"):
            try:
                result = await self.upstream.request("skills/get", {"uri": uri})
            except ErrorReply as error:
                return self._add("get-mismatch", f"it is listed, but {error.for_people()}", uri)
            self.found += discovery.result_findings(result, "skill", "skills/get", hints=self.hints)
            if isinstance(got := result.get("skill"), dict):
                places = [each.place for each in compare(Offering([listed]), Offering([got])).differences]
                if places:
                    rest = f" and {len(places) - 1:,} more" * (len(places) > 1)
                    self._add("get-mismatch", f"skills/get and skills/list differ at {places[0]:.300}{rest}", uri)
        return None

    async def _get_unknown(self) -> None:
        with self._reporting_faults("skills/get"):
            try:
                await self.upstream.request("skills/get", {"uri": _NO_SUCH_SKILL})
                self._add("not-found-code", "a skill that does not exist got a result", "skills/get")
            except ErrorReply as error:
                if error.code != -32602:
                    self._add("not-found-code", f"a skill that does not exist got error {error.code}", "skills/get")

    async def _directory(self, entry: Entry) -> None:
        with self._reporting_faults(entry.root):
            children, _ = await self.upstream.pages("resources/directory/read", "resources", {"uri": entry.root})
            shown = {_child(entry.root, child) for child in children}
            listed = {path.partition("/")[0] for path in entry.by_path()}
            # An empty folder has no file to be listed by.
            folders = {
                _child(entry.root, c) for c in children if _is_entry(c) and c.get("mimeType") == "inode/directory"
            }
            for names, side in ((shown - listed - folders, "the directory"), (listed - shown, "the entry")):
                if names:
                    self._add("directory-mismatch", f"only {side} has {', '.join(sorted(names)):.300}", entry.root)


def _job(work: Callable[..., Awaitable[None]], *arguments: Any) -> Callable[[], Awaitable[None]]:
    return lambda: work(*arguments)


def _is_entry(raw: Any) -> bool:
    return isinstance(raw, dict) and isinstance(raw.get("uri"), str)


def _outermost_first(entries: list[Entry]) -> Iterator[tuple[Entry, dict[str, File]]]:
    return ((entry, entry.by_path()) for entry in sorted(entries, key=lambda entry: entry.uri.count("/")))


def _child(root: str, child: Any) -> str:
    try:
        return path_within(root, child["uri"]) if _is_entry(child) else "a child without a URI"
    except UriError:
        return str(child["uri"])
