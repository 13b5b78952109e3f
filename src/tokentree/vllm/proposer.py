"""For vLLM 0.32 and 0.33, which verify drafts only if the worker has a proposer."""

from collections.abc import Sequence


class EmptyProposer:
    """The scheduler makes the drafts, since only it sees each request's prediction."""

    def __init__(self, vllm_config: object) -> None:
        pass

    def load_model(self, *_: object) -> None:
        """It has none, but vLLM's CPU runner asks every proposer."""

    def propose(self, sampled_token_ids: Sequence[object], *_: object, **__: object) -> list[list[int]]:
        return [[] for _ in sampled_token_ids]
