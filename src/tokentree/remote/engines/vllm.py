"""vLLM, through the extra fields of its completions route."""

import json
import warnings
from collections.abc import Generator

import numpy as np

from ...constraints.formats import OutputFormat
from ...errors import InputError, RemoteError
from ...options import Options
from ...text.chat import encode_chat
from ...text.tokenizer import Tokenizer
from ...text.vocabulary import Ids
from ..client import Client, Json
from ..pool import Call
from .protocol import Odds, Server, Written, cut_off

_TOP = 20  # Its default --max-logprobs.
_NAMED = 128
_MASK = 1024  # The most allowed ids, and the most biases.
_PROMPTS = 64
_GREEDY = Options(max_tokens=1)


class Vllm(Server):
    name = "vLLM"
    penalises_prompt = False

    def __init__(self, client: Client, card: Json, tokenizer: Tokenizer) -> None:
        super().__init__(client, tokenizer)
        self.context = card["max_model_len"]
        self._model = card["id"]
        self._compare_chat_template()
        try:  # An older release passes over the field.
            self._named(Call(None), [[0]], [{0, 1}], [{}])
        except _Unnamed:
            self.branches = False

    def write(
        self, call: Call, prompt: list[int], options: Options, more: Json, *, stream: bool
    ) -> Generator[Written]:
        body = self._body([prompt], options) | more
        if options.scored:
            body["logprobs"] = options.logprobs or 0
        if stream:
            call.count(prompt_tokens=len(prompt))
            answers = self.client.events("/completions", body, call)
        else:
            answers = (self._post(call, body | {"stop": options.stop}) for _ in range(1))
        try:
            for choice in (choice for answer in answers for choice in answer["choices"]):
                tokens, finish = choice["token_ids"] or [], choice.get("finish_reason")
                call.count(completion_tokens=len(tokens) * stream)
                for token, odds in zip(tokens, _odds(choice) or [{}] * len(tokens), strict=True):
                    yield Written(token, odds, None)
                if finish not in (None, "stop", "length"):
                    raise RemoteError(f"vLLM ended the request with {finish!r}; see its log")
                if finish:
                    yield Written(-1, {}, finish)
                    return
            raise cut_off()
        finally:
            answers.close()

    def draw(self, call: Call, prompt: list[int], options: Options, allowed: Ids) -> int:
        return self._draw(call, prompt, options, allowed)[0]

    def constraint(self, shape: OutputFormat) -> Json | None:
        schema = None if shape.json_schema is None else json.dumps(shape.json_schema)
        # Its reading of Lark is narrower than ours, so only GBNF is sent as a grammar.
        notations = {"json": schema, "choice": shape.choices, "regex": shape.regex, "grammar": shape.gbnf}
        kind = next((kind for kind, value in notations.items() if value is not None), None)
        return {"structured_outputs": {kind: notations[kind]}} if kind else None

    def _draw(self, call: Call, prompt: list[int], options: Options, allowed: Ids) -> tuple[int, float]:
        def ask(turn: int, **mask: object) -> tuple[int, Odds]:
            body = self._body([prompt], options) | {"max_tokens": 1, "logprobs": _TOP, **mask}
            (choice,) = self._post(call, body | {"seed": (options.seed or 0) + turn})["choices"]
            return choice["token_ids"][0], _odds(choice)[0]

        if len(allowed) > _MASK:  # Too many to name, so ban what it prefers to them, and the commonest others.
            permitted = set(allowed.tolist())
            common = [token for token in range(len(self.tokenizer.vocabulary) - 1) if token not in permitted]
            bans: list[int] = []
            own = _bias(options)
            for turn in range(8):
                banned = dict.fromkeys([*bans, *common[:_MASK]][: max(_MASK - len(own), 0)], -100.0)
                token, odds = ask(turn, logit_bias=own | banned)
                if token in permitted:
                    return token, odds[token]
                bans += [one for one in odds if one not in permitted and one not in bans]
        while True:  # With several groups, their winners meet in a final.
            groups = np.array_split(allowed, -(-len(allowed) // _MASK))
            winners = [ask(8 + turn, allowed_token_ids=group.tolist()) for turn, group in enumerate(groups)]
            if len(winners) == 1:
                return winners[0][0], winners[0][1][winners[0][0]]
            allowed = np.array([token for token, _ in winners])

    def _top(self, call: Call, prompts: list[list[int]], count: int) -> list[Odds]:
        batches = (prompts[at : at + _PROMPTS] for at in range(0, len(prompts), _PROMPTS))
        return [odds for batch in batches for odds in self._score(call, batch, logprobs=_TOP)]

    def _named(self, call: Call, prompts: list[list[int]], tokens: list[set[int]], known: list[Odds]) -> None:
        """The prompts of one request share their list of tokens, so pack them while it has room."""
        batches: list[tuple[list[int], set[int]]] = []
        for at, wanted in enumerate(map(sorted, tokens)):
            for part in (set(wanted[start : start + _NAMED]) for start in range(0, len(wanted), _NAMED)):
                fitting = (one for one in batches if len(one[0]) < _PROMPTS and len(one[1] | part) <= _NAMED)
                if not (batch := next(fitting, None)):
                    batches.append(batch := ([], set()))
                batch[0].append(at)
                batch[1].update(part)
        for members, ids in batches:
            answers = self._score(
                call, [prompts[at] for at in members], logprobs=len(ids), logprob_token_ids=sorted(ids)
            )
            for at, odds in zip(members, answers, strict=True):
                if not ids <= odds.keys():
                    raise _Unnamed("this vLLM does not give the probabilities of named tokens; use 0.32 or later")
                known[at].update(odds)

    def _among(self, call: Call, prompt: list[int], tokens: Ids, count: int, known: Odds) -> None:
        """It cannot list the likeliest of a set. This gets the best, and the commonest: those with low ids."""
        if count > 1:
            self._named(call, [prompt], [set(np.sort(tokens)[:_NAMED].tolist())], [known])
        if not np.isin(tokens, list(known)[:_TOP]).any():
            known.update([self._draw(call, prompt, _GREEDY, tokens)])

    def _score(self, call: Call, prompts: list[list[int]], **fields: object) -> list[Odds]:
        choices = self._post(call, self._body(prompts, _GREEDY) | fields)["choices"]
        return [_odds(choice)[0] for choice in sorted(choices, key=lambda choice: choice["index"])]

    def _post(self, call: Call, body: Json) -> Json:
        answer = self.client.post("/completions", body, call)
        usage = answer["usage"]
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        call.count(
            prompt_tokens=usage["prompt_tokens"], completion_tokens=usage["completion_tokens"], cached_tokens=cached
        )
        return answer

    def _body(self, prompts: list[list[int]], options: Options) -> Json:
        """Every sampling field is sent, since the model's generation config would fill the gaps."""
        same = (
            "max_tokens",
            "seed",
            "temperature",
            "top_k",
            "min_p",
            "presence_penalty",
            "frequency_penalty",
            "repetition_penalty",
        )
        return {name: getattr(options, name) for name in same} | {
            "model": self._model,
            "prompt": prompts,
            "top_p": max(options.top_p, 1e-9),
            "logit_bias": _bias(options) or None,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }

    def _compare_chat_template(self) -> None:
        messages = [{"role": "user", "content": "Hi"}]
        try:
            theirs = self.client.post(f"{self.client.root}/tokenize", {"model": self._model, "messages": messages})
            same = theirs["tokens"] == encode_chat(self.tokenizer, messages, {})
        except (RemoteError, InputError):
            return
        if not same:
            warnings.warn("vLLM has another chat template than the tokenizer, whose own is used", stacklevel=2)


class _Unnamed(RemoteError):
    pass


def _bias(options: Options) -> dict[int, float]:
    bias = {token: max(value, -100.0) for token, value in options.logit_bias.items()}
    return bias | {tokens[0]: -100.0 for tokens in options.banned_tokens if len(tokens) == 1}


def _odds(choice: Json) -> list[Odds]:
    steps = (choice.get("logprobs") or {}).get("top_logprobs") or []
    return [{int(name.removeprefix("token_id:")): value for name, value in step.items()} for step in steps]
