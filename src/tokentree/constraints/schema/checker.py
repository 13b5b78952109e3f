"""A schema's grammar and its scanner, as one constraint."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached

from ...backends.protocol import Logits
from ...errors import ConstraintError
from ...tokenizer.vocabulary import Ids, Vocabulary
from ..protocol import Constraint, Failed
from .partial import Violation
from .scanner import Scanner


class Checked(Constraint):
    """Masks the tokens that would break a quote or a number, and fails once a closed value is found wrong."""

    name = "schema"

    def __init__(self, grammar: Constraint, scanner: Scanner, vocabulary: Vocabulary) -> None:
        self._grammar = grammar
        self._vocabulary = vocabulary
        self._heads: dict[bytes, Scanner | None] = {}
        self.scanner = scanner
        self.ended = grammar.ended
        held = scanner.held
        self.pending = 0 if held is None or self.ended else scanner.size - held

    @cached_property
    def complete(self) -> bool:  # type: ignore[override]
        return self.completed_by(b"")

    @cached_property
    def forced(self) -> int | None:  # type: ignore[override]
        token = self._grammar.forced
        return token if token is not None and self._fits(self._vocabulary.pieces[token]) else None

    def allows(self, token: int, piece: bytes) -> bool:
        return self._grammar.allows(token, piece) and self._fits(piece)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        self._grammar.mask(scores, vocabulary, owed)
        scanner = self.scanner
        if owed or scanner.in_number:
            doubtful = np.flatnonzero(scores > -np.inf)
        elif scanner.narrows_strings:
            doubtful = _tokens_with_quotes(vocabulary)
        else:
            return
        if scanner.prefixes:
            kept = np.concatenate([doubtful, *(prefix.tokens(vocabulary) for prefix in scanner.prefixes)])
            values = scores[kept]
            scores.fill(-np.inf)
            scores[kept] = values
            # The rest of the tokens that hold a quotation mark are ruled out by their first byte, all at once.
            firsts = [byte for prefix in scanner.prefixes for byte in prefix.children()]
            firsts += b'"' if any(prefix.whole for prefix in scanner.prefixes) else b""
            scores[doubtful[~np.isin(vocabulary.bytes_at(doubtful, len(owed)), firsts)]] = -np.inf
        for token in doubtful[scores[doubtful] > -np.inf].tolist():
            if not self._fits(vocabulary.pieces[token][len(owed) :]):
                scores[token] = -np.inf

    def advance(self, token: int, piece: bytes) -> Constraint:
        grammar = self._grammar.advance(token, piece)
        try:
            scanner = self.scanner.after(piece)
            if grammar.ended:
                scanner.at_end()
        except Violation as fault:
            # What has been streamed stays, even if it shares the blame.
            return Failed(self.name, min(self.scanner.size - fault.start, self.pending) + len(piece), str(fault))
        except RecursionError:
            raise ConstraintError("the output nests too deeply to check; bound the schema's recursion") from None
        return Checked(grammar, scanner, self._vocabulary)

    def completed_by(self, data: bytes) -> bool:
        if not self._grammar.completed_by(data):
            return False
        try:
            self.scanner.after(data).at_end()
        except Violation:
            return False
        return True

    def _fits(self, piece: bytes) -> bool:
        """Hundreds of tokens are alike up to their first quotation mark, so that much is read once for all."""
        if self.scanner.is_harmless(piece):
            return True
        head, mark, rest = piece.partition(b'"')
        if head + mark not in self._heads:
            self._heads[head + mark] = _after(self.scanner, head + mark)
        if (scanner := self._heads[head + mark]) is None or not rest:
            return scanner is not None
        if scanner.prefixes and rest[:1] != b'"' and not any(rest[0] in one.children() for one in scanner.prefixes):
            return False
        return scanner.is_harmless(rest) or _after(scanner, rest) is not None


def _after(scanner: Scanner, piece: bytes) -> Scanner | None:
    try:
        return scanner.after(piece, validate=False)
    except Violation:
        return None


@cached(WeakKeyDictionary(), key=lambda vocabulary: vocabulary)
def _tokens_with_quotes(vocabulary: Vocabulary) -> Ids:
    return np.array(vocabulary.containing(b'"'), np.intp)
