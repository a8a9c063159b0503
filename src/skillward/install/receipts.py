"""What this machine has installed. A receipt lies in the home, since a shared database knows no one machine's disk."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import msgspec

from skillward.errors import StoreError
from skillward.install.places import RECEIPTS, Scope
from skillward.system import replace_file


class Written(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One version that we put in a folder."""

    id: str
    fingerprint: str
    files: dict[str, str]
    executable: tuple[str, ...] = ()


class Choice(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A skill that is installed for the user. A project has the same in its lockfile."""

    agents: tuple[str, ...]
    also_as: tuple[str, ...] = ()


class Receipt(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    project: str | None
    folders: dict[str, list[Written]] = {}
    """A version is added before it is written, so after a kill the folder has one of those that are listed."""
    in_git: dict[str, Written] = {}
    """By folder, copies that git may have or bring back: those that were stopped, and those that await approval."""
    chosen: dict[str, Choice] = {}
    """By id."""
    in_service: dict[str, str] = {}
    """By id, the fingerprint that was in service when the project got the version that it has."""
    locked: dict[str, str] = {}
    """By id, that version. It stays while the lockfile has an earlier one, as on another branch."""


def read(scope: Scope) -> Receipt:
    return _read(Path(scope.receipt)) or Receipt(project=scope.project)


def write(scope: Scope, receipt: Receipt) -> None:
    replace_file(scope.receipt, msgspec.json.encode(receipt))


def scopes(home: Path, on_error: Callable[[StoreError], None]) -> Iterator[tuple[Scope, Receipt]]:
    """Every place where this home has installed anything."""
    for path in sorted((home / RECEIPTS).glob("*.json")):
        try:
            receipt = _read(path)
        except StoreError as error:
            on_error(error)
        else:
            if receipt:
                yield Scope(str(home), receipt.project), receipt


def copies(home: Path) -> set[tuple[str, str]]:
    """The id and the fingerprint of each version that this home has installed anywhere."""
    folders = (item for _, receipt in scopes(home, lambda _: None) for item in receipt.folders.items())
    return {(each.id, each.fingerprint) for folder, versions in folders if os.path.lexists(folder) for each in versions}


def _read(path: Path) -> Receipt | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Receipt)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = "Delete it, and run `skillward sync` in its project, or install the user's skills again."
        raise StoreError(f"{path} cannot be read: {error}. {remedy}") from None
