import pytest
import torch
import twins
from helpers import clip_like, evaluate, save_features, started, step_through

from lightning_tta import IMA, TMA, Features
from lightning_tta.methods.adamw import AdamW

SIDES = {IMA: "image", TMA: "text"}


@pytest.mark.parametrize("steps", [0, 1, 2, 5])
@pytest.mark.parametrize("mode", ["filtered", "all"])
@pytest.mark.parametrize("kind", SIDES)
def test_logits_equal_autograd_and_torchs_adamw(kind, mode, steps):
    text, features, _ = clip_like(samples=4, views=30, seed=steps, dtype=torch.float64)
    options = {"mode": mode, "steps": steps, "lr": 5e-3, "weight_decay": 0.01 * (1 + steps)}
    method = started(kind(views=30, **options), text)
    expected = torch.stack([twins.align(SIDES[kind], sample, text[:, 0], **options) for sample in features])
    torch.testing.assert_close(step_through(method, features), expected, rtol=1e-7, atol=0)
    assert ((expected - method.zero_shot(features[:, 0])).abs().amax(1) > 0.01).all() == (steps > 0)


@pytest.mark.parametrize("kind", SIDES)
def test_float32_at_full_size_agrees_with_the_twin(kind):
    text, features, _ = clip_like(classes=300, samples=3, views=64, width=512)
    expected = torch.stack([twins.align(SIDES[kind], sample, text[:, 0]) for sample in features])
    torch.testing.assert_close(step_through(started(kind(), text), features), expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("kind", SIDES)
def test_nothing_carries_from_sample_to_sample(kind):
    text, features, _ = clip_like(samples=6, views=20)
    method = started(kind(views=20, steps=3, lr=0.05), text)
    assert torch.equal(step_through(method, features), step_through(method, features.flip(0)).flip(0))


@pytest.mark.parametrize(("decay", "eps"), [(0.01, 1e-8), (0.5, 1e-3)])
def test_adamw_is_torchs(decay, eps):
    ours = torch.randn(50, dtype=torch.float64)
    theirs = ours.clone().requires_grad_()
    optimiser, reference = AdamW(0.1, decay, eps), torch.optim.AdamW([theirs], 0.1, weight_decay=decay, eps=eps)
    for _ in range(6):
        theirs.grad = torch.randn_like(ours) * torch.logspace(-10, 0, 50)
        ours = optimiser.step(ours, theirs.grad.clone())
        reference.step()
        torch.testing.assert_close(ours, theirs.detach(), rtol=1e-12, atol=1e-12)


def test_unset_options_follow_each_benchmark_and_are_recorded(tiny):
    method = TMA(backbone=tiny)
    for benchmark, lr in [("ImageNetR", 5e-3), ("DTD", 1e-3), ("ImageNet", 5e-3)]:
        settings = evaluate(method, Features(save_features(samples=2, views=64, benchmark=benchmark))).results[
            "settings"
        ]
        assert (settings["lr"], settings["views"], settings["augment"]) == (lr, 64, "augmix")
        assert settings["temperature"] == pytest.approx(0.01)


def test_temperature_sets_the_scale_of_selection_loss_and_prediction(tiny):
    data = Features(save_features(samples=5, views=20), order="file")
    method = IMA(backbone=tiny, views=20, temperature=0.07)
    confidences = evaluate(method, data).predictions["confidence"]
    logits = [twins.align("image", sample, method.prototypes, scale=1 / 0.07) for sample in data.take(range(5), 20)]
    assert confidences == pytest.approx(torch.stack(logits).softmax(1).amax(1).numpy(), abs=1e-5)
