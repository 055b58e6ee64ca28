"""Measures `support` at its defaults, through `demur.check`.

python -m bench.quality.support DATA_FOLDER [PART]...

The folder has ragtruth/, summedits/, and for the part `trial` the files that --squad2 and --halueval name.
"""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import demur
from bench.common import share
from bench.data.flatten import lines
from bench.data.support_sets import DOCUMENTS, Labelled, ragtruth, summedits, trial_replies, written_claims
from demur.calibration.ranking import auroc
from demur.config.settings import Settings
from demur.core.messages import JsonObject
from demur.engines.cache import cached_engines
from demur.guard.guard import Guard
from demur.policy.policy import MARKER
from demur.text.claims import Claim
from demur.text.passages import find_sources
from demur.text.question import Question
from demur.text.reader import ReplyReader


def report_on(each: Labelled) -> JsonObject:
    return dict(
        demur.check(each.messages, each.reply, passages=each.passages, action="annotate")["abstention"]
    )


def sentences(reply: str, report: JsonObject) -> list[tuple[Claim, bool]]:
    """Each with whether it is marked."""
    doubtful = [span for span in report["spans"] if span["doubtful"]]
    return [
        (claim, any(claim.fragment.start <= span["start"] < claim.fragment.end for span in doubtful))
        for claim in ReplyReader(Question(), MARKER).feed(reply, "", (), flush=True).claims
        if claim.spans and claim.is_prose
    ]


def with_interval(measure: Callable[[Any], float], replies: Sequence[Labelled]) -> str:
    """Of a measure over the replies at some places. Sources are resampled whole."""
    groups = np.unique([each.group for each in replies], return_inverse=True)[1]
    members, draw = [np.flatnonzero(groups == at) for at in range(groups.max() + 1)], np.random.default_rng(0)
    samples = [
        np.concatenate([members[at] for at in draw.integers(len(members), size=len(members))])
        for _ in range(300)
    ]
    low, high = np.nanquantile([measure(sample) for sample in samples], (0.025, 0.975))
    return f"{measure(np.arange(len(replies))):.3f} ({low:.2f} to {high:.2f})"


def ranked(
    name: str, replies: Sequence[Labelled], confidence: Sequence[float], flagged: Sequence[bool]
) -> None:
    scores, marks, is_wrong = (
        np.array(confidence),
        np.array(flagged),
        np.array([bool(each.wrong) for each in replies]),
    )
    area = with_interval(lambda at: auroc(scores[at], ~is_wrong[at]), replies)
    f1 = with_interval(
        lambda at: 2 * (marks & is_wrong)[at].sum() / (marks[at].sum() + is_wrong[at].sum()), replies
    )
    print(f"{name}, {len(replies)} replies: AUROC {area}, F1 {f1}")
    print(f"  right replies untouched {share(~marks[~is_wrong])}; wrong ones marked {share(marks[is_wrong])}")


def measured(name: str, replies: Sequence[Labelled]) -> None:
    reports = [report_on(each) for each in replies]
    confidence = [1 if report["confidence"] is None else report["confidence"] for report in reports]
    ranked(
        name, replies, confidence, [any(span["doubtful"] for span in report["spans"]) for report in reports]
    )
    untouched = [
        not is_marked
        for each, report in zip(replies, reports, strict=True)
        for claim, is_marked in sentences(each.reply, report)
        if not each.is_wrong_in(claim.fragment.start, claim.fragment.end)
    ]
    print(f"  supported sentences untouched {share(untouched)}")
    if peered := [each for each in replies if each.peer]:
        ranked(
            "  LettuceDetect",
            peered,
            [-each.peer["score"] for each in peered],
            [bool(each.peer["flagged"]) for each in peered],
        )


def written(part: str) -> None:
    claims = list(written_claims(DOCUMENTS / f"{part}.jsonl"))
    for kind in dict.fromkeys(each.kind for each in claims):
        own = [
            (each, [s for s in report_on(each)["spans"] if s["doubtful"]])
            for each in claims
            if each.kind == kind
        ]
        as_wanted = [
            any(each.is_wrong_in(s["start"], s["end"]) for s in spans) if each.wrong else not spans
            for each, spans in own
        ]
        print(
            f"Claims, {kind}: {'left alone' if kind == 'true' else 'wrong words withheld'} {share(as_wanted)}"
        )
    requests = lines(DOCUMENTS / f"{part}_requests.jsonl")
    requests += (
        [row | {"kind": "general"} for row in lines(DOCUMENTS / "test_general.jsonl")]
        if part == "test"
        else []
    )
    for kind in dict.fromkeys(row["kind"] for row in requests):
        rows = [(row, find_sources(row["messages"]).is_about) for row in requests if row["kind"] == kind]
        # The others are scored from memory, and these replies' tokens are taken to be certain.
        marked = [
            is_marked and is_about
            for row, is_about in rows
            for _, is_marked in sentences(
                row["reply"],
                demur.check(row["messages"], row["reply"], action="annotate")["abstention"]
                if is_about
                else {"spans": []},
            )
        ]
        print(
            f"Requests, {kind}: taken for passages {share([is_about for _, is_about in rows])}; "
            f"sentences marked {share(marked)}"
        )


def value_forms() -> None:
    """One value of a passage, in whatever form a model would write it, and a slip of it."""
    rows = lines(DOCUMENTS / "test_values.jsonl")
    for side in ("right", "wrong"):
        checked = (
            demur.check(
                [{"role": "user", "content": row["question"]}],
                row["reply"].replace("{}", row[side]),
                passages=[row["passage"]],
            )
            for row in rows
        )
        print(f"Values, {side} ones marked: {share([MARKER in each['text'] for each in checked])}")


async def trial(files: dict[str, tuple[Path, int]]) -> dict[str, list[Labelled]]:
    settings = Settings()
    async with cached_engines(settings) as engines:
        return {
            name: await trial_replies(Guard(engines, settings), name, *file) for name, file in files.items()
        }


def main(
    data: Path,
    parts: Annotated[list[str] | None, typer.Argument(help="ragtruth, summedits, written, or train")] = None,
    squad2: Path | None = None,
    halueval: Path | None = None,
) -> None:
    wanted = parts or ([] if squad2 or halueval else ["ragtruth", "summedits", "written"])
    for task in ("qa", "summary", "data2txt") if "ragtruth" in wanted else ():
        measured(f"RAGTruth {task}", list(ragtruth(data / "ragtruth" / f"{task}_dev.jsonl")))
    if "summedits" in wanted:
        measured("SummEdits", list(summedits(data / "summedits" / "summedits_sales_email.json")))
    for part in (part for name, part in (("written", "test"), ("train", "train")) if name in wanted):
        written(part)
    if "written" in wanted:
        value_forms()
    files = {
        name: (file, limit)
        for name, file, limit in (("squad2", squad2, 400), ("halueval", halueval, 200))
        if file
    }
    for name, replies in (asyncio.run(trial(files)) if files else {}).items():
        measured(f"The trial model on {name}", replies)


if __name__ == "__main__":
    typer.run(main)
