import subprocess
import sys
import threading

import anyio
import pytest
from hypothesis import given, strategies as st

from skillward.catalog.catalog import Catalog
from skillward.catalog.search.finding import Document, Index, find
from skillward.catalog.view import Offer, View
from skillward.errors import UsageError
from skillward.limits import LIMITS
from skillward.skill.entry import Entry


class Bodies(Catalog):
    """A catalog that only has bodies, and notes who reads them."""

    view = changed = read = load = None

    def __init__(self, **bodies):
        self.bodies, self.reads, self.threads = bodies, [], set()

    def search_text(self, offer):
        self.reads.append(offer.id)
        self.threads.add(threading.current_thread())
        return self.bodies.get(offer.id, "Steps.")


def offer(name, description="Does one thing.", version="1", **fields):
    entry = Entry(f"skill://{name}/SKILL.md", {"name": name, "description": description}, ())
    return Offer(id=name, entry=entry, fingerprint=f"{name}@{version}", **fields)


async def ids(catalog, view, query, limit=10):
    return [offer.id for offer in (await find(catalog, view, query, limit)).offers]


SKILLS = {
    "refunds": "Processes refunds for cancelled orders.",
    "otchety": "Создаёт финансовые отчёты по продажам.",
    "pogoda": "Показывает прогноз погоды для любой страны.",
    "fapiao": "根据订单生成电子发票并发送给客户。",
    "tianqi": "查询城市的天气预报和猫的健康。",
    "honyaku": "日本語のドキュメントを英語に翻訳します。",
    "hoeui": "회의록을 요약합니다.",
    "thai": "แปลเอกสารภาษาไทย",
    "hindi": "किताबों की सूची बनाता है",
    "cv": "Rédige un résumé für die Straße in Łódź.",
    "repos": "Calls createPullRequest on GitHub.",
    "slide-deck-maker": "Builds presentations from snake_case notes.",
    "mixed": "使用Excel表格",
}
SPELLINGS = [
    ("refunding an order", "refunds"),
    ("REFUND", "refunds"),
    ("ｒｅｆｕｎｄ", "refunds"),
    ("re\xadfund's", "refunds"),
    ("финансовый отчет", "otchety"),
    ("ОТЧЁТАМИ", "otchety"),
    ("какая пого\u0301да", "pogoda"),
    ("финансовыи\u0306", "otchety"),
    ("我要开发票", "fapiao"),
    ("猫", "tianqi"),
    ("翻訳したい", "honyaku"),
    ("ﾄﾞｷｭﾒﾝﾄ", "honyaku"),
    ("회의록", "hoeui"),
    ("เอกสาร", "thai"),
    ("किताब", "hindi"),
    ("resume", "cv"),
    ("re\u0301sume\u0301", "cv"),
    ("strasse", "cv"),
    ("lodz", "cv"),
    ("pull requests", "repos"),
    ("github", "repos"),
    ("deck", "slide-deck-maker"),
    ("slideDeck", "slide-deck-maker"),
    ("snake", "slide-deck-maker"),
    ("excel", "mixed"),
]


@pytest.mark.parametrize(("query", "name"), SPELLINGS)
def test_any_script_and_spelling_finds_its_skill(query, name):
    positions, _ = Index([Document(*skill) for skill in SKILLS.items()]).search(query)
    assert list(SKILLS)[positions[0]] == name


@pytest.mark.parametrize("query", ["pdf-tools", "PDF tools", " pdfTools\r\n"])
def test_an_exact_name_beats_a_description_stuffed_with_it(query):
    stuffed = Document("pdf-tools-pro", "pdfTools pdf tools " * 5, "pdf tools")
    assert Index([stuffed, Document("pdf-tools", "Splits, joins and signs documents.")]).search(query).positions == [
        1,
        0,
    ]


def test_a_name_made_of_function_words_is_found():
    assert Index([Document("a", "How to do it."), Document("how-to", "Guides.")]).search("how-to") == ([1], 1)


def test_a_rare_word_counts_for_more_than_a_common_one():
    documents = [Document("a", "Edits files."), Document("b", "Edits videos."), Document("c", "Copies files.")]
    assert Index(documents).search("files videos").positions[0] == 1


def test_a_word_repeated_past_the_count_field_stays_with_its_document():
    assert Index([Document("a", "x", "tax " * 64), Document("b", "x"), Document("c", "x")]).search("tax") == ([0], 1)


def test_ties_keep_the_order_given_and_the_total_ignores_the_limit():
    assert Index([Document("same", "Equal words.")] * 300).search("words", 4) == ([0, 1, 2, 3], 300)


@pytest.mark.parametrize("query", ["zebra", "?!", "\ud800", "\0"])
def test_a_query_that_matches_nothing_finds_nothing(query):
    assert Index([Document("a", "Edits files."), Document("", "")]).search(query) == ([], 0)
    assert Index([]).search(query) == ([], 0)


texts = st.lists(st.sampled_from(["tax", "taxes", "file", "счёт", "发票", "the"]) | st.text(max_size=5)).map(" ".join)
# A version changes whenever the body does.
versioned = st.builds(Document, texts, texts, texts).map(lambda each: each._replace(version=each.version and each.body))
corpora = st.lists(versioned, max_size=8)


@given(corpora, corpora, texts, st.integers(1, 5))
def test_neither_history_nor_the_limit_changes_a_ranking(before, documents, query, limit):
    everything = Index(documents).search(query, 50)
    again = Index(documents, previous=Index(before + documents[::2])).search(query, limit)
    assert again == (everything.positions[:limit], len(everything.positions))


def test_a_body_without_a_version_is_read_again():
    first = Index([Document("a", "b", lambda: "old")])
    assert Index([Document("a", "b", lambda: "new")], previous=first).search("new").total == 1
    assert Index([Document("a", "b")], previous=first).search("old new").total == 0


def test_importing_search_loads_no_ranking_code():
    code = "import sys, skillward.catalog.search.finding; assert not {'numpy', 'Stemmer'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_body_match_is_found_below_a_description_match():
    view = View([offer("a"), offer("b", "Sends invoices."), offer("c")])
    assert await ids(Bodies(a="Invoice, invoice, invoice.", b="Steps.", c="Steps."), view, "invoice") == ["b", "a"]


@pytest.mark.parametrize("query", ["thing", "", " \n"])
async def test_only_listed_offers_are_found_native_or_not(query):
    view = View([offer("c"), offer("b", listed=False), offer("a", native=False), offer("d")])
    found = await find(Bodies(), view, query, 2)
    assert ([offer.id for offer in found.offers], found.total) == (["a", "c"], 3)


async def test_a_skill_read_for_one_view_is_absent_from_another():
    catalog, secret = Bodies(), offer("payroll")
    assert await ids(catalog, View([offer("x"), secret]), "payroll") == ["payroll"]
    assert await ids(catalog, View([offer("x")]), "payroll") == []


async def test_concurrent_searches_build_once_and_off_the_event_loop():
    catalog, view = Bodies(), View([offer("a"), offer("b")])
    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(find, catalog, view, "thing", 5)
    assert catalog.reads == ["a", "b"]
    assert threading.current_thread() not in catalog.threads


async def test_one_changed_skill_is_the_only_one_read_again():
    catalog = Bodies(b="walrus")
    assert await ids(catalog, View([offer("a"), offer("b"), offer("c")]), "walrus") == ["b"]
    await ids(catalog, View([offer("a")]), "walrus")
    catalog.bodies["b"], catalog.reads = "penguin", []
    view = View([offer("a"), offer("b", version="2"), offer("c")])
    assert (await ids(catalog, view, "walrus"), await ids(catalog, view, "penguin")) == ([], ["b"])
    assert catalog.reads == ["b"]


async def test_a_body_that_could_not_be_read_is_not_remembered_as_empty():
    catalog = Bodies(a="")
    assert await ids(catalog, View([offer("a")]), "walrus") == []
    catalog.bodies["a"] = "walrus"
    assert await ids(catalog, View([offer("a")]), "walrus") == ["a"]


async def test_old_versions_are_forgotten():
    catalog = Bodies()
    for version in "12341":
        await ids(catalog, View([offer("a", version=version)]), "thing")
    assert len(catalog.reads) == 5


@pytest.mark.parametrize("limit", [0, -1, LIMITS.search_results + 1, True, 2.0, "3", None])
async def test_a_bad_limit_is_refused(limit):
    with pytest.raises(UsageError, match="from 1 to 50"):
        await find(Bodies(), View([]), "", limit)
    with pytest.raises(UsageError, match="from 1 to 50"):
        Index([]).search("x", limit)


async def test_an_overlong_query_is_refused_before_any_work():
    catalog, view = Bodies(), View([offer("a")])
    with pytest.raises(UsageError, match="2,001 characters"):
        await find(catalog, view, "x" * (LIMITS.query_chars + 1), 5)
    assert catalog.reads == []
    assert await ids(catalog, view, "thing".ljust(LIMITS.query_chars)) == ["a"]
