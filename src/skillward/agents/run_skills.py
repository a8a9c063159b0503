"""The skills of one run: loading them, keeping those of earlier runs, preloading, and reading their files.

Each of those goes through `Host.load` or `Host.read`, and leaves its mark with the run's policy.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from skillward.agents import run_summary
from skillward.agents.run_history import History
from skillward.agents.run_names import Key, ToolNames
from skillward.agents.run_policy import Ask, CrossServerRead, RunPolicy, opening_tag
from skillward.agents.run_preload import to_preload
from skillward.agents.run_tools import LOADING, ReadById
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
from skillward.model_tools.files import Binary, Image, content_of, folded, folder_listing, no_such_file
from skillward.model_tools.naming import manual_only
from skillward.model_tools.parts import Part, first_part, fits, part_of
from skillward.model_tools.results import MAY_BE_ATTACHED, Reply
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE
from skillward.trust.conversation import crossing


class _Opening(NamedTuple):
    text: str
    """What a load puts under the origin tag."""
    sequel: str
    """How to get the rest."""


class RunSkills:
    def __init__(
        self, host: BaseHost, actor: str, policy: RunPolicy, names: ToolNames, ask: Ask[CrossServerRead] | None
    ) -> None:
        self._host, self._actor, self._policy, self._names, self._ask = host, actor, policy, names, ask
        self.loaded: dict[str, Loaded] = {}
        self.history = History()
        self.lapsed: dict[str, str] = {}
        """By id, a sentence on each skill of an earlier run that was not kept."""
        self._preloaded: dict[str, str] = {}
        self._repeated = False
        self._inherited = policy.servers()
        self._loading: list[str] = []
        self._servers_before: frozenset[str] = frozenset()

    def expect(self, references: list[str]) -> None:
        """Take in what one model turn asks to load, before any of it is loaded."""
        self._loading, self._servers_before = references, self._policy.servers()

    async def expected(self) -> list[str]:
        """The ids that this model turn's loads mean."""
        ids = []
        for reference in self._loading:
            with suppress(UsageError):  # A name that several skills have loads none of them.
                ids.append(await run_summary.id_meant(self._host, reference))
        return ids

    async def keep_earlier(self) -> None:
        for skill_id in self.history.take_earlier(self._names.of(("", "load_skill"))):
            await self._keep(skill_id)

    async def preloaded(self) -> dict[str, str]:
        """By id, the texts of the preloaded skills whose approval still stands."""
        registry, texts = await self._host.registry(), {}
        for skill_id, text in self._preloaded.items():
            with suppress(SkillwardError):
                registry.admit(self.loaded[skill_id].skill)
                texts[skill_id] = text
        return texts

    def have_more_to_read(self) -> bool:
        return self._repeated or any(map(self._has_more, self.loaded.values()))

    async def load(self, reference: str) -> Reply:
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
            held = self.loaded.get(skill.id) if skill else None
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
        skill, opening = loaded.skill, self._opening(loaded)
        text, tag = await self._told(loaded, opening), opening_tag(skill, opening.text)
        if self._preloaded.get(skill.id) != text:  # An earlier version's text must not pass as the one admitted now.
            self._preloaded.pop(skill.id, None)
        if skill.id in self._preloaded or self.history.is_repeat(skill.id, tag, text):
            self._repeated = True  # A history can be cut short where we cannot see it, so leave a way back.
            read = self._names.of(("", "read_skill_file"))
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
            text = self._opening(loaded).text
            if self.history.has_instructions(skill_id, opening_tag(loaded.skill, text)):
                await self._attach(loaded)
                self._policy.mark(loaded.skill, text)
            else:
                self.lapsed[skill.id] = f"{skill.id} has been updated. Load it again before you use it."
        except ServerUnreachable:
            self.lapsed[skill.id] = f"{skill.id} could not be reached. Load it again to get its tools and files back."
        except SkillwardError as error:
            self.lapsed[skill.id] = f"{skill.id} is no longer available ({error.rule}), nor are its tools and files."

    async def preload(self, asked: Sequence[str]) -> None:
        """No skill has steered these loads, unless this is a sub-agent, whose messages its caller's model wrote."""
        for skill_id in await to_preload(self._host, asked, self.history.preloaded):
            label, servers = skill_id.partition(":")[0], self._host.last_registry.servers
            if skill_id not in self.loaded and not crossing(self._inherited, label, servers):
                with suppress(SkillwardError):  # It stays in the list of skills, for the model to try.
                    await self._attach(loaded := await self._host.load(skill_id, actor=self._actor))
                    self._preloaded[skill_id] = await self._told(loaded, self._opening(loaded))
        self.history.preloaded = [*self._preloaded]

    async def _attach(self, loaded: Loaded) -> None:
        skill, keys = loaded.skill, keys_of(loaded)
        total = len(keys | dict(self.bound()).keys()) + len(self._names.own) + len(LOADING)
        if keys and total > (most := self._host.limits.run_tools):
            message = f"{skill.id} was not loaded: the run would have {total} tools, and the limit is {most}."
            too_many = ToolRefused(message, rule="too-many-tools")
            await self._host.record_refusal("load", skill, too_many, actor=self._actor)
            raise too_many
        self.loaded.pop(skill.id, None)
        self.loaded[skill.id] = loaded
        self.lapsed.pop(skill.id, None)

    def _opening(self, loaded: Loaded) -> _Opening:
        part = first_part(loaded.untagged, self._host.limits.part_bytes)
        files = f"\nFiles: {', '.join(folded(loaded.files))}" if loaded.files else ""
        return _Opening(part.text + files, _sequel(part, SKILL_FILE))

    async def _told(self, loaded: Loaded, opening: _Opening) -> str:
        skill, keys = loaded.skill, keys_of(loaded)
        renamed = [f"{key[1]} is {name}." for key in sorted(keys) if (name := self._names.of(key)) != "_".join(key)]
        prefixes = " or ".join(sorted({f"{server}_" for server, _ in keys}))
        naming = " ".join([f"Its tools have the prefix {prefixes}.", *renamed]) if keys else ""
        folder = await self._folder(skill)
        where = f"Its files are in {folder}, where its relative paths start." if folder else ""
        lines = (self._policy.mark(skill, opening.text), opening.sequel, where, naming, *loaded.withheld)
        return "\n".join(filter(None, lines))

    async def read(self, given: ReadById) -> Reply:
        skill = self._host.last_registry.known(await run_summary.id_meant(self._host, given.id))
        if not (loaded := self.loaded.get(skill.id if skill else given.id)):
            lapsed = self.lapsed.get(skill.id if skill else given.id)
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
        return await self._host.folder_for_model(skill, actor=self._actor) if self._names.executing else None

    async def _cross(self, active: frozenset[str], server: str, skill_id: str, path: str) -> None:
        others = crossing(active, server, self._host.last_registry.servers)
        question = CrossServerRead(active=others, server=server, skill=skill_id, path=path)
        await self._policy.read(question, self._ask)

    def bound(self) -> Iterator[tuple[Key, Loaded]]:
        """The tools whose approval still stands. Where skills share one, the latest load comes last."""
        for loaded in self.loaded.values():
            with suppress(SkillwardError):
                (registry := self._host.last_registry).admit(loaded.skill)
                withheld = registry.latest(loaded.skill).withheld_tools
                names = {key: key[1] if key[0] == loaded.skill.server else ":".join(key) for key in keys_of(loaded)}
                yield from ((key, loaded) for key, name in names.items() if name not in withheld)

    def _has_more(self, loaded: Loaded) -> bool:
        long = not fits(loaded.untagged, self._host.limits.part_bytes)
        return bool(loaded.files) or loaded.skill.entry.dynamic or long


def keys_of(loaded: Loaded) -> set[Key]:
    return {(loaded.tool_servers.get(tool, loaded.skill.server), tool) for tool in loaded.tools}


def _sequel(part: Part, path: str) -> str:
    return part.sequel(f"Read {path} with part {part.number + 1} for more.")
