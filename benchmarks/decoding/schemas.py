"""How many real JSON Schemas are accepted, and whether random outputs for them are valid.

The file has a `{"name", "schema"}` object on each line, such as a sample of JSONSchemaBench. A toy model with
random logits writes the outputs, since it strays where a real one would not. `jsonschema` judges them.
"""

import argparse
import gzip
import json
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema
from llguidance import LLMatcher

import tokentree
from tests.toy import BYTES, Toy, random_logits, tokenizer

from ..common import table

JOINED = [b'",', b'"}', b'"]', b'":', b' "', b'{"', b'["', b"},", b"],", b"{}", b"[]", b"true", b"false", b"null"]


def toy() -> tuple[Toy, dict[int, float]]:
    """A model, and the bias that makes it close its strings and objects in good time."""
    words = tokenizer(BYTES + JOINED)
    model = Toy(random_logits(len(words.vocabulary), memory=8), words, context=8192)
    pieces = enumerate(words.vocabulary.pieces)
    return model, {token: 4.0 if b'"' in piece else 1.5 for token, piece in pieces if set(piece) & set(b'"]}')}


def is_valid(schema: Any, value: Any) -> bool:
    judge = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    return bool(judge(schema, format_checker=judge.FORMAT_CHECKER).is_valid(value))


def outcome(model: Toy, schema: Any, **options: Any) -> tuple[str, str]:
    """What became of one sample, and any detail."""
    try:
        result = model.generate("Q", schema=schema, temperature=1, lookup=False, **options)
    except tokentree.InputError as error:
        return "refused", str(error)
    except tokentree.ConstraintError as error:
        return "gave up", str(error)
    if result.finish_reason == "length":
        return "cut short", ""
    try:
        return ("valid", "") if is_valid(schema, result.value) else ("invalid", result.text)
    except Exception as error:  # Such as a pattern that Python's `re` cannot read.
        return "jsonschema cannot judge", repr(error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-tokens", type=int, default=2000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with (gzip.open if arguments.file.suffix == ".gz" else open)(arguments.file, "rb") as file:
        rows = [json.loads(line) for line in file]
    model, bias = toy()
    samples = Counter(invalid=0)
    schemas: Counter[str] = Counter()
    for number, row in enumerate(rows):
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(row["schema"]))
        schemas["accepted by llguidance alone"] += not LLMatcher.validate_grammar(grammar)
        found = []
        for sample in range(arguments.samples):
            seed = (arguments.seed * len(rows) + number) * arguments.samples + sample
            kind, detail = outcome(
                model, row["schema"], seed=seed, logit_bias=bias, max_tokens=arguments.max_tokens
            )
            found.append(kind)
            if detail:
                print(f"{row['name']}, seed {seed}: {kind}: {detail:.300}", flush=True)
        samples.update(found)
        schemas["accepted"] += "refused" not in found
        schemas["with a valid sample"] += "valid" in found
    table(f"{len(rows)} schemas", ["", "schemas"], list(schemas.items()))
    table(f"{arguments.samples} samples of each", ["", "samples"], sorted(samples.items()))


if __name__ == "__main__":
    main()
