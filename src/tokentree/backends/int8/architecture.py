"""The family of decoders that the int8 path runs: RMS norm, rotary grouped-query attention and a SwiGLU block."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

FAMILY = "granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3", "smollm3"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class UnsupportedError(Exception):
    """The int8 path cannot run this model, or cannot run here."""


@dataclass(frozen=True)
class Architecture:
    width: int
    layers: int
    heads: int
    key_heads: int
    head_size: int
    epsilon: float
    rotary: tuple[bool, ...]
    """Whether each layer encodes positions."""
    frequencies: NDArray[np.float32] = field(repr=False)  # The converted files do not depend on them.
    attention_scale: float
    embedding_scale: float
    residual_scale: float
    logit_scale: float
    context: int
    tied: bool
    """Whether the head and the embedding can stand for each other."""
    tensors: dict[str, tuple[int, ...]]
    """The shape of each, by transformers' name. Any others in a checkpoint are not used."""

    @classmethod
    def of(cls, config: Any) -> "Architecture":
        """From transformers' configuration."""
        _check(config)
        head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        layers = config.num_hidden_layers
        has_positions = _setting(config, "position_embedding_type", "rope") == "rope"
        # Despite its name, SmolLM3's list has a 1 for each layer that does rotate.
        rotary = _setting(config, "no_rope_layers", None) or [has_positions] * layers
        return cls(
            width=config.vocab_size,
            layers=layers,
            heads=config.num_attention_heads,
            key_heads=config.num_key_value_heads,
            head_size=head_size,
            epsilon=config.rms_norm_eps,
            rotary=tuple(map(bool, rotary[:layers])),
            frequencies=_frequencies(config.rope_parameters, head_size),
            attention_scale=_setting(config, "attention_multiplier", head_size**-0.5),
            embedding_scale=_setting(config, "embedding_multiplier", 1.0),
            residual_scale=_setting(config, "residual_multiplier", 1.0),
            logit_scale=1 / _setting(config, "logits_scaling", 1.0),
            context=config.max_position_embeddings,
            tied=config.tie_word_embeddings,
            tensors=_tensors(config, head_size),
        )


def _setting(config: Any, name: str, default: Any) -> Any:
    """A config.json may have settings left over from another architecture, which this one ignores."""
    return getattr(config, name) if hasattr(type(config), name) else default


def _tensors(config: Any, head_size: int) -> dict[str, tuple[int, ...]]:
    kind, hidden = config.model_type, config.hidden_size
    queries, keys = config.num_attention_heads * head_size, config.num_key_value_heads * head_size
    layer: dict[str, tuple[int, ...]] = {
        f"{name}_layernorm.weight": (hidden,) for name in ("input", "post_attention")
    }

    def linear(name: str, inputs: int, outputs: int, bias: bool = False) -> None:
        layer[f"{name}.weight"] = outputs, inputs
        if bias:
            layer[f"{name}.bias"] = (outputs,)

    attention_bias, mlp_bias = _setting(config, "attention_bias", False), _setting(config, "mlp_bias", False)
    for name, outputs in ("q", queries), ("k", keys), ("v", keys):
        linear(f"self_attn.{name}_proj", hidden, outputs, attention_bias or kind == "qwen2")
    linear("self_attn.o_proj", queries, hidden, attention_bias)
    if kind == "qwen3":
        layer |= {f"self_attn.{name}_norm.weight": (head_size,) for name in "qk"}
    if kind == "granitemoehybrid":
        linear("shared_mlp.input_linear", hidden, 2 * config.shared_intermediate_size)
        linear("shared_mlp.output_linear", config.shared_intermediate_size, hidden)
    else:
        linear("mlp.gate_proj", hidden, config.intermediate_size, mlp_bias)
        linear("mlp.up_proj", hidden, config.intermediate_size, mlp_bias)
        linear("mlp.down_proj", config.intermediate_size, hidden, mlp_bias)
    return {
        **dict.fromkeys((EMBEDDING, HEAD), (config.vocab_size, hidden)),
        "model.norm.weight": (hidden,),
        **{f"model.layers.{at}.{name}": layer[name] for at in range(config.num_hidden_layers) for name in layer},
    }


def _check(config: Any) -> None:
    if config.model_type not in FAMILY:
        raise UnsupportedError(f"it runs {', '.join(FAMILY)}, and this is {config.model_type}")
    kinds = set(getattr(config, "layer_types", None) or ())
    features = {
        "experts": getattr(config, "num_local_experts", 0),
        "recurrent or windowed layers": kinds - {"attention", "full_attention"},
        "a sliding window": not _setting(config, "layer_types", None) and getattr(config, "sliding_window", None),
        "weights that are quantised already": getattr(config, "quantization_config", None),
        "code of its own": getattr(config, "auto_map", None),
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
    }
    if present := [name for name, value in features.items() if value]:
        raise UnsupportedError(f"this model has {present[0]}")


def _frequencies(rope: dict[str, Any], head_size: int) -> NDArray[np.float32]:
    """The angle by which each pair of a head's channels turns from one position to the next."""
    kind = rope.get("rope_type", "default")
    if kind not in ("default", "linear", "llama3") or rope.get("partial_rotary_factor", 1) != 1:
        raise UnsupportedError(f"this model has {kind} or partial position encoding")
    frequencies = float(rope["rope_theta"]) ** (-np.arange(0, head_size, 2) / head_size)
    if kind == "linear":
        frequencies /= rope["factor"]
    elif kind == "llama3":  # Slow channels are stretched, fast ones are not, and those between are blended.
        turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = np.clip((turns - low) / (high - low), 0, 1)
        frequencies *= kept + (1 - kept) / rope["factor"]
    result: NDArray[np.float32] = frequencies.astype(np.float32)
    return result
