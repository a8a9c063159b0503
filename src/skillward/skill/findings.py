"""One thing that is wrong with a skill, a document or a server, and where."""

from typing import Literal

import msgspec

Severity = Literal["error", "warning", "note"]


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    message: str
    fix: str = ""
    file: str = ""
    line: int | None = None
    column: int | None = None
    pointer: str | None = None

    @property
    def place(self) -> str:
        position = "".join(f":{number}" for number in (self.line, self.column) if number)
        return f"{self.file}{position}" + (f"#{self.pointer}" if self.pointer else "")
