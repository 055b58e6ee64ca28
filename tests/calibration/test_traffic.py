"""From a shadow trial to a certificate, and to the check of it in service."""

import json
import shutil
from pathlib import Path

import openpyxl
import pytest

from demur.audit.draws import draws_in
from demur.audit.folder import RecordFolder
from demur.audit.labels import read_labels
from demur.core.errors import DataError
from support.record import RECORD, World, demur, label, question, record, seeded_ids, sheet_rows, write_rows
from support.script import ScriptedEngine, yes_with
from support.servers import stream_of

CALIBRATE = "calibrate record --labels claims.csv --max-error 0.2"


@pytest.fixture(autouse=True)
def seeded():
    with seeded_ids(1):
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial") / "record"
    system = [{"role": "system", "content": "A private instruction."}]
    bodies = (question(at, user=f"user{at % 4}") for at in range(1000))
    with seeded_ids(0):
        record(
            (body | {"messages": system + body["messages"]} for body in bodies),
            World(),
            audit=folder,
            shadow=True,
        )
    return folder, system


@pytest.fixture
def trial(made, capsys):
    """With a labelled sheet."""
    shutil.copytree(made[0], RECORD)
    assert "takes about" in demur(capsys, "audit sample record --rows 400 --max-error 0.2")[1]
    return label()


def serve(made, world, count=400):
    bodies = (question(f"new {at}") for at in range(count))
    return record(
        (body | {"messages": made[1] + body["messages"]} for body in bodies), world, profile="profile.json"
    )


def labels_in(*paths):
    return read_labels(list(map(Path, paths)), draws_in(RecordFolder.open(RECORD))).given


def test_a_certificate_from_labels_holds_in_service(trial, made, capsys):
    status, said = demur(capsys, CALIBRATE)
    assert (status, "at most 20%" in said) == (0, True)
    assert not any(text in Path("profile.json").read_text() for text in ("private", "novel", "Kerouac"))
    messages = [response.json()["choices"][0]["message"] for response in serve(made, World())]
    assert {message["abstention"]["calibration"] for message in messages} == {"certified"}
    shown = [message["content"] for message in messages if "[Uncertain]" not in message["content"]]
    assert sum("Kerouac" in text for text in shown) < 0.2 * len(shown) > 0.2 * 120
    (other,) = record([question(1)], World(), profile="profile.json")
    assert other.json()["choices"][0]["message"]["abstention"]["reason"] == "other_system_prompt"
    said = demur(capsys, "audit check record --profile profile.json")[1]
    assert ("MOVED" in said, "like those" in said, "1 other_system_prompt" in said) == (False, True, True)


@pytest.mark.parametrize(
    ("world", "wrong", "status"),
    [
        (World(least=0.7), "wrong", 0),
        (World(least=0.7, lies=True), "wrong", 3),
        (World(least=0.7, lies=True), "", 4),
    ],
    ids=["holds", "broken", "hard rows left blank"],
)
def test_the_exit_status_of_check_is_its_verdict(trial, made, capsys, world, wrong, status):
    demur(capsys, CALIBRATE)
    serve(made, world, 200)
    demur(capsys, "audit sample record --profile profile.json --out check.csv")
    label("check.csv", wrong)
    found, said = demur(capsys, "audit check record --labels check.csv")
    assert (found, "MOVED" in said) == (status, True)
    # The rows that the profile was made from say nothing of it in service.
    assert demur(capsys, "audit check record --labels claims.csv")[0] == 4
    assert "without --profile" in demur(capsys, "calibrate record --labels check.csv")[1]


@pytest.mark.parametrize("loss", ["blank", "deleted", "erased"])
def test_rows_without_a_label_count_against_a_certificate(trial, capsys, loss):
    tuning, test = trial[:120], trial[120:]
    if loss == "erased":
        for user in ("user0", "user1"):
            demur(capsys, f"audit forget record --user {user}")
    else:
        kept = [row for at, row in enumerate(test) if at % 2]
        write_rows(tuning + kept + [row | {"label": ""} for row in test[::2] if loss == "blank"])
    status, said = demur(capsys, CALIBRATE)
    assert (status, "count as wrong" in said, Path("profile.json").exists()) == (1, True, False)


def test_more_rows_continue_the_draw_up_to_half_the_chats(trial, capsys):
    assert "enough for 500 rows" in demur(capsys, "audit sample record --more --rows 101 --out more.csv")[1]
    demur(capsys, "audit sample record --more --rows 100 --out more.csv")
    assert not {row["question"] for row in label("more.csv")} & {row["question"] for row in trial}
    assert "in 380 test rows" in demur(capsys, f"{CALIBRATE} --labels more.csv")[1]
    demur(capsys, "audit sample record --rows 501 --out large.csv")
    label("large.csv")
    assert "twice as many chats" in demur(capsys, CALIBRATE.replace("claims", "large"))[1]
    assert "another run of" in demur(capsys, f"{CALIBRATE} --labels large.csv")[1]
    assert "exists" in demur(capsys, "audit sample record")[1]


def test_a_popular_prompt_and_a_skipped_reply_are_drawn_as_often_as_they_came(capsys):
    poem = question(0) | {"messages": [{"role": "user", "content": "Write a poem about the sea."}]}
    record([question("popular")] * 200 + [poem] * 100 + list(map(question, range(100))), World())
    demur(capsys, "audit sample record")
    questions = [row["question"] for row in sheet_rows()]
    assert len(questions) == 200
    assert 70 < sum("popular" in text for text in questions) < 130
    assert 25 < sum("poem" in text for text in questions) < 75


def test_the_turns_of_one_chat_are_one_chat_and_models_are_never_pooled(capsys):
    turns = [*question(1)["messages"], {"role": "assistant", "content": "By Williams."}]
    record([{"messages": turns + question(at)["messages"]} for at in range(30)], World())
    assert "30 claims in 1 chats" in demur(capsys, "audit sample record --out a.csv")[1]
    retrained = World()
    retrained.probe_script = "The {Amazon:0.3} is wide."
    record(map(question, range(8)), retrained)
    assert "Left out: 30 claims by earlier weights" in demur(capsys, "audit sample record --out b.csv")[1]
    record([question(1, model="tuned"), question(1, model="named")], retrained, models={"named": {}})
    for chosen in ("", "--model base --model tuned"):
        assert "--model: base (38 claims), tuned (1" in demur(capsys, f"audit sample record {chosen}")[1]
    assert "base, named: 9 claims" in demur(capsys, "audit sample record --model base --model named")[1]


def test_a_costly_signal_counts_only_if_every_fragment_has_it(capsys):
    class Checked(World):
        async def generate(self, generation):
            if "max_tokens" in generation.params and generation.params["max_tokens"] == 1:
                yield yes_with(0.1 if "Kerouac" in generation.messages[0]["content"] else 0.9)[0]
            else:
                async for event in super().generate(generation):
                    yield event

    record(map(question, range(400)), Checked(lies=True), method="p_true", shadow=True)
    demur(capsys, "audit sample record")
    label()
    assert "Costly signals kept: p_true" in demur(capsys, CALIBRATE)[1]
    record(map(question, range(400)), Checked(lies=True), shadow=True)
    demur(capsys, "audit sample record --out mixed.csv")
    label("mixed.csv")
    assert "Costly signals kept: none" in demur(capsys, "calibrate record --labels mixed.csv")[1]


def test_replies_that_were_cut_cannot_be_left_out_of_a_promise(capsys):
    record(map(question, range(600)), World(), action="cut", threshold=0.7)
    demur(capsys, "audit sample record")
    label()
    status, said = demur(capsys, CALIBRATE)
    assert (status, "Record new traffic" in said) == (1, True)
    assert "rows of replies that were cut" in demur(capsys, "calibrate record --labels claims.csv")[1]


def test_a_judge_labels_only_by_a_reference_and_its_agreement_is_stated(trial, capsys, upstream, vllm):
    vllm.other_models, vllm.probe_reply = ["judge"], stream_of("The {Amazon:0.3} is wide.")
    vllm.reply = lambda body: stream_of("No." if "Kerouac" in body["messages"][0]["content"] else "Yes.")
    rows = [
        row | {"label": row["label"] * (at < 50), "reference": "Williams" * (at < 390)}
        for at, row in enumerate(trial)
    ]
    rows[0]["label"] = {"right": "wrong", "wrong": "right"}[rows[0]["label"]]
    rows[1] |= {"label": "private", "reference": "Struck"}
    write_rows(rows)
    judged = f"{CALIBRATE} --judge-upstream {upstream[1]} --judge-model"
    assert "wrote or checked these" in demur(capsys, judged, "base")[1]
    assert "10 not reached" in demur(capsys, judged, "judge")[1]
    agreement = json.loads(Path("profile.json").read_text())["certificate"]["agreement"]
    assert (agreement["claims"], agreement["share"]) == (49, 0.98)
    assert not any("Struck" in str(body) for body in vllm.requests)
    vllm.probe_reply = stream_of("The Nile is long.")
    assert "wrote or checked these" in demur(capsys, judged, "judge")[1]  # the served weights, renamed


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_cell_that_looks_like_a_formula_stays_text(capsys, suffix):
    asked = {"messages": [{"role": "user", "content": "@SUM(A1);=2+2\x07"}]}
    record([asked], ScriptedEngine('={HYPERLINK:0.01}("a")'))
    demur(capsys, f"audit sample record --out claims.{suffix}")
    if suffix == "csv":
        (row,) = sheet_rows()
        assert (row["question"], row["claim"], row["label"]) == (
            "'@SUM(A1);'=2+2\ufffd",
            '\'=HYPERLINK("a")',
            "",
        )
        assert list(row) == ["id", "question", "context", "claim", "passage", "label"]
    else:
        cell = openpyxl.load_workbook("claims.xlsx").active["D2"]
        assert (cell.value, cell.data_type) == ('=HYPERLINK("a")', "s")


def test_labels_come_back_as_people_save_them(trial):
    expected = labels_in("claims.csv")
    spelt = {
        "right": ["Right ", "TRUE", "y", "1", "Correct."],
        "wrong": ["WRONG", "no", "0.0", "False", "-1"],
    }
    rows = [
        {
            "Notes": "é; ok",
            "LABEL ": spelt[row["label"]][at % 5],
            "claim": row["claim"],
            "ID": row["id"].upper(),
        }
        for at, row in enumerate(sorted(trial, key=lambda row: row["claim"]))
    ]
    write_rows(rows[:250], "ann.csv", "cp1252", delimiter=";")
    book = openpyxl.Workbook()
    for cells in (["Round one"], [], list(rows[0]), *(list(row.values()) for row in rows[200:])):
        book.active.append(cells)
    book.save("ben.xlsx")
    assert labels_in("ann.csv", "ben.xlsx") == expected


def test_people_who_differ_cannot_tell(trial):
    said = [("right", "wrong"), ("can’t tell", "right"), ("N/A", ""), ("", "")]
    write_rows(
        [
            {"id": row["id"], "label": one, "label 2": two}
            for row, (one, two) in zip(trial, said, strict=False)
        ]
    )
    assert list(labels_in("claims.csv").values()) == ["can't tell", "right", "no claim"]


@pytest.mark.parametrize(
    ("change", "named"), [({"label": "maybe"}, "maybe"), ({"id": "c0"}, "c0"), ({"id": ""}, "''")]
)
def test_an_unknown_label_or_id_names_its_row(trial, change, named):
    write_rows([trial[0] | {"context": "two\nlines"}, trial[1] | change])
    with pytest.raises(DataError, match=f"claims.csv: row 3: .*{named}"):
        labels_in("claims.csv")


def test_skipped_replies_that_are_right_do_not_pay_for_checked_ones_that_are_wrong(capsys):
    poem = question(0) | {"messages": [{"role": "user", "content": "Write a poem about the sea."}]}
    record([poem] * 700, ScriptedEngine("The waves roll in."))
    record(map(question, range(300)), World(least=0.7, lies=True))
    demur(capsys, "audit sample record")
    label()
    assert (
        "could not be certified" in demur(capsys, "calibrate record --labels claims.csv --max-error 0.3")[1]
    )


def test_a_draw_is_not_continued_from_what_expiry_has_left(trial, capsys):
    for age in ("6m", "6M", "2999-01-01"):
        assert demur(capsys, f"audit forget record --older-than {age}")[0] == 2
    demur(capsys, "audit forget record --older-than 0d")
    assert (
        "only 400 are still in the record"
        in demur(capsys, "audit sample record --more --rows 50 --out more.csv")[1]
    )


def test_replies_recorded_at_a_lower_rate_weigh_more(capsys):
    record([question("early")] * 400, World())
    record([question("late")] * 400, World(), audit_rate=0.25)
    demur(capsys, "audit sample record --rows 60")
    assert 20 <= sum("late" in row["question"] for row in sheet_rows()) <= 40


def test_a_certificate_from_raw_prompts_is_for_raw_prompts(capsys):
    prompts = [{"prompt": f"Who wrote novel {at}?"} for at in range(600)]
    record(prompts, World(), path="/v1/completions", shadow=True)
    demur(capsys, "audit sample record")
    label()
    demur(capsys, CALIBRATE)
    (raw,) = record(prompts[:1], World(), path="/v1/completions", profile="profile.json")
    (chat,) = record([question(1)], World(), profile="profile.json")
    assert raw.json()["choices"][0]["abstention"]["calibration"] == "certified"
    assert chat.json()["choices"][0]["message"]["abstention"]["reason"] == "other_route"
