"""The paths and skills that a Markdown file names outside its links, and what the words around them say. No I/O.

A skill also names files of the user's project, files that it is to write, and examples. So each mention comes with
the evidence that tells those apart.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from skillward.skill.links import Fence, fences

_ENDING = re.compile(
    r"\.(?:md|py|sh|js|mjs|cjs|ts|json|ya?ml|txt|csv|html|ps1|rb|R|sql|toml|xml|tex|ipynb|pdf|docx|xlsx|pptx|MD)"
    r"(?![\w/-]|\.\w)"
)
_PATH_BACKWARDS = re.compile(r"[\w./~${}<>*@:%\\+\]\[-]{0,300}", re.ASCII)
_MARKUP = re.compile(r"^[*\[@:]++(?!/)")
_OWN_FOLDER = re.compile(
    r"(?:\{\{?|\$\{?|<)(?:baseDir|(?:CLAUDE_|this[_-])?skill[_-]?(?:dir|root|path|folder|directory))(?:\}\}?|>)?/",
    re.IGNORECASE,
)
_PLACEHOLDER = re.compile(
    r"[{}<>*$%\[\]\\|…]|\.\.\.|path/to|\bN+\b|YYYY|(?i:xx|(?<![a-z])(?:foo|bar|baz|my|your|some|sibling|new|name|xyz?|x)(?![a-z]))"
    r"|(?i:(?<![^/])(?:example|file(?:name)?|script|topic|url|link)s?\d?\.\w+$)"
)
_NOT_A_CLAIM = re.compile(
    r"\b(?:e\.g|examples?(?!/)|such as|for instance|add|put|touch|outputs?|if|optional|no|not|never|planned|todo|future"
    r"|former|formerly|legacy|upstream|your|would|could|might|repo|repository|project|its"
    r"|(?:creat|generat|writ|sav|produc|emit|stor|plac|mov|renam|remov|delet)(?:e[sd]?|ing|ten|s)?)\b"
)
_NOT_A_CLAIM_SIGN = re.compile(
    r"['’]s\b| (?:>>?|-o) *$|❌|创建|生成|例如|示例|如果|写入|保存|输出"
    r"|^\W*(?:good|bad|better|worse|avoid|wrong|right|(?:in)?correct)\W{0,3}:"
)
_EXAMPLE = re.compile(r"(?i)\b(?:e\.g|example|such as|like|not|never|avoid|bad|wrong)\b|❌")
_SHOWN = re.compile(r"(?i)\b(?:e\.g|example|incorrect|wrong)\b|❌|示例|例如")
# A block that is headed as an example, and the start of the line that explains it.
_DRAWN_EXAMPLE = re.compile(r"Example\W{0,8}```([^`]*+)```\s*+[^\n]*+\Z")
_ORDER = re.compile(
    r"(?i:\b(?:run|execute|see|read|load|follow|use|open|consult|refer to|check)(?: the)?:? )"
    r"[`*]{0,3}(?:(?:uv run )?(?:python3?|bash|sh|node) )?$"
)
_NOT_A_CLAIM_AFTER = re.compile(r"(?i)\b(?:if|optional|planned|todo|to be|not|soon|added|removed|from the|in the)\b")
_WHERE = re.compile(r"(?i)https?://|install|fallback|available")
_ITEM = re.compile(r"\n *[-*] [`*]{0,3}$")
_ITEM_GOES_ON = re.compile(r"[`*]{0,3} ?[-:–—：]")
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s|\n[ \t]*(?:[-*#|\r\n]|\d+\.)")
_COMMAND = re.compile(r"\b(?:python3?|bash|sh|node|run|tsx|bun|pwsh|Rscript|cat|[Rr]ead|[Ss]ee) +\"?$")
_IN_A_CHECKOUT = re.compile(
    r"(?i:\bclone|\brepo(?:sitory)?\b|checkout|\bcd |project root|upstream|github\.com/)|仓|源码|\bsrc/"
)
_SHELLS = ("", "bash", "sh", "shell", "console", "zsh", "powershell", "pwsh")
_HOME = re.compile(r"(?:/Users/|/home/|C:\\\\?Users\\\\?)([A-Za-z][\w.-]{1,31})[/\\][^\s`'\")]{0,200}")
_STOCK_USER = re.compile(
    r"(?i:.*(?:user|name|you|example|test|demo|admin|xx|app).*|developer|foo|public"
    r"|shared|default|runner|ubuntu|node|vscode|jovyan|linuxbrew|site|pi|ec2.*|coder|agent|claude|sandbox|work.*|git"
    r"|deploy|oracle|opc|hadoop|jenkins|root|nonroot|data|web|www|project.*|build.*)"
)
_STOCK_PERSON = re.compile(r"(?i:me|dev|alice|bob|john.*|jane.*|j?doe)")
_SKILL_WORD = re.compile(r"skill\b(?<=[`*] skill)")  # A search is quick only for a literal start.
_VERB = r"\b(?:[Uu]se|[Ii]nvoke|[Ll]oad|[Ss]ee|[Rr]un|[Cc]all|[Ff]ollow)(?: the)?"
_NAMED_BEFORE = re.compile(_VERB + r" [`*]{1,3}([a-z0-9]+(?:-[a-z0-9]+)+)[`*]*$")


class Mention(NamedTuple):
    text: str
    at: int
    """Its offset in the file's text."""


def without_own_folder(path: str) -> str:
    """`path` without a variable that stands for the skill's folder, such as `${CLAUDE_SKILL_DIR}/`."""
    return path[found.end() :] if (found := _OWN_FOLDER.match(path)) else path


def is_placeholder(path: str) -> bool:
    return _PLACEHOLDER.search(path) is not None


class Prose:
    def __init__(self, text: str) -> None:
        self.text, self._last_place = text, (0, 1)

    def paths(self) -> Iterator[Mention]:
        """Words that end like a file's name, other than addresses and the two parts of a link."""
        text = self.text
        for ending in _ENDING.finditer(text):
            at, end = ending.span()
            word = _PATH_BACKWARDS.match(text[max(at - 300, 0) : at][::-1])
            path = _MARKUP.sub("", word[0][::-1] if word else "") + ending[0]
            start = end - len(path)
            is_linked = text.endswith(("](", "]: "), 0, start) or text.startswith(("](", "`](", "**]("), end)
            if not is_linked and "://" not in path and start < at:
                yield Mention(path, start)

    def homes(self) -> Iterator[Mention]:
        """Paths in the home folder of one person."""
        for found in _HOME.finditer(self.text) if "/home/" in self.text or "Users" in self.text else ():
            is_whole = not re.match(r"[\w./}~)-]", self.text[found.start() - 1 : found.start()])
            if is_whole and not _STOCK_USER.fullmatch(found[1]):
                mention = Mention(found[0].rstrip(".,;"), found.start())
                if self.is_claim(mention) or not (_STOCK_PERSON.fullmatch(found[1]) or self._is_example(mention)):
                    yield mention

    def skills(self, plugin: str | None) -> Iterator[Mention]:
        """The names in "use the `name` skill", and in `plugin:name` for the skill's own plugin."""
        if plugin and f"{plugin}:" in self.text:
            name = "([a-z][a-z0-9]*+(?:-[a-z0-9]+)*+)"
            called = rf"{_VERB} (?:[`*]{{0,3}}/|[`*]{{1,3}}(?=\S+-)){re.escape(plugin)}:{name}[`* ]"
            for found in re.finditer(called, self.text):
                yield Mention(found[1], found.start(1))
        for found in _SKILL_WORD.finditer(self.text):
            if named := _NAMED_BEFORE.search(self.text, max(found.start() - 100, 0), found.start() - 1):
                yield Mention(named[1], named.start(1))

    def place(self, at: int) -> tuple[int, int]:
        """Its line and column. Lines are counted from the last place that was asked for, which is mostly near."""
        last, line = self._last_place
        line += self.text.count("\n", last, at) - self.text.count("\n", at, last)
        self._last_place = at, line
        return line, at - self.text.rfind("\n", 0, at)

    def language(self, at: int) -> str | None:
        """That of the code block at this offset. None in prose."""
        line = self.place(at)[0] if self._fences else 0
        block = self._fences[index - 1] if (index := bisect_right(self._fences, (line,))) else None
        return block.language if block and line <= block.last else None

    def is_claim(self, mention: Mention) -> bool:
        """Whether the text counts on the thing being there, rather than making it or giving it as an example."""
        language = self.language(mention.at)
        if language is not None and language not in _SHELLS:
            return False
        end = mention.at + len(mention.text)
        before = self.text[max(mention.at - 300, 0) : mention.at]
        if language is not None:  # In a block, only what a command runs or reads.
            before = before.rpartition("\n")[2]
            is_run = _COMMAND.search(before) is not None or (bool(language) and not before.strip())
            return is_run and not _SHOWN.search(self.text, max(mention.at - 250, 0), mention.at)
        drawn = _DRAWN_EXAMPLE.search(self.text, max(mention.at - 800, 0), mention.at)
        if drawn and f"── {mention.text.rpartition('/')[2]}" in drawn[1]:
            return False
        after = _SENTENCE_END.split(self.text[end : end + 60])[0].partition("\n")[0]
        before = _SENTENCE_END.split(before)[-1].lower()
        return not (_NOT_A_CLAIM.search(before) or _NOT_A_CLAIM_SIGN.search(before) or _NOT_A_CLAIM_AFTER.search(after))

    def is_order(self, mention: Mention) -> bool:
        """Whether a sentence tells the agent to read or run it."""
        before = self.text[max(mention.at - 40, 0) : mention.at]
        return self.language(mention.at) is None and _ORDER.search(before) is not None

    def says_where(self, mention: Mention) -> bool:
        """Whether its line goes on to tell how to get it, or what to do without."""
        rest = self.text[mention.at : mention.at + 300].partition("\n")[0]
        return _WHERE.search(rest) is not None

    def is_listed(self, mention: Mention) -> bool:
        """Whether it opens an item of a list, with words on what it is for, as in a skill's account of its files."""
        before, end = self.text[max(mention.at - 12, 0) : mention.at], mention.at + len(mention.text)
        return _ITEM.search(before) is not None and _ITEM_GOES_ON.match(self.text, end) is not None

    def _is_example(self, mention: Mention) -> bool:
        line = self.text[max(mention.at - 300, 0) : mention.at].rpartition("\n")[2]
        return self.language(mention.at) not in (None, *_SHELLS[1:]) or _EXAMPLE.search(line) is not None

    def is_in_checkout(self, near: Mention | None) -> bool:
        """Whether the text, or its stretch before a mention, is about working in some repository."""
        span = (max(near.at - 500, 0), near.at + 150) if near else None
        return _IN_A_CHECKOUT.search(self.text, *span) is not None if span else self._names_a_checkout

    @cached_property
    def _names_a_checkout(self) -> bool:
        return _IN_A_CHECKOUT.search(self.text) is not None

    @cached_property
    def _fences(self) -> list[Fence]:
        return list(fences(self.text))
