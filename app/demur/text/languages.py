"""Which language a text is in, and how its script divides words and inflects them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache

import regex
from icu4py.breakers import WordBreaker
from Stemmer import Stemmer
from stop_words import get_stop_words

from demur.text.lexicon import Role, english_role

THAI_AND_KIN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー" + THAI_AND_KIN
# Korean has spaces, but writes its particles onto a name.
RUNS_TOGETHER = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")
HAN = regex.compile(r"\p{Han}")

LANGUAGES = "de es fr it nl pt ru uk pl cs sv da nb fi tr ro hu id ar hi".split()
_SCRIPTS = {
    "ja": regex.compile(r"[\p{Hiragana}\p{Katakana}]"),
    "ko": regex.compile(r"\p{Hangul}"),
    "zh": HAN,
    "th": regex.compile(r"\p{Thai}"),
    "ar": regex.compile(r"\p{Arabic}"),
    "hi": regex.compile(r"\p{Devanagari}"),
    "ru": regex.compile(r"\p{Cyrillic}{2}"),
}
_LETTERS = regex.compile(r"[\p{L}\p{M}]++")
_ASCII_LETTERS = re.compile(r"[A-Za-z]+")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}])\p{Mn}++|ـ")
_BARRED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ё": "е", "’": "'"})
# "And", "in", "to" and "the" are written onto the next word.
_CLITICS = re.compile(r"([وف]?)([بلك]?)(ال|(?<=ل)ل|)|(ו?)([בלמכש]?)(ה?)")
_KOREAN_PARTICLE = re.compile(
    r"(?<=..)(?:(?:에서|에게|으로|로|에|까지|부터)[는도의]?|[은는이가을를의와과도]|보다|처럼|이?라고|이?라는"
    r"|입니다|입니까|이?었습니다|였습니다|이었다|였다|이다|이며|이고|이에요|예요)$"
)
# The stop-word lists have no Thai, and their Chinese has characters that spell foreign names.
_SMALL_WORDS = frozenset(
    "的 是 了 在 和 与 有 很 也 都 就 这 那 而 或 被 把 为 及 由 从 对 他 她 它 我 你 们 吗 呢 个 "
    "คือ เป็น ของ ใน ที่ และ หรือ แต่ โดย มี ได้ ให้ จาก กับ อยู่ นี้ นั้น ซึ่ง ว่า จะ ก็ เมื่อ ตั้ง ครับ ค่ะ".split()
)


@cache
def _languages_by_word() -> dict[str, list[str]]:
    languages = defaultdict(list)
    for code in LANGUAGES:
        for word in get_stop_words(code):
            languages[word].append(code)
    return dict(languages)


def language_of(text: str, otherwise: str = "en") -> str:
    """A text's language, by its script or its function words. With neither, it is `otherwise`."""
    found = (_ASCII_LETTERS if text.isascii() else _LETTERS).findall(text)
    words = [
        word.lower()
        for word in found[:1]
        if english_role(word.lower()) or word.lower() in _languages_by_word()
    ]
    words += [word for word in found[len(words) :] if not word[0].isupper()]  # the others may be names
    roles = [english_role(word) for word in words]
    english = roles.count(Role.FUNCTION)
    if english > roles.count(None) + 1:
        return "en"
    script = next((code for code, letter in _SCRIPTS.items() if english < 2 and letter.search(text)), None)
    if script and script != "ru":
        return script
    # A word that both languages have tells nothing, and one that neither list has tells little.
    listed = [_languages_by_word().get(word, ()) for word in words]
    votes = Counter(code for codes in listed for code in codes)
    best = max(LANGUAGES, key=lambda code: (votes[code], code == otherwise))
    pairs = list(zip(words, listed, roles, strict=True))
    own = sum(best in codes and role is not Role.FUNCTION for _, codes, role in pairs)
    unknown = sum(best not in codes and not role for _, codes, role in pairs)
    native = sum(
        best not in codes and (role is Role.FUNCTION or bool(role and word[2:]))
        for word, codes, role in pairs
    )
    if own and own + unknown / 2 > max(1, 2 * native):
        return best
    return script or ("en" if native else otherwise)


def is_function_word(word: str, language: str) -> bool:
    """Whether a lower-case word is a function word, in a language other than English."""
    # French and Italian shorten the word before an apostrophe. Turkish puts a name there.
    unelided = word.rpartition("'")[2] if language in ("fr", "it") else word
    return word in _function_words(language) or unelided in _function_words(language)


@cache
def _function_words(language: str) -> frozenset[str]:
    return frozenset(get_stop_words(language) if language in (*LANGUAGES, "ko", "zh") else ())


def folded(word: str) -> str:
    """The text without case and accents."""
    if word.isascii():
        return word.lower()
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", word.casefold().translate(_BARRED)))
    return unicodedata.normalize("NFC", plain)


@lru_cache(maxsize=10_000)
def stem_of(word: str) -> str:
    """A stem that a word shares with its repeats: Márquez and Marquez, moon and moons, Керуак and Керуака."""
    word = folded(word)
    if _SCRIPTS["ru"].match(word):
        russian = Stemmer("russian", 0)
        return str(russian.stemWord(russian.stemWord(word)))  # once leaves Иванова and Иванов apart
    return word[:-1] if len(word) > 3 and word.endswith("s") else word


@lru_cache(maxsize=10_000)
def root_of(stem: str) -> str:
    """A root that an English word shares with its kin, as "deduct" does with "deductible"."""
    return str(Stemmer("english", 0).stemWord(stem))


def without_clitics(stem: str) -> set[str]:
    """Each way to read an Arabic or a Hebrew word, since its first letter may be its own."""
    if stem.isascii():
        return {stem}
    ends = (
        found.end(group) for found in _CLITICS.finditer(stem[:4]) if not found.start() for group in range(7)
    )
    return {stem, *(stem[end:] for end in ends if 0 < end < len(stem) - 2)}


def divided(run: str, language: str) -> Iterator[tuple[str, bool]]:
    """The words of a run of letters that has no spaces, each with whether it is a function word."""
    if _SCRIPTS["ko"].match(run):
        particle = _KOREAN_PARTICLE.search(run)
        word = run[: particle.start()] if particle else run
        yield word, is_function_word(word, "ko")
        yield from [(particle[0], True)] if particle else ()
    elif language == "ja":  # its changes of script divide it
        yield run, False
    else:
        yield from _by_dictionary(run)


def _by_dictionary(run: str) -> Iterator[tuple[str, bool]]:
    """Divides a run into words. A Chinese name that falls into single characters is joined again."""
    loose = ""
    for word in WordBreaker(run, "und"):
        is_small = word in _SMALL_WORDS or word[0] in "很这那" or (word[1:] and is_function_word(word, "zh"))
        if not is_small and len(word) == 1:
            loose += word
            continue
        if len(loose) == 1 and not is_small:  # a family name, before a given one
            word = loose + word
        elif loose:
            yield loose, False
        loose = ""
        yield word, bool(is_small)
    if loose:
        yield loose, False
