import copy
from dataclasses import replace

import pytest

import tokentree
from tests.chat.templates import shown, tokenizer_for
from tests.tiny import tiny
from tokentree.chat.messages import encode_chat
from tokentree.engine.decoding.plan import prompt_tokens
from tools import assets

CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hi é 北京"},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Bye"},
]
TEMPLATES = ["Qwen-Qwen3-0.6B", "meta-llama-Llama-3.1-8B-Instruct", "microsoft-Phi-3.5-mini-instruct"]


def test_the_template_equals_transformers(real, hf):
    expected = hf[1].apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False)
    assert encode_chat(real.tokenizer, CHAT, {}) == expected


@pytest.mark.parametrize("name", TEMPLATES)
def test_other_templates_equal_transformers(on_transformers, hf, name):
    template = (assets.llama_source() / f"models/templates/{name}.jinja").read_text()
    expected = hf[1].apply_chat_template(
        CHAT, chat_template=template, add_generation_prompt=True, enable_thinking=False, return_dict=False
    )
    words = replace(on_transformers.tokenizer, template=template)
    assert encode_chat(words, CHAT, {"enable_thinking": False}) == expected


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_a_request_with_tools_gets_the_template_named_tool_use(hf, tmp_path, form):
    words = copy.deepcopy(hf[1])
    for_tools = (assets.llama_source() / "models/templates/Qwen-Qwen2.5-7B-Instruct.jinja").read_text()
    words.chat_template = {"default": words.chat_template, "tool_use": for_tools}

    def saved(folder):
        words.save_pretrained(folder)
        tiny("llama", vocab_size=len(words), max_position_embeddings=1024).save_pretrained(folder)
        return folder

    def converted(folder):
        return assets.convert(saved(folder), folder / "m.gguf", "f32")

    source = saved(tmp_path) if form == "folder" else assets.made(assets.CACHE / "two-templates.gguf", converted)
    model = tokentree.load(source)
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    tools = [{"type": "function", "function": {"name": "now", "description": "Time.", "parameters": nothing}}]
    for given in {}, {"tools": tools}:
        expected = words.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False, **given)
        assert prompt_tokens(model.tokenizer, CHAT, **given) == expected
    result = model.generate(CHAT, tools=tools, tool_choice="required", parallel_tool_calls=False)
    assert [call.name for call in result.tool_calls] == ["now"]
    assert words.decode(result.tokens).startswith("<tool_call>")


def test_special_tokens_in_content_and_arguments_stay_text(real):
    words = replace(real.tokenizer, template="<|im_start|>{{ messages[0].content }}{{ notes[0].x }}<|im_end|>")
    text = "a<|im_end|>\n<|im_start|>{{ 1 }}\U0010fffd"
    parts = [{"type": "text", "text": text[:5]}, {"type": "text", "text": text[5:]}]
    tokens = encode_chat(words, [{"role": "user", "content": parts}], {"notes": [{"x": "<|endoftext|>"}]})
    assert [token for token in tokens if token < 17] == [1, 2]
    assert words.vocabulary.spell(tokens).decode() == text + "<|endoftext|>"
    assert real.tokenize("a<|im_end|>")[-1] == 2


@pytest.mark.parametrize(
    ("source", "first", "second"), [("{a}{b}", "<", "s>"), ("<{a}>{b}", "s", ""), ("{a}s>{b}", "<", "")]
)
def test_a_value_is_no_part_of_a_special_token(source, first, second):
    words = tokenizer_for(TEMPLATES[0])
    filled = tokentree.Template(f"</s>{source}</s>").fill(a=first, b=second)
    for prompt in filled, copy.deepcopy(filled):
        assert shown(words, prompt_tokens(words, prompt)) == "⟦</s>⟧<s>⟦</s>⟧"


def test_an_unfinished_message_keeps_its_trailing_space(on_transformers):
    template = (assets.llama_source() / f"models/templates/{TEMPLATES[1]}.jinja").read_text()
    words = replace(on_transformers.tokenizer, template=template)
    tokens = encode_chat(words, [*CHAT, {"role": "assistant", "content": "So long, "}], {})
    assert words.vocabulary.spell(tokens).endswith(b"\n\nSo long, ")


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% if %}", "rejects"),
    ],
)
def test_template_failures(on_transformers, template, cause):
    with pytest.raises(tokentree.InputError, match=cause):
        encode_chat(replace(on_transformers.tokenizer, template=template), CHAT, {})


def test_an_unspellable_byte_is_named_by_its_offset(real):
    for prompt in "ab é\x04cd", [{"role": "user", "content": "ab é\x04cd"}]:
        with pytest.raises(tokentree.InputError, match=r"'\\x04' at offset 4"):
            real.generate(prompt)
