"""Asking for a rewritten file, and getting the file back out of the answer."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import ContextError, IncompleteError, InputError
from ..options import Options, utf8
from ..results import Completion
from .chat import instructed
from .prompts import check_size
from .tokenizer import Tokenizer

_BOM = "\ufeff"
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)
_EDITOR = "You edit files. Apply the instruction, change nothing else, and reply with the whole updated file."
_MERGER = (
    "You merge an abbreviated edit into a file. The file is in <code> tags and the edit is in <edit> tags. "
    "In the edit, a comment such as `// ... existing code ...` stands for lines that stay as they are. "
    "Reply with the whole merged file in <code> tags, and nothing else."
)


class Edit:
    """The model sees the text with plain line feeds and no BOM. Both are restored afterwards.

    Without a tokenizer the model is a hosted one, whose answer cannot be begun for it.
    """

    def __init__(self, tokenizer: Tokenizer | None, text: str, instruction: str, snippet: str | None) -> None:
        for name, value in ("the text", text), ("the instruction", instruction), ("snippet", snippet or ""):
            utf8(value, name)
        if not instruction.strip() and not (snippet or "").strip():
            raise InputError("say what to change: give an instruction or a snippet")
        self._original = text
        self._body = _plain(text)
        self._tokenizer = tokenizer
        if snippet is None:
            # Longer than any fence in the text, and than the usual one, which the edit might add.
            longest = max(map(len, re.findall(r"`+", self._body + instruction)), default=0)
            self._end = opening = "`" * max(4, longest + 1)
            system, request = _EDITOR, f"{opening}\n{self._body}{opening}\n\n{instruction}"
        else:
            opening, self._end = "<code>", "</code>"
            system = f"{_MERGER}\n{instruction}".strip()
            request = f"<code>\n{self._body}</code>\n\n<edit>\n{_plain(snippet)}</edit>"
        # A tag cannot be made longer, so where the text has this one the answer runs to its own end.
        self._stops = self._end not in self._body + instruction + (snippet or "")
        self._request = request
        if tokenizer:
            self.messages = [
                *instructed(tokenizer, system, request),
                {"role": "assistant", "content": f"{opening}\n"},
            ]
        else:
            wrap = f" Put it between two lines of {opening}." if snippet is None else ""
            self.messages = [{"role": "system", "content": system + wrap}, {"role": "user", "content": request}]

    def options(self, context: int, given: Mapping[str, Any], *, drafts: bool) -> Options:
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"stop", "suffix", "regex", "schema", "grammar", "choices"}:
            raise InputError(f"edit finds the end of the file itself, so it cannot take {name}; use generate")
        options = Options.parse(given)
        if not self._tokenizer:
            return options.defaulting(max_tokens=len(self._request.encode()) + 512, prediction=self._body)
        check_size(self._tokenizer, len(self._request), context)
        body, request = (
            len(self._tokenizer.continuation(text.encode(), lossy=True)) for text in (self._body, self._request)
        )
        if body + request >= context:
            raise ContextError(
                f"the text has {body:,} tokens and must fit in the context twice, but that holds {context:,}; "
                "edit a part of it, or load the model with a larger context"
            )
        return options.defaulting(
            max_tokens=body + request + 512,
            prediction=f"{self._body}{self._end}" if drafts else None,
            stop=(self._end,) if self._stops else (),
        )

    def finish(self, completion: Completion) -> Completion:
        results = [replace(one, text=self._file(one)) for one in completion.alternatives]
        return replace(results[0], alternatives=results)

    def _file(self, completion: Completion) -> str:
        text = completion.text
        if completion.finish_reason != "stop":
            count = len(completion.tokens) or completion.stats.completion_tokens
            raise IncompleteError(
                f"the edit was cut short after {count:,} tokens; "
                "raise max_tokens or the context, or use a stronger model",
                text,
            )
        if not self._tokenizer:
            opening = re.search("<code>\n?" if self._end == "</code>" else "(?m)^```+[^`\n]*\n", text)
            if not opening:
                raise IncompleteError("the model's answer holds no file; try another instruction or model", text)
            text = text[opening.end() :]
            text = text[: text.index(self._end)] if self._stops and self._end in text else self._unwrap(text)
        elif completion.tokens[-1] in self._tokenizer.vocabulary.ends:  # Rather than at the stop string.
            text = self._unwrap(text)
        return self._restore(text)

    def _unwrap(self, text: str) -> str:
        """Cut at the last closing tag or at a shorter fence, unless that is one of the file's own."""
        if self._end == "</code>":
            unpaired = [part.count("</code>") - part.count("<code") for part in (text, self._body)]
            end = text.rfind(self._end) if unpaired[0] > unpaired[1] else -1
        else:
            fences = [len(_FENCE.findall(part)) for part in (text, self._body)]
            last = re.search(r"^```+\s*\Z", text, re.MULTILINE)
            end = last.start() if last and sum(fences) % 2 else -1
        if end < 0:
            raise IncompleteError(
                "the model stopped without marking the end of the file; use a stronger model", text
            )
        return text[:end]

    def _restore(self, text: str) -> str:
        """Unchanged lines get their own line endings back, and new lines the usual one."""
        old, new = _lines(self._original.removeprefix(_BOM)), [line for line, _ in _lines(text)]
        counts = Counter(ending for _, ending in old if ending)
        usual = max(counts, key=counts.__getitem__, default="\n")
        endings = [usual] * len(new)
        if len(counts) > 1:
            matcher = difflib.SequenceMatcher(None, [line for line, _ in old], new)
            for before, after, size in matcher.get_matching_blocks():
                endings[after : after + size] = [ending or usual for _, ending in old[before : before + size]]
        if new and old and not old[-1][1]:
            endings[-1] = ""
        return _BOM * self._original.startswith(_BOM) + "".join(map(str.__add__, new, endings))


def _lines(text: str) -> list[tuple[str, str]]:
    return [(line, ending) for line, ending in _LINE.findall(text) if line or ending]


def _plain(text: str) -> str:
    return "".join(f"{line}\n" for line, _ in _lines(text.removeprefix(_BOM)))
