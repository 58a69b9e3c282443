"""Tells how far a few seeds can be trusted, after Agarwal et al. 2021, arxiv.org/abs/2108.13264.

Scores hold one array for each task, with one number for each seed.
"""

from collections.abc import Callable, Sequence
from math import comb, prod
from typing import NamedTuple

import numpy as np
from scipy import stats

Scores = Sequence[np.ndarray]
RESAMPLES = 9999
LEVEL = 0.05
FEWEST_SEEDS = 3  # resampling fewer only hands back their range
TOO_FEW = "too few seeds to tell"


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # 95%


def estimate_mean(scores: Sequence[float]) -> Estimate:
    """With Student's t interval, which is as wide as two or three seeds deserve."""
    mean = float(np.mean(scores))
    if len(scores) < 2:
        return Estimate(mean, None)
    margin = stats.t.ppf(1 - LEVEL / 2, len(scores) - 1) * stats.sem(scores)
    return Estimate(mean, (mean - margin, mean + margin))


def estimate_iqm(scores: Scores) -> Estimate:
    """The interquartile mean: the mean of the runs without their best and worst quarters."""
    return bootstrap(
        scores, lambda *tasks, axis: stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)
    )


def estimate_improvement(variant: Scores, baseline: Scores) -> Estimate:
    """The probability that a run of the variant beats one of the baseline, averaged over tasks."""

    def statistic(*samples: np.ndarray, axis: int) -> np.ndarray:
        return share_of_wins(samples[: len(variant)], samples[len(variant) :])

    return bootstrap([*variant, *baseline], statistic)


def share_of_wins(variant: Scores, baseline: Scores) -> np.ndarray:
    """Over all pairs of seeds, which lie on the last axis. A tie is half a win."""
    signs = [
        np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(variant, baseline, strict=True)
    ]
    return np.mean([(sign.mean((-1, -2)) + 1) / 2 for sign in signs], axis=0)


def bootstrap(samples: Scores, statistic: Callable[..., np.ndarray]) -> Estimate:
    """A percentile interval. Each sample is resampled by itself, which stratifies by task."""
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < FEWEST_SEEDS:
        return Estimate(value, None)
    result = stats.bootstrap(
        samples,
        statistic,
        n_resamples=RESAMPLES,
        batch=500,
        axis=-1,
        method="percentile",
        rng=np.random.default_rng(0),
    )
    return Estimate(value, tuple(result.confidence_interval))


def judge_difference(variant: Scores, baseline: Scores) -> str:
    """The interval must leave out a half, and a permutation test must agree.

    The interval alone is too bold: three wins in three give 1 to 1, yet equal variants split so
    one time in ten.
    """
    orders = prod(comb(len(x) + len(y), len(x)) for x, y in zip(variant, baseline, strict=True))
    value, interval = estimate_improvement(variant, baseline)
    if interval is None or 2 / orders > LEVEL:
        return TOO_FEW
    rng = np.random.default_rng(0)
    dealt = [
        np.split(rng.permuted(np.tile(np.r_[x, y], (RESAMPLES, 1)), axis=1), [len(x)], axis=1)
        for x, y in zip(variant, baseline, strict=True)
    ]
    by_chance = share_of_wins([x for x, _ in dealt], [y for _, y in dealt])
    p_value = np.mean(abs(by_chance - 0.5) >= abs(value - 0.5) - 1e-9)
    if p_value > LEVEL or interval[0] <= 0.5 <= interval[1]:
        return "no clear difference"
    return "better" if value > 0.5 else "worse"
