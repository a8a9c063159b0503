import json
import os
import re
import select
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from hypothesis import given, settings, strategies as st

from skillward.errors import ScannerFailed, UsageError
from skillward.limits import LIMITS
from skillward.review.notes import Note
from skillward.review.sarif import read_sarif
from skillward.review.scanning import run_scanner
from tests.support.processes import SKILLWARD
from tests.support.skills import write_skill

FILES = {"run.sh": "one\ntwo\nthree\n", "docs/я b.md": "", "100%25.md": "", "demo/run.sh": ""}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_skill(tmp_path, "a b; $(c)/demo", FILES)


def result(uri="run.sh", line=2, snippet=None, **more):
    region = {"startLine": line, **({"snippet": {"text": snippet}} if snippet else {})}
    place = {"artifactLocation": uri if isinstance(uri, dict) else {"uri": uri}, "region": region}
    return {"ruleId": "R1", "message": {"text": "Look."}, "locations": [{"physicalLocation": place}], **more}


def log(*results, rules=(), **run):
    tool = {"driver": {"name": "lens", "rules": list(rules)}}
    return {"version": "2.1.0", "runs": [{"tool": tool, "results": list(results), **run}]}


def shell(script, *arguments):
    return ["sh", "-c", script, "sh", "{}", *map(str, arguments)]


def scan(folder, printed, then="exit 0"):
    file = folder.parent / "printed"
    file.write_bytes(printed if isinstance(printed, bytes) else json.dumps(printed).encode())
    return run_scanner(shell(f'cat "$2"; {then}', file), folder)


def test_findings_become_notes_whatever_the_exit_code(folder):
    notes = [Note("lens:R1", "high", "run.sh", 3, "Look."), Note("lens:R1", "low", "run.sh", 2, "Look.")]
    printed = log(result(), result(), result(line=3, level="error"))
    assert scan(folder, printed) == scan(folder, printed, "exit 3") == ("lens", notes)


def test_only_a_finished_scan_is_clean(folder):
    finished = json.dumps(log(invocations=[{"executionSuccessful": True}]), indent=1)
    assert scan(folder, finished.replace("\n", "\r\n").encode("utf-8-sig"), "echo Done >&2") == ("lens", [])


def notified(key):
    notification = {"level": "error", "message": {"text": "No rules."}}
    return log(invocations=[{"executionSuccessful": True, key: [notification]}])


@pytest.mark.parametrize(
    ("printed", "then", "words"),
    [
        (log(), "echo No key. >&2; exit 1", r"exited with 1.*\(No key.\)"),
        (log(result(kind="pass")), "exit 1", "exited with 1"),
        (log(result()), "kill -9 $$", "ended by signal 9"),
        (b"", "exit 2", "exited with 2"),
        (b"", "", "printed nothing"),
        (b"No problems found.\xff", "", "did not print SARIF.*it starts: No problems found"),
        (log(), 'cat "$2"', "did not print SARIF"),
        (json.dumps(log(result())).encode()[:-9], "", "did not print SARIF"),
        (b'{"a":' + b"[" * 200_000, "", "did not print SARIF"),
        ({"findings": []}, "", "did not print SARIF"),
        (log() | {"version": "1.0.0"}, "", "did not print SARIF"),
        (log() | {"runs": []}, "", "did not print SARIF"),
        (log(result(level="critical")), "", "did not print SARIF"),
        (log(results=None), "", "did not finish"),
        (log() | {"runs": log()["runs"] + log(results=None)["runs"]}, "", "did not finish"),
        (log(result(), invocations=[{"executionSuccessful": False}]), "", "did not finish"),
        (notified("toolExecutionNotifications"), "", r"did not finish.*\(No rules.\)"),
        (notified("toolConfigurationNotifications"), "", "did not finish"),
        (log(), f"head -c {LIMITS.scanner_output_bytes} /dev/zero; exec sleep 600", "more than 16 MiB"),
        (log(), f"head -c {LIMITS.scanner_output_bytes} /dev/zero >&2", "more than 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scan_that_fails_is_never_clean(folder, printed, then, words):
    with pytest.raises(ScannerFailed) as raised:
        scan(folder, printed, then)
    assert re.search(words, raised.value.for_people())


def test_a_command_that_cannot_work_is_wrong_usage(folder):
    for command, words in (([], "needs {}"), (["true"], "needs {}"), (["./no-scanner", "{}"], "did not start")):
        with pytest.raises(UsageError, match=words):
            run_scanner(command, folder)
    with pytest.raises(ScannerFailed, match="no file to scan"):
        run_scanner(["true", "{}"], folder / "gone")


def test_the_scanner_gets_the_folder_as_one_word_and_none_of_our_settings(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLWARD_MODEL_KEY", "ours")
    monkeypatch.setenv("LENS_KEY", "its own")
    script = 'printf "%s|" "$2" "$(pwd)" "$SKILLWARD_MODEL_KEY" "$LENS_KEY" "$(cat)" > seen; echo "$3"'
    run_scanner(shell(script, "--path={}", json.dumps(log())), folder.relative_to(tmp_path))
    assert (tmp_path / "seen").read_text() == f"--path={folder}|{tmp_path}||its own||"


@contextmanager
def all_processes_end(tmp_path):
    """Yields a script that starts a child, and a function that waits for it. A pipe closes when both have ended."""
    os.mkfifo(tmp_path / "alive")
    with open(os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:

        def started():
            assert select.select([pipe], [], [], 60)[0]

        yield "exec 3>alive; trap '' TERM; sleep 600 & echo >&3; ", started
        assert pipe.read(1) == b"\n"
        assert select.select([pipe], [], [], 60)[0]
        assert pipe.read(1) == b""


def test_a_scanner_that_hangs_ends_with_its_children(folder, tmp_path):
    with all_processes_end(tmp_path) as (script, started), pytest.raises(ScannerFailed, match=r"finish in 0\.1 s"):
        run_scanner(shell(f'echo "$2"; {script} wait', json.dumps(log())), folder, 0.1, checkpoint=started)


def test_a_scanner_that_finishes_leaves_no_child(folder, tmp_path):
    with all_processes_end(tmp_path) as (script, _):
        assert run_scanner(shell(f'{script} echo "$2"', json.dumps(log())), folder).notes == []


def test_a_scanner_ends_when_we_are_killed(folder, tmp_path):
    with all_processes_end(tmp_path) as (script, started):
        call = f"run_scanner({shell(script + 'wait')}, {str(folder)!r}, checkpoint=lambda: print(flush=True))"
        command = [sys.executable, "-c", f"from skillward.review.scanning import run_scanner; {call}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            started()
            process.kill()


def test_a_path_is_a_file_of_the_skill_or_empty(folder, tmp_path):
    (tmp_path / "outside").write_text("")
    spellings = {
        "run.sh": ["run.sh", "./run.sh", str(folder / "run.sh"), "a b; $(c)/demo/run.sh", {"index": 0}],
        "docs/я b.md": ["docs/%D1%8F%20b.md", "demo/docs/я b.md", (folder / "docs/я b.md").as_uri()],
        "demo/run.sh": ["demo/run.sh", {"uri": "run.sh", "uriBaseId": "INNER"}],
        "100%25.md": ["100%2525.md", "100%25.md"],
        "": ["../../outside", str(tmp_path / "outside"), "gone.md", "docs", "", "a\0b", "file://[", {"index": 7}],
    }
    expected = [(path, uri) for path, uris in spellings.items() for uri in uris]
    printed = log(
        *(result(uri, ruleId=str(number)) for number, (_, uri) in enumerate(expected)),
        artifacts=[{"location": {"uri": "run.sh"}}],
        originalUriBaseIds={"INNER": {"uri": f"{folder.as_uri()}/demo/"}},
    )
    assert [note.path for note in scan(folder, printed).notes] == [path for path, _ in expected]


@pytest.mark.parametrize(
    ("line", "snippet", "noted"),
    [(1, "three", 3), (2, "t", 2), (2, "masked", 2), (None, " two\nthree", 2), (0, None, None), (10**15, None, None)],
)
def test_a_line_is_in_the_file_and_follows_the_quoted_text(folder, line, snippet, noted):
    assert [note.line for note in scan(folder, log(result(line=line, snippet=snippet))).notes] == [noted]


SEVERE = {"id": "R1", "defaultConfiguration": {"level": "error"}}


@pytest.mark.parametrize(
    ("fields", "rule", "levels"),
    [
        ({}, SEVERE, [True]),
        ({"ruleId": None, "ruleIndex": 0}, SEVERE, [True]),
        ({"ruleId": None, "rule": {"id": "R1"}}, SEVERE, [True]),
        ({"level": "note"}, SEVERE, [False]),
        ({"kind": "review"}, SEVERE, [False]),
        ({"suppressions": [{"kind": "inSource"}]}, SEVERE, [True]),
        ({"kind": "pass"}, SEVERE, []),
        ({"baselineState": "absent"}, SEVERE, []),
        ({"level": "warning"}, {"id": "R1", "properties": {"security-severity": "7.0"}}, [True]),
        ({"properties": {"security-severity": 6.9}}, {"id": "R1"}, [False]),
        ({"properties": {"security-severity": "unknown"}}, {"id": "R1"}, [False]),
    ],
)
def test_a_level_comes_from_the_result_or_its_rule(fields, rule, levels):
    results = read_sarif(json.dumps(log(result(**fields), rules=[rule])).encode())[1]
    assert [(each.rule, each.is_high) for each in results] == [("R1", level) for level in levels]


def test_a_message_may_be_kept_with_its_rule():
    rule = {"id": "R1", "shortDescription": {"text": "Short."}, "messageStrings": {"m": {"text": "{1} {{0}} {0} {2}"}}}
    messages = [{"id": "m", "arguments": ["a", "b"]}, {"id": "other"}, {"text": "${{ x }}"}]
    printed = log(*(result(message=message) for message in messages), rules=[rule])
    results = read_sarif(json.dumps(printed).encode())[1]
    assert [each.message for each in results] == [
        "b {0} a {2}",
        "Short.",
        "${{ x }}",
    ]


def test_notes_are_bounded_and_inert(folder):
    text = "a\x1b[2J\n\u202e" * 1000
    many = [result(ruleId=f"{number}{text}", message={"text": text}) for number in range(LIMITS.scanner_notes + 4)]
    printed = log(*many, result(level="error"))
    printed["runs"][0]["tool"]["driver"]["name"] = text
    scanner, notes = scan(folder, printed)
    assert (len(notes), notes[0].level) == (LIMITS.scanner_notes + 1, "high")
    assert notes[-1].message.startswith("Not shown: 5 more.")
    for words in (scanner, *(note.kind for note in notes), *(note.message for note in notes)):
        assert words.isprintable()
        assert len(words) <= LIMITS.scanner_message_chars


_values = st.sampled_from([None, -1, 0, 10**30, 1.5, True, "", "{0}", "//[", "\ud800", [], [{}], {}, {"text": 1}])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_a_damaged_log_is_read_or_refused(data):
    printed = log(
        result({"uri": "a", "uriBaseId": "B"}, snippet="a", ruleIndex=0, message={"text": "a", "arguments": ["b"]}),
        rules=[{"id": "R1", "properties": {"security-severity": "1"}}],
        originalUriBaseIds={"B": {"uri": "file:///"}},
    )
    inner = printed["runs"][0]
    while True:
        key = data.draw(st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner))))
        if not isinstance(inner[key], dict | list) or not data.draw(st.integers(0, 5)):
            break
        inner = inner[key]
    inner[key] = data.draw(_values)
    with suppress(ScannerFailed):
        name, results = read_sarif(json.dumps(printed).encode())
        assert results or printed["runs"][0]["results"] == []
        assert all(words and words.isprintable() for each in results for words in (name, each.rule, each.message))


def test_check_s_own_sarif_is_read(tmp_path):
    folder = write_skill(tmp_path, "demo", {"a b.md": "\n[a](gone.md)"}, description="Use when: asked")
    scanner, notes = run_scanner([*SKILLWARD, "check", "{}", "--format", "sarif"], folder)
    assert (scanner, [note[:4] for note in notes]) == (
        "Skillward",
        [("Skillward:yaml-unquoted", "high", "SKILL.md", 3), ("Skillward:link-missing", "low", "a b.md", 2)],
    )
