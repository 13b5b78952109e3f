"""Which language a text is in."""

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
_SCRIPT = r"(export |async |default )*function\b|(export )?(const|let|var) \w+.*=|import .* from |class \w+.*\{"
_C = r"#\s*(include|define)\b|(static |const |unsigned )*(void|int|char|double|struct \w+) \**\w+\("
LANGUAGES = (
    PYTHON,
    Language("go", ".go", "tree_sitter_go.language", r"package \w+$|func [\w(]"),
    Language("rust", ".rs", "tree_sitter_rust.language", r"(pub |async )*fn \w+|impl\b|use \w+::"),
    Language("java", ".java", "tree_sitter_java.language", r"(public|private) [\w<>\[\] ]+[({]|import [\w.*]+;"),
    Language("javascript", ".js .mjs .cjs .jsx", "tree_sitter_javascript.language", _SCRIPT),
    Language("typescript", ".ts .mts .cts", "tree_sitter_typescript.language_typescript", _SCRIPT),
    Language("tsx", ".tsx", "tree_sitter_typescript.language_tsx", _SCRIPT),
    Language("c", ".c", "tree_sitter_c.language", _C),
    Language("cpp", ".cc .cpp .cxx .h .hh .hpp .hxx", "tree_sitter_cpp.language", rf"{_C}|namespace |template ?<"),
    Language("csharp", ".cs", "tree_sitter_c_sharp.language"),
    Language("ruby", ".rb .rake", "tree_sitter_ruby.language"),
    Language("php", ".php", "tree_sitter_php.language_php"),
    Language("bash", ".sh .bash", "tree_sitter_bash.language"),
    Language("css", ".css", "tree_sitter_css.language"),
    Language("jsonc", ".jsonc tsconfig.json jsconfig.json"),
    Language("json", ".json"),
    Language("yaml", ".yaml .yml"),
    Language("toml", ".toml"),
    Language("xml", ".xml .svg .csproj"),
    Language("ini", ".ini .cfg"),
    Language("make", ".mk makefile gnumakefile"),
    MARKDOWN,
)


def by_name(filename: str) -> Language | None:
    """The language that the file's name stands for, or `None` if it has no suffix to tell by."""
    path = PurePath(filename.lower())
    known = (one for one in LANGUAGES if {path.name, path.suffix} & set(one.suffixes.split()))
    return next(known, PLAIN if path.suffix else None)
