"""Puts together the job for one `generate` call."""

import secrets
from collections.abc import Callable
from dataclasses import replace

from ..constraints.shapes import Shape
from ..drafting.budget import Budget
from ..drafting.odds import Odds
from ..drafting.sources import Sources
from ..errors import ContextError, InputError
from ..options import Options, Prompt, utf8
from ..results import Chunk, Completion
from ..text.prompts import encode_prompt
from .beams import Beams
from .driver import MAX_LANES, Task
from .engine import Engine
from .guessing import Guesser
from .jobs import Job, together
from .loop import decode
from .particles import Resample, Stochastic
from .rules import Rules
from .sampling import Sampling
from .search import Search
from .watchers import Output, Tracer

MAX_PREDICTION = 4 << 20


def generation(
    engine: Engine, prompt: Prompt, options: Options, emit: Callable[[Chunk], None] | None = None
) -> Task[Completion]:
    """Check the request, and return its task, not yet started."""
    backend, tokenizer, vocabulary = engine.backend, engine.tokenizer, engine.tokenizer.vocabulary
    tokens, open_ended = encode_prompt(tokenizer, prompt, backend.context, options.template_args, options.suffix)
    room = backend.context - len(tokens)
    if (options.beams or 1) > room:
        raise ContextError(
            f"{options.beams} beams do not fit in the {room} tokens that the prompt leaves; use fewer"
        )
    opening = engine.open(tokens, options.heal if open_ended else "off")
    ends = vocabulary.ends
    if tokenizer.infill and tokenizer.infill.is_open(tokens):  # Models end a middle with all sorts of markers.
        ends = ends.union(vocabulary.specials.values())
    shape = Shape.of(options)
    rules = Rules(vocabulary, options, backend.context, ends, opening.cover, engine.match(shape) if shape else None)
    sources = _sources(engine, tokens, options)
    seed = secrets.randbits(64) if options.seed is None else options.seed
    budget, odds = engine.driver.budget, engine.odds
    length = min(options.max_tokens, room)
    width = options.beams or (min(options.n, MAX_LANES, room // max(length, 1)) if backend.branches else 1)
    if options.deterministic:
        budget, odds, seed = Budget(), Odds(), options.seed or 0
        budget.lanes = width
    task: Task[Completion] = Task(tokens, width * length, deterministic=options.deterministic)
    progress = task.progress
    progress.lanes = width

    def explore(index: int) -> Job[list[Completion]]:
        search = _search(options, seed, index, by_byte=opening.mode == "exact")
        guesser = Guesser(rules, progress.stats, budget, sources.follow(odds) if sources else None)
        output, tracer = emit and Output(index, emit), Tracer() if options.trace else None
        outcomes = yield from decode(opening, search, rules, guesser, [one for one in (output, tracer) if one])
        lasts = [outcome.last for outcome in outcomes]
        for rank, last in enumerate(lasts):
            progress.stats.completion_tokens += last.count
            progress.stats.forced_tokens += sum(step.source == "forced" for step in last.lineage()) if shape else 0
            if emit and output:
                (Output(rank, emit) if rank else output).finish(last)
        progress.worth_keeping.append(lasts[0].path)
        trace = tracer.steps(lasts) if tracer else None
        return [
            Completion(
                last.text(),
                last.tokens(),
                last.finish or "length",
                progress.stats,
                opening.mode,
                logprob=last.logprob if options.scored else None,
                logprobs=None if options.logprobs is None else [s.detail for s in last.lineage() if s.detail],
                score=score,
                trace=trace,
                _read=shape.read if shape else None,
            )
            for last, score in outcomes
        ]

    def run() -> Job[Completion]:
        if options.beams:
            results = yield from explore(0)
        else:
            samples = yield from together(map(explore, range(options.n)), width, progress.set_lanes)
            results = [one for (one,) in samples]
        return replace(results[0], alternatives=results)

    task.job = run()
    return task


def _search(options: Options, seed: int, index: int, *, by_byte: bool) -> Search:
    if not options.beams:
        return Sampling(options, seed, index, by_byte=by_byte)
    if options.beam_mode == "stochastic":
        return Stochastic(options, seed)
    return Resample(options, seed) if options.beam_mode == "resample" else Beams(options)


def _sources(engine: Engine, tokens: list[int], options: Options) -> Sources | None:
    prediction = utf8(options.prediction or "", "prediction")
    if len(prediction) > MAX_PREDICTION:
        raise InputError(f"the prediction has {len(prediction):,} bytes; the limit is {MAX_PREDICTION:,}")
    if not engine.backend.branches:
        if prediction or options.lookup is True:
            raise InputError(
                "this architecture runs without drafts, since its cache cannot be rolled back; "
                "leave out prediction and lookup"
            )
        return None
    wanted = prediction or options.lookup
    return Sources(engine.tokenizer, tokens, prediction, bool(options.lookup)) if wanted else None
