"""The tag under which a server's content enters a model's context."""

import hashlib
import re
from html import escape

_LOOKALIKE = re.compile(r"<(?=\s{0,8}/?\s{0,8}untrusted-skill)", re.IGNORECASE)


def tagged(text: str, *, server: str, skill: str) -> str:
    """`text` between tags that it can neither close nor imitate.

    The tag's name ends in a hash of the text, which the text cannot contain, and lookalikes inside are escaped.
    """
    tag = "untrusted-skill-" + hashlib.sha256(text.encode()).hexdigest()[:16]
    body = _LOOKALIKE.sub("&lt;", text).removesuffix("\n")
    return f'<{tag} server="{escape(server)}" skill="{escape(skill)}">\n{body}\n</{tag}>'
