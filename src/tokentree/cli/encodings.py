"""What a file's bytes show of its encoding."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_SAMPLE_BYTES = 1 << 16
_USUAL = ["cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r"]
_USUAL += ["cp866", "cp932", "euc_jp", "gb18030", "big5", "cp949"]
_NAMES = {"cp932": "Shift-JIS", "cp949": "EUC-KR", "cp874": "Windows-874"}
_DENSE = re.compile(rb"(?:[\x80-\xff][\x40-\x7e]?){3,}")  # Western words seldom have three accents this close.


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a file's first bytes show: by a BOM, or by the zero bytes of UTF-16."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for encoding, high, low in ("utf-16-le", start[1::2], start[::2]), ("utf-16-be", start[::2], start[1::2]):
        if 2 * high.count(0) > len(high) and 0 not in low[:4]:
            return encoding
    return None


def foreign_script(lines: list[bytes]) -> tuple[str, str] | None:
    """If lines that are not UTF-8 are not Windows-1252 either: what they look like, and an encoding to try.

    Legacy encodings cannot be told apart for sure, so the user is asked rather than the guess used.
    """
    from charset_normalizer import from_bytes

    data = b"".join(line for line in lines if len(line) < _SAMPLE_BYTES)[: 2 * _SAMPLE_BYTES] or lines[0]
    dense = b"".join(_DENSE.findall(data))
    if 2 * sum(byte > 127 for byte in dense) <= sum(byte > 127 for byte in data) or len(set(dense)) <= 2:
        return None
    best = from_bytes(data, cp_isolation=_USUAL).best()
    if not best:
        return "nor Windows-1252", "cp1251 or shift_jis"
    name = _NAMES.get(best.encoding, best.encoding.replace("cp125", "Windows-125"))
    return None if best.encoding == "cp1252" else (f"and looks like {name}", best.encoding)
