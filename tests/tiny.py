"""Real architectures with a few random weights. Their windows are short, so that tests go past them."""

import copy
import zlib
from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from tools import assets

SIZES = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "pad_token_id": None,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
MOE = {"num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
WINDOW = {"sliding_window": 6}
MIXED = {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
EXTRA = {
    **dict.fromkeys(["mistral", "phi3", "starcoder2"], WINDOW),
    **dict.fromkeys(["cohere2", "gemma2", "gemma3_text", "olmo3"], MIXED),
    "qwen2": {**MIXED, "use_sliding_window": True},
    "gpt_oss": MIXED | MOE,
    "mixtral": MOE,
    "qwen3_moe": MOE | {"norm_topk_prob": True},
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "gemma4_text": MIXED
    | {"vocab_size_per_layer_input": 300, "hidden_size_per_layer_input": 8, "global_head_dim": 16},
    "glm4_moe": MOE | {"n_routed_experts": 4},
    "granitemoehybrid": {
        "layer_types": ["attention"] * 2,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "mamba_n_heads": 4,
        "shared_intermediate_size": 64,
        "position_embedding_type": "rope",
    },
    "opt": {"ffn_dim": 32},
    "qwen3_5_moe_text": LINEAR | MOE | {"shared_expert_intermediate_size": 32},
    "qwen3_5_text": LINEAR,
    "qwen3_next": LINEAR | MOE | {"shared_expert_intermediate_size": 32},
}
SEEING = {"gemma3": "gemma3_text", "llava": "llama", "mistral3": "ministral3"}
EYE = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 16,
}


def tiny(kind, **settings):
    torch.manual_seed(0)
    text = SEEING.get(kind, kind)
    sizes = copy.deepcopy({**SIZES, **EXTRA.get(text, {}), **settings})
    if kind in ("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "mamba", "falcon_mamba", "opt"):
        del sizes["num_key_value_heads"], sizes["head_dim"]
    if kind in SEEING:
        config = AutoConfig.for_model(
            kind, text_config={"model_type": text, **sizes}, vision_config=dict(EYE), image_token_index=299
        )
        return AutoModelForImageTextToText.from_config(config, dtype=torch.float32).eval()
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes), dtype=torch.float32).eval()


# llama.cpp reads which layers are which from these.
PATTERNS = {
    "gemma3_text": {
        "num_hidden_layers": 6,
        "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
        "query_pre_attn_scalar": 32,
    },
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "mamba_d_head": 32,
        "mamba_d_state": 16,
        "position_embedding_type": "nope",
    },
    "qwen3_5_text": {
        "full_attention_interval": 2,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    },
}


@cache
def tiny_gguf(kind, precision="f32"):
    """A tiny model with SmolLM2's vocabulary, and the same weights as a GGUF file."""
    words = AutoTokenizer.from_pretrained(assets.SMALL)
    model = tiny(
        kind,
        vocab_size=len(words),
        hidden_size=64,
        head_dim=16 if kind in ("lfm2", "granitemoehybrid") else 32,
        initializer_range=0.08,
        max_position_embeddings=2048,
        **PATTERNS.get(kind, {}),
    )
    digest = zlib.crc32(
        model.config.to_json_string().encode() + model.get_input_embeddings().weight[:8].detach().numpy().tobytes()
    )

    def make(folder):
        model.save_pretrained(folder)
        words.save_pretrained(folder)
        assets.respell_layers(folder)
        return assets.convert(folder, folder / "tiny.gguf", precision, *["--no-mtp"] * (kind == "qwen3_5_text"))

    return model, assets.made(assets.CACHE / f"tiny-{kind}-{digest:08x}-{precision}.gguf", make)


def plain_logits(model, tokens):
    with torch.no_grad():
        return model(input_ids=torch.tensor([tokens]), use_cache=False, logits_to_keep=1).logits[0, -1].numpy()
