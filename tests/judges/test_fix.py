"""`npx skills` lists the same skills before and after `--fix`."""

import random
import re

from tests.judges.node import PROGRAMS, node
from tests.support.processes import require, skillward
from tests.support.skills import skill_text, write_skill

FIELDS = [
    "metadata:\n  internal: true\n",
    "metadata:\n  version: 1.10\n  needs: {bins: [jq]}\n",
    "allowed-tools: [Read, Grep]\n",
    "argument-hint: [topic]\n",
    "compatibility: [a, b]\n",
]


def listed(folder, home):
    done = node(require(PROGRAMS / "skills"), "add", folder, "--list", "--full-depth", home=home, NO_COLOR="1")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.partition("Available Skills")[2]


def test_npx_skills_lists_the_same_before_and_after(tmp_path):
    chance, folder, shown = random.Random(16), tmp_path / "repository", set()
    for number in range(40):
        name = chance.choice(["skill-{}", "other-{}", "Skill {}", "請求書{}"]).format(number)
        description = f"Marker-{number}." + chance.choice(["", " A sentence." * 100])
        extra = "".join({field.partition(":")[0]: field for field in chance.sample(FIELDS, 2)}.values())
        write_skill(folder, f"skills/skill-{number}", {"SKILL.md": skill_text(name, description, extra=extra)})
        shown |= set() if "internal" in extra else {number}
    before, paths = listed(folder, tmp_path), set(folder.rglob("*"))
    assert set(map(int, re.findall(r"Marker-(\d+)", before))) == shown

    assert "repaired" in skillward("check", folder, "--fix", code=1).stderr

    assert listed(folder, tmp_path) == before
    assert set(folder.rglob("*")) == paths
