"""The prompt for a schema. All that texts share comes first, so that it is computed once."""

from collections.abc import Sequence
from itertools import accumulate

from ...constraints.schema.showing import shown_schema
from ..examples import Nearest, same_text
from ..language_model import LanguageModel, Messages, count_tokens, few_shot

_TASK = "Extract information from the user's text."
_ALL_SHOWN = 12  # Of more examples, each text is shown only its nearest.
_NEAREST, _NEAREST_TOKENS = 6, 3072
_TURN_TOKENS = 24  # What a chat template may add to each message.
_HEADER_TOKENS = 64  # And to the whole chat, such as a default system message.


class Prompter:
    def __init__(
        self, model: LanguageModel, schema: str, instruction: str, examples: Sequence[tuple[str, str]]
    ) -> None:
        """The schema and each example's answer are JSON."""
        self._model, self._examples = model, examples
        self._task = (
            f"{instruction.strip() or _TASK} Answer in JSON that follows this schema:\n{shown_schema(schema)}"
        )
        self._nearest = Nearest([text for text, _ in examples]) if len(examples) > _ALL_SHOWN else None
        self._nearest_room = min(_NEAREST_TOKENS, (model.context or 1 << 30) // 2)

    def messages(self, text: str) -> Messages:
        if self._nearest:
            nearest = [self._examples[at] for at in self._nearest.find(text, _NEAREST)[0]]
            fitting = sum(size <= self._nearest_room for size in accumulate(map(self._size, nearest)))
            shown = nearest[:fitting][::-1]
        else:
            shown = [one for one in self._examples if same_text(one[0]) != same_text(text)]
        return few_shot(self._model, self._task, shown, text)

    def room(self) -> int:
        """The tokens that the prompt leaves for the text and the answer."""
        examples = self._nearest_room if self._nearest else sum(map(self._size, self._examples))
        return (self._model.context or 0) - self._size((self._task, "")) - examples - _HEADER_TOKENS

    def _size(self, example: tuple[str, str]) -> int:
        return sum(count_tokens(self._model, text) + _TURN_TOKENS for text in example)
