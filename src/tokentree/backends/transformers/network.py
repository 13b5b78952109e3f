"""One way to call any causal model of transformers."""

import inspect
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..failures import check_context
from ..protocol import Logits, Slot, logit_rows
from ..rows import Rows
from .device_rows import device_rows

_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_DEVICE_ROWS = 256
_UNLIMITED_CONTEXT = 1 << 17  # For architectures that state no limit.


class Network:
    def __init__(self, model: Any, context: int | None, threads: int | None) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        self.device = model.device
        self.dtype = model.dtype
        self.width: int = self.config.vocab_size
        self.accelerated: bool = self.device.type != "cpu"
        self.rows = _DEVICE_ROWS if self.accelerated else logit_rows(self.width)
        """The most rows of logits in one pass."""
        limit = getattr(self.config, "max_position_embeddings", None) or getattr(self.config, "max_seq_len", 0)
        check_context(context, limit)
        self.context: int = context or (limit if limit > 0 else _UNLIMITED_CONTEXT)
        self._threads = threads
        self.parameters = inspect.signature(model.forward).parameters
        names = "cache", "past_key_values", "cache_params", "state"
        self.cache_name = next((name for name in names if name in self.parameters), None)

    def tensor(self, values: Any) -> Any:
        return torch.as_tensor(values, device=self.device)

    def __call__(self, tokens: list[int], slots: Sequence[Slot], cache: Any, **inputs: Any) -> tuple[Rows, Any]:
        """Run `tokens`, which end with `slots`. Returns the wanted logits and the model's cache."""
        rows = [at for at, slot in enumerate(slots, len(tokens) - len(slots)) if slot.wanted]
        selects = "logits_to_keep" in self.parameters
        if selects:
            inputs["logits_to_keep"] = self.tensor(rows or [len(tokens) - 1])
        if self.cache_name:
            inputs.update({self.cache_name: cache, "use_cache": True})
        output = self._run(tokens, inputs)
        logits = output.logits[0, : len(rows)] if selects else output.logits[0, rows]
        cache = getattr(output, self.cache_name or "", None)
        return (device_rows(logits) if self.accelerated else logits.float().numpy()), cache

    def plain(self, tokens: list[int]) -> Logits:
        """The logits after `tokens`, with the model's own mask and positions, and no cache."""
        with torch.inference_mode():
            logits: Logits = self._run(tokens, {"use_cache": False}).logits[0, -1].float().cpu().numpy()
        return logits

    def _run(self, tokens: list[int], inputs: dict[str, Any]) -> Any:
        if self._threads and torch.get_num_threads() != self._threads:  # The setting is per calling thread.
            torch.set_num_threads(self._threads)
        training = [module for module in self.model.modules() if module.training] if self.model.training else []
        try:
            for module in training:
                module.training = False
            # cuDNN's attention makes a new plan for each length, which takes longer than the pass.
            with sdpa_kernel(_ATTENTION_KERNELS) if self.device.type == "cuda" else nullcontext():
                return self.model(input_ids=self.tensor([tokens]), return_dict=True, **inputs)
        finally:
            for module in training:
                module.training = True

    def close(self) -> None:
        self.model = None
