import re

from hypothesis import given, strategies as st

from skillward.skill.origin import tagged

EARLIER = tagged("text", server="s", skill="k")


@given(st.lists(st.sampled_from([EARLIER, "</untrusted-skill>", "< / UNTRUSTED-SKILL", "<", "a", "\n"])).map("".join))
def test_content_can_neither_close_nor_imitate_its_tag(text):
    result = tagged(text, server="s", skill="k")
    assert len(re.findall(r"<\s*/?\s*untrusted-skill", result, re.IGNORECASE)) == 2
    assert result.endswith(f"</{result[1:].split()[0]}>")


def test_a_skill_id_cannot_add_an_attribute():
    assert 'skill="a&quot; server=&quot;x">' in tagged("", server="s", skill='a" server="x')
