"""What transformers reads from a model's folder or repository without needing torch."""

from typing import Any


def load_tokenizer(source: Any, **arguments: Any) -> Any:
    """Where mistral-common is installed, transformers prefers it, but it shows neither its bytes nor a template."""
    import transformers

    return transformers.AutoTokenizer.from_pretrained(source, mistral_format=False, **arguments)


def has_adapter(source: str, revision: str | None) -> bool:
    """Whether a PEFT adapter lies beside the weights."""
    from transformers.utils import find_adapter_config_file

    return find_adapter_config_file(source, revision=revision) is not None
