"""What `demur eval` and `demur halt` wrote."""

import json
import shutil
from pathlib import Path

import httpx2
import pytest

from demur.evaluation.page import render_page
from demur.evaluation.results import Results
from support.command import serving
from support.record import demur
from support.released import GOLDEN, copied, golden, keys_in, lines_in, without_additions

# Format 1 gave these intervals that were too narrow. Their values stay.
WIDENED = ("wrong_cut", "correctness_at_25", "correctness_at_50", "correctness_at_75")


@pytest.fixture
def run(capsys, upstream, monkeypatch):
    shutil.copy(GOLDEN / "quiz.jsonl", "quiz.jsonl")
    monkeypatch.setenv("DEMUR_UPSTREAM", upstream)

    def run(command):
        status, said = demur(capsys, command)
        assert status == 0, said
        return said

    return run


def results():
    return json.loads(Path("demur-eval/results.json").read_text())


def figures(results):
    """Without what names the run, or is prose."""
    kept = {
        key: value for key, value in results.items() if key not in ("format", "demur", "created", "not_run")
    }
    return kept | {"methods": {method["label"]: method for method in results["methods"]}}


def evaluate(run):
    """By the methods' names, since a later default may hold more."""
    old = golden("results.json")
    names = [*(method["name"] for method in old["methods"]), *old["not_run"]]
    run(f"eval quiz.jsonl --cache cache --method {','.join(names)}")
    return old, results()


def test_a_new_run_has_the_keys_and_the_figures_of_the_stored_results(run):
    old, new = evaluate(run)
    assert set(keys_in(old)) <= set(keys_in(new))
    assert (old["format"], new["format"]) == (1, 2)
    for label, method in figures(old)["methods"].items():
        for name in WIDENED:
            if before := method["measures"][name]:
                after = figures(new)["methods"][label]["measures"][name]
                assert after["low"] <= before["low"] + 1e-9
                assert after["high"] >= before["high"] - 1e-9
                method["measures"][name] = {"value": before["value"]}
    assert without_additions(figures(new), figures(old)) == figures(old)


def test_the_stored_results_open_whole():
    old = golden("results.json")
    opened = Results.model_validate(old)
    assert without_additions(opened.model_dump(mode="json"), old) == old
    assert "<h2>Error against coverage</h2>" in render_page(opened)


def test_the_stored_cache_spares_every_request_but_the_probes(run, vllm):
    copied("cache")
    old, new = evaluate(run)
    # `taa` asks in other words now, so its calls are new ones.
    assert [body for body in vllm.requests if "structured_outputs" not in body] == []
    assert without_additions(new["answers"], old["answers"]) == old["answers"]


@pytest.mark.parametrize(
    ("alpha", "targets"), [(0.8, "halt-data/train.jsonl"), (0.4, "train-alpha-0.4.jsonl")]
)
def test_stored_samples_give_the_same_targets_with_no_sampling(run, vllm, alpha, targets):
    run(f"halt build {copied('halt-data')} --alpha {alpha} --out again --cache cache")
    assert lines_in(Path("again/train.jsonl")) == lines_in(GOLDEN / targets)
    assert vllm.requests == []


def test_stored_samples_are_known_again_in_their_file_of_questions(run, vllm):
    run(f"halt build {copied('halt-data')} quiz.jsonl --recipe halt --cache cache")
    assert lines_in(Path("halt-data/train.jsonl")) == lines_in(GOLDEN / "halt-data/train.jsonl")
    assert vllm.requests == []


def test_an_adapter_is_served_by_its_card(upstream):
    exchanges = [golden("exchanges.json")[name] for name in ("abstained", "resumed")]
    with serving("--upstream", upstream, "--adapter", f"tuned={GOLDEN / 'adapter'}") as gateway:
        responses = [
            httpx2.post(f"{gateway.url}/chat/completions", json=each["request"]) for each in exchanges
        ]
    new = [response.json()["choices"][0]["message"] for response in responses]
    old = [exchange["response"]["choices"][0]["message"] for exchange in exchanges]
    assert without_additions(new, old) == old


def test_an_adapters_training_prompts_are_known(run):
    run(f"eval quiz.jsonl --cache cache --method direct --adapter tuned={copied('adapter')}")
    assert {model["name"]: model["trained_on"] for model in results()["models"]} == {"base": 0, "tuned": 12}


def test_a_finished_adapter_is_not_trained_again_and_takes_another_threshold(run):
    run(f"halt train {copied('halt-data')} --out {copied('adapter')} --threshold 0.6")
    expected = golden("adapter/halt.json") | {"threshold": 0.6}
    assert without_additions(json.loads(Path("adapter/halt.json").read_text()), expected) == expected
