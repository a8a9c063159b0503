"""Untrusted text as HTML. It never becomes a link, an image or markup of its own, and none of it is left out."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from skillward.skill.inert import visible

_SPELLED = re.compile(r"&lt;U\+([0-9A-F]{4,6})&gt;")
_COMMENT = re.compile(r"&lt;!--(?:[^<\n]*?--&gt;|[^<\n]*)")
_IN_EMOJI = ("FE0F", "200D")
_WORD = re.compile(r"[^\W_]")

# Each rule that is left off would hide an address, a title or a comment, or spell one character with others.
_markdown = MarkdownIt("zero").enable(
    ["blockquote", "code", "fence", "heading", "lheading", "hr", "list", "table", "backticks", "emphasis", "newline"]
)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def marked(text: str) -> Markup:
    """`text` escaped, with its hidden characters and comments highlighted."""
    return _highlight(str(escape(visible(text))))


def rendered(text: str) -> Markup:
    """Markdown as HTML. A block of which rendering would lose a letter, as of a table's extra cell, stays source."""
    source = visible(text.replace("\r\n", "\n"))
    lines, done, blocks = source.split("\n"), 0, []
    for tokens in _blocks(_markdown.parse(source)):
        end = tokens[0].map[1] if tokens[0].map else done
        blocks.append(_block(tokens, "\n".join(lines[done:end])))
        done = end
    return _highlight("".join([*blocks, _block([], "\n".join(lines[done:]))]))


def _highlight(escaped: str) -> Markup:
    def spelled(found: re.Match[str]) -> str:
        return f'<mark class="hidden-character{" faint" * (found[1] in _IN_EMOJI)}">{found[0]}</mark>'

    return Markup(_SPELLED.sub(spelled, _COMMENT.sub(r'<mark class="comment">\g<0></mark>', escaped)))


def _blocks(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    start = 0
    for index, token in enumerate(tokens):
        if token.level == 0 and token.nesting != 1:
            yield tokens[start : index + 1]
            start = index + 1


def _block(tokens: Sequence[Token], source: str) -> str:
    numbers = ""
    for token in tokens:
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):  # A skill's headings are no part of the page's outline.
            token.attrs = {"class": f"heading {token.tag}"} if token.nesting == 1 else {}
            token.tag = "p"
        elif token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info
            numbers += token.info
        elif token.type == "fence" and token.info.strip():
            token.content, token.info = f"{token.markup}{token.info}\n{token.content}{token.markup}", ""
    page = _markdown.renderer.render(tokens, _markdown.options, {})
    shown = html.unescape(re.sub(r"<[^>]*>", "", page)) + numbers
    if Counter(_WORD.findall(source)) - Counter(_WORD.findall(shown)):
        return f"<pre>{escape(source.strip(chr(10)))}</pre>"
    return str(page)
