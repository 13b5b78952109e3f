"""Which language a text is in."""

import re
from dataclasses import dataclass
from pathlib import PurePath


@dataclass(frozen=True)
class Language:
    name: str
    """As written after a Markdown fence."""
    suffixes: str = ""
    grammar: str = ""
    """The tree-sitter module and its function, if there is one."""
    signs: str = ""
    """Matches the start of lines that few other languages have."""


PLAIN = Language("")
MARKDOWN = Language("markdown", ".md .markdown .mdx .mkd")
PYTHON = Language(
    "python",
    ".py .pyi .pyw",
    "tree_sitter_python.language",
    r"(async )?def \w+\(|class \w+(\(.*\))?:|from [\w.]+ import |import [\w.]+$",
)
GO = Language("go", ".go", "tree_sitter_go.language", r"package \w+$|func [\w(]")
_SCRIPT = r"(export |async |default )*function\b|(export )?(const|let|var) \w+.*=|import .* from |class \w+.*\{"
_C = r"#\s*(include|define)\b|(static |const |unsigned )*(void|int|char|double|struct \w+) \**\w+\("
LANGUAGES = (
    PYTHON,
    GO,
    Language("rust", ".rs", "tree_sitter_rust.language", r"(pub |async )*fn \w+|impl\b|use \w+::"),
    Language("java", ".java", "tree_sitter_java.language", r"(public|private) [\w<>\[\] ]+[({]|import [\w.*]+;"),
    Language("javascript", ".js .mjs .cjs .jsx", "tree_sitter_javascript.language", _SCRIPT),
    Language("typescript", ".ts .mts .cts", "tree_sitter_typescript.language_typescript", _SCRIPT),
    Language("tsx", ".tsx", "tree_sitter_typescript.language_tsx", _SCRIPT),
    Language("c", ".c", "tree_sitter_c.language", _C),
    Language("cpp", ".cc .cpp .cxx .h .hh .hpp .hxx", "tree_sitter_cpp.language", rf"{_C}|namespace |template ?<"),
    Language("json", ".json"),
    Language("toml", ".toml"),
    MARKDOWN,
)


def by_name(filename: str | None) -> Language | None:
    """The language that the file's suffix stands for, or `None` if it has no suffix."""
    suffix = PurePath(filename or "").suffix.lower()
    if not suffix:
        return None
    return next((one for one in LANGUAGES if suffix in one.suffixes.split()), PLAIN)


def suspects(text: str) -> list[Language]:
    """The programming languages that show signs in the text, most signs first."""
    counts = {one: len(re.findall(rf"(?m)^[ \t]*(?:{one.signs})", text)) for one in LANGUAGES if one.signs}
    return sorted((one for one in counts if counts[one]), key=lambda one: -counts[one])
