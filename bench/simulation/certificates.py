"""How often a certificate is granted, and how often false, on simulated answers with dependent claims."""

from dataclasses import dataclass

import numpy as np
import typer
from scipy.special import expit

from bench.common import share
from demur.audit.draws import TUNING_SHARE
from demur.calibration.certificate import Tallies, loosest_passing, plan_test
from demur.calibration.ranking import Floats

DELTA = 0.1
POPULATION = 200_000
WITHIN_REACH = 0.1  # the best error within reach is that of the most confident tenth of the claims


@dataclass(frozen=True)
class World:
    name: str
    max_claims: int
    skill: float  # in log odds of being right
    shared: float  # the spread of what an answer's claims share, and no signal sees

    def draw(self, answers: int, random: np.random.Generator) -> tuple[Floats, Floats]:
        """Each claim's confidence, which is -1 where an answer has no more, and whether it is wrong."""
        shape = (answers, self.max_claims)
        evidence = random.normal(0, 0.8, (answers, 1)) + random.normal(0, 0.8, shape)
        odds = self.skill + evidence + random.normal(0, self.shared, (answers, 1))
        exists = np.arange(self.max_claims) < random.integers(1, self.max_claims + 1, (answers, 1))
        return np.where(exists, expit(evidence), -1), (random.random(shape) > expit(odds)).astype(float)


WORLDS = (
    World("one claim", 1, 0.5, 1.5),
    World("up to 4 claims", 4, 0.5, 1.5),
    World("up to 10 claims", 10, 0.5, 1.5),
    World("up to 10, nearly all or none wrong", 10, 2, 5),
    World("up to 4, a capable model", 4, 2, 1.5),
)


def tallies(confidence: Floats, wrong: Floats, grid: Floats) -> Tallies:
    shown = confidence >= grid[:, None, None]
    claims = np.broadcast_to((confidence >= 0).sum(axis=1), shown.shape[:2])
    return Tallies(shown.sum(axis=2), (shown & (wrong > 0)).sum(axis=2), claims, np.arange(len(wrong)))


def error(confidence: Floats, wrong: Floats, threshold: float, max_claims: int) -> float:
    covered = (confidence >= 0).sum(axis=1, keepdims=True) <= max_claims
    return float(wrong[(confidence >= threshold) & covered].mean())


def simulate(world: World, answers: int, times_best: float, trials: int) -> tuple[float, int, int]:
    """The target, and how many certificates were granted and how many broken."""
    random = np.random.default_rng(0)
    truth = world.draw(POPULATION, random)
    strict = float(np.quantile(truth[0][truth[0] >= 0], 1 - WITHIN_REACH))
    target, split = times_best * error(*truth, strict, world.max_claims), int(TUNING_SHARE * answers)
    granted = broken = 0
    for _ in range(trials):
        tuning, test = world.draw(split, random), world.draw(answers - split, random)
        grid = np.append(np.quantile(tuning[0][tuning[0] >= 0], np.linspace(1, 0.02, 50)), 0)
        trial = plan_test(tallies(*tuning, grid), target, DELTA, answers - split)
        if (passing := loosest_passing(tallies(*test, grid), trial, target, DELTA)) is not None:
            granted += 1
            broken += error(*truth, grid[passing], trial.max_claims) > target
    return target, granted, broken


def main(answers: int = 1000, times_best: float = 2, trials: int = 400) -> None:
    for world in WORLDS:
        target, granted, broken = simulate(world, answers, times_best, trials)
        print(f"{world.name}: target {target:.1%}")
        for name, count in (("granted", granted), ("broken", broken)):
            print(f"  {name:8}", share([trial < count for trial in range(trials)]))


if __name__ == "__main__":
    typer.run(main)
