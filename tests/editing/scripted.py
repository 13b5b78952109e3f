"""A model whose answers a test writes, as a function of the text that it is shown."""

import re
from contextlib import nullcontext
from types import SimpleNamespace

from tests.toy import BYTES, END, tokenizer
from tokentree import Choice, Completion, Stats
from tokentree.editing import edit


def shown(request):
    """The text to rewrite, and what must close it."""
    if found := re.search(r"(?s)<code>\n(.*?)</code>\n\n<edit>", request):
        return found[1], "</code>"
    *_, found = re.finditer(r"(?ms)^(```+)\w*\n(.*?)^\1$", request)
    return found[2], found[1]


class Scripted:
    """`rewrite` gives the new text. With `raw` it gives the whole answer. `pick` chooses among options."""

    predicts = True

    def __init__(self, rewrite=lambda text: text, *, pick=None, hosted=False, raw=False, context=8192):
        self.rewrite, self.pick, self.raw = rewrite, pick, raw
        self.tokenizer = None if hosted else tokenizer(BYTES)
        self.context = None if hosted else context
        self.requests, self.texts, self.options, self.questions, self.batches = [], [], [], [], []

    def edit(self, *arguments, **options):
        return edit(self, *arguments, **options)

    def stream(self, prompt, **options):
        self.batches.append(1)
        return nullcontext(SimpleNamespace(result=self.answer(prompt, options)))

    def generate_many(self, requests):
        self.batches.append(len(requests))
        return iter([self.answer(request.prompt, request.options) for request in requests])

    def choose_many(self, requests, options):
        for request in requests:
            self.questions.append((user(request.prompt), options))
            value = self.pick(user(request.prompt), options) if self.pick else options[0]
            shares = value if isinstance(value, dict) else {value: 1.0}
            yield Choice(max(shares, key=shares.get), shares, Stats(forward_passes=1))

    def answer(self, prompt, options):
        self.requests.append(user(prompt))
        self.options.append(options)
        if "Reply with the line that imports" in self.requests[-1]:
            return Completion(self.rewrite(self.requests[-1]), [2], "stop", Stats(forward_passes=1))
        body, closing = shown(self.requests[-1])
        self.texts.append(body)
        text = self.rewrite(body)
        if not self.raw:
            text += closing
            text = text if self.tokenizer else f"Here it is:\n{closing.replace('/', '')}\n{text}\nDone."
        stop = options.get("stop")
        stopped = bool(stop) and stop in text
        text = text[: text.index(stop)] if stopped else text
        return Completion(text, [2 if stopped else END], "stop", Stats(forward_passes=1))


def user(prompt):
    return next(message["content"] for message in prompt if message["role"] == "user")


def replacing(*pairs, **settings):
    def rewrite(text):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            text = text.replace(old, new)
        return text

    return Scripted(rewrite, **settings)


def padding(count=15):
    return "".join(f"\n\ndef filler_{number}(value):\n    return value + {number}\n" for number in range(count))


SHOP = f'''"""A shop."""

import os

TAX_RATE = 0.2


def round_cents(amount):
    return round(amount, 2)


class Shop:
    """Sells things."""

    def __init__(self, items):
        self.items = items

    # What the customer pays.
    @property
    def total(self):
        """The sum, with tax."""
        net = sum(item.price for item in self.items)

        # Tax comes last.
        return net * (1 + TAX_RATE)

    def close(self):
        print("Goodbye, come again")


class Depot:
    def close(self):
        os.remove("depot.lock")
{padding()}'''
