"""The skills of one run: loading them, keeping those of earlier runs, preloading, and reading their files.

Each of those goes through `Host.load` or `Host.read`, and leaves its mark with the run's policy.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from skillward.agents import run_summary
from skillward.agents.run_history import UPDATED, History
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
from skillward.limits import LIMITS
from skillward.model_tools.files import Binary, Image, content_of, folded, folder_listing, no_such_file
from skillward.model_tools.naming import manual_only
from skillward.model_tools.parts import Part, first_part, fits, part_of
from skillward.model_tools.results import MAY_BE_ATTACHED, Reply
from skillward.skill.paths import find_file
from skillward.skill.uri import SKILL_FILE
from skillward.trust.conversation import crossing

logger = logging.getLogger(__name__)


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
        self._started: Sequence[str] = ()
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
                ids.append(await self._id_meant(reference))
        return ids

    async def _id_meant(self, reference: str) -> str:
        """A name may also mean a skill of this conversation that is no longer approved."""
        skill_id = await run_summary.id_meant(self._host, reference)
        former = [each for each in self._policy.skills() if each.replace("/", ":").rpartition(":")[2] == skill_id]
        return former[0] if len(former) == 1 else skill_id

    async def keep_earlier(self) -> None:
        for skill_id in self.history.take_earlier(self._names.of(("", "load_skill"))):
            if skill_id not in self._started:
                await self._keep(skill_id)

    async def preloaded(self) -> dict[str, str]:
        """By id, the texts of the preloaded skills whose approval still stands."""
        registry, texts = await self._host.registry(), {}
        for skill_id, text in self._preloaded.items():
            try:
                registry.admit(self.loaded[skill_id].skill)
                texts[skill_id] = text
            except SkillwardError as error:
                self.lapsed[skill_id] = _lapse(skill_id, error)
        return texts

    def have_more_to_read(self) -> bool:
        return self._repeated or any(map(self._has_more, self.loaded.values()))

    async def load(self, reference: str) -> Reply:
        skill_id = await self._id_meant(reference)
        label = skill_id.partition(":")[0]
        if await self._is_closed_to_model(skill_id):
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
        updated = self.history.is_updated(skill.id, skill.fingerprint)
        if self._preloaded.get(skill.id, "").removesuffix(f"\n{UPDATED}") != text:
            self._preloaded.pop(skill.id, None)  # An earlier version's text must not pass as the one admitted now.
        version = skill.fingerprint if self._tells_version(loaded) else ""
        if skill.id in self._preloaded or self.history.is_repeat(skill.id, tag, text, version):
            self._repeated = True  # A history can be cut short where we cannot see it, so leave a way back.
            read = self._names.of(("", "read_skill_file"))
            renewed = held and held.skill.approval != skill.approval
            state = "is loaded again, with the same instructions" if renewed else "is already loaded"
            return Reply(f"{skill.id} {state}. If you no longer have its text, {read} gives {SKILL_FILE}.")
        return Reply(f"{text}\n{UPDATED}" if updated else text)

    async def _is_closed_to_model(self, skill_id: str) -> bool:
        return skill_id not in self._started and await run_summary.is_manual(self._host, skill_id)

    async def _keep(self, skill_id: str) -> None:
        """Give an earlier run's skill its tools and files, if the conversation has the version now approved."""
        if not (skill := (await self._host.registry()).known(skill_id)):
            return
        try:
            loaded = await self._load_again(skill)
            text = self._opening(loaded).text
            if same := self.history.has_instructions(skill_id, opening_tag(loaded.skill, text)):
                self._marked(loaded, text)
            if same and not self.history.is_updated(skill_id, loaded.skill.fingerprint):
                await self._attach(loaded)
            else:
                self.lapsed[skill.id] = f"{skill.id} has been updated. Load it again before you use it."
        except SkillwardError as error:
            self.lapsed[skill.id] = _lapse(skill.id, error)

    async def _load_again(self, skill: Skill) -> Loaded:
        """Of a skill that an earlier run had. If it is no longer approved, its server is not asked about it."""
        try:
            if not skill.approval:
                self._host.last_registry.admit(skill)
            if await self._is_closed_to_model(skill.id):
                raise manual_only()
        except SkillwardError as refusal:
            await self._host.record_refusal("load", skill, refusal, actor=self._actor)
            raise
        return await self._host.load(skill.id, actor=self._actor)

    async def start(self, ids: Sequence[str]) -> None:
        """Preload what the program names, for this run. It comes first, since it may open a manual-only skill."""
        registry = await self._host.registry()
        self._started = [skill.id if (skill := registry.known(each)) else each for each in ids]
        for skill_id in self._started:
            try:
                await self._preload(await self._host.load(skill_id, actor=self._actor))
            except SkillwardError as error:
                logger.warning("%s was not started: %s", skill_id, error)
                self.lapsed[skill_id] = f"{skill_id} could not be started ({error.rule}). Tell the user."

    async def preload(self, asked: Sequence[str]) -> None:
        """What these new messages ask for, and then what was preloaded for earlier ones."""
        earlier, registry = self.history.preloaded, await self._host.registry()
        picked = filter(self._policy.may_preload, await to_preload(self._host, asked))
        kept: dict[str, str] = {}
        for skill_id in dict.fromkeys([*picked, *earlier]):
            if skill_id in self.loaded or not (skill := registry.known(skill_id)):
                continue
            if len(self._preloaded.keys() - self._started) >= LIMITS.preloaded_skills:
                break
            try:
                await self._preload(loaded := await self._load_again(skill))
                kept[skill_id] = loaded.skill.fingerprint
            except SkillwardError as error:  # A new pick stays in the list of skills, for the model to try.
                if skill_id in earlier:
                    kept[skill_id], self.lapsed[skill_id] = earlier[skill_id], _lapse(skill_id, error)
        self.history.preloaded = kept

    async def _preload(self, loaded: Loaded) -> None:
        await self._attach(loaded)
        skill, text = loaded.skill, await self._told(loaded, self._opening(loaded))
        updated = self.history.is_updated(skill.id, skill.fingerprint)
        self._preloaded[skill.id] = f"{text}\n{UPDATED}" if updated else text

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
        lines = (self._marked(loaded, opening.text), opening.sequel, where, naming, *loaded.withheld)
        return "\n".join(filter(None, lines))

    def _marked(self, loaded: Loaded, text: str) -> str:
        return self._policy.mark(loaded.skill, text, versioned=self._tells_version(loaded))

    def _tells_version(self, loaded: Loaded) -> bool:
        """Tokens are spent on it where it decides whether code runs, or where the text alone does not show it."""
        return "exec" in loaded.skill.grants or bool(loaded.skill.ungranted) or self._has_more(loaded)

    async def read(self, given: ReadById) -> Reply:
        skill = self._host.last_registry.known(await self._id_meant(given.id))
        skill_id = skill.id if skill else given.id
        if not (loaded := self.loaded.get(skill_id)):
            if await self._is_closed_to_model(skill_id):
                raise manual_only()
            raise UsageError(self.lapsed.get(skill_id) or f"{given.id!r:.200} is not loaded. Load it first.")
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
            caption = self._policy.mark(skill, f"{given.path} is a picture. {MAY_BE_ATTACHED}", versioned=True)
            return Reply(caption, images=(content,))
        if isinstance(content, Binary):
            return Reply(content.described(await self._folder(skill)))
        part = part_of(content, given.part, self._host.limits.part_bytes)
        text = self._policy.mark(skill, part.text, versioned=True)
        return Reply("\n".join(filter(None, (text, _sequel(part, given.path)))))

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


def _lapse(skill_id: str, error: SkillwardError) -> str:
    if isinstance(error, ServerUnreachable):
        return f"{skill_id} could not be reached. Load it again to get its tools and files back."
    if error.rule == "approval-replaced":
        return f"{skill_id} has been approved anew. Load it again before you use it."
    return f"{skill_id} is no longer available ({error.rule}), nor are its tools and files."


def _sequel(part: Part, path: str) -> str:
    return part.sequel(f"Read {path} with part {part.number + 1} for more.")
