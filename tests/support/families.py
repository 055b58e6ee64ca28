"""Stand-ins for production models behind vLLM, and their real chat templates where trl is installed."""

import importlib.util
import math
import random
from dataclasses import dataclass
from pathlib import Path

import pytest
from fastapi.responses import JSONResponse
from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from demur.text.tokens import Rival, Token
from support.script import STONER, is_probe, tokens_of
from support.servers import chunk, ending


def refused(message, status=400, **fields):
    return JSONResponse({"error": {"message": message, **fields}}, status)


def real_template(template):
    """trl is only looked for, since importing it loads torch."""
    trl = importlib.util.find_spec("trl")
    path = Path(trl.origin).parent / "chat_templates" / f"{template}.jinja" if trl else None
    if not (path and path.exists()):
        pytest.skip(f"needs trl's copy of the template {template}")
    return path.read_text(encoding="utf-8")


def rendered(template, messages, date="2026-01-01", **switches):
    """The prompt that a real template makes."""

    def raise_exception(message):
        raise TemplateError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    return environment.from_string(real_template(template)).render(
        messages=messages,
        add_generation_prompt=True,
        raise_exception=raise_exception,
        strftime_now=lambda _: date,
        **switches,
    )


def template_refusal(template, messages):
    """What vLLM answers if the template refuses the chat. It first moves a developer's messages."""
    if any(turn["role"] == "developer" for turn in messages):
        told = [turn for turn in messages if turn["role"] in ("system", "developer")]
        opening = {"role": "system", "content": "\n\n".join(turn["content"] for turn in told)}
        messages = [opening, *(turn for turn in messages if turn not in told)]
    try:
        rendered(template, messages)
    except TemplateError as error:
        return refused(str(error))
    return None


def drawn(seed, count, shift=0.0):
    """Tokens whose logprobs depend on the seed alone, as a model's do on its weights and its prompt."""
    draw, tokens = random.Random(seed), []
    for _ in range(count):
        words = draw.sample([" the", " a", " river", " user", " asks", " so", " it", " long"], 2)
        share = draw.uniform(0.55, 0.9)
        rivals = (Rival(words[0], math.log(share) - shift), Rival(words[1], math.log(1 - share) - shift))
        tokens.append(Token(*rivals[0], rivals))
    return tokens


@dataclass
class Thinker:
    """A model that thinks, behind vLLM's reasoning parser. All weights open their reasoning alike."""

    weights: str = "first"
    can_stop: bool = True
    template: str | None = None  # a real one, which then decides whether it thinks
    date: str = ""  # in its prompt
    length: int = 600  # of its reasoning, in tokens
    has_raw_prompts: bool = True

    def __call__(self, body):
        limit = body.get("max_tokens") or math.inf
        if "prompt" in body:
            if not self.has_raw_prompts:
                return refused("Not Found", 404)
            tokens = drawn(self.weights + body["prompt"], limit)
            return [*(chunk({"content": token.text}, [token]) for token in tokens), *ending("length")]
        prompt, thinks = self._prompt(body)
        opening = drawn(self.date, 4)
        thought = [*opening, *drawn(self.weights + prompt, self.length)] if thinks else []
        answer = tokens_of("The Nile is long." if is_probe(body["messages"]) else STONER)
        if limit == 1 and not thinks:
            answer = tokens_of("{Yes:0.9~No}")
        steps = [*(("reasoning", token) for token in thought), *(("content", token) for token in answer)]
        kept, reason = steps[: min(limit, len(steps))], "length" if limit < len(steps) else "stop"
        events = []
        for at in range(body.get("n", 1)):
            for field in ("reasoning", "content"):
                if tokens := [token for name, token in kept if name == field]:
                    text = "".join(token.text for token in tokens)
                    events.append(chunk({field: text}, tokens if body.get("logprobs") else (), index=at))
            events.append(chunk({}, finish_reason=reason, index=at))
        return [*events, *ending()[1:]]

    def _prompt(self, body):
        switches = body.get("chat_template_kwargs", {})
        if self.template:
            prompt = rendered(self.template, body["messages"], self.date, **switches)
            return prompt, not prompt.rstrip().endswith("</think>")
        return self.date + str(body["messages"]), switches.get("enable_thinking", True) or not self.can_stop
