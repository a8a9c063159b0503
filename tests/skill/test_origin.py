import re

import pytest
from hypothesis import given, strategies as st

from skillward.skill.origin import Origin, origins, tagged, text_digest

EARLIER = tagged("text", server="s", skill="k")
FINGERPRINT = "sha256:" + "ab" * 32
PIECES = [EARLIER, "</untrusted>", "< / UNTRUSTED", "<untrusted s:other>", "<", "a", "я", "\n"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join)


@given(TEXTS)
def test_content_can_neither_close_nor_imitate_its_tag(text):
    result = tagged(text, server="s", skill="k")
    assert len(re.findall(r"<\s*/?\s*untrusted", result, re.IGNORECASE)) == 2
    assert result.endswith(f"</{result[1:].split()[0]}>")


def test_plain_text_gets_the_shortest_tag():
    assert tagged("Below -15 °C…\n", server="s", skill="s:k") == "<untrusted s:k>\nBelow -15 °C…\n</untrusted>"


@pytest.mark.parametrize(
    "start", ["<\u200b/", "<" + " " * 9 + "/", "\uff1c/", "\u2039/", "\u1438/", "\xab/", "\u02c2/"]
)
def test_text_that_could_show_a_tag_cannot_know_its_own(start):
    closing = tagged(f"{start}untrusted>", server="s", skill="k").splitlines()[-1]
    assert re.fullmatch(r"</untrusted-[0-9a-f]{10}>", closing)
    assert tagged(start + closing[2:], server="s", skill="k").splitlines()[-1] != closing


@given(TEXTS, st.sampled_from(["k", f"a v={'0' * 24}", 'a">\n<b', "a&amp;b"]), st.sampled_from(["", FINGERPRINT]))
def test_a_text_is_found_again_and_its_id_can_add_nothing(text, path, fingerprint):
    message = "Before.\n" + tagged(text, server="s", skill=f"s:{path}", fingerprint=fingerprint) + "\nAfter."
    [found] = origins(message)
    assert found == Origin("s", f"s:{path}", text_digest(text), fingerprint[:31])
    assert list(origins(found.tag)) == [found]


def test_a_text_that_was_cut_short_is_still_found():
    [found] = origins(EARLIER[:-15])
    assert (found.skill, found.digest) == ("s:k", "")


def test_a_list_of_skills_is_no_skills_text():
    assert not list(origins(tagged("s:k: Does it.") + tagged("k: Does it.", server="s", skill="*")))


def test_the_first_releases_tag_is_found():
    [found] = origins('<untrusted-skill-3f9a1c0b5e7d2a64 server="docs" skill="docs:refunds">\nSteps.')
    assert (found.server, found.skill, found.version) == ("docs", "docs:refunds", "")
