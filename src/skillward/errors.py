"""Every expected failure, sorted by who can fix it. The class gives the exit code.

A message never quotes a server's own words, because it may reach a model. Those go in `detail`, for people.
"""

from skillward.rules import Rule


class SkillwardError(Exception):
    """A failure with a stable `rule` name, which the audit records."""

    exit_code = 1
    rule: Rule = "failed"

    def __init__(self, message: str, *, rule: Rule | None = None, detail: str = "") -> None:
        super().__init__(message)
        self.rule = rule or self.rule
        self.detail = detail

    def for_people(self) -> str:
        """The message with the server's own words. Never give this to a model."""
        return f"{self} ({self.detail})" if self.detail else str(self)


class UsageError(SkillwardError):
    """The caller asked for something that makes no sense."""

    exit_code = 2
    rule: Rule = "usage"


class UnknownSkill(SkillwardError):
    """No such server, skill or file."""

    rule: Rule = "unknown"


class ToolRefused(SkillwardError):
    """A tool call was not made, or its result was not passed on. A model can act on the message."""

    rule: Rule = "tool-refused"


class ApprovalNeeded(SkillwardError):
    """A reviewer has to decide."""

    exit_code = 3
    rule: Rule = "not-approved"


class GrantNeeded(ApprovalNeeded):
    """The skill is approved, but this part of it needs a grant."""

    rule: Rule = "not-granted"


class VerificationFailed(SkillwardError):
    """The server sent something other than what its entry describes."""

    exit_code = 4
    rule: Rule = "verification-failed"


class SkillUnusable(SkillwardError):
    """The skill's author or server has to fix it."""

    exit_code = 4
    rule: Rule = "unusable"


class ServerUnreachable(SkillwardError):
    """The server did not start, connect or answer in time."""

    exit_code = 5
    rule: Rule = "unreachable"


class ServerFault(SkillwardError):
    """The server answered with an error, broke the protocol or went past a limit."""

    rule: Rule = "server-fault"


class ScannerFailed(SkillwardError):
    """An outside scanner gave no result, which is never a clean one."""

    rule: Rule = "scanner-failed"


class StoreError(SkillwardError):
    """The operator has to fix the database or the home folder."""

    rule: Rule = "store"
