"""Finding llama-server's best flags for a piece of work."""

from collections.abc import Callable, Sequence

from ..common import table

_SIMPLE = "--spec-type ngram-simple --spec-ngram-simple-size-n {} --spec-ngram-simple-size-m {}"
MODES = {
    "plain": "",
    "ngram-mod": "--spec-type ngram-mod",
    "ngram-simple": "--spec-type ngram-simple",
    "ngram-map-k": "--spec-type ngram-map-k",
    # Its defaults suit a GPU. These shorter matches and drafts suit a CPU.
    "ngram-simple 4/7": _SIMPLE.format(4, 7),
    "ngram-simple 6/15": _SIMPLE.format(6, 15),
}


def best_flags(seconds_with: Callable[[str], float], modes: Sequence[str]) -> str:
    """Tries these ways of drafting, then repacking, then attention, and keeps the best of each."""
    choices = [MODES[mode] for mode in modes], ["--repack", "--no-repack"], ["-fa on", "-fa off"]
    best = tuple(values[0] for values in choices)
    seconds: dict[tuple[str, ...], float] = {}
    for at, values in enumerate(choices):
        settings = ((*best[:at], value, *best[at + 1 :]) for value in values)
        seconds |= {one: seconds_with(" ".join(one)) for one in settings if one not in seconds}
        best = min(seconds, key=seconds.__getitem__)
    table("The trial", ["flags", "time"], [[" ".join(key), one / seconds[best]] for key, one in seconds.items()])
    return " ".join(best)
