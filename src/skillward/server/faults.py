"""The JSON-RPC errors that both request paths answer with."""

from skillward.errors import SkillwardError, UsageError
from skillward.rules import Rule

INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603


class NotServed(SkillwardError):
    """One answer for all that a caller may not have, so that a hidden skill looks like one that never was."""

    rule: Rule = "unknown"

    def __init__(self, uri: str) -> None:
        super().__init__("Nothing of that kind is served at this URI.")
        self.uri = uri


def wire_error(error: SkillwardError) -> dict[str, object]:
    if isinstance(error, NotServed):
        return {"code": INVALID_PARAMS, "message": str(error), "data": {"uri": error.uri}}
    return {"code": INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR, "message": str(error)}
