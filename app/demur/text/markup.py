"""Tells markup from claims: citation marks, formulas, code and text for a program."""

import re

from demur.text.lexicon import Role, english_role, is_instruction

_ATTRIBUTE = r"""=[\w"'.-]++|\s++[\w:-]++=(?:"[^"<>]*+"|'[^'<>]*+'|[^\s<>]++)"""
TAG = rf"</?(?P<tag>[a-zA-Z][\w:-]*+)(?:{_ATTRIBUTE})*+\s*+/?>"
_SOURCE = (
    r"(?i:sources?|src|doc(?:ument)?s?|refs?|reference|cit(?:e|ation)|passages?|context|chunk|result|note|id"
    r"|quelle|fuente|来源)"
)
_FILE = r"[\w./-]{1,80}\.(?:pdf|txt|docx|html|csv|md)\b"
_ONE_CITATION = rf"(?:{_SOURCE}[\ _:-]{{0,2}}|[\^\#]|[SDR])?\#?(?:{_FILE}|\d{{1,3}}+(?::\d{{1,2}})?+)"
_CITATIONS = rf"{_ONE_CITATION}(?:(?:[,;–-]\ ?|\ and\ )(?:p\.\ ?|page\ )?{_ONE_CITATION})*+"
CITATION = rf"""\[\[{_CITATIONS}\]\] | \[{_CITATIONS}\] | \[\^\w++\] | \((?={_SOURCE}|{_FILE}){_CITATIONS}\)
    | 【[^】]{{0,3}}\d[^】]{{0,80}}+】
    | (?<!\d)<(?P<wrap>sup|cite|ref)\b[^<>]*+>[^<>]{{0,3}}(?:{_CITATIONS})?\]?</(?P=wrap)>
    | (?<![\d⁻m])[¹²³⁰⁴-⁹]++ | \\cite\{{[^{{}}]*+\}}"""

_CODE_SYNTAX = re.compile(
    r"""[a-z\])]\ ?[-+*/:]?=\ ?\S.*(?<![a-z]\.)$ | [;{}(\[\\]\s*+$ | ^\s*+[})\]] | \w\([^\s]*\) | \w\(\S
        | :: | -> | =>
    | \w_\w | (?<!\S)--?[a-z] | ^\s*+(?:[$%>]\ |[~.]?/|\#[!a-z]|return\b|import\b|<[?!/a-z]) | \w/\w++[/.]\w
    | ^\s*+(?:if|for|while|def|class|else|elif|try|with)\b.*:\s*+$
        | ^\s*+(?:[A-Z]{3,}+\ |[A-Z][a-z]++-[A-Z])""",
    re.VERBOSE,
)
_QUANTITY = re.compile(r"[$€£]\d|\d ?(?:%|[a-zµ°]{1,10}\b)|^\W*+\d[\d.,]*+\s*+$")
_PROGRAM_WORDS = frozenset(
    "tool tools function functions call calls invoke mcp code command cmd completion script sql query search "
    "execute bash shell python diff patch edit file path parameter pre fim".split()
)
_PROSE_WORDS = frozenset(
    "answer response reply result summary explanation attempt followup reasoning".split()
)

_NAME_PART = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Z]?[^\W_A-Z]++|[A-Z]")
_NUMBER = re.compile(r"(?<![\w^.])\d++(?:[.,/]\d++)*+")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d++)\}\{(\d++)\}")


def spelled_out(name: str) -> str:
    """A key or a tool's name with spaces between its words, as "due Date" for `dueDate`."""
    return " ".join(_NAME_PART.findall(name))


def has_code_syntax(line: str) -> bool:
    return bool(_CODE_SYNTAX.search(line))


def reads_as_prose(line: str) -> bool:
    """Whether a line laid out as code, with none of its syntax, is prose. Commands are in lower case."""
    words = re.findall(r"[^\W\d]++", line)
    if not all(map(str.isascii, words)) or _QUANTITY.search(line) or (words and words[0].istitle()):
        return True
    return sum(english_role(word) is Role.FUNCTION for word in words) > 1


def is_for_program(tag: str, content: str = "") -> bool:
    """Whether the tag holds a tool call or code, by its name or else by the first line in it."""
    words = spelled_out(tag).lower().split()
    if _PROSE_WORDS.intersection(words):
        return False
    is_order = len(words) > 1 and is_instruction(words[0])  # <get_weather>
    return is_order or bool(_PROGRAM_WORDS.intersection(words)) or has_code_syntax(re.sub(TAG, "", content))


def has_open_formula(text: str) -> bool:
    """Whether the text ends inside a display formula."""
    return text.count("$$") % 2 == 1 or text.rfind("\\[") > text.rfind("\\]")


def numbers_in(formula: str) -> list[str]:
    """As they would be written outside LaTeX. An exponent is left out."""
    return _NUMBER.findall(_FRACTION.sub(r" \1/\2", formula).replace("{,}", ","))


def result_of(formula: str) -> str | None:
    """The number that a formula comes to, as in `x = 42` or `\\boxed{42}`."""
    numbers = numbers_in(formula.rpartition("=")[2])
    return numbers[0] if len(numbers) == 1 else None
