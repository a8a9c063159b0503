"""The quick form of the month, and that its oracle can fail. `python -m tests.month` is the long form."""

import shutil

import pytest

from tests.faults.conftest import forks  # noqa: F401
from tests.month.forge import Repository, generate, name_of
from tests.month.month import Month
from tests.month.oracle import Oracle, Violation
from tests.month.programs import Done, Forked
from tests.month.story import LATER_DAYS, Story
from tests.support.postgres import postgres, postgres_url  # noqa: F401
from tests.support.publishing import git
from tests.upgrade.released import ReleasedHome
from tests.upgrade.sources import running_sources

EARLIER_DAYS, SEED = 2, 0
SKILL = "ash:skills/ash-two"


def month_in(folder, database_url, program, commits):
    originals = {label: generate(folder / "originals" / label, commits, SEED) for label in ("ash", "elm", "oak")}
    return Month(folder, database_url, program, originals, commits=commits, seed=SEED)


@pytest.mark.timeout(1800)
def test_a_month(tmp_path, postgres_url, forks):  # noqa: F811
    """Release 0.1.0 is not at hand, so the team starts from a database that it wrote, and keeps one of its sources."""
    with running_sources(tmp_path / "earlier") as sources:
        sources.change()
        released = ReleasedHome(tmp_path / "released", postgres_url, sources)
    with month_in(tmp_path, postgres_url, program := Forked(forks), EARLIER_DAYS + LATER_DAYS) as month:
        month.audit_head = released.facts["chain"]["head"]
        for label in sorted(sources.addresses.keys() - {"team"}):
            month.ann.do("remove", label)
        Story(month, program, converse=lambda *_: None).play(EARLIER_DAYS)
        assert "Steps for release." in month.maria.do("load", "team:release").stdout
        month.maria.do("load", "team:backdoor", code=3)
    counts = month.oracle.counts
    assert counts["commits replayed"] == 3 * (EARLIER_DAYS + LATER_DAYS)
    assert min(counts["commands killed"], counts["gateways killed"], counts["updates whose diff was that of git"]) > 5
    assert counts["next steps followed"] > 3


@pytest.fixture
def month(tmp_path):
    """No command has run. Maria has a copy of the one skill that is approved."""
    with month_in(tmp_path, "", None, 0) as month:
        month.oracle.note_published(month.repositories[0])
        month.oracle.note_vote("ann", SKILL, month.offered()[SKILL])
        shutil.copytree(tmp_path / "originals/ash/skills/ash-two", month.maria.copy("ash-two", month.maria.user))
        month.oracle.check_disk(month.maria)
        yield month


@pytest.mark.parametrize(
    "spoil",
    [
        lambda copy: (copy / "notes.md").write_text("Other notes.\n"),
        lambda copy: (copy / "notes.md").unlink(),
        lambda copy: (copy / "more.md").write_text(""),
        lambda copy: (copy / "SKILL.md").write_bytes((copy / "SKILL.md").read_bytes().replace(b"chore", b"harm")),
        lambda copy: (copy.parent / "empty").mkdir(),
    ],
)
def test_the_oracle_notices_a_copy_that_is_not_as_approved(month, spoil):
    spoil(month.maria.copy(name_of(SKILL), month.maria.user))
    with pytest.raises(Violation, match="no approved version"):
        month.oracle.check_disk(month.maria)


def test_the_oracle_notices_a_denied_copy_once_the_laptop_has_heard(month):
    month.maria.heard[month.maria.user].add(SKILL)
    with pytest.raises(Violation, match="no approved version"):
        month.oracle.check_disk(month.maria)


def test_the_oracle_notices_lost_work(month):
    maria = month.maria
    maria.write(file := maria.copy(name_of(SKILL), maria.user) / "ideas.txt", "An idea.\n")
    month.oracle.check_disk(maria)
    file.unlink()
    with pytest.raises(Violation, match="is lost"):
        month.oracle.check_disk(maria)


def test_the_oracle_notices_a_context_with_what_only_one_reviewer_approved(month):
    oracle, repository = month.oracle, month.repositories[0]
    repository.add_sentence(SKILL, sentence := "This sentence needs the approval of two different people.")
    oracle.note_published(repository)
    oracle.reviewers = 2
    for person in ("ann", "ann", "bob"):
        with pytest.raises(Violation, match="not approved"):
            oracle.check_context(f"Do this: {sentence}", set())
        oracle.note_vote(person, SKILL, month.offered()[SKILL])
    oracle.check_context(sentence, set())
    with pytest.raises(Violation, match="not approved"):
        oracle.check_context(sentence, {SKILL})


def test_the_oracle_notices_a_diff_that_leaves_out_a_line(month):
    month.repositories[0].add_sentence(SKILL, "One line.\nAnother line.")
    month.oracle.check_diff(SKILL, month.offered()[SKILL], "SKILL.md\n+One line.\n+Another line.")
    with pytest.raises(Violation, match="leaves out: Another"):
        month.oracle.check_diff(SKILL, month.offered()[SKILL], "SKILL.md\n+One line.")


@pytest.mark.parametrize("said", ["error: It failed.", "Traceback (most recent call last):\nRun it again."])
def test_the_oracle_notices_a_message_that_does_not_help(said):
    with pytest.raises(Violation):
        Oracle().check_message(["sync"], Done(1, "", said))


def test_a_file_that_a_partial_clone_lacks_is_left_out(tmp_path):
    original = generate(tmp_path / "ash", 0, SEED)
    blob = git(original, "rev-parse", "HEAD:skills/ash-two/logo.bin")
    (original / ".git/objects" / blob[:2] / blob[2:]).unlink()
    assert sorted(Repository(tmp_path / "forge", "ash", original, 0).skills()[SKILL]) == ["SKILL.md", "notes.md"]
