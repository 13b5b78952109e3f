"""Getting the new lines out of the model's answer."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...errors import EditError, IncompleteError
from .document import joined, lines_of, opcodes

_FENCE = re.compile(r"[ \t]*```")
_BARE_FENCE = re.compile(r"[ \t]*```+\s*")
_BLOCK = re.compile(r"(?ms)^<{5,} SEARCH\n(.*?)^={5,}\n(.*?)^>{5,} REPLACE")
_RECOGNISABLE = 0.5  # An answer with no wrapper must be this similar to the old text.


def begun_answer(text: str, old: Sequence[str], *, closed: bool) -> list[str]:
    """From an answer whose fence was opened for the model. `closed` means that it reached the closing one.

    Models often close with a shorter fence than they were given, or with two, or with none.
    """
    lines = lines_of(text)
    odd = sum(bool(_FENCE.match(line)) for line in old) % 2
    fences = [at for at, line in enumerate(lines) if _FENCE.match(line)]
    if closed and len(fences) % 2 == odd:
        return lines
    ends = [at for at in [*fences, len(lines)][odd::2][:50] if at == len(lines) or _BARE_FENCE.fullmatch(lines[at])]
    end = max(ends, key=lambda end: similarity(lines[:end], old), default=None)
    if end is not None and end + 2 < ends[-1] < len(lines) and _FENCE.match(lines[ends[-1] - 1]):
        end = ends[-1]  # The text itself ends with a new fenced block.
    is_marked = end != len(lines) and all(_BARE_FENCE.fullmatch(line) or not line.strip() for line in lines[end:])
    if end is None or not (is_marked or _reaches_end(lines[:end], old)):
        raise IncompleteError("the model stopped without marking the end of the file; use a stronger model", text)
    return lines[:end]


def free_answer(text: str, old: Sequence[str]) -> list[str]:
    """From a hosted model: its search-and-replace blocks applied, or the fenced block that is most like `old`."""
    text = re.sub(r"(?s)\A\s*<think>.*?</think>\s*", "", text)
    lines, body = lines_of(text), joined(old)
    if (blocks := _BLOCK.findall(joined(lines))) and not _BLOCK.search(body):
        if len(blocks) != len(re.findall(r"(?m)^<{5,} SEARCH", text)):
            raise EditError("has a block that does not end", body)
        for search, replacement in blocks:
            if (count := f"\n{body}".count(f"\n{search}") if search else 1) != 1:
                raise EditError(f"has a block whose lines are in the file {count} times: {search!r:.100}", body)
            body = f"\n{body}".replace(f"\n{search}", f"\n{replacement}")[1:] if search else body + replacement
        return lines_of(body)
    candidates = list(_fenced_blocks(lines, old))
    has_fences = any(map(_FENCE.match, old))
    is_wrapped = candidates and (
        not has_fences or any(line.startswith("````") and line not in old for line in lines)
    )
    is_bare = not is_wrapped and sum(bool(_FENCE.match(line)) for line in (*lines, *old)) % 2 == 0
    if is_bare and similarity(lines, old) >= _RECOGNISABLE and _reaches_end(lines, old):
        candidates.append(lines)
    if not candidates:
        raise IncompleteError("the model's answer holds no file; try another instruction or model", text)
    if old in candidates:  # An answer may show the text before and after the change.
        changed = [one for one in candidates if one is not lines and joined(one) not in body]
        candidates = [one for one in changed if similarity(one, old) >= _RECOGNISABLE] or [list(old)]
    return max(reversed(candidates), key=lambda one: similarity(one, old))


def tagged_answer(text: str, old: Sequence[str], *, closed: bool) -> list[str]:
    """From an answer in <code> tags, up to the last closing tag that is not one of the text's own."""
    answer, body = (one.count("</code>") - one.count("<code") for one in (text, joined(old)))
    if closed or answer > body:
        return lines_of(text if closed else text[: text.rfind("</code>")])
    return begun_answer(text, old, closed=False)


def similarity(lines: Sequence[str], old: Sequence[str]) -> float:
    """Dice's coefficient over words."""
    ours, theirs = (Counter(re.findall(r"\w+|\S", joined(one))) for one in (lines, old))
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def _fenced_blocks(lines: list[str], old: Sequence[str]) -> Iterator[list[str]]:
    """What each opening fence may hold. If the text has such fences too, the block may go past the next one."""
    at = 0
    while at < len(lines):
        opening, at = re.fullmatch(r"(```+)[^`]*", lines[at]), at + 1
        if opening:
            rest = lines[at:]
            end = next((end for end, line in enumerate(rest) if line.rstrip() == opening[1]), len(rest))
            closed = end < len(rest) and opening[1] not in joined(old)
            with suppress(IncompleteError):
                yield begun_answer(joined(rest[:end] if closed else rest), old, closed=closed)
            at += end + 1


def _reaches_end(lines: Sequence[str], old: Sequence[str]) -> bool:
    """Whether the answer has something for the old text's last lines."""
    steps = opcodes([line for line in old if line.strip()], [line for line in lines if line.strip()])
    return all(end - start >= last - first for _, first, last, start, end in steps[-1:])
