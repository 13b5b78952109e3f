"""The back end for recurrent state, which can be copied at its end but never cut."""

import time
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from hashlib import blake2b
from itertools import count

from ..protocol import Evaluation, Path, Runtime, spare_of
from ..rows import Row

_LONG = 32  # A run of more tokens than this is a prompt, which a later call may start from.
_NEAR_END = 8  # Healing and typing change about this many of a prompt's last tokens.
_REPLAY = 12  # Past this, tokens that are settled get a pass and a checkpoint of their own.


@dataclass(slots=True)
class _Slot:
    token: int
    position: int
    sequences: list[int]
    wanted: bool


@dataclass(slots=True, eq=False)
class _State:
    sequence: int
    cells: list[int]
    """One number for each token. States that were copied from each other share them."""
    used: int
    kept: bool = False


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
    """Implements `Backend` by running each branch as a chain, from the nearest state that it has saved."""

    trees = partial = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.context = runtime.context
        self.batch = runtime.batch
        self.branches = runtime.sequences > 1
        self.max_batch_size = max(1, (runtime.sequences - 2) // 2)
        self._clock = count()
        self._forget()

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        started = time.perf_counter()
        result, wanted = Evaluation([]), set(map(_key, paths))
        children, stack = self._plan([*paths, *(path for path in warm if _key(path) not in self._states)])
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
                self._chain(self._nearest(start), tip, wanted, needed, rows, result)
                stack += children[_key(tip)]
                held.add(_key(tip))
        except BaseException:  # Also Ctrl-C: the states and the runtime may now disagree.
            self.clear()
            raise
        result.logits = [rows[_key(path)] for path in paths]
        self._time_draft(result, len(wanted), time.perf_counter() - started, clean=not warm)
        return result

    def cached(self, path: Path) -> int:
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
        self.runtime.close()

    def _forget(self) -> None:
        self._states: dict[bytes, _State] = {}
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
        while path.length and _key(path) not in self._states:
            path = path.parent
        return path

    def _plan(self, goals: list[Path]) -> tuple[dict[bytes, list[Path]], list[Path]]:
        """The tokens to compute below each path, and the first of each tree that they form."""
        children: dict[bytes, list[Path]] = defaultdict(list)
        planned: dict[bytes, Path] = {}
        for path in goals:
            while _key(path) not in planned:
                planned[_key(path)] = path
                children[_key(path.parent)].append(path)
                path = path.parent
                if not path.length or _key(path) in self._states:
                    break
        return children, [path for path in planned.values() if _key(path.parent) not in planned]

    def _chain(
        self,
        base: Path,
        tip: Path,
        wanted: Set[bytes],
        needed: Set[bytes],
        rows: dict[bytes, Row],
        result: Evaluation,
    ) -> None:
        steps = [tip]
        while steps[-1].parent.length > base.length:
            steps.append(steps[-1].parent)
        steps.reverse()
        asked = [_key(step) in wanted and _key(step) not in rows for step in steps]
        settled = asked.index(True) if any(asked) else 0
        guessed = any(asked[:-1])
        mark = settled - _NEAR_END if settled > _LONG else settled if guessed and settled > _REPLAY else 0
        done = 0
        while done < len(steps):
            end = min(len(steps), done + self.batch, max(done, settled) + self.runtime.rows)
            end = mark if self.branches and done < mark < end else end
            spare = _key(base) in needed or (guessed and done <= settled < end)
            state = self._advance(base, steps[end - 1], needed, spare=spare)
            slots = [
                _Slot(steps[at].token, steps[at].length - 1, [state.sequence], asked[at]) for at in range(done, end)
            ]
            keys = [_key(steps[at]) for at in range(done, end) if asked[at]]
            rows.update(zip(keys, self.runtime.forward(slots), strict=True))
            state.kept |= end == mark and settled > _LONG
            result.passes += 1
            result.tokens += end - done
            base, done = steps[end - 1], end

    def _advance(self, base: Path, tip: Path, needed: Set[bytes], *, spare: bool) -> _State:
        """The state that is about to go from `base` to `tip`: a copy if the one at `base` may be used again."""
        source = self._states.pop(_key(base), None)
        cells = (source.cells if source else []) + [next(self._clock) for _ in range(tip.length - base.length)]
        kept = _key(tip) in self._states and self._drop(_key(tip)).kept
        copies = not source or (self.branches and (spare or source.kept))
        while self._states:
            idle = [key for key, state in self._states.items() if key not in needed]
            apart = [key for key in idle if not _leads_to(self._states[key], cells)]
            if (copies and not self._free) or self._exceeds(cells, self.runtime.capacity):
                self._drop(min(idle or self._states, key=lambda key: self._states[key].used))
            elif apart and self._exceeds(cells, self.runtime.room):
                self._drop(min(apart, key=lambda key: self._states[key].used))
            else:
                break
        sequence = source.sequence if source and not copies else self._free.pop()
        if source and copies:
            self.runtime.fork(source.sequence, sequence, base.length)
            self._states[_key(base)] = source
        state = self._states[_key(tip)] = _State(sequence, cells, next(self._clock), kept)
        return state

    def _exceeds(self, cells: list[int], limit: int) -> bool:
        others = [state.cells for state in self._states.values()]
        return len(cells) + sum(map(len, others)) > limit and len(set(cells).union(*others)) > limit

    def _drop(self, key: bytes) -> _State:
        state = self._states.pop(key)
        self.runtime.cut(state.sequence, 0)
        self._free.append(state.sequence)
        return state


def _leads_to(state: _State, cells: list[int]) -> bool:
    return cells[len(state.cells) - 1 : len(state.cells)] == state.cells[-1:]
