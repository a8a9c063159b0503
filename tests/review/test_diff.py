from functools import cache

from hypothesis import given, strategies as st

from skillward.review import diff

TEXT = st.lists(st.sampled_from(["a\n", "b\n", "c\r\n", "\n", "d\u2028e\n"]), max_size=30).map("".join)


@given(TEXT, TEXT)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    changes = [line for hunk in diff.hunks(old, new) for line in hunk]
    removed = {line.old for line in changes if line.mark == "-"}
    rebuilt = [text for number, text in enumerate(diff.lines(old), 1) if number not in removed]
    for line in changes:
        if line.mark == "+":
            rebuilt.insert(line.new - 1, line.text)
    assert rebuilt == diff.lines(new)


@given(*[st.lists(st.sampled_from("abc"), max_size=12)] * 2)
def test_a_diff_marks_no_more_lines_than_it_must(old, new):
    @cache
    def fewest(i, j):
        if not i or not j:
            return i + j
        return fewest(i - 1, j - 1) if old[i - 1] == new[j - 1] else 1 + min(fewest(i - 1, j), fewest(i, j - 1))

    marked = [line for hunk in diff.hunks("\n".join(old), "\n".join(new)) for line in hunk if line.mark != " "]
    assert len(marked) == fewest(len(old), len(new))
