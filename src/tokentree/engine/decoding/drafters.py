"""Which drafters a request uses."""

from ...chat.replies.reasoning import reply_format_of
from ...drafting.copying.odds import Odds
from ...drafting.copying.sources import Sources
from ...drafting.copying.tool_results import Copies, as_copied
from ...drafting.draft_model import DraftModel, ModelDrafter
from ...drafting.ensemble import Calibrated, Ensemble
from ...drafting.experience import Experience
from ...drafting.protocol import Drafter
from ...errors import InputError, utf8
from ...options import MAX_PREDICTION, Options
from .model_spec import ModelSpec
from .plan import Plan
from .section_drafters import AtAnswer, KeysInOrder


class Drafters:
    """Checks a request's sources of guesses and indexes its texts, once for all of its samples."""

    def __init__(self, spec: ModelSpec, plan: Plan, experience: Experience, draft_model: DraftModel | None) -> None:
        tokens, options = plan.tokens, plan.rules.options
        prediction = utf8(options.prediction or "", "prediction")
        _check(spec, options, prediction)
        self._options = options
        self._in_order = KeysInOrder(plan.reply) if plan.reply and plan.reply.ordered_calls else None
        self._begun = plan.reply.begun if plan.reply else ""
        # A prediction that has the reasoning in it is of the whole output.
        has_reasoning = (
            prediction.lstrip().startswith(reply_format_of(plan.tokenizer).open.strip().encode())
            if plan.reader
            else False
        )
        self._reader = plan.reader if prediction and not has_reasoning else None
        self._vocabulary_size = len(spec.tokenizer.vocabulary)
        # What depends on the clock or on other requests stays out of a deterministic call.
        self._odds = Odds() if options.deterministic else experience.odds
        self._draft_model = None if options.deterministic or options.beams else draft_model
        history = experience.history(options.cache_salt) if options.lookup and not options.deterministic else None
        self._sources: Sources | None = None
        if spec.traits.branches and (prediction or options.lookup):
            # The index takes some hundred times the text's memory, so it ends well past what an output can reach.
            reachable = prediction[: max(1 << 16, 16 * min(spec.context, options.max_tokens))]
            self._sources = Sources(spec.tokenizer, tokens, reachable, bool(options.lookup), history, _copies(plan))

    @property
    def may_be_slow(self) -> bool:
        """Whether any drafter could make slow guesses, which follow the clock."""
        return not self._options.deterministic and bool(self._draft_model or self._options.drafters)

    def for_sample(self) -> Drafter | None:
        aligner = self._sources.drafter(self._odds, self._options.temperature) if self._sources else None
        copier = AtAnswer(aligner, self._reader, self._begun) if aligner and self._reader else aligner
        others: list[Drafter] = [Calibrated(own, self._vocabulary_size) for own in self._options.drafters]
        if self._in_order:
            others.append(self._in_order)
        if self._draft_model:
            others.append(ModelDrafter(self._draft_model, sampled=bool(self._options.temperature)))
        if not others:
            return copier
        return Ensemble([copier, *others] if copier else others)


def _copies(plan: Plan) -> Copies | None:
    if not plan.rules.options.lookup or not plan.reply or not plan.reply.calls:
        return None
    style = plan.reply.styles[0]
    is_bare = (style.pairs and style.pairs.string_end is not None) or style.notation.quote not in ("'", '"')
    takes_text = any(tool.is_custom for tool in plan.rules.options.tools)  # Agents write patches with those.
    return as_copied(plan.tool_results, escapes=not is_bare, diffs=takes_text)


def _check(spec: ModelSpec, options: Options, prediction: bytes) -> None:
    if len(prediction) > MAX_PREDICTION:
        raise InputError(f"the prediction has {len(prediction):,} bytes; the limit is {MAX_PREDICTION:,}")
    for drafter in options.drafters:
        if not isinstance(drafter, Drafter):
            raise InputError(f"drafters must be instances of tokentree.extend.Drafter, not {drafter!r:.60}")
    if not spec.traits.branches and (prediction or options.lookup is True or options.drafters):
        raise InputError(
            "this architecture runs without drafts, since its cache cannot be rolled back; "
            "leave out prediction, lookup and drafters"
        )
