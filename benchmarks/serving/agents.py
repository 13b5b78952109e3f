"""Conversations of real coding agents, replayed with the replies steered, against llama-server. Linux only.

We render each request and hold its call to a grammar. llama-server gets the prompt's tokens and no grammar.
"""

import argparse
import json
import pickle
import re
import tempfile
import time
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import tokentree
from tokentree.server.chat import ChatRequest
from tokentree.server.messages import MessagesRequest
from tokentree.server.responses import ResponsesRequest
from tools.agents.model import following
from tools.agents.scenario import BEFORE
from tools.agents.session import CONTEXT, Exchange, record
from tools.assets import CACHE, GRANITE, gguf

from ..common import rounds, speed_up, table, timed
from ..speed.peers import BONUS, forget
from ..speed.steering import steered_server
from ..speed.trial import MODES, best_flags

REQUESTS = {"/v1/chat/completions": ChatRequest, "/v1/messages": MessagesRequest, "/v1/responses": ResponsesRequest}


class Turn(NamedTuple):
    exchange: Exchange
    target: list[int]


def conversation(name: str, model: tokentree.Model) -> list[Turn]:
    """The agent reads a file, makes three edits and runs a command."""
    file = CACHE / f"agents/{name}.conversation"
    if not file.exists():
        session = record(name)
        file.write_bytes(pickle.dumps(session.exchanges))
    exchanges = takewhile(lambda one: one.kind != "cut", pickle.loads(file.read_bytes()))
    return [Turn(one, model.tokenizer.encode(f"{one.reply}<|end_of_text|>")) for one in exchanges if one.kind]


def answer(model: tokentree.Model, turn: Turn, **options: Any) -> tokentree.Completion:
    def steer(_: Any, output: Any, logits: Any) -> Any:
        logits[following(model.tokenizer, turn.target, list(output))] += BONUS
        return logits

    request = REQUESTS[turn.exchange.route].model_validate(turn.exchange.body)
    steering = {"temperature": 0, "logits_processors": [steer]}
    return model.generate(request.chat(), **request.keywords(model) | steering | options)


def ours(model: tokentree.Model, turns: list[Turn]) -> tuple[float, float, int, int]:
    """The seconds in all and in writing edits, and how many tokens those copied, and took from drafts."""
    forget(model)
    whole = editing = copied = drafted = 0
    spell = model.tokenizer.vocabulary.spell
    for turn in turns:
        chunks, start = [], time.perf_counter()
        result = answer(model, turn, on_chunk=chunks.append)
        whole += time.perf_counter() - start
        if spell(result.tokens) != spell(turn.target):
            raise AssertionError("the output was not steered to its target")
        if turn.exchange.kind == "edit":
            sources = sources_of_copies(model, chunks)
            editing += result.stats.decode_seconds
            copied, drafted = copied + len(sources), drafted + sources.count("lookup")
    return whole, editing, copied, drafted


def sources_of_copies(model: tokentree.Model, chunks: list[tokentree.Chunk]) -> list[str]:
    """Where each token came from that begins inside a line of the file."""
    text = "".join(chunk.text for chunk in chunks)
    sources = [chunk.source for chunk in chunks for _ in chunk.text]
    lines = (re.escape(json.dumps(line)[1:-1]) for line in BEFORE.splitlines(True) if len(line) > 4)
    inside = {at for found in re.finditer("|".join(lines), text) for at in range(*found.span())}
    starts = accumulate(len(model.tokenizer.vocabulary.pieces[token]) for token in model.tokenize(text))
    return [sources[at] for at in starts if at in inside]


def theirs(file: Path, flags: str, turns: list[Turn]) -> tuple[float, float]:
    """A side request gets a slot of its own, so that it costs the conversation none of its cache."""
    with steered_server(file, f"-c {CONTEXT} -np 2 {flags}") as server:
        times = [
            server.write(turn.exchange.prompt, turn.target, id_slot=int(turn.exchange.kind == "side"))
            for turn in turns
        ]
    editing = [one for (_, one), turn in zip(times, turns, strict=True) if turn.exchange.kind == "edit"]
    return sum(whole for whole, _ in times), sum(editing)


def first_tokens(file: Path, turn: Turn, count: int) -> list[list[float]]:
    """The seconds to the first token with an empty `cache_dir`, and after a restart."""

    def start(folder: str) -> float:
        with tokentree.load(file, device="cpu", cache_dir=folder) as model:
            return timed(lambda: answer(model, turn, max_tokens=1))

    with tempfile.TemporaryDirectory() as folder:
        pairs = [[start(f"{folder}/{at}") for _ in range(2)] for at in range(count)]
    return [list(column) for column in zip(*pairs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--agents", nargs="+", default=["opencode", "codex"], choices=["opencode", "codex", "claude"]
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--restarts", type=int, default=2)
    parser.add_argument("--peer", help="llama-server's flags, in place of a trial")
    flags = parser.parse_args()
    file, setting = gguf(GRANITE), flags.peer
    with tokentree.load(file, device="cpu") as model:
        for name in flags.agents:
            turns = conversation(name, model)
            setting = setting or best_flags(lambda tried, own=turns: theirs(file, tried, own)[0], list(MODES))
            runners = {"ours": partial(ours, model), "theirs": partial(theirs, file, setting)}
            own, other = ([*zip(*one, strict=True)] for one in rounds(runners, [turns] * flags.rounds).values())
            cold, warm = first_tokens(
                file, next(one for one in turns if one.exchange.kind != "side"), flags.restarts
            )
            rows = [
                [what, sum(before) / len(before), sum(after) / len(after), speed_up(after, before)]
                for what, before, after in (
                    ("The conversation", other[0], own[0]),
                    ("Writing edits", other[1], own[1]),
                    ("First token, against an empty cache_dir", cold, warm),
                )
            ]
            table(f"{name}, against {setting}", ["", "their seconds", "ours", "speed-up"], rows)
            print(f"\nOf {own[2][0]} copied tokens, {sum(own[3]) / sum(own[2]):.1%} came from drafts.")


if __name__ == "__main__":
    main()
