"""Places that deserve a reviewer's eye. Notes advise; none approves or refuses anything.

`rulebook/` has the rules and `rules.py` their notation. `statements.py` cuts a file into sentences and commands, and
`flows.py` follows values through names. `triggers.py` picks the rules that a statement has the words for, from the
index that `indexing.py` writes, and `matching.py` applies them. `clauses.py` tells how far a warning holds. `hidden.py`
finds what a person would not see, `powers.py` what a client acts on, and `examine.py` puts it together for one skill.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from skillward.limits import LIMITS
from skillward.review.notes.note import LINKS, Note

__all__ = ["RULES_DIGEST", "Note", "Risk", "risk_of", "skill_notes"]

Risk = Literal["high", "low", "none"]


def skill_notes(files: Mapping[str, bytes], approved: Mapping[str, bytes] | None = None) -> list[Note]:
    """Notes on a skill's files, high ones first. Those that the `approved` version had too are marked as accepted."""
    from skillward.review.notes.examine import examine  # Most commands need only the type.

    return examine(files, approved)


def risk_of(notes: Iterable[Note]) -> Risk:
    """The highest level among the notes that nobody has accepted. Links alone are no risk."""
    levels = {note.level for note in notes if not note.accepted and note.kind != LINKS}
    return "high" if "high" in levels else "low" if levels else "none"


def _digest() -> str:
    here = Path(__file__).parent
    borrowed = [here.parents[1] / "skill" / "inert.py", here.parents[1] / "trust" / "grants.py"]
    sources = [file.read_bytes() for file in (*sorted([*here.glob("*.py"), *here.glob("rulebook/*.*")]), *borrowed)]
    limits = f"{LIMITS.notes_of_a_kind} {LIMITS.file_findings}".encode()
    return "sha256:" + hashlib.sha256(b"\0".join([*sources, limits])).hexdigest()


RULES_DIGEST = _digest()
"""Changes whenever the rules or the engine do, so that stored notes can be made again."""
