"""Work on stored features, and making views."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import twins
from helpers import clip_like, started, step_through
from lightning import LightningModule
from PIL import Image

from lightning_tta import IMA, TMA, A2Memory, Features, Task, ZeroShot
from lightning_tta.data.views import Recipe
from lightning_tta.encoders.images import decode, view_batches
from speed import usual
from speed.inputs import Inputs
from speed.timing import Row, agreement, evaluate, in_turns, quiet_trainer


def predictions(logits: list[torch.Tensor] | torch.Tensor) -> list[int]:
    return torch.stack(list(logits)).argmax(dim=1).tolist()


def synthetic(inputs: Inputs, sentences: int, samples: int, views: int) -> tuple[torch.Tensor, torch.Tensor]:
    text, features, _ = clip_like(1000, sentences, samples, views, width=512)
    return text.to(inputs.device), features.to(inputs.device)


def a2memory_step(inputs: Inputs) -> Iterator[Row]:
    count = inputs.size(4, 20)
    text, features = synthetic(inputs, 15, count, 1)
    method = started(A2Memory(), text)
    dense = twins.DenseA2Memory(method.attributes)
    works = (lambda: [dense.step(sample[0])[0] for sample in features], partial(step_through, method, features))
    equal = agreement(*(predictions(work()) for work in works))
    theirs, ours = in_turns(inputs.size(1, 3), *works)
    yield Row("A²Memory step, 1000 classes", theirs / count, ours / count, "40×", equal)


def alignment_step(inputs: Inputs) -> Iterator[Row]:
    count = inputs.size(10, 50)
    text, features = synthetic(inputs, 1, count, 64)
    for kind, side in ((IMA, "image"), (TMA, "text")):
        for mode in ("filtered", "all"):
            method = started(kind(mode=mode), text)
            twin = partial(twins.align, side, prototypes=method.prototypes, mode=mode)
            works = (lambda twin=twin: [twin(sample) for sample in features], partial(step_through, method, features))
            equal = agreement(*(predictions(work()) for work in works))
            theirs, ours = in_turns(inputs.size(1, 5), *works)
            yield Row(f"{kind.__name__} step, {mode}, 1000 classes", theirs / count, ours / count, "2×", equal)


def views(inputs: Inputs) -> Iterator[Row]:
    method = ZeroShot(backbone=inputs.backbone("ViT-B-32"), store=False)
    method.configure(Task(["a", "b"]), torch.device(inputs.device))
    towers, batch_size = method.encoder.towers, method.encoder.batch_size
    photos = [Image.open(file).convert("RGB") for file in inputs.images(inputs.size(2, 10))]

    def usual_way(augment: str) -> None:
        for photo in photos:
            usual.pil_views(photo, 64, augment == "augmix")

    def our_way(augment: str) -> None:
        recipe = Recipe(64, augment)
        for number, photo in enumerate(photos):
            for _ in view_batches([decode(photo, str(number), towers, recipe)], towers, recipe, batch_size):
                pass

    for augment, target in (("crop", "2.5×"), ("augmix", "4×")):
        theirs, ours = in_turns(inputs.size(1, 3), partial(usual_way, augment), partial(our_way, augment))
        yield Row(f"64 {augment} views of a photo", theirs / len(photos), ours / len(photos), target)


class Empty(LightningModule):
    def test_step(self, batch: int) -> None:
        pass


def overhead(inputs: Inputs) -> Iterator[Row]:
    count, file = inputs.size(5000, 20_000), inputs.folder / "stored.npz"
    _, features, labels = clip_like(100, samples=count, width=512)
    np.savez(file, features=features, labels=labels, classnames=[f"class {number}" for number in range(100)])
    method = ZeroShot(backbone=inputs.backbone("ViT-B-32"), store=str(inputs.folder / "store"))
    empty, ours = in_turns(
        inputs.size(1, 3),
        lambda: quiet_trainer(inputs.device).test(Empty(), range(count), verbose=False),
        lambda: evaluate(method, Features(str(file)), inputs.device),
    )
    yield Row(
        "ZeroShot on stored features, per sample, against an empty Lightning step", empty / count, ours / count, "0.5×"
    )
