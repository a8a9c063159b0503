"""Who made a signature. All cryptography is the library's, which is slow to import, so only this module imports it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    Policy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from skillward.review.bundles import Bundle, Untrusted

PEM_START = b"-----BEGIN CERTIFICATE-----"
_HASH_FOR_CURVE = {"secp256r1": hashes.SHA256(), "secp384r1": hashes.SHA384(), "secp521r1": hashes.SHA512()}
_SIGNS_CODE = {ExtendedKeyUsageOID.CODE_SIGNING, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
# The library parses each part of a certificate on first use, and has no one class for what can go wrong.
_MALFORMED = (
    *(ValueError, TypeError, KeyError, UnsupportedAlgorithm),
    *(x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType),
)


def split_pem(text: bytes) -> list[str]:
    """Each certificate once, in PEM. Raises `Untrusted` unless all can be read."""
    with _parsing():
        found = [_whole(each) for each in x509.load_pem_x509_certificates(text)]
        if len(found) != text.count(PEM_START):  # The library passes over one that was cut short.
            raise Untrusted("A certificate is malformed.")
        return list(dict.fromkeys(each.public_bytes(Encoding.PEM).decode() for each in found))


def describe(pem: str) -> str:
    with _parsing():
        root = x509.load_pem_x509_certificates(pem.encode())[0]
        digest = root.fingerprint(hashes.SHA256()).hex()
        return f"{_name(root.subject)} (SHA-256 {digest}, until {root.not_valid_after_utc:%Y-%m-%d})"


def check_envelope(bundle: Bundle) -> str:
    """The name that the signer claims, once its key is shown to have signed the statement. Raises `Untrusted`."""
    with _parsing():
        signer = x509.load_der_x509_certificate(bundle.certificates[0])
        key, name = signer.public_key(), _name(signer.subject)
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name not in _HASH_FOR_CURVE:
        raise Untrusted("Expected a signing key on the curve P-256, P-384 or P-521, but the certificate has another.")
    try:
        key.verify(bundle.signature, bundle.signed, ec.ECDSA(_HASH_FOR_CURVE[key.curve.name]))
    except InvalidSignature:
        raise Untrusted("The signature is forged or damaged: its certificate's key did not make it.") from None
    return name


def check_chain(bundle: Bundle, roots: Sequence[str], now: datetime) -> None:
    """Raises `Untrusted` unless the signer may sign, and its chain leads to one of `roots` at the time `now`.

    A bundle holds no proof of when it was made, so a signature ends when a certificate does.
    """
    with _parsing():
        signer, *others = (_whole(x509.load_der_x509_certificate(der)) for der in bundle.certificates)
        trusted = [root for pem in roots for root in x509.load_pem_x509_certificates(pem.encode())]
        builder = PolicyBuilder().store(Store(trusted)).time(now)
        verifier = builder.extension_policies(ca_policy=_ISSUER, ee_policy=_SIGNER).build_client_verifier()
        claim = f"The signature claims to be from {_name(signer.subject)}, but"
        if not _may_sign(signer):
            raise Untrusted(f"{claim} that certificate is not for signing code.")
        try:
            verifier.verify(signer, others)
        except VerificationError:
            raise Untrusted(f"{claim} {_why_no_chain([signer, *others], trusted, now)}.") from None


def _why_no_chain(chain: list[x509.Certificate], roots: list[x509.Certificate], now: datetime) -> str:
    """Words for a refusal that the library has already made. Its own are for programmers."""
    issuers = {certificate.issuer for certificate in chain}
    if not (named := [root for root in roots if root.subject in issuers or root in chain]):
        return "its certificate does not chain to a trusted root"
    for certificate in (*chain, *named):
        if now > (end := certificate.not_valid_after_utc):
            return f"the certificate of {_name(certificate.subject)} expired on {end:%Y-%m-%d}"
        if now < (start := certificate.not_valid_before_utc):
            return f"the certificate of {_name(certificate.subject)} is not valid before {start:%Y-%m-%d %H:%M} UTC"
    return "its certificate does not chain to a trusted root: an issuer did not sign it, or was not allowed to"


def _may_sign(signer: x509.Certificate) -> bool:
    """It must state a use, and each statement must allow this one. A web server's certificate signs no skill."""
    values = [extension.value for extension in signer.extensions]
    allowed = [value.digital_signature for value in values if isinstance(value, x509.KeyUsage)]
    allowed += [not _SIGNS_CODE.isdisjoint(value) for value in values if isinstance(value, x509.ExtendedKeyUsage)]
    return bool(allowed) and all(allowed)


def _check_issuer_usage(policy: Policy, issuer: x509.Certificate, usage: x509.KeyUsage | None) -> None:
    if usage is not None and not usage.key_cert_sign:
        raise ValueError("the issuer may not sign certificates")


def _check_issuer_purposes(policy: Policy, issuer: x509.Certificate, purposes: x509.ExtendedKeyUsage | None) -> None:
    if purposes is not None and _SIGNS_CODE.isdisjoint(purposes):
        raise ValueError("the issuer is not for code signing")


# The library's default policies are for TLS. Under any policy it checks that each issuer is an authority, its limits
# on path length and names, and that no critical extension is unknown.
_ISSUER = (
    ExtensionPolicy.permit_all()
    .require_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
    .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, _check_issuer_usage)
    .may_be_present(x509.ExtendedKeyUsage, Criticality.AGNOSTIC, _check_issuer_purposes)
)
_SIGNER = (
    ExtensionPolicy.permit_all()
    .may_be_present(x509.BasicConstraints, Criticality.AGNOSTIC, None)
    .may_be_present(x509.KeyUsage, Criticality.AGNOSTIC, None)
    .may_be_present(x509.ExtendedKeyUsage, Criticality.AGNOSTIC, None)
    .may_be_present(x509.SubjectAlternativeName, Criticality.AGNOSTIC, None)
)


def _whole(certificate: x509.Certificate) -> x509.Certificate:
    _ = certificate.subject, certificate.issuer, certificate.extensions, certificate.public_key()
    return certificate


def _name(name: x509.Name) -> str:
    return name.rfc4514_string()[:200] or "a certificate without a name"


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Oddities that the library accepts, for now.
            yield
    except Untrusted:
        raise
    except _MALFORMED:
        raise Untrusted("A certificate is malformed.") from None
