"""A model whose answers a test writes, as a function of the text that it is shown."""

import re
from contextlib import nullcontext

from benchmarks.edits.accuracy import Replay
from tests.toy import END
from tokentree import Choice, Completion, Model, Stats
from tokentree.tasks.edit import edit_files

NOTES = {"English-speaking": "In English: ", "Copy the one line": "Line: ", "Which line of yours": "Cause: "}


class Quarters:
    """A tokenizer with four bytes to a token."""

    def continuation(self, data, lossy):
        return range(0, len(data), 4)


class Scripted:
    """`rewrite` gives the new text, or with `raw` the whole answer.

    To a question it answers with the first of `says` that is among the options, or else is in one. A saying such as
    "new name? => total" is only for questions with those words. Failing that it says no, and names no more parts.
    """

    predicts = True
    edit = Model.edit

    def __init__(self, rewrite=lambda text: text, *says, hosted=False, raw=False, context=2048, seconds=0.0):
        self.rewrite, self.says, self.raw, self.seconds = rewrite, says, raw, seconds
        self.tokenizer = None if hosted else Quarters()
        self.context = None if hosted else context
        self.prompts, self.texts, self.options, self.questions, self.notes = [], [], [], [], []

    def edit_files(self, *arguments, **options):
        return edit_files(self, *arguments, **options)

    def choose_many(self, prompts, options, **settings):
        question = prompts[0][-1]["content"]
        self.questions.append((prompts[0], options, settings))
        cues = (saying.rpartition(" => ") for saying in self.says)
        wanted = [answer for cue, _, answer in cues if cue in question]
        fitting = (one for answer in wanted for one in options if answer in one)
        usual = options[0 if options[0] in ("It is carried out", "English") or "Which part" in question else -1]
        value = next(fitting, usual)
        yield Choice(value, {value: 1.0}, Stats(prompt_tokens=100, forward_passes=1, prefill_seconds=self.seconds))

    def stream(self, prompt, **options):
        requests = [message["content"] for message in prompt if message["role"] == "user"]
        for cue, label in NOTES.items():
            if cue in requests[-1]:
                self.notes.append(prompt)
                said = [saying.removeprefix(label) for saying in self.says if saying.startswith(label)]
                return nullcontext(Replay(Completion("".join(said), [], "stop", Stats())))
        self.prompts.append(prompt)
        self.options.append(options)
        request = requests[-2 if "Write it again" in requests[-1] else -1]
        found = re.search(r"(?ms)^(?:<code>\n(.*?)</code>\n\n<edit>|(```+)\w*\n(.*?)^\2$)", request)
        self.texts.append(found[1] or found[3] or "" if found else "")
        opening, _, begun = prompt[-1]["content"].partition("\n") if self.tokenizer else ("", "", "")
        closing = "</code>" if "<edit>" in request else re.match("`*", opening)[0] or "````"
        text = self.rewrite(self.texts[-1])
        if not self.raw:
            text += closing
            text = (
                text.removeprefix(begun) if self.tokenizer else f"Here:\n{closing.replace('/', '')}\n{text}\nDone."
            )
        stop = options.get("stop")
        stop = stop if stop and stop in text else None
        text = text.partition(stop)[0] if stop else text
        return nullcontext(
            Replay(Completion(text, [2 if stop else END], "stop", Stats(forward_passes=1), stop=stop))
        )


def swapping(*pairs):
    def rewrite(text):
        for old, new in zip(pairs[::2], pairs[1::2], strict=True):
            text = text.replace(old, new)
        return text

    return rewrite


def in_turn(*answers):
    """The last answer is given again and again."""
    left = list(answers)
    return lambda text: (left.pop(0) if len(left) > 1 else left[0])(text)


MEANT = "Does the instruction say => Yes"


def renaming(old, new, *says):
    return "Rename an identifier", f"old name? => `{old}`", f"new name? => `{new}`", *says, f"Rename `{old}` to"


def padding(count=60, name="filler"):
    return "".join(f"\n\ndef {name}_{number}(value):\n    return value + {number}\n" for number in range(count))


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
