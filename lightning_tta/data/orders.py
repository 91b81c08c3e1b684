"""Which of a benchmark's rows a stream holds, and in which order."""

from typing import Literal

import numpy as np
import torch

Order = Literal["shuffled", "file", "by_class", "dirichlet"]

# RandomState is used throughout because its stream is frozen across NumPy releases.


def fixed_subset(rows: np.ndarray, size: int | None) -> np.ndarray:
    """A random subset, in the given order. A smaller one lies within a larger one, so it reuses stored features."""
    return rows if size is None else rows[np.sort(np.random.RandomState(0).permutation(len(rows))[:size])]


def some_classes(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(np.unique(labels))[:count]


def long_tailed(labels: np.ndarray, imbalance: float, seed: int) -> np.ndarray:
    """Places to keep, so that the share kept of a class falls geometrically from 1 to 1/imbalance."""
    random = np.random.RandomState(seed)
    classes = _places_by_class(labels, random)
    shares = np.geomspace(1, 1 / imbalance, len(classes))
    kept = [places[: max(round(share * len(places)), 1)] for places, share in zip(classes, shares, strict=True)]
    return np.sort(np.concatenate(kept))


def arrange(labels: np.ndarray, order: Order, concentration: float, seed: int) -> np.ndarray:
    """A permutation of the places of `labels`."""
    if order == "file":
        return np.arange(len(labels))
    if order == "shuffled":
        return torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)).numpy()
    random = np.random.RandomState(seed)
    classes = _places_by_class(labels, random)
    if order == "by_class":
        return np.concatenate(classes)
    # As many periods as classes. Each class is spread over them in Dirichlet shares, and each period is shuffled.
    periods = np.empty(len(labels))
    for places in classes:
        # A Gamma(a) variate is a Gamma(a + 1) one times U^(1/a). In logarithms, a small a cannot underflow.
        size = len(classes)
        logs = np.log(random.gamma(concentration + 1, size=size)) + np.log(random.uniform(size=size)) / concentration
        shares = np.exp(logs - logs.max())
        periods[places] = random.choice(size, len(places), p=shares / shares.sum())
    return np.argsort(periods + random.uniform(size=len(labels)), kind="stable")


def _places_by_class(labels: np.ndarray, random: np.random.RandomState) -> list[np.ndarray]:
    """The classes in a random order, each with its places shuffled."""
    shuffled = random.permutation(len(labels))
    shuffled = shuffled[np.argsort(labels[shuffled], kind="stable")]
    classes = np.split(shuffled, np.flatnonzero(np.diff(labels[shuffled])) + 1)
    return [classes[number] for number in random.permutation(len(classes))]
