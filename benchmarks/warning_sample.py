"""Print a seeded sample of the warnings of `check`, each with the text around it, so that they can be labelled.

    python -m benchmarks.warning_sample FOLDER

FOLDER holds one checkout for each repository. For each rule the repositories take turns, and a file gives one finding,
so that neither a large repository nor a long file fills the sample.
"""

import argparse
import json
import random
import subprocess
from collections import defaultdict
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from benchmarks.homes import SKILLWARD
from skillward.skill.inert import one_line

PER_RULE = 40
Finding = dict[str, Any]


def warnings_in(checkout: Path) -> list[Finding]:
    command = [*SKILLWARD, "check", str(checkout), "--no-config", "--format", "json"]
    findings = json.loads(subprocess.run(command, capture_output=True).stdout)
    return [finding for finding in findings if finding["severity"] == "warning"]


def sample(repositories: list[list[Finding]]) -> dict[str, list[Finding]]:
    chance, turns = random.Random(0), defaultdict(list)
    for findings in repositories:
        by_rule: dict[str, dict[str, Finding]] = defaultdict(dict)
        for finding in chance.sample(findings, len(findings)):
            by_rule[finding["rule"]].setdefault(finding["file"], finding)
        for rule, by_file in by_rule.items():
            turns[rule].append(by_file.values())
    return {
        rule: [*islice(filter(None, chain.from_iterable(zip_longest(*turns[rule]))), PER_RULE)]
        for rule in sorted(turns)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    checkouts = sorted(path for path in parser.parse_args().folder.iterdir() if path.is_dir())
    for rule, findings in sample([*map(warnings_in, checkouts)]).items():
        print(f"# {rule}: {len(findings)}")
        for finding in findings:
            print(one_line(f"{finding['file']}:{finding['line']}: {finding['message']}"))
            if line := finding["line"]:
                lines = Path(finding["file"]).read_text("utf-8", "replace").split("\n")
                for text in filter(str.strip, lines[max(0, line - 3) : line]):
                    print(f"    {one_line(text):.240}")


if __name__ == "__main__":
    main()
