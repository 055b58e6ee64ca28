"""A draw of claims for labelling, as it is stored. It holds no text, and keeps its replies from expiring."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from demur.audit.folder import Folder
from demur.core.stored import read_stored

FORMAT = 1


class DrawnClaim(BaseModel, extra="forbid"):
    id: str  # in the sheet
    reply: str
    choice: int
    fragment: int


class Draw(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    name: str  # and the seed of its order
    made: datetime
    since: datetime | None  # where only later replies were drawn from
    held_until: datetime
    model: str
    names: list[str]  # under which it was asked for
    setups: list[str]  # of the same weights
    profile: str | None  # if only the claims shown under that were drawn from
    population: int  # the claims that it was drawn from
    chats: int  # of those, or at least that many
    tuning: int  # the first claims are for tuning, and the others for the test
    claims: list[DrawnClaim]  # in the order of the draw

    @property
    def is_independent(self) -> bool:
        """Near enough, though the claims of a chat are not."""
        return self.chats >= 2 * len(self.claims)


def draws_in(folder: Folder) -> list[Draw]:
    """Oldest first."""
    draws = [read_stored(path, Draw, FORMAT) for path in folder.files("draws")]
    return sorted(draws, key=lambda draw: draw.made)


def held_replies(folder: Folder) -> set[str]:
    now = datetime.now(UTC)
    return {claim.reply for draw in draws_in(folder) if draw.held_until > now for claim in draw.claims}
