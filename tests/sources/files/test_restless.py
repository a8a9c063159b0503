from hypothesis import given, strategies as st

from skillward.limits import LIMITS
from skillward.sources.files.restless import Restless


def passed_on(restless, names):
    """The seconds at which anything is passed on, when each second brings one change."""
    times = []
    for now, name in enumerate(names):
        restless.note([name], now)
        times += [now] if restless.take(now) else []
    return times


def test_a_log_is_soon_passed_on_seldom_and_delays_no_other_file():
    times = passed_on(restless := Restless(), ["/skill/log"] * 20_000)
    assert times[: LIMITS.prompt_changes] == list(range(LIMITS.prompt_changes))
    assert times[-1] - times[-2] == LIMITS.restless_seconds
    assert restless.note(["/skill/SKILL.md"], 20_000)
    assert restless.take(20_000) == {"/skill/SKILL.md"}
    assert restless.take(20_000, everything=True) == {"/skill/log"}


def test_ever_new_names_do_not_escape():
    assert len(passed_on(restless := Restless(), (f"/skill/{number}.tmp" for number in range(5_000)))) < 60
    assert restless.note(["/skill/SKILL.md"], 5_000)


@given(st.lists(st.tuples(st.sampled_from(["/a/x", "/a/y", "/b/x"]), st.floats(0, 70)), max_size=80))
def test_no_change_is_lost(changes):
    restless, waiting, now = Restless(), set(), 0.0
    for location, pause in changes:
        restless.note([location], now := now + pause)
        waiting = (waiting | {location}) - restless.take(now)
    assert restless.take(now + LIMITS.still_seconds) == waiting
    assert restless.next_due() is None
