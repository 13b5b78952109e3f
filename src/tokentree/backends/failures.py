"""The real cause of a failed load, from the errors of the hub, transformers and torch."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from ..errors import LoadError

# The packages that transformers needs for each way in which a checkpoint can be quantised.
_QUANTISERS = {
    "awq": ("gptqmodel", "accelerate"),
    "gptq": ("gptqmodel", "optimum", "accelerate"),
    "bitsandbytes": ("bitsandbytes", "accelerate"),
    "compressed-tensors": ("compressed_tensors",),
    "fp8": ("accelerate",),
    "mxfp4": ("accelerate",),
}


def load_error(source: str, error: BaseException, quantisation: str | None = None) -> LoadError:
    """`quantisation` is the method that the checkpoint's configuration names, if any."""
    cause = (str(error).strip() or type(error).__name__).splitlines()[0]
    said = " ".join(f"{type(link).__name__} {link}" for link in _chain(error))
    missing = [name.replace("_", "-") for name in _QUANTISERS.get(quantisation or "", ()) if not find_spec(name)]
    if "trust_remote_code" in said:
        return LoadError(
            f"{source} runs its own code; if you trust it, pass trust_remote_code=True (--trust-remote-code)"
        )
    if re.search(r"GatedRepoError|gated repo", said):
        cure = f"it is gated: ask for access at huggingface.co/{source}, then run `hf auth login`"
    elif re.search(r"(?i)MemoryError|out of memory|can't allocate memory", said):
        cure = "there is too little memory; use a smaller model, a GGUF file, or dtype='int8' on the CPU"
    elif missing:
        cure = f"its weights are quantised by {quantisation}, which needs: pip install {' '.join(missing)}"
    elif isinstance(error, ImportError):
        cure = "install the package that it needs"
    elif quantisation:
        cure = f"its weights are quantised by {quantisation}, which may need a GPU; a GGUF file does not"
    elif Path(source).exists():
        cure = "check that its files are whole"
    else:
        cure = "check the name and your connection"
    return LoadError(f"cannot load {source}: {cause} ({cure})")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def check_context(context: int | None, trained: int) -> None:
    """`trained` is 0 for a model that states no limit."""
    if context and 0 < trained < context:
        raise LoadError(f"context={context} is more than the {trained} tokens that this model was trained for")
