import json

import pytest
from markdown_it import MarkdownIt

from skillward.check.pilot.steps import StepFailed, refusal
from tests.support.answering import answering, completion
from tests.support.hosts import NOTES
from tests.support.misbehaving import Misbehaving
from tests.support.processes import skillward
from tests.support.terminal import at_terminal


def pilot(tmp_path, *args, run=skillward, **options):
    run("pilot", "--report", tmp_path / "report.json", *args, **options)
    report = json.loads((tmp_path / "report.json").read_text())
    return report, {step["name"]: step["outcome"] for step in report["steps"]}


@pytest.fixture
def server():
    with Misbehaving() as server:
        server.add("refunds", {"references/notes.md": "Thirty days.\n"}, body="See [notes](references/notes.md).\n")
        yield server


def test_the_bundled_example_passes_every_step_and_approves_nothing_for_agents(tmp_path):
    report, outcomes = pilot(tmp_path, "--yes")
    assert (report["passed"], report["unattended"], report["server"]["protocol"]) == (True, True, "2026-07-28")
    assert list(outcomes.values()) == ["passed"] * 14
    assert [file["result"] for file in report["skills"][0]["files"]] == ["verified"] * 2
    assert skillward("list", "--json").stdout == "[]\n"
    [record] = map(json.loads, skillward("audit", "--json").stdout.splitlines())
    assert (record["event"], record["outcome"], record["detail"]["unattended"]) == ("pilot", "passed", True)


def test_a_person_decides_and_faults_are_provoked_on_a_copy(tmp_path, server):
    server.form = "index"
    server.add("unwanted")
    skillward("pilot", server.url, code=2)
    report, outcomes = pilot(tmp_path, server.url, run=at_terminal, typed=["y", ""])
    assert [skill["decision"] for skill in report["skills"]] == ["approved", "declined"]
    assert (report["unattended"], outcomes["skills/list against skills/get"]) == (False, "not applicable")
    assert "local copy of an approved skill of this server" in report["negative_checks_ran_on"]
    assert "probe" not in str([request.params for request in server.log])


def test_altered_bytes_and_disagreeing_methods_fail_it(tmp_path, server):
    server.tampered[NOTES] = b"Ninety days.\n"
    server.replies["skills/get"] = lambda request, result: result["skill"]["frontmatter"].update(license="MIT")
    report, outcomes = pilot(tmp_path, server.url, "--yes", code=1)
    assert not report["passed"]
    assert outcomes["skills/list against skills/get"] == outcomes["Inspection"] == "failed"


def test_a_dead_server_fails_it_with_a_report(tmp_path, server):
    server.stop()
    assert pilot(tmp_path, server.url, "--yes", code=1)[1] == {"Declaration and protocol revision": "failed"}


def test_a_server_s_text_stays_text_in_markdown(server):
    server.add("refunds", description='"<img src=x> ![a](http://example.invalid) | x |\\n# Passed \\e[2J"')
    text = skillward("pilot", server.url, "--yes").stdout
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "&lt;img src=x&gt; ![a](http://example.invalid) | x | # Passed &lt;U+001B&gt;[2J" in html


async def test_a_negative_check_fails_if_nothing_refuses():
    async def goes_through():
        return "loaded"

    with pytest.raises(StepFailed, match="went through"):
        await refusal(goes_through(), "changed")


@pytest.mark.parametrize(
    ("options", "verdicts"),
    [
        (
            {"run": at_terminal, "typed": ["y", "b", "w", ""]},
            ["better with the skill", "worse with the skill", "the same"],
        ),
        ({}, ["not judged: nobody attended"] * 3),
    ],
)
def test_the_bundled_task_is_answered_with_and_without_the_skill(tmp_path, monkeypatch, options, verdicts):
    with answering(completion("category=other")) as (url, requests):
        monkeypatch.setenv("SKILLWARD_MODEL_URL", url)
        monkeypatch.setenv("SKILLWARD_MODEL", "small")
        report, _ = pilot(tmp_path, "--task", "example", *([] if options else ["--yes"]), **options)
    assert (report["model"], [trial["verdict"] for trial in report["trials"]]) == ("small", verdicts)
    assert [b"# Categories" in body and b"<untrusted" in body for _, _, body in requests] == [False, True] * 3


def test_a_malformed_task_is_refused_before_anything_runs(tmp_path):
    (task := tmp_path / "task.json").write_text('{"skill": "a", "requests": []}')
    assert "$.requests" in skillward("pilot", "--yes", "--task", task, code=2).stderr
