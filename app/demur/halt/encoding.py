"""A training chat as tokens, each with what the loss asks of it."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from demur.core.messages import Message, text_of
from demur.engines.local.request import Params, PromptEncoder
from demur.halt.decisions import SoftTarget
from demur.text.abstention import ABSTENTION
from demur.text.reader import CLOSING_TAGS

NO_LOSS = -100
NO_DECISION = -1
PADDING = {
    "input_ids": 0,
    "labels": NO_LOSS,
    "is_held": False,
    "abstention": NO_DECISION,
    "right": 0.0,
    "boldness": 1.0,
}
Encoded = dict[str, list[Any]]  # a value of each of those for each token

_QUESTION, _REPLY = {"role": "user", "content": "question"}, {"role": "assistant", "content": "REPLY"}


class ChatEncoder:
    """Encodes a chat's prompt as for serving, so that the adapter learns on what it will be shown."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._prompts = PromptEncoder(tokenizer)
        prompt = tokenizer.apply_chat_template([_QUESTION], tokenize=False, add_generation_prompt=True)
        chat = tokenizer.apply_chat_template([_QUESTION, _REPLY], tokenize=False)
        before, _, after = chat.rpartition(_REPLY["content"])
        self._opening = self._ids(_opening(prompt, before))
        # The template does not always close a reply with the tokenizer's end.
        special = (token for token in self._ids(after) if token in tokenizer.added_tokens_decoder)
        self._end_of_turn = int(next(special, tokenizer.eos_token_id))

    def encode(self, chat: Sequence[Message], soft: SoftTarget | None = None) -> Encoded:
        prompt = self._prompts.encode(chat[:-1], Params())
        text = soft.reply if soft else text_of(chat[-1])
        words = self._tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )
        reply = [*self._opening, *words["input_ids"], self._end_of_turn]
        encoded: Encoded = {name: [blank] * len(prompt + reply) for name, blank in PADDING.items()}
        encoded["input_ids"], encoded["labels"][len(prompt) :] = prompt + reply, reply
        if not soft:
            return encoded
        first, ends = len(prompt + self._opening), [end for _, end in words["offset_mapping"]]
        held = 0 if soft.is_taught else len(ends) + 1
        for at, right in soft.decisions:
            token = bisect_right(ends, at)
            lead = text[ends[token - 1] if token else 0 : at]
            abstention, abstains = self._ids(lead + ABSTENTION)[0], text[at:] == ABSTENTION
            if abstention == words["input_ids"][token] and not abstains:
                continue  # "Unix" and the French "Un" start as the phrase does, so this token decides nothing
            encoded["abstention"][first + token] = abstention
            encoded["right"][first + token], encoded["boldness"][first + token] = right, soft.boldness
            if abstains:  # the rest of the phrase is taught, and how else it might start is not
                held = min(held, token)
                encoded["is_held"][first + token] = True
        encoded["is_held"][first : first + held] = [True] * held
        return encoded

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False)["input_ids"])


def _opening(prompt: str, before_reply: str) -> str:
    """What a model writes between the prompt and its answer: a channel's header, or an empty thought.

    Without it, vLLM's reasoning parser takes the whole answer for reasoning.
    """
    if before_reply.startswith(prompt):
        return before_reply.removeprefix(prompt)
    unclosed = next((tag for tag in CLOSING_TAGS if prompt.rstrip().endswith(tag)), None)
    return f"\n{CLOSING_TAGS[unclosed]}\n\n" if unclosed else ""
