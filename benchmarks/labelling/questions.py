"""Ten questions about one text of 500 tokens: against one question, and against llama-server under a grammar."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx

import tokentree
from tokentree import Question
from tokentree.tasks.decide.prompt import asking
from tools import assets
from tools.servers import llama_server

from ..common import rounds, speed_up, table, timed
from ..speed.jobs import long_jobs

QUESTIONS = [
    Question("Is it about programming?"),
    Question("Does it show any code?"),
    Question("Does it mention errors?"),
    Question("Is it written for beginners?"),
    Question("Does it name a version?"),
    Question("Does it give a warning?"),
    Question("What is it about?", ["syntax", "types", "modules"]),
    Question("What is its tone?", ["formal", "casual"]),
    Question("How hard is it?", levels=["easy", "middling", "hard"]),
    Question("How useful is it?", levels=["little", "somewhat", "very"]),
]


def ours(model: tokentree.Model, count: int, text: str) -> list[float]:
    return [timed(lambda: model.decide(text, dict(enumerate(QUESTIONS[:count]))))]


def theirs(url: str, slots: int, text: str) -> list[float]:
    """With the prompts that `decide` writes. The first goes alone, so that the others find the text cached."""

    def ask(question: Question) -> None:
        content = f"Text: {text}\n\n{asking(question, range(len(question.labels)))}"
        grammar = "root ::= " + " | ".join(f'"{label}"' for label in question.labels)
        body = {"messages": [{"role": "user", "content": content}], "grammar": grammar, "temperature": 0}
        client.post("/v1/chat/completions", json=body).raise_for_status()

    with httpx.Client(base_url=url, timeout=600) as client, ThreadPoolExecutor(slots) as pool:
        return [timed(lambda: (ask(QUESTIONS[0]), list(pool.map(ask, QUESTIONS[1:]))))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=assets.GRANITE)
    parser.add_argument("--kind", default="q8_0")
    flags = parser.parse_args()
    file = assets.gguf(flags.model, flags.kind)
    model, start = tokentree.load(file, device="cpu"), partial(llama_server, assets.llama_server(), file)
    texts = [
        model.tokenizer.vocabulary.spell(job.prompt).decode(errors="ignore")
        for job in long_jobs(6, 500, model.tokenizer, greedy=True)
    ]
    with start("-c", "4096", "-np", "1") as one, start("-c", "4096", "-np", "4", "-kvu") as four:
        contenders = {
            "ten questions": partial(ours, model, 10),
            "one question": lambda text: ours(model, 1, f"1. {text}"),  # Which is not cached.
            "llama-server, 1 slot": partial(theirs, one, 1),
            "llama-server, 4 slots": partial(theirs, four, 4),
        }
        seconds = {name: [row[0] for row in rows[1:]] for name, rows in rounds(contenders, texts).items()}
    rows = [[name, sum(own) / len(own), speed_up(own, seconds["ten questions"])] for name, own in seconds.items()]
    table(file.stem, ["", "seconds", "our ten questions take this many times as long"], rows)


if __name__ == "__main__":
    main()
