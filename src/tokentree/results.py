"""What calls return."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, astuple, dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, cast

from .errors import IncompleteError

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Value = TypeVar("Value", default=Any, covariant=True)
else:  # Python's own has no default before 3.13, and only type checkers need one.
    from typing import TypeVar

    Value = TypeVar("Value", covariant=True)

Source = Literal["model", "healed", "prediction", "lookup", "draft", "forced"]
FinishReason = Literal["stop", "length", "tool_calls"]
Kind = Literal["text", "reasoning", "tool_call"]


@dataclass(slots=True)
class Stats:
    """What a call cost, summed over its samples."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    accepted_prediction_tokens: int = 0
    rejected_prediction_tokens: int = 0
    forced_tokens: int = 0
    forward_passes: int = 0
    requests: int = 0
    prefill_seconds: float = 0.0
    decode_seconds: float = 0.0
    reasoning_tokens: int = 0
    """Those of `completion_tokens` that are reasoning, or the markers that end it."""


def total(costs: Iterable[Stats]) -> Stats:
    return Stats(*map(sum, zip(*map(astuple, costs), strict=True)))


@dataclass(frozen=True, slots=True)
class TokenLogprob:
    """A token and the model's own log-probability for it. `top` lists the likeliest tokens there."""

    token: int
    bytes: bytes
    logprob: float
    top: tuple["TokenLogprob", ...] = ()

    @property
    def text(self) -> str:
        return self.bytes.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asks for. Its arguments fit the tool's schema."""

    name: str
    arguments: dict[str, Any]
    id: str


@dataclass(frozen=True, slots=True)
class PartialCall:
    """A tool call that is still being written, or was cut short."""

    name: str
    id: str
    index: int
    """Its place among the calls of the reply."""
    text: str = ""
    """In `Completion.cut_call`, the start of the arguments' JSON."""


@dataclass(frozen=True, slots=True)
class Chunk:
    """A piece of streamed text, where it came from, and the sample that it belongs to."""

    text: str
    source: Source
    index: int = 0
    logprobs: tuple[TokenLogprob, ...] = ()
    """With the `logprobs` option, those of the tokens that start in this text."""
    kind: Kind = "text"
    call: PartialCall | None = None
    """For a tool call, which one. `text` is then more of its arguments' JSON, and may be empty."""


Emit = Callable[[Chunk], bool | None]
"""Takes each chunk. Returning `True` ends that sample early."""


@dataclass(frozen=True, slots=True)
class TraceStep:
    """The hypotheses that one step of a search made, heaviest first. The lists run in parallel."""

    tokens: list[int]
    pieces: list[bytes]
    ancestors: list[int]
    """Positions in the step before, or -1 for the prompt."""
    weights: list[float]
    """Cumulative, as logarithms."""
    kept: list[bool]
    """Whether each leads to a result."""

    def plain(self) -> dict[str, Any]:
        """In a form that JSON can hold."""
        return asdict(self) | {"pieces": [piece.decode(errors="replace") for piece in self.pieces]}


@dataclass(frozen=True, slots=True)
class Field:
    """One value of a record, or one named group of a regex or grammar."""

    value: Any
    span: tuple[int, int] | None = None
    """For a quote, its offsets in its source. For a group, its offsets in the output."""
    confidence: float | None = None
    source: int | None = None
    """For a quote, which of the sources it is from."""


@dataclass(frozen=True, slots=True)
class Completion(Generic[Value]):
    """Generated text. `alternatives` holds all `n` results, starting with this one."""

    text: str
    tokens: list[int]
    finish_reason: FinishReason
    stats: Stats
    heal: str = "off"
    logprob: float | None = None
    logprobs: list[TokenLogprob] | None = None
    score: float | None = None
    alternatives: list["Completion[Value]"] = field(default_factory=list, repr=False)
    trace: list[TraceStep] | None = field(default=None, repr=False)
    means: str = "local"
    """How a remote model was steered."""
    error_bound: float = 0.0
    """On a remote model, the most probability that healing could not see."""
    _read: Callable[[str], Any] | None = field(default=None, repr=False, compare=False)
    fields: dict[str, Field] = field(default_factory=dict, repr=False)
    """By JSON pointer, or by a group's name."""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """Only the finished ones."""
    cut_call: PartialCall | None = None
    """The call in which the output was cut short."""
    stop: str | None = None
    """The stop string that ended the output."""
    _tagged: bool = field(default=False, repr=False, compare=False)
    """Whether `text` holds the reasoning too, between its tags."""

    @property
    def message(self) -> dict[str, Any]:
        """The reply in OpenAI's shape, to append to the messages for the next turn."""
        content = self.text if self.text or not self.tool_calls else None
        message: dict[str, Any] = {"role": "assistant", "content": content}
        if self.reasoning and not self._tagged:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
            message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        return message

    @property
    def value(self) -> Value:
        """The parsed JSON, the chosen member or the matched text. Without a constraint, `None`."""
        if self._read and self.finish_reason == "length":
            raise IncompleteError("the output was cut short, so it has no value; raise max_tokens", self.text)
        return cast("Value", self._read(self.text) if self._read and not self.tool_calls else None)


@dataclass(frozen=True, slots=True)
class Choice:
    """The best option, and each option's probability among them, best first."""

    value: Any
    probabilities: dict[Any, float]
    stats: Stats
    mass: float | None = None
    """How much of the model's probability the options took together."""
    unscored: float = 0.0
    """The most that `mass` could grow by if everything were scored."""
    heal: str = "off"
    means: str = "local"
    error_bound: float = 0.0
    """The most that any of the probabilities could be off, through pruning or a server's partial answers."""
    estimated: bool = False
    """Whether the probabilities are only estimates, with no bound on their error."""
    reasoning: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    """The answer to one `Question`, with a probability for every option or level."""

    value: Any
    """The likeliest. For yes or no, a bool."""
    probabilities: dict[Any, float]
    """Best first. Levels are in their own order."""
    confidence: float
    """The probability of `value`."""
    score: float | None
    """With levels, the expected one, counted from 0."""
    stats: Stats
    estimated: bool = False
    """Whether a hosted API gave only some of the probabilities, or none."""


@dataclass(frozen=True, slots=True)
class Score:
    """How likely the model finds a continuation: the total, and each token's share."""

    logprob: float
    logprobs: list[TokenLogprob]
    stats: Stats

    def __float__(self) -> float:
        return self.logprob
