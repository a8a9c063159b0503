"""The servers of an editor's `mcp.json`, as sources.

One server that cannot be taken over never costs another. No sentence repeats a value from the file or the
environment, since any of them may be a secret.
"""

import os
import re
import shutil
import unicodedata
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import Any

import json5
import msgspec

from skillward.cli.config import ENTRY_NAME
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.inert import one_line
from skillward.skill.rules import NAME_CHARS, is_name
from skillward.source import Source
from skillward.sources.parsing import check_source

_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?")
_ORIGIN = re.compile(r"https?://[\w.:\[\]-]+(?:/|/mcp)?")
_OUR_PROGRAM = re.compile(r"(?:.*[/\\])?skillward(?:\.exe|[\[@=].*)?")


class _Entry(msgspec.Struct, rename="camel"):
    """The keys that clients agree on, or that change what a server is. Others are ignored."""

    type: str = ""
    command: str = ""
    args: list[str | int] = []
    cwd: str | None = None
    env: dict[str, str | int | float | bool | None] | None = None
    env_file: str | None = None
    url: str = ""
    server_url: str = ""
    headers: dict[str, str] | None = None
    headers_helper: str | None = None
    oauth: Any = None
    disabled: bool = False
    sandbox_enabled: bool = False


def read_servers(path: str | os.PathLike[str]) -> tuple[dict[str, Source], list[str]]:
    """The file's servers by label, and a sentence for each one that was left out or changed."""
    path = Path(os.path.abspath(path))
    workspace = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    entries = _entries(path)
    legal = {name for name, _ in entries if is_name(name)}
    sources: dict[str, Source] = {}
    sentences = []
    for name, raw in entries:
        label = name if name in legal and name not in sources else _label(name, legal | sources.keys())
        importer = _Importer(label, workspace)
        try:
            sources[label] = importer.source(msgspec.convert(raw, _Entry))
        except (UsageError, msgspec.ValidationError, UnicodeError) as error:
            sentences.append(f"{name!r:.80} was left out: {error}")
            continue
        if changes := [f"Its label is {label}."] * (label != name) + importer.changes:
            sentences.append(f"{name!r:.80}: {' '.join(dict.fromkeys(changes))}")
    return sources, [one_line(sentence) for sentence in sentences]


def _entries(path: Path) -> list[tuple[str, object]]:
    try:
        with path.open("rb") as file:
            data = file.read(LIMITS.mcp_json_bytes + 1)
        if len(data) > LIMITS.mcp_json_bytes:
            raise UsageError(
                f"{path} is over {LIMITS.mcp_json_bytes:,} bytes. Copy its servers into a file of their own."
            )
        document = json5.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        place = re.match(r"<string>:(\d+) .* column (\d+)", str(error))
        where = f" at line {place[1]}, column {place[2]}" if place else ""
        raise UsageError(f"{path} is not valid JSON{where}.") from None
    tables = [document[key] for key in ("mcpServers", "servers") if isinstance(document, dict) and key in document]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f'Expected an object of servers under "mcpServers" or "servers" in {path}.')
    return [entry for table in tables for entry in table.items()]


def _label(name: str, taken: Collection[str]) -> str:
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    stem = "-".join(re.findall("[a-z0-9]+", plain.lower())) or "server"
    suffixes = (f"-{number}" if number > 1 else "" for number in range(1, len(taken) + 2))
    labels = (stem[: NAME_CHARS - len(suffix)].rstrip("-") + suffix for suffix in suffixes)
    return next(label for label in labels if label not in taken)


class _Importer:
    """Turns one entry into a source, noting what its user has to do. Raises `UsageError` to leave it out."""

    def __init__(self, label: str, workspace: Path) -> None:
        self.label, self.workspace, self.changes = label, workspace, list[str]()
        self._places = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def source(self, entry: _Entry) -> Source:
        words, url = [entry.command, *map(str, entry.args)], entry.url or entry.server_url
        ours = any(_OUR_PROGRAM.fullmatch(word) and after == "gateway" for word, after in pairwise(words))
        for applies, reason in (
            (ours or (url and self.label == ENTRY_NAME), "It is Skillward's own gateway, which would serve itself."),
            (entry.disabled, "It is disabled."),
            (entry.sandbox_enabled, "It asks for a sandbox, and Skillward would run it without one."),
            (
                entry.type in ("sse", "ws"),
                "Its transport is not supported. Add its Streamable HTTP URL, if it has one.",
            ),
            (entry.headers_helper, "A program makes its headers. Add it by hand with --token-env or --header-env."),
            (bool(url) == bool(entry.command), 'It needs either a "command" or a "url".'),
        ):
            if applies:
                raise UsageError(reason)
        source = self._http(entry, self._expand(url)) if url else self._stdio(entry, [*map(self._expand, words)])
        check_source(source)
        return source

    def _stdio(self, entry: _Entry, words: list[str]) -> Source:
        folder = os.path.expanduser(self._expand(entry.cwd or ""))
        if any("\0" in word for word in (*words, folder)):
            raise UsageError("Its command has a NUL character.")
        if not os.path.isdir(cwd := os.path.abspath(self.workspace / folder)):
            raise UsageError('Its "cwd" is not a folder here.')
        name = os.path.expanduser(words[0])
        if not (program := shutil.which(os.path.join(cwd, name) if os.path.dirname(name) else name)):
            raise UsageError('Its "command" is not a program here. Install it, or give its full path.')
        env = {name: str(value) for name, value in (entry.env or {}).items() if value not in (None, "")}
        for name, value in env.items():
            if _holds_credential(f"{name}=", value):
                raise UsageError(f'{name} holds a credential. Set that variable, and write "${{{name}}}" in the file.')
        if unset := [name for name, value in env.items() if self._variable(value) != name or not os.environ.get(name)]:
            self.changes.append(f"Set {', '.join(unset)} wherever Skillward runs: it stores no values of variables.")
        if entry.env_file:
            self.changes.append('Its "envFile" is not read. Add it again with --env for each variable that it needs.')
        # Not `resolve`: a virtual environment's Python is a symlink that must stay one.
        return Source(kind="stdio", command=(os.path.abspath(program), *words[1:]), cwd=cwd, env=tuple(env))

    def _http(self, entry: _Entry, url: str) -> Source:
        if not url.lower().startswith(("http://", "https://")):
            raise UsageError("Its URL is not an http(s) one.")
        token_env, header_env = None, {}
        for header, value in (entry.headers or {}).items():
            if _holds_credential(f"{header}: ", value):
                remedy = 'Put that in an environment variable, and write "${VARIABLE}" in its place.'
                raise UsageError(f"Its {header} header holds a credential. {remedy}")
            scheme, _, token = value.strip().partition(" ")
            if header.lower() == "authorization" and scheme.lower() == "bearer":
                token_env = self._holder(token, "token", "its bearer token")
            elif value.strip():
                header_env[header] = self._holder(value, header, f"the whole value of its {header} header")
        if oauth := entry.oauth not in (None, False) and not token_env:
            self.changes.append(f'Its "oauth" settings are not kept. Sign in with `skillward login {self.label}`.')
        return Source(kind="http", location=url, token_env=token_env, header_env=header_env, oauth=oauth)

    def _holder(self, value: str, suffix: str, content: str) -> str:
        """The variable that `value` refers to, or else a new one that its user has to set."""
        own = self._variable(value)
        name = own or re.sub("[^A-Z0-9]", "_", f"mcp_{self.label}_{suffix}".upper())
        if not (own and os.environ.get(name)):
            self.changes.append(f"Set {name} to {content} wherever Skillward runs.")
        return name

    def _variable(self, value: str) -> str | None:
        """The environment variable that is all of `value`."""
        reference = _REFERENCE.fullmatch(value.strip())
        found = reference and reference[1] not in self._places and _VARIABLE.fullmatch(reference[1])
        return found[1] if found else None

    def _expand(self, text: str) -> str:
        return _REFERENCE.sub(lambda reference: self._value(reference[1]), text)

    def _value(self, reference: str) -> str:
        """What a reference in a command or URL stands for. This gets stored, so it must be plainly no secret."""
        if reference in self._places:
            return self._places[reference]
        if not (found := _VARIABLE.fullmatch(reference)):
            raise UsageError("Its command or URL has a ${...} that only its editor can fill in. Add it by hand.")
        name, default = found.groups()
        value = os.environ.get(name)
        if not value and default is None:
            raise UsageError(f"It uses {name}, which is not set. Set it, and import the file again.")
        if value and not (_ORIGIN.fullmatch(value) or (os.path.isabs(value) and os.path.exists(value))):
            raise UsageError(
                f"The value of {name} would be stored with its command or URL. Write it into the file if it is no "
                'secret, or else pass it through "env" or "headers".'
            )
        self.changes.append(f"{name} was filled in once, and later changes to it have no effect.")
        return value or default


def _holds_credential(prefix: str, value: str) -> bool:
    """Whether `add` would refuse this setting as an argument. References count as variables, or as their defaults."""
    literal = _REFERENCE.sub(lambda reference: reference[1].partition(":-")[2] or "$", value)
    literal = re.sub(r"(?<=://)[^/@]*\$@", "", literal)
    try:
        check_source(Source(kind="stdio", command=(prefix + literal,)))
    except UsageError:
        return True
    return False
