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


if __name__ == "__main__":
    write_adapter(sys.argv[1])
