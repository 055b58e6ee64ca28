"""Where the marker falls in a long answer whose model spreads its bets."""

import math
import re

from demur.text.tokens import Rival, Token
from support.script import delta, guarded


def masked(text, doubts, spread=0.35):
    """`spread` is the probability outside each token's five rivals."""
    steps = []
    for piece in re.findall(r" ?\w+|\W", text):
        own = doubts.get(piece.strip(), 0.98 - spread)
        others = [Rival(f" zz{word}", math.log(max(1 - spread - own, 0.01) / 4)) for word in "abcd"]
        steps.append(delta(piece, [Token(piece, math.log(own), (Rival(piece, math.log(own)), *others))]))
    return guarded([*steps, delta(finish_reason="stop")], "Tell me about Rosalind Franklin.").delta.text


def test_the_doubted_town_goes_and_the_sure_date_stays():
    text = "Rosalind Franklin was born on 25 July 1920 in Oxford."
    assert masked(text, {"25": 0.9, "July": 0.9, "1920": 0.9, "Oxford": 0.1}) == text.replace(
        "Oxford", "[Uncertain]"
    )


def test_doubt_on_everyday_words_gives_one_marker_and_not_a_scatter():
    text = "Her work is often marked by a sense of wonder and a love of order, as friends wrote in letters."
    assert masked(text, {"sense": 0.1, "wonder": 0.1, "love": 0.1}) == text.replace(
        "sense of wonder and a love", "[Uncertain]"
    )


def test_a_model_that_knows_its_subject_is_left_alone():
    text = "Rosalind Franklin was born on 25 July 1920 in London."
    assert masked(text, {}, spread=0) == text
