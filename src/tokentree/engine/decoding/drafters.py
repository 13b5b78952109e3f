"""Which drafters a request uses."""

from ...chat.replies.reasoning import reply_format_of
from ...drafting.copying.sources import Sources
from ...drafting.copying.tool_results import Copies, as_copied
from ...drafting.draft_model import DraftModel, ModelDrafter
from ...drafting.ensemble import Calibrated, Ensemble
from ...drafting.experience import Experience
from ...drafting.protocol import Drafter
from ...errors import InputError
from ...options import prediction_bytes
from ...results import Stats
from ..search.protocol import Search
from ..search.sampling import Sampling
from .plan import Plan
from .section_drafters import AtAnswer, KeysInOrder
from .speculation import Speculation


class Drafters:
    """Checks a request's sources of guesses and indexes its texts, once for all of its samples."""

    def __init__(
        self, plan: Plan, experience: Experience, batch_size: int, model: DraftModel | None = None
    ) -> None:
        spec, options = plan.spec, plan.options
        prediction = prediction_bytes(options.prediction or "")
        _check(plan, prediction)
        if options.deterministic:  # What depends on the clock or on other requests stays out of it.
            experience, model = Experience(), None
            experience.budget.batch_size = batch_size
        self._plan = plan
        self._experience = experience
        self._model = None if options.beams else model
        self._in_order = KeysInOrder(plan.reply) if plan.reply and plan.reply.ordered_calls else None
        self._reader = plan.reader if prediction else None
        if self._reader and prediction.lstrip().startswith(reply_format_of(plan.tokenizer).open.strip().encode()):
            self._reader = None  # A prediction that has the reasoning in it is of the whole output.
        self._sources: Sources | None = None
        if spec.traits.branches and (prediction or options.lookup):
            lookup = bool(options.lookup)
            history = experience.history(options.cache_salt) if lookup and not options.deterministic else None
            # The index takes some hundred times the text's memory, so it ends well past what an output can reach.
            reachable = prediction[: max(1 << 16, 16 * min(spec.context, options.max_tokens))]
            self._sources = Sources(spec.tokenizer, plan.tokens, reachable, lookup, history, _copies(plan))

    def speculation(self, search: Search, stats: Stats) -> Speculation:
        plan, options = self._plan, self._plan.options
        may_be_slow = not options.deterministic and (self._model or options.drafters)
        pick = search.foresee if may_be_slow and isinstance(search, Sampling) else None
        return Speculation(plan.rules, stats, self._experience.budget, self._drafter(), plan.spec.traits, pick)

    def _drafter(self) -> Drafter | None:
        plan, options = self._plan, self._plan.options
        aligner = self._sources.drafter(self._experience.odds, options.temperature) if self._sources else None
        begun = plan.reply.begun if plan.reply else ""
        copier = AtAnswer(aligner, self._reader, begun) if aligner and self._reader else aligner
        others: list[Drafter] = [Calibrated(own, len(plan.rules.vocabulary)) for own in options.drafters]
        if self._in_order:
            others.append(self._in_order)
        if self._model:
            others.append(ModelDrafter(self._model, sampled=bool(options.temperature)))
        if not others:
            return copier
        return Ensemble([copier, *others] if copier else others)


def _copies(plan: Plan) -> Copies | None:
    if not plan.options.lookup or not plan.reply or not plan.reply.calls:
        return None
    style = plan.reply.styles[0]
    is_bare = (style.pairs and style.pairs.string_end is not None) or style.notation.quote not in ("'", '"')
    takes_text = any(tool.is_custom for tool in plan.options.tools)  # Agents write patches with those.
    return as_copied(plan.tool_results, escapes=not is_bare, diffs=takes_text)


def _check(plan: Plan, prediction: bytes) -> None:
    options = plan.options
    for drafter in options.drafters:
        if not isinstance(drafter, Drafter):
            raise InputError(f"drafters must be instances of tokentree.extend.Drafter, not {drafter!r:.60}")
    if not plan.spec.traits.branches and (prediction or options.lookup is True or options.drafters):
        raise InputError(
            "this architecture runs without drafts, since its cache cannot be rolled back; "
            "leave out prediction, lookup and drafters"
        )
