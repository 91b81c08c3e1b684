"""Small inputs, and short ways to run the product on them."""

import csv
import json
from pathlib import Path

import numpy as np
import torch
from lightning import Trainer
from PIL import Image
from torch.nn.functional import normalize

from lightning_tta import Evaluation, Task
from lightning_tta.cli import main
from lightning_tta.data.views import finished_views, random_crops

REPOSITORY = Path(__file__).parents[1]


def evaluate(method, benchmark, output=None, **trainer_options):
    """The Evaluation of a run from Python, with its `results` and `predictions`."""
    evaluation = Evaluation(output)
    options = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, **trainer_options}
    Trainer(callbacks=[evaluation], **options).test(method, benchmark, verbose=False)
    return evaluation


def run_test(*args, output="run"):
    """The results of the `test` command."""
    main(["test", "--trainer.accelerator=cpu", *map(str, args), f"--output={output}"])
    return json.loads(Path(output, "results.json").read_text())


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_same_predictions(folder, other):
    """Another process may use other threads and batches, so its probabilities agree only to rounding."""
    for row, expected in zip(*(read_rows(Path(each, "predictions.csv")) for each in (folder, other)), strict=True):
        for name, value in expected.items():
            inexact = name.endswith(("confidence", "entropy"))
            assert abs(float(row[name]) - float(value)) < 2e-3 if inexact else row[name] == value, (name, row, expected)


def clip_like(classes=6, sentences=1, samples=20, views=1, width=32, seed=0, dtype=torch.float32):
    """Text (classes × sentences × width), image features (samples × views × width) and labels.

    As in CLIP, each side lies in a narrow cone, so that at a scale of 100 predictions are neither sure nor uniform.
    """
    generator = torch.Generator().manual_seed(seed)

    def directions(*shape):
        return normalize(torch.randn(*shape, width, generator=generator, dtype=torch.float64), dim=-1)

    text_axis, image_axis, meanings = directions(), directions(), directions(classes)
    labels = torch.randint(classes, (samples,), generator=generator)
    text = text_axis + 0.15 * meanings[:, None] + 0.1 * directions(classes, sentences)
    images = image_axis + 0.3 * (text_axis + meanings[labels] + directions(samples))[:, None]
    images = images + 0.3 * directions(samples, views)
    return normalize(text, dim=-1).to(dtype), normalize(images, dim=-1).to(dtype), labels


def started(method, text, benchmark=None):
    """The method, ready to adapt on the given text features (classes × sentences × width) at a scale of 100."""
    method.configure(Task([f"class {number}" for number in range(len(text))]), text.device)
    for name, value in method.published(benchmark).items():
        if benchmark and method.hparams.get(name) is None:
            setattr(method.settings, name, value)
    method.scale = 100.0
    method.prototypes = method.prepare(list(text))
    method.restart()
    return method


@torch.no_grad()
def step_through(method, features):
    """The final logits of each sample: samples × classes"""
    return torch.stack([method.test_step(sample)["logits"] for sample in features])


def save_features(path="features.npz", samples=40, views=1, classes=6, **arrays):
    """A `Features` file as wide as the tiny backbone. An array given as None is left out."""
    _, features, labels = clip_like(classes, samples=samples, views=views)
    names = np.array([f"thing {number}" for number in range(classes)])
    arrays = {"features": features.numpy(), "labels": labels.numpy(), "classnames": names, **arrays}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return str(path)


def photo(seed=0, size=(90, 60)):
    """A smooth, colourful image."""
    coarse = np.random.RandomState(seed).randint(20, 240, (5, 7, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def random_views(image, path, recipe, pixels):
    return finished_views(list(random_crops(image, path, recipe, pixels.size)), recipe, pixels)
