"""From a prompt and its options to what the decode loop needs."""

from dataclasses import dataclass
from typing import Any

from ..constraints.bans import banned_by
from ..constraints.formats import OutputFormat, Step, output_format
from ..constraints.protocol import Constraint
from ..errors import ContextError, InputError
from ..options import Options, Prompt
from ..results import Completion, Stats
from ..text.prompts import encode_prompt
from .engine import Engine
from .healing import Opening
from .hypothesis import Hypothesis
from .rules import Rules


@dataclass
class Plan:
    """A checked request: its tokens, where decoding starts, and the rules that it follows."""

    tokens: list[int]
    opening: Opening
    rules: Rules
    format: OutputFormat | None
    format_constraint: Constraint | None
    """The one of the rules' constraints that enforces `format`."""

    @classmethod
    def of(cls, engine: Engine, prompt: Prompt, options: Options) -> "Plan":
        tokenizer = engine.tokenizer
        vocabulary = tokenizer.vocabulary
        tokens, open_ended = encode_prompt(tokenizer, prompt, engine.context, options.template_args, options.suffix)
        if (options.beams or 1) > (room := engine.context - len(tokens)):
            raise ContextError(
                f"{options.beams} beams do not fit in the {room} tokens that the prompt leaves; use fewer"
            )
        opening = engine.open(tokens, options.heal if open_ended else "off", options.cache_salt)
        ends = vocabulary.ends
        if tokenizer.infill and tokenizer.infill.is_open(tokens):  # Models end a middle with all sorts of markers.
            ends = ends.union(vocabulary.specials.values())
        constraints = [*banned_by(options, vocabulary), *_callers_constraints(options)]
        form = output_format(options)
        grammar = engine.constraint(form) if form else None
        if grammar:  # It comes last, to spell forced text another way where the others forbid its usual tokens.
            constraints.append(grammar)
        rules = Rules(vocabulary, options, engine.context, ends, opening.cover, constraints)
        return cls(tokens, opening, rules, form, grammar)

    def completion(self, last: Hypothesis, stats: Stats, **more: Any) -> Completion:
        """The result that ends in `last`. Its tokens are added to `stats`."""
        options = self.rules.options
        text = last.text()
        lineage = last.lineage()
        stats.completion_tokens += last.count
        stats.forced_tokens += sum(step.source == "forced" for step in lineage)
        if self.format and last.finish == "stop":
            steps = [Step(one.length - len(one.piece), one.length, one.allowed_logprob) for one in lineage]
            more["fields"] = self.format.fields(text, steps)
        return Completion(
            text,
            last.tokens(),
            last.finish or "length",
            stats,
            self.opening.mode,
            logprob=last.logprob if options.scored else None,
            logprobs=None if options.logprobs is None else [step.detail for step in lineage if step.detail],
            _read=self.format.read if self.format else None,
            **more,
        )


def _callers_constraints(options: Options) -> tuple[Constraint, ...]:
    for constraint in options.constraints:
        if not isinstance(constraint, Constraint):
            raise InputError(
                f"constraints must be instances of tokentree.extend.Constraint, not {constraint!r:.60}"
            )
    return options.constraints
