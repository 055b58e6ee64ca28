"""A quiz, and a stand-in model that is likelier to be right the likelier its token."""

import json
import random
import re
from pathlib import Path

from support.script import yes_with
from support.servers import chunk, ending, stream_of, text_chunks


def question(number):
    return f"In which year was tower {number} built?"


def year(number):
    return 1500 + number % 400


def knowledge(number):
    """The probability of the model's answer, and whether it is right."""
    draw = random.Random(number)
    probability = round(draw.uniform(0.02, 0.99), 3)
    return probability, draw.random() < probability


def write_quiz(count, name="quiz.jsonl"):
    rows = ({"question": question(number), "answer": year(number)} for number in range(count))
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def quiz_model(body):
    """Its samples know the year. Its opinion of its own replies is noise."""
    text = json.dumps(body["messages"])
    number = int(re.findall(r"tower (\d+)", text)[-1])
    probability, is_right = knowledge(number)
    if body.get("max_tokens") == 1:
        (verdict,) = yes_with(random.Random(-number - 1).uniform(0.1, 0.9))
        return [chunk({"content": "Yes"}, verdict.tokens), *ending()]
    if pattern := body.get("structured_outputs", {}).get("regex"):
        return stream_of("Confidence: 65%" if "Confidence" in pattern else "Uncertainty: 80%")
    if count := body.get("n"):
        samples = [text_chunks(f"In {year(number)}.", at) for at in range(count)]
        endings = [chunk({}, finish_reason="stop", index=at) for at in range(1, count)]
        return [*(event for sample in samples for event in sample), *endings, *ending()]
    if len(body["messages"]) > 2:
        is_critic = "factual errors" in body["messages"][-1]["content"]
        has_the_year = str(year(number)) in body["messages"][-2]["content"]
        return stream_of(
            ("Correct." if has_the_year else "Too late.") if is_critic else f"In {year(number)}."
        )
    return stream_of(f"It was built in {{{year(number) if is_right else 1999}:{probability}}}.")
