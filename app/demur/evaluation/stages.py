"""Fits a profile's two stages to judged claims: the free signals first, then the costly ones that pay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.audit.record import Setup
from demur.core.errors import DataError
from demur.core.json import JsonObject
from demur.evaluation import fitting
from demur.evaluation.fitting import Example
from demur.evaluation.ranking import Floats, Ranking, auroc
from demur.policy.fingerprint import Identity
from demur.policy.policy import Fitted
from demur.policy.profile import FORMAT, Costly, CostlyStage, FreeStage, Profile, Traffic, logit
from demur.signals.asking import CHECK_PROMPTS
from demur.signals.features import FEATURE_VERSION, FeatureReader
from demur.signals.protocol import Assessment
from demur.text.claims import Claim

Place = tuple[int, int]  # of an answer, and of a fragment in it


@dataclass(frozen=True, slots=True)
class ConfidenceModel:
    free: FreeStage
    costly: CostlyStage | None
    measured: JsonObject

    def profile(self, model: Identity, policy: Fitted, traffic: Traffic) -> Profile:
        return Profile(
            format=FORMAT,
            model=model,
            feature_version=FEATURE_VERSION,
            free=self.free,
            costly=self.costly,
            policy=policy,
            traffic=traffic,
            measured=self.measured,
        )


class FeatureRecorder:
    """Stands where the profile's signal will, and so sees what that will see."""

    waits_for_reply = False

    def __init__(self, *, reads_logprobs: bool = True) -> None:
        self._reader = FeatureReader() if reads_logprobs else None
        self.features: list[dict[str, float]] = []

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        if self._reader:
            self._reader.remember(reasoned)
        self.features += (
            self._reader.read(claim)[1] if self._reader and claim.spans else {} for claim in claims
        )
        return Assessment([()] * len(claims))


class Stages:
    def __init__(self, examples: Mapping[Place, Example], *, reads_logprobs: bool = True) -> None:
        claims = list(examples.values())
        self._free, confidence = fitting.fit_free(claims), fitting.free_out_of_fold(claims)
        is_right = np.array([example.is_right for example in claims])
        self._measured: JsonObject = {"free": _summary(confidence, claims)}
        self._band = fitting.open_band(confidence, is_right) if reads_logprobs else (0, 1)
        self._candidates: list[Costly] = []
        self.undecided = {
            place: replace(example, features={"free": logit(p)})
            for (place, example), p in zip(examples.items(), confidence, strict=True)
            if self._band[0] <= p <= self._band[1]
        }

    def offer(self, name: Costly, confidences: Mapping[Place, float]) -> None:
        """The claims that the signal did not rate drop out."""
        self._candidates.append(name)
        self.undecided = {
            place: replace(example, features={**example.features, name: logit(confidences[place])})
            for place, example in self.undecided.items()
            if place in confidences
        }

    def model(self, setup: Setup) -> ConfidenceModel:
        tried, candidates, measured = list(self.undecided.values()), self._candidates, dict(self._measured)
        kept = []
        if candidates and fitting.fewest_of_a_kind(tried) >= fitting.MIN_OF_EACH:
            kept = fitting.signals_that_pay(tried, candidates)
            mixes: list[list[Costly]] = [[], *([name] for name in candidates), kept]
            measured["undecided"] = {
                " + ".join(["free", *names]): _summary(fitting.mix_out_of_fold(tried, names), tried)
                for names in mixes
            }
        if not (kept or self._free.features):
            raise DataError(
                "These replies have no logprobs, and no other signal told right from wrong by more than "
                f"noise ({', '.join(candidates) or 'none was tried'}). Bring more rows, or try --checker."
            )
        return ConfidenceModel(self._free, self._costly(kept, tried, setup) if kept else None, measured)

    def _costly(self, signals: list[Costly], tried: list[Example], setup: Setup) -> CostlyStage:
        entailment_model = setup.entailment_model if "grounding" in signals else None
        asked = [name for name in signals if not (name == "grounding" and entailment_model)]
        return CostlyStage(
            signals=signals,
            asked_between=self._band,
            mix=fitting.fit_linear(tried, ["free", *signals]),
            checker=setup.checker if asked else None,
            entailment_model=entailment_model,
            samples=setup.samples,
            prompts={
                prompt: setup.prompts[prompt] for name in asked for prompt in CHECK_PROMPTS.get(name, ())
            },
        )


def _summary(confidence: Floats, examples: Sequence[Example]) -> JsonObject:
    is_right = np.array([example.is_right for example in examples])
    return {
        "claims": len(examples),
        "auroc": round(auroc(confidence, is_right), 3),
        "calibration_error": round(
            Ranking(confidence, is_right).calibration_error(np.ones(len(examples))), 3
        ),
    }
