"""A server's source in a lockfile: the same in every checkout, and not trusted when it comes back."""

import os
import shlex
from pathlib import Path

from msgspec.structs import replace

from skillward.errors import UsageError
from skillward.source import WEB_URL, Source
from skillward.sources.parsing import check_source, parse_source
from skillward.system import find_program, program_name
from skillward.trust.records import ServerRecord

_ROOT = "${LOCK_DIR}"


def portable(source: Source, root: Path) -> Source:
    """Paths below `root` become relative to it, and a program that is on the PATH becomes its name."""
    shared = sorted(source.settings.keys() - source.unshared)
    source = replace(
        source,
        env=tuple(sorted({*source.env, *source.unshared})),
        header_env=dict(sorted(source.header_env.items())),
        settings={name: _below(source.settings[name], root, _ROOT) for name in shared},
        unshared=(),
    )
    if source.kind != "stdio":
        return replace(source, location=_below(source.location, root, "."))
    program, *arguments = (_below(word, root, _ROOT) for word in source.command)
    if (found := find_program(name := program_name(program))) and Path(found) == Path(program):
        program = name
    return replace(source, command=(program, *arguments), cwd=source.cwd and _below(source.cwd, root, "."))


def local(source: Source, root: Path) -> Source:
    """What `skillward add` would have stored here. Raises `UsageError` for what it would have refused."""
    if source.kind == "team":
        raise UsageError(f"Only a team's gateway can reach its source {source.location!r:.80}. Run `skillward join`.")
    if source.kind == "stdio":
        words = [_anchored(word, root, _ROOT) for word in source.command]
        if not words or "\0" in f"{''.join(words)}{source.cwd}":
            raise UsageError("Its command is empty or has a NUL character.")
        found = replace(parse_source(command=words), cwd=_anchored(source.cwd or ".", root, "."))
    else:
        location = _anchored(source.location, root, ".")
        if source.kind == "archive" and not (WEB_URL.match(location) or os.path.isabs(location)):
            raise UsageError("Its archive is neither a URL nor a path that starts with / or ./.")
        if source.kind == "folder" and os.path.isabs(source.location) and not os.path.isdir(location):
            remedy = "Put it there, or have the skills installed from a repository or from inside the project."
            raise UsageError(f"Its source is the folder {location!r:.200}, which this machine lacks. {remedy}")
        # With the prefix, an archive that this checkout lacks is a source that cannot be read, not a wrong lockfile.
        address = replace(source, location=location).address
        found = parse_source(f"archive+{address.removeprefix('archive+')}" if source.kind == "archive" else address)
    if found.kind != source.kind:
        raise UsageError(f"Its address is not of the kind {source.kind}.")
    settings = {name: _anchored(value, root, _ROOT) for name, value in source.settings.items()}
    found = replace(found, **source.options | {"settings": settings})
    check_source(found)
    return found


def remark_on_path(label: str, locked: Source) -> str | None:
    """For a source that other checkouts may not find."""
    if any(map(os.path.isabs, [locked.location, locked.cwd or "", *locked.command[:1]])):
        return f"{label} has a path outside the lockfile's folder, so it matches only where that path is the same."
    return None


def powers(source: Source) -> list[str]:
    """What contacting this source would do that only a person at a terminal can allow."""
    found = [f"run {source.address.removeprefix('-- ')} in {source.cwd}"] if source.kind == "stdio" else []
    if source.settings:  # One such as NODE_OPTIONS chooses what runs, as much as the command does.
        found.append(f"set {shlex.join(f'{name}={value}' for name, value in source.settings.items())} for it")
    if source.variables:
        receiver = "it" if source.kind == "stdio" else source.address
        found.append(f"give {receiver} your {', '.join('$' + name for name in source.variables)}")
    if source.client_id or source.issuer or source.scopes:  # A service may not ask again about a client that it knows.
        terms = {"at": source.issuer, "as the client": source.client_id, "with the scopes": " ".join(source.scopes)}
        how = " ".join(f"{words} {value}" for words, value in terms.items() if value)
        found.append(f"have you sign in to {source.address} {how}")
    return found


def _below(text: str, root: Path, anchor: str) -> str:
    if not os.path.isabs(text) or not Path(text).is_relative_to(root):
        return text
    return "/".join([anchor, *Path(text).relative_to(root).parts])


def _anchored(text: str, root: Path, anchor: str) -> str:
    first, _, rest = text.partition("/")
    return str(root / rest) if first == anchor else text


def has_moved(server: ServerRecord, locked: Source, root: Path) -> bool:
    """Whether a lockfile in `root` names this server by an address that it has left."""
    return any(portable(each, root).publisher == locked.publisher for each in server.moved_from)
