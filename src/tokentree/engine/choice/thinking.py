"""The reasoning before a choice."""

from collections.abc import Callable

from ...chat.prompts import too_long
from ...constraints.protocol import Constraint
from ...drafting.experience import Experience
from ...options import ChoiceOptions, Default, Options, Prompt
from ...results import Completion
from ..decoding.generation import Generation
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


class Thinking:
    """Greedy reasoning, which leaves room in the context for options of `depth` tokens."""

    def __init__(
        self, spec: ModelSpec, prompt: Prompt, settings: ChoiceOptions, depth: int, write: Write | None
    ) -> None:
        shared = {
            name: getattr(settings, name) for name in ("think", "template_args", "deterministic", "cache_salt")
        }
        own = {"constraints": _NoAnswer(), "max_tokens": Default(depth + _SLACK), "heal": "off"}
        self._spec = spec
        self._write = write
        self.plan = Plan.of(spec, prompt, Options.parse(shared | own))

    def steps(self, experience: Experience, progress: Progress) -> Steps[tuple[str, list[int], bool]]:
        """Returns the reasoning, all the tokens before the answer, and whether they end in the caller's text."""
        if self._write:
            result = self._write(self.plan)
        else:
            result = yield from Generation(self._spec, self.plan, experience, progress).steps()
        tokens = self.plan.tokens + result.tokens
        if result.finish_reason != "stop":
            raise too_long(len(tokens), self._spec.context)
        return result.reasoning, tokens, bool(self.plan.reply and self.plan.reply.begun)
