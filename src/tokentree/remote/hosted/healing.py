"""Healing on a hosted API: one step under a mask, from before the prompt's last bytes."""

from ...engine.decoding.healing import roll_back
from ..client import Json
from ..tasks import RemoteTask
from .api import HostedApi


def heal(api: HostedApi, task: RemoteTask, body: Json, mode: str) -> str | None:
    """The text that follows the prompt of `body`, a request for one token. Nothing if it cannot be healed."""
    if "logit_bias" in api.refused or not (tokenizer := api.tokenizer()):
        return None
    prompt, vocabulary, limit = body["prompt"], tokenizer.vocabulary, api.bias_limit
    data = prompt.encode()
    _, owed = roll_back(vocabulary, tokenizer.continuation(data[-1000:], lossy=True), mode)
    fitting = sorted(vocabulary.starting_with(owed).tolist())
    if len(fitting) == 1:  # Only the prompt's own token fits.
        return ""
    head = data.removesuffix(owed).decode(errors="ignore")
    tail = owed.decode(errors="ignore")
    if not head or head + tail != prompt:
        return None
    mask = {"logit_bias": dict.fromkeys(fitting[:limit], 100)}
    tries = [{}, mask] if len(fitting) > limit else [mask]  # Where many fit, one may come unasked.
    for fields in tries:
        text: str = api.choice(task, body | {"prompt": head, **fields}, ["logit_bias"])["text"]
        if text.startswith(tail) and "\ufffd" not in text:
            return text[len(tail) :]
    return None
