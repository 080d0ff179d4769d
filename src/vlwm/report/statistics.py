"""Success rates with 95% intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from vlwm.records import Outcome

_Z = NormalDist().inv_cdf(0.975)
_RESAMPLES = 2000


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


def wilson(hits: float, count: float) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    half = _Z * (hits * (count - hits) / count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def rate(outcomes: Sequence[Outcome], measure: str = "success") -> Rate:
    """Wilson's interval, widened to a bootstrap's where trials share an episode, a source or a model."""
    values = np.array([getattr(outcome, measure) for outcome in outcomes], float)
    models = len({outcome.model for outcome in outcomes})
    low, high = wilson(values.sum() / models, len(values) / models)
    if len({_origin(outcome) for outcome in outcomes}) < len(outcomes):
        resampled_low, resampled_high = bootstrap(outcomes, values)
        low, high = min(low, resampled_low), max(high, resampled_high)
    return Rate(int(values.sum()), len(values), low, high)


def bootstrap(outcomes: Sequence[Outcome], values: np.ndarray) -> tuple[float, float]:
    """Interval for the mean of `values`, resampling whole demonstrations and whole training seeds."""
    origins = np.unique([_origin(outcome) for outcome in outcomes], return_inverse=True)[1]
    seeds = np.unique([outcome.seed for outcome in outcomes], return_inverse=True)[1]
    totals, counts = np.zeros((2, origins.max() + 1, seeds.max() + 1))
    np.add.at(totals, (origins, seeds), values)
    np.add.at(counts, (origins, seeds), 1)
    rng = np.random.default_rng(0)
    means = []
    for _ in range(_RESAMPLES // 100):
        by_origin, by_seed = (rng.multinomial(n, np.full(n, 1 / n), 100) for n in totals.shape)
        total, count = ((by_origin @ table * by_seed).sum(1) for table in (totals, counts))
        means.append(total[count > 0] / count[count > 0])
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975])
    return float(low), float(high)


def _origin(outcome: Outcome) -> int:
    return outcome.episode if outcome.source is None else outcome.source
