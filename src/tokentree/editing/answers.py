"""Getting the new text out of the model's answer."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ..errors import IncompleteError
from .document import joined, lines_of, opcodes
from .prompts import Question

_FENCE = re.compile(r"[ \t]*```")
_BARE_FENCE = re.compile(r"```+\s*")
_WORD = re.compile(r"\w+|\S")
_RECOGNISABLE = 0.5  # An answer with no wrapper must be this similar to the old text.


def begun_answer(asked: Question, text: str, *, closed: bool, may_shrink: bool) -> list[str]:
    """The new lines, from an answer that was begun for the model. `closed` means that it reached its stop."""
    if asked.closing == "</code>":
        return lines_of(text) if closed else _before_tag(asked, text, may_shrink)
    lines = lines_of(text)
    if closed and asked.stop != asked.closing:
        lines = lines_of(f"{text}\n")  # The stop took the last line feed.
    return _before_fence(asked, lines, closed=closed, may_shrink=may_shrink)


def free_answer(asked: Question, text: str, *, may_shrink: bool) -> list[str]:
    """The new lines, from a hosted model's answer: whichever block, or the answer itself, is most like the old."""
    text = re.sub(r"(?s)\A\s*<think>.*?</think>\s*", "", text)
    if asked.closing == "</code>" and (opening := re.search("<code>\n?", text)):
        rest = text[opening.end() :]
        if asked.stop and asked.stop in rest:
            return lines_of(rest.partition(asked.stop)[0])
        return _before_tag(asked, rest, may_shrink)
    lines, old = lines_of(text), lines_of(asked.body)
    candidates = list(_blocks(asked, lines, may_shrink))
    wrapped = bool(lines) and lines[0].startswith(asked.closing) and asked.closing not in asked.body
    bare = _balanced(lines, old) and not wrapped and (not candidates or any(map(_FENCE.match, old)))
    if bare and similarity(lines, old) >= _RECOGNISABLE and (may_shrink or _reaches_end(lines, old)):
        candidates.append(lines)
    if not candidates:
        raise IncompleteError("the model's answer holds no file; try another instruction or model", text)
    # An answer may show the text before and after the change.
    if old in candidates:
        changed = [one for one in candidates if one is not lines and joined(one) not in asked.body]
        candidates = [one for one in changed if similarity(one, old) >= _RECOGNISABLE] or [old]
    return max(reversed(candidates), key=lambda one: similarity(one, old))


def _blocks(asked: Question, lines: list[str], may_shrink: bool) -> Iterator[list[str]]:
    """What each opening fence may hold. If the text has such fences too, the block may go past the next one."""
    at = 0
    while at < len(lines):
        opening = re.fullmatch(r"(```+)[^`]*", lines[at])
        at += 1
        if not opening:
            continue
        rest = lines[at:]
        end = next((end for end, line in enumerate(rest) if line.rstrip() == opening[1]), len(rest))
        closed = end < len(rest) and opening[1] not in asked.body
        with suppress(IncompleteError):
            yield _before_fence(asked, rest[:end] if closed else rest, closed=closed, may_shrink=may_shrink)
        at += end + 1


def _before_fence(asked: Question, lines: list[str], *, closed: bool, may_shrink: bool) -> list[str]:
    """Models often close with a shorter fence than they were given, or with two, or with none."""
    old = lines_of(asked.body)
    if closed and _balanced(lines, old):
        return lines
    ends = _possible_ends(lines, old)
    if not ends:
        raise _unmarked(lines)
    end = max(ends, key=ends.__getitem__)
    last = max(ends)
    if last < len(lines) and last - end > 2 and _FENCE.match(lines[last - 1]):
        end = last  # The text itself ends with a new fenced block.
    marked = end < len(lines) and all(_BARE_FENCE.fullmatch(line) or not line.strip() for line in lines[end:])
    if not (marked or may_shrink or _reaches_end(lines[:end], old)):
        raise _unmarked(lines)
    return lines[:end]


def _possible_ends(lines: Sequence[str], old: Sequence[str]) -> dict[int, float]:
    """Each line at which the text could end, with how like the old text it then is."""
    left = Counter(_words(old))
    total, shared = left.total(), 0
    odd = sum(bool(_FENCE.match(line)) for line in old) % 2
    ends, fences = {}, 0
    for at, line in enumerate([*lines, "```"]):
        if fences % 2 == odd and _BARE_FENCE.fullmatch(line):
            ends[at] = shared / max(total, 1)
        fences += bool(_FENCE.match(line))
        for word in _WORD.findall(line):
            total += 1
            shared += left[word] > 0
            left[word] -= 1
    return ends


def _before_tag(asked: Question, text: str, may_shrink: bool) -> list[str]:
    """Cut at the last closing tag, unless that is one of the file's own."""
    answer, body = (one.count("</code>") - one.count("<code") for one in (text, asked.body))
    if answer > body:
        return lines_of(text[: text.rfind("</code>")])
    return _before_fence(asked, lines_of(text), closed=False, may_shrink=may_shrink)


def _balanced(lines: Sequence[str], old: Sequence[str]) -> bool:
    return sum(bool(_FENCE.match(line)) for line in (*lines, *old)) % 2 == 0


def _reaches_end(lines: Sequence[str], old: Sequence[str]) -> bool:
    """Whether the answer has something for the old text's last lines."""
    steps = opcodes([line for line in old if line.strip()], [line for line in lines if line.strip()])
    if not steps:
        return True
    _, first, last, start, end = steps[-1]
    return end - start >= last - first


def similarity(lines: Sequence[str], old: Sequence[str]) -> float:
    """Dice's coefficient over words."""
    ours, theirs = Counter(_words(lines)), Counter(_words(old))
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)


def _words(lines: Sequence[str]) -> list[str]:
    return _WORD.findall("\n".join(lines))


def _unmarked(lines: Sequence[str]) -> IncompleteError:
    message = "the model stopped without marking the end of the file; use a stronger model"
    return IncompleteError(message, joined(lines))
