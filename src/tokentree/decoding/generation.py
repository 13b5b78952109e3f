"""Puts together the job for one `generate` call."""

import secrets
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..backends.protocol import Logits
from ..constraints.formats import Shape
from ..drafting.budget import Budget
from ..drafting.copying.history import History
from ..drafting.copying.odds import Odds
from ..drafting.copying.sources import Sources
from ..drafting.draft_model import Assistant, Consultant
from ..errors import ContextError, InputError
from ..options import Options, Prompt, utf8
from ..results import Completion, Emit, Stats
from ..scheduling.jobs import Job, together
from ..scheduling.tasks import HEADROOM, Task
from ..text.prompts import encode_prompt
from .engine import Engine
from .healing import Opening
from .hypothesis import Hypothesis
from .loop import decode
from .rules import Rules
from .search.beams import Beams
from .search.particles import Resample, Stochastic
from .search.protocol import Fan, Search
from .search.sampling import Sampling
from .speculation import Speculation
from .watchers import Output, Tracer

MAX_PREDICTION = 4 << 20


@dataclass
class Plan:
    """A checked request: its tokens, where decoding starts, and the rules that it follows."""

    tokens: list[int]
    opening: Opening
    rules: Rules
    shape: Shape | None

    @classmethod
    def of(cls, engine: Engine, prompt: Prompt, options: Options) -> "Plan":
        tokenizer, vocabulary = engine.tokenizer, engine.tokenizer.vocabulary
        tokens, open_ended = encode_prompt(tokenizer, prompt, engine.context, options.template_args, options.suffix)
        if (options.beams or 1) > (room := engine.context - len(tokens)):
            raise ContextError(
                f"{options.beams} beams do not fit in the {room} tokens that the prompt leaves; use fewer"
            )
        opening = engine.open(tokens, options.heal if open_ended else "off")
        ends = vocabulary.ends
        if tokenizer.infill and tokenizer.infill.is_open(tokens):  # Models end a middle with all sorts of markers.
            ends = ends.union(vocabulary.specials.values())
        shape = Shape.of(options)
        match = engine.match(shape) if shape else None
        return cls(tokens, opening, Rules(vocabulary, options, engine.context, ends, opening.cover, match), shape)

    def completion(self, last: Hypothesis, stats: Stats, **more: Any) -> Completion:
        options = self.rules.options
        stats.completion_tokens += last.count
        stats.forced_tokens += sum(step.source == "forced" for step in last.lineage()) if self.shape else 0
        return Completion(
            last.text(),
            last.tokens(),
            last.finish or "length",
            stats,
            self.opening.mode,
            logprob=last.logprob if options.scored else None,
            logprobs=None if options.logprobs is None else [step.detail for step in last.lineage() if step.detail],
            _read=self.shape.read if self.shape else None,
            **more,
        )


def generation(
    engine: Engine,
    prompt: Prompt | Plan,
    options: Options,
    emit: Emit | None,
    owner: str = "",
    assistant: Assistant | None = None,
) -> Task[Completion]:
    """Check the request, and return its task, not yet started."""
    plan = prompt if isinstance(prompt, Plan) else Plan.of(engine, prompt, options)
    tokens, opening, rules, traits = plan.tokens, plan.opening, plan.rules, engine.traits
    room = engine.context - len(tokens)
    # What depends on the clock or on other requests stays out of a deterministic call.
    history = engine.histories[owner] if options.lookup and not options.deterministic else None
    assistant = None if options.deterministic else assistant
    sources = _sources(engine, tokens, options, history, assisted=bool(assistant))
    seed = secrets.randbits(64) if options.seed is None else options.seed
    budget, odds = engine.budget, engine.odds
    length = min(options.max_tokens, room)
    width = options.beams or max(1, min(options.n, traits.max_batch_size, room // max(min(length, HEADROOM), 1)))
    if options.deterministic:
        budget, odds, seed = Budget(), Odds(), options.seed or 0
        budget.batch_size = width
    task: Task[Completion] = Task(tokens, width * length, deterministic=options.deterministic)
    progress = task.progress
    progress.batch_size = width

    def explore(index: int) -> Job[list[Completion]]:
        search = _search(options, seed, index, by_byte=opening.mode == "exact")
        consultant = None
        if assistant and isinstance(search, Sampling):
            pick = partial(_foresee, search, rules)
            consultant = Consultant(assistant, pick, sampled=bool(options.temperature))
        speculation = Speculation(
            rules, progress.stats, budget, sources.follow(odds) if sources else None, traits, consultant
        )
        output, tracer = emit and Output(index, emit), Tracer() if options.trace else None
        outcomes = yield from decode(opening, search, rules, speculation, [one for one in (output, tracer) if one])
        lasts = [outcome.last for outcome in outcomes]
        for rank, last in enumerate(lasts):
            if emit and output:
                (Output(rank, emit) if rank else output).finish(last)
        progress.worth_keeping.append(lasts[0].path)
        more = {"trace": tracer.steps(lasts) if tracer else None, "error_bound": opening.unseen}
        return [plan.completion(last, progress.stats, score=score, **more) for last, score in outcomes]

    def run() -> Job[Completion]:
        if options.beams:
            results = yield from explore(0)
        else:
            samples = yield from together(
                map(explore, range(options.n)), width, len(tokens), room, progress.set_batch_size
            )
            results = [one for (one,) in samples]
        return replace(results[0], alternatives=results)

    task.job = run()
    return task


def _foresee(search: Sampling, rules: Rules, hypothesis: Hypothesis, logits: Logits) -> int:
    return search.foresee(Fan(hypothesis, logits, rules, rules.extend))


def _search(options: Options, seed: int, index: int, *, by_byte: bool) -> Search:
    if not options.beams:
        return Sampling(options, seed, index, by_byte=by_byte)
    if options.beam_mode == "stochastic":
        return Stochastic(options, seed)
    return Resample(options, seed) if options.beam_mode == "resample" else Beams(options)


def _sources(
    engine: Engine, tokens: list[int], options: Options, history: History | None, *, assisted: bool
) -> Sources | None:
    prediction = utf8(options.prediction or "", "prediction")
    if len(prediction) > MAX_PREDICTION:
        raise InputError(f"the prediction has {len(prediction):,} bytes; the limit is {MAX_PREDICTION:,}")
    if not engine.traits.branches:
        if prediction or options.lookup is True:
            raise InputError(
                "this architecture runs without drafts, since its cache cannot be rolled back; "
                "leave out prediction and lookup"
            )
        return None
    wanted = prediction or options.lookup or assisted
    return Sources(engine.tokenizer, tokens, prediction, bool(options.lookup), history) if wanted else None
