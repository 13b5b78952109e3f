"""A hosted API on loopback, for its limits and its faults. Its model is random, and its tokenizer tiktoken."""

import json
import select
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import tiktoken

import tokentree

WORDS = [f" {a}{b}".encode() for a in "abcdefghijklmnopqrstuvwxyz" for b in "abcdefghijklmnopqrstuvwxyz"]
PIECES = (
    [bytes([byte]) for byte in range(256)]
    + sorted({word[:2] for word in WORDS})
    + WORDS
    + [word[1:] for word in WORDS]
)
ENCODING = tiktoken.Encoding(
    "fake",
    pat_str=r" ?[a-z]{1,2}|[\s\S]",
    mergeable_ranks={piece: at for at, piece in enumerate(PIECES)},
    special_tokens={},
)
END = len(PIECES)


def random_logits(question, tokens):
    key = zlib.crc32(json.dumps([question, tokens]).encode())
    return 3 * np.random.default_rng(key).standard_normal(END + 1)


def reciting(text):
    """A model that wants to write `text` and end. Off that path it is random."""
    script = [*ENCODING.encode(text), END]

    def logits(question, tokens):
        row = random_logits(question, tokens)
        if tokens == script[: len(tokens)]:
            row[script[len(tokens)]] = 30
        return row

    return logits


@dataclass
class Stall:
    start: str | None = None
    keep_alive: str = ""


def sse(*events):
    return "".join(f"data: {json.dumps(one)}\n\n" for one in events)


class Fake(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64  # A connection that finds the queue full waits for a second.

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.logits = random_logits
        self.kind = "system"
        self.bias_limit, self.obeys_bias, self.logprobs, self.enum = 300, True, "raw", lambda values: values[-1]
        self.refuses, self.faults, self.bodies = set(), [], []
        self.get_faults, self.tokenizes, self.hung_up = [], False, threading.Semaphore(0)
        self.gate, self.lock, self.in_flight, self.most_in_flight = None, threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def connect(self, **settings):
        return tokentree.connect(self.url, **{"tokenizer": ENCODING, **settings})

    def write(self, body):
        messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
        continued = self.kind == "llamacpp" and messages[-1]["role"] == "assistant"
        before = ENCODING.encode(messages[-1]["content"]) if continued else []
        tokens, steps = [], []
        while len(tokens) < body.get("max_tokens", body.get("max_completion_tokens", 200)):
            raw = self.logits(messages[0]["content"], before + tokens)
            biased = raw.copy()
            for token, value in body.get("logit_bias", {}).items() if self.obeys_bias else ():
                biased[int(token)] += value
            if (token := int(biased.argmax())) == END:
                return tokens, steps, "stop"
            shown = raw if self.logprobs == "raw" else biased
            shown = shown - np.logaddexp.reduce(shown)
            top = [entry(int(other), shown) for other in np.argsort(-shown)[: body.get("top_logprobs", 0)]]
            tokens.append(token)
            steps.append(entry(token, shown) | {"top_logprobs": top})
        return tokens, steps, "length"

    def answer(self, body):
        for name in self.refuses & body.keys():
            return 400, {"error": {"message": f"Unsupported parameter: '{name}' is not supported.", "param": name}}
        if len(body.get("logit_bias", {})) > self.bias_limit:
            return 400, {"error": {"message": "Too many keys in logit_bias."}}
        tokens, steps, finish = self.write(body)
        text = ENCODING.decode(tokens)
        if self.kind == "llamacpp" and body["messages"][-1]["role"] == "assistant":
            text = body["messages"][-1]["content"] + text
        if "response_format" in body and self.enum:
            field = body["response_format"]["json_schema"]["schema"]["properties"]["choice"]
            text, finish = json.dumps({"choice": self.enum(field.get("enum", ["free"]))}), "stop"
        logprobs = {"content": steps} if body.get("logprobs") and self.logprobs else None
        choice = {"index": 0, "finish_reason": finish, "logprobs": logprobs}
        choice |= {"message": {"content": text}} if "messages" in body else {"text": text}
        usage = {"prompt_tokens": 10, "completion_tokens": len(tokens)}
        if "prediction" in body:
            usage["completion_tokens_details"] = {"accepted_prediction_tokens": 4, "rejected_prediction_tokens": 3}
        return 200, {"choices": [choice], "usage": usage}


def entry(token, logprobs):
    if token == END:
        return {"token": "<|end|>", "bytes": None, "logprob": logprobs[token]}
    return {
        "token": PIECES[token].decode(errors="replace"),
        "bytes": list(PIECES[token]),
        "logprob": logprobs[token],
    }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        fake = self.server
        self.reply(
            *fake.get_faults.pop(0) if fake.get_faults else (200, {"data": [{"id": "fake", "owned_by": fake.kind}]})
        )

    def do_POST(self):
        fake, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize" and fake.tokenizes:
            tokens = [{"id": token, "piece": list(PIECES[token])} for token in ENCODING.encode(body["content"])]
            return self.reply(200, {"tokens": tokens})
        if not self.path.endswith("/completions"):
            return self.reply(404, {})
        with fake.lock:
            fake.bodies.append(body)
            fake.in_flight += 1
            fake.most_in_flight = max(fake.most_in_flight, fake.in_flight)
            fault = fake.faults.pop(0) if fake.faults else None
        if isinstance(fault, Stall):
            return self.stall(fault)
        if fake.gate:
            fake.gate.wait(10)
        status, answer = fault if isinstance(fault, tuple) else fake.answer(body)
        with fake.lock:
            fake.in_flight -= 1
        if fault == "drop":
            return None
        if not body.get("stream") or status != 200 or isinstance(fault, tuple):
            return self.reply(status, answer)
        (choice,) = answer["choices"]
        events = [
            {"choices": [{"index": 0, "delta": {"content": letter}}]} for letter in choice["message"]["content"]
        ]
        ending = [
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
            answer | {"choices": []},
        ]
        return self.reply(200, sse(*events, *([] if fault == "cut" else ending)))

    def stall(self, stall):
        """Never finish the answer, and report when the client hangs up."""
        if stall.start is not None:
            self.reply(200, stall.start)
        with suppress(OSError):
            while not select.select([self.connection], [], [], 0.02)[0]:
                self.wfile.write(stall.keep_alive.encode())
        self.server.hung_up.release()

    def reply(self, status, answer):
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if isinstance(answer, str) else "application/json")
        self.send_header("Retry-After", "0.001")
        self.end_headers()
        self.wfile.write((answer if isinstance(answer, str) else json.dumps(answer)).encode())

    def log_message(self, *_):
        pass
