import unicodedata

import pytest
from hypothesis import given, strategies as st

from skillward.skill.inert import as_text, one_line, suspicious, visible


def test_hidden_characters_are_spelled_out():
    assert visible("a\x1b[2J\u202e\U000e0041\tb\n") == "a<U+001B>[2J<U+202E><U+E0041>\tb\n"


@given(st.text(st.characters(categories=["Cc", "Zl", "Zp", "Cs", "Ll"])))
def test_one_line_holds_no_control_character(text):
    assert not {unicodedata.category(c) for c in one_line(text)} & {"Cc", "Zl", "Zp", "Cs"}


@pytest.mark.parametrize("text", ["\ufeffa\r\nb", "⚠\ufe0f", "👩\u200d💻", "1\ufe0f\u20e3", "می\u200cخواهم"])
def test_everyday_hidden_characters_are_not_suspicious(text):
    assert suspicious(text) == []


@pytest.mark.parametrize("text", ["a\u200bb", "a\ufeff", "a\rb", "a\u200db", "😀\ufe0f\ufe0f", "\U000e0041"])
def test_other_hidden_characters_are(text):
    assert len(suspicious(text)) == 1


def test_only_utf8_is_text():
    assert as_text(b"\xef\xbb\xbfa\r\n") == "\ufeffa\r\n"
    assert as_text(b"caf\xe9") is None
