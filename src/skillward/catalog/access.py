"""Access rules, and the catalog that applies them. Every route starts from a view, so narrowing the view covers all.

What no `[[allow]]` rule gives is denied, and a `[[deny]]` rule wins. A manifest is never rewritten, so a skill that
holds a hidden one is hidden too, as is one that brings the tools of a denied server.
While the file is missing or broken, nobody gets anything.
"""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from skillward.catalog.catalog import Activation, Bundle, Caller, Catalog, Event, Progress
from skillward.catalog.matching import Broad, BroadGroups, Names, Narrow, as_ids, plain_caller
from skillward.catalog.team import Permits
from skillward.catalog.view import Offer, View
from skillward.demand import until_beat
from skillward.errors import SkillwardError, UnknownSkill, UsageError
from skillward.limits import LIMITS, MIB
from skillward.rules import Rule as RuleName
from skillward.skill.documents import parse_toml
from skillward.skill.rules import is_name
from skillward.skill.uri import SKILL_FILE
from skillward.system import saved_text

DENIED: RuleName = "access-denied"
CACHED_VIEWS = 1024  # Audiences in demand at one time. Any other costs one pass over the catalog.
CACHED_OFFERS = 1_000_000  # In all those views together, at about 100 bytes each before they are searched.
_CACHED_CALLERS = 65_536
_CONFIRM_SECONDS = 0.15  # An edit counts once two looks agree, so that a half-written file is never in force.

_log = logging.getLogger(__name__)


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    callers: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    servers: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()


class _File(msgspec.Struct, forbid_unknown_fields=True):
    allow: list[_Table] = []
    deny: list[_Table] = []


class Rule:
    def __init__(self, effect: str, number: int, table: _Table, *, labelled: bool) -> None:
        self.allows, self.title = effect == "allow", f"[[{effect}]] rule {number}"
        self._patterns = {each: [each] if self.allows else as_ids(each, labelled=labelled) for each in table.skills}
        if fault := _fault(table, labelled) or _pattern_fault(self._patterns, labelled):
            raise ValueError(f"{self.title} {fault}")
        self._callers, self._groups, self._broad_groups = table.callers, table.groups, BroadGroups(table.groups)
        self._plain_callers = {plain_caller(name) for name in table.callers}
        self._patterns |= {label: [f"{label}:*"] for label in table.servers}
        self._reading = Narrow if self.allows else Broad
        self.covers = self._reading(chain(*self._patterns.values())).covers

    def names(self, caller: Caller) -> bool:
        if caller.name in self._callers or "*" in self._callers or not self._groups.isdisjoint(caller.groups):
            return True
        if self.allows:
            return False
        return plain_caller(caller.name) in self._plain_callers or self._broad_groups.has_any(caller.groups)

    def presumes(self, caller: Caller) -> bool:
        """Whether it denies `caller` only because the caller may be in one of its groups."""
        return bool(caller.groups_unknown and self._groups) and not self.allows and not self.names(caller)

    def idle_patterns(self, skills: Iterable[Names]) -> list[str]:
        """Those that cover none of `skills`, as they are written."""
        covered = list(filter(self.covers, skills))
        return [written for written, ids in self._patterns.items() if not any(map(self._reading(ids).covers, covered))]


def _fault(table: _Table, labelled: bool) -> str | None:
    """A rule that could never match is refused: as a denial, it would leave open what its author meant to close."""
    if not table.callers and not table.groups:
        return 'needs `callers` or `groups`; callers = ["*"] is everyone who signs in'
    if bool(table.servers) == bool(table.skills):
        return "needs either `servers` or `skills`, and not both"
    for word in (*table.callers, *table.groups, *table.skills):
        if not word or word != word.strip():
            return f"has {word!r:.80}, which is empty or has spaces around it"
    if any("*" in name for name in (*table.groups, *table.callers - {"*"})):
        return 'has a pattern for a caller or group; the only one is callers = ["*"]'
    if table.servers and not labelled:
        return "has `servers`, but under `serve` skills have no server; use `skills`"
    for label in table.servers:
        if label != "*" and not is_name(label):
            return f"has {label!r:.80} where a server's label belongs"
    return None


def _pattern_fault(patterns: dict[str, list[str]], labelled: bool) -> str | None:
    for written, (pattern, *_) in patterns.items():
        if pattern.endswith(("/", f"/{SKILL_FILE}")) or "://" in pattern:
            return f"has {written!r:.80} where a skill's id belongs; end it with /* for all that is in a folder"
        if labelled and ":" not in pattern and not pattern.startswith("*"):
            return f"has {written!r:.80}, but under `gateway` an id is LABEL:SKILL-PATH"
        if not labelled and ":" in pattern:
            return f"has {written!r:.80}, but under `serve` an id is the skill path alone"
    return None


class Verdict(NamedTuple):
    allowed: bool
    rule: Rule | None
    """The rule that decides. None where none covers the skill."""
    nested: str | None = None
    """The skill inside that the verdict is about, where that is why."""
    tool_server: str | None = None
    """The server that is denied as a whole, and whose tools the skill would bring."""


Audience = tuple[Rule, ...]
"""The rules that name a caller, denials first. Callers with the same audience have the same view."""


def judge(audience: Audience, skill: Names, nested: Iterable[Names] = ()) -> Verdict:
    rule = next((rule for rule in audience if rule.covers(skill)), None)
    if not rule or not rule.allows:
        return Verdict(False, rule)
    for label in skill.tool_servers:
        whole = Names(f"{label}:*")
        if closing := next((each for each in audience if not each.allows and each.covers(whole)), None):
            return Verdict(False, closing, tool_server=label)
    for inner in nested:
        if not (verdict := judge(audience, inner)).allowed:
            return verdict._replace(nested=inner.id)
    return Verdict(True, rule)


class Rules:
    """One reading of the file. Ids are `labelled` under `gateway`."""

    def __init__(self, path: Path, *, labelled: bool) -> None:
        self.path, self.labelled, self.source = path, labelled, _read(path)
        try:
            if isinstance(self.source, str):
                raise ValueError(self.source)
            tables = msgspec.convert(parse_toml(saved_text(self.source)), _File)
            self.all = [
                Rule(effect, number, table, labelled=labelled)
                for effect, group in (("deny", tables.deny), ("allow", tables.allow))
                for number, table in enumerate(group, 1)
            ]
        except ValueError as error:
            raise UsageError(f"The access rules in {path} cannot be used: {error!s:.300}.") from None
        self.audience = lru_cache(_CACHED_CALLERS)(self._audience)

    def _audience(self, caller: Caller) -> Audience:
        if presumed := [rule.title for rule in self.all if rule.presumes(caller)]:
            message = "%s is denied by %s, since its groups are unknown: %s."
            about = {"event": "groups-unknown", "caller": caller.name}
            _log.warning(message, caller.name, " and ".join(presumed), caller.groups_unknown, extra=about)
        return tuple(rule for rule in self.all if rule.names(caller) or rule.presumes(caller))


def _read(path: Path) -> bytes | str:
    """The file's bytes, or why there are none."""
    try:
        with path.open("rb") as file:
            data = file.read(LIMITS.rules_bytes + 1)
    except OSError as error:
        return str(error.strerror)
    return data if len(data) <= LIMITS.rules_bytes else f"the file is over {LIMITS.rules_bytes // MIB} MiB"


def skill_names(view: View) -> dict[str, Names]:
    return {offer.id: Names.of(offer) for offer in view.offers}


def nested_skills(view: View) -> dict[str, list[Names]]:
    """By id, the skills whose files a skill carries as its own, whether or not they are on offer themselves."""
    copies: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    for offer in view.offers:
        for file in offer.entry.files:
            if file.uri == offer.entry.uri:
                copies[offer.server, file.digest].append(offer.id)
    nested: dict[str, set[str]] = defaultdict(set)
    for offer in view.offers:
        outer = offer.id
        while outer := outer.rpartition("/")[0]:
            if outer in view.by_id:
                nested[outer].add(offer.id)
        start = len(offer.entry.root) + 1
        for file in offer.entry.files:
            folder, _, name = file.uri[start:].rpartition("/")
            if folder and unquote(name).lower() == SKILL_FILE.lower():  # It may also be on offer under another id.
                nested[offer.id].update([f"{offer.id}/{folder}", *copies.get((offer.server, file.digest), ())])
    names = view.derived(skill_names)
    found = {outer: [_inside(names[outer], each, names) for each in sorted(inside)] for outer, inside in nested.items()}
    for offer in view.offers:
        # An approved version may hold one that has since been updated or removed, and so matches no offer's digest.
        for path, folder in offer.holds:
            skill_id = f"{offer.server}:{path}"
            paths = [folder, *(names[skill_id].every_path if skill_id in names else ())]
            found.setdefault(offer.id, []).append(Names(skill_id, (), paths, offer.root))
    return found


def _inside(outer: Names, skill_id: str, names: dict[str, Names]) -> Names:
    """Its other names count only against it: a skill inside another has to be allowed by its id."""
    own = names.get(skill_id)
    paths = own.every_path if own else [path + skill_id.removeprefix(outer.id) for path in outer.every_path]
    return Names(skill_id, (), paths, (own or outer).root)


def every_name(view: View) -> list[Names]:
    """The skills on offer, and those that are only inside them."""
    return [*view.derived(skill_names).values(), *chain(*view.derived(nested_skills).values())]


def _report_idle_denials(rules: Rules, view: View) -> None:
    """No error, since a rule may be written before its skill is approved or published."""
    skills = every_name(view)
    for rule in rules.all:
        if not rule.allows and (idle := rule.idle_patterns(skills)):
            message = "%s covers no skill that is served now with %.500s. Check the spelling with `skillward access`."
            _log.warning(message, rule.title, ", ".join(map(repr, idle)), extra={"event": "rule-idle"})


@lru_cache(CACHED_VIEWS)
def _permits(audience: Audience) -> Permits:
    return lambda skill_id: judge(audience, Names(skill_id)).allowed


class RuledCatalog(Catalog):
    """`inner`, narrowed for each caller. While `running`, it follows edits to the file."""

    def __init__(self, inner: Catalog, rules: Rules) -> None:
        self._inner, self._first = inner, rules
        self._rules: Rules | None = rules
        self.secret, self.calls_tools, self.team = inner.secret, inner.calls_tools, inner.team
        self.opening_seconds = inner.opening_seconds
        self._views: OrderedDict[Audience, tuple[int, View]] = OrderedDict()
        self._whole, self._turn = View([]), 0
        self._change = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._inner.running():
            self.secret = self._inner.secret
            tasks = [asyncio.create_task(self._follow_file()), asyncio.create_task(self._follow_inner())]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def view(self, caller: Caller) -> View:
        whole = await self._inner.view(caller)
        if self._rules is None:
            raise SkillwardError("The access rules cannot be used, so nothing is served.", rule="access-rules-broken")
        if whole is not self._whole:
            self._whole, self._turn = whole, self._turn + 1
        audience = self._rules.audience(caller)
        turn, view = self._views.get(audience, (0, whole))
        if turn != self._turn:
            return self._narrow(audience, view)
        self._views.move_to_end(audience)
        return view

    async def changed(self) -> None:
        await self._change.wait()

    async def read(self, offer: Offer, path: str, caller: Caller) -> bytes:
        return await self._inner.read(offer, path, caller)

    async def load(self, offer: Offer, caller: Caller) -> Activation:
        return await self._inner.load(offer, caller)

    async def folder(self, offer: Offer, caller: Caller) -> str | None:
        return await self._inner.folder(offer, caller)

    async def call(
        self, offer: Offer, tool: str, arguments: dict[str, Any], caller: Caller, progress: Progress | None = None
    ) -> dict[str, Any]:
        result = await self._inner.call(offer, tool, arguments, caller, progress)
        if offer.id not in (await self.view(caller)).by_id:  # A long call may outlast its rule.
            await self.missed(offer.id, caller, event="call")
            raise UnknownSkill("There is no such skill.")
        return result

    async def missed(
        self, reference: str, caller: Caller, *, event: Event = "read", rule: RuleName | None = None
    ) -> None:
        theirs, whole = await self.view(caller), self._whole
        meant = whole.named(reference) or next(whole.enclosing(f"{reference}/"), None)
        rule = DENIED if meant and meant.id not in theirs.by_id else rule
        await self._inner.missed(reference, caller, event=event, rule=rule)

    async def bundle(self, offer: Offer) -> Bundle:
        return await self._inner.bundle(offer)

    async def record_download(self, offer: Offer, caller: Caller) -> None:
        await self._inner.record_download(offer, caller)

    def permits(self, caller: Caller) -> Permits:
        return _permits(self._rules.audience(caller) if self._rules else ())

    async def count_waiting(self) -> int | None:
        return await self._inner.count_waiting()

    def id_under_label(self, reference: str) -> str | None:
        return self._inner.id_under_label(reference)

    def search_text(self, offer: Offer) -> str:
        return self._inner.search_text(offer)

    def _narrow(self, audience: Audience, before: View) -> View:
        names, nested = self._whole.derived(skill_names), self._whole.derived(nested_skills)
        offers = [
            each for each in self._whole.offers if judge(audience, names[each.id], nested.get(each.id, ())).allowed
        ]
        view = before if offers == before.offers else View(offers)  # An unchanged view keeps its search index.
        self._views.pop(audience, None)
        held = len(offers) + sum(len(other.offers) for _, other in self._views.values())
        while self._views and (len(self._views) >= CACHED_VIEWS or held > CACHED_OFFERS):
            held -= len(self._views.popitem(last=False)[1][1].offers)
        self._views[audience] = self._turn, view
        return view

    def _announce(self) -> None:
        self._change.set()
        self._change = asyncio.Event()

    async def _follow_inner(self) -> None:
        while True:
            await self._inner.changed()
            self._announce()

    async def _follow_file(self) -> None:
        path, in_force, last = self._first.path, self._first.source, self._first.source
        checked = None
        while True:
            previous, last = last, await asyncio.to_thread(_read, path)
            if last == previous != in_force:
                try:
                    self._rules = await asyncio.to_thread(Rules, path, labelled=self._first.labelled)
                    in_force = self._rules.source
                    _log.info("The access rules were read again.", extra={"event": "rules-read"})
                except UsageError as error:
                    self._rules, in_force = None, last
                    _log.error("%s Nothing is served until they are mended.", error, extra={"event": "rules-broken"})
                self._views.clear()
                self._announce()
            if self._rules and self._rules is not checked and self._whole.offers:
                checked = self._rules
                await asyncio.to_thread(_report_idle_denials, checked, self._whole)
            await asyncio.sleep(until_beat() if last == in_force else _CONFIRM_SECONDS)
