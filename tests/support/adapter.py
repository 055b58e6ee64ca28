"""Writes a small random LoRA adapter for the tests' model: python tests/support/adapter.py FOLDER"""

import sys

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_adapter(folder):
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(SMALL_MODEL), config).save_pretrained(folder)
    return folder


def write_toy_model(folder):
    """Four random layers under the tests' tokenizer: it says nothing, and trains in no time."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), **shape)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tokenizer_with(template):
    """The tests' tokenizer under a real template, with the tokens that such templates use."""
    from transformers import AutoTokenizer

    from support.families import real_template

    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL, chat_template=real_template(template))
    tokenizer.add_tokens(["<think>", "</think>"])
    special = ["<|channel|>", "<|message|>", "<|return|>", "<|eot_id|>", "<｜end▁of▁sentence｜>"]
    tokenizer.add_tokens(special, special_tokens=True)
    return tokenizer


def write_toy_base(folder, family):
    """A random model that thinks: `qwen3`, or the multimodal `qwen3_5`."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    torch.manual_seed(0)
    tokenizer = tokenizer_with("qwen3" if family == "qwen3" else "qwen3_5_think")
    text = {"vocab_size": len(tokenizer), "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 64}
    if family == "qwen3":
        network = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **text))
    else:
        text |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
        vision = {
            "depth": 4,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 64,
        }
        config = AutoConfig.for_model(family, text_config=text, vision_config=vision)
        network = AutoModelForImageTextToText.from_config(config)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


if __name__ == "__main__":
    write_adapter(sys.argv[1])
