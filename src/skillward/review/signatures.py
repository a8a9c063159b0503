"""Whether a skill's files are those that a trusted signer signed, by its `skill.oms.sig` (OpenSSF model signing).

`valid` means that every file that would be delivered was signed as it is, that every signed file would be delivered,
and that the signer's certificate chains to a given root today. It says who published the files, not what they do.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from skillward.errors import UsageError
from skillward.limits import LIMITS, MIB
from skillward.review.bundles import Untrusted, read_bundle
from skillward.skill.entry import digest_of
from skillward.skill.inert import one_line
from skillward.skill.litter import is_litter
from skillward.skill.uri import SIGNATURE_FILE as SIGNATURE_FILE, SKILL_FILE
from skillward.trust.records import Version

State = Literal["unsigned", "valid", "stale", "untrusted"]
_NAMED = 5  # Paths of each kind in a reason. The rest are counted.


class Signature(NamedTuple):
    state: State
    signer: str | None
    """The subject of the signing certificate, only if that chains to a given root. Anyone can claim a name."""
    reason: str
    """For a person. Like `signer`, it is one line without hidden characters, and may quote the signature file."""


def signature_of(
    version: Version, bundle: bytes | None, roots: Sequence[str], *, now: datetime | None = None
) -> Signature:
    """`bundle` is the content of the version's `SIGNATURE_FILE`, `roots` are PEM texts, and `now` has a time zone."""
    digests = version.digests()
    if version.traits.author_digest:
        digests[SKILL_FILE] = version.traits.author_digest
    return signature_over(digests, bundle, roots, left_out=version.traits.left_out, now=now)


def signature_over(
    digests: Mapping[str, str],
    bundle: bytes | None,
    roots: Sequence[str],
    *,
    left_out: Collection[str] = (),
    now: datetime | None = None,
) -> Signature:
    """The same for the digests of the author's files, by path in the skill."""
    if SIGNATURE_FILE not in digests:
        return Signature("unsigned", None, f"The skill lists no {SIGNATURE_FILE}.")
    if bundle is None or digest_of(bundle) != digests[SIGNATURE_FILE]:
        return Signature("untrusted", None, f"The skill's {SIGNATURE_FILE} could not be read as it is listed.")
    try:
        return _judge(digests, bundle, roots, left_out, now or datetime.now(UTC))
    except Untrusted as error:
        return Signature("untrusted", None, one_line(str(error)))


def read_roots(text: bytes) -> list[str]:
    """The certificates in a PEM file, each as a PEM text. Raises `UsageError`."""
    from skillward.review import certificates

    expected = "Expected trusted roots as PEM certificates ('-----BEGIN CERTIFICATE-----')"
    if len(text) > LIMITS.roots_bytes:
        raise UsageError(f"{expected}, but found more than {LIMITS.roots_bytes // MIB} MiB.")
    if b"PRIVATE KEY-----" in text:
        raise UsageError(f"{expected}, but found a private key. Give only the certificate.")
    try:
        return certificates.split_pem(text)
    except Untrusted:
        found = "a malformed one" if certificates.PEM_START in text else "none"
        raise UsageError(f"{expected}, but found {found}. `openssl x509 -in FILE` writes one as PEM.") from None


def describe_root(pem: str) -> str:
    """One line on a text from `read_roots`: its name, its fingerprint and its last day."""
    from skillward.review import certificates

    return one_line(certificates.describe(pem))


def _judge(
    digests: Mapping[str, str], data: bytes, roots: Sequence[str], left_out: Collection[str], now: datetime
) -> Signature:
    from skillward.review import certificates

    bundle = read_bundle(data)
    claimed = one_line(certificates.check_envelope(bundle)) if bundle.certificates else None
    differences = _differences(bundle.digests, digests, left_out)
    if differences and not roots:  # Whoever signed it, it has to be signed again.
        return Signature("stale", None, f"The files are not those that were signed. {differences}")
    if not claimed:
        raise Untrusted("Expected a signature with a certificate chain, but it is keyless or made with a bare key.")
    if not roots:
        raise Untrusted(f"The files match a signature that claims to be from {claimed}, but no root is trusted.")
    certificates.check_chain(bundle, roots, now)
    if differences:
        return Signature("stale", claimed, f"The files are not those that {claimed} signed. {differences}")
    return Signature("valid", claimed, f"Every file is as {claimed} signed it.")


def _differences(signed: Mapping[str, str], digests: Mapping[str, str], left_out: Collection[str]) -> str:
    """Sentences that name the files that differ. Empty if none does."""
    # A signature cannot cover itself, though it may list the one that it replaced.
    was, now = ({path: each[path] for path in each if path != SIGNATURE_FILE} for each in (signed, digests))
    spellings = [path for path in was.keys() - now.keys() if path.lower() == SKILL_FILE.lower()]
    if len(spellings) == 1 and SKILL_FILE not in was:  # A `skill.md` is served as `SKILL.md`.
        was[SKILL_FILE] = was.pop(spellings[0])
    absent, folders = was.keys() - now.keys(), tuple(f"{path}/" for path in left_out)
    withheld = {path for path in absent if f"{path}/".startswith(folders) or any(map(is_litter, path.split("/")))}
    kinds = {
        "Changed": {path for path in was.keys() & now.keys() if was[path] != now[path]},
        "Missing": absent - withheld,
        "Signed, but left out as litter, an ignored file or a secret": withheld,
        "Not signed": now.keys() - was.keys(),
    }
    return " ".join(f"{kind}: {_some(sorted(paths))}." for kind, paths in kinds.items() if paths)


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _NAMED:,} more" if len(paths) > _NAMED else ""
    return ", ".join(one_line(path[:200]) for path in paths[:_NAMED]) + more
