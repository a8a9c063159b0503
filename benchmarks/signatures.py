"""Verify every skill of a checkout with Skillward and with `model-signing`, and list where the two differ.

Skillward answers twice, through `check` and from what a host has stored, and the two answers must be the same. The one
difference that is allowed is a delivered file that the signature tells verifiers to ignore. Any other exits 1.
"""

import argparse
import asyncio
import base64
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.bench import CACHE, BenchError
from skillward import Host
from skillward.check.folder import check_folder
from skillward.review.bundles import read_bundle
from skillward.review.signatures import SIGNATURE_FILE, read_roots, signature_of
from skillward.trust.records import Version

_PYTHON = CACHE / "judges/model-signing/bin/python"
# Its own command, called once for each folder, without a process for each.
_VERIFY = """
import json, sys
from click.testing import CliRunner
from model_signing._cli import main
for folder in json.load(sys.stdin):
    options = ["--signature", f"{folder}/skill.oms.sig", "--certificate_chain", sys.argv[1]]
    done = CliRunner().invoke(main, ["verify", "certificate", folder, *options])
    print(json.dumps([done.exit_code, done.output]))
"""
# It answers yes or no. These words in a refusal tell which kind it is.
_REFUSALS = {"Signature mismatch": "stale", "certificate": "untrusted", "No such file": "unsigned"}


def their_states(folders: list[Path], root: Path, home: str) -> list[str]:
    if not _PYTHON.exists():
        raise BenchError("model-signing is not installed; run `make .cache/judges/model-signing/.installed`")
    command = ["unshare", "--net", "--map-root-user", str(_PYTHON), "-c", _VERIFY, str(root)]
    said = subprocess.check_output(command, input=json.dumps([*map(str, folders)]), text=True, env={"HOME": home})
    return [
        next((state for words, state in _REFUSALS.items() if words in output), output) if code else "valid"
        for code, output in map(json.loads, said.splitlines())
    ]


async def stored_versions(checkout: Path, home: str) -> dict[Path, Version]:
    async with Host(home) as host:
        await host.add("signed", str(checkout))
        versions = [skill.standing.version for skill in await host.list()]
    return {checkout / (version.traits.folder or ""): version for version in versions}


def differs_only_in_ignored_files(version: Version, data: bytes) -> bool:
    statement = json.loads(base64.b64decode(json.loads(data)["dsseEnvelope"]["payload"]))
    ignored = [SIGNATURE_FILE, *statement["predicate"]["serialization"].get("ignore_paths", [])]
    extra = version.digests().keys() - read_bundle(data).digests.keys()
    return len(extra) > 1 and all(any(Path(path).is_relative_to(each) for each in ignored) for path in extra)


def compare(checkout: Path, root: Path) -> int:
    """Print the results, and return how many differences have no explanation."""
    roots, folders = read_roots(root.read_bytes()), sorted(path.parent for path in checkout.rglob("SKILL.md"))
    checked = {
        Path(found.file).parent: found.rule.removeprefix("signature-").replace("missing", "unsigned")
        for found in check_folder(str(checkout), roots=roots).findings
        if found.rule.startswith("signature-")
    }
    with tempfile.TemporaryDirectory() as home:
        theirs, versions = their_states(folders, root, home), asyncio.run(stored_versions(checkout, f"{home}/host"))
    if not folders or not set(folders) == checked.keys() == versions.keys():
        raise BenchError(f"of {len(folders)} skills, `check` judged {len(checked)} and a host listed {len(versions)}")
    counts, unexplained = Counter[tuple[str, str]](), 0
    for folder, their_state in zip(folders, theirs, strict=True):
        data = file.read_bytes() if (file := folder / SIGNATURE_FILE).exists() else b""
        state, _, reason = signature_of(versions[folder], data, roots)
        if state != checked[folder]:
            raise BenchError(f"{folder} is {state} for a host, but {checked[folder]} for `check`")
        counts[state, their_state] += 1
        if state != their_state:
            known = (state, their_state) == ("stale", "valid") and differs_only_in_ignored_files(versions[folder], data)
            unexplained += not known
            cause = "The signature tells verifiers to ignore those paths." if known else "UNEXPLAINED."
            print(f"{folder.relative_to(checkout)}: {state}, not {their_state}. {reason} {cause}")
    repaired = sum(version.traits.repaired for version in versions.values())
    print(f"\n{len(folders)} skills, {repaired} with a repaired SKILL.md.\n")
    print("| Skillward | model-signing | Skills |\n|---|---|--:|")
    for (state, their_state), count in counts.most_common():
        print(f"| {state} | {their_state} | {count} |")
    return unexplained


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.signatures", description=__doc__)
    parser.add_argument("checkout", type=Path, help="a folder of signed skills")
    parser.add_argument("root", type=Path, help="their root certificate, in PEM")
    options = parser.parse_args()
    try:
        return int(bool(compare(options.checkout.resolve(), options.root.resolve())))
    except BenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
