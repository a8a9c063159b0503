"""The example's commands as a user runs them, with all eight server processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.answering import answering, completion
from tests.support.processes import skillward

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/ski_resort"
PATHS = ["a2a", "stock", "skillward", "preload"]


def run(script, *arguments, code=0, **options):
    done = subprocess.run([sys.executable, EXAMPLE / script, *arguments], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stderr
    return done


@pytest.fixture(scope="module")
def results():
    return json.loads(run("compare.py", "--json").stdout)


def test_every_path_reaches_the_same_answers_and_only_preloading_saves_tool_calls(results):
    assert list(results) == PATHS
    for paired in zip(*(result["conversations"] for result in results.values()), strict=True):
        assert len({(each["question"], each["answer"]) for each in paired}) == 1
        assert len({each["tool_calls"] for each in paired[:3]}) == 1
        assert "cannot say" not in paired[0]["answer"]
    first, *_, mixed, _ = results["skillward"]["conversations"]
    assert "shortest wait" in first["answer"]
    assert "calmest" in first["answer"]
    assert "serves lunch" in mixed["answer"]


def test_skills_take_three_model_calls_and_specialists_two_more_each(results):
    calls = {path: [each["model_calls"] for each in result["conversations"]] for path, result in results.items()}
    assert calls == {"a2a": [6, 4, 4, 4, 10], "stock": [3] * 5, "skillward": [3] * 5, "preload": [2] * 5}
    tokens = {path: result["input_tokens"] + result["output_tokens"] for path, result in results.items()}
    assert tokens["preload"] < tokens["a2a"]
    assert results["skillward"]["input_tokens"] < results["stock"]["input_tokens"]
    assert "not answer quality" in results["skillward"]["note"]


def test_skills_take_within_a_tenth_of_the_specialists_tokens(results):
    ours, theirs = (results[path]["input_tokens"] + results[path]["output_tokens"] for path in ("skillward", "a2a"))
    assert ours <= 1.1 * theirs


def test_the_documented_token_counts_are_the_measured_ones(results):
    page = (ROOT / "examples/ski_resort/README.md").read_text("utf-8")
    rows = [line.replace(",", "").split("|") for line in page.splitlines()]
    for path, result in results.items():
        row = next(row for row in rows if row[1:2] == [f" `{path}` "])
        measured = [result[name] for name in ("model_calls", "tool_calls", "input_tokens", "output_tokens")]
        # The frameworks' own prompts move a little between releases.
        assert [float(cell) for cell in row[2:6]] == pytest.approx(measured, rel=0.05)


def test_a_real_endpoint_gets_every_call_and_its_own_counts_are_charted():
    with answering(completion("Hello.", usage={"prompt_tokens": 70, "completion_tokens": 7})) as (url, requests):
        settings = {"SKILLWARD_MODEL_URL": url, "SKILLWARD_MODEL": "tiny", "SKILLWARD_MODEL_KEY": "sesame"}
        done = run("compare.py", "--real", "--question", "Snow?", env=os.environ | settings)
    shown = done.stdout
    assert [json.loads(line)["path"] for line in done.stderr.splitlines()] == PATHS
    assert [(h["authorization"], json.loads(body)["model"]) for _, h, body in requests] == [
        ("Bearer sesame", "tiny")
    ] * 4
    assert shown.count(f"{'#' * 50} 77.0") == 4
    assert "scripted" not in shown.lower()


def test_one_command_starts_everything_and_leaves_nothing_running():
    done = run("start.py", input="How much snow will fall in the next 30 hours?\n")
    assert "of snow in 24 hours" in done.stdout
    ports = [urlsplit(word).port for word in done.stderr.split() if word.startswith("http://")]
    assert len(set(ports)) == 8
    for port in ports:
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) != 0


def test_the_skills_pass_check():
    assert json.loads(skillward("check", EXAMPLE / "skills", "--format", "json").stdout) == []
