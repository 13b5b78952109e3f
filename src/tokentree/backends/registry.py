"""The back ends that `load` can use, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..errors import LoadError
from ..tokenizer.tokenizer import Tokenizer
from .protocol import Backend

_ENTRY_POINTS = "tokentree.backends"


@dataclass(frozen=True)
class LoadSettings:
    """The arguments of `load`, checked."""

    threads: int
    context: int | None = None
    device: str | None = None
    dtype: object = None
    revision: str | None = None
    trust_remote_code: bool = False
    cache_bytes: int | None = None
    """For earlier prompts. None leaves it to the back end."""
    on_disk: tuple[Path, int] | None = None
    """A folder for long prompts, and its most bytes."""


Loader = Callable[[str, LoadSettings], tuple[Backend, Tokenizer]]
_registered: dict[str, tuple[Loader, Callable[[str], bool] | None]] = {}


def register_backend(name: str, loader: Loader, *, claims: Callable[[str], bool] | None = None) -> None:
    """Make `load(model, backend=name)` call `loader(model, settings)`.

    Without `backend`, `load` takes the last one registered whose `claims(model)` is true.
    """
    _registered.pop(name, None)
    _registered[name] = loader, claims


def find_loader(model: str, name: str | None) -> Loader:
    if name is None:
        return next(loader for loader, claims in reversed(_registered.values()) if claims and claims(model))
    if name in _registered:
        return _registered[name][0]
    from importlib.metadata import entry_points

    installed = entry_points(group=_ENTRY_POINTS)
    if name not in installed.names:
        raise LoadError(f"unknown backend {name!r}; use one of {', '.join([*_registered, *installed.names])}")
    loader: Loader = installed[name].load()
    return loader
