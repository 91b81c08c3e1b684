import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import evaluate, read_rows, save_features
from lightning import Trainer, seed_everything

from lightning_tta import TMA, A2Memory, Digits, Features, InputError, Method, ZeroShot
from lightning_tta.evaluation.records import Records, summarise


def test_a_plain_trainer_is_enough(tiny):
    (metrics,) = Trainer().test(TMA(backbone=tiny), Digits(size=3))
    assert metrics["samples"] == 3
    assert {"accuracy", "top5_accuracy", "zero_shot_accuracy", "pooled_accuracy", "peak_memory_mb"} < set(metrics)


@pytest.mark.parametrize("seed", range(3))
def test_metrics_equal_their_definitions(seed):
    torch.manual_seed(seed)
    labels = torch.randint(7, (300,))  # classes 7 and 8 are predicted but never occur
    logits = 3 * torch.randn(300, 9) + 4 * torch.eye(9)[labels]
    logits[:5] *= 1000  # a confidence of exactly 1
    control = 3 * torch.randn(300, 20, 9)
    records = Records(labels.numpy())
    records.extend([{name: values.numpy() for name, values in summarise(logits, control).items()}])

    hits, confidence = (logits.argmax(1) == labels).double(), logits.softmax(1).amax(1).double()
    bins = (confidence * 20).ceil()
    confident = torch.distributions.Categorical(logits=control).entropy().argsort(1)[:, :2]
    pooled = torch.stack([views[chosen].mean(0) for views, chosen in zip(control, confident, strict=True)])
    expected = {
        "accuracy": hits.mean(),
        "top5_accuracy": ((logits > logits[range(300), labels, None]).sum(1) < 5).double().mean(),
        "mean_class_accuracy": sum(hits[labels == c].mean() for c in range(7)) / 7,
        "calibration_error": sum((hits - confidence)[bins == b].sum().abs() for b in bins.unique()) / 300,
        "zero_shot_accuracy": (control[:, 0].argmax(1) == labels).double().mean(),
        "pooled_accuracy": (pooled.argmax(1) == labels).double().mean(),
    }
    metrics = records.metrics(9)
    assert {name: metrics[name] for name in expected} == pytest.approx(
        {k: 100 * float(v) for k, v in expected.items()}, abs=1e-4
    )


def test_the_folder_holds_the_run(tiny):
    paths = np.array(["=1+1", 'é,"b".jpg', *map(str, range(38))])
    data = Features(save_features(paths=paths))
    evaluate(A2Memory(backbone=tiny), data, "run")
    assert sorted(file.name for file in Path("run").iterdir()) == ["config.yaml", "predictions.csv", "results.json"]
    results, rows = json.loads(Path("run/results.json").read_text()), read_rows("run/predictions.csv")
    assert (results["format_version"], results["samples"]) == (1, 40)
    assert results["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    assert results["accuracy"] == pytest.approx(100 * np.mean([row["label"] == row["prediction"] for row in rows]))
    by_index = sorted(rows, key=lambda row: int(row["index"]))
    assert by_index != rows
    assert [int(row["label"]) for row in by_index] == data.listing.labels.tolist()
    assert [row["path"] for row in by_index[:2]] == ["'=1+1", 'é,"b".jpg']


def test_the_seed_draws_the_order_but_not_the_subset(tiny):
    def indices(seed, limit):
        seed_everything(seed)
        return evaluate(ZeroShot(backbone=tiny), Features(save_features(), limit=limit)).predictions["index"].tolist()

    assert indices(1, 10) == indices(1, 10) != indices(2, 10)
    assert set(indices(1, 10)) == set(indices(2, 10)) != set(range(10))
    assert set(indices(1, 10)) < set(indices(3, 20))
    assert sorted(indices(1, 99)) == list(range(40))


def test_the_demo_is_sized_by_its_views():
    assert [len(Digits().rows(views)) for views in (1, 64)] == [300, 16]
    assert len(Digits(size=40).rows(64)) == len(Digits(limit=40).rows(64)) == len(Digits(99, limit=40).rows(1)) == 40


def test_features_of_any_length_and_type_give_the_same(tiny):
    features = np.load(save_features())["features"][:, 0]
    expected = evaluate(ZeroShot(backbone=tiny), Features("features.npz")).predictions["confidence"]
    for variant in (7 * features, features.astype(">f8"), np.asfortranarray(features)):
        run = evaluate(ZeroShot(backbone=tiny), Features(save_features(features=variant)))
        assert run.predictions["confidence"] == pytest.approx(expected, abs=1e-5)


class Faulty(Method):
    def __init__(self, fault, **kwargs):
        super().__init__(**kwargs)
        self.calls = 0

    def adapt(self, features, logits):
        self.calls += 1
        if self.settings.fault == "stop" and self.calls == 5:
            raise StopIteration
        outputs = {"nan": logits[0] * torch.nan, "shape": logits, "in place": logits.neg_()[0]}
        return outputs.get(self.settings.fault, logits[0])


@pytest.mark.parametrize(("fault", "cause"), [("stop", "after 4 of 40"), ("nan", "NaN"), ("shape", "one logit")])
def test_a_faulty_method_leaves_no_result(fault, cause, tiny):
    with pytest.raises((InputError, RuntimeError), match=cause):
        evaluate(Faulty(fault, backbone=tiny), Features(save_features()), "run")
    assert not Path("run/results.json").exists()


def test_a_method_cannot_alter_its_control(tiny):
    data = Features(save_features())
    faulty, plain = evaluate(Faulty("in place", backbone=tiny), data), evaluate(ZeroShot(backbone=tiny), data)
    assert np.array_equal(faulty.predictions["zero_shot_prediction"], plain.predictions["prediction"])


def test_a_second_run_starts_afresh(tiny):
    method, data = A2Memory(backbone=tiny, lr=0.5), Features(save_features())
    np.testing.assert_equal(evaluate(method, data).predictions, evaluate(method, data).predictions)
    assert method.state.steps == 40
