"""A generated git history goes commit by commit through a running gateway. `benchmarks.replay` holds it against git."""

import random
import shutil

import pytest

from benchmarks.bench import BenchError
from benchmarks.history import History
from benchmarks.replay import Replay
from skillward.review import diff
from tests.support.publishing import commit, git
from tests.support.skills import write_skill


def prose(chance, lines):
    return [f"Step {chance.randrange(8)} of the task.\n" for _ in range(lines)]  # Repeated lines make diffs hard.


@pytest.fixture
def original(tmp_path):
    """Nine commits, of which six change an approved skill, and one withdraws another."""
    root, chance = tmp_path / "original", random.Random(0)
    skills = root / "skills"

    def edit(path):
        lines = (skills / path).read_text().splitlines(keepends=True)
        for _ in range(4):
            at = chance.randrange(5, len(lines))
            lines[at : at + chance.randrange(3)] = prose(chance, chance.randrange(1, 4))
        (skills / path).write_text("".join(lines))

    for name in ("alpha", "beta", "gamma"):
        files = {"notes.md": "".join(prose(chance, 60)), "logo.bin": b"\xff" + chance.randbytes(99), "old.md": "Old.\n"}
        write_skill(skills, name, files, body="".join(prose(chance, 60)))
    commit(root)
    for change in (
        lambda: edit("alpha/SKILL.md"),
        lambda: (edit("alpha/notes.md"), edit("beta/notes.md"), write_skill(skills, "delta")),
        lambda: (skills / "beta/run.sh").write_text("echo new\n"),
        lambda: (skills / "beta/old.md").rename(skills / "beta/renamed.md"),
        lambda: shutil.rmtree(skills / "gamma"),
        lambda: (skills / "alpha/logo.bin").write_bytes(b"\xff\x00"),
        lambda: (root / "README.md").write_text("No skill changes.\n"),
        lambda: ((skills / "alpha/old.md").unlink(), edit("beta/SKILL.md")),
    ):
        change()
        commit(root)
    return root


async def test_no_commit_stops_an_approved_skill_and_every_update_has_a_true_diff(original, tmp_path, database_url):
    replay = Replay(History(original, 25, tmp_path / "played.git"), tmp_path, database_url)
    await replay.run()
    assert replay.figures == {
        "commits replayed": 8,
        "commits that changed an approved skill": 6,
        "updates with a true diff": 8,
        "changed files in them": 11,
        "withdrawn skills kept in service": 1,
        "skills approved at the end": 4,
        "files served as approved": 106,
        "files served after the repository was deleted": 13,
        "files served by a new gateway after that": 13,
    }


async def test_the_replay_notices_a_diff_that_leaves_out_a_change(original, tmp_path, monkeypatch):
    hunks = diff.hunks
    monkeypatch.setattr(diff, "hunks", lambda old, new: hunks(old, new)[1:])
    with pytest.raises(BenchError, match=r"the diff of SKILL\.md is not that of git"):
        await Replay(History(original, 25, tmp_path / "played.git"), tmp_path).run()


def test_a_file_that_a_partial_clone_lacks_is_left_out(original, tmp_path):
    blob = git(original, "rev-parse", "HEAD:skills/beta/logo.bin")
    (original / ".git/objects" / blob[:2] / blob[2:]).unlink()
    history = History(original, 1, tmp_path / "played.git")
    assert sorted(history.files(history.commits[1], "skills/beta")) == ["SKILL.md", "notes.md", "renamed.md", "run.sh"]
    assert history.absent_blobs == {blob.encode()}
