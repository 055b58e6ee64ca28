"""One choice being generated: its tokens in, deltas out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from tokenizers.decoders import DecodeStream

from demur.core.errors import DemurError
from demur.core.json import JsonObject
from demur.engines.local.loading import LoadedModel
from demur.engines.local.sampler import Sampler
from demur.engines.protocol import Delta
from demur.text.tokens import Rival, Token

_LEAST_LOGPROB = -9999.0  # JSON has no minus infinity


@dataclass(eq=False)
class Choice:
    model: LoadedModel
    index: int
    adapter_id: str
    prompt: tuple[int, ...]
    sampler: Sampler
    max_tokens: int
    stops: list[str]
    top_logprobs: int | None
    emit: Callable[[Delta | DemurError], None]
    done: bool = False  # also set from the event loop, to abort
    generated: list[int] = field(default_factory=list)
    _held: str = ""  # text that may be the start of a stop string

    def __post_init__(self) -> None:
        # The prompt's end tells the decoder whether the first token keeps its leading space.
        self._decoder = DecodeStream(list(self.prompt[-4:]), skip_special_tokens=True)

    def advance(self, logprobs: torch.Tensor) -> None:
        token_id = self.sampler.pick(logprobs)
        self.generated.append(token_id)
        ended = token_id in self.model.end_ids
        piece = "" if ended else self._decoder.step(self.model.tokenizer.backend_tokenizer, token_id) or ""
        text, finish_reason = self._release(piece, ended)
        tokens = [] if self.top_logprobs is None else [self._token(token_id, piece, logprobs)]
        self.done = self.done or finish_reason is not None
        entries = [_entry(token) for token in tokens]
        self.emit(
            Delta(self.index, text, tokens=tokens, logprob_entries=entries, finish_reason=finish_reason)
        )

    def fail(self, error: DemurError) -> None:
        self.done = True
        self.emit(error)

    def _release(self, piece: str, ended: bool) -> tuple[str, str | None]:
        text = self._held + piece
        if stopped_at := [at for stop in self.stops if (at := text.find(stop)) >= 0]:
            return text[: min(stopped_at)], "stop"
        if ended or len(self.generated) == self.max_tokens:
            return text, "stop" if ended else "length"
        safe = max(0, len(text) - max(map(len, self.stops), default=1) + 1)
        self._held = text[safe:]
        return text[:safe], None

    def _token(self, token_id: int, piece: str, logprobs: torch.Tensor) -> Token:
        decode = self.model.tokenizer.backend_tokenizer.decode
        text = piece or decode([token_id], skip_special_tokens=False).strip("\ufffd ")
        best, ids = logprobs.topk(self.top_logprobs or 0)
        rivals = tuple(
            Rival(text if rival == token_id else decode([rival], skip_special_tokens=False), _finite(logprob))
            for rival, logprob in zip(ids.tolist(), best.tolist(), strict=True)
        )
        return Token(text, _finite(float(logprobs[token_id])), rivals)


def _finite(logprob: float) -> float:
    return max(logprob, _LEAST_LOGPROB)


def _entry(token: Token) -> JsonObject:
    def fields(item: Token | Rival) -> JsonObject:
        return {"token": item.text, "logprob": item.logprob, "bytes": list(item.text.encode())}

    return fields(token) | {"top_logprobs": [fields(rival) for rival in token.rivals]}
