"""The servers of an editor's `mcp.json` or of Claude Code's `~/.claude.json`, as sources.

One server that cannot be taken over never costs another. No sentence repeats a value from the file or the
environment, since any of them may be a secret.
"""

import json
import os
import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import json5
import msgspec

from skillward.cli.config import ENTRY_NAME
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.documents import check_json_size
from skillward.skill.inert import one_line
from skillward.skill.rules import NAME_CHARS, is_name
from skillward.source import Source
from skillward.sources.parsing import check_source
from skillward.system import find_program, saved_text

_REFERENCE = re.compile(r"\$\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?")
_ORIGIN = re.compile(r"https?://[\w.:\[\]-]+(?:/|/mcp)?")
_OUR_PROGRAM = re.compile(r"(?:.*[/\\])?skillward(?:\.exe|[\[@=].*)?")
_METADATA_PATH = re.compile(r"/\.well-known/(?:oauth-authorization-server|openid-configuration)")
# Nobody has chosen to store what is imported, so these doubt far more than `add --set` does.
_SECRET_WORD = re.compile(
    r"key|token|secret|pass|pwd|auth|cred|cookie|session|private|bearer|jwt|dsn|salt|sign|seed|mnemonic|hook|licen[cs]e"
    r"|(?<![a-z])(?:pat|pin|pw|sk|otp|code)(?![a-z])",
    re.IGNORECASE,
)
# A short password under an innocent name looks like any word, so only these names have their values in a lockfile.
_SETTING_NAME = re.compile(
    r"(?:.*[_-])?(?:region|zone|level|mode|env|environment|stage|debug|host|port|url|path|dir|file|model|version"
    r"|format|lang|locale|tz|timezone|timeout|transport)",
    re.IGNORECASE,
)
_SECRET_SHAPE = re.compile(
    r"[$?#]|:.*@"  # A reference in another syntax, a query, or a user with a password.
    r"|[A-Za-z]{20}|(?=[\w+-]{0,64}\d)[\w+-]{16}"  # Too long for a word.
    r"|(?=[^\W_]{0,64}\d)(?=[^\W_]{0,64}[A-Za-z])[^\W_]{8}"  # Letters mixed with digits.
)


class _OAuth(msgspec.Struct, rename="camel"):
    enabled: bool = True
    client_id: str | None = None
    client_secret: str | None = None
    callback_port: int | None = None
    scopes: str | list[str] = ""
    auth_server_metadata_url: str | None = None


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
    oauth: _OAuth | bool | None = None
    auth: Any = None
    """Where Cursor has its OAuth client."""
    disabled: bool = False
    sandbox_enabled: bool = False


class _Found(NamedTuple):
    name: str
    raw: object
    project: Path | None = None
    """The folder of the Claude Code project that alone has this server."""
    disabled: bool = False


def read_servers(path: str | os.PathLike[str]) -> tuple[dict[str, Source], list[str]]:
    """The file's servers by label, and a sentence for each one that was left out or changed."""
    path = Path(os.path.abspath(path))
    workspace = path.parent.parent if path.parent.name in (".vscode", ".cursor") else path.parent
    entries = _entries(_document(path), path)
    legal = {entry.name for entry in entries if is_name(entry.name)}
    sources: dict[str, Source] = {}
    first_of: dict[str, Source] = {}
    sentences = []
    for name, raw, project, disabled in entries:
        wanted = f"{name} {project.name}" if project and name in first_of else name
        label = name if name in legal and name not in sources else _label(wanted, legal | sources.keys())
        shown = f"{name!r:.80}" + (f" of the project {project.name!r:.80}" if project else "")
        importer = _Importer(label, project or workspace)
        try:
            entry = msgspec.convert(raw, _Entry)
            entry.disabled |= disabled
            source = importer.source(entry)
        except (UsageError, msgspec.ValidationError, UnicodeError) as error:
            sentences.append(f"{shown} was left out: {error}")
            continue
        if project and first_of.get(name) == source:  # People add one server to each of their projects.
            continue
        sources[label] = source
        first_of.setdefault(name, source)
        if changes := [f"Its label is {label}."] * (label != name) + importer.changes:
            sentences.append(f"{shown}: {' '.join(dict.fromkeys(changes))}")
    return sources, [one_line(sentence) for sentence in sentences]


def _document(path: Path) -> object:
    remedy = "Copy its servers into a file of their own."
    try:
        with path.open("rb") as file:
            data = file.read(LIMITS.mcp_json_bytes + 1)
        if len(data) > LIMITS.mcp_json_bytes:
            raise UsageError(f"{path} is over {LIMITS.mcp_json_bytes:,} bytes. {remedy}")
        try:
            check_json_size(data)
        except ValueError as cause:
            raise UsageError(f"{path} is too large: {cause}. {remedy}") from None
        text = saved_text(data)
        with suppress(ValueError):
            return json.loads(text)
        if len(data) > LIMITS.mcp_json5_bytes:
            raise UsageError(f"{path} is over {LIMITS.mcp_json5_bytes:,} bytes, and is not plain JSON. {remedy}")
        return json5.loads(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        place = re.match(r"<string>:(\d+) .* column (\d+)", str(error))
        where = f" at line {place[1]}, column {place[2]}" if place else ""
        raise UsageError(f"{path} is not valid JSON{where}.") from None


def _entries(document: object, path: Path) -> list[_Found]:
    """Those for every project first, so that they keep their names."""
    top = document if isinstance(document, dict) else {}
    tables = [top[key] for key in ("mcpServers", "servers") if key in top]
    projects = {
        folder: project
        for folder, project in (top["projects"].items() if isinstance(top.get("projects"), dict) else ())
        if isinstance(project, dict) and isinstance(project.get("mcpServers"), dict)
    }
    if not (tables or projects) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f'Expected an object of servers under "mcpServers" or "servers" in {path}.')
    entries = [_Found(name, raw) for table in tables for name, raw in table.items()]
    for folder, project in projects.items():
        off = project.get("disabledMcpServers")
        for name, raw in project["mcpServers"].items():
            entries.append(_Found(name, raw, path.parent / folder, isinstance(off, list) and name in off))
    return entries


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
            raise UsageError("The place where it runs is not a folder here.")
        name = os.path.expanduser(words[0])
        if not (program := find_program(os.path.join(cwd, name) if os.path.dirname(name) else name)):
            raise UsageError('Its "command" is not a program here. Install it, or give its full path.')
        env, settings = self._environment(entry)
        if entry.env_file:
            self.changes.append('Its "envFile" is not read. Add it again with --env for each variable that it needs.')
        # Not `resolve`: a virtual environment's Python is a symlink that must stay one.
        command = (os.path.abspath(program), *words[1:])
        unshared = tuple(name for name, value in settings.items() if not _is_surely_a_setting(name, value))
        return Source(kind="stdio", command=command, cwd=cwd, env=env, settings=settings, unshared=unshared)

    def _environment(self, entry: _Entry) -> tuple[tuple[str, ...], dict[str, str]]:
        """The variables that it inherits by name, and those whose values are stored."""
        given = {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in (entry.env or {}).items()
            if value not in (None, "")
        }
        ready = {name for name, value in given.items() if self._variable(value) == name and os.environ.get(name)}
        settings = {
            name: plain for name, value in given.items() if name not in ready and (plain := self._setting(name, value))
        }
        env = tuple(name for name in given if name not in settings)
        if settings:
            self.changes.append(f"Stored with their values: {', '.join(settings)}.")
        if unset := [name for name in env if name not in ready]:
            self.changes.append(f"Set {', '.join(unset)} wherever Skillward runs: what may be a secret is not stored.")
        return env, settings

    def _setting(self, name: str, value: str) -> str | None:
        """The value with its references filled in, if that is plainly no secret."""
        trial = _Importer(self.label, self.workspace)
        try:
            value = trial._expand(value)
            check_source(Source(kind="stdio", command=("-",), settings={name: value}))
        except UsageError:
            return None
        is_plain = value.lower() in ("true", "false") or (os.path.isabs(value) and os.path.exists(value))
        # A path that does not exist yet is judged by its part below the workspace.
        rest = value.removeprefix(str(self.workspace))
        if not is_plain and (_SECRET_WORD.search(f"{name}={rest}") or _SECRET_SHAPE.search(rest)):
            return None
        self.changes += trial.changes
        return value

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
        source = Source(kind="http", location=url, token_env=token_env, header_env=header_env)
        oauth = _OAuth() if entry.oauth is True else entry.oauth
        if isinstance(auth := entry.auth, dict) and "CLIENT_ID" in auth:
            keys = {"CLIENT_ID": "clientId", "CLIENT_SECRET": "clientSecret"}
            oauth = msgspec.convert({keys.get(key, key): value for key, value in auth.items()}, _OAuth)
        return self._signing_in(source, oauth) if oauth and oauth.enabled and not token_env else source

    def _signing_in(self, source: Source, oauth: _OAuth) -> Source:
        secret = oauth.client_id and oauth.client_secret
        scopes = oauth.scopes if isinstance(oauth.scopes, str) else " ".join(oauth.scopes)
        issuer, is_standard = _METADATA_PATH.subn("", self._expand(oauth.auth_server_metadata_url or ""))
        source = msgspec.structs.replace(
            source,
            oauth=True,
            client_id=self._expand(oauth.client_id or "") or None,
            client_secret_env=self._holder(secret, "client_secret", "its client's secret") if secret else None,
            callback_port=oauth.callback_port,
            scopes=tuple(scopes.split()),
            issuer=issuer if is_standard else None,
        )
        self.changes.append(f"Sign in with `skillward login {self.label}`.")
        if source.client_id and not secret:  # Claude Code has it in the system's keychain.
            self.changes.append("If its client has a secret, add --client-secret-env VARIABLE.")
        if source.client_id and not source.callback_port:
            self.changes.append("If its client allows only one redirect URI, add --callback-port PORT.")
        if issuer and not is_standard:
            self.changes.append('Its "authServerMetadataUrl" is not kept; add --issuer URL if it needs one.')
        return source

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
            raise UsageError(
                "Its command, URL or client has a ${...} that only its editor can fill in. Add it by hand."
            )
        name, default = found.groups()
        value = os.environ.get(name)
        if not value and default is None:
            raise UsageError(f"It uses {name}, which is not set. Set it, and import the file again.")
        if value and not (_ORIGIN.fullmatch(value) or (os.path.isabs(value) and os.path.exists(value))):
            raise UsageError(
                f"The value of {name} would be stored with its command, URL or client. Write it into the file if "
                'it is no secret, or else pass it through "env" or "headers".'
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


def _is_surely_a_setting(name: str, value: str) -> bool:
    return bool(_SETTING_NAME.fullmatch(name)) or value.lower() in ("true", "false") or os.path.isabs(value)
