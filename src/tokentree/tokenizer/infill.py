"""Fill-in-the-middle prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# The markers of the prefix, the suffix and the middle.
_CONVENTIONS = (
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),  # Qwen-Coder, CodeGemma
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),  # StarCoder, Granite
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),  # SantaCoder
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),  # DeepSeek
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),  # CodeLlama
    ("[PREFIX]", "[SUFFIX]", "[MIDDLE]"),  # Codestral
)


@dataclass(frozen=True)
class Infill:
    """A model's markers. They count as special tokens even where its tokenizer files say otherwise."""

    prefix: int
    suffix: int
    middle: int
    names: Mapping[str, int]
    suffix_first: bool = False

    @classmethod
    def find(cls, vocabulary: Mapping[str, int], stated: Sequence[int] = ()) -> "Infill | None":
        """Use the three ids that the model's metadata states, or else a convention's names."""
        conventions = list(_CONVENTIONS)
        if stated and min(stated) >= 0:
            by_id = {token: name for name, token in vocabulary.items() if token in stated}
            conventions.insert(0, (by_id[stated[0]], by_id[stated[1]], by_id[stated[2]]))
        for convention in conventions:
            if all(name in vocabulary for name in convention):
                names = {name: vocabulary[name] for name in convention}
                prefix, suffix, middle = names.values()
                for name in convention:
                    if name.startswith("▁"):  # Editors write these with or without the space.
                        names[name[1:]] = names[f" {name[1:]}"] = names[name]
                return cls(prefix, suffix, middle, names, suffix_first=convention[0] == "[PREFIX]")
        return None

    def arrange(self, prefix: list[int], suffix: list[int]) -> list[int]:
        if self.suffix_first:
            return [self.suffix, *suffix, self.prefix, *prefix]
        return [self.prefix, *prefix, self.suffix, *suffix, self.middle]

    def is_open(self, tokens: Sequence[int]) -> bool:
        """Whether the tokens ask for a middle."""
        return self.prefix in tokens and self.suffix in tokens

    def cursor(self, tokens: Sequence[int]) -> int:
        """Where the text that the model is to continue ends: before the suffix, if the middle is still empty."""
        if tokens and tokens[-1] == self.middle and self.prefix in tokens:
            start = len(tokens) - tokens[::-1].index(self.prefix)
            return next(at for at in range(start, len(tokens)) if tokens[at] in (self.suffix, self.middle))
        return len(tokens)
