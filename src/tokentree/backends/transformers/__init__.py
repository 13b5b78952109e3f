"""PyTorch models through transformers."""

import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
import transformers

from ...errors import LoadError
from ...tokenizer.pretrained import read_tokenizer
from ...tokenizer.tokenizer import Tokenizer
from ..caches.checkpoints import Checkpoints
from ..caches.tree import TreeCache
from ..failures import load_error
from ..pretrained import has_adapter, load_tokenizer
from ..protocol import Backend
from ..registry import LoadSettings
from . import kernels
from .network import Network
from .probe import CacheProbe, has_other_layers
from .tree import TreeRuntime

_DTYPES = "float32", "bfloat16", "float16"


def load(source: str, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    where = _device(settings.device)
    precision = _dtype(settings.dtype, where)
    common = {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}
    quantisation = None
    try:
        config = transformers.AutoConfig.from_pretrained(source, **common)
        _refuse_encoders(config)
        quantisation = (getattr(config, "quantization_config", None) or {}).get("quant_method")
        tokenizer = load_tokenizer(source, **common)
        if not find_spec("peft") and has_adapter(source, settings.revision):  # transformers would not say so.
            warnings.warn(f"{source} has an adapter, which is left out; it needs: pip install peft", stacklevel=2)
        model, report = _read_weights(source, config, where, dtype=precision, **common)
    except LoadError:
        raise
    except Exception as error:  # Each file format and the hub have errors of their own.
        raise load_error(source, error, quantisation) from error
    if missing := sorted(report["missing_keys"]):
        raise LoadError(f"{source} lacks {len(missing)} weights, such as {missing[0]}; download it again")
    torch.set_num_threads(settings.threads)
    return wrap(model, tokenizer, settings.context, settings.cache_bytes, settings.threads, own=True)


def _read_weights(source: str, config: Any, where: Any, **arguments: Any) -> Any:
    """The model on its device, and transformers' report of what it read."""
    sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    plain = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not sees
    kind = transformers.AutoModelForCausalLM if plain else transformers.AutoModelForImageTextToText
    read = partial(kind.from_pretrained, source, output_loading_info=True, **arguments)
    if getattr(config, "quantization_config", None) and where.type != "cpu":  # Such weights cannot be moved later.
        return read(device_map=where)
    model, report = read()
    with suppress(torch.OutOfMemoryError):
        return model.to(where), report
    del model
    torch.cuda.empty_cache()
    warnings.warn(f"{source} does not fit on {where}, so some layers stay on the CPU", stacklevel=2)
    if find_spec("accelerate"):
        return read(device_map="auto")
    warnings.warn("all of them do, since sharing them out needs: pip install accelerate", stacklevel=2)
    return read()


def wrap(
    model: Any, tokenizer: Any, context: int | None, idle_bytes: int | None, threads: int | None, *, own: bool
) -> tuple[Backend, Tokenizer]:
    """Only a model that is our `own` may be changed to make it faster."""
    if not isinstance(model, transformers.PreTrainedModel) or model.get_output_embeddings() is None:
        raise LoadError("the model needs a language-model head; load it with AutoModelForCausalLM")
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise LoadError(f"the tokenizer must come from transformers, but is a {type(tokenizer).__name__}")
    _refuse_encoders(model.config)
    network = Network(model, context, threads)
    words = read_tokenizer(tokenizer, network.width, getattr(model, "generation_config", None), model.config)
    probe = CacheProbe(network)
    if probe.scores_trees():
        if own:
            kernels.speed_up(network, probe)
        return TreeCache(TreeRuntime(network, idle_bytes)), words
    backend = Checkpoints(probe.chain_runtime())
    recurrent = has_other_layers(network) or getattr(model, "_is_stateful", False)
    if not backend.branches or not recurrent:
        cost = "each branch takes a pass of its own" if backend.branches else "it runs without drafts"
        kind = network.config.model_type
        warnings.warn(
            f"{kind} cannot score a tree on transformers, so {cost}; a GGUF file may be faster", stacklevel=2
        )
    return backend, words


def _refuse_encoders(config: Any) -> None:
    masked = any(name.endswith("ForMaskedLM") for name in config.architectures or ())
    if masked or getattr(config, "is_encoder_decoder", False):
        raise LoadError(f"{config.model_type} has an encoder; tokentree runs decoder-only models")


def _device(name: str | None) -> Any:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind in present if present[kind]]
    try:
        device = torch.device(available[0] if name in (None, "auto") else name)
        torch.zeros(1, device=device).cpu()
    except Exception as error:
        raise LoadError(f"device {name!r} is not available; use one of {', '.join(available)}") from error
    return device


def _dtype(dtype: object, device: Any) -> Any:
    if dtype in (None, "auto"):
        if device.type == "cpu":  # Emulated bfloat16 is several times slower than float32.
            return torch.bfloat16 if kernels.native_bfloat16() else torch.float32
        old_gpu = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.float16 if old_gpu else torch.bfloat16
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise LoadError(f"unknown dtype {dtype!r}; use one of {', '.join(_DTYPES)} or int8")
    return getattr(torch, name)
