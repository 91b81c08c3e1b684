from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from helpers import photo, random_views
from PIL import Image, ImageOps
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2.functional import pil_to_tensor

from lightning_tta.data.augmix import MAX_DEPTH, OPERATIONS, draw_mixture
from lightning_tta.data.views import Pixels, Recipe, draw_box, finished_views, random_crops
from lightning_tta.encoders.backbone import find_backbone
from lightning_tta.encoders.images import decode, standardised_views, view_batches
from lightning_tta.encoders.towers import Towers

BILINEAR = Image.Resampling.BILINEAR
SIZE = (224, 224)
PIXELS = Pixels(SIZE, torch.tensor([123.0, 117, 104]).view(3, 1, 1), torch.tensor([68.0, 66, 70]).view(3, 1, 1))


def affine(image, *matrix):
    return image.transform(image.size, Image.Transform.AFFINE, matrix, BILINEAR)


WITH_PILLOW = {
    "autocontrast": lambda image, _: ImageOps.autocontrast(image),
    "equalize": lambda image, _: ImageOps.equalize(image),
    "posterize": lambda image, _: ImageOps.posterize(image, 4),
    "rotate": lambda image, degrees: image.rotate(degrees, BILINEAR),
    "solarize": lambda image, threshold: ImageOps.solarize(image, threshold),
    "shear_x": lambda image, shear: affine(image, 1, shear, 0, 0, 1, 0),
    "shear_y": lambda image, shear: affine(image, 1, 0, 0, shear, 1, 0),
    "translate_x": lambda image, shift: affine(image, 1, 0, shift, 0, 1, 0),
    "translate_y": lambda image, shift: affine(image, 1, 0, 0, 0, 1, shift),
}


def links(count):
    mixtures = [draw_mixture(Random(seed), SIZE) for seed in range(count)]
    return [link for mixture in mixtures for chain in mixture.chains for link in chain]


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_is_pillows(name):
    amounts = [amount for other, amount in links(40) if other == name][:8]
    images = [Image.new("RGB", SIZE, (255, 40, 0)), *(photo(seed, SIZE) for seed in range(7))]
    ours = OPERATIONS[name](torch.stack([pil_to_tensor(image) for image in images]), amounts)
    pillows = torch.stack([pil_to_tensor(WITH_PILLOW[name](*pair)) for pair in zip(images, amounts, strict=True)])
    difference = (ours.float() - pillows).abs()
    assert (difference > 1).float().mean() < 1e-5  # a pixel centre can fall on the very edge
    assert difference.mean() < 0.02


@pytest.mark.parametrize("augment", ["crop", "augmix", "augmix_altered"])
@pytest.mark.parametrize("resized_as", [torch.uint8, torch.float32])  # as on the CPU, and as on a GPU
def test_views_equal_the_literal_pipeline(augment, resized_as):
    image = photo(size=(500, 313))
    views = random_views(pil_to_tensor(image).to(resized_as), "a.jpg", Recipe(12, augment, seed=3), PIXELS)
    for number, view in enumerate(views, start=1):
        generator = Random(f"3/{number}/a.jpg")
        top, left, height, width = draw_box(generator, 313, 500, 0.08)
        crop = image.crop((left, top, left + width, top + height)).resize(SIZE, BILINEAR)
        crop = ImageOps.mirror(crop) if generator.random() < 0.5 else crop
        expected = PIXELS.standardise(pil_to_tensor(crop))
        if augment != "crop":
            mixture = draw_mixture(generator, SIZE)
            expected *= mixture.crop_weight
            for weight, chain in zip(mixture.chain_weights, mixture.chains, strict=True):
                stages = [crop]
                for name, amount in chain:
                    stages.append(WITH_PILLOW[name](stages[-1], amount))
                for stage in stages[1:] if augment == "augmix_altered" else stages[-1:]:
                    expected += weight * PIXELS.standardise(pil_to_tensor(stage))
        # A third of a level. Floats are not rounded between the two axes, as Pillow's bytes are: one level.
        assert (view - expected).abs().mean() < (0.005 if resized_as == torch.uint8 else 0.015)


@pytest.mark.parametrize("augment", ["crop", "augmix", "augmix_altered"])
@pytest.mark.parametrize("size", [1, 4, 7])
def test_views_do_not_depend_on_the_batch_that_they_are_made_in(augment, size, tiny):
    towers, recipe = Towers(find_backbone(tiny, None), torch.device("cpu"), torch.float32), Recipe(5, augment)
    samples = [decode(photo(seed), str(seed), towers, recipe) for seed in range(3)]
    alone = torch.stack([standardised_views(sample, towers, recipe) for sample in samples])
    batches = list(view_batches(samples, towers, recipe, size))
    assert max(map(len, batches)) == size
    torch.testing.assert_close(torch.cat(batches), alone.flatten(0, 1))
    torch.testing.assert_close(alone[:, 0], towers.pixels.standardise(torch.stack([each.plain for each in samples])))


def test_on_a_device_views_never_wait_and_share_their_operations():
    """A tensor on the meta device has no values, so reading one on the host raises."""
    image, recipe = torch.empty(3, 313, 500, dtype=torch.uint8, device="meta"), Recipe(257)
    crops = list(random_crops(image, "a.jpg", recipe, SIZE))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        views = finished_views(crops, recipe, Pixels(SIZE, PIXELS.mean.to("meta"), PIXELS.std.to("meta")))
    assert (views.shape, views.dtype) == ((256, 3, *SIZE), torch.float32)
    assert sum(event.name == "aten::grid_sampler_2d" for event in profile.events()) == MAX_DEPTH


def test_augmix_draws_have_tpts_ranges():
    drawn = links(3000)
    assert len(drawn) / 9000 == pytest.approx(2, abs=0.03)
    assert all(
        count / len(drawn) == pytest.approx(1 / 9, abs=0.01) for count in Counter(name for name, _ in drawn).values()
    )
    amounts = {name: {amount for other, amount in drawn if other == name} for name in OPERATIONS}
    assert amounts["rotate"] == set(range(-2, 3))
    assert amounts["translate_x"] == amounts["translate_y"] == set(range(-7, 8))
    assert amounts["solarize"] == set(range(231, 255))
    assert all(0.003 <= abs(shear) <= 0.03 for shear in amounts["shear_x"] | amounts["shear_y"])
    mixtures = [draw_mixture(Random(seed), SIZE) for seed in range(3000)]
    shares = np.array([np.array(m.chain_weights) / (1 - m.crop_weight) for m in mixtures])
    assert shares.sum(1) == pytest.approx(1)
    assert shares.var(0) == pytest.approx([1 / 18] * 3, abs=0.005)  # Dirichlet(1, 1, 1)


@pytest.mark.parametrize("shape", [(313, 500), (64, 64), (20, 900)])
def test_crops_are_distributed_as_torchvisions(shape):
    ours = np.array([draw_box(Random(seed), *shape, 0.08) for seed in range(2000)])
    image = torch.empty(1, *shape)
    theirs = np.array([RandomResizedCrop.get_params(image, [0.08, 1], [3 / 4, 4 / 3]) for _ in range(2000)])
    deciles = np.linspace(0.1, 0.9, 9)
    assert (abs(np.quantile(ours, deciles, 0) - np.quantile(theirs, deciles, 0)) <= 0.04 * np.tile(shape, 2)).all()


def test_a_view_depends_on_its_seed_and_path_but_not_on_the_count():
    image = pil_to_tensor(photo())
    views = random_views(image, "a.jpg", Recipe(9), PIXELS)
    assert torch.equal(views[:3], random_views(image, "a.jpg", Recipe(4), PIXELS))
    assert not torch.equal(views, random_views(image, "b.jpg", Recipe(9), PIXELS))
    assert not torch.equal(views, random_views(image, "a.jpg", Recipe(9, seed=1), PIXELS))
