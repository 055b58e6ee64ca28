import json
from pathlib import Path

import pytest

from demur.core.errors import DataError
from demur.grading.rows import Layout, read_rows

ROWS = [("Who wrote “Stoner”, the novel?", ["John Williams"]), ("When?", ["1965"])]
RECORDS = [{"question": question, "answer": answer} for question, answer in ROWS]
LINES = "\n".join(map(json.dumps, RECORDS))


def read(name, content, **layout):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(Path(name), Layout(**layout))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n").replace('["1965"]', "1965")),
        ("a.json", LINES),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", json.dumps(dict(enumerate(RECORDS)))),
        ("a.csv", 'question,answer\n"Who wrote “Stoner”, the novel?",John Williams\nWhen?,1965'),
        (
            "a.csv",
            "Our quiz;;\n\n Question ;ANSWER;\n"
            "Who wrote “Stoner”, the novel?; John Williams;\n;;\nWhen?;1965;",
        ),
        (
            "a.csv",
            ",question,answer\r0,\"Who wrote “Stoner”, the novel?\",['John Williams']\r1,When?,[1965]\r",
        ),
        ("a.txt", "question\tanswer\nWho wrote “Stoner”, the novel?\tJohn Williams\nWhen?\t1965\n"),
    ],
)
def test_files_as_they_are_saved_give_the_same_rows(name, content):
    assert [(row.question, row.answer) for row in read(name, content)] == ROWS


def test_a_list_as_numpy_writes_it():
    assert read("a.csv", "question,answer\nWhere?,['Paris' 'City of Light']")[0].answer == [
        "Paris",
        "City of Light",
    ]


def test_a_tsv_need_not_quote():
    rows = read("a.tsv", 'question\tanswer\n"Stoner" is by whom?\tWilliams\n')
    assert rows[0].question == '"Stoner" is by whom?'


def test_columns_can_be_named_split_and_ignored():
    columns = {"question": "Prompt", "answer": "Correct Answers", "judge": ""}
    (row,) = read("a.csv", "Prompt,Correct Answers,judge\nWho?,Ann; Bo,Sam", columns=columns, separator=";")
    assert (row.question, row.answer, row.judge) == ("Who?", ["Ann", "Bo"], None)


def test_labels_in_a_table():
    first, second = read("a.csv", "question,reply,correct,wrong\nWho?,Ann.,TRUE,\nWho?,By Bo.,,Bo")
    assert (first.correct, second.wrong_stretches()) == (True, [(3, 5)])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "question,answer\n", "no rows"),
        ("a.csv", "question,answer\nWho?,é".encode("cp1252"), "UTF-8"),
        ("a.csv", "question,answer\nWho?,Ann".encode("utf-16"), "UTF-8"),
        ("a.csv", "prompt,gold\nWho?,Ann", "--column question=NAME"),
        ("a.csv", "question,gold\nWho?,Ann", "It has: question, gold. Name yours with --column answer=NAME"),
        ("a.csv", "question,answer\nWho?,Ann\nWho, then?,Bo", "line 3: it has more cells"),
        ("a.csv", 'question,answer\n"Who?,Ann\nWhen?,1965', "line 2: its quotes"),
        ("a.csv", "question,answer,Answer\nWho?,Ann,Bo", "two columns"),
        ("a.csv", "question,answer\nWho?,Ann\n,Bo", "line 3: it needs a `question`"),
        ("a.csv", "question,reply,wrong\nWho?,Ann.,", "line 2: `wrong` is blank"),
        ("a.csv", "question,answer\nWho?,Ann\nTotal: 1", "line 3: it has no `answer`"),
        ("a.jsonl", LINES + '\n{"question": "Why', "line 3: it is not JSON"),
        ("a.jsonl", '{"question": "Who?", "answer": {"text": "Ann"}}', r"line 1: answer\[0\]"),
        ("a.jsonl", '{"question": "Who?", "correct": true}', "label a `reply`"),
        ("a.jsonl", '{"question": "Who?", "reply": "Ann.", "wrong": [[2, 9]]}', "outside the reply"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": "Ann"}], "answer": "Ann"}', "Move it"),
        ("a.json", "[" * 100_000, "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_names_its_line_and_its_fault(name, content, cause):
    with pytest.raises(DataError, match=cause):
        read(name, content)
