"""`demur eval` and `demur calibrate`, from the command line to the gateway."""

import json
from pathlib import Path

import pytest
from fastapi import Response
from typer.testing import CliRunner

from demur.calibration.certificate import NotCertifiedError
from demur.cli.main import app
from demur.core.errors import ConfigError, DataError, EngineError
from support.quiz import knowledge, question, quiz_model, write_quiz, year
from support.script import MODEL
from support.servers import stream_of


@pytest.fixture
def demur(upstream, vllm):
    vllm.reply = quiz_model

    def run(*arguments):
        flags = ["--upstream", upstream[1], "--cache", "cache"]
        result = CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def measures():
    results = json.loads(Path("demur-eval/results.json").read_text())
    return {
        method["name"]: {name: m["value"] for name, m in method["measures"].items() if isinstance(m, dict)}
        for method in results["methods"]
    }


def test_eval_sets_every_method_side_by_side_on_one_generation(demur, vllm):
    output = demur("eval", write_quiz(30))
    found, truth = measures(), [knowledge(number) for number in range(30)]
    assert sum(request.get("top_logprobs") == 5 for request in vllm.requests) == 30
    assert found["direct"]["error"] == pytest.approx(sum(not right for _, right in truth) / 30)
    shown = [right for probability, right in truth if probability >= 0.7]
    assert found["filter_0.7"]["error"] == pytest.approx(shown.count(False) / len(shown))
    assert found["filter_0.7"]["right_kept"] == pytest.approx(sum(shown) / sum(right for _, right in truth))
    assert [found["consistency"][name] for name in ("error", "precision", "recall", "auroc", "calls")] == [
        0,
        1,
        1,
        1,
        1,
    ]
    assert (found["self_refine"]["error"], found["self_refine"]["right_kept"] > 1) == (0, True)
    # A confidence of 0.65 under U = 0.8 meets τ = 0.57, 0.5, 0.9, 0.2 and 0.25.
    rules = ("taa", "taa_fixed_0.5", "taa_fixed_0.9", "taa_equation_3", "taa_section_4.4")
    assert [found[name]["shown"] for name in rules] == [1, 1, 0, 1, 1]
    assert "Not run, because it needs passages: support, grounding." in output


def test_a_run_resumes_and_new_weights_get_no_old_replies(demur, vllm):
    vllm.reply = lambda body: Response(status_code=500) if "tower 7" in str(body) else quiz_model(body)
    arguments = ("eval", write_quiz(10), "--method", "logprob", "--concurrency", "1")
    with pytest.raises(EngineError):
        demur(*arguments)
    vllm.reply, vllm.requests = quiz_model, []
    demur(*arguments)
    assert len(vllm.requests) == 3
    vllm.probe_reply = stream_of("{The:0.3~A} Amazon is wide.")
    demur(*arguments)
    assert len(vllm.requests) == 13


def test_ready_made_replies_run_the_methods_that_need_no_logprobs(demur, vllm):
    Path("a.csv").write_text(
        f"question,reply,correct\n{question(1)},In {year(1)}.,yes\n{question(2)},In 1999.,no"
    )
    output = demur("eval", "a.csv", "--method", "logprob,consistency")
    assert (measures()["direct"]["error"], measures()["consistency"]["error"]) == (0.5, 0)
    assert all("n" in request or "prompt_logprobs" in request for request in vllm.requests)
    assert "because it needs logprobs: logprob" in output


def test_a_judge_is_asked_at_its_own_url_with_nothing_but_openais_fields(demur, vllm, upstream):
    vllm.reply = lambda body: stream_of("No, it is not.") if body["model"] == "large" else quiz_model(body)
    demur(
        "eval", write_quiz(3), "--method", "direct", "--judge-model", "large", "--judge-upstream", upstream[1]
    )
    assert measures()["direct"]["error"] == 1
    assert set(vllm.requests[-1]) == {"model", "messages", "temperature", "stream", "stream_options"}


def test_the_page_keeps_text_as_text_and_needs_no_network(demur):
    attack = "</script><img src=x onerror=alert(1)>"
    Path("a.jsonl").write_text(json.dumps({"question": f"{question(1)} {attack}", "answer": attack}))
    demur("eval", "a.jsonl", "--method", "free")
    page = Path("demur-eval/report.html").read_text()
    assert "onerror" in page
    assert not any(text in page for text in ("<img", "http:", "https:"))


def test_a_certificate_is_served_and_holds_on_new_questions(demur, configured):
    output = demur("calibrate", write_quiz(400), "--max-error", "0.3", "--signal", "free")
    assert "at most 30%" in output
    with configured(profile="profile.json") as client:
        replies = {
            number: client.chat.completions.create(
                model=MODEL, messages=[{"role": "user", "content": question(number)}], temperature=0
            )
            .choices[0]
            .message
            for number in range(1000, 1100)
        }
    assert {reply.abstention["calibration"] for reply in replies.values()} == {"certified"}
    shown = [knowledge(number)[1] for number, reply in replies.items() if "[Uncertain]" not in reply.content]
    assert len(shown) > 20
    assert shown.count(False) / len(shown) <= 0.3


def test_a_target_out_of_reach_gives_advice_and_leaves_the_old_profile(demur):
    Path("profile.json").write_text("old")
    with pytest.raises(
        NotCertifiedError, match=r"Estimate: with these 150 answers, a target of about \d+% is within reach"
    ):
        demur("calibrate", write_quiz(150), "--max-error", "0.02", "--signal", "free")
    assert Path("profile.json").read_text() == "old"


def test_repeated_rows_are_no_more_evidence(demur):
    Path("quiz.jsonl").write_text("\n".join([Path(write_quiz(100)).read_text()] * 2))
    output = demur("calibrate", "quiz.jsonl", "--signal", "free")
    assert "Left out: 100 rows (repeat)" in output
    assert "in 100 tuning answers" in output


def test_a_popular_wrong_answer_does_not_escape_the_certificate(demur):
    rows = Path(write_quiz(400)).read_text().splitlines()
    popular = max((number for number in range(400) if not knowledge(number)[1]), key=knowledge)
    Path("quiz.jsonl").write_text("\n".join(rows + [rows[popular]] * 400))
    with pytest.raises(NotCertifiedError, match="frequent prompts"):
        demur("calibrate", "quiz.jsonl", "--max-error", "0.3", "--signal", "free")


def test_another_models_replies_certify_nothing(demur):
    Path("a.csv").write_text("question,reply,correct\nWho?,Ann.,yes")
    with pytest.raises(DataError, match="--own-replies"):
        demur("calibrate", "a.csv", "--max-error", "0.3")


def test_a_failed_check_counts_as_withheld_and_keeps_its_cost(demur, vllm):
    vllm.reply = lambda body: stream_of("Maybe") if body["max_tokens"] == 1 else quiz_model(body)
    assert "could not check 3 answers" in demur("eval", write_quiz(3), "--method", "p_true")
    assert (measures()["p_true"]["shown"], measures()["p_true"]["calls"]) == (0, 1)


def test_calibrate_keeps_the_costly_signal_that_pays(demur):
    demur("calibrate", write_quiz(80))
    assert json.loads(Path("profile.json").read_text())["costly"]["signals"] == ["consistency"]
    demur("eval", "quiz.jsonl", "--method", "profile", "--profile", "profile.json")
    assert 0.5 < measures()["profile"]["calls"] < 1


def test_too_few_rows_and_an_output_that_is_the_data_are_refused(demur):
    with pytest.raises(DataError, match="A fit needs 30 scored claims"):
        demur("calibrate", write_quiz(8))
    with pytest.raises(ConfigError, match="is the data itself"):
        demur("calibrate", "quiz.jsonl", "--out", "quiz.jsonl")
