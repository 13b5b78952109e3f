"""Faster arrangements of PyTorch's own kernels, for models that tokentree loaded and so may change."""

import ctypes
import mmap
import sys
from collections import Counter
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

from .network import Network
from .probe import CacheProbe

_LINEAR = torch.nn.Linear, Conv1D
_MADV_PAGEOUT = 21


def native_bfloat16() -> bool:
    found: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))


def speed_up(network: Network, probe: CacheProbe) -> None:
    """For a model that the probe has found to score trees."""
    model = network.model
    if network.config._attn_implementation == "sdpa":
        transformers.AttentionInterface.register("tokentree", _attend)
        transformers.AttentionMaskInterface.register("tokentree", transformers.AttentionMaskInterface()["sdpa"])
        network.config._attn_implementation = "tokentree"
        if not probe.scores_trees():
            network.config._attn_implementation = "sdpa"
    if model.device.type == "cpu" and _can_prepack(model.dtype):
        _prepack(model, _linear_layers_called(network))


def _linear_layers_called(network: Network) -> set[int]:
    """The ids of the layers that a pass calls. The model reads the weights of the others itself, if at all."""
    called: set[int] = set()
    layers = [module for module in network.model.modules() if type(module) in _LINEAR]
    hooks = [layer.register_forward_pre_hook(lambda module, _: called.add(id(module))) for layer in layers]
    try:
        network.plain([network.width // 5])
    finally:
        for hook in hooks:
            hook.remove()
    return called


def _prepack(model: Any, layers: set[int]) -> None:
    uses = Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    for parent in [module for module in model.modules() if type(module) not in _LINEAR]:
        for name in [name for name, child in parent.named_children() if type(child) in _LINEAR]:
            child = getattr(parent, name)
            if id(child) in layers and child.weight.dtype == model.dtype:
                weight = child.weight.t() if type(child) is Conv1D else child.weight
                setattr(parent, name, _PackedLinear(weight, child.bias))
                _release_pages(child.weight, still_used=uses[child.weight.data_ptr()] > 1)


def _release_pages(weight: Any, *, still_used: bool) -> None:
    """Return an unpacked weight's memory. Freeing it does not, while its file stays mapped for other weights.

    A tied embedding is only paged out, which loses nothing: the rows in use are read back.
    """
    start = -(-weight.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
    size = (weight.data_ptr() + weight.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and size > 0 and weight.is_contiguous():
        advice = _MADV_PAGEOUT if still_used else mmap.MADV_DONTNEED
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), advice)


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, scaling: float | None = None, **more: Any
) -> tuple[Any, None]:
    """Grouped-query attention that stacks each group's queries, instead of copying its keys and values."""
    if attention_mask is None or attention_mask.shape[1] != 1:  # The mask is the model's own, not a tree's.
        sdpa = transformers.AttentionInterface()["sdpa"]
        return sdpa(module, query, key, value, attention_mask, scaling=scaling, **more)[0], None
    _batch, heads, length, depth = query.shape
    groups = heads // key.shape[1]
    if groups > 1 and length > 1:
        attention_mask = attention_mask.repeat(1, 1, groups, 1)
    stacked = query.reshape(1, key.shape[1], groups * length, depth)
    output = torch.nn.functional.scaled_dot_product_attention(stacked, key, value, attention_mask, scale=scaling)
    return output.reshape(1, heads, length, -1).transpose(1, 2).contiguous(), None


class _PackedLinear(torch.nn.Module):
    """A linear layer whose weights are laid out for oneDNN once, rather than in every call."""

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), None)
        self.bias = None if bias is None else bias.detach().clone()
        self._apply_weight = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: Any) -> Any:
        return self._apply_weight(inputs, self.weight, self.bias, "none", [], "")


def _can_prepack(dtype: Any) -> bool:
    """The operators are private and depend on the build and the processor, so try them."""
    weight = torch.linspace(-1, 1, 64 * 32).reshape(64, 32).to(dtype)
    try:
        packed = _PackedLinear(weight, None)(weight[None, :3])
    except (AttributeError, RuntimeError):
        return False
    return bool(torch.allclose(packed[0].float(), weight[:3].float() @ weight.float().t(), rtol=0.02, atol=0.02))
