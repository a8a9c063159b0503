"""The byte searches agree with the plain definitions."""

import json

from hypothesis import given, strategies as st

from skillward.sources.mcp.wire import measure, without_lone_surrogates

TEXT = st.text('[]{}"\\a\n😀')
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


def depth(value):
    if isinstance(value, list | dict):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@given(VALUES, st.integers(0, 4))
def test_depth_ignores_brackets_and_quotes_in_text(value, limit):
    assert measure(value, limit)[1] == (depth(value) <= limit)


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "é", '"'])).map("".join))
def test_only_lone_surrogates_are_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert json.loads(without_lone_surrogates(json.dumps(text).encode())) == expected
