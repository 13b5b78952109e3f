"""llama-server, through its own routes."""

import math
import re
from collections.abc import Generator
from functools import lru_cache
from typing import Any

import numpy as np

from ...constraints.formats import OutputFormat
from ...options import Options
from ...text.infill import Infill
from ...text.tokenizer import Tokenizer
from ...text.vocabulary import Ids, Vocabulary, placeholders
from ..client import Client, Json
from ..pool import Call
from .protocol import LEAST, Odds, Server, Written, cut_off

_TOP = 256
_MASK = 1000.0  # A bias that leaves all other tokens no chance, and float32 logits four decimals.
_LIFT, _LEAD = 60.0, 16.0  # See `_within`.
_FIELDS = ["content", "tokens", "stop", "stop_type", "timings", "completion_probabilities"]


class Llama(Server):
    name = "llama-server"
    penalises_prompt = True

    def __init__(self, client: Client, card: Json, tokenizer: Tokenizer | None) -> None:
        self._model = {"model": card["id"]}
        props = client.get(f"{client.root}/props")
        self.context = props["default_generation_settings"]["n_ctx"]
        super().__init__(client, tokenizer or _read_tokenizer(client, self._model, props, card["meta"]["n_vocab"]))
        self._route = f"{client.root}/completion"
        # It reports nothing for a token that ends inside a character, so scoring makes it write this one.
        (self._anchor,) = self.tokenizer.vocabulary.prefixes_of(b"a")

    def write(
        self, call: Call, prompt: list[int], options: Options, more: Json, *, stream: bool
    ) -> Generator[Written]:
        body = self._body(prompt, options) | more | {"n_probs": max(options.logprobs or 0, 1) * options.scored}
        if not stream:
            answer = self._post(call, body | {"stop": options.stop})
            steps = _steps(answer)
            for token in answer["tokens"]:
                yield Written(token, _odds(steps.pop(0)) if steps and steps[0]["id"] == token else {}, None)
            yield Written(-1, {}, _finish(answer))
            return
        call.count(prompt_tokens=len(prompt))
        events = self.client.events(self._route, body, call)
        try:
            for event in events:
                if event.get("stop"):
                    yield Written(-1, {}, _finish(event))
                    return
                for token in event.get("tokens", ()):
                    # The ids of a character's first bytes are left out, but its text is there.
                    data, piece = event["content"].encode(), self.tokenizer.vocabulary.pieces[token]
                    lost = (
                        self.tokenizer.continuation(data.removesuffix(piece), lossy=True)
                        if piece and data.endswith(piece)
                        else []
                    )
                    call.count(completion_tokens=len(lost) + 1)
                    yield from (Written(one, {}, None) for one in lost)
                    yield Written(token, next(map(_odds, _steps(event)), {}), None)
            raise cut_off()
        finally:
            events.close()

    def draw(self, call: Call, prompt: list[int], options: Options, allowed: Ids) -> int:
        body, width = self._body(prompt, options), len(self.tokenizer.vocabulary) - 1
        if 2 * len(allowed) > width or options.repetition_penalty != 1:  # That penalty would scale a lift.
            body["logit_bias"] += [[token, False] for token in np.setdiff1d(np.arange(width), allowed).tolist()]
        else:
            body["logit_bias"] += [[token, _MASK] for token in allowed.tolist()]
        return int(self._post(call, body | {"n_predict": 1})["tokens"][0])

    def constraint(self, shape: OutputFormat) -> Json | None:
        if shape.json_schema is not None:
            return {"json_schema": shape.json_schema}
        return {"grammar": shape.gbnf} if shape.gbnf else None

    def _top(self, call: Call, prompts: list[list[int]], count: int) -> list[Odds]:
        bias = [[self._anchor, _MASK]]
        return [
            _odds(self._step(call, one, n_probs=_TOP + 2 * count, logit_bias=bias, temperature=0))
            for one in prompts
        ]

    def _named(self, call: Call, prompts: list[list[int]], tokens: list[set[int]], known: list[Odds]) -> None:
        for prompt, wanted, odds in zip(prompts, tokens, known, strict=True):
            if wanted and not odds:
                odds.update(self._top(call, [prompt], 1)[0])
            if missing := sorted(wanted - odds.keys()):
                odds.update(dict.fromkeys(missing, LEAST) | self._within(call, prompt, missing, len(missing), odds))

    def _among(self, call: Call, prompt: list[int], tokens: Ids, count: int, known: Odds) -> None:
        known.update(self._within(call, prompt, np.setdiff1d(tokens, list(known)).tolist(), 2 * count, known))

    def _within(self, call: Call, prompt: list[int], tokens: list[int], count: int, known: Odds) -> Odds:
        """The likeliest of `tokens`, however rare.

        Biased alike above the rest, they head the probabilities after sampling, in their true ratios.
        The anchor, whose own is known, is put a set lead above them and so gives the scale.
        """
        bias = [[token, _LIFT] for token in tokens] + [[self._anchor, _LIFT + _LEAD - known[self._anchor]]]
        fields = {"n_probs": count + 1, "post_sampling_probs": True, "temperature": 1, "samplers": ["temperature"]}
        shares = {
            one["id"]: one["prob"] for one in self._step(call, prompt, logit_bias=bias, **fields)["top_probs"]
        }
        scale = _LEAD - math.log(shares[self._anchor])
        return {token: math.log(shares[token]) + scale for token in shares.keys() & tokens if shares[token]}

    def _step(self, call: Call, prompt: list[int], **fields: object) -> Json:
        return _steps(self._post(call, self._body(prompt, Options(max_tokens=1, seed=0)) | fields))[0]

    def _post(self, call: Call, body: Json) -> Json:
        answer = self.client.post(self._route, body, call)
        timings = answer["timings"]
        call.count(
            prompt_tokens=len(body["prompt"]),
            completion_tokens=timings["predicted_n"],
            cached_tokens=timings.get("cache_n", 0),
        )
        return answer

    def _body(self, prompt: list[int], options: Options) -> Json:
        """Every sampling field is sent, since the server has defaults of its own."""
        same = "temperature", "top_k", "top_p", "min_p", "presence_penalty", "frequency_penalty"
        bias = [[token, value if value > -1e30 else False] for token, value in options.logit_bias.items()]
        return (
            {name: getattr(options, name) for name in same}
            | self._model
            | {
                "prompt": prompt,
                "n_predict": options.max_tokens,
                "seed": options.seed,
                "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"],
                "repeat_penalty": options.repetition_penalty,
                "repeat_last_n": self.context if options.penalises else 0,
                "logit_bias": bias + [[tokens[0], False] for tokens in options.banned_tokens if len(tokens) == 1],
                "cache_prompt": True,
                "return_tokens": True,
                "response_fields": _FIELDS,
            }
        )


def _steps(answer: Json) -> list[Json]:
    return list(answer.get("completion_probabilities") or ())


def _odds(step: Json) -> Odds:
    return {
        one["id"]: LEAST if one["logprob"] is None else max(one["logprob"], LEAST)
        for one in (*step["top_logprobs"], step)
    }


def _finish(answer: Json) -> str:
    return "length" if answer["stop_type"] == "limit" else "stop"


def _read_tokenizer(client: Client, model: Json, props: Json, width: int) -> Tokenizer:
    """Its tokenize route passes ids through and spells them, which gives the whole vocabulary in one request."""

    def tokenize(content: object, **fields: bool) -> list[Any]:
        return list(client.post(f"{client.root}/tokenize", {**model, "content": content, **fields})["tokens"])

    @lru_cache(maxsize=1024)
    def remembered(text: str, special: bool) -> list[int]:
        return tokenize(text, parse_special=special)

    spelled = (one["piece"] for one in tokenize(list(range(width)), with_pieces=True))
    pieces = [piece.encode() if isinstance(piece, str) else bytes(piece) for piece in spelled]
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
    probe = {
        **model,
        "prompt": [0],
        "n_predict": 1,
        "ignore_eos": True,
        "logit_bias": [[pieces.index(b"a"), _MASK]],
    }
    bans = client.post(f"{client.root}/completion", probe)["generation_settings"]["logit_bias"]
    ends = [ban["token"] for ban in bans if ban["bias"] is None or ban["bias"] < 0]
    for token in *specials.values(), *ends:
        pieces[token] = b""
    return Tokenizer(
        Vocabulary(pieces, specials, ends, placeholders(specials)),
        lambda text, special: (
            list(remembered(text, special)) if len(text) < 1000 else tokenize(text, parse_special=special)
        ),
        prefix=tokenize("", add_special=True)[:1],
        template=props.get("chat_template") or None,
        template_adds_prefix=False,
        roles={role: props[role] for role in ("bos_token", "eos_token") if props.get(role)},
        infill=infill,
    )
