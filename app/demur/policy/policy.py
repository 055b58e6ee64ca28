"""Method, threshold and action."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field, field_validator

from demur.text.abstention import Style

Action = Literal["mask", "cut", "drop", "annotate", "off"]
Method = Literal["profile", "unsure", "logprob", "taa", "p_true", "consistency", "grounding"]

MARKER = "[Uncertain]"

# Chosen on train parts for this model. Where a method was a coin there, it has the midpoint.
THRESHOLDS_FITTED_TO = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_THRESHOLDS: dict[Method, float] = {
    "unsure": 0.5,  # unless the adapter's card has its own
    "logprob": 0.25,
    "taa": 0.5,
    "p_true": 0.5,
    "consistency": 0.15,
    "grounding": 0.5,
}


class PolicyChanges(BaseModel, extra="forbid"):
    """A request's `abstention` object, and the same keys in the settings."""

    action: Action | None = None
    method: Method | None = None
    threshold: float | None = Field(None, ge=0, le=1, allow_inf_nan=False)
    adaptive: bool | None = None

    @field_validator("threshold", mode="before")
    @classmethod
    def _is_no_boolean(cls, value: object) -> object:
        if isinstance(value, bool):  # true would be read as 1, and withhold everything
            raise ValueError("must be a number from 0 to 1")
        return value


class Fitted(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The policy that a profile was made for."""

    action: Literal["mask", "cut", "drop"]
    threshold: float = Field(ge=0, le=1)
    k: float = Field(ge=0, le=10)


@dataclass(frozen=True, slots=True)
class Halt:
    """What is declared of a HALT adapter."""

    style: Style
    threshold: float  # the default of `unsure`


@dataclass(frozen=True, slots=True)
class Policy:
    action: Action = "mask"
    method: Method = "logprob"
    threshold: float = DEFAULT_THRESHOLDS["logprob"]
    adaptive: bool = True
    fitted: Fitted | None = None  # of the model's profile, whichever the method
    halt: Halt | None = None
    has_chosen_action: bool = field(default=False, compare=False)  # or else it follows the method

    @classmethod
    def default(cls, fitted: Fitted | None, halt: Halt | None = None) -> "Policy":
        method: Method = "profile" if fitted else "unsure" if halt else "logprob"
        return cls(fitted=fitted, halt=halt).changed(PolicyChanges(method=method))

    @property
    def enforces(self) -> bool:
        return self.action in ("mask", "cut", "drop")

    @property
    def k(self) -> float:
        return self.fitted.k if self.fitted and self.method == "profile" else 1

    @property
    def dial(self) -> float:
        """The confidence from which an adapter's abstention is overruled, where no other signal has a say."""
        return self.halt.threshold if self.halt and self.method != "unsure" else self.threshold

    def changed(self, changes: PolicyChanges) -> "Policy":
        method = changes.method or self.method
        # Methods have scales of their own, so a threshold does not carry over to another one.
        inherited = self.threshold if method == self.method else self._default_threshold(method)
        return Policy(
            action=changes.action
            or (self.action if self.has_chosen_action else self._default_action(method)),
            method=method,
            threshold=inherited if changes.threshold is None else changes.threshold,
            adaptive=self.adaptive if changes.adaptive is None else changes.adaptive,
            fitted=self.fitted,
            halt=self.halt,
            has_chosen_action=self.has_chosen_action or changes.action is not None,
        )

    def _default_action(self, method: Method) -> Action:
        if method == "unsure":
            return "cut"
        return self.fitted.action if self.fitted else "mask"

    def _default_threshold(self, method: Method) -> float:
        if method == "unsure" and self.halt:
            return self.halt.threshold
        if method != "profile":
            return DEFAULT_THRESHOLDS[method]
        return self.fitted.threshold if self.fitted else 0  # with no profile, the route is refused
