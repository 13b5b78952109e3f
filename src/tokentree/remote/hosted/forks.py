"""A set of options as a trie whose steps are whole characters, since a hosted API takes and gives text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..tokenizers import Speller


@dataclass(eq=False)
class Fork:
    text: str = ""
    tokens: tuple[int, ...] = ()
    """All from the start of the option."""
    parent: "Fork | None" = field(default=None, repr=False)
    children: dict[str, "Fork"] = field(default_factory=dict)
    """By their new text: one token, or the few that spell a character."""
    option: str | None = None
    count: int = 0
    """The options that end here or below."""

    @classmethod
    def of(cls, options: Sequence[str], spell: Speller) -> "Fork | None":
        """Nothing if the tokenizer changes an option, so that no reply could match it."""
        root = cls(count=len(options))
        for option in options:
            spelled = spell(option)
            extra = b"".join(data for _, data in spelled).removesuffix(option.encode())
            if extra not in (b"", b" "):  # SentencePiece puts a space first, which the server takes off.
                return None
            fork, tokens, pending = root, [], b""
            for token, data in spelled:
                tokens.append(token)
                pending += data.removeprefix(extra)
                extra = b""
                if pending and (text := pending.decode(errors="ignore")).encode() == pending:
                    fork = fork.children.setdefault(text, cls(fork.text + text, tuple(tokens), fork))
                    pending = b""
                    fork.count += 1
            fork.option = option
        return root

    def options(self) -> Iterator[str]:
        stack = [self]
        while stack:
            fork = stack.pop()
            if fork.option is not None:
                yield fork.option
            stack += reversed(fork.children.values())

    def settled(self) -> "Fork":
        """Past the steps that all remaining options share."""
        fork = self
        while fork.option is None and len(fork.children) == 1:
            (fork,) = fork.children.values()
        return fork
