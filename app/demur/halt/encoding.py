"""Turns a chat into tokens, with labels on its last reply alone."""

from collections.abc import Sequence
from typing import Any

from demur.core.messages import Message, text_of
from demur.engines.local.params import Params
from demur.engines.local.prompt import PromptEncoder

NO_LOSS = -100


class ChatEncoder:
    """The prompt is encoded as for serving, so that the adapter learns on what it will be shown."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._prompts = PromptEncoder(tokenizer)
        self._end_of_turn = _end_of_turn(tokenizer)

    def encode(self, chat: Sequence[Message]) -> dict[str, list[int]]:
        prompt = self._prompts.encode(chat[:-1], Params())
        text = self._tokenizer(text_of(chat[-1]), add_special_tokens=False, split_special_tokens=True)
        reply = [*text["input_ids"], self._end_of_turn]
        return {"input_ids": prompt + reply, "labels": [NO_LOSS] * len(prompt) + reply}


def _end_of_turn(tokenizer: Any) -> int:
    """The token with which the chat template closes a reply. It is not always the tokenizer's end."""
    chat = [{"role": "user", "content": "question"}, {"role": "assistant", "content": "REPLY"}]
    closing = tokenizer.apply_chat_template(chat, tokenize=False).rpartition("REPLY")[2]
    token_ids = tokenizer(closing, add_special_tokens=False)["input_ids"]
    special = (token_id for token_id in token_ids if token_id in tokenizer.added_tokens_decoder)
    return int(next(special, tokenizer.eos_token_id))
