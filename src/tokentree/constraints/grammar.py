"""llguidance's matcher as an immutable constraint."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby, takewhile
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from ..backends.protocol import Logits
from ..deadline import check_deadline
from ..errors import ConstraintError, InputError
from ..tokenizer.tokenizer import Tokenizer, UnspellableError
from ..tokenizer.vocabulary import Ids, Vocabulary
from .protocol import Constraint

# Above llguidance's own, since GBNF is parsed a character at a time and a list of choices can be long.
LIMITS = LLParserLimits(
    max_items_in_row=50_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=20_000_000,
    step_max_items=20_000_000,
    verbose_errors=False,
)


_CACHED_SOURCE = 5 << 18  # A compiled grammar takes some hundred times the bytes of its source.
_LEAST_SOURCE = _CACHED_SOURCE // 64


class _Spelling:
    """A model's vocabulary as llguidance sees it.

    Two kinds of token are added past the real ones: an end, since a model may have none or ten, and
    each byte that has no token, so that any bytes can be fed. llguidance holds on to this object out of
    the garbage collector's sight, so it must not lead back to anything of llguidance's.
    """

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabulary
        self.eos_token_id = len(vocabulary)
        names = {token: name.encode() for name, token in vocabulary.specials.items()}
        self.tokens = [
            piece or b"\xff" + names.get(at, b"<[%d]>" % at) for at, piece in enumerate(vocabulary.pieces)
        ]
        self.tokens.append(b"\xff<[end]>")
        self._by_byte = []
        for piece in (bytes([byte]) for byte in range(256)):
            token = vocabulary.find(piece)
            if token is None:
                token = len(self.tokens)
                self.tokens.append(piece)
            self._by_byte.append(token)

    def __call__(self, data: bytes) -> list[int]:
        """The canonical tokens of forced text."""
        try:
            return self._tokenizer.continuation(data)
        except UnspellableError:
            return self.bytewise(data)

    def bytewise(self, data: bytes) -> list[int]:
        return [self._by_byte[byte] for byte in data]


class Grammars:
    """Compiles grammars for one model, and keeps the latest ones."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        spelling = _Spelling(tokenizer)
        self.vocabulary = tokenizer.vocabulary
        self.tokens = spelling.tokens
        self.eos_token_id = spelling.eos_token_id
        self.bytewise = spelling.bytewise
        self._native = LLTokenizer(TokenizerWrapper(spelling))
        cache: LRUCache[object, Match] = LRUCache(_CACHED_SOURCE, lambda start: max(start.size, _LEAST_SOURCE))
        self.start = cached(cache, lock=Lock(), info=True)(self._compile)

    def _compile(self, name: str, grammar: str) -> "Match":
        check_deadline()  # The next call cannot be interrupted.
        matcher = LLMatcher(self._native, grammar, log_level=0, limits=LIMITS)
        if matcher.is_error() and "symbols.len() < u16::MAX" in matcher.get_error():
            raise InputError(f"the {name} has more than 65,000 rules, groups and uses of a terminal; simplify it")
        if matcher.is_error():
            raise InputError(f"the {name} cannot be used: {matcher.get_error().strip():.600}")
        if warnings := matcher.get_grammar_warnings():
            raise InputError(f"the {name} cannot be fully enforced: {warnings[0]:.300}")
        start = Match(name, self, matcher)
        start.size = len(grammar)
        start.settle()
        return start


class Match(Constraint):
    """A grammar after some output."""

    size = 0
    """At the start of a grammar, the length of its source."""
    _done = 0
    """How many tokens of `_run` have been written."""

    def __init__(self, name: str, grammars: Grammars, matcher: LLMatcher) -> None:
        self.name = name
        self._grammars = grammars
        self._matcher = matcher
        self._check()
        self.ended = matcher.is_stopped()
        self.complete = matcher.is_accepting()

    def settle(self) -> None:
        """Do all the lazy work. Afterwards the matcher is only copied, so threads can share it."""
        only_end = int.from_bytes(self._bits, "little") == 1 << self._grammars.eos_token_id
        self.ended |= self.forced is None and only_end

    @cached_property
    def _run(self) -> list[int]:
        """The canonical tokens for the text that must come next."""
        tokens = [] if self.ended else self._matcher.compute_ff_tokens()
        return list(takewhile(lambda token: token < self._grammars.eos_token_id, tokens))

    @cached_property
    def forced(self) -> int | None:  # type: ignore[override]
        return self._run[self._done] if self._run else None

    @cached_property
    def _bits(self) -> bytes:
        if self.ended:
            return bytes(len(self._grammars.tokens) // 8 + 1)
        bits = self._matcher.compute_bitmask()
        self._check()
        return bits

    def allows(self, token: int, piece: bytes) -> bool:
        if piece != self._grammars.vocabulary.pieces[token]:  # The grammar begins inside this token.
            return self._matcher.deep_copy().validate_tokens(self._grammars.bytewise(piece)) == len(piece)
        if self.forced is not None:
            return token == self.forced
        return bool(self._bits[token >> 3] >> (token & 7) & 1)

    def mask(self, scores: Logits, vocabulary: Vocabulary, owed: bytes) -> None:
        """Comes after all other masks: where they forbid a forced token, its text may be spelled another way."""
        if owed:
            allowed = self._fitting(vocabulary.starting_with(owed, longer=True), len(owed))
        elif self.forced is None:
            bits = np.unpackbits(np.frombuffer(self._bits, np.uint8), count=len(scores), bitorder="little")
            np.putmask(scores, bits == 0, -np.inf)
            return
        elif scores[self.forced] > -np.inf:
            allowed = [self.forced]
        else:
            allowed = self._fitting(vocabulary.starting_with(vocabulary.pieces[self.forced][:1] or b"\xff"), 0)
        kept = scores[allowed]
        scores.fill(-np.inf)
        scores[allowed] = kept

    def advance(self, token: int, piece: bytes) -> "Match":
        whole = piece == self._grammars.vocabulary.pieces[token]
        if whole and token == self.forced and self._done + 1 < len(self._run):
            return _Within(self)
        matcher = self._matcher.deep_copy()
        matcher.consume_tokens([token] if whole else self._grammars.bytewise(piece))
        return Match(self.name, self._grammars, matcher)

    def completed_by(self, data: bytes) -> bool:
        """Whether the output would be a whole match if it ended after `data`."""
        if not data:
            return self.complete
        matcher = self._matcher.deep_copy()
        return matcher.consume_tokens(self._grammars.bytewise(data)) and matcher.is_accepting()

    def captures(self, text: str, tokens: Sequence[int] = ()) -> dict[str, tuple[int, int]]:
        """The span in `text` of each capture, the last of its name. `tokens` spell it, special ones included."""
        pieces, grammars = self._grammars.vocabulary.pieces, self._grammars
        data, matcher = text.encode(), self._matcher.deep_copy()
        if not grammars.vocabulary.spell(tokens).startswith(data) or not tokens:  # Healing respelled the prompt.
            tokens = grammars.bytewise(data)
        spans: dict[str, tuple[int, int]] = {}
        size = known = 0
        for token in *tokens, grammars.eos_token_id:
            piece = (
                pieces[token] if token < len(pieces) else grammars.tokens[token][: token != grammars.eos_token_id]
            )
            if size >= len(data) and (piece or token in grammars.vocabulary.ends):
                continue
            for one in grammars.bytewise(piece[: len(data) - size]) or [token]:
                if not matcher.is_stopped() and not matcher.try_consume_tokens([one]):
                    continue
                size += bool(piece)
                captures = matcher.get_captures()
                for name, value in captures[known:]:
                    # llguidance gives no offsets. It reports a capture once it has seen the byte after it.
                    start = data.rfind(value, 0, size - (size < len(data)))
                    start = data.rfind(value, 0, size) if start < 0 else start
                    start = len(data[: data.find(value) if start < 0 else start].decode(errors="ignore"))
                    spans[name] = start, start + len(value.decode(errors="ignore"))
                known = len(captures)
        return spans

    def _fitting(self, tokens: Ids, skip: int) -> list[int]:
        """Those of `tokens`, which are in byte order, whose bytes after the first `skip` can come next."""
        if self.ended:
            return []
        pieces, bytewise = self._grammars.vocabulary.pieces, self._grammars.bytewise
        validate = self._matcher.deep_copy().validate_tokens
        found: list[int] = []
        for first, group in groupby(tokens.tolist(), lambda token: pieces[token][skip : skip + 1]):
            if validate(bytewise(first)):
                found += [t for t in group if validate(bytewise(pieces[t][skip:])) == len(pieces[t]) - skip]
        return found

    def _check(self) -> None:
        if error := self._matcher.get_error():
            raise ConstraintError(f"the {self.name} cannot go on: {error.strip():.300}; simplify it")


class _Within(Match):
    """Part of the way through forced text. It gets a matcher of its own only if one is asked for.

    To copy one and tokenise the rest again at each token would take time in the square of the text's length.
    """

    complete = False

    def __init__(self, before: Match) -> None:
        self.name = before.name
        self._grammars = before._grammars
        self._origin: LLMatcher = before._origin if isinstance(before, _Within) else before._matcher
        self._run, self._done = before._run, before._done + 1

    @cached_property
    def _matcher(self) -> LLMatcher:  # type: ignore[override]
        matcher = self._origin.deep_copy()
        matcher.consume_tokens(self._run[: self._done])
        return matcher
