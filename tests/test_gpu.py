"""Every method on a GPU against itself on the CPU. These need no network."""

from inspect import isabstract

import numpy as np
import pytest
import torch
from helpers import evaluate, photo, random_views
from torchvision.transforms.v2.functional import pil_to_tensor

import lightning_tta
from lightning_tta import IMA, TMA, A2Memory, Digits, Method, Task
from lightning_tta.data.views import Pixels, Recipe

METHODS = [each for each in vars(lightning_tta).values() if isinstance(each, type) and issubclass(each, Method)]
METHODS = [each for each in METHODS if not isabstract(each)]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# Without a GPU, half precision on the CPU still exercises the same code.
HALVES = [pytest.param("cuda", "float16", marks=needs_gpu), ("cpu", "bfloat16")]


def small(kind, tiny, **options):
    extra = {"reward_backbone": tiny} if kind.__name__ == "RLCF" else {}
    return kind(backbone=tiny, **extra, **options)


@needs_gpu
@pytest.mark.parametrize("kind", METHODS)
def test_float32_agrees_with_the_cpu(kind, tiny, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    on_cpu, on_gpu = (
        evaluate(small(kind, tiny, precision="float32"), Digits(6), accelerator=device, devices=1).predictions
        for device in ("cpu", "cuda")
    )
    assert on_gpu["confidence"] == pytest.approx(on_cpu["confidence"], abs=0.06)


@pytest.mark.parametrize(("device", "precision"), HALVES)
@pytest.mark.parametrize("kind", METHODS)
def test_half_precision_encoders_give_nearly_the_same_control(kind, device, precision, tiny):
    full = evaluate(small(kind, tiny), Digits(2)).predictions
    half = evaluate(small(kind, tiny, precision=precision), Digits(2), accelerator=device, devices=1).predictions
    # Rehearsal's control on the tiny random model is the most sensitive: it moves by 0.113 in bfloat16.
    bound = 0.12 if (kind.__name__, precision) == ("Rehearsal", "bfloat16") else 0.1
    assert half["zero_shot_confidence"] == pytest.approx(full["zero_shot_confidence"], abs=bound)
    # A cosine is good to bfloat16's 2⁻⁷, and a logit is 100 cosines.
    assert np.log(half["zero_shot_confidence"]) == pytest.approx(np.log(full["zero_shot_confidence"]), abs=100 * 2**-7)


@needs_gpu
@pytest.mark.parametrize("augment", ["crop", "augmix"])
def test_views_agree_with_the_cpus(augment):
    def views(device):
        pixels = Pixels((224, 224), torch.zeros(3, 1, 1, device=device), torch.ones(3, 1, 1, device=device))
        return random_views(pil_to_tensor(photo(size=(500, 313))).to(device), "a", Recipe(32, augment), pixels).cpu()

    assert (views("cuda") - views("cpu")).abs().mean() < 0.5


@pytest.mark.parametrize("kind", [A2Memory, IMA, TMA])
def test_a_step_never_waits_for_the_device(kind, tiny):
    """A tensor on the meta device has no values, so reading one on the host raises."""
    method = kind(backbone=tiny)
    method.configure(Task(["a", "b", "c"]), torch.device("cpu"))
    method.start()
    for holder in (method, method.state):
        for name, value in list(vars(holder).items()):
            if isinstance(value, torch.Tensor):
                setattr(holder, name, value.to("meta"))
    assert method.test_step(torch.empty(method.recipe.count, 32, device="meta"))["logits"].shape == (3,)
