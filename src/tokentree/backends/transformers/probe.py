"""Finds out how a model can be run, by comparing a few short passes of ours with a plain one of its own."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
import torch

from ..caches.checkpoints import Checkpoints
from ..caches.tree import TreeCache
from ..protocol import Backend, Path
from ..rows import in_memory
from .chain import ChainRuntime
from .network import Network
from .tree import TreeRuntime

_LENGTH = 7
_FIXED_ROPES = {"default", "linear", "llama3", "yarn", "proportional"}
_MASKED_LAYERS = {"attention", "full_attention", "sliding_attention"}
# These change attention only in texts longer than the probe's, and in ways that our mask does not follow.
_LONG_RANGE_SETTINGS = (
    "attention_chunk_size",
    "attention_window_size",
    "attn_temperature_tuning",
    "index_topk",
    "keep_window_size",
    "window_size",
)


def has_other_layers(network: Network) -> bool:
    """Whether some layers keep a state, or attend in a way of their own."""
    return not set(getattr(network.config, "layer_types", None) or ()) <= _MASKED_LAYERS


class CacheProbe:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._tokens = [network.width // 5 + 3 * at for at in range(_LENGTH)]
        self._plain = cache(partial(network.plain, self._tokens))

    def scores_trees(self) -> bool:
        """Whether branches can share a pass under our own mask and positions."""
        config = self._network.config
        if has_other_layers(self._network) or any(getattr(config, name, None) for name in _LONG_RANGE_SETTINGS):
            return False
        if not self._has_fixed_positions() or config._attn_implementation not in ("sdpa", "eager", "tokentree"):
            return False
        first, *rest = self._tokens
        trunk = Path().extend([first, rest[0]])
        decoy = trunk.extend(token + 1 for token in rest)  # Its cells come between those of the real path.
        middle = trunk.extend(rest[1:-1])
        passes = [[decoy, middle], [Path(decoy, first), Path(middle, rest[-1])]]
        return self._agrees(lambda: TreeCache(TreeRuntime(self._network, 1 << 20)), passes)

    def chain_runtime(self) -> ChainRuntime:
        """The most capable way to run it on its own cache."""
        network = self._network
        trunk = Path().extend(self._tokens[:-3])
        decoy, whole = Path(trunk, self._tokens[0]), trunk.extend(self._tokens[-3:])
        # Both orders, since a faulty copy shows only in the branch that runs second.
        checks = [[[trunk], [decoy, whole]], [[trunk], [whole, decoy], [whole]]]
        for resumes in (True, False) if self._has_fixed_positions() else ():
            make = partial(_checkpoints, network, resumes)
            if all(self._agrees(make, passes) for passes in checks):
                return ChainRuntime(network, copies=True, resumes=resumes)
        return ChainRuntime(network)

    def _has_fixed_positions(self) -> bool:
        """Some kinds of RoPE depend on the largest position in a pass."""
        rope = getattr(self._network.config, "rope_parameters", None) or {}
        ropes = [one for one in rope.values() if isinstance(one, dict)] or [rope]
        return all(one.get("rope_type", "default") in _FIXED_ROPES for one in ropes)

    def _agrees(self, make: Callable[[], Backend], passes: Sequence[Sequence[Path]]) -> bool:
        """Whether every row for the probe's own tokens is the plain one."""
        rows = []
        try:
            plain, backend = self._plain(), make()
            for paths in passes:
                found = zip(paths, backend.evaluate(paths).logits, strict=True)
                rows += [in_memory(row) for path, row in found if path.tokens() == self._tokens]
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except Exception:  # A model that cannot be run this way may fail in any way.
            return False
        # Rounding gives a small part of this, and a token seen from the wrong branch or position far more.
        tolerance = 1e-3 if self._network.dtype == torch.float32 else 0.1
        usual = np.abs(plain) < 1e4  # Some models put unused tokens at minus infinity.
        return all(np.std(row[usual] - plain[usual]) <= tolerance * np.std(plain[usual]) for row in rows)


def _checkpoints(network: Network, resumes: bool) -> Backend:
    return Checkpoints(ChainRuntime(network, copies=True, resumes=resumes, restarts=False))
