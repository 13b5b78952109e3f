"""`choose` over a chat API with `logit_bias`: calls, billed tokens and agreement with the exact answer."""

import argparse
import random
from collections.abc import Callable

import openai

import tokentree
from tokentree.remote.hosted.forks import Fork
from tokentree.remote.tokenizers import speller_of
from tools.assets import SMALL, gguf
from tools.assets import llama_server as program
from tools.servers import llama_server

from ..common import table, tokenizer
from ..labelling.tickets import PROBLEMS, SUBJECTS, ticket

Chat = list[dict[str, str]]
Outcome = tuple[str, int, int]


def cases(count: int, draw: random.Random) -> list[tuple[Chat, list[str]]]:
    """Sets of 9 options that all share a start, and in threes a longer one. The prompt lists them."""
    found = []
    while len(found) < count:
        subjects, problems = draw.sample(SUBJECTS, 3), draw.sample(list(PROBLEMS), 3)
        options = [f"The customer's {subject} {problem}" for subject in subjects for problem in problems]
        system = "Reply with the line that describes the ticket:\n" + "\n".join(options)
        for _ in range(10):
            text = ticket(draw, draw.choice(subjects), draw.choice(problems))
            found.append(([{"role": "system", "content": system}, {"role": "user", "content": text}], options))
    return found[:count]


def baseline(url: str, *, optimistic: bool) -> Callable[[Chat, list[str]], Outcome]:
    """Neither asks for a forced token in a greedy step. The optimistic one takes such a step after a bad call."""
    client, spell = openai.OpenAI(base_url=f"{url}/v1", api_key="none"), speller_of(tokenizer())

    def run(chat: Chat, options: list[str]) -> Outcome:
        at, calls, billed, greedy = Fork.of(options, spell), 0, 0, not optimistic
        while at.children:
            if greedy and len(at.children) == 1:
                (at,) = at.children.values()
                continue
            rest = [child.tokens[len(at.tokens) :] for child in (at.children.values() if greedy else leaves(at))]
            answer = client.chat.completions.create(
                model="any",
                messages=chat + [{"role": "assistant", "content": at.text}] * bool(at.text),
                logit_bias={token: 100 for tokens in rest for token in tokens},
                max_tokens=max(map(len, rest)),
                temperature=0,
            )
            calls, billed, before = calls + 1, billed + answer.usage.total_tokens, at
            text = at.text + answer.choices[0].message.content.removeprefix(at.text)
            while matching := [child for child in at.children.values() if text.startswith(child.text)]:
                at = max(matching, key=lambda child: len(child.text))
            greedy = not optimistic or at is before
        return next(at.options()), calls, billed

    return run


def leaves(fork: Fork) -> list[Fork]:
    return [leaf for child in fork.children.values() for leaf in leaves(child)] or [fork]


def ours(url: str, *, continues: bool) -> Callable[[Chat, list[str]], Outcome]:
    model = tokentree.connect(url, api_key="none", tokenizer=SMALL)
    if not continues:  # As on OpenAI's API.
        model._engine._runner().chat.continuing = None

    def run(chat: Chat, options: list[str]) -> Outcome:
        result = model.choose(chat, options, means="bias")
        return result.value, result.stats.requests, result.stats.prompt_tokens + result.stats.completion_tokens

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=SMALL)
    arguments = parser.parse_args()
    work, file = cases(arguments.prompts, random.Random(arguments.seed)), gguf(arguments.model)
    with tokentree.load(file) as local:
        exact = [local.choose(chat, options, prune=True).value for chat, options in work]
    with llama_server(program(), file, "-c", "2048", "-np", "1") as url:
        methods = {
            "greedy steps only": baseline(url, optimistic=False),
            "plain optimistic": baseline(url, optimistic=True),
            "tokentree": ours(url, continues=True),
            "tokentree, where text cannot be continued": ours(url, continues=False),
        }
        results = [[run(*case) for run in methods.values()] for case in work]
    rows = []
    for name, column in zip(methods, zip(*results, strict=True), strict=True):
        values, calls, billed = zip(*column, strict=True)
        agreement = sum(map(str.__eq__, values, exact)) / len(work)
        rows.append([name, sum(calls) / len(work), round(sum(billed) / len(work)), f"{agreement:.1%}"])
    table(f"{len(work)} prompts", ["", "calls", "billed tokens", "agrees with exact"], rows)


if __name__ == "__main__":
    main()
