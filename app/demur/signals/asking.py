"""Asks a model about a reply, within the reply's budget of calls."""

import asyncio
import math
from dataclasses import dataclass

from demur.core.errors import CheckError, ContextLengthError, DemurError, EngineUnavailableError
from demur.core.prompts import Prompts
from demur.engines.completion import Completion, complete
from demur.engines.protocol import NO_THINKING, Engine, Generation
from demur.policy.profile import Costly

CHECK_PROMPTS: dict[Costly, list[str]] = {  # those on which a profile's weights depend
    "taa": ["taa_confidence"],
    "p_true": ["p_true"],
    "grounding": ["grounding"],
}
_VERDICT_RIVALS = 20  # the most that vLLM lists by default


class BudgetSpentError(Exception):
    """A check would cost more than the reply's budget allows."""


@dataclass(slots=True)
class Spending:
    """What the checks of one choice have cost, failed ones included."""

    max_calls: int
    calls: int = 0
    tokens: int = 0

    def start_call(self) -> None:
        if self.calls >= self.max_calls:
            raise BudgetSpentError
        self.calls += 1


@dataclass(frozen=True, slots=True)
class Asker:
    engine: Engine
    model: str
    prompts: Prompts
    timeout: float
    spending: Spending
    replies: list[str] | None = None  # if they are to be kept

    async def complete(self, generation: Generation) -> Completion:
        """Raises ContextLengthError as it is, since a shorter prompt may fit."""
        self.spending.start_call()
        try:
            async with asyncio.timeout(self.timeout):
                completion = await complete(self.engine.generate(generation))
        except TimeoutError:
            raise CheckError(f"A check took more than {self.timeout:g} s (`check_timeout`).") from None
        except ContextLengthError:
            raise
        except DemurError as error:
            # The engine's own words could quote the prompt, which holds the unchecked reply.
            status = error.status if isinstance(error, EngineUnavailableError) else None
            message = f"The engine did not rate the reply ({error.code})."
            raise CheckError(message, status=status, retry_after=error.retry_after) from None
        self.spending.tokens += completion.total_tokens
        if self.replies is not None:
            self.replies.extend(choice.text for choice in completion.choices.values())
        return completion

    async def yes_against_no(self, prompt: str) -> float:
        params = {"temperature": 0, "max_tokens": 1} | NO_THINKING
        messages = [{"role": "user", "content": prompt}]
        completion = await self.complete(Generation(self.model, messages, params, _VERDICT_RIVALS))
        rivals = [rival for token in completion.first.tokens[:1] for rival in token.rivals]
        listed = [
            (rival.text.strip().lower(), math.exp(rival.logprob)) for rival in rivals if rival[1] <= 1e-3
        ]
        yes, no = (sum(share for text, share in listed if text == word) for word in ("yes", "no"))
        if not (yes or no):
            raise CheckError("The model answered neither Yes nor No, or the engine listed no logprobs.")
        unlisted = min(share for _, share in listed) if len(listed) > 1 else 1 - yes - no
        yes, no = yes or unlisted, no or unlisted
        return yes / (yes + max(no, 0))
