"""Targets for documents that people, publishers, scanners and a team's gateway hand over."""

import json
import posixpath
import re
import tempfile
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import msgspec
from cryptography import x509

from skillward.check.rules import RULES
from skillward.check.settings import Settings
from skillward.errors import ScannerFailed, ServerFault, UsageError
from skillward.limits import LIMITS
from skillward.review import policy_file, scanning
from skillward.review.sarif import read_sarif
from skillward.review.signatures import SIGNATURE_FILE, signature_over
from skillward.skill import inert
from skillward.skill.entry import digest_of
from skillward.source import Source
from skillward.store.snapshot import Snapshot
from skillward.team import overlay
from skillward.team.membership import Heard, heard_from
from skillward.trust.denials import Denials
from skillward.trust.policy import Policy
from tests.support.signing import encoded

# `tests.support.signing` made these once. New keys would give each run other mutations.
HERE = Path(__file__).parent
ROOT, BUNDLE = (HERE / "signed/root.pem").read_text(), (HERE / "signed/skill.oms.sig").read_bytes()
SIGNED_FILES, SIGNED_AT = {"SKILL.md": b"Signed.\n", "a/b.md": b"Too.\n"}, datetime(2027, 6, 1, tzinfo=UTC)
BETWEEN_PARTS = b"\n-- next part --\n"


def policies(data):
    """A refusal names a line of the file, and a policy is printed so that it reads back the same."""
    with patch.object(policy_file, "_read", lambda path: ROOT.encode()):
        try:
            policy = policy_file.read_policy(data, "policy.toml", HERE)
        except UsageError as error:
            line = re.match(r"policy\.toml, line (\d+): ", str(error))
            assert 1 <= int(line[1]) <= data.count(b"\n") + 1
            return False
    text = policy_file.render_policy(policy)
    assert policy_file.read_policy(text.encode(), "policy.toml", HERE) == policy
    assert msgspec.json.decode(msgspec.json.encode(policy), type=Policy) == policy
    plain = Source(kind="http", location="http://example.invalid/mcp")
    assert policy.sources is None or "*" in policy.sources or b"://" in data or not policy.allows(plain)
    return True


def parts_of(bundle):
    """The statement, the signature and each certificate, without their base64."""
    value = json.loads(bundle)
    envelope, chain = value["dsseEnvelope"], value["verificationMaterial"]["x509CertificateChain"]["certificates"]
    texts = envelope["payload"], envelope["signatures"][0]["sig"], *(each["rawBytes"] for each in chain)
    return [b64decode(text) for text in texts]


def signatures(data):
    """A signature file, or its parts. Only what the signer signed is valid, and only for the files as they were."""
    if BETWEEN_PARTS in data:
        value, (payload, signature, *chain) = json.loads(BUNDLE), map(encoded, data.split(BETWEEN_PARTS))
        value["dsseEnvelope"] |= {"payload": payload, "signatures": [{"sig": signature}]}
        value["verificationMaterial"]["x509CertificateChain"]["certificates"] = [{"rawBytes": each} for each in chain]
        data = json.dumps(value).encode()

    def judged(files, roots):
        digests = {path: digest_of(content) for path, content in (files | {SIGNATURE_FILE: data}).items()}
        found = signature_over(digests, data, roots, now=SIGNED_AT)
        assert not inert.HIDDEN.search(f"{found.reason}{found.signer}")
        assert len(found.reason) < 10_000
        return found

    assert judged(SIGNED_FILES, []).state != "valid"
    if (found := judged(SIGNED_FILES, [ROOT])).state != "valid":
        assert (found.state, found.signer) == ("untrusted", None)
        return False
    assert judged(SIGNED_FILES | {"a/b.md": b"Other.\n"}, [ROOT]).state == "stale"
    with suppress(UnicodeError):  # In a field that nobody reads.
        (payload, _, signer, *_), (own_payload, _, own_signer, *_) = map(parts_of, (data, BUNDLE))
        certified = {x509.load_der_x509_certificate(each).tbs_certificate_bytes for each in (signer, own_signer)}
        assert (payload, len(certified)) == (own_payload, 1)
    return True


def sarif(data):
    """Notes are few, short and inert, and point only at the skill's own files and lines."""
    try:
        scanner, results = read_sarif(data)
    except ScannerFailed as error:
        detail = error.detail
        assert not inert.HIDDEN.search(detail)
        return False
    notes = scanning._notes(scanner, results, HERE / "signed", {"root.pem"})
    assert bool(notes) == bool(results)
    assert any(note.level == "high" for note in notes) == any(result.is_high for result in results)
    for note in notes:
        assert note.path in ("", "root.pem")
        assert note.line is None or 1 <= note.line <= ROOT.count("\n") + 1
        assert 0 < len(note.message) <= LIMITS.scanner_message_chars
        assert not inert.HIDDEN.search(note.kind + note.message)
    return True


def team_states(data):
    """What a gateway answers can be kept on disk and laid over a machine's own decisions."""
    try:
        heard = heard_from("https://team.invalid/mcp", "", data)
    except ServerFault:
        return False
    assert msgspec.json.decode(msgspec.json.encode(heard), type=Heard) == heard
    snapshot = overlay.in_force(Snapshot(0, {}, {}, Denials([]), Policy()), heard.state)
    heard.state.claims(Source(kind="git", location="https://github.com/acme/skills"))
    for server in snapshot.servers.values():
        assert server.team  # Or this machine would contact its source, or run its command.
        for record in snapshot.skills[server.id].values():
            for approval in record.approvals:
                for path in approval.version.digests():
                    assert posixpath.normpath(f"/root/{path}") == f"/root/{path}"
    return True


def check_settings(data):
    """A file is refused, or each rule has a level under it, and nothing outside its folder is excluded."""
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "skillward.toml")).write_bytes(data)
        try:
            settings = Settings(str(config))
        except UsageError:
            return False
        rule = next(iter(RULES))
        counted = [settings.counts(rule, f"{place}/skills/a b/SKILL.md") for place in (folder, "/elsewhere")]
    assert counted[1] or b"off" in data or b"\\" in data
    assert counted[0] <= counted[1]
    assert settings.fail_on in ("error", "warning")
    return True
