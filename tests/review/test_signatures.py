import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID as Purpose
from hypothesis import given, settings, strategies as st

from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.review.signatures import SIGNATURE_FILE, describe_root, read_roots, signature_of
from skillward.skill.entry import digest_of
from tests.support.signing import AUTHORITY, SIGNER, bundle, encoded, key_usage, make_root, statement
from tests.trust.values import skill_file, version, with_traits

ROOT = make_root()
TEAM = ROOT.issue("Issuing", AUTHORITY).issue("Docs team")
OTHERS = {"run.sh": b"echo\n", "references/я b.md": b""}
FILES = {"SKILL.md": skill_file(), **OTHERS}
FOR_CODE, FOR_WEB = (x509.ExtendedKeyUsage([purpose]) for purpose in (Purpose.CODE_SIGNING, Purpose.SERVER_AUTH))
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("2.999.1"), b"\x05\x00")


def judge(signer=TEAM, *, signed=None, data=None, files=OTHERS, roots=(ROOT,), now=None, **traits):
    data = bundle(signed or statement(FILES), signer) if data is None else data
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    offered = with_traits(version(files={**files, SIGNATURE_FILE: data}), **traits)
    return signature_of(offered, data, [root.pem for root in roots], now=now)


def refused(words, *args, **options):
    signature = judge(*args, **options)
    assert signature[:2] == ("untrusted", None)
    assert words in signature.reason


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])
def test_signed_files_are_valid_under_any_one_of_the_roots(curve):
    signature = judge(ROOT.issue("Docs team", curve=curve), roots=[make_root("Other"), ROOT])
    assert signature == ("valid", "CN=Docs team", "Every file is as CN=Docs team signed it.")


def test_an_intermediate_or_the_signer_itself_can_be_the_root():
    issuing, alone = ROOT.issue("Issuing", AUTHORITY), make_root("Alone", SIGNER)
    assert judge(issuing.issue(), roots=[issuing]).state == "valid"
    assert judge(alone, roots=[alone]).state == "valid"
    refused("does not chain", ROOT.issue(), roots=[issuing])
    refused("does not chain", alone.issue(), roots=[alone])


def test_only_the_listed_signature_file_counts():
    data = json.dumps(bundle(statement(FILES), TEAM)).encode()
    assert signature_of(version(files=OTHERS), data, [ROOT.pem]).state == "unsigned"
    assert signature_of(version(files=OTHERS), None, []).state == "unsigned"
    listed = version(files={**OTHERS, SIGNATURE_FILE: b"Other text."})
    assert {signature_of(listed, each, [ROOT.pem]).state for each in (data, None)} == {"untrusted"}


def test_without_roots_nothing_is_valid_but_a_change_shows():
    refused("claims to be from CN=Docs team, but no root is trusted", roots=[])
    assert judge(files={}, roots=[])[:2] == ("stale", None)


def test_a_stranger_s_signature_is_untrusted_whatever_the_files():
    refused("does not chain", make_root("Other").issue("Docs team"), files={})


def test_a_stale_signature_names_what_differs():
    signed = statement({**FILES, "build/a": b"", "builder": b"", "x/.DS_Store": b""})
    extra = {f"{number}.md": b"" for number in range(7)}
    assert judge(signed=signed, files={**OTHERS, "run.sh": b"", **extra}, left_out=("build",)) == (
        "stale",
        "CN=Docs team",
        "The files are not those that CN=Docs team signed. Changed: run.sh. Missing: builder. "
        "Signed, but left out as litter, an ignored file or a secret: build/a, x/.DS_Store. "
        "Not signed: 0.md, 1.md, 2.md, 3.md, 4.md and 2 more.",
    )


_trees = st.dictionaries(st.sampled_from(["a", "A", "b/a", "skill.md", f"b/{SIGNATURE_FILE}"]), st.binary(max_size=1))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(_trees, _trees, st.booleans())
def test_valid_means_the_very_files_whatever_the_statement_ignores(signed, other, same):
    files = signed if same else other
    made = statement({"SKILL.md": skill_file(), **signed}, ignore=[*files, "b", "."])
    assert judge(signed=made, files=files).state == ("valid" if files == signed else "stale")


def test_a_repaired_skill_file_is_judged_by_its_author_s_bytes():
    signed = statement({**FILES, "SKILL.md": b"as written"})
    assert judge(signed=signed, author_digest=digest_of(b"as written")).state == "valid"
    assert "Changed: SKILL.md" in judge(signed=signed).reason
    assert "Changed: SKILL.md" in judge(author_digest=digest_of(b"repairs to the signed bytes")).reason


def test_a_skill_file_may_be_signed_in_another_case():
    assert judge(signed=statement({"skill.md": skill_file(), **OTHERS})).state == "valid"
    assert judge(signed=statement({"skill.md": b"other", **OTHERS})).state == "stale"


@pytest.mark.parametrize(
    ("signer", "words"),
    [
        (ROOT.issue("Old", days=(-9, -1)), "certificate of CN=Old expired on"),
        (ROOT.issue("Early", days=(1, 9)), "certificate of CN=Early is not valid before"),
        (ROOT.issue("Old issuer", AUTHORITY, days=(-9, -1)).issue(), "certificate of CN=Old issuer expired on"),
        (make_root().issue(), "does not chain"),  # The trusted root's name, with another key.
        (TEAM._replace(chain=TEAM.chain[:1]), "does not chain"),
        (TEAM.issue(), "does not chain"),
        (ROOT.issue("No authority", (SIGNER[0], AUTHORITY[1])).issue(), "does not chain"),
        (ROOT.issue("No constraints", AUTHORITY[1:]).issue(), "does not chain"),
        (ROOT.issue("No issuer", (AUTHORITY[0], SIGNER[1])).issue(), "does not chain"),
        (ROOT.issue("Web issuer", (*AUTHORITY, FOR_WEB)).issue(), "does not chain"),
        (ROOT.issue("Last", [x509.BasicConstraints(True, 0)]).issue("Next", AUTHORITY).issue(), "does not chain"),
        (ROOT.issue("Odd issuer", (*AUTHORITY, UNKNOWN)).issue(), "does not chain"),
        (ROOT.issue("Odd", (*SIGNER, UNKNOWN)), "does not chain"),
        (ROOT.issue("Web", (*SIGNER, FOR_WEB)), "not for signing code"),
        (ROOT.issue("Cipher", (key_usage("key_agreement"), FOR_CODE)), "not for signing code"),
        (ROOT.issue("No use", ()), "not for signing code"),
        (ROOT, "not for signing code"),
        (ROOT.issue(curve=ec.SECP256K1), "P-256, P-384 or P-521"),
        (TEAM._replace(key=ROOT.issue().key), "forged"),
        (TEAM._replace(chain=TEAM.chain * 3), "length <= 8"),
    ],
)
def test_a_signer_that_may_not_sign_is_untrusted(signer, words):
    refused(words, signer)


def test_a_chain_for_code_signing_is_valid():
    assert judge(ROOT.issue("Issuing", (AUTHORITY[0], FOR_CODE)).issue("Signer", [FOR_CODE])).state == "valid"


def test_a_signature_ends_with_its_signer_or_its_root():
    refused("expired", now=datetime.now(UTC) + timedelta(days=366))
    old = make_root("Old root", days=(-9, -1))
    signer = old.issue()
    refused("CN=Old root expired", signer._replace(chain=signer.chain[:1]), roots=[old])


@pytest.mark.parametrize("roots", [[ROOT], []])
def test_a_statement_rewritten_to_match_other_files_is_forged(roots):
    data = bundle(statement(FILES), TEAM)
    data["dsseEnvelope"]["payload"] = encoded(json.dumps(statement({"SKILL.md": skill_file()})).encode())
    refused("forged", data=data, files={}, roots=roots)


def _with(document, path, value):
    *above, last = (int(step) if step.isdigit() else step for step in path.split("."))
    inner = document
    for step in above:
        inner = inner[step]
    inner[last] = value
    return document


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("mediaType", "text/plain", "not a Sigstore bundle"),
        ("dsseEnvelope.payloadType", "text/plain", "not a Sigstore bundle"),
        ("dsseEnvelope.signatures", [], "not a Sigstore bundle"),
        ("dsseEnvelope.signatures.0.sig", "", "forged"),
        ("verificationMaterial", {"publicKey": {"hint": "ab"}}, "bare key"),
        ("verificationMaterial", {"certificate": {"rawBytes": ""}, "tlogEntries": [{}]}, "keyless"),
        ("verificationMaterial.x509CertificateChain.certificates.0.rawBytes", "AAAA", "malformed"),
        ("verificationMaterial.x509CertificateChain.certificates.1.rawBytes", "AAAA", "malformed"),
    ],
)
def test_a_bundle_of_another_kind_is_untrusted(path, value, words):
    refused(words, data=_with(bundle(statement(FILES), TEAM), path, value))


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("predicateType", "https://slsa.dev/provenance/v1", "no statement of model signing"),
        ("predicate.serialization.method", "shards", "'shards'"),
        ("predicate.resources.0.algorithm", "blake3", "'blake3'"),
        ("predicate.resources.0.digest", "zz", "malformed digest"),
        ("predicate.resources.1.name", "SKILL.md", "twice"),
        ("subject.0.digest.sha256", "0" * 64, "whole skill"),
    ],
)
def test_a_statement_of_another_kind_is_untrusted(path, value, words):
    refused(words, signed=_with(statement(FILES), path, value))


def test_size_and_nesting_are_bounded():
    deep = b'{"a":' + b"[" * 200_000
    refused("nests too deeply", data=deep)
    refused("nests too deeply", signed=deep)
    refused("the limit is 4 MiB", data=b" " * (LIMITS.signature_bytes + 1))
    refused("not a Sigstore bundle", data=b'{"mediaType": "\xff"}')


def test_files_as_windows_saves_them_read_the_same():
    def saved(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    assert judge(data=saved(json.dumps(bundle(statement(FILES), TEAM), indent=1))).state == "valid"
    assert read_roots(saved(ROOT.pem)) == [ROOT.pem]


def test_names_from_a_signature_stay_text():
    signature = judge(ROOT.issue("A\x1b[2J\nvalid"), signed=statement({**FILES, "\u202e\n": b""}))
    assert signature.state == "stale"
    assert (signature.signer + signature.reason).isprintable()


def test_roots_are_read_once_each_and_described():
    other = make_root("Other")
    assert read_roots(f"# Ours\n{ROOT.pem}\n{other.pem}{ROOT.pem}".encode()) == [ROOT.pem, other.pem]
    digest, end = other.chain[0].fingerprint(hashes.SHA256()).hex(), other.chain[0].not_valid_after_utc.date()
    assert describe_root(other.pem) == f"CN=Other (SHA-256 {digest}, until {end})"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"", "found none"),
        (ROOT.chain[0].public_bytes(Encoding.DER), "found none"),
        ((ROOT.pem + ROOT.pem.replace("MII", "AAA", 1)).encode(), "a malformed one"),
        ((ROOT.pem + ROOT.pem[:200]).encode(), "a malformed one"),
        ((ROOT.pem + ROOT.key_pem).encode(), "a private key"),
        (ROOT.pem.encode() * 4000, "more than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_roots_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        read_roots(text)


def test_an_unsigned_skill_costs_no_import_of_cryptography():
    code = (
        "import sys; from skillward.review.signatures import signature_over; "
        "print(signature_over({}, None, []).state, 'cryptography' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "unsigned False\n"
