"""Loading a tokenizer through transformers, which needs no torch for that."""

from typing import Any


def load_tokenizer(source: Any, **arguments: Any) -> Any:
    """Where mistral-common is installed, transformers prefers it, but it shows neither its bytes nor a template."""
    import transformers

    return transformers.AutoTokenizer.from_pretrained(source, mistral_format=False, **arguments)
