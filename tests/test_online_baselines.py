import json
from pathlib import Path

import online_twins as twin
import pytest
import torch
from helpers import REPOSITORY, clip_like, run_test, save_features, started, step_through

import lightning_tta
from lightning_tta import ADAPT, BCA, DMN, DOTA, DPE, ECALP, OGA, TDA, BoostAdapter, InputError, OnZeta, Task
from lightning_tta.data.names import BENCHMARKS
from lightning_tta.evaluation.state import restore, state_of
from lightning_tta.files import read_tensors, write_tensors
from lightning_tta.methods import online_baselines
from lightning_tta.prompts import find_prompts

METHODS = [getattr(lightning_tta, name) for name in online_baselines.__all__]
CPU = torch.device("cpu")

# The method, its options, the benchmark, the stream, the twin, and the published values as the twin takes them.
CASES = [
    (TDA, {}, "EuroSAT", {}, twin.tda, (4, 8)),
    (TDA, {}, "ImageNetSketch", {"views": 30, "classes": 50}, twin.tda, (2.363, 7.45)),
    (TDA, {}, None, {"classes": 2}, twin.tda, (2, 5)),
    (BoostAdapter, {}, "DTD", {"views": 40}, twin.tda, (2, 3, 0, False, True)),
    (BoostAdapter, {}, "ImageNetV2", {"views": 40}, twin.tda, (1, 8, 1, True, True)),
    (BoostAdapter, {"recent_negatives": False}, "ImageNet", {}, twin.tda, (2, 5)),
    (DPE, {}, "Caltech101", {}, twin.dpe, (15, 5, 6e-4, 0.2)),
    (DPE, {}, "ImageNetA", {"views": 20}, twin.dpe, (6, 5, 3e-4, 2.5, True)),
    (DPE, {}, "ImageNetR", {"views": 20}, twin.dpe, (3, 8, 6e-4, 0)),
    (DOTA, {}, "Caltech101", {}, twin.dota, (2e-3, 0.3, 0.02)),
    (DOTA, {}, "ImageNetV2", {"views": 30, "classes": 2}, twin.dota, (1e-4, 0.1, 0.01)),
    (DOTA, {"exact": False}, "EuroSAT", {"views": 20}, twin.dota, (1e-4, 3, 0.05, False)),
    (BCA, {}, None, {}, twin.bca, ()),
    (BCA, {"centre_threshold": 0.6, "centre_count": 90}, None, {"views": 20}, twin.bca, (0.6, 90)),
    (ADAPT, {}, "UCF101", {"classes": 3}, twin.adapt, (70,)),
    (ADAPT, {"capacity": 3, "stale_vote": False}, "ImageNetA", {"views": 20}, twin.adapt, (40, 3, False)),
    (DMN, {}, None, {}, twin.dmn, ()),
    (DMN, {"alpha": 0.3, "capacity": 4}, None, {"views": 32}, twin.dmn, (0.3, 4)),
    (OnZeta, {}, "DTD", {}, twin.onzeta, (1692,)),
    (OnZeta, {"horizon": 30, "alpha": 0.5}, None, {}, twin.onzeta, (30, 0.5)),
    (ECALP, {}, None, {}, twin.ecalp, ()),
    (ECALP, {}, None, {"views": 3, "classes": 2, "samples": 20}, twin.ecalp, ()),
    (OGA, {}, None, {}, twin.oga, ()),
    (OGA, {"capacity": 30}, None, {"width": 8}, twin.oga, (30,)),  # more than 4·D entries
    (OGA, {"capacity": 4, "shrunk_means": False}, None, {}, twin.oga, (4, False)),
]


def configured(method, benchmark, classnames=("a", "b")):
    method.configure(Task(list(classnames), benchmark), CPU)
    return method


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "options", "benchmark", "stream", "literal", "values"), CASES)
def test_logits_equal_the_twin(kind, options, benchmark, stream, literal, values, seed):
    text, features, _ = clip_like(**{"samples": 80, **stream}, seed=seed, dtype=torch.float64)
    expected = torch.stack(list(literal(text[:, 0], features, *values)))
    logits = step_through(started(kind(**options), text, benchmark), features)
    torch.testing.assert_close(logits, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("views", [1, 20])
def test_dota_with_one_matrix_keeps_the_trace_and_the_predictions(views):
    text, features, _ = clip_like(classes=40, samples=300, views=views, dtype=torch.float64)
    pooled, exact = (started(DOTA(exact=exact), text, "UCF101") for exact in (None, True))
    agree = step_through(pooled, features).argmax(1) == step_through(exact, features).argmax(1)
    (covariance,), expected = pooled.state.covariances, exact.state.covariances.sum(0)
    torch.testing.assert_close(covariance.trace(), expected.trace())
    assert agree.float().mean() >= 0.99
    assert any("--model.exact" in note for note in pooled.notes) and not exact.notes


def test_dota_holds_three_megabytes_at_a_thousand_classes():
    text, features, _ = clip_like(classes=1000, samples=2, width=512)
    method = started(DOTA(), text)
    step_through(method, features)
    assert sum(getattr(value, "nbytes", 0) for value in vars(method.state).values()) < 3.2e6


@pytest.mark.parametrize("kind", METHODS)
def test_a_saved_state_goes_on_exactly_and_a_restart_forgets(kind):
    text, features, _ = clip_like(samples=40)
    method = started(kind(), text)
    prototypes, given = method.prototypes.clone(), features.clone()
    whole = step_through(method, features)
    assert torch.equal(method.prototypes, prototypes) and torch.equal(features, given)

    method.restart()
    assert torch.equal(step_through(method, features[:25]), whole[:25])
    write_tensors(Path("state.pt"), 1, {"state": state_of(method)})
    resumed = started(kind(), text)
    restore(resumed, read_tensors(Path("state.pt"), 1)["state"])
    assert torch.equal(step_through(resumed, features[25:]), whole[25:])


@pytest.mark.parametrize("kind", METHODS)
def test_copies_of_one_image_give_finite_logits(kind):
    text, features, _ = clip_like(samples=1)
    assert step_through(started(kind(), text), features.expand(20, -1, -1)).isfinite().all()


@pytest.mark.parametrize("kind", [kind for kind in METHODS if kind not in (ADAPT, OGA)])
def test_a_step_never_waits_for_the_device(kind):
    text, features, _ = clip_like(samples=3, views=20)
    method = started(kind(), text.to("meta"))  # it holds no values, so reading one fails
    assert step_through(method, features.to("meta")).shape == (3, 6)


@pytest.mark.parametrize("kind", METHODS)
def test_the_config_runs(kind, tiny):
    config = REPOSITORY / "configs" / f"{kind.__name__.lower()}_vitb16.yaml"
    results = run_test(
        "--config", config, f"--model.backbone={tiny}", "--data=Features", "--data.root", save_features()
    )
    assert (results["method"], results["samples"]) == (kind.__name__, 40)


@pytest.mark.parametrize(
    ("kind", "recipes"),
    [
        *[(kind, [1, 1, (64, "augmix"), 1]) for kind in (TDA, DOTA, BCA)],
        (BoostAdapter, [(64, "crop"), 1, (64, "crop"), (64, "crop")]),
        (DPE, [1, (64, "augmix"), (64, "augmix"), 1]),
        (ADAPT, [1, 1, (64, "crop"), 1]),
        (DMN, [(32, "augmix"), (32, "crop"), (32, "crop"), (32, "augmix")]),
        *[(kind, [1, 1, 1, 1]) for kind in (OnZeta, ECALP, OGA)],
    ],
)
def test_views_follow_the_benchmark(kind, recipes):
    for benchmark, expected in zip(["DTD", "ImageNet", "ImageNetR", None], recipes, strict=True):
        recipe = configured(kind(prompts="photo"), benchmark).recipe
        assert (1 if recipe.count == 1 else (recipe.count, recipe.augment)) == expected
        assert recipe.min_area == (0.5 if kind is DMN else 0.08)


@pytest.mark.parametrize("kind", METHODS)
def test_tables_name_only_benchmarks(kind):
    assert {*kind.table, *kind.own_templates} <= set(BENCHMARKS)
    assert not kind.columns or set(BENCHMARKS) - set(kind.table) <= {"ImageNetC", "Digits"}


def test_templates_join_the_bank_of_each_part_of_a_chain():
    parts = [Task(["banded"], "DTD"), Task(["Forest"], "EuroSAT")]
    method = DPE()
    method.configure(Task(["banded", "Forest"], "DTD", origins=[(part, 0) for part in parts]), CPU)
    banded, forest = (find_prompts("attributes", part).sentences[0] for part in parts)
    assert method.prompts.sentences == [
        ["banded texture.", *banded],
        ["a centered satellite photo of Forest.", *forest],
    ]


@pytest.mark.parametrize(
    ("kind", "prompts", "expected"),
    [
        (DMN, "templates+their+file.json", ["a photo of a my car, a type of car.", "It is red."]),
        (ADAPT, "templates+their+file.json", ["a photo of a my car, It is red."]),
        (DPE, "their+file.json", ["It is red."]),
        (OGA, None, ["a photo of a my car."]),
    ],
)
def test_published_prompts_can_be_rebuilt_from_their_files(kind, prompts, expected):
    Path("their+file.json").write_text(json.dumps({"my car": ["It is red."], "b": ["It is blue."]}))
    assert configured(kind(prompts=prompts), "StanfordCars", ["my_car", "b"]).prompts.sentences[0] == expected


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (TDA, "alpha", -1.0),
        (TDA, "capacity", 0),
        (TDA, "views", 5),
        (BoostAdapter, "extra_capacity", -1),
        (DPE, "lr", -1.0),
        (DOTA, "epsilon", 0.0),
        (BCA, "prior_threshold", 30.0),
        (ADAPT, "softness", 0.0),
        (DMN, "capacity", 10**6),
        (OnZeta, "horizon", 0),
        (ECALP, "iterations", 0),
        (OGA, "capacity", 2),
    ],
)
def test_bad_options_are_refused(kind, option, value):
    with pytest.raises(InputError, match=option):
        configured(kind(**{option: value}), None)
