"""The back end: a trie of what a runtime has computed, with one runtime sequence for each leaf."""

import time
from collections.abc import Iterator, Sequence, Set
from functools import partial
from weakref import WeakValueDictionary

from ..protocol import Evaluation, Path, Runtime, Slot, is_invariant, spare_of
from ..rows import Row
from .shelf import Shelf
from .store import LEAST_TOKENS

_Goal = tuple[Path, bool]  # A path to compute, and whether its logits are wanted.
_WORTH_COPYING = 32  # Tokens. Below this, and below an eighth of a sequence, computing again is as quick.


class _Cell(Slot):
    """One computed token. A cell at position -1 stands for the empty path of one cache salt."""

    __slots__ = "__weakref__", "children", "epoch", "kept", "parent", "used"

    def __init__(self, parent: "_Cell | None" = None, token: int = -1) -> None:
        self.parent = parent or self
        self.epoch: object = parent.epoch if parent else None
        """Shared by all cells since the cache was last cleared, and None once this one is evicted."""
        self.token = token
        self.position = parent.position + 1 if parent else -1
        # Logits are not stored, so asking again at a cached token computes a twin beside it.
        self.children: dict[int, list[_Cell]] = {}
        self.sequences = []
        self.wanted = False
        self.kept = False
        self.used = 0

    def leaf(self) -> "_Cell":
        """One of those whose sequences run through this cell."""
        cell = self
        while cell.children:
            cell = next(iter(cell.children.values()))[0]
        return cell

    def spelled(self) -> tuple[list[int], int]:
        """The tokens up to this cell, and their salt."""
        cell, tokens = self, []
        while cell.position >= 0:
            tokens.append(cell.token)
            cell = cell.parent
        return tokens[::-1], cell.token


class TreeCache:
    """Implements `Backend` on a `Runtime`."""

    branches = trees = True
    partial = False
    max_batch_size = 32

    def __init__(self, runtime: Runtime, shelf: Shelf | None = None) -> None:
        self.runtime = runtime
        self._shelf = shelf
        self.context = runtime.context
        self.batch = runtime.batch
        self.invariant = is_invariant(runtime)
        self._clock = 0
        self._forget()

    def evaluate(self, paths: Sequence[Path], warm: Sequence[Path] = (), hold: Sequence[Path] = ()) -> Evaluation:
        started = time.perf_counter()
        result = Evaluation([])
        goals = [(path, True) for path in paths] + [(path, False) for path in warm]
        try:
            starts = [*(path.parent for path in paths), *warm, *hold]
            spared = {self._locate(path).memo for path in starts}
            self._busy: set[_Cell] = spared
            for leaf in [leaf for leaf in self._leaves if not leaf.kept and leaf not in spared]:
                self._drop(leaf, spared)
            for wave in self._waves(goals):
                self._run(wave, spared, result)
        except BaseException:  # Also Ctrl-C: the trie and the runtime may now disagree.
            self.clear()
            raise
        if result.passes == 1 and result.tokens == len(paths) and not warm:
            result.timing = result.tokens, time.perf_counter() - started
        return result

    def cached(self, path: Path) -> int:
        known = self._locate(path).length
        if self._shelf and path.length >= (least := known + max(_WORTH_COPYING, known // 8)):
            try:
                return self._restore(self._shelf, path, least) or known
            except BaseException:  # Also Ctrl-C: a sequence that counts as free may hold cells.
                self.clear()
                raise
        return known

    def keep(self, path: Path) -> None:
        cell = self._locate(path).memo
        self._clock += 1
        cell.kept, cell.used = True, self._clock
        if (shelf := self._shelf) and shelf.store and cell.position >= LEAST_TOKENS:
            leaf = cell.leaf()
            tokens, salt = leaf.spelled()
            shelf.store.put(tokens, salt, partial(shelf.runtime.save, self._leaves[leaf]))

    def clear(self) -> None:
        self._forget()
        self.runtime.clear()

    def spare(self, context: int) -> "TreeCache | None":
        runtime = spare_of(self.runtime, context)
        return type(self)(runtime) if runtime else None

    def close(self) -> None:
        self._forget()
        if self._shelf and self._shelf.store:
            self._shelf.store.close()
        self.runtime.close()

    def _forget(self) -> None:
        self._epoch = object()
        self._roots: WeakValueDictionary[int, _Cell] = WeakValueDictionary()
        self._leaves: dict[_Cell, int] = {}
        self._free = list(reversed(range(self.runtime.sequences)))
        self._busy = set()
        self.size = 0
        if self._shelf:
            self._shelf.entries.clear()

    def _root_of(self, empty: Path) -> _Cell:
        root = self._roots.get(empty.token)
        if root is None:
            root = self._roots[empty.token] = _Cell(token=empty.token)
            root.epoch = self._epoch
        return root

    def _shelve(self, shelf: Shelf, leaf: _Cell, protected: Set[_Cell]) -> None:
        """Copy out a sequence that is about to be evicted, if much of it would be lost."""
        cell = leaf.parent
        while cell.position >= 0 and cell not in protected and sum(map(len, cell.children.values())) == 1:
            cell = cell.parent
        if leaf.position - cell.position >= max(_WORTH_COPYING, leaf.position // 8):
            shelf.put(self._leaves[leaf], *leaf.spelled())

    def _restore(self, shelf: Shelf, path: Path, least: int) -> int:
        """Bring back the shelved sequence that covers the most of `path`. Returns how many tokens that is."""
        empty = path.ancestor(0)
        found = shelf.find(path.tokens(), empty.token, least)
        if not found or not self._make_room(found.length, 1, set(), set(), self._busy):
            return 0
        if not shelf.runtime.restore(self._free[-1], found.state):
            return 0
        sequence, cell = self._free.pop(), self._root_of(empty)
        self.runtime.cut(sequence, found.shared)
        steps = [path.ancestor(found.shared)]
        while steps[-1].length > 1:
            steps.append(steps[-1].parent)
        for step in reversed(steps):
            cell = step.memo = _Cell(cell, step.token)
            cell.parent.children.setdefault(cell.token, []).append(cell)
        self._leaves[cell] = sequence
        self._busy.add(cell)
        cell.used = self._clock = self._clock + 1
        self.size += found.shared
        return found.shared

    def _locate(self, path: Path) -> Path:
        """The longest cached prefix of `path`, with its cell in `memo`."""
        below = []
        while path.length and not (path.memo and path.memo.epoch is self._epoch):
            below.append(path)
            path = path.parent
        if not path.length:
            path.memo = self._root_of(path)
        cells, depth = [path.memo], path.length
        for step in reversed(below):
            twins = [twin for cell in cells for twin in cell.children.get(step.token, ())]
            if not twins:
                break
            cells, path = twins, step
        step, cell = path, cells[-1]
        while step.length > depth:
            step.memo, step, cell = cell, step.parent, cell.parent
        return path

    def _waves(self, goals: list[_Goal]) -> Iterator[list[_Goal]]:
        """Split a tree that is wider than the runtime's limits."""
        wave: list[_Goal] = []
        leaves = 0
        for goal in goals:
            forks = not wave or goal[0].parent is not wave[-1][0]
            if len(wave) == self.runtime.rows or leaves + forks > self.runtime.sequences:
                yield wave
                wave, leaves, forks = [], 0, True
            wave.append(goal)
            leaves += forks
        if wave:
            yield wave

    def _run(self, goals: list[_Goal], spared: set[_Cell], result: Evaluation) -> None:
        fresh, ends = self._plan(goals)
        forks = {cell.parent for cell in fresh}
        bases = forks.difference(fresh)
        tips = [cell for cell in fresh if cell not in forks]
        anchors = bases.union(ends)
        spared |= anchors
        if not self._make_room(len(fresh), len(tips), bases, anchors, spared):
            if len(goals) == 1:
                raise MemoryError(f"a path of {goals[0][0].length} tokens does not fit in the cache")
            self._run(goals[: len(goals) // 2], spared, result)
            self._run(goals[len(goals) // 2 :], spared, result)
            return
        self._link(fresh, tips, bases)
        spared.update(tips)
        rows: dict[_Cell, Row] = {}
        for start in range(0, len(fresh), self.batch):
            slots = fresh[start : start + self.batch]
            rows.update(zip([cell for cell in slots if cell.wanted], self.runtime.forward(slots), strict=True))
            result.passes += 1
        result.tokens += len(fresh)
        for (path, wanted), cell in zip(goals, ends, strict=True):
            path.memo = cell
            if wanted:
                result.logits.append(rows[cell])

    def _plan(self, goals: list[_Goal]) -> tuple[list[_Cell], list[_Cell]]:
        """The cells to compute, parents first and not yet in the trie, and the cell of each goal."""
        fresh: dict[tuple[_Cell, int], _Cell] = {}
        planned: dict[Path, _Cell] = {}
        ends = []
        for path, wanted in goals:
            known = path.parent if path.parent in planned else self._locate(path.parent if wanted else path)
            cell = planned.get(known) or known.memo
            for token in path.tokens(known.length):
                key = cell, token
                cell = fresh.get(key) or fresh.setdefault(key, _Cell(cell, token))
            cell.wanted |= wanted
            planned[path] = cell
            ends.append(cell)
        return list(fresh.values()), ends

    def _make_room(self, cells: int, tips: int, bases: Set[_Cell], anchors: Set[_Cell], spared: Set[_Cell]) -> bool:
        """Evict the least recently used idle branches, and those of paused work only if that is too little."""

        def fits(limit: int) -> bool:
            inherited = sum(base in self._leaves for base in bases)
            return self.size + cells <= limit and tips <= inherited + len(self._free)

        # Attention scans up to the highest used cell, so evict idle sequences after a burst.
        room = 0 if self._shelf and self.size > self.runtime.room else self.runtime.room
        shelf, capacity = self._shelf, self.runtime.capacity
        if shelf and not fits(room):  # A long chat that the shelf cannot hold stays, for as long as there is room.
            large = {leaf for leaf, own in self._leaves.items() if leaf.kept and not shelf.has_room_for(own)}
            spared = spared | large if fits(capacity) else spared
        for protected, limit in (spared, room), (anchors, capacity):
            while not fits(limit) and (idle := [leaf for leaf in self._leaves if leaf not in protected]):
                oldest = min(idle, key=lambda leaf: leaf.used)
                if shelf:
                    self._shelve(shelf, oldest, protected)
                self._drop(oldest, protected)
        return fits(capacity)

    def _drop(self, cell: _Cell, protected: Set[_Cell]) -> None:
        """Remove a leaf and the cells that only it needs."""
        sequence = self._leaves.pop(cell)
        while True:
            parent = cell.parent
            twins = parent.children[cell.token]
            twins.remove(cell)
            if not twins:
                del parent.children[cell.token]
            cell.epoch = None
            self.size -= 1
            cell = parent
            if cell.children or cell.position < 0:
                self.runtime.cut(sequence, 0)
                self._free.append(sequence)
                return
            if cell.kept or cell in protected:
                self.runtime.cut(sequence, cell.position + 1)
                self._leaves[cell] = sequence
                return

    def _link(self, fresh: list[_Cell], tips: list[_Cell], bases: Set[_Cell]) -> None:
        """Give each new leaf a sequence, and put the new cells in the trie."""
        self._clock += 1
        sources = {base: self._leaves[base.leaf()] for base in bases if base.position >= 0}
        for tip in tips:
            chain = [tip]
            while (base := chain[-1].parent) not in bases:
                chain.append(base)
            sequence = self._leaves.pop(base, None)
            if sequence is None:
                sequence = self._free.pop()
                if base in sources:
                    self.runtime.fork(sources[base], sequence, base.position + 1)
            for cell in chain:
                cell.sequences.append(sequence)
            self._leaves[tip] = sequence
            tip.used = self._clock
        for cell in fresh:
            cell.parent.children.setdefault(cell.token, []).append(cell)
        self.size += len(fresh)
