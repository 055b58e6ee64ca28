"""Which threshold `demur eval` recommends, and the page that says so."""

import json
import re
import shutil
from html import unescape
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest

from demur.config.loading import load_settings
from support.quiz import knowledge, question, quiz_model, write_quiz, year
from support.record import demur
from support.script import MODEL
from support.servers import gateway, stream_of


@pytest.fixture
def evaluate(capsys, upstream, vllm, monkeypatch):
    vllm.reply = quiz_model
    monkeypatch.setenv("DEMUR_UPSTREAM", upstream[1])

    def run(rows, flags="--method logprob"):
        """The last method's results."""
        status, run.said = demur(capsys, f"eval {write_quiz(rows)} --cache cache {flags}")
        assert status == 0, run.said
        return json.loads(Path("demur-eval/results.json").read_text())["methods"][-1]

    return run


def page():
    return Path("demur-eval/report.html").read_text()


def words_of_page():
    return " ".join(re.sub(r"<[^>]+>", "", page().partition("<body>")[2].partition("<script")[0]).split())


def answering(rate):
    """A model whose answer to each question `rate` makes right or not, and gives a probability."""

    def reply(body):
        number = int(re.findall(r"tower (\d+)", str(body["messages"]))[-1])
        is_right, probability = rate(number)
        return stream_of(f"It was built in {{{year(number) if is_right else 1999}:{probability}}}.")

    return reply


def test_the_pasted_line_serves_the_error_and_the_right_kept_of_its_row(evaluate):
    method = evaluate(60)
    threshold = method["recommendation"]["threshold"]
    (line,) = map(unescape, re.findall(r"<pre>(.*?)</pre>", page(), re.DOTALL))
    assert line == f"threshold = {threshold}"
    assert line in evaluate.said
    Path("demur.toml").write_text(line)
    with gateway(load_settings({}, None)) as client:
        replies = [
            client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": question(at)}])
            for at in range(60)
        ]
    truth = [knowledge(at)[1] for at in range(60)]
    shown = [truth[at] for at, reply in enumerate(replies) if "[" not in reply.choices[0].message.content]
    (row,) = (row for row in method["thresholds"] if row["threshold"] == threshold)
    assert row["error"]["value"] == pytest.approx(shown.count(False) / len(shown))
    assert 0.75 <= row["right_kept"]["value"] == pytest.approx(sum(shown) / sum(truth))
    assert f"logprob at threshold {threshold}</title>" in page()


def test_the_recommendation_is_the_lowest_threshold_that_parts_right_from_wrong(evaluate, vllm):
    vllm.reply = answering(lambda number: (True, 0.9) if number % 2 else (False, 0.42))
    Path("demur.toml").write_text(f'adaptive = false\n[models.careful]\nmodel = "{MODEL}"')
    assert evaluate(20, "--method logprob --use careful --action drop")["recommendation"] == {
        "threshold": 0.45,
        "why_none": None,
        "settings": {"threshold": 0.45, "action": "drop"},
        "named_model": "careful",
    }


def test_a_method_that_is_not_the_default_is_named_in_the_line(evaluate):
    assert evaluate(30, "--method consistency")["recommendation"]["settings"]["method"] == "consistency"


def test_a_coin_gets_no_recommendation(evaluate, vllm):
    vllm.reply = answering(lambda number: (number % 2, 0.5))
    assert "chance" in evaluate(20)["recommendation"]["why_none"]
    assert "<pre>" not in page()


def test_the_threshold_option_gives_its_row_for_any_method_with_no_further_call(evaluate, vllm):
    rows = {row["threshold"]: row for row in evaluate(12, "--method p_true")["thresholds"]}
    vllm.requests = []
    method = evaluate(12, "--method p_true --threshold 0.7")
    assert (method["threshold"], vllm.requests) == (0.7, [])
    assert method["measures"]["shown"] == rows[0.7]["shown"] != rows[0.5]["shown"]


@pytest.mark.parametrize("flags", ["--threshold 1.5", "--threshold nan", "--threshold 0.5 --method direct"])
def test_a_threshold_that_cannot_be_used_is_refused(evaluate, capsys, flags):
    status, said = demur(capsys, f"eval {write_quiz(1)} --cache cache {flags}")
    assert status != 0
    assert "threshold" in said


def test_intervals_at_a_share_kept_rest_on_the_few_claims_that_they_count(evaluate, vllm):
    vllm.reply = answering(lambda number: (number < 16, 0.99 - number / 25))
    measures = evaluate(20)["measures"]
    low = binomtest(4, 4).proportion_ci(method="wilson").low
    for name in ("correctness_at_25", "wrong_cut"):
        assert measures[name] == pytest.approx({"value": 1, "low": low, "high": 1, "n": 4})


@pytest.mark.parametrize(
    ("rate", "sentence"),
    [
        (lambda at: (True, 0.9 if at else 0.01), "nothing to remove. logprob keeps 75% of the right claims."),
        (lambda at: (False, 0.9 if at else 0.01), "nothing to keep. logprob withholds 25% of the wrong"),
        (lambda at: (at % 2, 0.01), "With logprob at its threshold, no claim is shown at all."),
    ],
)
def test_the_page_makes_sense_of_a_run_with_nothing_to_compare(evaluate, vllm, rate, sentence):
    vllm.reply = answering(rate)
    evaluate(4)
    assert sentence in words_of_page()
    assert (
        "No threshold is recommended for logprob: a recommendation needs 10 right claims" in words_of_page()
    )


def test_the_page_fits_a_phone_and_its_charts_can_be_read(evaluate):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    evaluate(30, "--method free")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 375, "height": 700}
        )
        tab.set_content(page())
        width = tab.evaluate("document.documentElement.scrollWidth")
        boxes = tab.locator("svg text").evaluate_all(
            "texts => texts.map(text => [text.getScreenCTM(), text.getBoundingClientRect()])"
            ".map(([m, box]) => [Math.hypot(m.a, m.b), box.left, box.right])"
        )
    assert width == 375
    assert len(boxes) > 30
    assert all(scale == pytest.approx(1) and 0 <= left < right <= 375 for scale, left, right in boxes)
