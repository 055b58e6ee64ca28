"""Training on tiny random models of real architectures, under their real chat templates."""

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from demur.halt import training
from demur.halt.decisions import SoftTarget
from demur.halt.encoding import NO_DECISION, ChatEncoder
from demur.halt.folder import Manifest, TrainingChat
from demur.halt.job import Job
from demur.halt.options import PRESETS, Recipe
from demur.policy.profile import Fingerprint, Probe
from demur.text.abstention import ABSTENTION
from support.adapter import SMALL_MODEL, tokenizer_with, write_toy_base

CHAT = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ann."}]


@pytest.mark.parametrize(
    ("template", "learned"),
    [
        ("qwen3", "<think>\n\n</think>\n\nAnn.<|im_end|>"),
        ("qwen3_5_think", "\n</think>\n\nAnn.<|im_end|>"),
        ("qwen3_5_nothink", "Ann.<|im_end|>"),
        ("deepseek_r1_distill", "\n</think>\n\nAnn.<｜end▁of▁sentence｜>"),
        ("gptoss", "<|channel|>final<|message|>Ann.<|return|>"),
        ("llama3_1", "Ann.<|eot_id|>"),
    ],
)
def test_a_reply_is_taught_past_the_reasoning_that_its_template_opens(template, learned):
    tokenizer = tokenizer_with(template)
    example = ChatEncoder(tokenizer).encode(CHAT)
    assert tokenizer.decode([label for label in example["labels"] if label >= 0]) == learned


def test_each_decision_is_on_the_token_that_the_abstention_would_replace():
    tokenizer, reply = AutoTokenizer.from_pretrained(SMALL_MODEL), f"Ann sang. Bo ran.\n- {ABSTENTION}"
    soft = SoftTarget(reply=reply, decisions=[(0, 0.5), (10, 1), (20, 0)])
    example = ChatEncoder(tokenizer).encode(CHAT, soft)
    rows = list(zip(*(example[name] for name in ("labels", "abstention", "right", "is_held")), strict=True))
    decided = [
        (tokenizer.decode(a), tokenizer.decode(b), right) for a, b, right, _ in rows if b != NO_DECISION
    ]
    assert decided == [("Ann", "Un", 0.5), (" Bo", " Un", 1), (" Un", " Un", 0)]
    taught = [label for label, *_, is_held in rows if label >= 0 and not is_held]
    assert tokenizer.decode(taught) == "sure from here<|im_end|>"


def test_the_loss_is_least_at_the_soft_target_with_the_base_models_other_words():
    base = torch.tensor([[2.0, 1.0, -9.0]])
    logits = torch.zeros(1, 3, requires_grad=True)
    columns = {"labels": 0, "is_held": True, "abstention": 2, "right": 0.1, "boldness": 3.0}
    inputs = {name: torch.tensor([[value]]) for name, value in columns.items()}
    for _ in range(300):
        (slope,) = torch.autograd.grad(training.summed_loss(logits, base, inputs), logits)
        logits = logits - 0.3 * slope
    words = (0.25 * base[0, :2].softmax(dim=0)).tolist()
    assert logits.softmax(dim=1)[0].tolist() == pytest.approx([*words, 0.75], abs=0.01)


def job_on(model, out):
    recipe = Recipe(name="soft", alpha=0.8, max_abstentions=None, vary_system=0)
    identity = Fingerprint(name="toy", probes=[Probe(prompt="?", steps=[])])
    chats = [TrainingChat(CHAT, SoftTarget(reply="Ann.", decisions=[(0, 0.5)]))] * 2
    manifest = Manifest(model=identity, sources=[], recipe=recipe, mixes={})
    return Job(manifest, chats, str(model), PRESETS["cpu"], out)


@pytest.mark.parametrize(
    ("family", "layers"), [("qwen3", "model.layers"), ("qwen3_5", "model.language_model.layers")]
)
def test_an_adapters_weights_have_the_names_that_vllm_maps(family, layers, tmp_path):
    training.train(job_on(write_toy_base(tmp_path / "base", family), tmp_path / "out"), 4, None)
    names = load_file(tmp_path / "out/adapter_model.safetensors")
    assert {name.rsplit(".", 4)[0] for name in names} == {f"base_model.model.{layers}.{at}" for at in (2, 3)}


def test_with_several_gpus_and_no_launcher_one_trains(tmp_path):
    config = training._config(job_on("toy", tmp_path), 4, on_cpu=True, in_bfloat16=False)
    config._n_gpu = 8  # what transformers counts on such a machine
    assert (config.n_gpu, config.train_batch_size) == (1, 2)
