"""Certificates and signed skills for tests.

root = make_root()
sign_folder(write_skill(tmp_path, "pdf"), root.issue("Docs team"))
roots = [root.pem]
"""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

SIGNATURE_FILE = "skill.oms.sig"
_USES = "digital_signature content_commitment key_encipherment data_encipherment key_agreement key_cert_sign crl_sign"


def key_usage(*allowed):
    return x509.KeyUsage(**{use: use in allowed for use in _USES.split()}, encipher_only=False, decipher_only=False)


AUTHORITY = (x509.BasicConstraints(ca=True, path_length=None), key_usage("key_cert_sign"))
SIGNER = (x509.BasicConstraints(ca=False, path_length=None), key_usage("digital_signature"))


class Identity(NamedTuple):
    key: ec.EllipticCurvePrivateKey
    chain: tuple[x509.Certificate, ...]
    """Its own certificate first."""

    @property
    def pem(self):
        return self.chain[0].public_bytes(Encoding.PEM).decode()

    @property
    def key_pem(self):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()

    def issue(self, name="Test signer", extensions=SIGNER, **terms):
        """A signer, or with `AUTHORITY` an intermediate. `days=(-9, -1)` makes one that has expired."""
        return _identity(name, extensions, self, **terms)


def make_root(name="Test root", extensions=AUTHORITY, **terms):
    return _identity(name, extensions, None, **terms)


def _identity(name, extensions, issuer, days=(-1, 365), curve=ec.SECP256R1):
    key, subject = ec.generate_private_key(curve()), x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    start, end = (datetime.now(UTC) + timedelta(days=offset) for offset in days)
    builder = x509.CertificateBuilder(
        issuer.chain[0].subject if issuer else subject,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        start,
        end,
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=not isinstance(extension, x509.ExtendedKeyUsage))
    certificate = builder.sign(issuer.key if issuer else key, hashes.SHA256())
    return Identity(key, (certificate, *(issuer.chain if issuer else ())))


def statement(files, ignore=()):
    """What is signed, for `files` that map paths to bytes."""
    digests = {path: hashlib.sha256(files[path]) for path in sorted(files)}
    whole = hashlib.sha256(b"".join(digest.digest() for digest in digests.values())).hexdigest()
    how = {"method": "files", "hash_type": "sha256", "allow_symlinks": False, "ignore_paths": list(ignore)}
    resources = [{"name": path, "algorithm": "sha256", "digest": each.hexdigest()} for path, each in digests.items()]
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "skill", "digest": {"sha256": whole}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {"serialization": how, "resources": resources},
    }


def bundle(signed, signer):
    """The JSON value of a signature file for the statement `signed`, which may be bytes."""
    payload = signed if isinstance(signed, bytes) else json.dumps(signed).encode()
    algorithm = {384: hashes.SHA384(), 521: hashes.SHA512()}.get(signer.key.curve.key_size, hashes.SHA256())
    message = b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(payload), payload)
    certificates = [{"rawBytes": encoded(each.public_bytes(Encoding.DER))} for each in signer.chain]
    return {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": {"x509CertificateChain": {"certificates": certificates}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": encoded(payload),
            "payloadType": "application/vnd.in-toto+json",
            "signatures": [{"sig": encoded(signer.key.sign(message, ec.ECDSA(algorithm))), "keyid": ""}],
        },
    }


def sign_folder(folder, signer, ignore=()):
    """Sign every file in a skill's folder but the paths in `ignore`. Returns the folder."""
    found = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
    files = {name: path.read_bytes() for name, path in found.items() if name not in (SIGNATURE_FILE, *ignore)}
    Path(folder, SIGNATURE_FILE).write_text(json.dumps(bundle(statement(files, ignore), signer)))
    return folder


def encoded(data):
    return base64.b64encode(data).decode()
