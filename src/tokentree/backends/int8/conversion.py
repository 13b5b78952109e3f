"""Converts a checkpoint once, and keeps the result in the user's cache."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from ...errors import LoadError
from .architecture import Architecture, UnsupportedError
from .quantisation import Floats

VERSION = 1
"""Of the converted files. It is part of their folder's name, so a release converts again rather than misread."""
EMBEDDINGS = "embeddings.npy"


def converted(checkpoint: Path, architecture: Architecture) -> Path:
    """The folder with the graph, its weights and the embeddings."""
    files = _weight_files(checkpoint)
    identity = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    digest = hashlib.sha256(repr((identity, (checkpoint / "config.json").read_bytes())).encode()).hexdigest()
    folder = _cache() / f"v{VERSION}-{digest[:24]}"
    if folder.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
            draft = Path(scratch, "model")
            draft.mkdir()
            _convert(_Tensors(files), architecture, draft)
            draft.rename(folder)
    except SafetensorError as error:
        raise LoadError(f"cannot read {checkpoint}: {error} (check that its files are whole)") from error
    except KeyError as error:
        raise LoadError(f"{checkpoint} lacks the weight {error}; download it again") from None
    except OSError as error:
        if not folder.exists():  # Otherwise another process has just made it.
            raise LoadError(
                f"cannot convert into {folder.parent}: {error}; TOKENTREE_CACHE names another"
            ) from error
    return folder


def _cache() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("TOKENTREE_CACHE") or home / "tokentree") / "int8"


def _weight_files(checkpoint: Path) -> list[Path]:
    index = checkpoint / "model.safetensors.index.json"
    try:
        names = (
            set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise LoadError(f"{index} is damaged; download it again") from error
    files = [checkpoint / name for name in sorted(names)]
    if not all(file.exists() for file in files):
        raise UnsupportedError("this model's weights are not all there as safetensors")
    return files


def _convert(tensors: "_Tensors", architecture: Architecture, folder: Path) -> None:
    from .graph import write_graph  # Importing onnx also teaches numpy the bfloat16 of most checkpoints.

    np.save(folder / EMBEDDINGS, tensors["model.embed_tokens.weight"].astype(np.float16))
    write_graph(folder, architecture, tensors)


class _Tensors(Mapping[str, Floats]):
    """A checkpoint's tensors, each read when it is asked for, as a new float32 array."""

    def __init__(self, files: list[Path]) -> None:
        self._files: dict[str, Path] = {}
        for file in files:
            with safe_open(file, "numpy") as opened:
                self._files |= dict.fromkeys(opened.keys(), file)

    def __getitem__(self, name: str) -> Floats:
        with safe_open(self._files[name], "numpy") as opened:
            tensor: Floats = opened.get_tensor(name).astype(np.float32)
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
