"""The reasoning before a choice."""

from collections.abc import Callable

from ...chat.prompts import too_long
from ...constraints.protocol import Constraint
from ...drafting.experience import Experience
from ...options import ChoiceOptions, Default, Options, Prompt
from ...results import Completion
from ..decoding.drafters import Drafters
from ..decoding.generation import generate
from ..decoding.model_spec import ModelSpec
from ..decoding.plan import Plan
from ..scheduling.steps import Steps
from ..scheduling.tasks import Progress

Write = Callable[[Plan], Completion]
_SLACK = 8  # An option may take more tokens after the reasoning than it does after the prompt.


class _NoAnswer(Constraint):
    """Ends the output where the answer would start."""

    name = "think"
    ended = True

    def allows(self, token: int, piece: bytes) -> bool:
        return False


def thinking_plan(spec: ModelSpec, prompt: Prompt, settings: ChoiceOptions, depth: int) -> Plan:
    """Greedy reasoning, which leaves room in the context for options of `depth` tokens."""
    shared = {name: getattr(settings, name) for name in ("think", "template_args", "deterministic", "cache_salt")}
    own = {"constraints": _NoAnswer(), "max_tokens": Default(depth + _SLACK), "heal": "off"}
    return Plan.of(spec, prompt, Options.parse(shared | own))


def think(plan: Plan, experience: Experience, progress: Progress, write: Write | None) -> Steps[Completion]:
    result = write(plan) if write else (yield from generate(plan, Drafters(plan, experience, 1), progress))
    if result.finish_reason != "stop":
        raise too_long(len(plan.tokens) + len(result.tokens), plan.spec.context)
    return result
