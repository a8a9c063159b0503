"""The state of each skill's signature, as findings. Only a skill that has one pays for the imports that verify it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from skillward.check.rules import finding
from skillward.phrases import counted
from skillward.skill.entry import digest_of
from skillward.skill.findings import Finding
from skillward.skill.uri import SIGNATURE_FILE
from skillward.sources.files.disk import TooLarge
from skillward.sources.files.scan import Scan

_RULES = {"valid": "signature-valid", "stale": "signature-stale", "untrusted": "signature-untrusted"}


def folder_signatures(scan: Scan, shown: Mapping[str, str], roots: Sequence[str]) -> Iterator[Finding]:
    """Over the files as they are in the tree, without repairs. `shown` names each folder's `SKILL.md`."""
    left_out = [shown[folder] for folder, skill in scan.found.items() if skill.findings and not skill.files]
    for place in [*left_out, *map(scan.tree.show, (*scan.tree.unusable, *scan.tree.unreadable))] if roots else ():
        yield _unchecked("the skill cannot be used", place)
    for skill in scan.skills:
        if all(file.path != SIGNATURE_FILE for file in skill.files):
            yield from unsigned([shown[skill.folder]], roots) if roots else ()
            continue
        files = {}
        for file in skill.files:
            with suppress(OSError, TooLarge):  # Changed since the scan, and so it counts as missing.
                files[file.path] = scan.tree.read(file.location)[0]
        digests = {path: digest_of(data) for path, data in files.items()}
        place = scan.tree.show(f"{skill.folder}/{SIGNATURE_FILE}".lstrip("/"))
        yield signature_finding(digests, files.get(SIGNATURE_FILE), roots, place, skill.left_out)


def unsigned(places: Sequence[str], roots: Sequence[str]) -> list[Finding]:
    """A skill needs no signature unless one was asked for."""
    message = f"the skill is unsigned: it lists no {SIGNATURE_FILE}"
    return [finding("signature-missing", message, place) for place in places if roots]


def unchecked(found: Sequence[Finding], skills: int, roots: Sequence[str], place: str) -> list[Finding]:
    """For those of a server's `skills` on whose signatures nothing was `found`."""
    rest = skills - sum(each.rule.startswith("signature-") for each in found)
    return [_unchecked(f"{counted(rest, 'skill')} cannot be used", place)] if roots and rest > 0 else []


def _unchecked(cause: str, place: str) -> Finding:
    """The fault itself may be in a baseline, and the skill would then pass for signed."""
    fix = "correct the other faults first, with any that a baseline hides"
    return finding("signature-missing", f"{cause}, so no signature was checked", place, fix=fix)


def signature_finding(
    digests: Mapping[str, str], bundle: bytes | None, roots: Sequence[str], place: str, left_out: Collection[str] = ()
) -> Finding:
    """Whoever gives `roots` asks for a valid signature, so any other state is then an error."""
    from skillward.review.signatures import signature_over

    state, _, reason = signature_over(digests, bundle, roots, left_out=left_out)
    message = f"the signature is {state}. {reason.removesuffix('.')}"
    found = finding(_RULES.get(state, "signature-missing"), message, place)
    return replace(found, severity="error") if roots and state != "valid" else found
