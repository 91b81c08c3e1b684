from random import Random

import pytest
import torch
import twins
from helpers import clip_like, evaluate, save_features, started, step_through

from lightning_tta import A2Memory, Features, Task, ZeroShot
from lightning_tta.methods.a2memory import select_attributes

SETTINGS = [
    ({}, {}),
    ({"lr": 0.4, "num_attributes": 3}, {"lr": 0.4}),
    ({"num_attributes": 1}, {}),
    ({"surrogates": False}, {"surrogates": False}),
    ({"retention": 0.9}, {"retention": lambda t: 0.9}),
    ({"retention": "cumulative"}, {"retention": lambda t: (t - 1) / t}),
    ({"retention": "random"}, {"retention": lambda t: Random(f"0/{t}").random()}),
]


@pytest.mark.parametrize(("options", "twin_options"), [*SETTINGS, ({"memory": False}, {"memory": False})])
def test_memory_and_logits_equal_the_dense_twin(options, twin_options):
    text, features, _ = clip_like(sentences=15, samples=30, dtype=torch.float64)
    method = started(A2Memory(**options), text)
    twin = twins.DenseA2Memory(method.attributes, **twin_options)
    for sample in features:
        recalled = method.read(sample[0])
        logits, twin_recalled = twin.step(sample[0])
        torch.testing.assert_close(recalled, twin_recalled, rtol=1e-9, atol=1e-15)
        torch.testing.assert_close(method.test_step(sample)["logits"], logits, rtol=1e-9, atol=0)
    assert recalled.abs().min() > 0
    if options.get("memory", True):
        torch.testing.assert_close(method.attributes.mT @ method.state.memory, twin.matrices, rtol=1e-8, atol=1e-15)


def test_views_are_pooled_without_renormalising():
    text, features, _ = clip_like(sentences=15, views=20, dtype=torch.float64)
    method = started(A2Memory(views=20), text)
    twin = twins.DenseA2Memory(method.attributes)
    for sample, logits in zip(features, step_through(method, features), strict=True):
        entropies = twins.entropy_of((100 * sample @ method.attributes.mean(1).T).softmax(1))
        torch.testing.assert_close(logits, twin.step(sample[entropies.argsort()[:2]].mean(0))[0])


@pytest.mark.parametrize("seed", range(8))
def test_selection_follows_the_equations(seed):
    random = Random(seed)
    candidates = random.randint(3, 12)
    count, balance = random.randint(1, candidates), random.choice([0, 0.3, 0.7])
    text, _, _ = clip_like(sentences=candidates, seed=seed, dtype=torch.float64)
    assert select_attributes(text, count, balance) == twins.select_attributes(text, count, balance)


def test_state_is_ten_megabytes_at_a_thousand_classes():
    text, features, _ = clip_like(classes=1000, sentences=15, samples=2, width=512)
    method = started(A2Memory(), text)
    step_through(method, features)
    assert sum(getattr(value, "nbytes", 0) for value in vars(method.state).values()) == pytest.approx(10.24e6, rel=1e-3)


def test_without_attributes_one_prototype_stands_for_them(tiny):
    data = Features(save_features())
    run = evaluate(A2Memory(backbone=tiny, prompts="ensemble"), data)
    plain = evaluate(ZeroShot(backbone=tiny, prompts="ensemble"), data)
    assert run.results["settings"]["num_attributes"] == 1
    assert run.predictions["zero_shot_confidence"] == pytest.approx(plain.predictions["confidence"], rel=1e-5)


@pytest.mark.parametrize(("benchmark", "views"), [("ImageNetA", 64), ("ImageNet", 1), ("DTD", 1), (None, 1)])
def test_views_follow_the_benchmark(benchmark, views):
    method = A2Memory(prompts="photo")
    method.configure(Task(["a", "b"], benchmark), torch.device("cpu"))
    assert method.recipe.count == views
