"""Tool results as a model would copy them into a call: without line numbers, and escaped as its format needs."""

import json
import re
from collections.abc import Iterator, Sequence

_NUMBER = re.compile(r"(?m)^ *L?\d+(?:\t|→|[:|] ?)")
_MOST = 1 << 17  # Characters, of the latest results.


def as_copied(results: Sequence[str], *, escapes: bool) -> Iterator[str]:
    """Only those that then differ from how the prompt has them."""
    left = _MOST
    for result in reversed(results):
        text, count = _NUMBER.subn("", result[:left])
        text = text if count > 1 else result[:left]
        text = json.dumps(text, ensure_ascii=False)[1:-1] if escapes else text
        if text != result[:left]:
            yield text
        left = max(left - len(result), 0)
