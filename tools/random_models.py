"""Real models' shapes with random weights, as Q4_K_M files. They take as long for a pass as the real ones.

All have SmolLM2's tokenizer, filled up with unused tokens to the real vocabulary's size.
"""

from functools import partial
from pathlib import Path
from typing import Any

from . import assets


def _layers(count: int, attending: set[int], attention: str, other: str) -> dict[str, Any]:
    kinds = [attention if layer in attending else other for layer in range(count)]
    return {"num_hidden_layers": count, "layer_types": kinds}


SHAPES: dict[str, dict[str, Any]] = {
    "Qwen3.5-0.8B": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248320,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        **_layers(24, set(range(3, 24, 4)), "full_attention", "linear_attention"),
        "full_attention_interval": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [11, 11, 10],
            "mrope_interleaved": True,
        },
    },
    "LFM2-350M": {
        "model_type": "lfm2",
        "vocab_size": 65536,
        "hidden_size": 1024,
        "intermediate_size": 4608,
        "block_auto_adjust_ff_dim": False,
        **_layers(16, {2, 5, 8, 10, 12, 14}, "full_attention", "conv"),
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
    },
    "granite-4.0-h-350m": {
        "model_type": "granitemoehybrid",
        "vocab_size": 100352,
        "hidden_size": 768,
        "intermediate_size": 2048,
        "shared_intermediate_size": 2048,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        **_layers(32, {10, 13, 17, 27}, "attention", "mamba"),
        "num_attention_heads": 12,
        "num_key_value_heads": 4,
        "position_embedding_type": "nope",
        "mamba_n_heads": 48,
        "mamba_d_head": 32,
        "mamba_d_state": 128,
    },
    "granite-3.1-1b-a400m": {
        "model_type": "granitemoe",
        "vocab_size": 49155,
        "hidden_size": 1024,
        "intermediate_size": 512,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_local_experts": 32,
        "num_experts_per_tok": 8,
        # With these, the token decides which experts it goes to. Without, all tokens would come to look alike.
        "embedding_multiplier": 12.0,
        "residual_multiplier": 0.22,
        "attention_multiplier": 0.015625,
        "logits_scaling": 6.0,
    },
}
_COMMON = {"tie_word_embeddings": True, "max_position_embeddings": 32768, "bos_token_id": 1, "eos_token_id": 2}


def random_gguf(name: str) -> Path:
    """Making one takes a minute or two."""
    return assets.made(assets.CACHE / f"random-{name}-q4_k_m.gguf", partial(_make, name))


def _make(name: str, folder: Path) -> Path:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    config = AutoConfig.for_model(**SHAPES[name], **_COMMON)
    AutoModelForCausalLM.from_config(config, dtype=torch.float32).half().save_pretrained(folder)
    assets.respell_layers(folder)
    AutoTokenizer.from_pretrained(assets.SMALL).save_pretrained(folder)
    flags = ["--no-mtp"] if config.model_type == "qwen3_5_text" else []
    whole = assets.convert(folder, folder / "f16.gguf", "f16", *flags)
    return assets.quantize(whole, folder / "q4_k_m.gguf", "q4_k_m")
