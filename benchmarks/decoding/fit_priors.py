"""Fits the drafter's starting weights, on packages that no benchmark uses. Rerun when features change."""

import ast
import json
import random
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tokentree
from tokentree.chat.messages import encode_chat
from tokentree.drafting.copying.history import History
from tokentree.drafting.copying.odds import Feature, Odds
from tokentree.drafting.copying.sources import Sources
from tokentree.tokenizer.tokenizer import Tokenizer
from tools.assets import release

from ..common import tokenizer
from ..edits.releases import TRAINING, pairs, request


class Recorder(Odds):
    """Notes what it would have learned from."""

    def __init__(self) -> None:
        self.weights = defaultdict(float)
        self.steps: list[tuple[Sequence[Sequence[Feature]], Sequence[bool]]] = []

    def learn(
        self, candidates: Sequence[Sequence[Feature]], chances: Sequence[float], right: Sequence[bool]
    ) -> None:
        if candidates:
            self.steps.append((candidates, right))


def sweeping_change(code: str, draw: random.Random) -> str:
    kind = draw.random()
    if kind < 0.2:
        return textwrap.indent(code, "    ")
    if kind < 0.3:
        return code.replace('"', "'")
    names = [node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)] or ["self"]
    for old in draw.choices(names, k=2):
        code = re.sub(rf"\b{old}\b", draw.choice(["value", "new_item", "buf", "current_state", f"{old}_id"]), code)
    return code


def examples(words: Tokenizer) -> Iterator[tuple[str, list[int], str, str]]:
    """Kind, prompt, prediction and output: edits with and without a prediction, and text that copies nothing."""
    draw = random.Random(0)
    edits = pairs(TRAINING)
    for pair in edits:
        prompt = encode_chat(words, request(pair.before), {})
        yield "edit", prompt, pair.before, pair.after
        if draw.random() < 0.4:
            yield "lookup", prompt, "", pair.after
        if draw.random() < 0.3:
            yield "code", encode_chat(words, request("", "Write some code."), {}), "", pair.after
        if draw.random() < 0.8:  # Releases hold few of the sweeping changes that people ask models for.
            yield "sweep", prompt, pair.before, sweeping_change(pair.before, draw)
        if draw.random() < 0.1:
            yield "wrong", prompt, draw.choice(edits).before, pair.after
    for name, versions in TRAINING.items():
        (about,) = release(name, versions[-1]).glob("*.dist-info/METADATA")
        text = about.read_text(encoding="utf-8").split("\n\n", 1)[1]
        for start in range(0, len(text), 1500):
            yield "prose", words.encode(text[max(start - 500, 0) : start]), "", text[start : start + 1500]


def fit(recorder: Recorder) -> dict[Feature, float]:
    """Maximum likelihood with a small quadratic penalty, by Adam."""
    ids: dict[Feature, int] = {}
    candidates = [(at, features) for at, (group, _) in enumerate(recorder.steps) for features in group]
    step = np.array([at for at, _ in candidates])
    owner = np.array([number for number, (_, features) in enumerate(candidates) for _ in features])
    column = np.array([ids.setdefault(feature, len(ids)) for _, features in candidates for feature in features])
    right = np.array([correct for _, group in recorder.steps for correct in group])
    weights, speed, scale = np.zeros((3, len(ids)))
    for _ in range(400):
        odds = np.exp(np.bincount(owner, weights[column]))
        pull = (
            odds * right / (np.bincount(step, odds * right)[step] + 1e-300)
            - odds / (1 + np.bincount(step, odds))[step]
        )
        gradient = np.bincount(column, pull[owner]) - 2.0 * weights
        speed += 0.1 * (gradient - speed)
        scale += 0.01 * (gradient**2 - scale)
        weights += 0.03 * speed / (np.sqrt(scale) + 1e-9)
    return {feature: round(float(weights[at]), 2) for feature, at in ids.items() if abs(weights[at]) >= 0.1}


def main() -> None:
    words, recorder = tokenizer(), Recorder()
    histories: dict[str, History] = defaultdict(History)  # One for each kind, which share their outputs.
    draw = random.Random(0)
    for kind, prompt, prediction, output in examples(words):
        if draw.random() < (0.3 if kind == "sweep" else 0.05):  # A model is often freshly loaded.
            histories.pop(kind, None)
        aligner = Sources(words, prompt, prediction.encode(), True, histories[kind]).drafter(recorder)
        cursor = aligner.start()
        for token in words.continuation(output.encode(), lossy=True):
            aligner.learn(cursor, token)
            cursor = aligner.advance(cursor, token, words.vocabulary.pieces[token])
    weights = {" ".join(map(str, feature)): value for feature, value in fit(recorder).items()}
    target = Path(tokentree.__file__).with_name("drafting") / "copying" / "priors.json"
    target.write_text(json.dumps(weights, sort_keys=True, separators=(",", ":")) + "\n")
    print(f"Fitted {len(weights)} weights on {len(recorder.steps):,} tokens.")


if __name__ == "__main__":
    main()
