"""The regexes that users write, alone or in a Lark grammar."""

import re

_REGEX_PARTS = re.compile(r"\\.|\[\^?\]?|\]", re.DOTALL)
_LARK_PARTS = re.compile(r'"(?:\\.|[^"\\\n])*"|(?://|#)[^\n]*|(/(?:\\.|[^/\\])+/)')


def with_ascii_digits(pattern: str) -> str:
    r"""`\d` becomes `[0-9]`. Where it is negated it stays, so that neither reading of it is broken."""
    negations: list[bool] = []  # One for each class that is open.

    def rewrite(found: re.Match[str]) -> str:
        part = found[0]
        if part.startswith("["):
            negations.append("^" in part)
        elif part == "]" and negations:
            negations.pop()
        if part != r"\d" or sum(negations) % 2:
            return part
        return "0-9" if negations else "[0-9]"

    return _REGEX_PARTS.sub(rewrite, pattern)


def lark_with_ascii_digits(grammar: str) -> str:
    return _LARK_PARTS.sub(lambda found: with_ascii_digits(found[1]) if found[1] else found[0], grammar)
