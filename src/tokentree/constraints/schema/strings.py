"""What `pattern` and `format` mean: exactly, for the checker, and as nearly as llguidance can enforce."""

import datetime
import ipaddress
import re
import warnings
from collections.abc import Callable
from threading import Lock
from typing import Any, NamedTuple

import regex
from cachetools import LRUCache, cached

from ...errors import ConstraintError

_MATCH_SECONDS = 1.0
_MAX_SIZE = 100_000  # Of a pattern with its counted repeats written out, as the `regex` module compiles it.
_PARTS = regex.compile(
    r"\\k<\w+>|\\[pPxu]\{[^}]*\}|\\.|\[\^?(?:\\.|[^\\\]])*\]|\(\?<?[=!]|\{\d+(?:,\d*)?\}|.", regex.DOTALL
)
_LOOKAROUND = "(?=", "(?!", "(?<=", "(?<!"


def compiled(pattern: str) -> "regex.Pattern[str] | None":
    """`None` if it is not a regular expression, or is too large."""
    return _compile(pattern)[0]


@cached(LRUCache(2 * _MAX_SIZE, lambda entry: max(entry[1], _MAX_SIZE // 256)), lock=Lock())
def _compile(pattern: str) -> "tuple[regex.Pattern[str] | None, int]":
    """The program, and about how large it is."""
    parts = _PARTS.findall(pattern)
    size = max(_unrolled_size(parts), len(pattern))
    if size > _MAX_SIZE:
        return None, size
    try:
        return regex.compile("".join(map(_for_python, parts)), cache_pattern=False), size
    except (regex.error, RecursionError, OverflowError, ValueError):
        return None, size


def _unrolled_size(parts: list[str]) -> int:
    sizes, last = [0], 1
    for part in parts:
        if part.startswith("("):
            sizes.append(0)
            continue
        if part.startswith("{") and len(part) > 1:
            last *= max(int(part[1:-1].partition(",")[0][:12]) - 1, 0)
        else:
            last = sizes.pop() if part == ")" and len(sizes) > 1 else 1
        sizes[-1] += last
    return sum(sizes)


def _for_python(part: str) -> str:
    """JavaScript and Rust spell a few things in ways that Python does not know."""
    if part.startswith("\\k<"):
        return f"(?P={part[3:-1]})"
    part = re.sub(r"\\[xu]\{([0-9A-Fa-f]{1,6})\}", lambda found: f"\\U{found[1]:0>8}", part)
    return "(?s:.)" if part == "[^]" else part


def matches(pattern: str, text: str) -> bool:
    program = compiled(pattern)
    try:
        return bool(program and program.search(text, timeout=_MATCH_SECONDS))
    except TimeoutError:
        raise ConstraintError(f"the pattern {pattern!r:.80} takes too long to match; simplify it") from None


def named_groups(pattern: str, text: str) -> dict[str, tuple[int, int]]:
    """The span of each named group that takes part in matching the whole of `text`."""
    program = compiled(pattern)
    try:
        found = program and program.fullmatch(text, timeout=_MATCH_SECONDS)
    except TimeoutError:
        found = None
    if not found:
        warnings.warn(f"the groups of {pattern!r:.80} could not be read, so fields is empty", stacklevel=2)
        return {}
    return {name: found.span(name) for name, value in found.groupdict().items() if value is not None}


def plainer(pattern: str) -> list[str]:
    """Patterns in Rust's syntax that every match of `pattern` matches too.

    Lookarounds and word boundaries are left out, but a lookahead at the start becomes a pattern of its own.
    """
    kept: list[str] = []
    more: list[str] = []
    parts = iter(_PARTS.findall(pattern))
    for part in parts:
        if part in _LOOKAROUND:
            depth, inner = 1, []
            for one in parts:
                depth += one.startswith("(") - (one == ")")
                if not depth:
                    break
                inner.append(one)
            if part == "(?=" and kept == ["^"]:
                more += plainer(f"^(?:{''.join(inner)})")
        elif re.fullmatch(r"\\([1-9]|k<.*)", part):
            kept.append("(?:.*)")
        elif part not in (r"\b", r"\B"):
            kept.append(_for_rust(part))
    depths = [part.startswith("(") - (part == ")") for part in kept]
    has_branches = any(part == "|" and not sum(depths[:at]) for at, part in enumerate(kept))
    return ["".join(kept)] if has_branches else ["".join(kept), *more]


def _for_rust(part: str) -> str:
    if part in ("{", "}"):
        return "\\" + part
    if part == "[^]":
        return "(?s:.)"
    if part.startswith("["):  # In a class Rust gives [, && and ~~ a meaning, and refuses a range such as \w-.
        inner = re.sub(r"(\\.)|([\[&~])", lambda found: found[1] or "\\" + found[2], part[1:])
        part = "[" + re.sub(r"(?<=\\[dws])-|-(?=\\[dws])", r"\\-", inner)
    return re.sub(r"\\(.)", lambda found: found[1] if found[1] in "<>_" else found[0], part)


class Format(NamedTuple):
    grammar: dict[str, Any]
    """Keywords that llguidance enforces."""
    parse: Callable[[str], object] | None = None
    """Raises `ValueError` for what the grammar lets through wrongly."""
    pattern: str = ""
    """For where the grammar cannot name a format, as in an object's keys."""

    def accepts(self, text: str) -> bool:
        try:
            if self.parse:
                self.parse(text)
        except (ValueError, OverflowError, RecursionError, re.error):
            return False
        return not self.pattern or matches(self.pattern, text)


def _regex(text: str) -> None:
    with warnings.catch_warnings(action="ignore"):
        re.compile(text)


def _hostname(text: str) -> None:
    if len(text) > 253 or any(label[2:4] == "--" and label[:2] != "xn" for label in text.split(".")):
        raise ValueError(text)
    text.encode().decode("idna")


def _by_pattern(pattern: str, parse: Callable[[str], object] | None = None) -> Format:
    return Format({"pattern": f"^(?:{pattern})$"}, parse, f"^(?:{pattern})$")


def _native(name: str, pattern: str, parse: Callable[[str], object] | None = None) -> Format:
    return Format({"format": name}, parse, f"^(?:{pattern})$")


def _uuid(version: str = "[0-9a-fA-F]", variant: str = "[0-9a-fA-F]") -> str:
    digit = "[0-9a-fA-F]"
    return f"{digit}{{8}}-{digit}{{4}}-{version}{digit}{{3}}-{variant}{digit}{{3}}-{digit}{{12}}"


DATE = "[0-9]{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12][0-9]|3[01])"
CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]+)?"
_ZONE = "(?:[zZ]|[+-](?:[01][0-9]|2[0-3]):[0-5][0-9])"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_HEX = "[0-9a-fA-F]{1,4}"
_ELIDED = (f"(?:(?:{_HEX}:){{1,{left}}}|:)(?:(?::{_HEX}){{1,{7 - left}}}|:)" for left in range(1, 7))
_IPV6 = f"(?:(?:{_HEX}:){{7}}{_HEX}|{'|'.join(_ELIDED)})"
_V4_NET = f"{_IPV4}/(?:3[0-2]|[12]?[0-9])"
_V6_NET = f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"
_LETTER = r"(?:[A-Za-z0-9._~!$&'()*+,;=@-]|%[0-9A-Fa-f]{2})"
_REFERENCE = rf"(?:[A-Za-z][A-Za-z0-9+.-]*:(?://[A-Za-z0-9.-]+:[0-9]+/)?)?(?:{_LETTER}|/)*"
_REFERENCE += rf"(?:\?(?:{_LETTER}|[:/?])*)?(?:#(?:{_LETTER}|[:/?])*)?"
_POINTER = "(?:/(?:[^/~]|~[01])*)*"

QUOTE_FORMATS = frozenset({"quote", "entity"})
FORMATS = {
    "date": _native("date", DATE, datetime.date.fromisoformat),
    "time": _native("time", CLOCK + _ZONE),
    "date-time": _native("date-time", f"{DATE}[tT]{CLOCK}{_ZONE}", lambda s: datetime.date.fromisoformat(s[:10])),
    "duration": _native("duration", "P[0-9YMWDTHS]+"),
    "email": _native("email", "[^@]+@[^@]+"),
    "hostname": _native("hostname", "[A-Za-z0-9.-]+", _hostname),
    "ipv4": _native("ipv4", _IPV4),
    "ipv6": _native("ipv6", "[0-9a-fA-F:.]+", ipaddress.IPv6Address),
    "uuid": _native("uuid", _uuid()),
    "uri": _native("uri", r"[A-Za-z][A-Za-z0-9+.-]*:\S*"),
    "uri-reference": _by_pattern(_REFERENCE),
    "uri-template": _by_pattern(r"(?:[A-Za-z0-9._~!$&()*+,;=:@/?#-]|\{[+#./;?&]?\w+\*?(?:,\w+\*?)*\})*"),
    "iri": _by_pattern(r'[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x20"<>\\^`{|}\x7f]*'),
    "iri-reference": _by_pattern(r'[^\x00-\x20"<>\\^`{|}\x7f]*'),
    "idn-email": _by_pattern(r"[^\s@]+@[^\s@]+"),
    "idn-hostname": _by_pattern(r"[\p{L}0-9]+(?:[.-][\p{L}0-9]+)*", lambda text: text.encode("idna")),
    "json-pointer": _by_pattern(_POINTER),
    "relative-json-pointer": _by_pattern(f"(?:0|[1-9][0-9]*)(?:#|{_POINTER})"),
    "regex": Format({}, _regex),
    **dict.fromkeys(QUOTE_FORMATS, Format({})),
    # Pydantic writes these.
    **{f"uuid{version}": _by_pattern(_uuid(version, "[89abAB]")) for version in "1345678"},
    "base64": _by_pattern("(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"),
    "base64url": _by_pattern("(?:[A-Za-z0-9_-]{4})*(?:[A-Za-z0-9_-]{2}==|[A-Za-z0-9_-]{3}=)?"),
    "ipvanyaddress": _by_pattern(f"{_IPV4}|{_IPV6}", ipaddress.ip_address),
    "ipv4network": _by_pattern(_V4_NET, ipaddress.ip_network),
    "ipv6network": _by_pattern(_V6_NET, ipaddress.ip_network),
    "ipvanynetwork": _by_pattern(f"{_V4_NET}|{_V6_NET}", ipaddress.ip_network),
    "ipv4interface": _by_pattern(_V4_NET),
    "ipv6interface": _by_pattern(_V6_NET, ipaddress.ip_interface),
    "ipvanyinterface": _by_pattern(f"{_V4_NET}|{_V6_NET}", ipaddress.ip_interface),
}
