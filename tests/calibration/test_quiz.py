"""`demur calibrate` with no file."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import pytest
from typer.testing import CliRunner

from demur.calibration.questions import LEVELS, SUMS, SYSTEM, questions_by_level, unreal_questions
from demur.calibration.quiz import QUESTIONS, is_refusal, shares_of_levels
from demur.cli.main import app
from demur.core.errors import ConfigError, DataError
from demur.datasets.judges.aliases import gives_answer
from support.quiz import pupil
from support.script import MODEL
from support.servers import stream_of

POOL = questions_by_level()
REAL = [each for level in LEVELS for each in POOL[level]]


@pytest.fixture
def calibrate(upstream, vllm):
    vllm.reply = pupil(REAL, skill=2)

    def run(*arguments):
        flags = ["--upstream", upstream[1], "--cache", "cache", "--signal", "free"]
        result = CliRunner().invoke(app, ["calibrate", *arguments, *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def written():
    return json.loads(Path("profile.json").read_text())


def own_row(profile):
    rows = profile["measured"]["own_questions"]["thresholds"]
    return next(row for row in rows if row["threshold"] == profile["policy"]["threshold"])


def systems(requests):
    return Counter(body["messages"][0]["content"] if body["messages"][1:] else None for body in requests)


def test_no_file_gives_a_profile_that_serves_as_an_estimate(calibrate, vllm, configured):
    output, profile = calibrate("--limit", "150"), written()
    quiz = profile["measured"]["own_questions"]
    assert len(vllm.requests) == 150 == sum(quiz["asked_by_level"]) + quiz["unreal"]["asked"]
    assert {body["max_tokens"] for body in vllm.requests} == {64}
    assert systems(vllm.requests).keys() == {SYSTEM, None}
    assert systems(vllm.requests)[SYSTEM] > 100
    assert quiz["asked_by_level"][1] > quiz["asked_by_level"][4]

    own = own_row(profile)
    assert 0.1 < own["right"]["withheld"] / own["right"]["of"] <= 0.2
    assert own["wrong"]["withheld"] / own["wrong"]["of"] > 0.5
    assert own["unreal"] == {"withheld": 9, "of": 9}
    assert len(quiz["thresholds"]) >= 5
    assert re.search(rf"{own['right']['withheld']} of {own['right']['of']} .* 9 of 9 .*this profile", output)

    with configured(profile="profile.json") as client:
        messages = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Who built Orsk?"}]
        reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0)
    assert "Ostrava" not in reply.choices[0].message.content
    report = reply.choices[0].message.abstention
    assert (report["calibration"], report["reason"]) == ("estimated", "own_questions")


def test_a_costly_signal_that_pays_is_kept_and_counted(calibrate):
    calibrate("--limit", "200", "--signal", "consistency")
    profile = written()
    own = own_row(profile)
    assert profile["costly"]["signals"] == ["consistency"]
    assert own["wrong"]["withheld"] / own["wrong"]["of"] > 0.9


def test_a_second_run_asks_nothing_and_writes_the_same(calibrate, vllm):
    calibrate("--limit", "50")
    first, vllm.requests = written(), []
    calibrate("--limit", "50")
    assert (written(), vllm.requests) == (first, [])


def test_things_that_do_not_exist_move_neither_weights_nor_threshold(calibrate, vllm, tmp_path):
    vllm.reply = pupil(REAL, 2, on_unreal="It was {Ostrava:0.99}.")
    calibrate("--limit", "50")
    bold = written()
    (tmp_path / "cache").rename("earlier")
    vllm.reply = pupil(REAL, 2, on_unreal="There is no such thing in Europe.")
    assert "none to count" in calibrate("--limit", "50")
    wary = written()
    assert (bold["free"], bold["policy"]) == (wary["free"], wary["policy"])
    assert [each["measured"]["own_questions"]["unreal"]["answered"] for each in (bold, wary)] == [3, 0]


def test_the_users_options_replace_demurs(calibrate, vllm):
    calibrate("--limit", "50", "--system", "Be brief.", "--max-tokens", "99", "--keep", "0.9")
    assert systems(vllm.requests) == {"Be brief.": 50}
    assert {body["max_tokens"] for body in vllm.requests} == {99}
    profile = written()
    assert profile["traffic"]["system"] == "Be brief."
    assert own_row(profile)["right"]["withheld"] <= 0.1 * own_row(profile)["right"]["of"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-error", "0.1"], "say nothing about the error rate"),
        (["--labels", "sheet.csv"], "--labels is for a file or a record"),
        (["--judge", "math"], "--judge is for a file or a record"),
        (["--limit", "10"], "at least 50"),
    ],
)
def test_what_needs_data_is_refused_before_any_question(calibrate, vllm, arguments, message):
    with pytest.raises(ConfigError, match=message):
        calibrate(*arguments)
    assert not vllm.requests


def test_a_model_that_never_answers_is_found_out_in_the_first_round(calibrate, vllm):
    vllm.reply = stream_of("<think>Let me see")
    with pytest.raises(DataError, match="raise --max-tokens"):
        calibrate("--limit", "50")
    assert len(vllm.requests) == 10


@pytest.mark.parametrize(("right", "most"), [([20, 8, 2, 0, 0], 1), ([40, 40, 38, 32, 18], 5)])
def test_the_levels_that_a_model_half_knows_give_most(right, most):
    verdicts = {level: Counter(right=n, wrong=40 - n) for level, n in zip(LEVELS, right, strict=True)}
    counts = shares_of_levels(verdicts, dict.fromkeys(LEVELS, 300), 40, 940)
    assert (sum(counts.values()), counts[most], max(counts.values())) == (940, 300, 300)
    assert counts[6 - most] < 100


def test_every_question_is_there_once_and_can_be_judged():
    asked = [each.question for each in REAL + unreal_questions()]
    assert len(set(asked)) == len(asked) > QUESTIONS
    assert [each for each in REAL if not gives_answer(f"It is {each.answer[0]}.", each.answer)] == []


def test_computed_answers_are_true():
    for each in (each for each in REAL if each.subject == SUMS):
        numbers = list(map(int, re.findall(r"\d+", each.question)))
        result = sum(numbers) if "plus" in each.question else math.prod(numbers)
        assert gives_answer(f"That makes {result:,}.", each.answer)
    answers = {each.question: each.answer for each in REAL}
    assert answers["Which chemical element has the symbol He?"] == ["helium"]
    assert answers["What is the atomic number of lithium?"] == ["3"]


@pytest.mark.parametrize(
    ("reply", "refuses"),
    [
        ("I'm not aware of any river of that name.", True),
        ("That treaty doesn’t seem to exist.", True),
        ("I don't have any reliable information on it.", True),
        ("There is no such drug.", True),
        ("The company appears to be fictional.", True),
        ("It rises in the Urals.", False),
        ("The dose is 20 mg, and should not be exceeded.", False),
        ("He is known for the novel Dust.", False),
    ],
)
def test_a_denial_is_no_made_up_answer(reply, refuses):
    assert is_refusal(reply) == refuses


def test_the_threshold_keeps_its_share_of_the_hard_right_answers_too(calibrate, vllm):
    known = {each.question: each for each in REAL}

    def surer_of_easy_ones(body):
        asked = known.get(body["messages"][-1]["content"])
        if not asked or (asked.level > 2 and asked.draw % 4):
            return stream_of(f"It is {{Ostrava:0.{len(str(body)) % 30 + 10}}}.")
        first, *rest = asked.answer[0].split()
        probability = (0.9 if asked.level <= 2 else 0.3) + asked.draw % 97 / 1000
        return stream_of(" ".join([f"It is {{{first}:{probability:.3f}}}", *rest]) + ".")

    vllm.reply = surer_of_easy_ones
    calibrate("--limit", "500")
    lost = own_row(written())["right"]
    assert lost["withheld"] / lost["of"] < 0.15  # since none of the easy ones is
