"""Real architectures with a few random weights."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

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
EXTRA = {"mistral": {"sliding_window": None}, "mixtral": MOE, "qwen3_moe": MOE}


def tiny(kind, **settings):
    torch.manual_seed(0)
    sizes = {**SIZES, **EXTRA.get(kind, {}), **settings}
    if kind in ("gpt2", "gpt_bigcode", "gpt_neox", "bloom", "mamba"):
        del sizes["num_key_value_heads"], sizes["head_dim"]
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes), dtype=torch.float32).eval()


def plain_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([tokens]), use_cache=False).logits[0, -1].numpy()
