"""The scripted engine's replies: prose with facts, or JSON, as tokens with their rivals."""

import json
import math
import random
import re
from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
from pathlib import Path

QUESTION = "Tell me about the river Arle and the towns along it."
LANGUAGES = ("en", "de", "ru", "ar", "hi", "zh", "ja")
SCRIPTS = ("river", "summary", "json", *LANGUAGES)  # a request picks one by its seed
Step = list[tuple[str, float]]  # the token that was written and then its rivals, each with its logprob

# The model doubts what is in braces. Names and numbers differ from pass to pass, as in a real long reply.
_PROSE = """\
The Arle rises in the hills above NAME and flows north for about {NUMBER} kilometres. It is shallow for most \
of its course, and only the last stretch can carry barges. The first bridge across it was built in {NUMBER} \
by {NAME}, a mason who had worked on the cathedral.

Three towns stand on its banks:

1. **NAME** is the oldest, and grew up around a ford where wool was sold.
2. **NAME** has a paper mill, which employed NUMBER people at its height.
3. **NAME** lies at the mouth. Its harbour was designed by {NAME} (see the town's archive), and it is still \
used by fishing boats.

Floods are common in spring, when the snow melts. The worst of them, in NUMBER, swept away two mills and \
part of the railway. Since then a dam has held back the water, and the meadows below it have become a \
reserve for herons, otters and several rare orchids.

"""
_SYLLABLES = "bar cel dor fen gal hol kir lan mor nes pol ren sal tor vin wen".split()
_RIVALS = """the a an in of and was is its which that , . ( town river city water built known early large
small north south first John Saint 1 2 called often near by from with old main""".split()
_TOKEN = re.compile(r"\{?(?: ?\{?[A-Za-z]{1,7}| ?\{?\d| ?\*\*|\n+| ?[^\w\s{}])\}?")
_ANY_TOKEN = re.compile(r" ?[A-Za-z]{1,7}| ?[\u0400-\u097f]{1,3}|\n+| ?\S")


def steps(seed: int) -> Iterator[Step]:
    """Without end."""
    rng = random.Random(seed)

    def invented(slot: re.Match[str]) -> str:
        is_name = slot[0] == "NAME"
        return "".join(rng.sample(_SYLLABLES, 3)).title() if is_name else str(rng.randrange(1200, 1990))

    while True:
        for piece in _TOKEN.findall(re.sub("NAME|NUMBER", invented, _PROSE)):
            yield _step(re.sub("[{}]", "", piece), rng, is_doubted="{" in piece)


def _step(text: str, rng: random.Random, *, is_doubted: bool) -> Step:
    probability = rng.uniform(0.01, 0.06) if is_doubted else 0.999 - 0.4 * rng.random() ** 3
    others = rng.sample([f" {word}" for word in _RIVALS if f" {word}" != text], 19)
    rivals = [(rival, math.log((1 - probability) / 3**rank)) for rank, rival in enumerate(others, 1)]
    return [(text, math.log(probability)), *rivals]


def steps_of(script: str, tokens: int) -> list[Step]:
    """About that many. JSON runs on to the end of a record."""
    if script == "river":
        return list(islice(steps(seed=0), tokens))
    rng = random.Random(0)
    if script == "json":
        pieces = _ANY_TOKEN.findall(json.dumps(list(_records(tokens // 30))))
    else:
        pieces = _ANY_TOKEN.findall(real_prose(script, 8 * tokens))[:tokens]
    return [_step(piece, rng, is_doubted=rng.random() < 0.03) for piece in pieces]


@cache
def real_prose(script: str, length: int) -> str:
    """That many characters of a file in prose/, read again and again. A summary rewords the English one."""
    text = (Path(__file__).with_name("prose") / f"{script.replace('summary', 'en')}.txt").read_text("utf-8")
    if script == "summary":
        rng = random.Random(0)
        text = re.sub(r"\b(?:[a-z]{5,}|\d++)\b", lambda word: _reworded(word[0], rng), text)
    return (f"{text.strip()}\n\n" * (length // len(text) + 1))[:length]


def _reworded(word: str, rng: random.Random) -> str:
    if rng.random() > 0.2:
        return word
    return str(int(word) + 7) if word.isdigit() else rng.choice(("notable", "region", "remains", "several"))


def _records(count: int) -> Iterator[dict[str, object]]:
    text = real_prose("en", 200 * count)
    places = re.findall(r"(?<=[a-z] )([A-Z][a-z]+(?: [A-Z][a-z]+)*)((?: [a-z]+){0,4})", text)
    years = re.findall(r"\b\d{4}\b", text) or ["1900"]
    for (place, note), year, _ in zip(cycle(places), cycle(years), range(count)):
        yield {"place": place, "note": note.strip(), "year": int(year)}


def prose(tokens: int) -> str:
    return "".join(step[0][0] for step in islice(steps(seed=1), tokens))
