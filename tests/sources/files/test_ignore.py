from unittest.mock import patch

from hypothesis import given, settings, strategies as st

from skillward.sources.files import ignore

globs = st.lists(
    st.sampled_from([*"**aab?/", "**", "/**/", "/**/", "[ab]", "[!a]", "[*]", "[]]", "\\*", "\\[", "[^/]"]), max_size=8
)
paths = st.lists(st.text("aab*]", min_size=1, max_size=4), min_size=1, max_size=5)


@settings(max_examples=5 * settings.default.max_examples)
@given(globs.map("".join), st.lists(paths.map("/".join), min_size=5, max_size=10))
def test_a_pattern_means_the_same_without_backtracking(glob, paths):
    def verdicts():
        ignore._compile.cache_clear()
        rules = ignore.IgnoreFile("/top", glob)
        return [rules.verdict(f"/top/{path}", path.rpartition("/")[2], False) for path in paths]

    with patch.object(ignore, "_without_backtracking", lambda regex: regex):
        expected = verdicts()
    assert verdicts() == expected
