"""Watching a stream of bytes for stop strings and banned strings."""

from collections.abc import Container, Iterable


class Patterns:
    """Byte strings to watch for in a stream. The state is the longest tail that could begin one."""

    def __init__(self, patterns: Iterable[bytes]) -> None:
        self.patterns = sorted(set(patterns))
        self._by_first: dict[int, list[bytes]] = {}
        for pattern in self.patterns:
            self._by_first.setdefault(pattern[0], []).append(pattern)

    def matches(self, text: bytes, old: int = 0) -> list[int]:
        """The starts of the matches that end after the first `old` bytes, in order."""
        return [
            at
            for at, byte in enumerate(text)
            if any(at + len(p) > old and text.startswith(p, at) for p in self._by_first.get(byte, ()))
        ]

    def remainders(self, tail: bytes) -> list[bytes]:
        """What would complete each pattern that begins with `tail`."""
        found = self._by_first.get(tail[0], ())
        return [p[len(tail) :] for p in found if len(p) > len(tail) and p.startswith(tail)]

    def tail(self, text: bytes, inert: Container[int] = ()) -> bytes:
        starts = (at for at in self.openings(text) if at not in inert)
        return next((text[at:] for at in starts if self.remainders(text[at:])), b"")

    def openings(self, text: bytes) -> list[int]:
        """The offsets of the bytes that begin some pattern."""
        return [at for at, byte in enumerate(text) if byte in self._by_first]
