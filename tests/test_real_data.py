"""Published and independently computed figures, with OpenAI's ViT-B/16 on whole test splits."""

import numpy as np
import pytest
from helpers import evaluate

from lightning_tta import A2Memory, Caltech101, Features, ZeroShot


@pytest.mark.parametrize(("name", "accuracy"), [("caltech101", 93.31), ("flowers102", 67.40), ("eurosat", 42.22)])
def test_zero_shot_equals_the_ima_tma_papers_table_6(name, accuracy, real_data):
    results = evaluate(ZeroShot(), Features(real_data / f"features/{name}.npz")).results
    assert round(results["accuracy"], 2) == accuracy


@pytest.mark.parametrize(
    ("name", "selected", "accuracy"),
    [
        ("caltech101", [0, 12, 8, 14, 5], 94.48),
        ("flowers102", [10, 11, 4, 5, 14], 74.75),
        ("eurosat", [2, 4, 8, 9, 14], 54.64),
    ],
)
def test_a2memory(name, selected, accuracy, real_data):
    run = evaluate(A2Memory(), Features(real_data / f"features/{name}.npz"))
    assert run.results["settings"]["selected"] == selected
    assert round(run.results["accuracy"], 2) == accuracy
    assert np.array_equal(run.predictions["prediction"], run.predictions["zero_shot_prediction"])


def test_images_give_the_predictions_of_open_clips_own_features(real_data):
    ours = evaluate(ZeroShot(), Caltech101(root=real_data / "data", limit=100)).predictions
    theirs = evaluate(ZeroShot(), Features(real_data / "features/caltech101.npz", limit=100)).predictions
    for column in ("index", "path", "label", "prediction"):
        assert np.array_equal(ours[column], theirs[column])
    assert ours["confidence"] == pytest.approx(theirs["confidence"], abs=1e-4)
