"""Recognises the markers around reasoning and answer from a model's template."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ...tokenizer.tokenizer import Tokenizer
from .formats import MENTIONED_REASONING, OTHER_ANSWER_OPENS, TAG, ReplyFormat
from .probe import ANSWER, REASONING, TOOLS, TemplateProbe, after_shared, call, leading_space

_KEYS = "reasoning_content", "reasoning", "thinking", "tool_plan"
_ON, _OFF = {"enable_thinking": True, "thinking": True}, {"enable_thinking": False, "thinking": False}


def reply_format_of(tokenizer: Tokenizer) -> ReplyFormat:
    return recognise(TemplateProbe.of(tokenizer))


@lru_cache(maxsize=16)
def recognise(probe: TemplateProbe) -> ReplyFormat:
    layout = _written(probe) or _mentioned(probe)
    if not layout:
        return _with_answer_markers(probe, ReplyFormat())
    on: dict[str, Any] = dict(_ON)
    if probe.prompt(on).endswith(layout.open + layout.close):
        on["reasoning_effort"] = "high"  # Some templates think only when they are given an effort.
    needs_key = bool(layout.key) and not probe.reply({}, content=ANSWER)
    return _with_answer_markers(probe, replace(layout, on=on, off=_OFF, needs_key=needs_key))


def _written(probe: TemplateProbe) -> ReplyFormat | None:
    """From a template that writes an earlier message's reasoning, if only beside a tool call."""
    beside: list[dict[str, Any]] = [{"content": ANSWER}, {"tool_calls": [call(0, {})]}]
    for fields in beside:
        variables = _ON if "content" in fields else {**_ON, "tools": TOOLS}
        for key in _KEYS:
            before, found, after = probe.reply(variables, **fields, **{key: REASONING}).partition(REASONING)
            if found and (tag := TAG.search(after.partition(ANSWER)[0])):
                close, rest = after[: tag.end()], after[tag.end() :]
                prompt = probe.prompt(variables)
                prompt = prompt if before.startswith(prompt) else prompt.removesuffix(tag[0])
                return ReplyFormat(_opener(before, prompt), close, leading_space(rest), key=key)
    return None


def _opener(before: str, prompt: str) -> str:
    """What the model writes before its reasoning, or else the last tag or line that the template writes."""
    if before.startswith(prompt) and before[len(prompt) :].strip():
        return before[len(prompt) :]
    text = prompt if prompt.startswith(before) else before
    starts = [tag.start() for tag in TAG.finditer(text)]
    return text[max([*starts, text.rstrip().rfind("\n") + 1]) :]


def _mentioned(probe: TemplateProbe) -> ReplyFormat | None:
    for layout in MENTIONED_REASONING:
        close = layout.close.strip()
        if all(marker.strip() in probe.template for marker in (layout.open, close, *layout.answer_opens)):
            _, found, rest = probe.reply(_OFF, content=ANSWER).partition(close)
            return replace(layout, gap=leading_space(rest)) if found else layout
    return None


def _with_answer_markers(probe: TemplateProbe, layout: ReplyFormat) -> ReplyFormat:
    blank: Mapping[str, Any] = {layout.key: ""} if layout.needs_key else {}
    prompt = probe.prompt(layout.off)
    before, found, after = probe.reply(layout.off, content=ANSWER, **blank).partition(ANSWER)
    if not found or not prompt:
        return layout
    direct = after_shared(before, prompt)
    opener = direct.rpartition(layout.close.strip())[2] if layout.close else direct
    closes = [probe.before_end(after)]
    thoughtful = probe.reply(layout.on, content=ANSWER, **{layout.key: REASONING}) if layout.key else ""
    if middle := thoughtful.partition(REASONING)[2].partition(ANSWER)[0]:
        if opener.strip() and middle.endswith(opener) and middle.removesuffix(opener).strip():
            # Each block is a message of its own, so the marker after the reasoning may follow an answer too.
            layout = replace(layout, close=middle.removesuffix(opener), gap="")
            closes.append(layout.close)
        else:
            opener = middle[len(layout.close + layout.gap) :]
    elif not before.startswith(prompt) and not TAG.fullmatch(opener):
        opener = ""  # The template writes earlier replies in another way than it starts a new one.
    if opener.strip():
        layout = replace(layout, answer_opens=(opener, *OTHER_ANSWER_OPENS.get(opener, ())))
    closes = [*layout.answer_closes, *filter(str.strip, closes)]
    return replace(layout, answer_closes=tuple(closes), skip=_skip(probe, layout, direct))


def _skip(probe: TemplateProbe, layout: ReplyFormat, direct: str) -> str:
    """What closes the reasoning, where the prompt leaves it to the model to open."""
    close, prompt = layout.close.strip(), probe.prompt(layout.off)
    if not close or (layout.answer_open and direct == layout.answer_open):
        return ""
    if close in direct and not direct.lstrip().startswith(layout.open.strip()):
        return close + layout.gap
    if close in direct:
        return direct.removesuffix(layout.answer_open)
    if close in prompt:
        return layout.open + layout.close + layout.gap
    whole = probe.whole([], layout.on)
    has_switch = whole != probe.whole([], layout.off)
    is_trained_to = layout.key or layout.open.strip() in whole
    return layout.open + layout.close + layout.gap if is_trained_to and not has_switch else ""
