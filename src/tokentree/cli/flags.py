"""Flags that several commands share. Each group is a dataclass whose fields become options."""

import functools
import inspect
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .. import InputError

if TYPE_CHECKING:
    from .. import Model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"


@dataclass
class ModelFlags:
    model: Annotated[
        str | None,
        Option(
            "--model",
            "-m",
            envvar="TOKENTREE_MODEL",
            help=f"Hub id, folder, GGUF file, org/repo:QUANT, or a name at --url.  [default: {DEFAULT_MODEL}]",
        ),
    ] = None
    threads: Annotated[int | None, Option(help="CPU threads.  [default: the usable cores]")] = None
    context: Annotated[int | None, Option(help="Most tokens of prompt and output together.")] = None
    device: Annotated[str | None, Option(help="cpu, cuda or mps.  [default: the best present]")] = None
    dtype: Annotated[str | None, Option(help="int8 (fastest on a CPU), float32, bfloat16 or float16.")] = None
    revision: Annotated[str | None, Option(help="Hub branch, tag or commit.")] = None
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run the model's own code.")] = False
    draft_model: Annotated[str | None, Option(help="A small model with the same vocabulary, to guess ahead.")] = (
        None
    )
    url: Annotated[str | None, Option(help="Use this server's model.")] = None
    url_key: Annotated[
        str | None, Option(help="With --url: its key.  [default: OPENAI_API_KEY, for OpenAI or OPENAI_BASE_URL]")
    ] = None
    tokenizer: Annotated[str | None, Option(help="With --url: a hub id, a folder or a tiktoken name.")] = None
    concurrency: Annotated[int | None, Option(help="With --url: most requests in flight.  [default: 16]")] = None

    def load(self, **local: Any) -> "Model":
        from .. import connect, load

        given = {name: value for name, value in asdict(self).items() if value is not None and value is not False}
        remote = given.keys() & {"url", "url_key", "tokenizer", "concurrency"}
        misplaced = remote if self.url is None else given.keys() - remote - {"model"}
        if misplaced:
            relation = "needs" if self.url is None else "does not go with"
            raise InputError(f"--{min(misplaced).replace('_', '-')} {relation} --url")
        if self.url is not None:
            return connect(api_key=given.pop("url_key", None), **given)
        if not given.keys() & {"model", "dtype", "device"} and _int8_is_best():
            given["dtype"] = "int8"
        return load(**{"model": DEFAULT_MODEL, **local, **given})


def _int8_is_best() -> bool:
    """For the default model, which takes 12 GB in float32: whether int8 is installed and no GPU is in sight."""
    has_gpu = sys.platform == "darwin" or shutil.which("nvidia-smi") is not None
    return all(map(find_spec, ("onnx", "onnxruntime"))) and not (has_gpu and find_spec("torch"))


@dataclass
class ChatFlags:
    chat: Annotated[bool, Option("--chat", help="Send the prompt as a user message.")] = False
    system: Annotated[str | None, Option(help="A system message. Implies --chat.")] = None

    def prompt(self, text: str) -> str | list[dict[str, str]]:
        user = [{"role": "user", "content": text}]
        if self.system is not None:
            return [{"role": "system", "content": self.system}, *user]
        return user if self.chat else text


@dataclass
class ThinkFlags:
    think: Annotated[
        str | None, Option(metavar="N", help="Think for at most N tokens before answering; 'on' sets no limit.")
    ] = None
    no_think: Annotated[bool, Option("--no-think", help="Answer without thinking first.")] = False
    template_arg: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="For the chat template: JSON, or else text. Repeatable.")
    ] = None

    def options(self) -> dict[str, Any]:
        """`think` and `template_args`, where they were given."""
        options: dict[str, Any] = {}
        if self.think is not None and self.no_think:
            raise InputError("--think and --no-think contradict each other; leave one out")
        if self.no_think:
            options["think"] = False
        elif self.think == "on":
            options["think"] = True
        elif self.think is not None:
            if not self.think.isdecimal():
                raise InputError(f"--think takes a number of tokens or 'on', not {self.think!r:.40}")
            options["think"] = int(self.think)
        if self.template_arg:
            options["template_args"] = dict(map(_template_argument, self.template_arg))
        return options


def _template_argument(pair: str) -> tuple[str, Any]:
    key, equals, value = pair.partition("=")
    if not key or not equals:
        raise InputError(f"--template-arg takes KEY=VALUE, not {pair!r:.60}")
    try:
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    except (ValueError, RecursionError):
        return key, value


@dataclass
class BeamFlags:
    beams: Annotated[int | None, Option(help="Search with this many beams.")] = None
    beam_mode: Annotated[str | None, Option(help="best (the default), diverse, stochastic or resample.")] = None
    length_penalty: Annotated[float | None, Option(help="Scores are divided by length to this power.")] = None
    early_stopping: Annotated[str | None, Option(help="true, false (the default) or never.")] = None
    beam_groups: Annotated[int | None, Option(help="Groups of diverse beams.  [default: one for each]")] = None
    diversity_penalty: Annotated[float | None, Option(help="For a token that an earlier group took.")] = None
    renormalize: Annotated[bool, Option("--renormalize", help="Share out what the masks forbid.")] = False


@dataclass
class DecodingFlags:
    max_tokens: Annotated[int | None, Option(help="Most tokens to write.")] = None
    temperature: Annotated[float | None, Option("--temperature", "-t", help="0, the default, is greedy.")] = None
    seed: Annotated[int | None, Option(help="Makes sampling repeatable.")] = None
    top_p: Annotated[float | None, Option(help="Sample from this much of the probability.")] = None
    top_k: Annotated[int | None, Option(help="Sample from this many tokens.")] = None
    min_p: Annotated[float | None, Option(help="Drop tokens below this share of the best.")] = None
    presence_penalty: Annotated[float | None, Option(help="Subtracted from tokens already written.")] = None
    frequency_penalty: Annotated[float | None, Option(help="Subtracted for each time written.")] = None
    repetition_penalty: Annotated[float | None, Option(help="Divides the logits of tokens already seen.")] = None
    banned: Annotated[list[str] | None, Option("--ban", help="Text that never appears. Repeatable.")] = None
    lookup: Annotated[bool | None, Option(help="Guess from the prompt and the output so far.")] = None
    deterministic: Annotated[bool, Option("--deterministic", help="Repeat exactly, even when quantised.")] = False
    means: Annotated[str | None, Option(help="With --url: native, steered or logprobs.  [default: the best]")] = (
        None
    )

    def options(self, **more: Any) -> dict[str, Any]:
        """The keyword options, checked now so that a mistake does not wait for the model to load."""
        from ..options import Options

        options = {name: value for name, value in {**asdict(self), **more}.items() if value is not None}
        Options.parse(options)
        return options


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter as its fields."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {one.name: one.annotation for one in parameters if is_dataclass(one.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def flattened(**values: Any) -> None:
        built = {name: group(**{key: values.pop(key) for key in fields[name]}) for name, group in groups.items()}
        command(**values, **built)

    flat = [one for one in parameters if one.name not in groups]
    flat += [one for group in fields.values() for one in group.values()]
    flattened.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in flat])  # type: ignore[attr-defined]
    flattened.__annotations__ = {one.name: one.annotation for one in flat}
    return flattened
