import pytest
import torch
from helpers import REPOSITORY, clip_like, run_test, save_features, started, step_through
from twins import mta, tps, unit, zero

from lightning_tta import MTA, TPS, ZERO, InputError


@pytest.mark.parametrize("steps", [0, 1, 2, 4])
def test_tps_equals_autograd_and_torchs_adamw(steps):
    text, features, _ = clip_like(samples=6, views=30, seed=steps, dtype=torch.float64)
    options = {"lr": 5e-3, "steps": steps, "weight_decay": 0.5, "fraction": 0.2}
    expected = torch.stack([tps(sample, text[:, 0], **options) for sample in features])
    method = started(TPS(views=30, **options), text)
    torch.testing.assert_close(step_through(method, features), expected, rtol=1e-7, atol=0)
    assert ((expected - method.zero_shot(features[:, 0])).abs().amax(1) > 0.01).all() == (steps > 0)


def test_zero_counts_votes_and_breaks_ties_with_the_discarded_views():
    text, features = clip_like(classes=20, dtype=torch.float64)[0], unit(torch.randn(200, 10, 32).double())
    method = started(ZERO(views=10), text)
    votes, ways = zip(*(zero(logits, 3) for logits in method.zero_shot(features)), strict=True)
    assert set(ways) == {"majority", "prediction", "preference"}
    expected = torch.stack([each / each.sum() for each in votes])
    torch.testing.assert_close(step_through(method, features).softmax(1), expected)


def test_zero_shares_votes_at_float16s_epsilon():
    text, features, _ = clip_like(samples=5, views=20, dtype=torch.float64)
    method = started(ZERO(views=20, fraction=1.0, vote_temperature=2**-10), text)
    expected = (1024 * features @ text[:, 0].T).softmax(2).mean(1)
    torch.testing.assert_close(step_through(method, features).softmax(1), expected)


def test_zero_ranks_classes_without_votes_by_the_plain_view():
    text, features, _ = clip_like(classes=30, samples=1, views=10)
    method = started(ZERO(views=10, fraction=0.1), text)
    ours, plain = step_through(method, features)[0], method.zero_shot(features[0, 0])
    winner, *others = ours.argsort(descending=True).tolist()
    assert others == [name for name in plain.argsort(descending=True).tolist() if name != winner]


@pytest.mark.parametrize("options", [{}, {"affinity_weight": 1.0, "entropy_weight": 0.7}])
@pytest.mark.parametrize("views", [5, 20, 64])
def test_mta_equals_its_equations(views, options):
    text, features, _ = clip_like(samples=5, views=views, seed=views, dtype=torch.float64)
    expected = torch.stack([mta(sample, text[:, 0], **options) for sample in features])
    ours = step_through(started(MTA(views=views, **options), text), features)
    torch.testing.assert_close(ours, expected, rtol=1e-9, atol=0)


@pytest.mark.parametrize("kind", [TPS, ZERO, MTA])
def test_identical_views_give_the_zero_shot_prediction(kind):
    text, features, _ = clip_like(samples=8)
    method = started(kind(), text)
    logits = step_through(method, features.expand(-1, 64, -1))
    assert logits.isfinite().all()
    assert torch.equal(logits.argmax(1), method.zero_shot(features[:, 0]).argmax(1))


@pytest.mark.parametrize("kind", [TPS, ZERO, MTA])
def test_nothing_carries_from_sample_to_sample(kind):
    text, features, _ = clip_like(samples=6, views=64)
    method = started(kind(), text)
    assert kind.episodic
    assert torch.equal(step_through(method, features), step_through(method, features.flip(0)).flip(0))


@pytest.mark.parametrize(
    ("name", "benchmark", "expected"),
    [
        ("tps", "ImageNetA", {"augment": "crop", "lr": 5e-3}),
        ("tps", "DTD", {"augment": "augmix", "lr": 1e-3}),
        ("zero", "DTD", {"augment": "crop", "fraction": 0.3}),
        ("mta", "DTD", {"augment": "crop"}),
    ],
)
def test_configs_run_with_the_published_settings(tiny, name, benchmark, expected):
    data = ["--data=Features", f"--data.root={save_features(samples=3, views=64, benchmark=benchmark)}"]
    results = run_test(f"--config={REPOSITORY}/configs/{name}_vitb16.yaml", f"--model.backbone={tiny}", *data)
    assert results["method"] == name.upper()
    assert results["settings"].items() >= {"views": 64, "prompts": "photo", **expected}.items()


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (TPS, {"views": 9}, "views=10 or more"),
        (ZERO, {"views": 3}, "views=4 or more"),
        (MTA, {"views": 4}, "views=5 or more"),
        (TPS, {"lr": -1.0}, "0 or more"),
        (ZERO, {"vote_temperature": 0.0}, "vote_temperature"),
        (MTA, {"entropy_weight": 0.0}, "entropy_weight"),
    ],
)
def test_unusable_settings_are_refused(kind, options, cause):
    with pytest.raises(InputError, match=cause):
        started(kind(**options), clip_like()[0])
