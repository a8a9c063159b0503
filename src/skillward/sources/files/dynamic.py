"""Skills whose files a function makes on each read."""

import inspect
from collections.abc import Awaitable, Callable, Mapping

import anyio

from skillward.errors import SkillUnusable, UsageError
from skillward.limits import LIMITS, MIB
from skillward.skill import frontmatter, rules
from skillward.skill.entry import Entry, check_entry
from skillward.skill.uri import SKILL_FILE, check_path, encode_path
from skillward.sources.files.placement import is_authority

Files = Mapping[str, str | bytes]


class DynamicSkill:
    """A skill at `skill://PATH`, whose entry has `resources: "dynamic"`.

    `files` takes no argument, may be async, and gives each file's text or bytes by its path, `SKILL.md` among them.
    It is called at the start, for the frontmatter, and for each read. The frontmatter should seldom change: a read
    that finds it changed fails, and the skill is listed anew. Nothing is repaired.
    """

    def __init__(self, path: str, files: Callable[[], Files | Awaitable[Files]]) -> None:
        segments = path.split("/")
        try:
            legal = check_path(path) and is_authority(segments[0]) and rules.is_name(segments[-1])
        except ValueError:
            legal = False
        if not legal:
            raise UsageError(
                f"Expected a skill path such as 'reports/daily', with a lower-case first segment and a last one of "
                f"{rules.NAME_GRAMMAR}, but found {path!r}."
            )
        self.path, self._files = path, files

    async def generate(self) -> tuple[Entry, dict[str, bytes]]:
        """The files as they are now, and their entry. Raises `SkillUnusable`."""
        try:
            with anyio.fail_after(LIMITS.request_seconds):
                made = await anyio.to_thread.run_sync(self._files, abandon_on_cancel=True)
                given = await made if inspect.isawaitable(made) else made
            files = {
                check_path(path): data.encode() if isinstance(data, str) else bytes(memoryview(data))
                for path, data in given.items()
            }
            return self._entry(files), files
        except Exception as error:  # The author's own code, whose words may hold anything.
            message = f"The dynamic skill {self.path} could not be generated."
            raise SkillUnusable(message, rule="dynamic-failed", detail=f"{type(error).__name__}: {error}") from error

    def _entry(self, files: dict[str, bytes]) -> Entry:
        if SKILL_FILE not in files:
            raise ValueError(f"its files do not include {SKILL_FILE}")
        if len(files) > LIMITS.skill_files or sum(map(len, files.values())) > LIMITS.skill_bytes:
            raise ValueError(f"it is over {LIMITS.skill_files} files or {LIMITS.skill_bytes // MIB} MiB")
        fields = frontmatter.parse(files[SKILL_FILE])
        for violation in rules.violations(fields):
            raise ValueError(violation.message)
        return check_entry(Entry(f"skill://{encode_path(self.path)}/{SKILL_FILE}", fields, "dynamic"))
