"""A stand-in for a model on one GPU, which takes as long for a batch as for one input."""

import time

from toolrelay import Batch, tool

from .workload import mirrored

INFERENCE_SECONDS = 0.04


@tool(idempotent=True, max_concurrency=1)
def infer(text: str) -> str:
    """Reverse a text."""
    time.sleep(INFERENCE_SECONDS)
    return mirrored(text)


@tool(idempotent=True, max_concurrency=1, batch=Batch())
def infer_in_batches(text: list[str]) -> list[str]:
    """Reverse a text."""
    time.sleep(INFERENCE_SECONDS)
    return [mirrored(each) for each in text]
