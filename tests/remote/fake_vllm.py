"""vLLM's completions route over a toy model, with the limits that its source sets."""

import json
import threading
from http.server import ThreadingHTTPServer

import numpy as np

import tokentree
from tests.remote.fake import Fake, Handler, sse


class FakeVllm(ThreadingHTTPServer):
    """It has no grammar engine, like one whose reasoning parser waits for a block that never closes."""

    daemon_threads = True
    request_queue_size = Fake.request_queue_size

    def __init__(self, toy, *, speculates=False):
        super().__init__(("127.0.0.1", 0), VllmHandler)
        self.toy, self.speculates = toy, speculates
        self.kind, self.get_faults, self.bodies, self.finish = "vllm", [], [], None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def connect(self, **settings):
        url = f"http://127.0.0.1:{self.server_port}/v1"
        return tokentree.connect(url, "fake", "none", self.toy.tokenizer, **settings)

    def steps(self, prompt, body):
        """Each token, the log-probabilities that go with it, and how the output ends there."""
        tokens, noise = list(prompt), np.random.default_rng(body["seed"])
        for count in range(1, body["max_tokens"] + 1):
            raw = self.toy.runtime.logits(tokens).astype(float)
            raw -= np.logaddexp.reduce(raw)
            scores = raw.copy()
            for token, bias in (body["logit_bias"] or {}).items():
                scores[int(token)] += bias
            if allowed := body.get("allowed_token_ids"):
                scores[np.setdiff1d(np.arange(len(scores)), allowed)] = -np.inf
            if body["temperature"]:
                scores = scores / body["temperature"] + noise.gumbel(size=len(scores))
            tokens.append(token := int(scores.argmax()))
            named = body.get("logprob_token_ids")
            listed = [token, *(named or np.argsort(-raw)[: body.get("logprobs", 0)])]
            finish = "length" if count == body["max_tokens"] else None
            finish = "stop" if token in self.toy.tokenizer.vocabulary.ends else finish
            yield token, {f"token_id:{one}": raw[one] for one in listed}, finish and (self.finish or finish)
            if finish:
                return

    def refusal(self, body):
        if len(body.get("stop", ())) > 4:
            return "List should have at most 4 items: stop"
        if self.speculates and (body["logit_bias"] or body["min_p"]):
            return "The min_p and logit_bias sampling parameters are not yet supported with speculative decoding."
        if max(len(body.get("allowed_token_ids", ())), len(body["logit_bias"] or ())) > 1024:
            return "Too many token IDs."
        return None


class VllmHandler(Handler):
    def do_GET(self):
        card = {"id": "fake", "owned_by": "vllm", "max_model_len": self.server.toy.context}
        self.reply(*self.server.get_faults.pop(0) if self.server.get_faults else (200, {"data": [card]}))

    def do_POST(self):
        fake, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/completions":
            return self.reply(404, {})
        fake.bodies.append(body)
        if refusal := fake.refusal(body):
            return self.reply(400, {"error": {"message": refusal}})
        if fake.speculates and "logprob_token_ids" in body:
            return self.reply(500, {"error": {"message": "list index out of range"}})

        def choice(index, steps):
            tokens, logprobs, finishes = zip(*steps, strict=True)
            listed = {"top_logprobs": logprobs} if "logprobs" in body else None
            return {"index": index, "token_ids": tokens, "logprobs": listed, "finish_reason": finishes[-1]}

        outputs = [list(fake.steps(prompt, body)) for prompt in body["prompt"]]
        if body.get("stream"):
            return self.reply(200, sse(*({"choices": [choice(0, [step])]} for step in outputs[0])))
        usage = {"prompt_tokens": sum(map(len, body["prompt"])), "completion_tokens": sum(map(len, outputs))}
        return self.reply(200, {"choices": [choice(*pair) for pair in enumerate(outputs)], "usage": usage})
