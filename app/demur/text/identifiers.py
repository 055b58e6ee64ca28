"""Reads phone numbers, versions, codes and addresses, which are compared by their spelling."""

import re
from collections.abc import Iterator

import regex

from demur.text.languages import folded
from demur.text.neighbours import FLAGS, name_after
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import Vocabulary

_PHONE = regex.compile(
    r"(?:\+\d{1,3}[-. ]?|1 (?=\())?(?:\(\d{1,5}\)[-. ]?)?\d{1,12}+(?:[-. ]\d{2,8}+){0,5}+(?![\d,]\d|\w)"
)
_PHONE_SIGN = re.compile(r"^[+(0]|^1 \(|^\d{3}-\d{4}$|\d-\d++-\d|^\d{3}([. ])\d{3}\1\d{4}$")
_COUNTRY_CODE = re.compile(r"^(?:\+|00)(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3})")
_VERSION = regex.compile(r"v?\d++(?:\.\d++){2,}+", FLAGS)
_CODE = regex.compile(r"[a-z\d]++(?:[-_/.](?=[a-z]*+\d|(?-i:[A-Z]++)\b)[a-z\d]++){0,16}+", FLAGS)
_GROUPS = re.compile(r"\b[A-Z\d]++(?:[-. ][A-Z\d]++\b){0,8}+")
_ADDRESS = re.compile(
    r"""(?<![\w.+-]) (?:www\.)?
    (?P<address> (?:[\w.+-]{1,64}+@)? (?:[\w-]{1,63}+\.){1,8} [a-z]{2,}+
        (?::\d++)? (?:[/?](?:[\w./?#&=%:+~,;@!$-]|\([\w%-]*+\))*+)? )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)


def read_phone(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _PHONE.match(text, start)
    digits = re.sub(r"\D", "", found[0]) if found else ""
    if not (found and len(digits) >= 7 and _PHONE_SIGN.search(found[0]) and found[0][:2] != "0."):
        return None
    if re.fullmatch(r"[1-9]\d\d-[1-9]\d{3}", found[0]) and (
        name_after(text, found.end(), vocabulary.units) or re.fullmatch(r"..0-..00", found[0])
    ):
        return None  # "500-1000 mg"
    national = _COUNTRY_CODE.sub("", "+" * (text[start] == "+") + digits).lstrip("0")[-10:]
    return Value(ValueKind.IDENTIFIER, start, found.end(), (f"#{national}",))


def read_version(text: str, start: int) -> Value | None:
    found = _VERSION.match(text, start)
    if not found or all(len(part) == 3 for part in found[0].split(".")[1:]):
        return None
    return Value(ValueKind.IDENTIFIER, start, found.end(), (f"#{found[0].lower().lstrip('v')}",))


def read_code(text: str, start: int) -> Value | None:
    """Reads letters with digits, as in B12 and ORD-4821."""
    found = _CODE.match(text, start)
    if not (found and re.search(r"\d", found[0])) or re.match(r"[a-z]{2,}-\d", found[0]):  # "mid-1990s"
        return None
    reading = "#" + re.sub(r"[-_/]", "", folded(found[0]))
    return read_version(text, start) or Value(ValueKind.IDENTIFIER, start, found.end(), (reading,))


def addresses_in(text: str) -> list[str]:
    """Web and mail addresses, in lower case and without a scheme or a closing slash."""
    return [found["address"].lower().rstrip("/.,;:!?") for found in _ADDRESS.finditer(text)]


def spellings_in(text: str) -> Iterator[tuple[int, str]]:
    """Each run of groups that could be one code, as in "BA 2490", as the reading that it would have."""
    for run in _GROUPS.finditer(text):
        groups = list(re.finditer(r"[A-Z\d]++", run[0]))
        for first in range(len(groups)):
            for last in range(first + 1, len(groups) + 1):
                yield (
                    run.start() + groups[first].start(),
                    "#" + "".join(each[0] for each in groups[first:last]).lower(),
                )
