"""The policy, through the commands."""

from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from skillward import Policy, UsageError
from skillward.review.policy_file import read_policy, render_policy
from skillward.trust.source_patterns import fault
from tests.support.machines import SOURCE, Machine
from tests.support.publishing import commit
from tests.support.signing import make_root, sign_folder
from tests.support.teams import FORECAST, NOTES, PDF


def row(company, skill_id):
    return next(each for each in company.office.json("list") if each["id"] == skill_id)


def test_the_first_approval_waits_for_another_person(company):
    company.set_policy("reviewers = 2")
    assert "waits for another reviewer" in company.approve(PDF, grants=["exec"])
    company.approve(PDF, by="Ann", grants=["exec"])
    assert "another reviewer" in company.run("load", PDF, code=3)
    assert "grants: exec" in company.run("show", PDF, by="bob")
    company.approve(PDF, by="bob")
    assert [row(company, PDF)[key] for key in ("status", "grants", "waiting")] == ["approved", [], True]
    company.approve(PDF, by="bob", grants=["exec"])
    assert [row(company, PDF)[key] for key in ("grants", "waiting")] == [["exec"], False]
    assert [each["outcome"] for each in company.office.records("approve")] == ["waiting"] * 2 + ["approved"] * 2

    company.upstream.write("pdf", body="Fill them well.\n")
    company.approve(PDF, grants=["exec"])
    company.upstream.write("pdf", body="Something else.\n")
    company.approve(PDF, by="bob", grants=["exec"])
    assert "Fill forms." in company.run("load", PDF)


def test_no_script_or_lockfile_gets_past_it(company):
    teammate = Machine(company.folder / "teammate", company.upstream.forge, company.forks)
    teammate.install("notes")
    company.office.pull_from(teammate)
    for policy, words in ("unattended = false", "no unattended"), ("inspected = true", "shown its content"):
        company.set_policy(policy)
        company.run("list")
        for command in ("approve", NOTES), ("approve", "--all", "acme"), ("install", PDF), ("sync",):
            assert words in company.run(*command, "--yes", code=3)
    company.set_policy("reviewers = 2")
    assert "a lockfile cannot approve" in company.run("sync", "--yes", code=3)
    assert {each["status"] for each in company.office.json("list")} == {"pending"}


def test_a_source_that_is_ruled_out_is_neither_added_nor_contacted_and_comes_back_whole(company):
    company.approve_all()
    assert "not allowed" in company.set_policy('sources = ["github.com/acme/*"]')
    asked = len(company.weather.log)
    assert row(company, FORECAST)["reason"] == "the policy does not allow its source"
    company.run("load", FORECAST, code=4)
    assert "Call get_snow." in company.run("show", FORECAST)  # From what is held.
    assert len(company.weather.log) == asked
    company.run("add", "other", SOURCE.replace("acme", "acme-evil"), code=3)
    company.run("install", "other/skills", "--yes", code=3)
    company.set_policy("reviewers = 1")
    company.run("load", FORECAST)


def test_signed_by_takes_only_a_valid_signature(company):
    root = make_root()
    (company.office.project / "root.pem").write_text(root.pem)
    company.set_policy('signed_by = ["root.pem"]')
    (company.office.project / "root.pem").unlink()
    sign_folder(company.upstream.folder / "skills/notes", root.issue())
    sign_folder(company.upstream.folder / "skills/pdf", make_root().issue())
    commit(company.upstream.folder)
    company.approve(NOTES)
    for skill_id in (PDF, FORECAST):
        company.run("show", skill_id)
        assert "valid signature" in company.run("approve", skill_id, "--yes", code=3)
    company.upstream.write("notes", body="Edited after signing.\n")
    company.run("show", NOTES)
    company.run("approve", NOTES, "--yes", code=3)
    assert "Take notes." in company.run("load", NOTES)


def test_each_change_is_in_the_audit_and_a_bad_file_changes_nothing(company):
    company.approve(NOTES)
    assert f"would not be enough under it: {NOTES}" in company.set_policy("reviewers = 2")
    company.set_policy("reviewers = 2")
    assert "line 2: there is no key 'reviewer' (did you mean reviewers?)" in company.set_policy(
        "\nreviewer = 1", code=2
    )
    assert company.office.json("policy")["reviewers"] == 2
    assert [each["detail"] for each in company.office.records("policy")] == [{"policy": {"reviewers": 2}, "was": {}}]


@pytest.mark.parametrize(
    "line",
    [
        "reviewers = 0",
        'reviewers = "2"',
        "reviewers = true",
        'unattended = "false"',
        "unattended = False",
        "inspected = 1",
        'sources = "github.com/acme/*"',
        'sources = ["./skills"]',
        'signed_by = ["absent.pem"]',
        'signed_by = ["-----BEGIN CERTIFICATE-----"]',
        'notify = "https://hooks.example.invalid/secret"',
        "[policy]",
        "Reviewers = 2",
        "reviewers = [",
    ],
)
def test_a_fault_is_named_with_its_line(line, tmp_path):
    with pytest.raises(UsageError, match=r"^p\.toml, line 3: ") as caught:
        read_policy(f"# reviewers = 1\r\n\r\n{line}\r\n".encode("utf-8-sig"), "p.toml", tmp_path)
    assert "secret" not in str(caught.value)


ROOT = make_root().pem


@given(
    st.builds(
        Policy,
        reviewers=st.integers(1, 10),
        unattended=st.booleans(),
        inspected=st.booleans(),
        sources=st.none() | st.lists(st.text().filter(lambda text: not fault(text))).map(tuple),
        signed_by=st.sampled_from([(), (ROOT,)]),
        notify=st.sampled_from([None, "HOOK"]),
    )
)
def test_what_is_printed_reads_back_the_same(policy):
    assert read_policy(render_policy(policy).encode(), "-", Path()) == policy


def test_a_vote_waits_only_for_tools_that_its_skill_binds(company):
    """Ann's `show` pins all of the server's tools, and Bob's `list` none."""
    company.weather.add("almanac", body="Read the sky.\n")
    company.set_policy("reviewers = 2")
    company.approve(FORECAST, "weather:almanac")
    company.run("list", by="bob")
    company.run("approve", FORECAST, "weather:almanac", "--yes", by="bob")
    assert [row(company, "weather:almanac")[key] for key in ("status", "waiting", "reason")] == [
        "approved",
        False,
        None,
    ]
    assert "ann@" in row(company, FORECAST)["reason"]


def test_a_first_approval_that_a_new_policy_does_not_count_ends_on_the_record(company):
    company.set_policy("reviewers = 2")
    company.run("show", NOTES)
    company.run("approve", NOTES, "--yes")
    company.approve(PDF, grants=["exec"])
    assert f"have to be given again: {NOTES}." in company.set_policy("reviewers = 2\nunattended = false")
    assert [each["uri"] for each in company.office.records("unapprove")] == [row(company, NOTES)["uri"]]
    assert "ann" not in (row(company, NOTES)["reason"] or "")
    company.approve(PDF, by="bob", grants=["exec"])
    assert row(company, PDF)["grants"] == ["exec"]


def test_the_audit_calls_no_grant_given_while_it_waits(company):
    company.set_policy("reviewers = 2")
    company.approve(PDF, grants=["exec"])
    company.approve(PDF, by="bob")
    company.approve(NOTES, by="cy")
    company.approve(NOTES, grants=["exec"])
    said = company.run("audit")
    assert (said.count("would grant exec"), "granted" in said) == (2, False)
