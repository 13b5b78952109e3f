"""From a prompt and its options to what the decode loop needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...chat.messages import Encoded, with_template_for
from ...chat.prompts import encode_prompt, too_long
from ...chat.replies import symbols as sym
from ...chat.replies.reader import Reader, exits
from ...chat.replies.reasoning import reply_format_of
from ...constraints.bans import banned_by
from ...constraints.fields import WrittenToken
from ...constraints.formats import OutputFormat, output_format
from ...constraints.protocol import Constraint
from ...deadline import check_deadline
from ...errors import ContextError, InputError
from ...options import Options, Prompt
from ...results import Completion, Emit, FinishReason, Stats
from ...tokenizer.tokenizer import Tokenizer
from .healing import Opening
from .hypothesis import Hypothesis
from .model_spec import ModelSpec
from .replies import answer_ends, check_reply_follows, reply_spec, shown_specials, turn_of
from .reply_spec import ReplySpec
from .rules import Rules
from .watchers import Output, SectionedOutput


@dataclass
class Plan:
    """A checked request: its tokens, where decoding starts, and the rules that it follows."""

    spec: ModelSpec
    options: Options
    tokenizer: Tokenizer
    """With the chat template that this request uses."""
    tokens: list[int]
    opening: Opening
    rules: Rules
    format: OutputFormat | None
    format_constraint: Constraint | None
    """The one of the rules' constraints that enforces `format`."""
    reply: ReplySpec | None
    """For a reply whose sections are kept apart."""
    reader: Reader | None
    """Finds the reasoning, where some may come."""
    tool_results: Sequence[str]

    @classmethod
    def of(cls, spec: ModelSpec, prompt: Prompt, options: Options) -> "Plan":
        tokenizer = with_template_for(spec.tokenizer, turn_of(options), options.template_args)
        vocabulary = tokenizer.vocabulary
        encoded = _encode(tokenizer, prompt, spec.context, options)
        check_reply_follows(tokenizer, options, encoded)
        tokens = encoded.tokens
        if (options.beams or 1) > (room := spec.context - len(tokens)):
            raise ContextError(
                f"{options.beams} beams do not fit in the {room} tokens that the prompt leaves; use fewer"
            )
        opening = _open(spec, encoded, options)
        ends = vocabulary.ends | answer_ends(tokenizer, options, encoded)
        if tokenizer.infill and tokenizer.infill.is_open(tokens):  # Models end a middle with all sorts of markers.
            ends = ends.union(vocabulary.specials.values())
        constraints = [*banned_by(options, tokenizer), *_callers_constraints(options)]
        form = output_format(options)
        grammar = spec.constraint(form) if form else None
        if grammar:  # It comes last, to spell forced text another way where the others forbid its usual tokens.
            constraints.append(grammar)
        names = shown_specials(options, tokenizer)
        reply = reply_spec(spec, tokenizer, options, encoded, constraints, names)
        rules = Rules(vocabulary, options, spec.context, ends, opening.mode, constraints, reply, names)
        reader, results = _reader(tokenizer, encoded), encoded.tool_results
        return cls(spec, options, tokenizer, tokens, opening, rules, form, grammar, reply, reader, results)

    @property
    def most_tokens(self) -> int:
        """About the most that the output can have, with its reasoning."""
        options = self.options
        if self.reply and self.reader and "max_tokens" not in options.model_fields_set:
            return options.max_tokens + int(self.reply.budget)
        return options.max_tokens

    def output(self, index: int, emit: Emit) -> Output:
        return SectionedOutput(index, emit, self.reply) if self.reply else Output(index, emit)

    def completion(
        self, last: Hypothesis, stats: Stats, index: int = 0, shares: Mapping[str, float] | None = None, **more: Any
    ) -> Completion:
        """Result number `index`, which ends in `last`. Its tokens are added to `stats`.

        `shares` are the outcomes of the format's contests. Without them, no field has a confidence.
        """
        options = self.options
        text = last.text()
        lineage = last.lineage()
        stats.completion_tokens += last.count
        stats.forced_tokens += sum(step.source == "forced" for step in lineage)
        finish: FinishReason = last.finish or "length"
        if self.reply:
            parts = last.all_parts()
            stats.reasoning_tokens += last.thought
            more["reasoning"] = self.reply.data(parts, "reasoning").decode(errors="replace")
            more["tool_calls"], more["cut_call"] = self.reply.read_calls(parts, index, ended=finish == "stop")
            finish = "tool_calls" if more["tool_calls"] and finish == "stop" else finish
        elif self.reader:
            more["reasoning"], more["_tagged"] = _tagged_reasoning(self.reader, lineage, stats), True
        if self.format and finish == "stop":
            steps = [] if shares is None else [_step(one) for one in lineage if one.count]
            more["fields"] = self.format.fields(text, steps, shares or {})
        return Completion(
            text,
            last.tokens(),
            finish,
            stats,
            self.opening.mode,
            logprob=last.logprob if options.scored else None,
            logprobs=None if options.logprobs is None else [step.detail for step in lineage if step.detail],
            _read=self.format.read if self.format else None,
            score=last.score if options.beams else None,
            stop=last.stop,
            **more,
        )


def prompt_tokens(tokenizer: Tokenizer, prompt: Prompt, **options: Any) -> list[int]:
    """The tokens that `generate` would read for this prompt and these options, however many they are."""
    return _encode(tokenizer, prompt, 1 << 24, Options.parse(options)).tokens


def _encode(tokenizer: Tokenizer, prompt: Prompt, context: int, options: Options) -> Encoded:
    return encode_prompt(tokenizer, prompt, context, options.template_args, options.suffix, turn_of(options))


def _open(spec: ModelSpec, encoded: Encoded, options: Options) -> Opening:
    check_deadline()
    heal = options.heal if encoded.open_ended else "off"
    if heal == "auto":
        heal = "exact" if spec.traits.branches else "dynamic-once"
    opening = Opening.of(spec.tokenizer, encoded.tokens, heal, options.cache_salt)
    if (longest := max(path.length for path in opening.forks)) >= spec.context:
        raise too_long(longest, spec.context)
    return opening


def _reader(tokenizer: Tokenizer, encoded: Encoded) -> Reader | None:
    if encoded.section is None or encoded.section == "answer" or not (layout := reply_format_of(tokenizer)).close:
        return None
    return Reader(exits(layout, (), (), partial(sym.of_markup, tokenizer)), encoded.section)


def _tagged_reasoning(reader: Reader, lineage: list[Hypothesis], stats: Stats) -> str:
    """The reasoning of an output whose text has it too. Its tokens are added to `stats`."""
    found = []
    for step in lineage:
        if step.count and reader.section != "answer":
            was_thinking = reader.thinking
            reader, parts = reader.feed(sym.of_piece(step.path.token, step.written), final=step is lineage[-1])
            stats.reasoning_tokens += was_thinking or reader.thinking
            found += [part for kind, part in parts if kind == "reasoning"]
    return sym.to_bytes("".join(found)).decode(errors="replace")


def _step(one: Hypothesis) -> WrittenToken:
    return WrittenToken(
        one.path.token, one.length - len(one.piece), one.length, one.allowed_logprob, one.closing_logprob
    )


def _callers_constraints(options: Options) -> tuple[Constraint, ...]:
    for constraint in options.constraints:
        if not isinstance(constraint, Constraint):
            raise InputError(
                f"constraints must be instances of tokentree.extend.Constraint, not {constraint!r:.60}"
            )
    return options.constraints
