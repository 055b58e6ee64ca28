"""A stand-in for a HALT adapter, whose reply is a list of steps."""

import math
import re
from dataclasses import replace

from demur.text.abstention import ABSTENTION
from demur.text.tokens import Rival, Token
from support.script import ScriptedEngine, delta, is_probe, text_of, tokens_of

HALT = {"halt": {"tuned": {}}}
ADD_ON = {"halt": {"tuned": {"style": "add_on"}}}


def token(text, probability, rivals=None):
    listed = sorted(({text: probability} | (rivals or {" zzz": 1e-6})).items(), key=lambda pair: -pair[1])
    return Token(text, math.log(probability), tuple(Rival(spelling, math.log(p)) for spelling, p in listed))


def halting_tokens(steps, prefill=""):
    """Each step is a script and the probability of abstaining at its start. Over a half, greedy does."""
    tokens, at = [], 0
    for script, doubt in steps:
        own = tokens_of(script)
        if at >= len(prefill):
            start = " Un" if script.startswith(" ") else "Un"
            if doubt > 0.5:
                rest = [token(piece, 0.99999) for piece in ("s", "ure", " from", " here")]
                return [*tokens, token(start, doubt, {own[0].text: 1 - doubt}), *rest]
            if doubt:
                own[0] = token(own[0].text, 1 - doubt, {start: doubt})
        for piece in own:
            tokens += [piece] * (at >= len(prefill))
            at += len(piece.text)
    return tokens


def prefill_in(messages):
    return messages[-1]["content"] if messages[-1]["role"] == "assistant" else ""


def plain(steps):
    return "".join(text_of(script) for script, _ in steps)


class HaltingEngine(ScriptedEngine):
    def __init__(self, *steps, tokens_at_once=1):
        super().__init__()
        self.steps = steps
        self.tokens_at_once = tokens_at_once

    async def generate(self, generation):
        if not is_probe(generation.messages):
            tokens, size = halting_tokens(self.steps, prefill_in(generation.messages)), self.tokens_at_once
            groups = [tokens[at : at + size] for at in range(0, len(tokens), size)]
            deltas = [delta("".join(t.text for t in group), group) for group in groups]
            deltas.append(delta(finish_reason="stop"))
            self.script = [replace(step, index=at) for step in deltas for at in range(generation.choices)]
        async for event in super().generate(generation):
            yield event


def abstention_in(text):
    return re.search(ABSTENTION, text).span()
