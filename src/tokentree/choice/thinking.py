"""The reasoning before a choice."""

from collections.abc import Callable

from ..constraints.protocol import Constraint
from ..decoding.engine import Engine
from ..decoding.generation import generation_steps
from ..decoding.plan import Plan
from ..options import ChoiceOptions, Default, Options, Prompt
from ..results import Completion
from ..scheduling.steps import Steps
from ..scheduling.tasks import Progress
from ..text.prompts import too_long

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
        self, engine: Engine, prompt: Prompt, settings: ChoiceOptions, depth: int, write: Write | None
    ) -> None:
        shared = {
            name: getattr(settings, name) for name in ("think", "template_args", "deterministic", "cache_salt")
        }
        own = {"constraints": _NoAnswer(), "max_tokens": Default(depth + _SLACK), "heal": "off"}
        self._engine = engine
        self._write = write
        self.plan = Plan.of(engine, prompt, Options.parse(shared | own))

    def steps(self, progress: Progress) -> Steps[tuple[str, list[int], bool]]:
        """Returns the reasoning, all the tokens before the answer, and whether they end in the caller's text."""
        if self._write:
            result = self._write(self.plan)
        else:
            result = yield from generation_steps(self._engine, self.plan, progress)
        tokens = self.plan.tokens + result.tokens
        if result.finish_reason != "stop":
            raise too_long(f"{len(tokens):,}", self._engine.context)
        return result.reasoning, tokens, bool(self.plan.script and self.plan.script.begun)
