"""Tells a model by its logprobs on a few prompts, since an engine shows no weights."""

from statistics import fmean

from pydantic import BaseModel, Field

# bfloat16 against float32 is a quarter of this, and another size of the same family over three times it.
TOLERANCE = 0.15
_LIKELY = -4.0  # under this logprob, the number format moves a token most


class Probe(BaseModel, extra="forbid", allow_inf_nan=False):
    prompt: str
    steps: list[dict[str, float]]  # the top list of each greedy token, likeliest first

    def matches(self, other: "Probe") -> bool:
        return self.distance(other) <= TOLERANCE

    def distance(self, other: "Probe") -> float:
        """The mean gap between logprobs, for as long as the two wrote the same tokens."""
        gaps = []
        for ours, theirs in zip(self.steps, other.steps, strict=False):
            if not (ours and theirs):
                break
            gaps += _gaps(ours, theirs) + _gaps(theirs, ours)
            if next(iter(ours)) != next(iter(theirs)) or _is_tied(ours) or _is_tied(theirs):
                break
        return fmean(gaps) if gaps else float("inf")


class Identity(BaseModel, extra="forbid"):
    name: str  # for people: a server may call the same weights anything
    probes: list[Probe] = Field(min_length=1)

    def is_same_model(self, other: "Identity") -> bool:
        """With no logprobs, the name must tell."""
        return self == other or self.matches(other)

    def matches(self, other: "Identity") -> bool:
        return all(ours.matches(theirs) for ours, theirs in zip(self.probes, other.probes, strict=False))


def _is_tied(step: dict[str, float]) -> bool:
    """Then the list does not say which token was written. In bfloat16 that is common."""
    first, second, *_ = *step.values(), None
    return first == second


def _gaps(ours: dict[str, float], theirs: dict[str, float]) -> list[float]:
    floor = min(theirs.values())  # a token that the list lacks is at most this likely
    return [
        abs(logprob - theirs.get(token, min(floor, logprob)))
        for token, logprob in ours.items()
        if logprob > _LIKELY
    ]
