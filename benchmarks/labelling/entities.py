"""Entities in real sentences, one by one and as one long text."""

import argparse
from itertools import accumulate
from pathlib import Path
from typing import Any

import tokentree
from tools.assets import GRANITE, gguf

from ..common import table
from .decisions import read_rows

INSTRUCTION = "List the named entities in the user's text, in order, each with its type."


def record(row: dict) -> list[dict[str, str]]:
    return [{"text": row["text"][start:end], "type": kind} for start, end, kind in row["entities"]]


def found_in(result: Any, offset: int = 0) -> set[tuple[int, int, str]]:
    if isinstance(result, Exception):
        return set()
    spans = (result.fields[f"/{at}/text"].span for at in range(len(result.value)))
    return {
        (offset + start, offset + end, one["type"]) for (start, end), one in zip(spans, result.value, strict=True)
    }


def scores(found: set, gold: set) -> list[str]:
    right = len(found & gold)
    shares = 2 * right / (len(found) + len(gold)), right / max(len(found), 1), right / len(gold)
    return [f"{share:.3f}" for share in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="gzipped JSON Lines with split, text and entities")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--pieces", type=int, nargs="*", default=[64, 128, 256], help="sizes for the long text")
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--kind", default="q8_0")
    flags = parser.parse_args()
    train, test = read_rows(flags.file, "train"), read_rows(flags.file, "test")[: flags.rows]
    kinds = sorted({kind for row in train for *_, kind in row["entities"]})
    properties = {"text": {"type": "string", "format": "entity"}, "type": {"enum": kinds}}
    item = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    asked = {
        "instruction": INSTRUCTION,
        "examples": [(row["text"], record(row)) for row in train],
        "on_error": "return",
    }
    model, schema = tokentree.load(gguf(flags.model, flags.kind), device="cpu"), {"type": "array", "items": item}
    texts = [row["text"] for row in test]
    offsets = list(accumulate((len(text) + 1 for text in texts), initial=0))
    gold = {
        (at + start, at + end, kind)
        for row, at in zip(test, offsets, strict=False)
        for start, end, kind in row["entities"]
    }
    results = model.extract_many(texts, schema, piece_tokens=2048, **asked)
    rows = [["one by one", *scores(set().union(*map(found_in, results, offsets)), gold)]]
    for size in flags.pieces:
        (result,) = model.extract_many([" ".join(texts)], schema, piece_tokens=size, **asked)
        rows.append([f"in pieces of {size} tokens", *scores(found_in(result), gold)])
    table(f"{len(test)} sentences with {len(gold)} entities", ["", "F1", "precision", "recall"], rows)


if __name__ == "__main__":
    main()
