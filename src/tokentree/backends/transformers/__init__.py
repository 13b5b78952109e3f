"""PyTorch models through transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers

from ...errors import LoadError
from ...text.pretrained import read_tokenizer
from ...text.tokenizer import Tokenizer
from ..caches.checkpoints import Checkpoints
from ..caches.tree import TreeCache
from ..protocol import Backend
from ..registry import LoadSettings
from . import kernels
from .chain import ChainRuntime
from .network import Network
from .tree import TreeRuntime, scores_trees

_DTYPES = "float32", "bfloat16", "float16"


def load(source: str, settings: LoadSettings) -> tuple[Backend, Tokenizer]:
    where = _device(settings.device)
    precision = _dtype(settings.dtype, where)
    common = {"revision": settings.revision, "trust_remote_code": settings.trust_remote_code}
    try:
        config = transformers.AutoConfig.from_pretrained(source, **common)
        _refuse_encoders(config)
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **common)
        sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        plain = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING or not sees
        kind = transformers.AutoModelForCausalLM if plain else transformers.AutoModelForImageTextToText
        model, report = kind.from_pretrained(source, dtype=precision, output_loading_info=True, **common)
        model = model.to(where)
    except LoadError:
        raise
    except Exception as error:  # Each file format and the hub have errors of their own.
        raise LoadError(_explain(source, error)) from error
    if missing := sorted(report["missing_keys"]):
        raise LoadError(f"{source} lacks {len(missing)} weights, such as {missing[0]}; download it again")
    if scores_trees(model):
        torch.set_num_threads(settings.threads)
        kernels.speed_up(model)
    return wrap(
        model, tokenizer, context=settings.context, threads=settings.threads, idle_bytes=settings.cache_bytes
    )


def wrap(
    model: Any, tokenizer: Any, *, context: int | None, threads: int | None, idle_bytes: int
) -> tuple[Backend, Tokenizer]:
    if not isinstance(model, transformers.PreTrainedModel) or model.get_output_embeddings() is None:
        raise LoadError("the model needs a language-model head; load it with AutoModelForCausalLM")
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise LoadError(f"the tokenizer must come from transformers, but is a {type(tokenizer).__name__}")
    _refuse_encoders(model.config)
    network = Network(model, context, threads)
    words = read_tokenizer(tokenizer, network.width, getattr(model, "generation_config", None), model.config)
    if scores_trees(model):
        return TreeCache(TreeRuntime(network, idle_bytes)), words
    return Checkpoints(ChainRuntime(network)), words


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
        raise LoadError(f"unknown dtype {dtype!r}; use one of {', '.join(_DTYPES)}")
    return getattr(torch, name)


def _explain(source: str, error: Exception) -> str:
    if "trust_remote_code" in str(error):
        return f"{source} runs its own code; if you trust it, pass trust_remote_code=True (--trust-remote-code)"
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    cure = "check that its files are whole" if Path(source).exists() else "check the name and your connection"
    return f"cannot load {source}: {cause} ({cure})"
