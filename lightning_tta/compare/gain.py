"""The gain over the zero-shot control, with its confidence interval."""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

LEVEL = 0.95


@dataclass(frozen=True)
class Pairs:
    """One run, sample by sample."""

    source: str  # runs with the same source and index saw the same image, corrupted or not
    index: np.ndarray
    difference: np.ndarray  # 1 where only the method is right, -1 where only its control is, and otherwise 0


@dataclass(frozen=True)
class Gain:
    """In percentage points."""

    mean: float
    low: float
    high: float


def paired_gain(benchmarks: list[list[Pairs]]) -> Gain:
    """The mean over benchmarks, each with the same number of repeats.

    Samples and seeds are crossed random effects. Repeats meet the same samples, so a sample counts once, with its mean
    difference, and more repeats cannot shrink that part of the variance. The seeds add what they vary beyond it.
    """
    count, repeats = len(benchmarks), len(benchmarks[0])
    gains = np.array([[run.difference.mean() for run in runs] for runs in benchmarks])  # benchmarks × repeats
    size = 1 + max(int(run.index.max()) for runs in benchmarks for run in runs)
    shares: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(size))  # each image's part of the mean's error
    unseen = residual = 0.0
    for runs, own_gains in zip(benchmarks, gains, strict=True):
        index = np.concatenate([run.index for run in runs])
        centred = np.concatenate([run.difference - gain for run, gain in zip(runs, own_gains, strict=True)])
        weights = np.concatenate([np.full(len(run.index), 1 / (len(run.index) * repeats * count)) for run in runs])
        shares[runs[0].source] += np.bincount(index, centred * weights, size)
        sample_means = np.bincount(index, centred)[index] / np.bincount(index)[index]
        residual += (((centred - sample_means) * weights) ** 2).sum()
        # One more disagreement each way (Bonett and Price), or a few samples with none would give an interval of 0.
        unseen += 2 / (count * (len(index) / repeats + 2)) ** 2

    of_samples = unseen + sum((share**2).sum() for share in shares.values())
    of_seeds, freedom = 0.0, math.inf
    if repeats > 1:  # the noise of single predictions is in both spreads, and counts once
        of_seeds = max(gains.mean(axis=0).var(ddof=1) / repeats - residual * repeats / (repeats - 1), 0.0)
        freedom = repeats - 1
    half = math.sqrt(t_quantile(math.inf) ** 2 * of_samples + t_quantile(freedom) ** 2 * of_seeds)
    mean = float(gains.mean())
    return Gain(100 * mean, 100 * max(mean - half, -1), 100 * min(mean + half, 1))


def t_quantile(freedom: float) -> float:
    """The multiple of a standard error that gives a two-sided interval at LEVEL."""
    if freedom == math.inf:
        return NormalDist().inv_cdf((1 + LEVEL) / 2)
    # With t = √ν·tan θ, the density of θ is proportional to cos θ to the power ν − 1.
    edges = np.linspace(0, math.pi / 2, 4097)
    mass = np.cumsum([0, *np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1)])
    return math.sqrt(freedom) * math.tan(np.interp(LEVEL * mass[-1], mass, edges))
