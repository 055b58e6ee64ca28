"""The scripted engine's reply: prose with facts, as tokens with their rivals."""

import math
import random
import re
from collections.abc import Iterator
from itertools import islice

QUESTION = "Tell me about the river Arle and the towns along it."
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


def steps(seed: int) -> Iterator[Step]:
    """Without end."""
    rng = random.Random(seed)

    def invented(slot: re.Match[str]) -> str:
        is_name = slot[0] == "NAME"
        return "".join(rng.sample(_SYLLABLES, 3)).title() if is_name else str(rng.randrange(1200, 1990))

    while True:
        for piece in _TOKEN.findall(re.sub("NAME|NUMBER", invented, _PROSE)):
            text = re.sub("[{}]", "", piece)
            probability = rng.uniform(0.01, 0.06) if "{" in piece else 0.999 - 0.4 * rng.random() ** 3
            others = rng.sample([f" {word}" for word in _RIVALS if f" {word}" != text], 19)
            rivals = [(rival, math.log((1 - probability) / 3**rank)) for rank, rival in enumerate(others, 1)]
            yield [(text, math.log(probability)), *rivals]


def prose(tokens: int) -> str:
    return "".join(step[0][0] for step in islice(steps(seed=1), tokens))
