"""Numbers are kept short, since a model that is denied the number it wants goes on with zeros for ever."""

import math
from decimal import Decimal

MAX_WHOLE_DIGITS = 40
MAX_FRACTION_DIGITS = 17
MAX_EXPONENT_DIGITS = 3


def digits_left(number: bytes, extra: int) -> int:
    """How many more may follow in the part that `number` ends in. Below 0 if it is too long, or infinite."""
    mantissa, _, exponent = number.lower().partition(b"e")
    whole, _, fraction = mantissa.lstrip(b"-").partition(b".")
    if exponent:
        return MAX_EXPONENT_DIGITS - len(exponent.lstrip(b"+-")) if math.isfinite(float(number)) else -1
    return extra + (MAX_FRACTION_DIGITS - len(fraction) if fraction else MAX_WHOLE_DIGITS - len(whole))


def extra_digits(number: float) -> int:
    """How many more digits than usual it takes to write `number`, and those next to it."""
    whole, _, fraction = format(abs(Decimal(str(number))), "f").partition(".")
    return max(len(whole) + 1 - MAX_WHOLE_DIGITS, len(fraction) + 1 - MAX_FRACTION_DIGITS, 0)
