import json

import pytest

from skillward.skill import frontmatter
from tests.support.answering import answering
from tests.support.processes import free_port, skillward

CARD = {
    "name": "Météo Agent",
    "description": 'Use when: a guest asks "will it snow?"\nReach it at https://agents.example/a2a/v1.',
    "supportedInterfaces": [{"url": "https://agents.example/a2a/", "protocolBinding": "JSONRPC"}],
    "securitySchemes": {"key": {"apiKeySecurityScheme": {"name": "X-Secret"}}},
    "skills": [{"id": "f", "name": "Forecast", "description": "Forecasts snow."}],
}


@pytest.fixture
def run(tmp_path):
    def run(card=CARD, prompt=b"Call forecast.\n", *options, location="card.json", code=0):
        (tmp_path / "card.json").write_bytes(card if isinstance(card, bytes) else json.dumps(card).encode())
        (tmp_path / "prompt.txt").write_bytes(prompt)
        done = skillward(
            "import-card", location, "--prompt", "prompt.txt", "--to", "out", *options, cwd=tmp_path, code=code
        )
        return done.stderr if code else (tmp_path / done.stdout.strip() / "SKILL.md").read_bytes()

    return run


def test_a_card_and_a_prompt_become_a_skill_that_passes_check(run, tmp_path):
    data = run(b"\xef\xbb\xbf" + json.dumps(CARD).encode(), "\ufeff---\r\nCall forecast, в °C.\r\n".encode())
    description = 'Use when: a guest asks "will it snow?" Reach it at its server.'
    assert frontmatter.parse(data) == {"name": "meteo-agent", "description": description}
    assert frontmatter.split(data.decode()).body == "\n---\nCall forecast, в °C.\n"
    assert json.loads(skillward("check", tmp_path / "out", "--format", "json").stdout) == []
    assert "exists" in run(prompt=b"Other.", code=2)
    assert (tmp_path / "out/meteo-agent/SKILL.md").read_bytes() == data


def test_a_long_description_is_shortened_and_a_missing_one_comes_from_the_skills(run, tmp_path):
    run(CARD | {"description": "snow " * 400}, b"Go.", "--name", "long")
    assert frontmatter.parse(run(CARD | {"description": " "}))["description"] == "Forecasts snow."
    assert json.loads(skillward("check", tmp_path / "out", "--format", "json").stdout) == []


@pytest.mark.parametrize(("given", "asked"), [("/", "/.well-known/agent-card.json"), ("/a/c.json", "/a/c.json")])
def test_a_card_is_fetched(run, given, asked):
    with answering(json.dumps(CARD)) as (url, requests):
        assert b"meteo-agent" in run(b"", location=url + given)
    assert [path for path, _, _ in requests] == [asked]


def test_a_failed_fetch_names_its_cause(run):
    with answering("{}", 302) as (url, _):
        assert "HTTP 302" in run(location=url, code=1)
    assert "a file or an http(s) URL" in run(location="agents.example", code=2)
    assert "Cannot fetch" in run(location=f"http://127.0.0.1:{free_port()}", code=5)


@pytest.mark.parametrize(
    ("card", "prompt", "words"),
    [
        (b"<html>", b"Go.", "is a JSON object"),
        ([], b"Go.", "Expected `object`"),
        (b'{"name": "a", "description": "\\ud800"}', b"Go.", "is a JSON object"),
        ({"name": "a"}, b"Go.", "no description"),
        (CARD | {"name": "天気"}, b"Go.", "--name"),
        (CARD | {"description": "snow " * 20_000}, b"Go.", "does not fit"),
        (CARD, b" \n", "empty"),
        (CARD, "Voilà.".encode("latin-1"), "not UTF-8"),
        pytest.param(CARD, b"x" * (2**20 + 1), "1 MiB", id="large"),
    ],
)
def test_bad_input_writes_nothing(run, tmp_path, card, prompt, words):
    assert words in run(card, prompt, code=2)
    assert not (tmp_path / "out").exists()
