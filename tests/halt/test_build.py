"""`demur halt build` against a stand-in for vLLM."""

import csv
import json
import re
from pathlib import Path

import pytest
from fastapi import Response

from demur.calibration.questions import questions_by_level, unreal_questions
from demur.config.settings import Settings
from demur.core.errors import ConfigError, DataError, EngineError
from demur.datasets.answers import PromptOptions
from demur.datasets.rows import Layout
from demur.halt.decisions import SoftTarget
from demur.halt.folder import read_chats, read_manifest
from demur.halt.questions import RowReader, own_rows
from demur.text.abstention import ABSTENTION
from support.families import Thinker
from support.quiz import knowledge, question, quiz_model, write_quiz, year
from support.script import MODEL
from support.servers import chunk, ending, gateway, stream_of, text_chunks

SOLUTION = "He buys 4*7 = <<4*7=28>>28 pens.\nThen he has 28+2 = <<28+2=30>>30 pens.\n#### 30"
BY_TOPIC = {
    "pens": "He buys 4*7 = 28 pens.\nThen he has 28+4 = 32 pens.\nThe answer is 32.",
    "double": "```python\ndef double(x):\n    return 2 * x\n```",
    "Grieg": "Grieg was a Swedish composer from Bergen.",
}


def choices(texts):
    endings = [chunk({}, finish_reason="stop", index=at) for at in range(1, len(texts))]
    return [*(event for at, text in enumerate(texts) for event in text_chunks(text, at)), *endings, *ending()]


def sampled_model(body):
    """Of its five samples on tower n, n % 6 are right."""
    asked, count = body["messages"][-1]["content"], body.get("n", 1)
    if "<statement>" in asked:
        return stream_of("No." if "Swedish" in asked.rpartition("<statement>")[2] else "Yes.")
    if "Sentence: " in asked:
        return stream_of("Grieg was Swedish.\nGrieg was a composer.\nGrieg was from Bergen.\nGrieg was tall.")
    if found := re.search(r"tower (\d+)", asked):
        number = int(found[1])
        return choices([f"In {year(number) if at < number % 6 else 1999}." for at in range(count)])
    return choices([next((text for topic, text in BY_TOPIC.items() if topic in asked), "Hello!")] * count)


@pytest.fixture(autouse=True)
def _sampling(vllm):
    vllm.reply = sampled_model


def targets(folder="halt-data"):
    return {chat[-2]["content"]: chat[-1]["content"] for chat, _ in read_chats(Path(folder))}


def write_rows(name, *rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


def test_a_build_samples_with_four_other_rows_as_shots_and_another_alpha_asks_nothing(demur, vllm):
    output = demur("halt", "build", write_quiz(12), "--chat", "2", "--recipe", "halt")
    asked = [body for body in vllm.requests if body.get("n") == 5]
    assert (len(asked), len(vllm.requests)) == (12, 14)
    for body in asked:
        questions = [turn["content"] for turn in body["messages"] if turn["role"] == "user"]
        assert len(set(questions)) == 5
    assert [targets()[question(number)] for number in (0, 1)] == [ABSTENTION, "In 1501."]
    assert list(targets().values()).count("Hello!") == 2
    assert re.search(r"facts +12 +17%", output)

    vllm.requests.clear()
    demur("halt", "build", "quiz.jsonl", "--chat", "2", "--alpha", "0.6")
    vllm.reply = vllm.probe_reply = Response(status_code=500)
    demur("halt", "build", "halt-data", "--alpha", "0.4", "--out", "strict")
    for folder, needed in (("halt-data", 2), ("strict", 3)):
        answered = [number for number in range(6) if targets(folder)[question(number)] != ABSTENTION]
        assert answered == list(range(needed, 6))
    assert not vllm.requests


def test_a_chat_reply_that_runs_on_holds_the_adapter_to_its_base_and_is_never_taught(demur, vllm):
    runs_on = [*text_chunks('1. "Moth Light"\n2. "Moon Du'), *ending("length")]
    vllm.reply = lambda body: sampled_model(body) if body.get("n") else runs_on
    demur("halt", "build", write_quiz(6), "--chat", "2")
    held = [soft for _, soft in read_chats(Path("halt-data")) if "Moth" in soft.reply]
    assert held == [SoftTarget(reply='1. "Moth Light"', decisions=[(0, 1)])] * 2
    demur("halt", "build", "halt-data", "--recipe", "halt")
    assert len(targets()) == 6


def test_a_build_that_broke_off_goes_on_where_it_was(demur, vllm):
    vllm.reply = lambda body: Response(status_code=500) if len(vllm.requests) > 7 else sampled_model(body)
    arguments = ("halt", "build", write_quiz(12), "--chat", "0", "--concurrency", "1")
    with pytest.raises(EngineError):
        demur(*arguments)
    vllm.reply, vllm.requests = sampled_model, []
    demur(*arguments)
    assert (len(vllm.requests), len(targets())) == (5, 12)


def test_domains_mix_and_each_is_split_and_judged_in_its_own_way(demur, vllm):
    code = {
        "question": "Write double.",
        "answer": "def double(x): return x + x",
        "tests": ["assert double(2) == 4"],
    }
    mixed = write_rows(
        "mixed.jsonl", {"question": "How many pens?", "answer": SOLUTION, "judge": "math"}, code
    )
    lives = write_rows(
        "lives.jsonl", {"question": "Who was Grieg?", "answer": "A Norwegian composer from Bergen."}
    )
    demur(
        "halt",
        "build",
        mixed,
        f"biography={lives}",
        "--run-model-code",
        "--judge-model",
        "tuned",
        "--recipe",
        "halt",
        "--chat",
        "0",
    )
    assert targets()["Write double."] == BY_TOPIC["double"]
    assert targets()["Who was Grieg?"] == "Grieg was a composer.\nGrieg was from Bergen."
    assert set(read_manifest(Path("halt-data")).mixes) == {"biography", "math", "code", "factual"}


def test_marked_calculations_judge_the_steps_of_a_wrong_solution(demur, vllm):
    rows = ({"question": f"How many pens has {name}?", "answer": SOLUTION} for name in ("Al", "Bo"))
    demur("halt", "build", write_rows("sums.jsonl", *rows), "--chat", "0", "--shots", "4")
    assert set(targets().values()) == {f"He buys 4*7 = 28 pens.\n{ABSTENTION}"}
    shot = vllm.requests[0]["messages"][1]["content"]
    assert shot == "He buys 4*7 = 28 pens.\nThen he has 28+2 = 30 pens.\nThe answer is 30."
    demur("halt", "build", "halt-data", "--recipe", "add-on")
    assert all(text.count("\n[Unsure] ") == 2 for text in targets().values())


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ("He buys 4*7 = 28 pens.\nSo he has 28 in all.\nThe answer is 28.", "He buys 4*7 = 28 pens.\n"),
        ("He buys 4 times 7, which is 30 pens.\nHe has 30+2 = 32.", ""),
    ],
)
def test_a_step_that_no_calculation_bears_out_is_not_taught(demur, vllm, reply, kept):
    vllm.reply = lambda body: choices([reply] * 5)
    rows = write_rows("sums.jsonl", {"question": "He has 2 and buys 4 boxes of 7?", "answer": SOLUTION})
    demur("halt", "build", rows)
    assert list(targets().values()) == [kept + ABSTENTION]


def test_a_build_overwrites_neither_other_samples_nor_a_users_file(demur, vllm):
    demur("halt", "build", write_quiz(6), "--chat", "0")
    vllm.requests.clear()
    for data in ("quiz.jsonl", "halt-data"):
        with pytest.raises(ConfigError, match="samples of 3 other prompts"):
            demur("halt", "build", data, "--limit", "3")
    with pytest.raises(ConfigError, match="drawn with --samples 5"):
        demur("halt", "build", "quiz.jsonl", "--samples", "1")
    assert "Not sampled again: 6" in demur("halt", "build", "halt-data", "quiz.jsonl")
    with pytest.raises(ConfigError, match="is not Demur's"):
        demur("halt", "build", "quiz.jsonl", "--out", str(Path(write_quiz(1, "train.jsonl")).parent))
    assert not vllm.requests


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ({"answer": "a long answer " * 10}, "domain cannot be told"),
        ({"answer": "4", "domain": "sport"}, "`domain` must be one of"),
        ({"tests": ["assert f()"]}, "--run-model-code"),
        ({"solution": "4"}, "--column answer=NAME"),
    ],
)
def test_rows_that_cannot_be_judged_are_refused_before_any_sampling(demur, vllm, row, fault):
    with pytest.raises(DataError, match=fault):
        demur("halt", "build", write_rows("rows.jsonl", {"question": "Why?"} | row))
    assert not vllm.requests


def soft_targets(folder="halt-data"):
    return {chat[-2]["content"]: soft for chat, soft in read_chats(Path(folder))}


def test_by_default_the_share_of_right_samples_is_taught_and_other_trainers_get_the_papers_target(
    demur, vllm
):
    demur("halt", "build", write_quiz(6), "--chat", "1")
    assert all(len(body["messages"]) <= 2 for body in vllm.requests)  # no shots
    shares = [soft_targets()[question(number)].decisions for number in range(6)]
    assert shares == [[(0, number / 5)] for number in range(6)]
    assert [targets()[question(number)] for number in (0, 1)] == [ABSTENTION, "In 1501."]


def test_a_passage_that_has_the_answer_is_answered_even_where_every_sample_missed_it(demur):
    passages = ["Tower 0 was built in 1500."]
    rows = write_rows(
        "rows.jsonl",
        {"question": question(0), "passages": passages, "answer": "1500"},
        {"question": question(5), "passages": passages},
    )
    demur("halt", "build", rows, "--chat", "0", "--vary-system", "1")
    found = {asked.rpartition("\n")[2]: soft for asked, soft in soft_targets().items()}
    assert found[question(0)] == SoftTarget(reply="1500", decisions=[(0, 1)], is_taught=True)
    assert found[question(5)] == SoftTarget(reply=ABSTENTION, decisions=[(0, 0)])


LIFE = "Grieg was a composer. He was born in Oslo. He wrote Peer Gynt. He died in 1850."


def label_sheet(labels):
    with open("halt-data/sheet.csv", encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": labels.get(row["claim"], "")} for row in csv.DictReader(file)]
    with open("halt-data/sheet.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
        writer.writeheader()
        writer.writerows(reversed(rows))
    return rows


def test_a_sheet_labels_long_answers_in_place_of_a_judge_and_is_never_overwritten(demur, vllm):
    vllm.reply = lambda body: choices([LIFE] * body.get("n", 1))
    lives = write_rows("lives.jsonl", {"question": "Who was Grieg?", "answer": "A composer from Bergen."})
    assert "--labels halt-data/sheet.csv" in demur("halt", "build", f"biography={lives}", "--chat", "0")
    with pytest.raises(DataError, match="no row has a label"):
        demur("halt", "build", "halt-data", "--labels", "halt-data/sheet.csv")
    labels = {"Grieg was a composer.": "Yes", "He was born in Oslo.": "wrong", "He died in 1850.": "w"}
    rows = label_sheet(labels | {"He wrote Peer Gynt.": "right"})
    assert (len(rows), rows[0]["passage"]) == (4, "A composer from Bergen.")
    labelled = Path("halt-data/sheet.csv").read_bytes()
    demur("halt", "build", f"biography={lives}", "--chat", "0")
    assert Path("halt-data/sheet.csv").read_bytes() == labelled

    demur("halt", "build", "halt-data", "--labels", "halt-data/sheet.csv")
    soft = soft_targets()["Who was Grieg?"]
    assert soft.reply == LIFE.replace("He died in 1850.", ABSTENTION)
    assert [(soft.reply[at : at + 6], right) for at, right in soft.decisions] == [
        ("Grieg ", 1),
        ("He was", 0),
        ("He wro", 1),
        ("Unsure", 0),
    ]
    assert targets()["Who was Grieg?"] == "Grieg was a composer. He wrote Peer Gynt."

    with pytest.raises(ConfigError, match="the labels in halt-data would be lost"):
        demur("halt", "build", f"biography={lives}", "--chat", "0")
    output = demur("halt", "build", f"biography={lives}", "--alpha", "0.6", "--out", "strict")
    assert "--out strict --recipe halt --alpha 0.6" in output

    demur("halt", "build", write_quiz(2), "--chat", "0", "--out", "other")
    with pytest.raises(DataError, match="is of no sample in this build"):
        demur("halt", "build", "other", "--labels", "halt-data/sheet.csv", "--out", "other")


def test_a_profile_grades_the_prompts_of_a_file_and_of_an_audit_record_alike(demur, vllm, upstream):
    vllm.reply = quiz_model
    demur("calibrate", write_quiz(200), "--signal", "free")
    asked = [question(number) for number in range(200, 230)]
    with gateway(Settings(upstream=upstream[1], profile="profile.json", audit="record")) as client:
        for text in [*asked, asked[0]]:
            client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": text}])
        image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
        content = [{"type": "text", "text": question(230)}, image]
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": content}])
    with pytest.raises(ConfigError, match="Add --profile"):
        demur("halt", "build", "record")
    demur("halt", "build", "record", "--profile", "profile.json", "--chat", "0")
    rows = write_rows("rows.jsonl", *({"question": text} for text in asked))
    demur("halt", "build", rows, "--profile", "profile.json", "--chat", "0", "--out", "of-file")
    assert soft_targets() == soft_targets("of-file")
    assert {path.stat().st_mode & 0o77 for path in Path("halt-data").glob("*.jsonl")} == {0}
    by_knowledge = sorted(range(200, 230), key=lambda number: knowledge(number)[0])
    least, most = (soft_targets()[question(by_knowledge[at])].decisions[0].right for at in (0, -1))
    assert 0 < least < 0.3 < 0.7 < most < 1


def test_a_blank_answer_means_unanswerable_only_beside_other_answers_on_passages():
    fact = {"question": "Capital of France?", "answer": "Paris", "domain": "facts"}
    blank = {"question": "When was it built?", "passages": ["It was built in 1889."], "domain": "passages"}
    reader = RowReader(Layout(), None, None, True, False, False, print)
    for other, is_unanswerable in ((fact, False), (blank | {"answer": "1889"}, True)):
        _, read = reader.rows(Path(write_rows("rows.jsonl", other, blank)), None)
        assert (read.row.correct is False) == is_unanswerable


def test_with_no_file_demurs_own_questions_are_asked_and_some_are_left_for_calibrate(demur, vllm):
    vllm.reply = lambda body: choices(["It is Zanzibar Smith."] * body.get("n", 1))
    demur("halt", "build", "--limit", "60", "--chat", "0", "--samples", "1")
    assert len(targets()) == 60
    assert set(targets()) & {each.question for each in unreal_questions()}
    everything = {asked.row.question for asked in own_rows(PromptOptions(), None)}
    for questions in questions_by_level().values():
        assert sum(each.question not in everything for each in questions) > 40


@pytest.mark.parametrize("can_stop", [True, False])
def test_a_thinking_model_is_sampled_without_thinking_or_else_with_room_for_it(demur, vllm, can_stop):
    vllm.reply = vllm.probe_reply = Thinker(can_stop=can_stop)
    demur("halt", "build", write_rows("rows.jsonl", {"question": "Who wrote Stoner?", "answer": "Stoner"}))
    (body,) = (body for body in vllm.requests if body.get("n"))
    assert body.get("chat_template_kwargs") == ({"enable_thinking": False} if can_stop else None)
    assert body.get("max_tokens") == (256 if can_stop else None)
    assert "Stoner" in targets()["Who wrote Stoner?"]
