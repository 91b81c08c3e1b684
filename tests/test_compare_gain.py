import math

import numpy as np
import pytest

from lightning_tta.compare.gain import Pairs, paired_gain, t_quantile


def pairs(difference, source="one", index=None):
    return Pairs(source, np.arange(len(difference)) if index is None else index, np.asarray(difference))


def width(gain):
    return gain.high - gain.low


def differences(seed, size=2000):
    return np.random.RandomState(seed).choice([-1, 0, 1], size, p=[0.05, 0.85, 0.1])


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (2, 4.303), (4, 2.776), (99, 1.984), (math.inf, 1.960)])
def test_t_quantiles(freedom, tabled):
    assert t_quantile(freedom) == pytest.approx(tabled, abs=1e-3)


def test_one_run_gives_the_usual_paired_interval():
    difference = differences(0)
    gain = paired_gain([[pairs(difference)]])
    assert gain.mean == pytest.approx(100 * difference.mean())
    assert width(gain) == pytest.approx(2 * 196 * difference.std() / len(difference) ** 0.5, rel=0.01)


def test_repeats_on_the_same_samples_do_not_narrow_it():
    difference, orders = differences(0), [np.random.RandomState(seed).permutation(2000) for seed in range(5)]
    repeated = paired_gain([[pairs(difference[order], index=order) for order in orders]])
    assert width(repeated) == pytest.approx(width(paired_gain([[pairs(difference)]])))


def test_benchmarks_narrow_it_only_if_their_images_differ():
    difference = differences(0)
    alone = width(paired_gain([[pairs(difference)]]))
    assert width(paired_gain([[pairs(difference, name)] for name in "abcd"])) == pytest.approx(alone / 2)
    assert width(paired_gain([[pairs(difference, name)] for name in "aaaa"])) == pytest.approx(alone, rel=0.01)


def test_each_benchmark_weighs_the_same():
    assert paired_gain([[pairs([1] * 10, "a")], [pairs([0] * 990, "b")]]).mean == 50


def test_a_few_samples_without_a_disagreement_prove_little():
    gain = paired_gain([[pairs([0] * 20)]])
    assert gain.low < -10 and gain.high > 10


@pytest.mark.parametrize(
    ("samples", "repeats", "seed_effect", "redrawn", "streamed"),
    [(30, 1, 0, 0, 30), (500, 3, 0, 0, 500), (500, 3, 0, 0.8, 500), (500, 3, 0.08, 0.5, 500), (500, 5, 0.03, 0.5, 200)],
)
def test_the_interval_covers_the_true_gain(samples, repeats, seed_effect, redrawn, streamed):
    """A sample keeps its luck from seed to seed unless it is redrawn, and a seed moves the chance of a win."""
    random, covered, trials = np.random.RandomState(0), 0, 500
    for _ in range(trials):
        own, runs = random.uniform(size=samples), []
        for _ in range(repeats):
            luck = np.where(random.uniform(size=samples) < redrawn, random.uniform(size=samples), own)
            difference = (luck < 0.25 + seed_effect * random.normal()).astype(int) - (luck > 0.9)
            index = random.permutation(samples)[:streamed]
            runs.append(pairs(difference[index], index=index))
        gain = paired_gain([runs])
        covered += gain.low <= 15 <= gain.high
    assert 0.92 <= covered / trials <= 0.995
