"""Puts together the job for one `generate` call."""

import secrets
from collections.abc import Callable
from dataclasses import replace

from ..drafting.budget import Budget
from ..drafting.odds import Odds
from ..drafting.sources import Sources
from ..errors import InputError
from ..options import Options, Prompt, utf8
from ..results import Chunk, Completion
from ..text.output import Output
from ..text.prompts import encode_prompt, too_long
from ..text.tokenizer import Tokenizer
from .driver import MAX_LANES, Driver, Task
from .guessing import Guesser
from .healing import Opening
from .hypothesis import Hypothesis
from .jobs import Job, together
from .loop import decode
from .rules import Rules
from .sampling import Sampling

MAX_PREDICTION = 4 << 20


def generation(
    driver: Driver,
    tokenizer: Tokenizer,
    odds: Odds,
    prompt: Prompt,
    options: Options,
    emit: Callable[[Chunk], None] | None = None,
) -> Task[Completion]:
    """Check the request, and return its task, not yet started."""
    backend, vocabulary = driver.backend, tokenizer.vocabulary
    tokens, open_ended = encode_prompt(tokenizer, prompt, backend.context, options.template_args, options.suffix)
    opening = open_prompt(driver, tokenizer, tokens, options.heal if open_ended else "off")
    ends = vocabulary.ends
    if tokenizer.infill and tokenizer.infill.is_open(tokens):  # Models end a middle with all sorts of markers.
        ends = ends.union(vocabulary.specials.values())
    rules = Rules(vocabulary, options, backend.context, ends, opening.cover)
    sources = _sources(driver, tokenizer, tokens, options)
    seed = secrets.randbits(64) if options.seed is None else options.seed
    budget = driver.budget
    if options.deterministic:
        budget, odds, seed = Budget(), Odds(), options.seed or 0
    length = min(options.max_tokens, backend.context - len(tokens))
    width = min(options.n, MAX_LANES, (backend.context - len(tokens)) // max(length, 1)) if backend.branches else 1
    task: Task[Completion] = Task(tokens, width * length, deterministic=options.deterministic)
    progress = task.progress
    progress.lanes = width
    if options.deterministic:
        budget.lanes = width

    def sample(index: int) -> Job[Hypothesis]:
        search = Sampling(options, seed, index, by_byte=opening.mode == "exact")
        guesser = Guesser(rules, progress.stats, budget, sources.follow(odds) if sources else None)
        last = yield from decode(opening, search, rules, guesser, Output(index, emit))
        progress.stats.completion_tokens += last.count
        progress.worth_keeping.append(last.path)
        return last

    def run() -> Job[Completion]:
        lasts = yield from together(map(sample, range(options.n)), width, progress.set_lanes)
        scored = options.logprobs is not None
        results = [
            Completion(
                last.text(),
                last.tokens(),
                last.finish or "length",
                progress.stats,
                opening.mode,
                logprob=last.logprob if scored else None,
                logprobs=[step.detail for step in last.lineage() if step.detail] if scored else None,
            )
            for last in lasts
        ]
        return replace(results[0], alternatives=results)

    task.job = run()
    return task


def open_prompt(driver: Driver, tokenizer: Tokenizer, tokens: list[int], heal: str) -> Opening:
    if heal == "auto":
        heal = "exact" if driver.backend.branches else "dynamic-once"
    opening = Opening.of(tokenizer, tokens, heal)
    longest = max(path.length for path in opening.forks)
    if longest >= driver.backend.context:
        raise too_long(f"{longest:,}", driver.backend.context)
    return opening


def _sources(driver: Driver, tokenizer: Tokenizer, tokens: list[int], options: Options) -> Sources | None:
    prediction = utf8(options.prediction or "", "prediction")
    if len(prediction) > MAX_PREDICTION:
        raise InputError(f"the prediction has {len(prediction):,} bytes; the limit is {MAX_PREDICTION:,}")
    if not driver.backend.branches:
        if prediction or options.lookup is True:
            raise InputError(
                "this architecture runs without drafts, since its cache cannot be rolled back; "
                "leave out prediction and lookup"
            )
        return None
    return Sources(tokenizer, tokens, prediction, bool(options.lookup)) if prediction or options.lookup else None
