"""Where skills come from. A source holds the names of environment variables, never their values."""

import shlex
from typing import Literal

import msgspec

SourceKind = Literal["http", "stdio", "folder", "git"]


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: SourceKind
    location: str = ""
    """The MCP URL, the absolute folder, or the git URL without `git+` and `@REF`."""
    ref: str | None = None
    command: tuple[str, ...] = ()
    """With an absolute program."""
    cwd: str | None = None
    env: tuple[str, ...] = ()
    """Variables that a stdio server inherits from us."""
    token_env: str | None = None
    """The variable that holds a bearer token."""
    header_env: dict[str, str] = {}
    """Header names, and the variables that hold their values."""
    oauth: bool = False

    @property
    def address(self) -> str:
        """The source as a person would type it."""
        if self.kind == "stdio":
            return "-- " + shlex.join(self.command)
        if self.kind == "git":
            return f"git+{self.location}" + (f"@{self.ref}" if self.ref else "")
        return self.location

    @property
    def identity(self) -> tuple[object, ...]:
        """Two sources offer the same skills if this is equal. Credentials are no part of it."""
        return self.kind, self.location, self.ref, self.command, self.cwd

    @property
    def publisher(self) -> tuple[object, ...]:
        """`identity` without the ref, and without the endings that git ignores. Decisions are bound to this."""
        location = self.location.rstrip("/").removesuffix(".git").rstrip("/") if self.kind == "git" else self.location
        return self.kind, location, self.command, self.cwd
