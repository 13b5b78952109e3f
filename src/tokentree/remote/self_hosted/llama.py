"""llama-server, through its own routes."""

import codecs
import math
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from ...backends.protocol import Path
from ...constraints.formats import OutputFormat
from ...errors import RemoteError
from ...options import Options
from ...tokenizer.infill import Infill
from ...tokenizer.tokenizer import Tokenizer
from ...tokenizer.vocabulary import Ids, Vocabulary, placeholders
from ..client import Client, Json, cut_off
from ..findings import Finding
from ..tasks import RemoteTask
from ..tokenizers import bytes_of, remembering
from .protocol import LEAST, Logprobs, Query, TokenApi, Written

_TOP = 256
_MASK = 1000.0  # A bias that leaves all other tokens no chance, and float32 logits four decimals.
_LIFT, _LEAD = 60.0, 16.0  # See `_within`.
_FIELDS = ["content", "tokens", "stop", "stop_type", "timings", "completion_probabilities"]


class LlamaTokenApi(TokenApi):
    name = "llama-server"
    penalises_prompt = True
    max_stops = 1000

    @staticmethod
    def serves(card: Json) -> bool:
        """In router mode a model has a status, and details only while it is loaded."""
        return bool(card.get("meta") or card.get("status"))

    def __init__(self, client: Client, card: Json, tokenizer: Tokenizer | None) -> None:
        self._props = client.get(f"{client.root}/props", model=card["id"])  # This makes a router load the model.
        self.context = self._props["default_generation_settings"]["n_ctx"]
        super().__init__(client, card, tokenizer)
        self._route = f"{client.root}/completion"
        # It reports nothing for a token that ends inside a character, so scoring makes it write this one.
        (self._anchor,) = self.tokenizer.vocabulary.prefixes_of(b"a")
        self._splits_characters = Finding(self._probe_split_characters, is_final=lambda _: True)

    def writes_after(self, path: Path) -> bool:
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        decoder.decode(self.tokenizer.vocabulary.spell(path.tokens()[-3:]))
        unfinished, _ = decoder.getstate()
        return not unfinished or self._splits_characters()

    def write(
        self, task: RemoteTask, prompt: list[int], options: Options, more: Json, *, stream: bool
    ) -> Generator[Written]:
        body = self._body(prompt, options) | more
        body["n_probs"] = max(options.logprobs or 0, 1) if options.scored else 0
        if not stream:
            answer = self._post(task, body | {"stop": options.stop})
            steps = _steps(answer)
            for token in answer["tokens"]:
                yield Written(token, _odds(steps.pop(0)) if steps and steps[0]["id"] == token else {}, None)
            yield Written(-1, {}, _finish(answer))
            return
        task.count(prompt_tokens=len(prompt))
        with closing(self.client.answers(self._route, body, task, stream=True)) as events:
            for event in events:
                if event.get("stop"):
                    yield Written(-1, {}, _finish(event))
                    return
                for written in self._written(event):
                    task.count(completion_tokens=1)
                    yield written
        raise cut_off()

    def _written(self, event: Json) -> Iterator[Written]:
        """An event leaves out the ids of a character's first bytes, but has its text."""
        data = event.get("content", "").encode()
        for token in event.get("tokens", ()):
            piece = self.tokenizer.vocabulary.pieces[token]
            if piece and data.endswith(piece):
                lost = self.tokenizer.continuation(data.removesuffix(piece), lossy=True)
                yield from (Written(one, {}, None) for one in lost)
            yield Written(token, next(map(_odds, _steps(event)), {}), None)

    def draw(self, task: RemoteTask, prompt: list[int], options: Options, allowed: Ids) -> int:
        body = self._body(prompt, options)
        width = len(self.tokenizer.vocabulary) - 1
        if 2 * len(allowed) > width or options.repetition_penalty != 1:  # That penalty would scale a lift.
            body["logit_bias"] += [[token, False] for token in np.setdiff1d(np.arange(width), allowed).tolist()]
        else:
            body["logit_bias"] += [[token, _MASK] for token in allowed.tolist()]
        return int(self._post(task, body | {"n_predict": 1})["tokens"][0])

    def constraint(self, form: OutputFormat) -> Json | None:
        if form.json_schema is not None:
            return {"json_schema": form.json_schema}
        return {"grammar": form.gbnf} if form.gbnf else None

    def _served_tokenizer(self, card: Json) -> Tokenizer:
        if not card.get("meta"):
            card = next(one for one in self.client.get("/models")["data"] if one["id"] == card["id"])
        return _read_tokenizer(self.client, self._model, self._props, card["meta"]["n_vocab"])

    def _add_top(self, task: RemoteTask, queries: list[Query], count: int) -> None:
        fields = {"n_probs": _TOP + 2 * count, "logit_bias": [[self._anchor, _MASK]], "temperature": 0}
        for query in queries:
            query.odds |= _odds(self._step(task, query.prompt, **fields))

    def _add_named(self, task: RemoteTask, queries: list[Query]) -> None:
        for query in queries:
            if not query.odds:
                self._add_top(task, [query], 1)
            if missing := sorted(query.named - query.odds.keys()):
                query.odds |= dict.fromkeys(missing, LEAST) | self._within(task, query, missing, len(missing))

    def _add_among(self, task: RemoteTask, query: Query, tokens: Ids, count: int) -> None:
        query.odds |= self._within(task, query, np.setdiff1d(tokens, list(query.odds)).tolist(), 2 * count)

    def _within(self, task: RemoteTask, query: Query, tokens: list[int], count: int) -> Logprobs:
        """The likeliest of `tokens`, however rare.

        Biased alike above the rest, they head the probabilities after sampling, in their true ratios.
        The anchor, whose own is known, is put a set lead above them and so gives the scale.
        """
        bias = [[token, _LIFT] for token in tokens] + [[self._anchor, _LIFT + _LEAD - query.odds[self._anchor]]]
        fields = {"n_probs": count + 1, "post_sampling_probs": True, "temperature": 1, "samplers": ["temperature"]}
        step = self._step(task, query.prompt, logit_bias=bias, **fields)
        shares = {one["id"]: one["prob"] for one in step["top_probs"]}
        scale = _LEAD - math.log(shares[self._anchor])
        return {token: math.log(shares[token]) + scale for token in shares.keys() & tokens if shares[token]}

    def _probe_split_characters(self) -> bool:
        """Some releases fail on an output that starts inside a character."""
        pieces = self.tokenizer.vocabulary.pieces
        inside = [token for token, piece in enumerate(pieces) if b"\x80" <= piece < b"\xc0"]
        body = self._body([self._anchor], Options(max_tokens=1, logit_bias=dict.fromkeys(inside[:1], _MASK)))
        try:
            self._post(RemoteTask(), body)
        except RemoteError as error:
            if error.status != 500:
                raise
            return False
        return True

    def _step(self, task: RemoteTask, prompt: list[int], **fields: object) -> Json:
        return _steps(self._post(task, self._body(prompt, Options(max_tokens=1, seed=0)) | fields))[0]

    def _post(self, task: RemoteTask, body: Json) -> Json:
        answer = self.client.post(self._route, body, task)
        timings = answer["timings"]
        task.count(prompt_tokens=len(body["prompt"]), completion_tokens=timings["predicted_n"])
        if not task.salt:  # It has one cache for all, so this would tell of other callers' prompts.
            task.count(cached_tokens=timings.get("cache_n", 0))
        return answer

    def _body(self, prompt: list[int], options: Options) -> Json:
        """Every sampling field is sent, since the server has defaults of its own."""
        same = "temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty"
        bias = [[token, value if value > -1e30 else False] for token, value in options.logit_bias.items()]
        return {name: getattr(options, name) for name in same} | {
            **self._model,
            "prompt": prompt,
            "n_predict": options.max_tokens,
            "seed": -1 if options.seed is None else options.seed,
            "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
            "repeat_penalty": options.repetition_penalty,
            "repeat_last_n": self.context if options.penalises else 0,
            "logit_bias": bias + [[tokens[0], False] for tokens in options.banned_tokens if len(tokens) == 1],
            "cache_prompt": True,
            "return_tokens": True,
            "response_fields": _FIELDS,
        }


def _steps(answer: Json) -> list[Json]:
    return list(answer.get("completion_probabilities") or ())


def _odds(step: Json) -> Logprobs:
    return {
        one["id"]: LEAST if one["logprob"] is None else max(one["logprob"], LEAST)
        for one in (*step["top_logprobs"], step)
    }


def _finish(answer: Json) -> str:
    if (reason := answer["stop_type"]) not in ("limit", "eos", "word"):
        raise RemoteError(f"llama-server ended the request with {reason!r:.40}; see its log")
    return "length" if reason == "limit" else "stop"


def _read_tokenizer(client: Client, model: Json, props: Json, width: int) -> Tokenizer:
    """Its tokenize route passes ids through and spells them, which gives the whole vocabulary in one request."""

    def tokenize(content: object, **fields: bool) -> list[Any]:
        return list(client.post(f"{client.root}/tokenize", {**model, "content": content, **fields})["tokens"])

    pieces = [bytes_of(token) for token in tokenize(list(range(width)), with_pieces=True)]
    names = {
        piece.decode(errors="replace"): token
        for token, piece in enumerate(pieces)
        if re.fullmatch(rb" ?[<\[].+[>\]]", piece)
    }
    # A special token is one that its own name does not give when read as text. Ids part the names.
    listed = [part for name in names for part in (name, 0)]
    marked = set(tokenize(listed, parse_special=True)) - set(tokenize(listed, parse_special=False))
    specials = {name: token for name, token in names.items() if token in marked or token == 0}
    infill = Infill.find({name.replace(" ", "▁"): token for name, token in names.items()})
    specials.update(infill.names if infill else {})
    # Told to ignore the end, it lists a ban for every end token.
    probe = {"prompt": [0], "n_predict": 1, "ignore_eos": True, "logit_bias": [[pieces.index(b"a"), _MASK]]}
    bans = client.post(f"{client.root}/completion", model | probe)["generation_settings"]["logit_bias"]
    ends = [ban["token"] for ban in bans if ban["bias"] is None or ban["bias"] < 0]
    for token in *specials.values(), *ends:
        pieces[token] = b""
    return Tokenizer(
        Vocabulary(pieces, specials, ends, placeholders(specials)),
        remembering(lambda text, special: tokenize(text, parse_special=special)),
        prefix=tokenize("", add_special=True)[:1],
        template=props.get("chat_template") or None,
        tool_template=props.get("chat_template_tool_use") or None,
        template_adds_prefix=False,
        roles={role: props[role] for role in ("bos_token", "eos_token") if props.get(role)},
        infill=infill,
    )
