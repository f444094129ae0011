"""Reads the `parallel_multiple` cases of the Berkeley Function Calling Leaderboard.

They were made and labelled by the Gorilla project at UC Berkeley (Apache-2.0).
"""

import json
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).resolve().parents[5] / "shared" / "data" / "bfcl"
TYPES = {"dict": "object", "float": "number", "tuple": "array"}


class Case(NamedTuple):
    id: str
    functions: dict[str, dict]
    """The description and the parameters of each tool, by its name."""
    calls: list[tuple[str, dict]]


def read_cases():
    questions, answers = (
        map(json.loads, (FOLDER / name).read_text("utf-8").splitlines())
        for name in ("questions.jsonl", "answers.jsonl")
    )
    return [_case(n, *pair) for n, pair in enumerate(zip(questions, answers, strict=True))]


def _case(number, question, answer):
    def legal(name):
        # Cases reuse names with other schemas, and all share one catalog.
        return f"c{number}_{name.replace('.', '-')}"

    functions = {
        legal(f["name"]): {"description": f["description"], "parameters": _schema(f["parameters"])}
        for f in question["function"]
    }
    calls = [
        (legal(name), _first_choices(choices))
        for call in answer["ground_truth"]
        for name, choices in call.items()
    ]
    return Case(question["id"], functions, calls)


def _schema(given):
    schema = {key: value for key, value in given.items() if key != "type"}
    if given["type"] != "any":
        schema["type"] = TYPES.get(given["type"], given["type"])
    if "properties" in given:
        schema["properties"] = {name: _schema(s) for name, s in given["properties"].items()}
    if "items" in given:
        schema["items"] = _schema(given["items"])
    return schema


def _first_choices(value):
    """Each parameter lists its acceptable values, where "" means that it may be left out."""
    if isinstance(value, list):
        return [_first_choices(item) for item in value]
    if not isinstance(value, dict):
        return value
    given = {name: [c for c in choices if c != ""] for name, choices in value.items()}
    return {name: _first_choices(choices[0]) for name, choices in given.items() if choices}
