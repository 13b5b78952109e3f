"""An editor's view, cut to fit an infill prompt."""

from collections.abc import Sequence

from ..errors import utf8
from ..tokenizer.tokenizer import Tokenizer
from .template import Filled

_BEFORE, _AFTER = 1536, 512  # Tokens. What follows the cursor is read again at every keystroke.
_REPOSITORY = "<|repo_name|>", "<repo_name>", "<reponame>"
_FILE = "<|file_sep|>", "<file_sep>", "<|file_separator|>"


def at_cursor(
    tokenizer: Tokenizer, before: str, after: str, files: Sequence[tuple[str, str]], context: int
) -> tuple[Filled, str, bool]:
    """The prompt, the suffix, and whether anything was left out: far lines first, and the oldest `files`."""
    scale = min(1.0, context / 2 / (_BEFORE + _AFTER))
    head = _fit(tokenizer, before, int(scale * _BEFORE), "the text before the cursor", from_end=True)
    tail = _fit(tokenizer, after, int(scale * _AFTER), "the text after the cursor", from_end=False)
    specials = tokenizer.vocabulary.specials
    repository, separator = (
        [specials[name] for name in names if name in specials][:1] for names in (_REPOSITORY, _FILE)
    )

    def plain(text: str) -> list[int]:
        return tokenizer.continuation(utf8(text, "an extra file"), lossy=True)

    # Their room does not depend on the cursor's text, so that they stay cached while it changes.
    room, kept = int(0.85 * context - scale * (_BEFORE + _AFTER)), []
    for name, text in reversed(files):
        label = f"{name}\n" if separator else "\n\n"
        tokens = [*separator, *plain(label + text[: context * 16])]
        if (room := room - len(tokens)) < 0:
            break
        kept.append(tokens)
    lead = [token for tokens in reversed(kept) for token in tokens]
    if kept and separator:
        lead = [*repository, *plain("project\n" * len(repository)), *lead, *separator, *plain("file\n")]
    return Filled(["", ""], [head], lead), tail, (head, tail, len(kept)) != (before, after, len(files))


def _fit(tokenizer: Tokenizer, text: str, limit: int, name: str, *, from_end: bool) -> str:
    utf8(text, name)
    near = text[-16 * limit - 1 :] if from_end else text[: 16 * limit]
    tokens = tokenizer.continuation(near.encode(), lossy=True)
    if len(tokens) <= limit:
        return near
    spelled = tokenizer.vocabulary.spell(tokens[len(tokens) - limit :] if from_end else tokens[:limit])
    size = len(spelled.decode(errors="ignore"))
    if not from_end:
        return near[:size]
    # The cut moves in steps, counted from the start, so that typing does not move it at every key.
    step = max(limit // 2, 1)
    start = min(-(-(len(text) - size) // step) * step, len(text) - size // 2)
    return text[text.find("\n", start, start + step) + 1 or start :]
