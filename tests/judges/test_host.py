"""The conformance suite's four client scenarios, against our host."""

import shlex
import sys

import pytest

from tests.judges.node import HERE, conformance, node

# With the steps that the driver must report, since the suite also passes a client that crashes.
SCENARIOS = {
    "no-prefetch": ["approved"],
    "verify-digest": ["approved", "refused digest-mismatch"],
    "verify-size": ["approved", "refused size-mismatch"],
    "verify-frontmatter": ["approved", "refused frontmatter-mismatch"],
}


def judge(scenario, *options):
    driver = shlex.join([sys.executable, "-P", str(HERE / "driver.py"), *options])
    return conformance("client", "--command", driver, "--scenario", f"sep-2640-client-{scenario}", "--timeout", "90000")


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_host_passes(scenario):
    verdict = judge(scenario)
    assert (verdict.counts, verdict.code) == ({"SUCCESS": 1}, 0), verdict.output
    assert "Passed: 1/1, 0 failed, 0 warnings" in verdict.output
    assert "Traceback" not in verdict.output
    steps = [line.removeprefix("step: ") for line in verdict.output.splitlines() if line.startswith("step: ")]
    assert steps == SCENARIOS[scenario], verdict.output


@pytest.mark.parametrize("scenario", ["no-prefetch", "verify-digest"])
def test_a_careless_client_fails(scenario):
    verdict = judge(scenario, "--careless")
    assert (verdict.counts, verdict.code) == ({"FAILURE": 1}, 1), verdict.output
    assert "Traceback" not in verdict.output


def test_a_mock_that_names_no_interface_stays_on_loopback(tmp_path):
    code = "const s = require('http').createServer().listen(0, () => { console.log(s.address().address); s.close() })"
    assert node("--eval", code, home=tmp_path).stdout == "127.0.0.1\n"
