"""Token healing at an infill cursor: accuracy at random cuts of code, with the rest of the line taken out."""

import argparse
import random

import tokentree
from tools.assets import GRANITE, gguf

from ..common import table
from .healing import AHEAD, KINDS, corpora, kind

BEFORE, AFTER = 200, 80


def holes(text: str, count: int, seed: int) -> list[tuple[str, str, str]]:
    """The text before the cursor, the rest of its line, which has at least `AHEAD` characters, and what follows."""
    draw, found = random.Random(seed), []
    while len(found) < count:
        at = draw.randrange(BEFORE, len(text) - 1000)
        end = text.index("\n", at)
        if end - at >= AHEAD:
            found.append((text[at - BEFORE : at], text[at:end], text[end : end + AFTER]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--cuts", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--modes", nargs="+", default=["off", "exact"])
    arguments = parser.parse_args()
    sample = holes(next(iter(corpora().values())), arguments.cuts, arguments.seed)
    answers: dict[str, list[str]] = {mode: [] for mode in arguments.modes}
    with tokentree.load(gguf(arguments.model), device="cpu", context=1024, threads=arguments.threads) as model:
        for before, _, after in sample:
            for mode, texts in answers.items():
                written = []

                def done(chunk: tokentree.Chunk, written: list[str] = written) -> bool:
                    written.append(chunk.text)
                    return len("".join(written)) >= AHEAD

                settings = {"heal": mode, "max_tokens": AHEAD, "lookup": False, "on_chunk": done}
                texts.append(model.generate(before, suffix=after, **settings).text)
    rows = []
    for group in "all", *KINDS:
        members = [at for at, (before, middle, _) in enumerate(sample) if group in ("all", kind((before, middle)))]
        shares = [
            [
                100 * sum(texts[at][:size] == sample[at][1][:size] for at in members) / len(members)
                for size in (1, AHEAD)
            ]
            for texts in (answers.values() if members else ())
        ]
        rows += [[group, len(members), *(f"{one:.0f} / {four:.0f}" for one, four in shares)]] if members else []
    table(f"Infill: % right, next 1 / next {AHEAD} characters", ["cut", "cuts", *answers], rows)


if __name__ == "__main__":
    main()
