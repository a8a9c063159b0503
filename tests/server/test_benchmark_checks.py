"""The benchmark's own checks can fail."""

import sys
from functools import partial

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmarks pin processes to cores", allow_module_level=True)

from benchmarks import peers
from benchmarks.bench import OURS, Bench, BenchError
from benchmarks.calls import Call, Load, list_all
from benchmarks.corpus import SIZES, write_corpus
from benchmarks.processes import TooSlow, listening, started
from benchmarks.prose import LANGUAGES
from tests.support.processes import require


def test_one_wrong_reply_under_load_fails_the_run(tmp_path):
    require("wrk")
    first, second = (file.read() for file in write_corpus(tmp_path / "skills", 1)[1:3])
    with listening(lambda port: peers.command(OURS, tmp_path / "skills", port)) as (port, _):
        first.over_http(port)
        assert Load([first, second], tmp_path).rate(port, 1) > 0
        with pytest.raises(BenchError, match="failed under load"):
            Load([first, second._replace(proof=first.proof)], tmp_path).rate(port, 1)


def test_a_server_that_never_listens_is_given_up():
    with pytest.raises(TooSlow), listening(lambda _: [sys.executable, "-c", "input()"], within=0):
        pass


def test_a_target_is_held_against_the_best_peer(tmp_path):
    bench = Bench("test", tmp_path, quick=False)
    bench.at_least(5, "rate", "1/s", {OURS: [40, 49, 900], "slow": [1], "quick": [10]})
    bench.at_least(2, "time", "s", {OURS: [1], "slow": [9], "quick": [2]}, lower_is_better=True)
    bench.within(0.3, "delay", "s", {OURS: [1.4], "empty": [1]})
    assert [(row.result, row.met) for row in bench.rows] == [("4.9x", False), ("2.0x", True), ("+0.40 s", False)]
    assert bench.save(tmp_path).count("MISSED") == 2


def test_the_corpus_is_valid_in_every_language_and_style(tmp_path):
    files = write_corpus(tmp_path, 120, languages=LANGUAGES)
    assert len({file.digest for file in files}) == 120 * len(SIZES)
    assert all((tmp_path / file.skill / file.path).stat().st_size == SIZES[file.path] for file in files)
    with started([*peers.command(OURS, tmp_path), "--strict"]) as process:
        list_all(partial(Call.over_stdio, process=process), files)
