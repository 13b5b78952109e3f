"""Each source of guesses alone and all together, with 135M drafting for 1.7B."""

import argparse
from itertools import islice

import tokentree
from tools.assets import LARGE, SMALL, gguf

from ..common import rounds
from .jobs import edit_jobs, free_jobs, really_changing
from .peers import ours, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    model, helper = (tokentree.load(gguf(name), device="cpu") for name in (LARGE, SMALL))
    edits = list(islice(really_changing(model, edit_jobs(arguments.seed)), arguments.edits))
    runners = {
        "plain": ours(model, drafts=False),
        "draft model": ours(model, drafts=False, draft_model=helper),
        "lookup": ours(model, drafts=True, prediction=None),
        "prediction": ours(model, drafts=True, lookup=False),
        "all together": ours(model, drafts=True, draft_model=helper),
    }
    rounds(runners, free_jobs(1, 12))
    report("Unsteered edits", runners, edits)
    del runners["prediction"]
    report("Free writing", runners, free_jobs(5, 32))


if __name__ == "__main__":
    main()
