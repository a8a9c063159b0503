"""The `semantic` extra: a sentence model in ONNX form, with mean pooling, from the Hugging Face hub or a folder.

Only a tokenizer and a graph are loaded, so no code of the model's runs.
"""

import re
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from skillward.errors import SkillwardError
from skillward.rules import Rule

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# Pinned, so that replicas set up on different days rank alike.
_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
_GRAPHS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENS = 256  # Holds the longest description, and is what small sentence models are made for.
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")


class ModelError(SkillwardError):
    rule: Rule = "search-model"

    def __init__(self, model: str, problem: str) -> None:
        super().__init__(
            f"The search model '{model}' {problem}. Set SKILLWARD_SEARCH_MODEL to a folder or hub name with "
            "tokenizer.json and model.onnx, or unset SKILLWARD_SEARCH to search by keywords."
        )


class Embedder:
    def __init__(self, tokenizer: Path, graph: Path) -> None:
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Leaves the other cores to serving, and sums in one order.
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [item.name for item in self._session.get_inputs()]

    def embed(self, text: str) -> NDArray[np.float32]:
        """A unit vector. Texts go one at a time, since a quantised model's output depends on the rest of a batch."""
        text = text.encode(errors="replace").decode()  # The tokenizer refuses lone surrogates.
        ids = np.array([self._tokenizer.encode(text, padding=None, truncation=Truncation(_TOKENS)).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0]
        vector: NDArray[np.float32] = np.atleast_2d(tokens).mean(axis=0, dtype=np.float32)
        vector /= np.linalg.norm(vector) or 1
        return vector


@cache
def load_embedder(model: str) -> Embedder:
    """The model in the folder `model`, or of that name on the hub. Blocks, and may download."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if not _HUB_NAME.fullmatch(model):
            raise ModelError(model, "is neither a folder nor a name of the form OWNER/MODEL")
        folder = _download(model)
    if not (files := _files(folder)):
        raise ModelError(model, "lacks its tokenizer or its ONNX file")
    try:
        embedder = Embedder(*files)
        embedder.embed("A model that cannot run fails here, not in a search.")
    except Exception as error:  # The runtime's errors share no narrower base.
        raise ModelError(model, f"cannot be run ({type(error).__name__}: {error!s:.200})") from None
    return embedder


def _files(folder: Path) -> tuple[Path, Path] | None:
    tokenizer = folder / "tokenizer.json"
    graph = next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
    return (tokenizer, graph) if graph and tokenizer.is_file() else None


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    revision = _REVISIONS.get(model)
    try:
        cached = try_to_load_from_cache(model, "tokenizer.json", revision=revision)
        if isinstance(cached, str) and _files(Path(cached).parent):
            return Path(cached).parent
        folder = Path(hf_hub_download(model, "tokenizer.json", revision=revision)).parent
        for name in _GRAPHS:
            try:
                hf_hub_download(model, name, revision=revision)
            except EntryNotFoundError:
                continue
            break
    except Exception as error:  # The hub's client lets through the errors of its HTTP library.
        raise ModelError(model, f"is not a folder, and could not be downloaded ({type(error).__name__})") from None
    return folder
