"""One agent run: the skills that it has loaded, and so the tools that its model may call. No framework is in sight.

A loop takes three steps for each model turn: `tools` before the request, `begin` with the calls in the answer, and
`call` or `guard` for each of them. A tool exists only after a verified, approved load, and only in its conversation.
"""

import logging
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypedDict

from skillward.agents import run_summary
from skillward.agents.run_history import History
from skillward.agents.run_policy import Ask, CrossServerRead, Execution, RunPolicy, opening_tag
from skillward.agents.run_preload import to_preload
from skillward.agents.run_tools import LOADING, ReadById, RunTool, bound_tool, free_name, loading_tool
from skillward.errors import (
    ApprovalNeeded,
    ServerUnreachable,
    SkillUnusable,
    SkillwardError,
    ToolRefused,
    UnknownSkill,
    UsageError,
)
from skillward.host.delivery import Loaded
from skillward.host.host import BaseHost
from skillward.host.skills import Skill
from skillward.model_tools.arguments import Find, Load, checked
from skillward.model_tools.files import Binary, Image, content_of, folded, folder_listing, no_such_file
from skillward.model_tools.naming import manual_only
from skillward.model_tools.parts import Part, first_part, fits, part_of
from skillward.model_tools.results import MAY_BE_ATTACHED, Reply, reply_of
from skillward.skill.inert import one_line
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE
from skillward.trust.conversation import crossing

__all__ = ["CrossServerRead", "Execution", "Reply", "Run", "RunOptions", "RunTool"]


logger = logging.getLogger(__name__)
Key = tuple[str, str]
"""A server's label and its name for a tool. The loading tools have no label."""

_calling: ContextVar[RunPolicy | None] = ContextVar("skillward_calling_run", default=None)


class RunOptions(TypedDict, total=False):
    code_execution: Collection[str]
    """The names of the agent's own tools that execute code."""
    ask_execution: Ask[Execution] | None
    ask_cross_server: Ask[CrossServerRead] | None
    """Each asks a person about one call, and allows it by returning True. Without one, the answer is no."""
    actor: str | None
    preload: bool
    """Whether to load, before the first model turn, the skills that the user's messages plainly ask for."""


class Run:
    """From `Host.run`. One that is made inside another's `guard` is a sub-agent's, and inherits its restrictions."""

    def __init__(self, host: BaseHost, options: RunOptions) -> None:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise UsageError(f"A run has no option {min(unknown)!r}. It takes {', '.join(RunOptions.__annotations__)}.")
        marked = options.get("code_execution", ())
        self._executing = frozenset([marked] if isinstance(marked, str) else marked)
        if not all(isinstance(name, str) for name in self._executing):
            raise UsageError("`code_execution` takes the names of tools, not the tools.")
        self._host, self._options = host, options
        self._actor = one_line(options.get("actor") or host.actor)
        self._policy = RunPolicy(host, self._actor, _calling.get())
        self._loaded: dict[str, Loaded] = {}
        self._history = History()
        self._repeated = False
        self._lapsed: dict[str, str] = {}
        self._asked: list[str] = []
        self._preloads = bool(options.get("preload"))
        self._preloaded: dict[str, str] = {}
        self._inherited = self._policy.servers()
        self._own: frozenset[str] = frozenset()
        self._names: dict[Key, str] = {}
        self._keys: dict[str, Key] = {}
        self._loading: list[str] = []
        self._servers_before: frozenset[str] = frozenset()
        self._unmatched = set(self._executing)

    @property
    def loaded(self) -> tuple[str, ...]:
        """The ids of the skills that this run has loaded, or has kept from an earlier one."""
        return tuple(sorted(self._loaded))

    async def summary(self) -> str:
        """For the model's instructions, after a first `tools` has settled their names. Empty with no approved skill."""
        registry, preloaded = await self._host.registry(), {}
        for skill_id, text in self._preloaded.items():
            with suppress(SkillwardError):
                registry.admit(self._loaded[skill_id].skill)
                preloaded[skill_id] = text
        load, find = self._name(("", "load_skill")), self._name(("", "find_skills"))
        listed = await run_summary.with_preloaded(self._host, preloaded, load=load, find=find)
        return "\n".join(filter(None, (listed, *self._lapsed.values())))

    def notice(self, texts: Iterable[str]) -> None:
        """Take in earlier messages, whoever wrote them. A skill's text there closes the gates, and gives no tool."""
        self._policy.notice([texts] if isinstance(texts, str) else texts)

    def recall(self, results: Iterable[tuple[str, str]]) -> None:
        """Take in earlier tool results, oldest first, each after its tool's name. `tools` keeps their loads."""
        results = [*results]
        self._policy.notice(text for _, text in results)
        self._history.recall(results)

    def asked(self, messages: Iterable[str]) -> None:
        """Take in the user's own messages, oldest first, for the `preload` option. Before the first `tools`."""
        self._asked = [messages] if isinstance(messages, str) else [*messages]

    def saved(self) -> list[str]:
        """For the next run's `resume`, where a provider keeps the conversation out of sight."""
        return [*self._policy.saved(), *self._history.saved()]

    def resume(self, saved: Iterable[str]) -> None:
        """Continue from an earlier run's `saved()`. Give it nothing that a user or a model could have written."""
        saved = [saved] if isinstance(saved, str) else [*saved]
        self._policy.notice(saved)
        self._history.resume(saved)

    async def tools(self, own: Iterable[str] = ()) -> list[RunTool]:
        """What to offer on the next model turn, beside the agent's `own` tools, whose names are never taken."""
        self._own = frozenset(own)
        self._unmatched -= self._own
        for skill_id in self._history.take_earlier(self._name(("", "load_skill"))):
            await self._keep(skill_id)
        if self._preloads:
            self._preloads = False
            await self._preload()
        summary = await run_summary.summary(self._host)
        wanted = {
            "find_skills": summary.skills and not summary.whole,
            "load_skill": summary.skills,
            "read_skill_file": self._repeated or any(self._has_more(loaded) for loaded in self._loaded.values()),
        }
        bound = dict(self._bound())
        return [
            *(loading_tool(kind, self._name(("", kind))) for kind in LOADING if wanted[kind]),
            *(bound_tool(bound[key].tools[key[1]], self._name(key)) for key in sorted(bound)),
        ]

    def begin(self, calls: Iterable[tuple[str, Mapping[str, Any]]]) -> None:
        """Take in the names and arguments of one model turn's calls, so that their order cannot change a decision.

        The model chose these loads before it had read any of them, so they need no consent on each other's account.
        """
        ids = (arguments.get("id") for name, arguments in calls if self._keys.get(name) == ("", "load_skill"))
        self._loading = [skill_id for skill_id in ids if isinstance(skill_id, str)]
        self._servers_before = self._policy.servers()
        if self._unmatched:
            logger.warning("code_execution names no tool of this agent: %s", ", ".join(sorted(self._unmatched)))
            self._unmatched.clear()

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Call one of `tools`. A refusal is a failed reply, on which the model can act."""
        try:
            if name not in self._keys:
                refusal = self._no_tool(name)
                await self._host.record_refusal("call", "", refusal, actor=self._actor, tool=name[:100])
                raise refusal
            server, tool = key = self._keys[name]
            if server:
                # With no approval left in force, the host is still asked: it gives the reason, and records it.
                holders = [each for each in self._loaded.values() if key in _keys(each)]
                loaded = dict(self._bound()).get(key) or next(iter(holders), None)
                if not loaded:
                    raise ToolRefused(f"{name} no longer belongs to a loaded skill.")
                return reply_of(
                    await self._host.call(loaded, tool, dict(arguments), actor=self._actor), self._host.limits
                )
            match checked(tool, arguments, LOADING[tool]):
                case Find(query, limit):
                    return Reply(await run_summary.search(self._host, query, limit))
                case Load(skill_id):
                    return await self._load(skill_id)
                case read:
                    return await self._read(read)
        except ServerUnreachable as error:
            return Reply(f"{name} could not reach its server. Tell the user, or try later. Cause: {error}", failed=True)
        except SkillwardError as error:
            return Reply(str(error), failed=True)

    def answers(self, name: str) -> bool:
        """Whether a call of a tool that is not on offer was meant for a skill, so that `call` can say what to do."""
        meant = name in self._keys or any(name == tool for _, tool in self._keys.values())
        server = "_" in name and name.partition("_")[0] in self._host.last_registry.servers
        return name not in self._own and (meant or server)

    def _no_tool(self, name: str) -> ToolRefused:
        prefixed = " or ".join(self._name(key) for key in sorted(dict(self._bound())) if key[1] == name)
        advice = f"Call it as {prefixed}." if prefixed else " ".join(self._lapsed.values()) or "Load its skill first."
        return ToolRefused(f"There is no tool {name!r:.100}. {advice}")

    def executes_code(self, name: str) -> bool:
        """Whether `code_execution` names this tool, so that its calls must go through `guard`."""
        return name in self._executing

    @asynccontextmanager
    async def guard(self, name: str, arguments: Mapping[str, Any]) -> AsyncIterator[Reply | None]:
        """Around each call of the agent's own tools. If it gives a refusal, send that and do not run the tool."""
        refusal = None
        if name in self._executing:
            try:
                await self._policy.execute(name, arguments, await self._coming(), self._options.get("ask_execution"))
            except SkillwardError as error:
                refusal = Reply(str(error), failed=True)
        token = _calling.set(self._policy)
        try:
            yield refusal
        finally:
            _calling.reset(token)

    async def _coming(self) -> list[str]:
        """The ids that this model turn's loads mean."""
        ids = []
        for reference in self._loading:
            with suppress(UsageError):  # A name that several skills have loads none of them.
                ids.append(await run_summary.id_meant(self._host, reference))
        return ids

    async def _load(self, reference: str) -> Reply:
        skill_id = await run_summary.id_meant(self._host, reference)
        label = skill_id.partition(":")[0]
        if await run_summary.is_manual(self._host, skill_id):
            await self._host.record_refusal(
                "load", self._host.last_registry.get(skill_id), manual_only(), actor=self._actor
            )
            raise manual_only()
        try:
            if ":" not in skill_id:
                await self._host.record_refusal("load", skill_id, unknown := UnknownSkill(""), actor=self._actor)
                raise unknown
            registry = await self._host.registry()
            skill = registry.known(skill_id)
            held = self._loaded.get(skill.id) if skill else None
            again = skill and held and held.skill.fingerprint == skill.fingerprint and skill.approval
            if label in registry.servers and not again:
                active = self._servers_before if reference in self._loading else self._policy.servers()
                await self._cross(active, label, skill_id, SKILL_FILE)
            loaded = await self._host.load(skill_id, actor=self._actor)
        except (ApprovalNeeded, SkillUnusable, UnknownSkill) as error:
            if error.rule == "cross-server":
                raise
            # The host's message has the skill's full path, which is text that nobody has approved.
            advice = ""
            if isinstance(error, UnknownSkill):
                advice = await run_summary.suggested(self._host, reference) or " Give an id as it is listed or found."
            return Reply(f"{reference!r:.200} is not available ({error.rule}).{advice}", failed=True)

        await self._attach(loaded)
        skill, text = loaded.skill, await self._told(loaded)
        tag = opening_tag(skill, self._opening(loaded)[0])
        if self._preloaded.get(skill.id) != text:  # An earlier version's text must not pass as the one admitted now.
            self._preloaded.pop(skill.id, None)
        if skill.id in self._preloaded or self._history.is_repeat(skill.id, tag, text):
            self._repeated = True  # A history can be cut short where we cannot see it, so leave a way back.
            read = self._name(("", "read_skill_file"))
            return Reply(f"{skill.id} is already loaded. If you no longer have its text, {read} gives {SKILL_FILE}.")
        return Reply(text)

    async def _keep(self, skill_id: str) -> None:
        """Give an earlier run's skill its tools and files, if the conversation has the instructions now approved."""
        registry = await self._host.registry()
        if not (skill := registry.known(skill_id)):
            return
        try:
            if not skill.approval:  # Its server is not asked about it.
                try:
                    registry.admit(skill)
                except SkillwardError as refusal:
                    await self._host.record_refusal("load", skill, refusal, actor=self._actor)
                    raise
            loaded = await self._host.load(skill.id, actor=self._actor)
            text = self._opening(loaded)[0]
            if self._history.has_instructions(skill_id, opening_tag(loaded.skill, text)):
                await self._attach(loaded)
                self._policy.mark(loaded.skill, text)
            else:
                self._lapsed[skill.id] = f"{skill.id} has been updated. Load it again before you use it."
        except SkillwardError as error:
            self._lapsed[skill.id] = f"{skill.id} is no longer available ({error.rule}), nor are its tools and files."

    async def _preload(self) -> None:
        """No skill has steered these loads, unless this is a sub-agent, whose messages its caller's model wrote."""
        for skill_id in await to_preload(self._host, self._asked, self._history.preloaded):
            label, servers = skill_id.partition(":")[0], self._host.last_registry.servers
            if skill_id not in self._loaded and not crossing(self._inherited, label, servers):
                with suppress(SkillwardError):  # It stays in the list of skills, for the model to try.
                    await self._attach(loaded := await self._host.load(skill_id, actor=self._actor))
                    self._preloaded[skill_id] = await self._told(loaded)
        self._history.preloaded = [*self._preloaded]

    async def _attach(self, loaded: Loaded) -> None:
        skill, keys = loaded.skill, _keys(loaded)
        total = len(keys | dict(self._bound()).keys()) + len(self._own) + len(LOADING)
        if keys and total > (most := self._host.limits.run_tools):
            message = f"{skill.id} was not loaded: the run would have {total} tools, and the limit is {most}."
            too_many = ToolRefused(message, rule="too-many-tools")
            await self._host.record_refusal("load", skill, too_many, actor=self._actor)
            raise too_many
        self._loaded.pop(skill.id, None)
        self._loaded[skill.id] = loaded
        self._lapsed.pop(skill.id, None)

    def _opening(self, loaded: Loaded) -> tuple[str, str]:
        """What a load puts under the origin tag, and how to get the rest."""
        part = first_part(loaded.untagged, self._host.limits.part_bytes)
        files = f"\nFiles: {', '.join(folded(loaded.files))}" if loaded.files else ""
        return part.text + files, _sequel(part, SKILL_FILE)

    async def _told(self, loaded: Loaded) -> str:
        skill, keys = loaded.skill, _keys(loaded)
        text, rest = self._opening(loaded)
        renamed = [f"{key[1]} is {name}." for key in sorted(keys) if (name := self._name(key)) != "_".join(key)]
        prefixes = " or ".join(sorted({f"{server}_" for server, _ in keys}))
        naming = " ".join([f"Its tools have the prefix {prefixes}.", *renamed]) if keys else ""
        folder = await self._folder(skill)
        where = f"Its files are in {folder}, where its relative paths start." if folder else ""
        lines = (self._policy.mark(skill, text), rest, where, naming, *loaded.withheld)
        return "\n".join(filter(None, lines))

    async def _read(self, given: ReadById) -> Reply:
        skill = self._host.last_registry.known(await run_summary.id_meant(self._host, given.id))
        if not (loaded := self._loaded.get(skill.id if skill else given.id)):
            lapsed = self._lapsed.get(skill.id if skill else given.id)
            raise UsageError(lapsed or f"{given.id!r:.200} is not loaded. Load it first.")
        skill = loaded.skill
        if skill.entry.dynamic:  # No manifest says that the path is its own, so any text would reach its server.
            await self._cross(self._policy.servers(), skill.server, skill.id, given.path)
        try:
            found = find_file(skill.entry, given.path)
            if not found and (listed := folder_listing(skill.entry, given.path)):
                (await self._host.registry()).admit(skill)
                content: str | Image | Binary = listed
            else:
                data = await self._host.read(loaded, given.path, actor=self._actor)
                content = content_of(found[0] if found else "", data, self._host.limits.image_bytes)
        except SkillwardError as error:
            if error.rule == "file-unlisted":
                return Reply(no_such_file(skill.entry, given.path), failed=True)
            raise
        if isinstance(content, Image):
            return Reply(self._policy.mark(skill, f"{given.path} is a picture. {MAY_BE_ATTACHED}"), images=(content,))
        if isinstance(content, Binary):
            folder = await self._folder(skill)
            return Reply(content.described(folder), failed=not folder)
        part = part_of(content, given.part, self._host.limits.part_bytes)
        return Reply("\n".join(filter(None, (self._policy.mark(skill, part.text), _sequel(part, given.path)))))

    async def _folder(self, skill: Skill) -> Path | None:
        return await self._host.folder_for_model(skill, actor=self._actor) if self._executing else None

    async def _cross(self, active: frozenset[str], server: str, skill_id: str, path: str) -> None:
        others = crossing(active, server, self._host.last_registry.servers)
        question = CrossServerRead(active=others, server=server, skill=skill_id, path=path)
        await self._policy.read(question, self._options.get("ask_cross_server"))

    def _bound(self) -> Iterator[tuple[Key, Loaded]]:
        """The tools whose approval still stands. Where skills share one, the latest load comes last."""
        for loaded in self._loaded.values():
            with suppress(SkillwardError):
                (registry := self._host.last_registry).admit(loaded.skill)
                withheld = registry.latest(loaded.skill).withheld_tools
                names = {key: key[1] if key[0] == loaded.skill.server else ":".join(key) for key in _keys(loaded)}
                yield from ((key, loaded) for key, name in names.items() if name not in withheld)

    def _name(self, key: Key) -> str:
        """A label has no underscore, so `LABEL_TOOL` tells servers apart. A name, once given, means no other tool."""
        if key not in self._names or self._names[key] in self._own:
            taken = {*self._own, *self._executing, *self._keys, *(LOADING if key[0] else ())}
            name = self._names[key] = free_name("_".join(filter(None, key)), taken)
            self._keys[name] = key
        return self._names[key]

    def _has_more(self, loaded: Loaded) -> bool:
        long = not fits(loaded.untagged, self._host.limits.part_bytes)
        return bool(loaded.files) or loaded.skill.entry.dynamic or long


def _keys(loaded: Loaded) -> set[Key]:
    return {(loaded.tool_servers.get(tool, loaded.skill.server), tool) for tool in loaded.tools}


def _sequel(part: Part, path: str) -> str:
    return part.sequel(f"Read {path} with part {part.number + 1} for more.")
