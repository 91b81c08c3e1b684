"""The usual way, written plainly: open_clip as it comes, PIL views, one image at a time, dense state."""

import json
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import open_clip
import torch
import twins
from PIL import Image, ImageOps
from torchvision import transforms

BILINEAR = Image.Resampling.BILINEAR


class Clip:
    def __init__(self, backbone: str, device: str = "cpu") -> None:
        name, pretrained = (backbone, None) if ":" in backbone else (f"{backbone}-quickgelu", "openai")
        model, _, self.preprocess = open_clip.create_model_and_transforms(name, pretrained, device=device)
        self.model, self.device = model.eval().requires_grad_(False), device

    def views(self, views: torch.Tensor) -> torch.Tensor:
        return self.model.encode_image(views.to(self.device), normalize=True)

    def image(self, file: Path) -> torch.Tensor:
        return self.views(self.preprocess(Image.open(file).convert("RGB"))[None])[0]


def affine(image: Image.Image, *matrix: float) -> Image.Image:
    return image.transform(image.size, Image.Transform.AFFINE, matrix, BILINEAR)


def random_operation(image: Image.Image) -> Image.Image:
    level, sign = random.uniform(0.1, 1), random.choice([-1, 1])
    shear, shift = sign * 0.03 * level, sign * int(224 * level / 30)
    operations = [
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
        lambda: ImageOps.posterize(image, 4),
        lambda: image.rotate(sign * int(3 * level), BILINEAR),
        lambda: ImageOps.solarize(image, 256 - int(25.6 * level)),
        lambda: affine(image, 1, shear, 0, 0, 1, 0),
        lambda: affine(image, 1, 0, 0, shear, 1, 0),
        lambda: affine(image, 1, 0, shift, 0, 1, 0),
        lambda: affine(image, 1, 0, 0, 0, 1, shift),
    ]
    return random.choice(operations)()


def pil_views(image: Image.Image, count: int, augmix: bool) -> torch.Tensor:
    """The plain view and count − 1 random ones, each made and standardised on its own."""
    standardise = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)]
    )
    plain = transforms.Compose(
        [transforms.Resize(224, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(224)]
    )
    random_crop = transforms.Compose([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()])
    views = [standardise(plain(image))]
    for _ in range(count - 1):
        crop = random_crop(image)
        view = standardise(crop)
        if augmix:
            mixture, kept = torch.zeros_like(view), random.random()
            for weight in np.random.dirichlet([1, 1, 1]):
                link = crop
                for _ in range(random.randint(1, 3)):
                    link = random_operation(link)
                mixture += weight * standardise(link)
            view = kept * view + (1 - kept) * mixture
        views.append(view)
    return torch.stack(views)


def classify(backbone: str, files: list[Path], text: torch.Tensor) -> list[int]:
    """Zero-shot with prototypes (C × D), or A²Memory with attributes (C × L × D)."""
    clip, dense = Clip(backbone, str(text.device)), twins.DenseA2Memory(text) if text.ndim == 3 else None
    features = map(clip.image, files)
    return [int((dense.step(feature)[0] if dense else text @ feature).argmax()) for feature in features]


if __name__ == "__main__":
    backbone, text_file, *files = sys.argv[1:]
    classify(backbone, [Path(file) for file in files], torch.load(text_file, weights_only=True))
    # Run by its path, so that measuring memory does not import the product.
    peak_memory = runpy.run_path(str(Path(__file__).parents[1] / "lightning_tta/evaluation/costs.py"))["peak_memory"]
    print(json.dumps(peak_memory(torch.device("cpu"))))
