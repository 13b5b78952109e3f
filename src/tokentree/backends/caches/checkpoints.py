"""The back end for recurrent state, which can be copied at its end but never cut."""

import time
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import cast

from cachetools import LRUCache

from ..protocol import Evaluation, Path, Runtime, Slot, spare_of
from ..rows import Row
from .shelf import Portable
from .store import LEAST_TOKENS, State, Store

_Keys = Set[bytes]
_LONG = 32  # Fewer tokens than this are cheaper to read again than to keep.
_NEAR_END = 12  # Healing, typing and a template's next turn change up to this many of a prompt's last tokens.
_REPLAY = 12  # Past this, tokens that are settled get a pass and a checkpoint of their own.
_REMEMBERED = 1 << 15  # Tokens of earlier prompts, to find where a new one parts from them.


@dataclass(slots=True, eq=False)
class _Checkpoint:
    sequence: int
    cells: list[int]
    """One number for each token. States that were copied from each other share them."""
    used: int
    path: Path
    """The very object that it was computed for, so that its request can be told from a later one."""
    kept: bool = False
    in_prompt: bool = False
    """Whether that request has more of its prompt to read."""
    is_stretch: bool = False
    """Whether it is only one of the many stops in reading a long prompt."""

    @property
    def lasts(self) -> bool:
        return self.kept and not self.is_stretch


def _key(path: Path) -> bytes:
    """A digest of the path's tokens."""
    below = []
    while path.length and path.memo is None:
        below.append(path)
        path = path.parent
    key: bytes = path.memo if path.length else str(path.token).encode()
    for step in reversed(below):
        key = step.memo = blake2b(key + step.token.to_bytes(4), digest_size=16).digest()
    return key


class Checkpoints:
    """Implements `Backend` by running each branch as a chain, from the nearest state that it has saved.

    Kept states that must leave the runtime go to a shelf of `shelf_bytes`. The runtime must then be `Portable`.
    """

    trees = partial = False

    def __init__(self, runtime: Runtime, shelf_bytes: int = 0, store: Store | None = None) -> None:
        self._store = store
        self.runtime = runtime
        self._portable = cast(Portable, runtime)
        self._shelf_bytes = shelf_bytes
        self.context = runtime.context
        self.batch = runtime.batch
        self.branches = runtime.sequences > 1
        self.max_batch_size = max(1, (runtime.sequences - 2) // 2)
        self._clock = count()
        self._forget()

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        started = time.perf_counter()
        result, wanted = Evaluation([]), set(map(_key, paths))
        children, stack = self._plan([*paths, *(path for path in warm if not self._has(path))])
        held = {_key(self._nearest(path.parent)) for path in hold}
        rows: dict[bytes, Row] = {}
        try:
            needed = held.union(_key(path.parent) for path in stack)
            for key in [key for key, state in self._states.items() if not state.kept and key not in needed]:
                self._drop(key)
            while stack:
                tip = stack.pop()
                start = tip.parent
                while len(children[_key(tip)]) == 1:
                    tip = children[_key(tip)][0]
                needed = held.union(_key(path.parent) for path in stack)
                state = self._chain(self._fetch(start, needed), tip, wanted, needed, rows, result)
                if state.in_prompt:  # Either several prompts part here, or the rest of one comes later.
                    state.is_stretch = not children[_key(tip)]
                    state.kept |= tip.length > _LONG
                stack += children[_key(tip)]
                held.add(_key(tip))
        except BaseException:  # Also Ctrl-C: the states and the runtime may now disagree.
            self.clear()
            raise
        result.logits = [rows[_key(path)] for path in paths]
        self._time_draft(result, len(wanted), time.perf_counter() - started, clean=not warm)
        return result

    def cached(self, path: Path) -> int:
        least = self._nearest(path).length + _LONG
        if self._store and (found := self._store.find(path.tokens(), path.ancestor(0).token, least)):
            try:
                self._restore(path.ancestor(found.shared), found.state, set())
            except BaseException:  # Also Ctrl-C: the states and the runtime may now disagree.
                self.clear()
                raise
        return self._nearest(path).length

    def keep(self, path: Path) -> None:
        if state := self._states.get(_key(self._nearest(path))):
            state.used = next(self._clock)
            state.kept |= path.length > _LONG

    def clear(self) -> None:
        self._forget()
        self.runtime.clear()

    def spare(self, context: int) -> "Checkpoints | None":
        runtime = spare_of(self.runtime, context)
        return type(self)(runtime) if runtime else None

    def close(self) -> None:
        self._forget()
        if self._store:
            self._store.close()
        self.runtime.close()

    def _forget(self) -> None:
        self._states: dict[bytes, _Checkpoint] = {}
        self._shelf: LRUCache[bytes, State] = LRUCache(self._shelf_bytes, getsizeof=len)
        self._read: LRUCache[bytes, None] = LRUCache(_REMEMBERED)
        self._free = list(reversed(range(self.runtime.sequences)))
        self._last: tuple[int, float] | None = None

    def _time_draft(self, result: Evaluation, size: int, seconds: float, *, clean: bool) -> None:
        """What a draft costs is known a pass later, once the tokens before its first miss are run again."""
        clean &= 0 < result.tokens <= size + _LONG
        own = seconds * size / result.tokens if clean else 0.0
        if self._last and clean:
            result.timing = self._last[0], self._last[1] + seconds - own
        self._last = (size, own) if clean else None

    def _nearest(self, path: Path) -> Path:
        """The longest prefix of `path` that has a state, or the empty one."""
        while path.length and not self._has(path):
            path = path.parent
        return path

    def _has(self, path: Path) -> bool:
        return _key(path) in self._states or _key(path) in self._shelf

    def _fetch(self, path: Path, needed: _Keys) -> Path:
        """As `_nearest`, but with that state in the runtime."""
        while (path := self._nearest(path)).length and _key(path) not in self._states:
            self._restore(path, self._shelf[_key(path)], needed)
        return path

    def _restore(self, path: Path, saved: State, needed: _Keys) -> None:
        state = self._advance(path.ancestor(0), path, needed, spare=False)
        state.kept = state.in_prompt = True
        if not self._portable.restore(state.sequence, saved):
            self._drop(_key(path))
            self._shelf.pop(_key(path), None)

    def _plan(self, goals: list[Path]) -> tuple[dict[bytes, list[Path]], list[Path]]:
        """The tokens to compute below each path, and the first of each tree that they form."""
        children: dict[bytes, list[Path]] = defaultdict(list)
        planned: dict[bytes, Path] = {}
        for path in goals:
            while _key(path) not in planned:
                planned[_key(path)] = path
                children[_key(path.parent)].append(path)
                path = path.parent
                if not path.length or self._has(path):
                    break
        return children, [path for path in planned.values() if _key(path.parent) not in planned]

    def _chain(
        self, base: Path, tip: Path, wanted: _Keys, needed: _Keys, rows: dict[bytes, Row], result: Evaluation
    ) -> _Checkpoint:
        steps = [tip]
        while steps[-1].parent.length > base.length:
            steps.append(steps[-1].parent)
        steps.reverse()
        asked = [_key(step) in wanted and _key(step) not in rows for step in steps]
        settled = asked.index(True) if any(asked) else len(steps)
        guessed = any(asked[:-1])
        source = self._states.get(_key(base))
        in_prompt = not source or source.in_prompt or source.path is not base
        marks = self._checkpoints(steps, settled) if in_prompt and self.branches else []
        stops = marks or ([settled] if self.branches and guessed and settled > _REPLAY else [])
        done = 0
        while done < len(steps):
            end = min(len(steps), done + self.batch, max(done, settled) + self.runtime.rows)
            end = min([end, *(stop for stop in stops if stop > done)])
            spare = _key(base) in needed or (guessed and done <= settled < end)
            state = self._advance(base, steps[end - 1], needed, spare=spare)
            part = range(done, end)
            slots = [Slot(steps[at].token, steps[at].length - 1, [state.sequence], asked[at]) for at in part]
            keys = [_key(steps[at]) for at in part if asked[at]]
            rows.update(zip(keys, self.runtime.forward(slots), strict=True))
            state.kept |= end in marks
            state.in_prompt = in_prompt and settled == len(steps)
            if self._store and (state.in_prompt or end in marks) and state.path.length >= LEAST_TOKENS:
                save = partial(self._portable.save, state.sequence)
                self._store.put(state.path.tokens(), state.path.ancestor(0).token, save)
            result.passes += 1
            result.tokens += end - done
            base, done = steps[end - 1], end
        return state

    def _checkpoints(self, steps: list[Path], settled: int) -> list[int]:
        """After how many of a prompt's `steps` to keep a state: where it leaves earlier ones, and near its end."""
        known = next((at for at in range(settled) if _key(steps[at]) not in self._read), settled)
        self._read.update((_key(step), None) for step in steps[:settled])
        if settled == len(steps):  # The prompt goes on, and these steps end in a state anyway.
            return [known] if _LONG < known < settled else []
        near_end = settled + 1 - _NEAR_END
        marks = [known] if _LONG < known < near_end else []
        return [*marks, near_end] if near_end > 0 and steps[near_end].length > _LONG else marks

    def _advance(self, base: Path, tip: Path, needed: _Keys, *, spare: bool) -> _Checkpoint:
        """The state that is about to go from `base` to `tip`: a copy if the one at `base` may be used again."""
        source = self._states.pop(_key(base), None)
        cells = (source.cells if source else []) + [next(self._clock) for _ in range(tip.length - base.length)]
        kept = _key(tip) in self._states and self._drop(_key(tip)).kept
        copies = not source or (self.branches and (spare or source.kept))
        while self._states:
            idle = [key for key in self._states if key not in needed]
            apart = [key for key in idle if not _leads_to(self._states[key], cells) and self._can_leave(key)]
            if (copies and not self._free) or self._exceeds(cells, self.runtime.capacity):
                self._evict(min(idle or self._states, key=lambda key: self._states[key].used))
            elif apart and self._exceeds(cells, self.runtime.room):
                self._evict(min(apart, key=lambda key: self._states[key].used))
            else:
                break
        sequence = source.sequence if source and not copies else self._free.pop()
        if source and copies:
            self.runtime.fork(source.sequence, sequence, base.length)
            source.used = next(self._clock)
            self._states[_key(base)] = source
        state = self._states[_key(tip)] = _Checkpoint(sequence, cells, next(self._clock), tip, kept)
        return state

    def _exceeds(self, cells: list[int], limit: int) -> bool:
        others = [state.cells for state in self._states.values()]
        return len(cells) + sum(map(len, others)) > limit and len(set(cells).union(*others)) > limit

    def _evict(self, key: bytes) -> None:
        state = self._states[key]
        is_new = self._shelf_bytes and state.lasts and key not in self._shelf and not self._follows_closely(state)
        if is_new and self._can_leave(key):
            self._shelf[key] = self._portable.save(state.sequence)
        self._drop(key)

    def _can_leave(self, key: bytes) -> bool:
        """A long chat that the shelf cannot hold stays, for as long as there is room."""
        state = self._states[key]
        if not self._shelf_bytes or not state.lasts:
            return True
        return self._portable.measure(state.sequence) <= self._shelf_bytes

    def _follows_closely(self, state: _Checkpoint) -> bool:
        """Whether a state that lasts lies only a few tokens before it."""
        before = self._nearest(state.path.parent)
        other = self._states.get(_key(before))
        return state.path.length - before.length <= _NEAR_END and (not other or other.lasts)

    def _drop(self, key: bytes) -> _Checkpoint:
        state = self._states.pop(key)
        self.runtime.cut(state.sequence, 0)
        self._free.append(state.sequence)
        return state


def _leads_to(state: _Checkpoint, cells: list[int]) -> bool:
    return cells[len(state.cells) - 1 : len(state.cells)] == state.cells[-1:]
