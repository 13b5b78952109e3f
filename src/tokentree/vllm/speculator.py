"""For vLLM 0.34 and later, where the worker takes only the length of a draft from the scheduler."""

from typing import Any

import torch
from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

from .platform import Worker


class BlankSpeculator(BaseSpeculator):
    """Fills each request's row of drafts with a valid token, for `DraftCopyingWorker` to overwrite."""

    def __init__(self, vllm_config: Any, device: Any) -> None:
        self._width = vllm_config.speculative_config.num_speculative_tokens
        self._device = device

    def init_cudagraph_manager(self, cudagraph_mode: object) -> None:
        """It runs no model."""

    def capture(self) -> None:
        """It runs no model."""

    def propose(self, input_batch: Any, *_: object, **__: object) -> Any:
        return torch.zeros((input_batch.num_reqs, self._width), dtype=torch.int64, device=self._device)


class DraftCopyingWorker(Worker):
    def execute_model(self, scheduler_output: Any) -> Any:
        states = self.model_runner.req_states
        table = states.draft_tokens
        drafts = {
            states.req_id_to_index[request]: tokens + [-1] * (table.shape[1] - len(tokens))  # -1 marks no draft.
            for request, tokens in scheduler_output.scheduled_spec_decode_tokens.items()
            if request in states.req_id_to_index and -1 not in tokens
        }
        if drafts:
            with torch.inference_mode():
                table[list(drafts)] = torch.tensor(list(drafts.values()), dtype=table.dtype, device=table.device)
        return super().execute_model(scheduler_output)
