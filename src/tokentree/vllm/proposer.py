"""For vLLM 0.32 and 0.33, which verify drafts only if the worker has a proposer."""

from collections.abc import Sequence
from typing import Any

from .platform import Worker


class EmptyProposer:
    """The scheduler makes the drafts, since only it sees each request's prediction."""

    def __init__(self, vllm_config: object) -> None:
        pass

    def load_model(self, *_: object) -> None:
        """It has none, but vLLM's CPU runner asks every proposer."""

    def propose(self, sampled_token_ids: Sequence[object], *_: object, **__: object) -> list[list[int]]:
        return [[] for _ in sampled_token_ids]


class PlainStepWorker(Worker):
    """Gives a step without drafts to vLLM's plain sampler, which is quicker and can score named tokens."""

    def init_device(self) -> None:
        super().init_device()
        sample = self.model_runner._sample

        def plain_without_drafts(logits: Any, drafts: Any) -> Any:
            return sample(logits, drafts if drafts is not None and drafts.max_spec_len else None)

        self.model_runner._sample = plain_without_drafts
