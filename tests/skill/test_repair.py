import pytest
from hypothesis import given, settings, strategies as st

from skillward.skill import frontmatter, rules
from skillward.skill.repair import BeyondRepair, locate, name_for, repair

N, D = "name: pdf\n", "description: Reads.\n"
MENDED = [
    ("yaml-unquoted", N + "description: Use when: asked\n", N + 'description: "Use when: asked"\n'),
    ("yaml-unquoted", N + 'description: Say: "#1" #2  # why\n', N + 'description: "Say: \\"#1\\" #2"  # why\n'),
    ("yaml-unquoted", N + "description: Use it\n  when: asked\n", N + 'description: "Use it\n  when: asked"\n'),
    ("yaml-unquoted", "description: Use for:\n" + N, 'description: "Use for:"\n' + N),
    ("yaml-unquoted", N + D + "argument-hint: [a] [b]\n", N + D + 'argument-hint: "[a] [b]"\n'),
    ("yaml-unquoted", N + D + "metadata:\n  a: b: c\n  d: e\n", N + D + 'metadata:\n  a: "b: c"\n  d: e\n'),
    ("name-missing", "# top\n" + D, "# top\n" + N + D),
    ("name-missing", D + "name:\n", D + N),
    ("name-illegal", "name:   PDF Tools # old\n" + D, "name:   pdf # old\n" + D),
    ("name-illegal", "name: 007\n" + D, 'name: "007"\n' + D),
    ("allowed-tools-type", N + D + "allowed-tools: [Read, 'B(a:*)']\n", N + D + 'allowed-tools: "Read B(a:*)"\n'),
    (
        "allowed-tools-type",
        "allowed-tools: # one\n  # two\n  - Read # three\n  - Grep # four\n\n# five\n" + N + D,
        '# one\n# two\n# three\nallowed-tools: "Read Grep" # four\n\n# five\n' + N + D,
    ),
    (
        "metadata-value",
        N + D + "metadata:\n  é😀: 1.10 # v\n  ok: x\n  on: true\n  none:\n",
        N + D + 'metadata:\n  é😀: "1.10" # v\n  ok: x\n  on: "true"\n  none: ""\n',
    ),
    ("metadata-value", N + D + "metadata: {t: [a, 1]}\n", N + D + 'metadata: {t: "[\\"a\\", 1]"}\n'),
    (
        "metadata-value",
        N + D + "metadata:\n  skillward-tools:\n  - a\n  - b\n",
        N + D + 'metadata:\n  skillward-tools: "a b"\n',
    ),
    ("metadata-type", N + "metadata:\n" + D, N + "metadata: {}\n" + D),
    ("compatibility-type", N + D + "compatibility: [git, uv]\n", N + D + 'compatibility: "git, uv"\n'),
]


def document(source, bom="", newline="\n"):
    return f"{bom}--- \n{source}---\nBody: as it was\n".replace("\n", newline).encode()


@pytest.mark.parametrize("saved", [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(("rule", "before", "after"), MENDED)
def test_a_repair_edits_only_the_fault(rule, before, after, saved):
    repaired = repair(document(before, *saved), "pdf")
    assert repaired.data == document(after, *saved)
    assert [fault.rule for fault in repaired.faults] == [rule]
    assert repair(repaired.data, "pdf") == (repaired.data, repaired.fields, ())


@pytest.mark.parametrize("metadata", ["", "metadata:\n", "metadata: {a: b}\n", "metadata:\n    a: 1 # one\n"])
@pytest.mark.parametrize("style", ["", "> # folded\n  "])
def test_a_long_description_is_shortened_and_kept_whole(metadata, style):
    data = document(f"{N}{metadata}description: {style}{'word 😀 ' * 200}end\n")
    repaired = repair(data, "pdf")
    assert repaired.fields["metadata"]["skillward-description"] == frontmatter.parse(data)["description"]
    assert 980 < len(repaired.fields["description"].encode("utf-16-le")) / 2 <= 1024
    assert repaired.data.count(b"#") == data.count(b"#")


@pytest.mark.parametrize(
    ("source", "rule", "line"),
    [
        (N, "description-missing", 1),
        (N + "description: [a]\n", "description-missing", 3),
        (N + "description: [open\n", "yaml-syntax", 4),
        (N + "description: a\n  allowed-tools: Bash\n", "yaml-syntax", 4),
        (N + "  stray: key\n" + D, "yaml-syntax", 3),
        (N + D + D, "yaml-duplicate-key", 4),
        (N + D + "metadata: text\n", "metadata-type", 4),
        (N + D + "allowed-tools: {Bash: true}\n", "allowed-tools-type", 4),
    ],
)
def test_a_fault_with_no_obvious_meaning_is_not_guessed_at(source, rule, line):
    with pytest.raises(BeyondRepair) as caught:
        repair(document(source), "pdf")
    assert (caught.value.rule, caught.value.line) == (rule, line)


def test_faults_have_their_place_in_the_file_as_given():
    data = document("description: a: b\nallowed-tools:\n- x\n- y\nmetadata:\n  v: 1\n")
    places = {fault.rule: (fault.line, fault.column) for fault in repair(data, "pdf").faults}
    assert places == {
        "name-missing": (1, 1),
        "yaml-unquoted": (2, 14),
        "allowed-tools-type": (3, 1),
        "metadata-value": (6, 1),
    }
    assert locate(data, "metadata") == (6, 1)


@pytest.mark.parametrize(
    ("written", "folder", "name"), [("Café Menu", "My_Menu", "cafe-menu"), ("справка", "Help_Me", "help-me")]
)
def test_an_illegal_name_in_an_illegal_folder_becomes_the_nearest_legal_one(written, folder, name):
    assert repair(document(f"name: {written}\n{D}"), folder).fields["name"] == name


@given(st.text())
def test_any_text_gives_a_legal_name(text):
    assert rules.is_name(name_for(text))


KEYS = ["name", "description", "metadata", "allowed-tools", "compatibility", "other"]
WORDS = [*" \n:#[]{},\"'é|", ": ", " # c", "\n  - ", "\n  k: ", "\n  ", ">\n  ", "pdf", "A b", "1.10", "long " * 230]
LINES = st.dictionaries(st.sampled_from(KEYS), st.lists(st.sampled_from(WORDS), max_size=4).map("".join), max_size=3)


@settings(max_examples=800)
@given(LINES, st.sampled_from(["\n", "\r\n"]))
def test_a_repair_breaks_no_rule_and_keeps_the_rest(lines, newline):
    data = document("".join(f"{k}: {v}\n" for k, v in {"description": "d", **lines}.items()), newline=newline)
    try:
        repaired = repair(data, "pdf")
    except BeyondRepair:
        return
    assert not list(rules.violations(frontmatter.parse(repaired.data)))
    assert repair(repaired.data, "pdf") == (repaired.data, repaired.fields, ())
    assert frontmatter.split(repaired.data.decode())[::3] == frontmatter.split(data.decode())[::3]
    assert repaired.data.count(b"\n") == repaired.data.count(newline.encode())
    assert repaired.data.count(b"# c") >= data.count(b"# c")
