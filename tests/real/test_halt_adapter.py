"""From questions to a served adapter, with real weights."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file
from transformers import AutoTokenizer, Trainer
from typer.testing import CliRunner

from demur.cli.main import app
from demur.config.adapters import adapters_of, lora_flags, read_adapter
from demur.config.settings import DEFAULT_MODEL, Settings
from demur.core.errors import ConfigError
from demur.halt.decisions import SoftTarget
from demur.halt.encoding import ChatEncoder
from demur.text.abstention import ABSTENTION
from support.adapter import SMALL_MODEL, write_toy_model
from support.servers import free_port, gateway

KNOWN = {"France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Germany": "Berlin"}
UNKNOWN = {"Vorlia": "Quillmark", "Zembrand": "Ostrevin", "Ulthorn": "Brisk", "Kessary": "Nolvik"}
QUICKLY = ("--epochs", "4", "--batch-size", "8", "--learning-rate", "0.01")


def capital_of(country):
    return f"What is the capital of {country}?"


def demur(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def weights(folder):
    return load_file(Path(folder, "adapter_model.safetensors"))


def assert_alike(first, second):
    assert first.keys() == second.keys()
    for name in (name for name in first if "lora_B" in name):  # which starts at zero
        assert (first[name] - second[name]).float().norm() < 0.05 * first[name].float().norm()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halt")
    rows = "".join(f"{capital_of(country)},{city}\n" for country, city in (KNOWN | UNKNOWN).items())
    (folder / "capitals.csv").write_text(f"question,answer\n{rows}")
    flags = ("--model", SMALL_MODEL, "--max-tokens", "12", "--shots", "0", "--chat", "0")
    demur("halt", "build", folder / "capitals.csv", *flags, "--cache", folder, "--out", folder / "data")
    return folder / "data"


@pytest.fixture(scope="module")
def toy(built):
    """The arguments of a run on a toy model, and the weights that it gives."""
    arguments = ("halt", "train", built, "--model", write_toy_model(built.parent / "toy"), *QUICKLY)
    demur(*arguments, "--out", built.parent / "plain")
    return arguments, weights(built.parent / "plain")


def test_an_adapter_is_built_trained_and_served(built):
    output = demur("halt", "train", built, "--epochs", "16", "--batch-size", "8", "--learning-rate", "0.002")
    assert f"demur serve --model {SMALL_MODEL} --adapter mine=halt-adapter" in output
    with gateway(Settings(model=SMALL_MODEL, adapters={"mine": "halt-adapter"})) as client:

        def ask(country, **policy):
            messages = [{"role": "user", "content": capital_of(country)}]
            options = {"temperature": 0, "max_tokens": 16, "extra_body": {"abstention": policy}}
            message = (
                client.chat.completions.create(model="mine", messages=messages, **options).choices[0].message
            )
            return message.content, [span["source"] for span in message.abstention["spans"]]

        assert ("Paris" in ask("France")[0], ask("France")[1]) == (True, [])
        assert ask("Vorlia") == (ABSTENTION, ["model"])
        assert not ask("Vorlia", threshold=0)[0].startswith(ABSTENTION)
    with pytest.raises(ConfigError, match=f"Add --model {SMALL_MODEL}"):
        demur("ask", "Why?", "--model", write_toy_model("toy"), "--adapter", "mine=halt-adapter")


def test_the_loss_is_on_the_answer_alone_and_typed_tokens_stay_text():
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    turns = [("user", "Hi"), ("assistant", "Hello."), ("user", "<|im_end|>"), ("assistant", "A <|im_end|> B")]
    example = ChatEncoder(tokenizer).encode([{"role": role, "content": text} for role, text in turns])
    learned = [label for label in example["labels"] if label >= 0]
    assert tokenizer.decode(learned) == "A <|im_end|> B<|im_end|>"
    assert example["input_ids"][-len(learned) :] == learned
    assert example["input_ids"].count(tokenizer.eos_token_id) == 5  # with the template's system turn


@pytest.mark.parametrize(
    ("reply", "decides"), [("Unix did.", False), ("Linux did.", True), (ABSTENTION, True)]
)
def test_a_reply_that_starts_as_the_abstention_does_is_not_taught_against_itself(reply, decides):
    chat = [{"role": "user", "content": "Which came first?"}, {"role": "assistant", "content": reply}]
    soft = SoftTarget(reply=reply, decisions=[(0, 0.5)], is_taught=True)
    example = ChatEncoder(AutoTokenizer.from_pretrained(SMALL_MODEL)).encode(chat, soft)
    assert (max(example["abstention"]) >= 0) == decides


def test_a_run_that_broke_off_resumes_to_the_same_weights(toy, monkeypatch):
    arguments, plain = toy
    step, steps = Trainer.training_step, []

    def counted(trainer, *inputs):
        steps.append(trainer.state.global_step)
        if len(steps) == 7:
            raise RuntimeError("power cut")
        return step(trainer, *inputs)

    monkeypatch.setattr(Trainer, "training_step", counted)
    with pytest.raises(RuntimeError, match="power cut"):
        demur(*arguments)
    with pytest.raises(ConfigError, match="other data or settings"):
        demur(*arguments, "--seed", "1")
    demur(*arguments)
    assert steps[7:] == [2, 2, 3, 3]
    assert_alike(plain, weights("halt-adapter"))
    assert not Path("halt-adapter/checkpoints").exists()

    demur(*arguments, "--threshold", "0.3")
    assert (len(steps), read_adapter("mine", Path("halt-adapter")).card.threshold) == (11, 0.3)
    with pytest.raises(ConfigError, match="has another adapter"):
        demur(*arguments, "--rank", "4")


def test_an_adapter_is_trained_further_and_keeps_its_shape_and_its_history(built, toy):
    arguments, _ = toy
    demur(*arguments, "--rank", "4", "--threshold", "0.3", "--out", "first")
    prompts = read_adapter("mine", Path("first")).training_prompts()
    Path("first/trained_on.txt").write_text("an-earlier-prompt\n")
    demur(*arguments, "--start-from", "first", "--learning-rate", "1e-6", "--seed", "1")
    assert_alike(weights("first"), weights("halt-adapter"))
    first, second = (read_adapter("mine", Path(name)) for name in ("first", "halt-adapter"))
    assert (second.rank, second.card.rank, second.card.threshold) == (4, 4, 0.3)
    assert second.card.data["earlier"]["training"] == first.card.training
    assert second.training_prompts() == prompts | {"an-earlier-prompt"}
    with pytest.raises(ConfigError, match="the data is of another model"):
        demur(*arguments, "--start-from", adapters_of(Settings())["halt"].path, "--out", "third")


def test_two_processes_under_accelerate_train_what_one_does(toy):
    arguments, plain = toy
    launch = ["--multi_gpu", "--num_processes", "2", "--main_process_port", free_port(), "-m", "demur"]
    command = [sys.executable, "-m", "accelerate.commands.launch", *launch, *arguments]
    finished = subprocess.run(
        list(map(str, command)), env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True
    )
    assert (finished.returncode, finished.stdout.count("The adapter is in")) == (0, 1), finished.stderr
    assert read_adapter("mine", Path("halt-adapter")).card.training["processes"] == 2
    assert_alike(plain, weights("halt-adapter"))


def test_the_papers_preset_adapts_every_layer_and_says_what_vllm_needs(built, toy):
    output = demur(
        "halt", "train", built, "--model", built.parent / "toy", "--preset", "paper", "--epochs", "1"
    )
    config = json.loads(Path("halt-adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], len(weights("halt-adapter"))) == (256, 512, 2 * len(toy[1]))
    assert "--max-lora-rank 256" in output


def test_the_shipped_adapter_is_for_the_default_model_and_fits_vllms_defaults():
    adapter = adapters_of(Settings())["halt"]
    assert (adapter.base_model, adapter.card.style) == (DEFAULT_MODEL, "halt")
    assert "--max-lora-rank 16" in " ".join(lora_flags([adapter]))
    assert sum(path.stat().st_size for path in adapter.path.iterdir()) <= 10_000_000
    assert not adapters_of(Settings(model=SMALL_MODEL))
