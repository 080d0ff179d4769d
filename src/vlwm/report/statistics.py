"""Rates, means and paired differences, with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from vlwm.runs.records import Outcome

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000

Draws = np.ndarray
"""A statistic of the data as it is, then of each bootstrap resample. Arithmetic on these keeps them paired."""


@dataclass(frozen=True)
class Rate:
    hits: int
    count: int
    low: float
    high: float

    @property
    def share(self) -> float:
        return self.hits / self.count

    @property
    def percent(self) -> str:
        return f"{100 * self.share:.1f}".removesuffix(".0") + "%"

    def __str__(self) -> str:
        return f"{self.percent} ({100 * self.low:.0f}-{100 * self.high:.0f}) {self.hits}/{self.count}"


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, draws: Draws) -> "Estimate":
        return cls(float(draws[0]), *map(float, np.nanquantile(draws[1:], [0.025, 0.975])))


@dataclass(frozen=True)
class Difference(Estimate):
    """Of two success rates on the same trials."""

    p: float
    count: int


@dataclass(frozen=True)
class Bootstrap:
    """Resamples whole origins (demonstrations, or else episodes) and whole training seeds.

    All its means share their resamples. Those of another `stream` are independent of them.
    """

    origins: np.ndarray
    """Every origin, once and in order."""
    stream: int = 0

    def mean(self, origins: ArrayLike, seeds: ArrayLike, values: ArrayLike, counts: ArrayLike = 1) -> Draws:
        """Each value is the mean of `counts` observations."""
        distinct, seed_places = np.unique(seeds, return_inverse=True)
        places = np.searchsorted(self.origins, origins), seed_places
        totals, sizes = np.zeros((2, len(self.origins), len(distinct)), np.float32)
        np.add.at(totals, places, np.multiply(values, counts))
        np.add.at(sizes, places, counts)
        by_origin = _weights(len(self.origins), len(self.origins), self.stream)
        # Drawing one seed fewer undoes the bootstrap's shrinkage, which is large among so few (Rao and Wu).
        by_seed = _weights(len(distinct), max(1, len(distinct) - 1), (self.stream, 1))
        total, size = ((by_origin @ table * by_seed).sum(1, dtype=np.float64) for table in (totals, sizes))
        return total / np.where(size > 0, size, np.nan)

    def share(self, outcomes: Sequence[Outcome], measure: str = "success") -> Draws:
        values = [getattr(outcome, measure) for outcome in outcomes]
        return self.mean([o.origin for o in outcomes], [o.seed for o in outcomes], values)


@lru_cache(maxsize=16)
def _weights(items: int, drawn: int, seed: int | tuple[int, ...]) -> np.ndarray:
    rng, weights = np.random.default_rng(seed), np.ones((1 + _RESAMPLES, items), np.float32)
    for part in np.split(weights[1:], 20):
        part[:] = rng.multinomial(drawn, np.full(items, 1 / items), len(part))
    return weights


def wilson(hits: float, count: float) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * (hits * (count - hits) / count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def rate(outcomes: Sequence[Outcome], measure: str = "success") -> Rate:
    """Wilson's interval, widened to a bootstrap's where trials share an episode, a source or a model."""
    hits, models = sum(getattr(outcome, measure) for outcome in outcomes), len({o.model for o in outcomes})
    low, high = wilson(hits / models, len(outcomes) / models)
    origins = np.unique([outcome.origin for outcome in outcomes])
    if len(origins) < len(outcomes):
        resampled = Estimate.of(Bootstrap(origins).share(outcomes, measure))
        low, high = min(low, resampled.low), max(high, resampled.high)
    return Rate(hits, len(outcomes), low, high)


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided chance of a split this uneven, among the trials that only one side solved."""
    count, fewer = wins + losses, np.arange(1, min(wins, losses) + 1)
    log_ways = np.append(0, np.cumsum(np.log((count - fewer + 1) / fewer)))
    return min(1.0, 2 * float(np.exp(log_ways - count * np.log(2)).sum()))


def paired(first: Sequence[Outcome], second: Sequence[Outcome]) -> Difference:
    """Success of `first` less that of `second`, on the trials that both ran, with any number of seeds each.

    The interval is Agresti and Min's and the test McNemar's. Both give way to a bootstrap's, where trials are not
    independent and it is the more cautious.
    """
    trials = sorted({outcome.trial for outcome in first} & {outcome.trial for outcome in second})
    place = {trial: i for i, trial in enumerate(trials)}
    first, second = ([outcome for outcome in side if outcome.trial in place] for side in (first, second))
    gaps = np.zeros(len(trials))
    for sign, side in ((1, first), (-1, second)):
        places = [place[outcome.trial] for outcome in side]
        gaps += sign * np.bincount(places, [outcome.success for outcome in side]) / np.bincount(places)
    wins, losses, count = gaps.clip(min=0).sum(), -gaps.clip(max=0).sum(), len(trials) + 2
    centre, half = (wins - losses) / count, _Z * (wins + losses + 1 - (wins - losses) ** 2 / count) ** 0.5 / count
    low, high, p = max(-1.0, centre - half), min(1.0, centre + half), mcnemar(round(wins), round(losses))
    bootstrap = Bootstrap(np.unique([outcome.origin for outcome in first]))
    if len(bootstrap.origins) < max(len(first), len(second)):
        draws = bootstrap.share(first) - bootstrap.share(second)
        resampled, tail = Estimate.of(draws), min((draws[1:] <= 0).sum(), (draws[1:] >= 0).sum())
        low, high = min(low, resampled.low), max(high, resampled.high)
        p = max(p, min(1.0, 2 * tail / _RESAMPLES))
    return Difference(float(gaps.mean()), low, high, p, len(trials))
