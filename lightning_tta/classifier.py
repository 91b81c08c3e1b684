"""Any method as a function from an image to probabilities."""

from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from lightning_tta.data import Task
from lightning_tta.data.classnames import read_classnames
from lightning_tta.data.images import as_shown, read_image
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import InputError, log, require
from lightning_tta.evaluation.inputs import image_input
from lightning_tta.evaluation.state import load_state, save_state
from lightning_tta.methods import Method


class Classifier:
    """Call it with one image at a time. An online method goes on learning from each.

    Args:
        method: Any method. It starts afresh.
        classnames: A list, or a file with one name a line.
        device: By default the GPU, if there is one.
    """

    def __init__(self, method: Method, classnames: list[str] | str | Path, device: str | None = None) -> None:
        self.method, self.classnames = method, read_classnames(classnames)
        method.configure(Task(self.classnames), _usable(device))
        for note in method.notes:
            log.warning(note)
        with torch.inference_mode(False), torch.no_grad():
            method.start()

    def __call__(self, image: Image.Image | str | Path) -> Tensor:
        """The probability of each class, on the CPU."""
        image = read_image(image if isinstance(image, Image.Image) else Path(image), as_shown)
        name = key_of(image.resize((16, 16)).tobytes()).hex() if self.method.recipe.count > 1 else ""
        with torch.inference_mode(False):
            return self.step(image_input(self.method, image, name))

    @torch.no_grad()
    def step(self, sample: Tensor) -> Tensor:
        """As a call, for a sample that is already encoded: views × D, or as `evaluation.inputs` gives it."""
        outputs = self.method.test_step(sample.to(self.method.device).float())
        assert outputs
        probabilities = outputs["logits"].detach().softmax(dim=0).cpu()
        require(probabilities.isfinite().all(), "The method's logits are NaN or infinite. Check its settings.")
        return probabilities

    def save(self, path: str | Path) -> None:
        """Write what an online method has learned so far."""
        save_state(self.method, Path(path))

    def load(self, path: str | Path) -> None:
        """Go on from what `save` wrote, with the same method, options and classes."""
        load_state(self.method, Path(path))


def _usable(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or torch.accelerator.current_accelerator(check_available=True)).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"Cannot use the device {name!r} ({error!s:.100}). Use cpu, or cuda with a GPU.") from error
