"""The log-probability of a given continuation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...backends.protocol import Path, logit_rows
from ...backends.rows import in_memory
from ...chat.prompts import check_size, encode_prompt, token_ids, too_long
from ...errors import InputError, utf8
from ...options import Prompt
from ...results import Score, TokenLogprob
from ..decoding.model_spec import ModelSpec
from ..scheduling.steps import Steps
from ..scheduling.tasks import Task
from ..search.protocol import log_sum_exp


def scoring(spec: ModelSpec, prompt: Prompt, continuation: str | Sequence[int]) -> Task[Score]:
    tokenizer, context = spec.tokenizer, spec.context
    tokens = encode_prompt(tokenizer, prompt, context).tokens
    if isinstance(continuation, str):
        check_size(tokenizer, len(continuation), context)
        targets = tokenizer.continuation(utf8(continuation, "the continuation"))
    elif isinstance(continuation, list | tuple):
        targets = token_ids(tokenizer, continuation, "the continuation")
    else:
        raise InputError(f"a continuation is a string or a list of token ids, not {type(continuation).__name__}")
    if len(tokens) + len(targets) > context:
        raise too_long(len(tokens) + len(targets), context)
    task: Task[Score] = Task(tokens, len(targets))
    progress, pieces = task.progress, tokenizer.vocabulary.pieces

    def run() -> Steps[Score]:
        paths = [Path().extend(tokens)]
        for token in targets:
            paths[-1].focus = partial(list, [np.array([token])])
            paths.append(Path(paths[-1], token))
        details: list[TokenLogprob] = []
        rows = logit_rows(len(pieces))
        for start in range(1, len(paths), rows):
            steps = paths[start : start + rows]
            for step, row in zip(steps, (yield [step.parent for step in steps]), strict=True):
                logits = in_memory(row)
                logprob = float(logits[step.token]) - log_sum_exp(logits)
                details.append(TokenLogprob(step.token, pieces[step.token], logprob))
        progress.stats.completion_tokens = len(targets)
        progress.worth_keeping.append(paths[-1])
        return Score(sum((detail.logprob for detail in details), 0.0), details, progress.stats)

    task.steps = run()
    return task
