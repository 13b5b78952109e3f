"""`choose` by `logit_bias`, in as few calls as it can.

A call unmasks the tokens of the remaining options, as far as it takes to tell them apart, and keeps
the part of the reply that follows one. Where the reply goes astray, its `top_logprobs` name the best
legal token there. Failing that, a greedy step unmasks only legal next tokens.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...chat.messages import is_unfinished
from ...engine.choice.endings import in_word
from ..client import Json
from ..tasks import RemoteTask
from .api import HostedApi, Refused, finish_of, reasoning_of
from .forks import Fork
from .replies import logprobs_of

Endings = Mapping[int, str]
"""The tokens that may follow an option, with their text."""
_END = ""  # The move that ends an option which begins another.
_PART = "\ufffd"  # How a token that ends inside a character reads.
_UNLIFTED = -30.0  # A masked token above this shows that the log-probabilities are from before the bias.


class Stuck(Exception):
    """The replies do not tell the remaining options apart."""


@dataclass
class _Reply:
    """Its text starts with the settled text that the prompt held, so that it reads as an option does."""

    text: str
    ended: bool
    obeyed: bool = True
    written: dict[int, str] = field(default_factory=dict)
    """The token at each offset, if the server said."""
    odds: dict[int, dict[str, float]] = field(default_factory=dict)


class Walk:
    """One prompt's way down the trie."""

    def __init__(
        self, api: HostedApi, task: RemoteTask, messages: list[Json], thinking: Json, root: Fork, endings: Endings
    ) -> None:
        self.at = root.settled()
        self.estimates: dict[str, float] = {}
        self.continues = api.continuing is not None
        """Whether settled text goes in the prompt. If not, the reply has to repeat it."""
        self._api = api
        self._task = task
        self._thinking = thinking
        self._messages = messages
        self._endings = endings
        self._share: float | None = 1.0
        """The probability of the way so far, while it is known."""
        self._stray: str | None = None

    def run(self) -> str:
        greedy = False
        while self.at.count > 1:
            if self._room([self.at]) < 0:
                self._tournament()
                continue
            before = self.at
            self._follow([self.at] if greedy else self._open())
            if self.at is before and greedy:
                raise Stuck
            greedy = self.at is before
        (option,) = self.at.options()
        if self._share is not None and self.estimates:
            self.estimates[option] = self._share
        return option

    def _base(self) -> Fork:
        """Where the reply starts. Templates trim a message, so it must not end in whitespace."""
        fork = self.at
        while fork.parent and (not self.continues or fork.text[-1].isspace()):
            fork = fork.parent
        return fork

    def _unmasked(self, opened: Sequence[Fork]) -> set[int]:
        tokens = set(self.at.tokens[len(self._base().tokens) :])
        for fork in opened:
            tokens.update(token for child in fork.children.values() for token in child.tokens[len(fork.tokens) :])
            tokens.update(self._endings if fork.option is not None else ())
        return tokens

    def _room(self, opened: Sequence[Fork]) -> int:
        """How many more tokens a call could unmask."""
        return self._api.bias_limit - len(self._unmasked(opened))

    def _open(self) -> list[Fork]:
        """The undecided forks, level by level, while their tokens fit and lack the one that last led astray."""
        opened, level = [self.at], [self.at]
        while level := [child for fork in level for child in fork.children.values() if child.count > 1]:
            if any(self._stray in fork.children for fork in level) or self._room(opened + level) < 0:
                break
            opened += level
        while opened[-1].option is None and len(opened[-1].children) == 1 and len(opened) > 1:
            opened.pop()  # Nothing is decided at or after it.
        return opened

    def _ask(self, opened: Sequence[Fork]) -> _Reply:
        base, messages = self._base(), self._messages
        if base.text and is_unfinished(messages):
            messages = [*messages[:-1], {"role": "assistant", "content": messages[-1]["content"] + base.text}]
        elif base.text:
            messages = [*messages, {"role": "assistant", "content": base.text}]
        longest = max(len(child.tokens) for fork in opened for child in fork.children.values())
        body = {
            "messages": messages,
            "logit_bias": dict.fromkeys(sorted(self._unmasked(opened)), 100),
            "max_tokens": longest - len(base.tokens),
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": 20,
            **self._thinking,
        }
        echo = ""
        if is_unfinished(messages):
            body |= self._api.continuing or {}
            echo = messages[-1]["content"] if self._api.echoes else ""
        choice = self._api.choice(self._task, body, ("temperature", "logprobs", "top_logprobs", "reasoning_effort"))
        reply = _read(choice, echo, base)
        written = reply.text.removeprefix(base.text)
        only_thought = reasoning_of(choice) and not written
        reply.obeyed = not only_thought and self._is_unmasked(written, opened, base)
        if reply.obeyed:
            self._api.bias.succeeded()
        else:
            self._api.bias.failed()
        return reply

    def _is_unmasked(self, written: str, opened: Sequence[Fork], base: Fork) -> bool:
        """Whether the tokens that were unmasked could have spelled a reply."""
        steps = {text for fork in opened for text in fork.children}
        steps.update(self._endings.values(), [self.at.text.removeprefix(base.text)])
        fork = self.at
        while fork is not base and fork.parent:
            steps.add(fork.text.removeprefix(fork.parent.text))
            fork = fork.parent
        split = any(len(child.tokens) > len(fork.tokens) + 1 for fork in opened for child in fork.children.values())
        return split or _made_of(written, steps)

    def _follow(self, opened: Sequence[Fork]) -> None:
        """Make one call, and go as far as its reply leads."""
        reply, begun = self._ask(opened), self._base().text
        if not reply.obeyed:
            if (whole := begun + reply.text.removeprefix(begun).strip()) not in self.at.options():
                raise Refused("the server ignores logit_bias")
            self.at, self._share = Fork(whole, option=whole, count=1), None
            return
        fork, self._stray = self.at, None
        while fork in opened and reply.text.startswith(fork.text):
            token, listed = reply.written.get(len(fork.text)), reply.odds.get(len(fork.text), {})
            written, odds = self._written(reply, fork), _moves(fork, listed)
            split = _PART in (token or "")  # Its odds are not listed.
            weighs = odds and (written is None or (_END in odds and not split))
            move = max(odds, key=odds.__getitem__) if weighs else written
            if move is None:
                self._stray = token
                return
            fork = self._move(fork, move, listed)
            if move != written:
                return

    def _written(self, reply: _Reply, fork: Fork) -> str | None:
        """The legal move that the reply makes here."""
        token, rest = reply.written.get(len(fork.text)), reply.text[len(fork.text) :]
        if token in fork.children:
            return token
        if fitting := [text for text in fork.children if rest.startswith(text) and (not token or _PART in token)]:
            return max(fitting, key=len)
        ends = rest[:1] in self._endings.values() if rest else reply.ended
        return _END if ends and fork.option is not None else None

    def _move(self, fork: Fork, move: str, listed: Mapping[str, float]) -> Fork:
        targets = dict(fork.children)
        if fork.option is not None:
            targets[_END] = Fork(fork.text, option=fork.option, count=1)
        if len(targets) > 1:
            odds = _moves(fork, listed)
            total = sum(odds.values())
            # A move that is not listed is less likely than the last that is, and that must be little.
            clear = move in odds and (len(odds) == len(targets) or math.exp(min(listed.values())) < total / 10)
            if self._share is not None and clear:
                for other, chance in odds.items():
                    if targets[other].count == 1:
                        self.estimates[next(targets[other].options())] = self._share * chance / total
                self._share *= odds[move] / total
            else:
                self._share = None
        self.at = targets[move].settled()
        return targets[move]

    def _tournament(self) -> None:
        """Too many next tokens for one call: the best so far meets each further group, so none is dropped."""
        fork = self.at
        waiting, group = list(reversed(fork.children)), dict[str, Fork]()
        while waiting:
            room, before = self._room([replace(fork, children=group)]), len(group)
            while waiting and (room := room - len(fork.children[waiting[-1]].tokens) + len(fork.tokens)) >= 0:
                text = waiting.pop()
                group[text] = fork.children[text]
            if len(group) == before:
                raise Stuck
            part = replace(fork, children=group)
            reply = self._ask([part])
            if not reply.obeyed:
                raise Refused("the server ignores logit_bias")
            if not reply.text.startswith(fork.text):
                raise Stuck
            listed = reply.odds.get(len(fork.text), {})
            floor = min(listed.values(), default=0.0)  # The token written is listed even if it ranks lower.
            odds = _moves(fork, {text: value for text, value in listed.items() if value > floor})
            masked = listed.keys() - {*group, *self._endings.values()}
            if odds and any(listed[text] > _UNLIFTED for text in masked if text not in fork.text):
                self._move(fork, max(odds, key=odds.__getitem__), listed)
                return
            if (winner := self._written(reply, part)) is None:
                raise Stuck
            group = {} if winner == _END else {winner: group[winner]}
        self._move(fork, next(iter(group), _END), {})


def _read(choice: Json, echo: str, base: Fork) -> _Reply:
    text = (choice["message"].get("content") or "").removeprefix(echo)
    reply = _Reply(base.text + text, finish_of(choice) == "stop")
    steps = logprobs_of(choice)
    spelled = b"".join(step.bytes for step in steps).decode(errors="replace")
    if not steps or text.strip() not in spelled:
        return reply
    # A server may trim the text, and SentencePiece may start the tokens with a space that the text lacks.
    takes_space = base.text or any(step.startswith(" ") for step in base.children)
    dummy = " " if spelled.startswith(" ") and not takes_space else ""
    data = b""
    for step in steps:
        before = data.decode(errors="replace")
        offset, strip = len(base.text + before.removeprefix(dummy)), "" if data else dummy
        listed = (one for one in reversed((step, *step.top)) if one.logprob > -9000)
        reply.odds[offset] = {one.text.removeprefix(strip): one.logprob for one in listed}
        if reply.ended and step is steps[-1] and text.strip() in before and step.text[:1] in "<[":
            reply.written[offset] = ""  # The end token, under its name.
        else:
            reply.written[offset] = step.text.removeprefix(strip)
            data += step.bytes
    reply.text = base.text + data.decode(errors="replace").removeprefix(dummy)
    return reply


def _moves(fork: Fork, listed: Mapping[str, float]) -> dict[str, float]:
    """The probabilities of the legal moves that are listed."""
    odds = {text: math.exp(value) for text, value in listed.items() if text in fork.children and value > -700}
    if fork.option is not None and (chance := sum(math.exp(listed[text]) for text in listed if _ends(fork, text))):
        odds[_END] = chance
    return odds


def _ends(fork: Fork, token: str) -> bool:
    """Whether this token ends the option at `fork`, by the same rule as locally."""
    if not token:
        return True
    goes_on = any(token.startswith(step) or step.startswith(token) for step in fork.children)
    return not goes_on and _PART not in token and not (in_word(token[0]) and in_word(fork.text[-1]))


def _made_of(text: str, steps: set[str]) -> bool:
    """Whether the text can be cut into these pieces, give or take the whitespace that a server trims."""
    steps = {step.strip() for step in steps} | {" ", "\n"}
    reached = {0}
    for offset in range(len(text)):
        if offset in reached:
            reached.update(offset + len(step) for step in steps if text.startswith(step, offset))
    return len(text) in reached
