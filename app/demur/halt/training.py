"""Trains a LoRA adapter with transformers and PEFT, in one process or in each of a launcher's."""

import logging
import math
import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors import SafetensorError
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div
from transformers import AutoTokenizer, Trainer, TrainingArguments, set_seed

from demur.config.adapters import CARD, Card
from demur.core.errors import ConfigError, DataError
from demur.core.files import StorageError
from demur.engines.local.loading import best_dtype, load_network, speed_up_on_amd
from demur.halt.encoding import NO_DECISION, NO_LOSS, PADDING, ChatEncoder, Encoded
from demur.halt.job import Job
from demur.halt.options import Training

log = logging.getLogger(__name__)

MAX_TOKENS = 8192  # of one chat
_CHECKPOINTS = 20  # in a run

DECISION_WEIGHT = 8  # against one word of a reply


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """Without a launcher, one GPU trains. Copies of the network in threads would gain little."""
        return min(1, super().n_gpu)


class _Trainer(Trainer):
    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        with torch.no_grad(), (network := self.accelerator.unwrap_model(model)).disable_adapter():
            base = _reply_logits(network, inputs) if inputs["is_held"].any() else None
        total = summed_loss(_reply_logits(model, inputs), base, inputs)
        # The count is of all processes, whose gradients are then averaged.
        loss: torch.Tensor = total * self.accelerator.num_processes / num_items_in_batch
        return loss


def _batch(examples: Sequence[Encoded]) -> dict[str, torch.Tensor]:
    """Pads on the left, so that the replies end together and only their logits need computing."""
    lengths = [len(example["input_ids"]) for example in examples]
    gaps = [max(lengths) - length for length in lengths]
    batch = {
        name: torch.tensor([[blank] * gap + each[name] for gap, each in zip(gaps, examples, strict=True)])
        for name, blank in PADDING.items()
    }
    return batch | {"attention_mask": (torch.arange(max(lengths)) >= torch.tensor(gaps)[:, None]).long()}


def _reply_logits(network: Any, inputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """One row for each token that has a label."""
    is_labelled, mask = inputs["labels"] != NO_LOSS, inputs["attention_mask"][:, :-1]
    width = int(is_labelled.sum(dim=1).max())
    output = network(
        input_ids=inputs["input_ids"][:, :-1],
        attention_mask=mask,
        position_ids=(mask.cumsum(dim=1) - 1).clamp(min=0),
        # As places, since a slice would make the last layer copy its weights for each chat.
        logits_to_keep=torch.arange(-width, 0, device=mask.device),
        use_cache=False,
    )
    logits: torch.Tensor = output.logits[is_labelled[:, -width:]].float()
    return logits


def summed_loss(
    logits: torch.Tensor, base: torch.Tensor | None, inputs: Mapping[str, torch.Tensor]
) -> torch.Tensor:
    """Whether to abstain is learned apart from what to say otherwise, which is taught or held to `base`."""
    is_labelled = inputs["labels"] != NO_LOSS
    labels, is_held, abstention, right, boldness = (
        inputs[name][is_labelled] for name in ("labels", "is_held", "abstention", "right", "boldness")
    )
    rows = (abstention != NO_DECISION).nonzero()[:, 0]
    places, never = (rows, abstention[rows]), logits.new_tensor(-1e4)
    words = logits.index_put(places, never)
    odds = words[rows].logsumexp(dim=-1) - logits[places]
    loss = DECISION_WEIGHT * binary_cross_entropy_with_logits(
        odds, right[rows].float(), pos_weight=boldness[rows], reduction="sum"
    )
    loss = loss + cross_entropy(words[~is_held], labels[~is_held], reduction="sum")
    if base is None:
        return loss
    held, wanted = (each[is_held].log_softmax(dim=-1) for each in (words, base.index_put(places, never)))
    return loss + kl_div(held, wanted, reduction="sum", log_target=True)


def train(job: Job, micro_batch: int, threshold: float | None) -> Card | None:
    """Trains the adapter. Only the main process writes, and gets the card."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = best_dtype(device)
    config = _config(job, micro_batch, on_cpu=device == "cpu", in_bfloat16=dtype is torch.bfloat16)
    try:
        tokenizer: Any = AutoTokenizer.from_pretrained(job.model)
        network: Any = load_network(job.model, dtype=dtype)
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"Cannot load the model {job.model!r}. If that was only the server's name for it, give its name "
            f"on huggingface.co or its folder with --model. {error}"
        ) from error
    if not tokenizer.chat_template:
        raise ConfigError(f"{job.model} has no chat template. Use an instruction-tuned model.")
    shape = network.config.get_text_config()
    examples = _examples(job, tokenizer, min(MAX_TOKENS, shape.max_position_embeddings))
    set_seed(job.training.seed)
    if job.start:
        network = PeftModel.from_pretrained(network, job.start.path, is_trainable=True)
    else:
        network = get_peft_model(network, _lora(job.training, network))
    if config.use_cpu:
        speed_up_on_amd(network)
    elif config.world_size == 1 and (gpus := torch.cuda.device_count()) > 1:
        log.info(
            "Using one GPU. For all: accelerate launch --multi_gpu --num_processes %d -m demur ...", gpus
        )
    trainer = _Trainer(network, config, data_collator=_batch, train_dataset=examples)
    trainer.model_accepts_loss_kwargs = True  # or else it would not count the tokens of a step
    checkpoint = job.last_checkpoint()
    if trainer.is_world_process_zero():
        job.begin()
        log.info("Training on %d chats, from %s", len(examples), checkpoint or "the start")
    try:
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    except (OSError, SafetensorError) as error:
        raise StorageError(job.checkpoints, error) from None
    trainer.accelerator.wait_for_everyone()
    is_main, processes = trainer.is_world_process_zero(), config.world_size
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if not is_main:
        return None
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    if not all(weights.isfinite().all() for weights in network.parameters() if weights.requires_grad):
        raise ConfigError(f"Training diverged. Delete {job.checkpoints}, and lower --learning-rate.")
    card = job.card(
        {"processes": processes, "steps": trainer.state.global_step, "last_loss": round(losses[-1], 3)}
    )
    card.threshold = card.threshold if threshold is None else threshold
    job.write_card(card)
    _save(network, job.out)
    shutil.rmtree(job.checkpoints)
    return card


def _config(job: Job, micro_batch: int, *, on_cpu: bool, in_bfloat16: bool) -> TrainingArguments:
    training = job.training
    share = math.ceil(min(training.batch_size, len(job.chats)) / int(os.environ.get("WORLD_SIZE", 1)))
    at_once = max(size for size in range(1, micro_batch + 1) if share % size == 0)
    steps = math.ceil(training.epochs * len(job.chats) / training.batch_size)
    return _Arguments(
        output_dir=str(job.checkpoints),
        num_train_epochs=training.epochs,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=share // at_once,
        train_sampling_strategy="batch_rebalance",  # little padding, and yet each step is a random draw
        learning_rate=training.learning_rate,
        lr_scheduler_type="cosine_with_min_lr",
        lr_scheduler_kwargs={"min_lr_rate": training.final_rate},
        warmup_steps=training.warmup,
        adam_beta1=training.betas[0],
        adam_beta2=training.betas[1],
        weight_decay=training.weight_decay,
        seed=training.seed,
        remove_unused_columns=False,
        use_cpu=on_cpu,
        bf16=in_bfloat16,
        activation_checkpointing=not on_cpu,
        ddp_find_unused_parameters=False,
        dataloader_pin_memory=not on_cpu,
        save_steps=max(2, steps // _CHECKPOINTS),
        save_total_limit=2,
        logging_steps=max(1, steps // _CHECKPOINTS),
        report_to="none",
    )


def _examples(job: Job, tokenizer: Any, limit: int) -> list[Encoded]:
    """Encodes the chats that fit. One that was cut to fit would lose its end, where it abstains."""
    encoder = ChatEncoder(tokenizer)
    examples = [
        example for example in starmap(encoder.encode, job.chats) if len(example["input_ids"]) <= limit
    ]
    if not examples:
        raise DataError(f"Every chat is over {limit} tokens.")
    if len(examples) < len(job.chats):
        log.warning("Left out: %d chats of over %d tokens.", len(job.chats) - len(examples), limit)
    return examples


def _lora(training: Training, network: Any) -> LoraConfig:
    """Adapts the top layers of the language model, and nothing of a vision tower beside it."""
    layers, decoder = network.config.get_text_config().num_hidden_layers, network.get_decoder()
    top = "|".join(map(str, range(layers - math.ceil(training.top_layers * layers), layers)))
    name = next(name for name, module in network.named_modules() if module is decoder)
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=training.rank,
        lora_alpha=training.lora_alpha,
        target_modules="all-linear",
        exclude_modules=rf"(?!{re.escape(name)}\.(?:layers|h|blocks)\.(?:{top})\.).*",
    )


def _save(network: Any, out: Path) -> None:
    """Saves the adapter in bfloat16. The config comes last, as the sign that the adapter is whole."""
    with tempfile.TemporaryDirectory(dir=out) as folder:
        weights = {
            name: tensor.bfloat16() for name, tensor in network.state_dict().items() if "lora_" in name
        }
        network.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
        for name in ("adapter_model.safetensors", "adapter_config.json"):
            Path(folder, name).chmod((out / CARD).stat().st_mode)  # safetensors lets only the owner read
            Path(folder, name).replace(out / name)
