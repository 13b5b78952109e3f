"""The texts that one request drafts from."""

from itertools import accumulate

from ...tokenizer.tokenizer import Tokenizer
from .alignment import Aligner
from .corpus import TAIL, Corpus
from .history import History
from .odds import Odds
from .skimming import Skimmer
from .tool_results import Copies


class Sources:
    """Indexes the prediction and the prompt once, for all of a request's samples."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        prompt: list[int],
        prediction: bytes,
        lookup: bool,
        history: History | None = None,
        copies: Copies | None = None,
    ) -> None:
        """`copies` are parts of the prompt in the form in which the output would have them."""
        vocabulary = self._vocabulary = tokenizer.vocabulary
        self._history = history or History() if lookup else None
        self._ending = prompt[-TAIL:]
        self._corpora = []
        if prediction := prediction.removeprefix(b"\xef\xbb\xbf"):
            text = vocabulary.spell(prompt)
            if b"\r\n" not in text:  # Models write the line endings that they read.
                prediction = prediction.replace(b"\r\n", b"\n")
            self._corpora.append(Corpus(vocabulary, "prediction", tokenizer.continuation(prediction, lossy=True)))
            # The prompt's own copy of the prediction would only repeat every guess.
            if (start := text.find(prediction.strip())) >= 0:
                ends = accumulate(len(vocabulary.pieces[token]) for token in prompt)
                stop = start + len(prediction.strip())
                prompt = [token for token, end in zip(prompt, ends, strict=True) if not start < end <= stop]
        if lookup:
            self._corpora.append(Corpus(vocabulary, "prompt", prompt))
        if copies and copies.text:
            tokens = tokenizer.continuation(copies.text.encode(), lossy=True)
            self._corpora.append(Corpus(vocabulary, "prompt", tokens, copies.newline))

    def drafter(self, odds: Odds, temperature: float = 0.0) -> Aligner:
        """A new one for each sample."""
        return Aligner(self._vocabulary, self._corpora, self._history, odds, self._ending, temperature)

    def skimmer(self, odds: Odds) -> Skimmer:
        return Skimmer(self._vocabulary, self._corpora, self._history, odds, self._ending)
