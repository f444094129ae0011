"""A small embedding model, called in batches, and a long job that uses it."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.request import urlopen

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

from toolrelay import Batch, ToolContext, tool

MODEL = "Xenova/all-MiniLM-L6-v2"
SITE = os.environ.get("DESK_SITE", "http://127.0.0.1:8020")
BACK_ISSUES = 100
PAUSE = float(os.environ.get("DESK_PAUSE", "0.5"))
"""Seconds between two requests to the site, as a polite crawler would leave."""


class MiniLM:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(256)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # Or its idle threads would take CPU time from the rest of the worker.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        weights = hf_hub_download(MODEL, "onnx/model.onnx")
        self._network = onnxruntime.InferenceSession(weights, options)

    def similarities(self, firsts: list[str], seconds: list[str]) -> list[float]:
        """The cosine of each pair of texts, from one inference."""
        encoded = self._tokenizer.encode_batch([*firsts, *seconds])
        ids = np.array([text.ids for text in encoded], dtype=np.int64)
        mask = np.array([text.attention_mask for text in encoded], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        vectors = (self._network.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        cosines = (vectors[: len(firsts)] * vectors[len(firsts) :]).sum(axis=1)
        return [round(float(cosine), 3) for cosine in cosines]


@asynccontextmanager
async def lifespan() -> AsyncIterator[MiniLM]:
    yield MiniLM()


@tool(queue="ranking", idempotent=True, batch=Batch(max_size=64, max_wait=0.05))
def relevance(question: list[str], passage: list[str], ctx: list[ToolContext]) -> list[float]:
    """Say how well a passage answers a question, from -1 to 1."""
    model: MiniLM = ctx[0].state
    return model.similarities(question, passage)


@tool(queue="ranking", idempotent=True, timeout=3600)
def search_back_issues(question: str, ctx: ToolContext) -> dict[str, object]:
    """Read every back issue of the newsletter, and give the one that best answers a question."""
    done = ctx.last_checkpoint or {"read": 0, "best": {"score": -1}}
    best = done["best"]
    for issue in range(done["read"], BACK_ISSUES):
        with urlopen(f"{SITE}/issues/{issue}", timeout=30) as response:
            text = response.read().decode()
        [score] = ctx.state.similarities([question], [text])
        if score > best["score"]:
            best = {"issue": issue, "score": score, "text": text}
        ctx.progress(f"Read issue {issue}", (issue + 1) / BACK_ISSUES)
        ctx.checkpoint({"read": issue + 1, "best": best})
        time.sleep(PAUSE)
    return best
