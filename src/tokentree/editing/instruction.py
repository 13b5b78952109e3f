"""What the wording of an instruction says about where a change goes, and what it may remove.

The cues are English. An instruction in another language still has its names and quoted text found.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from .syntax import Kind

NAME = r"[\w$]+(?:(?:\.|::|#)[\w$]+)*"
KINDS: dict[str, Kind] = {
    **dict.fromkeys(["function", "method", "helper", "constructor", "property", "test"], "function"),
    **dict.fromkeys(["class", "dataclass", "struct", "interface", "enum", "trait"], "class"),
    **dict.fromkeys(["section", "subsection", "heading", "chapter"], "section"),
    **dict.fromkeys(["constant", "variable", "macro", "setting"], "variable"),
}
_KIND = "|".join(KINDS)
_DEFINITION = "|".join(word for word, kind in KINDS.items() if kind != "variable")
_QUOTE = re.compile(
    r"(?<!`)(`++)(.{1,4000}?)\1|\"([^\"]{1,500})\"|“([^“”]{1,500})”|(?<!\w)['‘]([^\n‘]{1,500}?)['’](?!\w)",
    re.DOTALL,
)
_MOST_CLAUSES = 30
_HIDDEN = "\0"
_TERM = rf"{_HIDDEN}+|{NAME}(?:-\w+)*(?:\(\))?"
_EVERYWHERE = r"everywhere|throughout|wherever|globally|(?:whole|entire) (?:file|text|document|module)"
_REMOVES = r"remov|delet|drop|strip|eras|get rid|eliminat|cut\b|omit|inlin|merg|combin|no longer|take out|keep only"
_VERBS = (
    "add|append|call|change|convert|create|delete|document|drop|fix|give|have|import|insert|let|log|lower|make|move|"
    "pass|print|put|raise|remove|rename|replace|return|rewrite|set|throw|turn|update|use|wrap|write"
)
_CLAUSE_END = re.compile(
    rf"(?<!e\.g)(?<!i\.e)[.!]\s+(?:(?:also|then|and),? |[-*] )*"
    rf"|(?:; |\n(?:[-*] |\d+[.)] )?)(?=(?!return|import|raise|pass|print|throw|let)(?:{_VERBS}|in) )"
    rf"|,? (?:and(?: then| also)?|then) (?=(?:{_VERBS})\b|in [^,]{{1,60}},|in \S+ (?:{_VERBS})\b)",
    re.IGNORECASE,
)
_NOUN = f"{_KIND}|parameter|argument|attribute|field|word|name|type|string|text"
_BECOMES = "(?:to|with|as|by|into|[-=]>|→)"
_SUBSTITUTION = re.compile(
    r"(?:(?:in|on(?= line)) (?P<lead>[^,]+), )?(?P<verb>rename|replace|change) (?:(?:the|all|every|each|any) )*"
    r"(?:(?:uses?|usages?|occurrences?|mentions?|instances?|calls?|references?) (?:of|to) (?:the )?)?"
    rf"(?:(?:local|private|global|module|{_NOUN}) )*(?P<old>{_TERM})(?: (?:{_NOUN}))?"
    rf"(?: (?:in|of) (?P<within>(?:the )?\S+(?: (?:{_KIND}))?))?(?: (?:{_EVERYWHERE}))?"
    rf" {_BECOMES} (?P<new>{_TERM})(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_NEXT_PAIR = re.compile(rf"(?:,? and|,) (?P<pair>(?:{_TERM}) {_BECOMES} (?:{_TERM}))", re.IGNORECASE)
_STYLE = re.compile(
    r"(?:lower|upper|camel|pascal|snake|kebab|title|screaming)[a-z_-]*case|caps|plural", re.IGNORECASE
)
_THE_TEXT = re.compile(
    r"(?:(?:the|this|these|all|every|each|both|whole|entire) )*(?:file|text|document|module|code|script|place)s?",
    re.IGNORECASE,
)
_WITHIN = re.compile(r"(?<!and)(?<!including) in ([^,]{1,200}?)[.!]?(?:,| and | including |$)", re.IGNORECASE)
_BEFORE_LINES = (
    "on|in|at|to|from|around|near|after|before|above|below|fix|change|update|replace|rewrite|simplify|delete|remove|"
    "drop|out|uncomment|indent|wrap"
)
_LINES = r"\d{1,9}(?: ?(?:-|–|to|through) ?\d{1,9})?"
_ONLY_WHERE = re.compile(
    rf"(?:,? (?:{_EVERYWHERE}|(?:(?:in|across) )?(?:the|this) (?:whole |entire )?(?:file|text|document|module|code)"
    r"|(?:in|across) (?:all|every|each|both) (?:the |these )?files?"
    rf"|it (?:is used|occurs|appears)|in (?:the )?(?:(?:{_KIND}) )?\S+(?: (?:{_KIND}))?"
    r"|(?:and|including) (?:(?:in|at|all|of|its|the|every) )*(?:call\w*(?: sites?)?|uses|usages|references))){0,4}"
    r"[.!]?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Quote:
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Substitution:
    """An instruction to put one name or text for another."""

    old: str
    new: str
    renames: bool
    exact: bool
    """Whether that is all that it asks for."""
    quoted: bool
    """Whether both texts are in quotation marks."""
    owner: str
    """In "rename Shop.total", the class."""
    within: str
    """In "rename a to b in the comments", the words after "in", unless they mean the whole text."""

    @property
    def pattern(self) -> re.Pattern[str]:
        return occurrences(self.old)


def occurrences(text: str) -> re.Pattern[str]:
    """Matches `text`, though not inside a longer word."""
    before = r"(?<![\w$])" if re.match(r"\w", text, re.ASCII) else ""
    after = r"(?![\w$])" if re.search(r"\w\Z", text, re.ASCII) else ""
    pattern = re.compile(before + re.escape(text) + after)
    if len(text) > 1000:  # Python keeps the last 512 patterns, whatever their size.
        re.purge()
    return pattern


def looks_like_code(word: str) -> bool:
    return bool(re.search(r"_|[a-z][A-Z]|[A-Za-z]{2}(\.|::)[A-Za-z]{2}|[A-Za-z]\d|^[A-Z]{3,}", word))


class Instruction:
    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.quotes = [
            Quote(found.start(), found.end(), next(filter(None, found.groups()[1:])))
            for found in _QUOTE.finditer(self.text)
        ]
        self.unquoted = _QUOTE.sub(lambda found: _HIDDEN * len(found[0]), self.text)
        """The text with its quotations blanked out, at the same offsets."""

    def says(self, pattern: str) -> bool:
        """Whether a word outside quotation marks begins with a match."""
        return bool(re.search(rf"(?<![\w.])(?:{pattern})(?![a-z]*_)", self.unquoted, re.IGNORECASE))

    def clauses(self) -> list["Instruction"]:
        ends = islice(_CLAUSE_END.finditer(self.unquoted), _MOST_CLAUSES)
        cuts = [0, *(at for found in ends for at in found.span()), len(self.text)]
        texts = (self.text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
        return [one for text in texts if text.strip() for one in Instruction(text)._pairs()]

    @cached_property
    def line_ranges(self) -> list[range]:
        """The lines that it gives by number, counted from 0. In "line 2 of total" they are not the file's."""
        found = re.search(
            rf"(?:^|\b(?:{_BEFORE_LINES}) )lines? ({_LINES}(?:(?:,? and|,) {_LINES})*)\b"
            r"(?![.,]\d| ?(?:of|char|col|space|time|px|%))",
            self.unquoted,
            re.IGNORECASE,
        )
        ends = [re.findall(r"\d+", one) for one in re.findall(_LINES, found[1])] if found else []
        return [range(int(one[0]) - 1, int(one[-1])) for one in ends]

    @cached_property
    def is_english(self) -> bool:
        return self.says(rf"(?:the|to|of|and|with|is|it|instead|when|if|should|from|for|{_VERBS})\b")

    @cached_property
    def verb(self) -> str:
        found = re.match(r"(?:(?:in|on(?= line)) [^,]+, |in \S+ )?(?:please )?(\w+)", self.unquoted, re.IGNORECASE)
        return found[1].lower() if found else ""

    @cached_property
    def everywhere(self) -> bool:
        """Whether it asks for a change in every place of some kind. In "skip all blank lines" it does not."""
        plural = (
            "occurrence|instance|use|usage|mention|call|reference|comment|docstring|typo|spelling|heading|link|"
            rf"import|print|string|message|statement|todo|paragraph|sentence|{_KIND}"
        )
        return self.says(
            rf"{_EVERYWHERE}|(?:all|every|each) (?:\S+ ){{0,3}}(?:{plural})(?:e?s)?\b"
            r"|^(?:fix|replace|remove|rename|change|convert|update|delete|wrap) (?:all|every|each)\b"
            r"|^(?:translate|proofread|reformat)\b|^fix (?:the |any )?(?:typos|spelling|grammar)\W*$"
        )

    @cached_property
    def each(self) -> tuple[str, bool] | None:
        """In "every public method", the word "method", and whether a condition narrows it."""
        found = re.search(
            r"\b(?:all|every|each|both) (?:(?:of|the|its) )*(?P<only>(?!of |to |in )[\w-]+ )??"
            rf"(?P<kind>{_DEFINITION})(?:e?s)?\b(?! calls?\b)"
            r"(?P<condition> (?:that|which|whose|where|with|without|except)\b)?",
            self.unquoted,
            re.IGNORECASE,
        )
        return (found["kind"].lower(), bool(found["only"] or found["condition"])) if found else None

    @cached_property
    def adds(self) -> str | None:
        """In "add a new method", the word "method"."""
        found = re.search(
            r"(?:^|, |please )(?:add|create|write|insert|append|define) (?:an?|another|the|two|three|new) "
            r"(?:(?!(?:to|in|for|of|on|at|above|below|after|before|inside|under)\b)\S+ ){0,3}?"
            rf"({_DEFINITION})(?:e?s)?\b"
            r"(?![ -](?:call\b|docstring|comment|parameter|argument|decorator|attribute|variable|member|field))",
            self.unquoted,
            re.IGNORECASE,
        )
        return found[1].lower() if found else None

    @cached_property
    def substitution(self) -> Substitution | None:
        found = _SUBSTITUTION.fullmatch(self.unquoted)
        if not found:
            return None
        old, new = (self._term(*found.span(name)) for name in ("old", "new"))
        renames, quoted = found["verb"].lower() == "rename", found["old"][0] == found["new"][0] == _HIDDEN
        if renames or not quoted or all(re.fullmatch(rf"{NAME}\(\)", one) for one in (old, new)):
            old, new = old.removesuffix("()"), new.removesuffix("()")  # The brackets only mark a function's name.
        exact = bool(_ONLY_WHERE.fullmatch(found["rest"])) and not _STYLE.fullmatch(found["new"])
        owner = ""
        if renames and (member := re.fullmatch(r"([A-Z]\w*|self|this)(?:\.|::)(\w+)", old)):
            owner, old, new = member[1], member[2], re.split(r"\.|::", new)[-1]
        if not old or "\n" in old + new or not (renames or exact):
            return None
        return Substitution(old, new, renames, exact, quoted, owner, self._within(found))

    @cached_property
    def removes(self) -> bool:
        return self.says(_REMOVES)

    @cached_property
    def restructures(self) -> bool:
        """Whether much of a part may rightly go."""
        return self.says(
            r"simplif|short|summari|condens|concise|rewrit|refactor|reimplement|translat|one[- ]line|stub|minif"
            r"|just\b|body\b|everything|except\b|keep only|comprehension|extract|split"
        )

    @cached_property
    def about_remarks(self) -> bool:
        return self.says(r"comment|doc|todo|fixme|note|licen[cs]e|header|typo|spell|explain")

    def _term(self, start: int, end: int) -> str:
        quoted = next((quote.text for quote in self.quotes if quote.start == start), None)
        return quoted or self.text[start:end]

    def _within(self, swap: re.Match[str]) -> str:
        after = _WITHIN.search(self.unquoted, swap.start("rest"))
        spans = swap.span("lead"), swap.span("within"), after.span(1) if after else (0, 0)
        phrases = (re.sub(rf",? (?:{_EVERYWHERE})$", "", self.text[slice(*span)]) for span in spans)
        return next((one for one in phrases if one and not _THE_TEXT.fullmatch(one)), "")

    def _pairs(self) -> list["Instruction"]:
        """Splits "rename a to b and c to d in f" into "rename a to b in f" and "rename c to d in f"."""
        found = _SUBSTITUTION.fullmatch(self.unquoted)
        if not found or (found["verb"].lower() == "change" and found["old"][0] != _HIDDEN):
            return [self]
        pairs, end = [self.text[found.start("old") : found.end("new")]], found.end("new")
        while len(pairs) < _MOST_CLAUSES and (more := _NEXT_PAIR.match(self.unquoted, end)):
            pairs.append(self.text[slice(*more.span("pair"))])
            end = more.end()
        if len(pairs) == 1 or not _ONLY_WHERE.fullmatch(self.unquoted, end):
            return [self]
        return [Instruction(self.text[: found.start("old")] + pair + self.text[end:]) for pair in pairs]
