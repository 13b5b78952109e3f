"""vLLM, through the extra fields of its completions route."""

import json
import warnings
from collections.abc import Generator
from contextlib import closing

import numpy as np

from ...chat.messages import encode_chat
from ...constraints.formats import OutputFormat
from ...errors import InputError, LoadError, RemoteError
from ...options import Options
from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Ids
from ..client import Client, Json, cut_off
from ..findings import Finding
from ..tasks import RemoteTask
from ..tokenizers import open_tokenizer
from .protocol import BAN, Logprobs, Query, TokenApi, Written

_TOP = 20  # Its default --max-logprobs.
_NAMED = 128
_MASK = 1024  # The most allowed ids, and the most biases. More can raise an error inside its engine.
_PROMPTS = 64
_TRIES = 8
_MASKED_NAMES = 16  # The most requests for one prompt's named tokens, where each takes its own.
_GREEDY = Options(max_tokens=1)
_SAME = "max_tokens", "seed", "temperature", "top_k", "presence_penalty", "frequency_penalty", "repetition_penalty"


class NoTokenizer(LoadError):
    """The served model's tokenizer is not to be had under its name."""


class VllmTokenApi(TokenApi):
    name = "vLLM"
    penalises_prompt = False
    max_stops = 4
    max_biases = _MASK

    @staticmethod
    def serves(card: Json) -> bool:
        return bool(card.get("max_model_len"))

    def __init__(self, client: Client, card: Json, tokenizer: Tokenizer | None) -> None:
        super().__init__(client, card, tokenizer)
        self.context = card["max_model_len"]
        self._plug_in: Json = card.get("tokentree") or {}
        self.predicts = bool(self._plug_in)
        self._max_allowed = self._plug_in.get("max_allowed_token_ids", _MASK)
        self._enforces = Finding(self._probe_grammars)
        self._compare_chat_template()
        self._lists_named = Finding(self._probe_named)
        self.takes_bias = self._probe_bias()

    def write(
        self, task: RemoteTask, prompt: list[int], options: Options, more: Json, *, stream: bool
    ) -> Generator[Written]:
        body = self._body(task, [prompt], options) | more | {"stop": options.stop}
        if options.scored:
            body["logprobs"] = options.logprobs or 0
        if self.predicts:
            body["vllm_xargs"] = {"prediction": options.prediction or "", "lookup": int(bool(options.lookup))}
        choices = self._streamed(task, body) if stream else (one for one in self._post(task, body))
        with closing(choices):
            for choice in choices:
                tokens, finish = choice["token_ids"] or [], choice.get("finish_reason")
                if finish not in (None, "stop", "length"):
                    raise RemoteError(f"vLLM ended the request with {finish!r}; see its log")
                for token, logprobs in zip(tokens, _logprobs(choice) or [{}] * len(tokens), strict=True):
                    yield Written(token, logprobs, None)
                if finish:
                    yield Written(-1, {}, finish)
                    return
        raise cut_off()

    def draw(self, task: RemoteTask, prompt: list[int], options: Options, allowed: Ids) -> int:
        token, _ = self._draw(task, prompt, options, allowed)
        return token

    def constraint(self, form: OutputFormat) -> Json | None:
        schema = None if form.json_schema is None else json.dumps(form.json_schema)
        # Its reading of Lark is narrower than ours, so only GBNF is sent as a grammar.
        notations = {"json": schema, "choice": form.choices, "regex": form.regex, "grammar": form.gbnf}
        kind = next((kind for kind, value in notations.items() if value is not None), None)
        return {"structured_outputs": {kind: notations[kind]}} if kind and self._enforces() else None

    def _served_tokenizer(self, card: Json) -> Tokenizer:
        try:
            return open_tokenizer(card.get("root") or card["id"])
        except LoadError as error:
            raise NoTokenizer(str(error)) from error

    def _streamed(self, task: RemoteTask, body: Json) -> Generator[Json]:
        """The choices of a stream. The last waits for the usage behind it, since the reader stops there."""
        body["stream_options"] = {"include_usage": True}
        task.count(prompt_tokens=len(body["prompt"][0]))
        with closing(self.client.answers("/completions", body, task, stream=True)) as events:
            for event in events:
                for choice in event["choices"]:
                    task.count(completion_tokens=len(choice["token_ids"] or ()))
                    if choice.get("finish_reason"):
                        for rest in events:
                            self._count_savings(task, body, rest)
                    yield choice

    def _draw(self, task: RemoteTask, prompt: list[int], options: Options, allowed: Ids) -> tuple[int, float]:
        """A token and its log-probability."""
        if len(allowed) > self._max_allowed and (found := self._draw_unnamed(task, prompt, options, allowed)):
            return found
        while True:  # With several groups, their winners meet in a final.
            groups = np.array_split(allowed, -(-len(allowed) // self._max_allowed))
            winners = [
                self._step(task, prompt, options, turn, allowed_token_ids=group.tolist())
                for turn, group in enumerate(groups, _TRIES)
            ]
            if len(winners) == 1:
                token, logprobs = winners[0]
                return token, logprobs[token]
            allowed = np.array([token for token, _ in winners])

    def _draw_unnamed(
        self, task: RemoteTask, prompt: list[int], options: Options, allowed: Ids
    ) -> tuple[int, float] | None:
        """For a set too large to name: ban what the model prefers to it, or else draw until a token is in it."""
        permitted = set(allowed.tolist())
        others = np.setdiff1d(np.arange(len(self.tokenizer.vocabulary) - 1), allowed)[:_MASK].tolist()
        own = {token: value for token, value in self._bias(options).items() if value > BAN}
        preferred: list[int] = []
        for turn in range(_TRIES):
            bans = dict.fromkeys([*preferred, *others][: max(_MASK - len(own), 0)], BAN)
            fields = {"logit_bias": own | bans} if self.takes_bias else {}
            token, logprobs = self._step(task, prompt, options, turn, **fields)
            if token in permitted:
                return token, logprobs[token]
            if not options.temperature and not self.takes_bias:  # Asking again would give the same token.
                listed = [] if options.penalises else [pair for pair in logprobs.items() if pair[0] in permitted]
                return max(listed, key=lambda pair: pair[1], default=None)
            preferred += [one for one in logprobs if one not in permitted and one not in preferred]
        return None

    def _step(
        self, task: RemoteTask, prompt: list[int], options: Options, turn: int, **fields: object
    ) -> tuple[int, Logprobs]:
        body = self._body(task, [prompt], options) | {"max_tokens": 1, "logprobs": _TOP, **fields}
        if options.seed is not None:
            body["seed"] = options.seed + turn
        (choice,) = self._post(task, body)
        return choice["token_ids"][0], _logprobs(choice)[0]

    def _add_top(self, task: RemoteTask, queries: list[Query], count: int) -> None:
        for at in range(0, len(queries), _PROMPTS):
            self._add(task, queries[at : at + _PROMPTS], logprobs=_TOP)

    def _add_named(self, task: RemoteTask, queries: list[Query]) -> None:
        if not self._lists_named():
            self._add_named_by_masks(task, queries)
            return
        for batch, ids in _packed(queries):
            self._add(task, batch, logprobs=len(ids), logprob_token_ids=sorted(ids))
            if not all(ids <= query.odds.keys() for query in batch):
                raise RemoteError("vLLM left out the probabilities of some named tokens; try again")

    def _add_named_by_masks(self, task: RemoteTask, queries: list[Query]) -> None:
        """The likeliest tokens, and then the best of those still missing, one request for each."""
        self._add_top(task, [query for query in queries if len(query.named) > 1 and not query.odds], 1)
        for query in queries:
            for _ in range(_MASKED_NAMES):
                if not (missing := query.named - query.odds.keys()):
                    break
                token, logprob = self._draw(task, query.prompt, _GREEDY, np.array(sorted(missing)))
                query.odds[token] = logprob
                best = max(query.odds.get(one, logprob) for one in query.named)
                if len(missing) > _MASKED_NAMES and logprob < best - 8:  # The rest are negligible.
                    break

    def _add_among(self, task: RemoteTask, query: Query, tokens: Ids, count: int) -> None:
        """It cannot list the likeliest of a set. This gets the best, and the commonest: those with low ids."""
        if count > 1:
            query.named = set(np.sort(tokens)[:_NAMED].tolist())
            self._add_named(task, [query])
        if not np.isin(tokens, list(query.odds)[:_TOP]).any():
            query.odds.update([self._draw(task, query.prompt, _GREEDY, tokens)])

    def _add(self, task: RemoteTask, queries: list[Query], **fields: object) -> None:
        choices = self._post(task, self._body(task, [query.prompt for query in queries], _GREEDY) | fields)
        for query, choice in zip(queries, sorted(choices, key=lambda choice: choice["index"]), strict=True):
            query.odds |= _logprobs(choice)[0]

    def _post(self, task: RemoteTask, body: Json) -> list[Json]:
        """The choices of a whole answer."""
        answer = self.client.post("/completions", body, task)
        usage = answer["usage"]
        task.count(prompt_tokens=usage["prompt_tokens"], completion_tokens=usage["completion_tokens"])
        self._count_savings(task, body, answer)
        return list(answer["choices"])

    @staticmethod
    def _count_savings(task: RemoteTask, body: Json, answer: Json) -> None:
        cached = ((answer.get("usage") or {}).get("prompt_tokens_details") or {}).get("cached_tokens")
        drafts = (answer.get("metrics") or {}).get("speculative_decoding") or {}
        task.count(
            cached_tokens=cached or 0,
            drafted_tokens=drafts.get("num_draft_tokens", 0),
            accepted_tokens=drafts.get("num_accepted_draft_tokens", 0),
        )
        if body.get("vllm_xargs", {}).get("prediction"):  # The plug-in lists the prediction's share.
            accepted = sum(drafts.get("per_step_accepted") or ())
            rejected = sum(drafts.get("per_step_drafted") or ()) - accepted
            task.count(accepted_prediction_tokens=accepted, rejected_prediction_tokens=rejected)

    def _body(self, task: RemoteTask, prompts: list[list[int]], options: Options) -> Json:
        """Every sampling field is sent, since the model's generation config would fill the gaps."""
        return {name: getattr(options, name) for name in _SAME} | {
            **self._model,
            "prompt": prompts,
            "top_p": max(options.top_p, 1e-9),
            "min_p": options.min_p if options.temperature else 0.0,
            "logit_bias": self._bias(options) or None,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **task.salt,
        }

    def _bias(self, options: Options) -> dict[int, float]:
        """As many as the server takes, with the bans last, since steering enforces those that are left out."""
        if not self.takes_bias:
            return {}
        bias = {token: max(value, BAN) for token, value in options.logit_bias.items()}
        bias |= {tokens[0]: BAN for tokens in options.banned_tokens if len(tokens) == 1}
        if sum(value > BAN for value in bias.values()) > _MASK:
            raise InputError(
                f"vLLM takes {_MASK:,} biases, and in a steered call presence and frequency penalties need one for "
                "each different token written; use repetition_penalty"
            )
        return dict(sorted(bias.items(), key=lambda pair: pair[1] == BAN)[:_MASK])

    def _probe_bias(self) -> bool:
        """With any speculation on, releases up to 0.34 refuse one."""
        try:
            self._post(RemoteTask(), self._body(RemoteTask(), [[0]], _GREEDY) | {"logit_bias": {0: 1.0}})
        except RemoteError as error:
            if error.status != 400 or "logit_bias" not in str(error):
                raise
            return False
        return True

    def _probe_named(self) -> bool:
        """Whether it lists named tokens' probabilities. Under its own speculation it does not."""
        if self._plug_in or not self.takes_bias:
            return bool(self._plug_in.get("logprob_token_ids"))
        choice = self._probe([0], logprobs=2, logprob_token_ids=[0, 1])
        return choice is not None and {0, 1} <= _logprobs(choice)[0].keys()

    def _probe_grammars(self) -> bool:
        """With a reasoning parser, it holds a grammar back until the text has closed a block of reasoning."""
        word = "qzxj"
        choice = self._probe(self.tokenizer.encode("1, 2,"), max_tokens=2, structured_outputs={"choice": [word]})
        written = self.tokenizer.vocabulary.spell(choice["token_ids"]).strip() if choice else b""
        return bool(written) and word.encode().startswith(written)

    def _probe(self, prompt: list[int], **fields: object) -> Json | None:
        """The choice for a request that nobody pays for. Nothing if the server cannot do what it asks."""
        task = RemoteTask()
        try:
            return self._post(task, self._body(task, [prompt], _GREEDY) | fields)[0]
        except RemoteError as error:
            if error.status not in (400, 500):
                raise
            return None

    def _compare_chat_template(self) -> None:
        messages = [{"role": "user", "content": "Hi"}]
        try:
            theirs = self.client.post(f"{self.client.root}/tokenize", self._model | {"messages": messages})
            same = theirs["tokens"] == encode_chat(self.tokenizer, messages, {})
        except (RemoteError, InputError):
            return
        if not same:
            warnings.warn("vLLM has another chat template than the tokenizer, whose own is used", stacklevel=2)


def _packed(queries: list[Query]) -> list[tuple[list[Query], set[int]]]:
    """Requests, as their queries and the one list of tokens that those share."""
    batches: list[tuple[list[Query], set[int]]] = []
    for query in queries:
        wanted = sorted(query.named)
        for start in range(0, len(wanted), _NAMED):
            part = set(wanted[start : start + _NAMED])
            fitting = (one for one in batches if len(one[0]) < _PROMPTS and len(one[1] | part) <= _NAMED)
            if not (batch := next(fitting, None)):
                batch = [], set()
                batches.append(batch)
            batch[0].append(query)
            batch[1].update(part)
    return batches


def _logprobs(choice: Json) -> list[Logprobs]:
    steps = (choice.get("logprobs") or {}).get("top_logprobs") or []
    return [{int(name.removeprefix("token_id:")): value for name, value in step.items()} for step in steps]
