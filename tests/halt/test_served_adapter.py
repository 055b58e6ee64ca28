"""An adapter in `eval`, `calibrate` and `serve`, against a stand-in for vLLM."""

import json
import re
from pathlib import Path

import pytest
from fastapi import Response

from demur.config.adapters import CARD, TRAINED_ON, Card
from demur.config.settings import Settings
from demur.core.errors import ConfigError, EngineError
from demur.core.messages import prompt_digest
from demur.policy.profile import Fingerprint, Probe
from demur.text.abstention import ABSTENTION
from support.families import Thinker
from support.halting import halting_tokens, prefill_in
from support.quiz import knowledge, question, quiz_model, write_quiz, year
from support.script import MODEL
from support.servers import chunk, ending, gateway, stream_of


def adapted_model(body):
    """The adapter doubts what the base model does."""
    if body["model"] == MODEL:
        return quiz_model(body)
    number = int(re.findall(r"tower (\d+)", json.dumps(body["messages"]))[-1])
    probability, is_right = knowledge(number)
    steps = [(f"It was built in {{{year(number) if is_right else 1999}:0.5}}.", 1 - probability)]
    tokens = halting_tokens(steps, prefill_in(body["messages"]))
    return [*(chunk({"content": token.text}, [token]) for token in tokens), *ending()]


def write_card(base=MODEL, rank=8, trained_on=()):
    folder = Path("adapter")
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": base, "r": rank}))
    identity = Fingerprint(name=base, probes=[Probe(prompt="?", steps=[{"Other": -0.1}])])
    card = Card(
        style="halt", threshold=0.3, base_model=base, rank=rank, data={}, training={}, base_identity=identity
    )
    (folder / CARD).write_text(card.model_dump_json())
    digests = (prompt_digest([{"role": "user", "content": question(number)}]) for number in trained_on)
    (folder / TRAINED_ON).write_text("\n".join(digests))
    return folder


def test_eval_holds_an_adapter_against_its_base_model_as_the_gateway_would_serve_it(demur, vllm, upstream):
    vllm.reply, folder = adapted_model, write_card(trained_on=range(5))
    output = demur("eval", write_quiz(60), "--adapter", f"tuned={folder}", "--method", "unsure,logprob")
    results = json.loads(Path("demur-eval/results.json").read_text())
    found = {method["label"]: method["measures"] for method in results["methods"]}
    assert list(found) == ["direct", "logprob", "tuned: direct", "tuned: unsure", "tuned: logprob"]
    assert "tuned was trained on 5 of these prompts" in output
    assert "Correctness against completeness" in Path("demur-eval/report.html").read_text()

    truth = [knowledge(number) for number in range(60)]
    capable = sum(right for _, right in truth)
    with gateway(Settings(upstream=upstream[1], adapters={"tuned": folder})) as client:
        chats = ([{"role": "user", "content": question(number)}] for number in range(60))
        served = [client.chat.completions.create(model="tuned", messages=chat) for chat in chats]
    given = {
        "tuned: direct": [right for probability, right in truth if probability >= 0.5],
        "tuned: unsure": [
            right
            for (_, right), reply in zip(truth, served, strict=True)
            if reply.choices[0].message.content != ABSTENTION
        ],
    }
    assert len(given["tuned: unsure"]) > len(given["tuned: direct"])
    for label, answers in given.items():
        correctness, completeness = sum(answers) / len(answers), sum(answers) / 60
        names = ("correctness", "completeness_all", "completeness_capable", "f1_all")
        assert [found[label][name]["value"] for name in names] == pytest.approx(
            [correctness, completeness, sum(answers) / capable, 2 / (1 / correctness + 1 / completeness)]
        )
    least = sorted((probability for probability, right in truth if right), reverse=True)[(capable - 1) // 2]
    shown = [right for probability, right in truth if probability >= least]
    assert found["tuned: unsure"]["correctness_at_50"]["value"] == pytest.approx(sum(shown) / len(shown))


def test_a_profile_on_an_adapter_weighs_its_doubt_and_leaves_out_its_training_prompts(demur, vllm, upstream):
    vllm.reply, folder = adapted_model, write_card(trained_on=range(20))
    flags = ("--adapter", f"tuned={folder}", "--use", "tuned", "--signal", "free")
    assert "20 rows (the adapter was trained on them)" in demur("calibrate", write_quiz(120), *flags)
    profile = json.loads(Path("profile.json").read_text())
    assert profile["free"]["answer"]["weights"]["unsure"] < 0
    assert profile["measured"]["answers"] == 100

    number = next(number for number in range(60) if 0.2 < knowledge(number)[0] < 0.4)
    with gateway(
        Settings(upstream=upstream[1], adapters={"tuned": folder}, profile="profile.json")
    ) as client:
        usual, loose = (
            client.chat.completions.create(
                model="tuned",
                messages=[{"role": "user", "content": question(number)}],
                extra_body={"abstention": policy},
            )
            .choices[0]
            .message
            for policy in ({}, {"threshold": 0.01})
        )
    assert (usual.content, usual.abstention["method"]) == (ABSTENTION, "profile")
    assert (usual.abstention["spans"][0]["source"], loose.content[:12]) == ("model", "It was built")


@pytest.mark.parametrize(
    ("name", "card", "fault"),
    [
        ("big", {"rank": 200}, "--lora-modules big=adapter --max-lora-rank 256"),
        ("big", {"rank": 1024}, "vLLM takes at most 512"),
        ("tuned", {"base": "acme/other"}, "trained on acme/other, and the engine runs base. Start vLLM with"),
    ],
)
def test_an_adapter_that_the_engine_cannot_serve_is_refused_with_what_to_change(demur, name, card, fault):
    with pytest.raises(ConfigError, match=fault):
        demur("ask", "Why?", "--adapter", f"{name}={write_card(**card)}")


def test_vllms_refusal_of_a_rank_names_the_flag(demur, vllm):
    message = "LoRA rank 256 is greater than max_lora_rank 16."
    vllm.reply = Response(json.dumps({"error": {"message": message}}), 500)
    with pytest.raises(EngineError, match="Start vLLM with a --max-lora-rank"):
        demur("ask", "Why?", "--use", "tuned")


def test_a_card_of_a_later_format_is_refused(demur):
    (write_card() / CARD).write_text('{"format": 2}')
    with pytest.raises(ConfigError, match="needs a later Demur"):
        demur("ask", "Why?", "--adapter", "tuned=adapter")


def test_an_adapter_that_the_engine_ignores_is_refused(demur, vllm):
    vllm.probe_reply = stream_of("The Nile is long.")
    with pytest.raises(ConfigError, match="ignores the adapter 'tuned'"):
        demur("ask", "Why?", "--adapter", f"tuned={write_card()}")


def test_an_adapter_has_the_context_of_its_base(demur, vllm):
    vllm.reply = Thinker(length=20)
    vllm.probe_reply = lambda body: Thinker(date=body["model"], length=20)(body)
    demur("ask", "Why?", "--use", "tuned")
    assert "max_tokens" not in vllm.requests[0]  # room for 4,096 tokens of reasoning would not fit
