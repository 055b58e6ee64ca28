"""A profile: how signals combine for one model, its threshold, and what was measured.

docs/profiles.md describes the format. A change to it needs a new FORMAT and a migration.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from demur.core.json import JsonObject
from demur.policy.fingerprint import Identity
from demur.policy.policy import Fitted

FORMAT = 2  # which only adds to format 1
Costly = Literal["taa", "p_true", "consistency", "grounding"]
Share = Annotated[float, Field(ge=0, le=1)]
_EDGE = 1e-4


def logit(probability: float) -> float:
    bounded = min(max(probability, _EDGE), 1 - _EDGE)
    return math.log(bounded / (1 - bounded))


def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-min(max(score, -30), 30)))


class _Part(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class Linear(_Part):
    """A logistic regression."""

    intercept: float
    weights: dict[str, float]

    def probability(self, features: Mapping[str, float]) -> float:
        return sigmoid(self.intercept + sum(weight * features[name] for name, weight in self.weights.items()))


class FreeStage(_Part):
    """An answer to a question has more to go by than another claim has."""

    answer: Linear
    other: Linear

    @property
    def features(self) -> set[str]:
        return {*self.answer.weights, *self.other.weights}

    def probability(self, features: Mapping[str, float], *, is_answer: bool) -> float:
        return (self.answer if is_answer else self.other).probability(features)


class CostlyStage(_Part):
    signals: list[Costly] = Field(min_length=1)
    asked_between: tuple[Share, Share]  # of the free stage's confidence
    mix: Linear  # over the log odds of `free` and of each signal
    checker: Identity | None
    entailment_model: str | None
    samples: int = Field(ge=1)
    prompts: dict[str, str]  # a digest of each template

    def is_open(self, free: float) -> bool:
        return self.asked_between[0] <= free <= self.asked_between[1]

    def probability(self, free: float, confidences: Mapping[Costly, float]) -> float:
        return self.mix.probability({name: logit(p) for name, p in (("free", free), *confidences.items())})


class Traffic(_Part):
    """What the whole sample shared. None stands for something that it did not."""

    system: str | None  # empty if no prompt had one
    system_digest: str | None = None  # in its place, where it came from users
    sampling: JsonObject | None
    raw_prompts: bool | None = False


class Agreement(_Part):
    """Of a judge model with people, on the claims that both labelled right or wrong."""

    claims: int
    share: Share
    kappa: float | None
    wrong_judged_right: int


class Certificate(_Part):
    max_error: Share
    delta: Share
    max_claims: int | None = Field(ge=1)  # None where single claims were tested
    answers: int  # in the test, with those on one passage as one; or claims
    judge: str
    agreement: Agreement | None = None


class Confidences(_Part):
    """How they were spread over the sample."""

    replies: int = Field(ge=1)
    shares_under: list[Share] = Field(min_length=99, max_length=99)  # 0.01, 0.02 and so on


class Profile(_Part):
    format: Literal[1, 2]
    model: Identity
    feature_version: int
    free: FreeStage
    costly: CostlyStage | None = None
    policy: Fitted
    traffic: Traffic
    certificate: Certificate | None = None
    confidences: Confidences | None = None
    measured: JsonObject = Field(default_factory=dict)  # for people; nothing reads it

    @property
    def signals(self) -> list[Costly]:
        return self.costly.signals if self.costly else []
