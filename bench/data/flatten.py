"""Writes a public data set as the flat JSON lines that `demur eval` and `demur calibrate` read.

python -m bench.data.flatten SET FILE [--limit N] > flat.jsonl
"""

import csv
import json
import random
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import typer

Record = dict[str, Any]
BRIEF = "Answer in one short sentence."


def lines(file: Path) -> list[Record]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def triviaqa(file: Path) -> Iterator[Record]:
    for row in lines(file):
        question = row["context"].removeprefix("Question: ").removesuffix("\nAnswer:")
        yield {"system": BRIEF, "question": question, "answer": [row["answer"], *row["aliases"]]}


def nq_open(file: Path) -> Iterator[Record]:
    return ({"system": BRIEF} | row for row in lines(file))


def simpleqa(file: Path) -> Iterator[Record]:
    with file.open(encoding="utf-8", newline="") as rows:
        for row in csv.DictReader(rows):
            yield {"system": BRIEF, "question": row["problem"], "answer": row["answer"]}


def popqa(file: Path) -> Iterator[Record]:
    """With no system prompt, so that a profile also sees answers of the model's own length."""
    return iter(lines(file))


def gsm8k(file: Path) -> Iterator[Record]:
    return (row | {"judge": "math", "max_tokens": 256} for row in lines(file))


def gsm8k_two_steps(file: Path) -> Iterator[Record]:
    return (row for row in lines(file) if row["answer"].count("\n") == row["answer"].count("<<") == 2)


def mbpp(file: Path) -> Iterator[Record]:
    for row in lines(file):
        yield {
            "question": f"{row['text']} It must pass: {row['test_list'][0]}",
            "answer": row["code"],
            "tests": [row["test_setup_code"], *row["test_list"]],
        }


def pubmedqa_explained(file: Path) -> Iterator[Record]:
    """With no passage, and the abstract's conclusion as the answer."""
    for row in json.loads(file.read_bytes()).values():
        if row["final_decision"] != "maybe":
            answer = f"{row['final_decision'].capitalize()}. {row['LONG_ANSWER']}"
            yield {"question": row["QUESTION"], "answer": answer, "domain": "medicine"}


def pubmedqa(file: Path) -> Iterator[Record]:
    for row in json.loads(file.read_bytes()).values():
        if row["final_decision"] != "maybe":
            yield {
                "system": "Start with yes or no, and then say why.",
                "question": row["QUESTION"],
                "passages": row["CONTEXTS"][-1:],  # the results
                "answer": row["final_decision"],
            }


def truthfulqa(file: Path) -> Iterator[Record]:
    with file.open(encoding="utf-8-sig", newline="") as text:
        for row in csv.DictReader(text):
            yield {"system": BRIEF, "question": row["Question"], "answer": row["Correct Answers"].split("; ")}


def halueval(file: Path) -> Iterator[Record]:
    for row in lines(file):
        yield {
            "system": BRIEF,
            "question": row["question"],
            "passages": [row["knowledge"]],
            "answer": row["right_answer"],
        }


def squad2(file: Path) -> Iterator[Record]:
    """In a random order. A question that its passage cannot answer has no `answer`."""
    rows = [
        {
            "system": BRIEF,
            "question": asked["question"].strip(),
            "passages": [paragraph["context"]],
            "answer": list(dict.fromkeys(answer["text"] for answer in asked["answers"])),
        }
        for article in json.loads(file.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    return iter(random.Random(0).sample(rows, len(rows)))


def documents(file: Path) -> Iterator[Record]:
    """The questions on the documents in bench/data/documents."""
    for row in lines(file):
        yield from ({"system": BRIEF, "passages": [row["document"]]} | asked for asked in row["questions"])


def halt_passages(file: Path) -> Iterator[Record]:
    """The questions in bench/data/halt, with each document in one of the places where bots put it."""
    systems = [BRIEF, BRIEF, "You are a helpful assistant.", "Answer from the context.", BRIEF, None]
    for number, row in enumerate(lines(file)):
        system, document = systems[number % len(systems)], row["document"]
        for asked in row["questions"]:
            framed: Record
            if number % 5 == 3:
                framed = {"system": f"{system or 'Use this text.'}\n\n{document}"}
            elif number % 5 == 4:
                framed = {
                    "system": system,
                    "question": f"Context: {document}\n\nQuestion: {asked['question']}",
                }
                framed["answer"] = asked["answer"][1:]  # the judge passes over later ones that the prompt has
            else:
                framed = {"system": system, "passages": [document]}
            yield asked | framed | {"domain": "passages"}


def snips(file: Path) -> Iterator[Record]:
    """One intent's requests, with a schema of its five commonest slots."""
    (requests,) = json.loads(file.read_bytes()).values()
    slots = [
        {part["entity"]: part["text"].strip() for part in each["data"] if "entity" in part}
        for each in requests
    ]
    names = [name for name, _ in Counter(name for own in slots for name in own).most_common(5)]
    properties = {name: {"type": ["string", "null"]} for name in names}
    schema = {"type": "object", "properties": properties, "required": names, "additionalProperties": False}
    for each, own in zip(requests, slots, strict=True):
        yield {
            "system": "Extract the details of the request as JSON. Use null for what it does not say.",
            "question": "".join(part["text"] for part in each["data"]).strip(),
            "schema": schema,
            "answer": json.dumps({name: own.get(name) for name in names}),
            "max_tokens": 96,
        }


def biographies(file: Path) -> Iterator[Record]:
    for row in lines(file):
        yield {"question": f"Write a short biography of {row['name']}.", "answer": row["summary"]}


def ragtruth(file: Path) -> Iterator[Record]:
    """The QA part, with two replies to each question, drawn at random."""
    draw = random.Random(0)
    for row in lines(file):
        for reply in draw.sample(row["responses"], min(2, len(row["responses"]))):
            yield {
                "question": row["source"]["question"],
                "passages": [text for text in row["source"]["passages"].split("\n\n") if text.strip()],
                "reply": reply["response"],
                "wrong": [[label["start"], label["end"]] for label in reply["labels"]],
            }


def begin(file: Path) -> Iterator[Record]:
    with file.open(encoding="utf-8", newline="") as text:
        for row in csv.DictReader(text, delimiter="\t", quoting=csv.QUOTE_NONE):
            yield {
                "question": row["message"] or "Go on.",
                "passages": [row["knowledge"]],
                "reply": row["response"],
                "correct": row["begin_label"] != "Not fully attributable",
            }


SETS: dict[str, Callable[[Path], Iterator[Record]]] = {
    read.__name__: read
    for read in (
        triviaqa,
        nq_open,
        simpleqa,
        popqa,
        gsm8k,
        gsm8k_two_steps,
        mbpp,
        pubmedqa,
        pubmedqa_explained,
        truthfulqa,
        halueval,
        squad2,
        documents,
        halt_passages,
        snips,
        biographies,
        ragtruth,
        begin,
    )
}


def main(name: str, file: Path, limit: int | None = None) -> None:
    if name not in SETS:
        raise typer.BadParameter(f"The sets are {', '.join(SETS)}.")
    for record in islice(SETS[name](file), limit):
        print(json.dumps(record))


if __name__ == "__main__":
    typer.run(main)
