"""Read a signature file: a Sigstore bundle, the DSSE envelope in it, and the in-toto statement in that.

Nothing here is verified. The formats are those of OpenSSF model signing 1.0.
"""

import hashlib
import re
from codecs import BOM_UTF8
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from skillward.limits import LIMITS, MIB

T = TypeVar("T")
_SHA256 = re.compile("[0-9a-f]{64}")
_One = Annotated[list[T], msgspec.Meta(min_length=1, max_length=1)]


class Untrusted(ValueError):
    """Why a signature shows nothing. The message is a sentence, and may quote the signature file."""


class Bundle(NamedTuple):
    signed: bytes
    """The statement with its type and length, which is what DSSE signs."""
    signature: bytes
    certificates: list[bytes]
    """In DER, the signer's first. Empty for a signature that is keyless, or was made with a bare key."""
    digests: dict[str, str]
    """By path in the skill, as a manifest spells them."""


class _Json(msgspec.Struct, rename="camel"):
    pass


class _Certificate(_Json):
    raw_bytes: bytes


class _Chain(_Json):
    certificates: Annotated[list[_Certificate], msgspec.Meta(max_length=LIMITS.signature_certificates)] = []


class _Material(_Json):
    x509_certificate_chain: _Chain | None = None


class _Signature(_Json):
    sig: bytes


class _Envelope(_Json):
    payload: bytes
    payload_type: Literal["application/vnd.in-toto+json"]
    signatures: _One[_Signature]


class _Bundle(_Json):
    media_type: Literal["application/vnd.dev.sigstore.bundle.v0.3+json"]
    verification_material: _Material
    dsse_envelope: _Envelope


class _Subject(_Json):
    digest: dict[str, str]


class _Resource(_Json):
    name: str
    algorithm: str
    digest: str


class _Serialization(_Json):
    method: str


class _Predicate(_Json):
    serialization: _Serialization
    resources: list[_Resource]


class _Statement(_Json):
    type: Literal["https://in-toto.io/Statement/v1"] = msgspec.field(name="_type")
    predicate_type: Literal["https://model_signing/signature/v1.0"]
    subject: _One[_Subject]
    predicate: _Predicate


def read_bundle(data: bytes) -> Bundle:
    """Raises `Untrusted`."""
    if len(data) > LIMITS.signature_bytes:
        raise Untrusted(
            f"The signature file has {len(data):,} bytes; the limit is {LIMITS.signature_bytes // MIB} MiB."
        )
    bundle = _decode(data.removeprefix(BOM_UTF8), _Bundle, "file is not a Sigstore bundle 0.3")
    envelope, chain = bundle.dsse_envelope, bundle.verification_material.x509_certificate_chain
    kind, payload = envelope.payload_type.encode(), envelope.payload
    return Bundle(
        b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload),
        envelope.signatures[0].sig,
        [certificate.raw_bytes for certificate in chain.certificates] if chain else [],
        _digests(_decode(payload, _Statement, "holds no statement of model signing 1.0")),
    )


def _decode(data: bytes, shape: type[T], complaint: str) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except RecursionError:
        raise Untrusted(f"The signature {complaint}: it nests too deeply.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Untrusted(f"The signature {complaint}: {error!s:.200}.") from None


def _digests(statement: _Statement) -> dict[str, str]:
    """The statement's list of paths to ignore is not read: a file that is delivered must have been signed."""
    method, resources = statement.predicate.serialization.method, statement.predicate.resources
    # A manifest has only the SHA-256 of each whole file, so nothing else can be compared with it.
    if other := sorted(({method} - {"files"}) | ({resource.algorithm for resource in resources} - {"sha256"})):
        raise Untrusted(f"Expected the SHA-256 of whole files in the signature, but it uses {other[0]!r:.60}.")
    digests = {resource.name: f"sha256:{resource.digest}" for resource in resources}
    if len(digests) < len(resources) or not all(_SHA256.fullmatch(resource.digest) for resource in resources):
        raise Untrusted("The signature lists a file twice, or with a malformed digest.")
    whole = hashlib.sha256(bytes.fromhex("".join(resource.digest for resource in resources))).hexdigest()
    if statement.subject[0].digest.get("sha256") != whole:
        raise Untrusted("The signature's digest of the whole skill is not that of the files that it lists.")
    return digests
