"""`decide` on a labelled set, without examples and with them: accuracy, and how honest the probabilities are."""

import argparse
import gzip
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np

import tokentree
from tokentree.cli.gold import calibration_error
from tools.assets import GRANITE, gguf

from ..common import table


def read_rows(file: Path, split: str) -> list[dict]:
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        return [row for row in map(json.loads, lines) if row["split"] == split]


def votes(question: tokentree.Question, text: str) -> tuple[str, str]:
    """Without a model: the label that most of the six nearest examples have, and that of our weighted vote."""
    found, similarities = question.nearest_voters.find(text, 6 + len(question.labels))
    six = np.flatnonzero(np.array(found) < len(question.examples))[:6]
    plain = np.bincount([question.examples[found[at]][1] for at in six], similarities[six] ** 3)
    _, weighted = question.vote(text)
    return question.labels[plain.argmax()], question.labels[weighted.argmax()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="gzipped JSON Lines with split, text and label")
    parser.add_argument("question")
    parser.add_argument("--examples", type=int, nargs="+", default=[0, 1000])
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--kind", default="q8_0")
    flags = parser.parse_args()
    train, test = read_rows(flags.file, "train"), read_rows(flags.file, "test")[: flags.rows]
    labels, gold = {row["label"] for row in train + test}, np.array([row["label"] for row in test])
    model, rows = tokentree.load(gguf(flags.model, flags.kind), device="cpu"), []
    for count in flags.examples:
        examples = [(row["text"], row["label"]) for row in train[:count]]
        question, start = tokentree.Question(flags.question, labels, examples=examples), time.perf_counter()
        answers = [one[0] for one in model.decide_many((row["text"] for row in test), {0: question})]
        seconds, right = time.perf_counter() - start, gold == [one.value for one in answers]
        error = calibration_error([(one.confidence, bool(hit)) for one, hit in zip(answers, right, strict=True)])
        alone = (
            [np.mean(gold == own) for own in zip(*(votes(question, row["text"]) for row in test), strict=True)]
            if count
            else []
        )
        rows.append(
            [count, f"{right.mean():.1%}", f"{error:.3f}", ", ".join(f"{one:.1%}" for one in alone), round(seconds)]
        )
    title = f"{len(test)} rows. The commonest label has {max(Counter(gold).values()) / len(test):.1%}."
    table(title, ["examples", "right", "calibration error", "six nearest, weighted vote", "seconds"], rows)


if __name__ == "__main__":
    main()
