"""The thread that runs the network. Choices join and leave its batch between any two tokens."""

import logging
import queue
import threading
from collections.abc import Sequence

import torch

from demur.core.errors import DemurError, EngineError, log_unforeseen
from demur.engines.local.batch import Batch, PrefixCache, States, first_tokens, length_of, shared_length
from demur.engines.local.loading import LoadedModel
from demur.engines.local.sampling import Choice

log = logging.getLogger(__name__)

MAX_BATCH = 32
MAX_ROWS_PER_REQUEST = 8  # so that a large `n` leaves room for others
MAX_BATCH_TOKENS = 32_768  # of padded prompts: one long prompt makes every row as wide
MAX_PREFILL_TOKENS = 1024  # in one pass, padding included, unless a single prompt is longer
MIN_SHARED_TOKENS = 8  # fewer are cheaper to compute again than to wait a pass for
MAX_DELAY = 6  # tokens for which a few newcomers wait for company, since a pass reads all the weights
_FEW = 1 / 4  # of the running choices
_FAILED = "The embedded engine failed. The server's log has the cause."


class Scheduler:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model
        self._prefixes = PrefixCache()
        self._inbox: queue.SimpleQueue[Sequence[Choice] | None] = queue.SimpleQueue()
        self._waiting: list[Choice] = []
        self._running: list[Choice] = []
        self._batch: Batch | None = None  # the running choices' states, row by row
        self._delay = 0
        self._thread = threading.Thread(target=self._run, name="demur-engine", daemon=True)
        self._thread.start()

    def submit(self, choices: Sequence[Choice]) -> None:
        self._inbox.put(choices)

    def stop(self) -> None:
        self._inbox.put(None)
        self._thread.join()

    def _run(self) -> None:
        with torch.inference_mode():
            while self._receive():
                try:
                    self._step()
                except Exception as error:  # such as a lack of memory; the thread must outlive it
                    log_unforeseen(log, error)
                    self._fail_all(_FAILED)
        self._fail_all("The embedded engine was stopped.")

    def _receive(self) -> bool:
        while not (self._waiting or self._running) or not self._inbox.empty():
            choices = self._inbox.get()
            if choices is None:
                return False
            self._waiting += choices
        return True

    def _fail_all(self, message: str) -> None:
        for choice in self._running + self._waiting:
            if not choice.done:
                choice.fail(EngineError(message))
        self._running, self._waiting, self._batch = [], [], None

    def _step(self) -> None:
        rows = [row for row, choice in enumerate(self._running) if not choice.done]
        admitted = self._admit([self._running[row] for row in rows])
        self._delay = (
            self._delay + 1 if 0 < len(admitted) < _FEW * len(rows) and self._delay < MAX_DELAY else 0
        )
        admitted = [] if self._delay else admitted
        joined: dict[Choice, States] = {}
        while wave := self._next_wave([choice for choice in admitted if choice not in joined]):
            joined |= self._prefill(wave, admitted)
        self._waiting = [choice for choice in self._waiting if not choice.done and choice not in joined]
        self._regroup(rows, joined)
        if self._batch:
            _advance(self._running, self._batch.feed([choice.generated[-1:] for choice in self._running]))

    def _admit(self, running: list[Choice]) -> list[Choice]:
        """The waiting choices for which the batch has room, oldest first."""
        members = list(running)
        for choice in self._waiting:
            if choice.done or sum(other.emit is choice.emit for other in members) >= MAX_ROWS_PER_REQUEST:
                continue
            width = max(len(member.prompt) for member in (*members, choice))
            if len(members) == MAX_BATCH or (members and width * (len(members) + 1) > MAX_BATCH_TOKENS):
                break
            members.append(choice)
        return members[len(running) :]

    def _next_wave(self, choices: list[Choice]) -> dict[Choice, States]:
        """Choices whose prompts are read in one pass, each with the states that the cache has of it."""
        wave: dict[Choice, States] = {}
        width = 0
        for choice in choices:
            # The last token is always read, since its output is the first thing to sample from.
            past = self._prefixes.longest(choice.adapter_id, choice.prompt[:-1])
            shared = min(length_of(past) + MIN_SHARED_TOKENS, len(choice.prompt) - 1)
            if any(_shares(choice, other) >= shared for other in wave):
                continue
            wider = max(width, len(choice.prompt) - length_of(past))
            if wave and wider * (len(wave) + 1) > MAX_PREFILL_TOKENS:
                break
            wave[choice], width = past, wider
        # Known tokens are read again in place of padding, which a sliding window would count inside a row.
        return {choice: first_tokens(past, len(choice.prompt) - width) for choice, past in wave.items()}

    def _prefill(self, wave: dict[Choice, States], admitted: Sequence[Choice]) -> dict[Choice, States]:
        """Reads the wave's prompts, also for the other admitted choices that have one of them."""
        batch = Batch(self._model, [choice.adapter_id for choice in wave], list(wave.values()))
        logprobs = batch.feed([choice.prompt[length_of(past) :] for choice, past in wave.items()])
        joined: dict[Choice, States] = {}
        for row, first in enumerate(wave):
            states = batch.states(row)
            self._prefixes.store(first.adapter_id, first.prompt, states)
            alike = [
                each
                for each in admitted
                if (each.adapter_id, each.prompt) == (first.adapter_id, first.prompt)
            ]
            _advance(alike, logprobs[row].expand(len(alike), -1))
            joined |= dict.fromkeys(alike, states)
        return joined

    def _regroup(self, rows: list[int], joined: dict[Choice, States]) -> None:
        if not rows:
            self._batch = None
        elif self._batch and len(rows) < len(self._running):
            rows = self._batch.keep(rows)
        newcomers = [choice for choice in joined if not choice.done]
        self._running = [self._running[row] for row in rows] + newcomers
        if newcomers:
            adapter_ids = [choice.adapter_id for choice in newcomers]
            batch = Batch(self._model, adapter_ids, [joined[choice] for choice in newcomers])
            if self._batch:
                self._batch.extend(batch)
            else:
                self._batch = batch


def _shares(choice: Choice, other: Choice) -> int:
    return shared_length(choice.prompt[:-1], other.prompt) if choice.adapter_id == other.adapter_id else 0


def _advance(choices: Sequence[Choice], logprobs: torch.Tensor) -> None:
    for choice, row in zip(choices, logprobs, strict=True):
        try:
            choice.advance(row)
        except DemurError as error:
            choice.fail(error)
        except Exception as error:
            log_unforeseen(log, error)
            choice.fail(EngineError(_FAILED))
