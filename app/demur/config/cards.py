"""The card in an adapter's folder. docs/halt.md describes it; a change needs a new FORMAT."""

from typing import Literal

from pydantic import BaseModel, Field

from demur.core.json import JsonObject
from demur.policy.fingerprint import Identity
from demur.policy.policy import DEFAULT_THRESHOLDS
from demur.text.abstention import Style

FORMAT = 1
CARD = "halt.json"
TRAINED_ON = "trained_on.txt"  # a digest of each training prompt


class Card(BaseModel, extra="forbid", allow_inf_nan=False):
    format: Literal[1] = 1
    style: Style | None  # None if no target abstained
    threshold: float = Field(DEFAULT_THRESHOLDS["unsure"], ge=0, le=1)
    base_model: str
    rank: int
    data: JsonObject
    training: JsonObject
    base_identity: Identity
