"""The names of one run's tools, and which of the agent's own tools execute code."""

import logging
import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches

from skillward.agents.run_tools import LOADING, free_name, letters
from skillward.errors import UsageError

logger = logging.getLogger(__name__)
Key = tuple[str, str]
"""A server's label and its name for a tool. The loading tools have no label."""

# Matched without case or punctuation. These are what frameworks and their examples call such tools.
_USUAL_FOR_CODE = re.compile(
    r"(?:run|exec|execute|local)?(?:shell|bash|sh|zsh|powershell|terminal|python)(?:command|code|script|repl|exec)?(?:tool)?"
    r"|(?:run|exec|execute)(?:command|code|script)|exec|execute|code(?:interpreter|execution)"
)
# Matched against a name's words, since toolsets and servers put their own before and among them.
_WORDS_FOR_CODE = re.compile(
    r"\b(?:shell|bash|zsh|powershell|pwsh|repl|exec)\b"
    r"|\b(?:run|execute|eval)\b.* (?:commands?|cmd|code|scripts?|python|javascript|js|terminal)\b"
    r"|\b(?:code|python) (?:interpreter|execution|executor)\b"
    r"|\b(?:sandbox|container|docker) (?:run|execute|python|terminal|command)\b"
)


class ToolNames:
    def __init__(self, code_execution: Collection[str] | None) -> None:
        """Without `code_execution`, the tools with a name that is usual for running code count as running it."""
        named = [code_execution] if isinstance(code_execution, str) else [*(code_execution or ())]
        if not all(isinstance(name, str) for name in named):
            raise UsageError("`code_execution` takes the names of tools, not the tools.")
        self.executing, self._unmatched = set(named), set(named)
        self._guesses, self._warned = code_execution is None, False
        self.own: frozenset[str] = frozenset()
        self.keys: dict[str, Key] = {}
        self._names: dict[Key, str] = {}

    def take_own(self, own: Iterable[str]) -> None:
        self.own = frozenset(own)
        self.find_executing(self.own)

    def find_executing(self, names: frozenset[str]) -> None:
        """A name in `code_execution` that matches no tool may be mistyped, so the tools that it may mean count too."""
        self._unmatched -= names
        if self._guesses or self._unmatched:
            self.executing.update(filter(_is_usual_for_code, names))
        for mistyped in map(letters, self._unmatched):
            self.executing.update(name for name in names if get_close_matches(mistyped, [letters(name)], 1, 0.8))

    def warn_of_unmatched(self) -> None:
        if self._unmatched and not self._warned:
            logger.warning("code_execution names no tool of this agent: %s", ", ".join(sorted(self._unmatched)))
            self._warned = True

    def of(self, key: Key) -> str:
        """A label has no underscore, so `LABEL_TOOL` tells servers apart. A name, once given, means no other tool."""
        if key not in self._names or self._names[key] in self.own:
            taken = {*self.own, *self.executing, *self.keys, *(LOADING if key[0] else ())}
            name = self._names[key] = free_name("_".join(filter(None, key)), taken)
            self.keys[name] = key
        return self._names[key]


def _is_usual_for_code(name: str) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return bool(_USUAL_FOR_CODE.fullmatch(letters(name)) or _WORDS_FOR_CODE.search(words))
