"""The chat templates that llama.cpp collects, each on a made-up vocabulary of bytes and its own markers."""

import re
from functools import cache

from tokentree.tokenizer.tokenizer import Tokenizer
from tokentree.tokenizer.vocabulary import Vocabulary
from tools import assets

FOLDER = assets.llama_source() / "models/templates"
NAMES = sorted(file.stem for file in FOLDER.glob("*.jinja"))
ENDS = [
    *("</s>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|return|>", "<|call|>", "<|END_OF_TURN_TOKEN|>"),
    *("<seed:eos>", "<|message_sep|>", "<|ifm|im_end|>", "<|end_of_msg|>", "<end_of_sentence>", "[e~[", "<sep>"),
    *("<SPECIAL_12>", "<｜end▁of▁sentence｜>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|end_of_text|>"),
    *("<|role_end|>", "<|eot|>", "</assistant>", "<｜hy_eos:opensource｜>", "<|content_model_end_sampling|>"),
    *("<|calls|>", "<|flush|>", "<|assistant_end|>"),
]
MARKER = re.compile(r"<[|｜][^<>\s{}']+>|<[\w:]+[|｜]>|\[[A-Z_/]{3,}\]|</?(?:think|tool_call|arg_value)>|｜DSML｜")


def byte_tokenizer(template, names, ends, pieces=()):
    """Special tokens, then every byte, then `pieces`, which are preferred wherever they fit."""
    names = list(dict.fromkeys(["<s>", "</s>", *ends, *names]))
    specials = {name: token for token, name in enumerate(names)}
    table = [*[b""] * len(names), *(bytes([byte]) for byte in range(256)), *pieces]
    ids = {piece: token for token, piece in enumerate(table) if piece}
    special = re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")
    piece = re.compile(b"|".join([*map(re.escape, sorted(pieces, key=len, reverse=True)), b"(?s:.)"]))

    def native(text, parse):
        tokens = []
        for at, part in enumerate(special.split(text) if parse else [text]):
            tokens += [specials[part]] if at % 2 else map(ids.get, piece.findall(part.encode()))
        return tokens

    vocabulary = Vocabulary(table, specials, [specials[name] for name in ["</s>", *ends]])
    return Tokenizer(vocabulary, native, template=template, roles={"bos_token": "<s>", "eos_token": "</s>"})


@cache
def tokenizer_for(name, special=True):
    """With `special`, the template's markers are special tokens. Without, only its ends are."""
    template = (FOLDER / f"{name}.jinja").read_text()
    ends = ENDS + (["<|end|>"] if re.search("Phi|Apriel", name) else [])
    return byte_tokenizer(template, MARKER.findall(template) if special else [], ends)


def shown(tokenizer, tokens):
    """The text, with each special token in double brackets."""
    names = {token: name for name, token in tokenizer.vocabulary.specials.items()}
    return b"".join(tokenizer.vocabulary.pieces[t] or f"⟦{names[t]}⟧".encode() for t in tokens).decode()
