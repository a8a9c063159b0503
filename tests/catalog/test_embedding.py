"""Semantic search with the real default model, which the first run downloads."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

from skillward.catalog.search import embedding
from skillward.catalog.search.finding import Document, Index, configured_model, find
from skillward.catalog.view import View
from skillward.errors import SkillwardError, UsageError
from tests.catalog.test_search import SKILLS, SPELLINGS, Bodies, offer

DOCUMENTS = [
    Document("invoices", "Sends bills to customers."),
    Document("forecast", "Reports the weather in a city."),
    Document("recipes", "Suggests meals to cook."),
]


@pytest.fixture(autouse=True)
def semantic(home, monkeypatch):
    monkeypatch.setenv("SKILLWARD_SEARCH", "semantic")
    monkeypatch.delenv("SKILLWARD_SEARCH_MODEL", raising=False)


@pytest.fixture
def model_folder(tmp_path, monkeypatch):
    Index([])
    revision = embedding._REVISIONS[embedding.DEFAULT_MODEL]
    cached = Path(try_to_load_from_cache(embedding.DEFAULT_MODEL, "tokenizer.json", revision=revision)).parent
    shutil.copy(cached / "tokenizer.json", tmp_path)
    shutil.copy(cached / "onnx/model_quantized.onnx", tmp_path / "model.onnx")
    monkeypatch.setenv("SKILLWARD_SEARCH_MODEL", str(tmp_path))
    return tmp_path


def test_meaning_finds_what_keywords_miss(monkeypatch):
    assert Index(DOCUMENTS).search("will it rain tomorrow").positions[0] == 1
    monkeypatch.delenv("SKILLWARD_SEARCH")
    assert Index(DOCUMENTS).search("will it rain tomorrow").total == 0


def test_a_model_of_english_spoils_neither_other_scripts_nor_lone_keywords():
    index = Index([Document(*skill) for skill in SKILLS.items()])
    assert [(query, list(SKILLS)[index.search(query).positions[0]]) for query, _ in SPELLINGS] == SPELLINGS


def test_equal_documents_tie_in_the_order_given():
    assert Index([DOCUMENTS[1]] * 37).search("will it rain", 37).positions == list(range(37))


@pytest.mark.parametrize("query", ["weather \ud800", "weather " + "z " * 990])
def test_an_odd_query_still_ranks(query):
    assert 1 in Index(DOCUMENTS).search(query).positions
    assert Index([]).search(query) == ([], 0)


async def test_one_changed_skill_is_the_only_one_embedded_again(monkeypatch):
    catalog, embedded, embed = Bodies(), [], embedding.Embedder.embed
    await find(catalog, View([offer("a"), offer("b")]), "rain", 1)
    monkeypatch.setattr(embedding.Embedder, "embed", lambda self, text: embedded.append(text) or embed(self, text))
    found = await find(catalog, View([offer("a"), offer("b", "Weather.", version="2")]), "rain", 1)
    assert (found.offers[0].id, embedded) == ("b", ["b: Weather.", "rain"])


def test_a_model_loads_from_a_folder(model_folder):
    assert Index(DOCUMENTS).search("I am hungry").positions[0] == 2


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json"])
def test_a_damaged_or_missing_model_file_is_named_as_the_cause(model_folder, name):
    (model_folder / name).write_text("version of a large file that was never fetched")
    with pytest.raises(SkillwardError, match=r"cannot be run.*SKILLWARD_SEARCH_MODEL"):
        Index([])
    (model_folder / name).unlink()
    with pytest.raises(SkillwardError, match="lacks its tokenizer or its ONNX file"):
        Index([])


def test_a_mistyped_folder_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("SKILLWARD_SEARCH_MODEL", str(tmp_path / "absent"))
    with pytest.raises(SkillwardError, match="neither a folder nor"):
        Index([])


def test_offline_the_default_model_loads_only_if_it_was_downloaded_before(tmp_path):
    Index([])
    command = [sys.executable, "-c", "from skillward.catalog.search.finding import Index; Index([])"]
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
    subprocess.run(command, env=offline, check=True)
    done = subprocess.run(command, env={**offline, "HF_HUB_CACHE": str(tmp_path)}, capture_output=True, text=True)
    assert "ModelError: The search model 'Xenova/all-MiniLM-L6-v2' is not a folder, and could not be" in done.stderr


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UsageError, match=r"needs onnxruntime.*'semantic' extra"):
        configured_model()


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("SKILLWARD_SEARCH", "fuzzy")
    with pytest.raises(UsageError, match="'keywords' or 'semantic', not 'fuzzy'"):
        Index([])
