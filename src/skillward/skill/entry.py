"""A skill's entry, as `skills/list` and `skills/get` carry it, and its fingerprint."""

import json
import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from skillward.limits import LIMITS, MIB
from skillward.rules import Rule
from skillward.skill import rules
from skillward.skill.frontmatter import Fields
from skillward.skill.uri import UriError, name_of, path_within, root_of

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_JSON_BYTES_A_CHAR = 8  # More than any character of YAML can take as JSON.
_canonical = msgspec.json.Encoder(order="sorted").encode


class EntryError(ValueError):
    """Why an entry is unusable. The message may quote the server, and `pointer` leads to the fault in the entry."""

    def __init__(self, rule: Rule, message: str, pointer: str = "") -> None:
        super().__init__(message)
        self.rule, self.pointer = rule, pointer


class File(msgspec.Struct, frozen=True, gc=False, order=True):
    uri: str
    digest: str
    size: int


class Entry(msgspec.Struct, frozen=True, gc=False):
    """Encodes to the wire form. Its properties hold only once `check_entry` has passed."""

    uri: str
    frontmatter: Fields
    resources: tuple[File, ...] | Literal["dynamic"]

    @property
    def name(self) -> str:
        return str(self.frontmatter["name"])

    @property
    def description(self) -> str:
        return str(self.frontmatter["description"])

    @property
    def root(self) -> str:
        return root_of(self.uri)

    @property
    def dynamic(self) -> bool:
        return self.resources == "dynamic"

    @property
    def files(self) -> tuple[File, ...]:
        return () if isinstance(self.resources, str) else self.resources

    def by_path(self) -> dict[str, File]:
        """The files by their decoded path in the skill."""
        root = self.root
        return {path_within(root, file.uri): file for file in self.files}


def digest_of(data: bytes) -> str:
    import hashlib  # Slow to import, and `check` makes no digests.

    return "sha256:" + hashlib.sha256(data).hexdigest()


def digest_json(value: object) -> str:
    """The digest of `value` as compact UTF-8 JSON with sorted keys."""
    return digest_of(_canonical(value))


def fingerprint(entry: Entry, *, index_description: str | None = None) -> str:
    """One digest over all that an approval covers. The order of files and keys does not matter."""
    resources = entry.resources if entry.dynamic else sorted(entry.files)
    form = {"uri": entry.uri, "frontmatter": entry.frontmatter, "resources": resources}
    return digest_json(form if index_description is None else {**form, "indexDescription": index_description})


def convert_entry(raw: object) -> Entry:
    """A server's JSON as an `Entry` of the right types. `check_entry` does the rest."""
    try:
        return msgspec.convert(raw, Entry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise EntryError("entry-malformed", f"the entry is malformed: {error}") from None


def check_identity(uri: str, fields: Fields) -> None:
    """Check what both discovery forms give: the URI, the name and the description."""
    for fault in _identity_faults(uri, fields):
        raise fault


def check_entry(entry: Entry) -> Entry:
    for fault in entry_faults(entry):
        raise fault
    return entry


def entry_faults(entry: Entry) -> Iterator[EntryError]:
    """All that makes an entry unusable. The host gives the first as its reason, and `check` reports each."""
    has_root = True
    for fault in _identity_faults(entry.uri, entry.frontmatter):
        has_root = has_root and fault.rule != "uri-invalid"
        yield fault
    yield from _frontmatter_faults(entry.frontmatter)
    if not entry.dynamic:
        yield from _file_faults(entry, has_root)


def _identity_faults(uri: str, fields: Fields) -> Iterator[EntryError]:
    name = None
    try:
        name = name_of(uri)
    except UriError as error:
        yield EntryError("uri-invalid", f"the skill's URI {error}", "/uri")
    for violation in rules.required_field_violations(fields):
        yield EntryError(violation.rule, violation.message, f"/frontmatter/{violation.field}")
    if name is not None and fields.get("name") != name and rules.is_name(fields.get("name")):
        yield EntryError("name-uri-mismatch", f"the name is {fields['name']!r}, but the URI says {name!r}", "/uri")


def _nests_past(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_nests_past(item, depth - 1) for item in inside if not isinstance(item, str))


def _frontmatter_faults(fields: Fields) -> Iterator[EntryError]:
    at = "/frontmatter"
    if len(encoded := _canonical(fields)) > _JSON_BYTES_A_CHAR * LIMITS.frontmatter_chars:
        yield EntryError("frontmatter-size", f"its frontmatter is over {LIMITS.frontmatter_chars:,} characters", at)
    if _nests_past(fields, LIMITS.frontmatter_depth):
        yield EntryError("frontmatter-depth", f"its frontmatter nests over {LIMITS.frontmatter_depth} deep", at)
    if b"null" in encoded:  # NaN and infinity are encoded as null, and so would share its fingerprint.
        try:
            json.dumps(fields, allow_nan=False)
        except ValueError:
            yield EntryError("entry-malformed", "its frontmatter has a number that JSON cannot hold", at)


def _file_faults(entry: Entry, has_root: bool) -> Iterator[EntryError]:
    files, root, at = entry.files, entry.root, "/resources"
    if len(files) > LIMITS.skill_files:
        yield EntryError("too-many-files", f"it has {len(files):,} files; the limit is {LIMITS.skill_files}", at)
    paths = set()
    for index, file in enumerate(files):
        path = file.uri
        try:
            path = path_within(root, file.uri)
        except UriError as error:
            if has_root:
                yield EntryError("file-outside-skill", f"the file {file.uri!r:.200} {error}", f"{at}/{index}/uri")
        else:
            if path in paths:
                yield EntryError("file-repeated", f"the file {path!r} is listed twice", f"{at}/{index}/uri")
            paths.add(path)
        # An unusable version's fingerprint covers this wording.
        for field, is_bad in (("digest", not _DIGEST.fullmatch(file.digest)), ("size", file.size < 0)):
            if is_bad:
                message = f"the file {path!r} needs a size and a 'sha256:' digest in lower case"
                yield EntryError("entry-malformed", message, f"{at}/{index}/{field}")
    if has_root and all(file.uri != entry.uri for file in files):
        yield EntryError("skill-file-unlisted", "its files do not include its SKILL.md", at)
    if (size := sum(file.size for file in files)) > LIMITS.skill_bytes:
        yield EntryError("too-large", f"it has {size:,} bytes; the limit is {LIMITS.skill_bytes // MIB} MiB", at)
