"""A checkpoint's files and tensors: the same ones that transformers would load."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from transformers.utils import cached_file

from ...errors import LoadError
from ..pretrained import has_adapter
from .architecture import EMBEDDING, HEAD, Architecture, UnsupportedError
from .quantisation import Floats


def weight_files(source: str, config: Any, revision: str | None) -> list[Path]:
    """Fetch them, if `source` is on the hub."""
    if has_adapter(source, revision):
        raise UnsupportedError("this model has an adapter")
    if getattr(config, "transformers_weights", None):
        raise UnsupportedError("this model names a file of weights of its own")
    fetch = partial(cached_file, source, revision=revision)
    if whole := fetch("model.safetensors", _raise_exceptions_for_missing_entries=False):
        return [Path(whole)]
    if not (index := fetch("model.safetensors.index.json", _raise_exceptions_for_missing_entries=False)):
        raise UnsupportedError("this model's weights are not there as safetensors")
    try:
        names = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"{index} is damaged; download it again") from error
    return [Path(fetch(name)) for name in names]


class Tensors:
    """The tensors that the architecture has, each read when it is asked for, as a new float32 array."""

    def __init__(self, files: list[Path], architecture: Architecture) -> None:
        stored: dict[str, tuple[Path, str, tuple[int, ...]]] = {}
        for file in files:
            with safe_open(file, "numpy") as opened:
                for name in opened.keys():  # noqa: SIM118
                    # A model that was saved without its head has no prefix.
                    full = name if name.startswith(("model.", "lm_head.")) else f"model.{name}"
                    stored[full] = file, name, tuple(opened.get_slice(name).get_shape())
        # Tying only fills in the one that is missing. Where both are stored, each keeps its own values.
        if architecture.tied and (either := stored.get(EMBEDDING) or stored.get(HEAD)):
            stored = {EMBEDDING: either, HEAD: either} | stored
        for name, shape in architecture.tensors.items():
            if name not in stored:
                raise LoadError(f"{files[0].parent} lacks the weight {name!r}; download it again")
            file, _, found = stored[name]
            if found != shape:
                raise LoadError(f"{name} in {file} has the shape {found}, but config.json says {shape}")
        self._places = {name: stored[name][:2] for name in architecture.tensors}

    def __getitem__(self, name: str) -> Floats:
        file, stored_name = self._places[name]
        with safe_open(file, "numpy") as opened:
            tensor: Floats = opened.get_tensor(stored_name).astype(np.float32)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._places
