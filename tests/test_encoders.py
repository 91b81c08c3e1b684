from pathlib import Path

import open_clip
import pytest
import torch
from conftest import TINY, save_backbone
from helpers import photo

from lightning_tta import InputError
from lightning_tta.data.views import Recipe
from lightning_tta.encoders.backbone import find_backbone
from lightning_tta.encoders.encoder import Encoder
from lightning_tta.encoders.images import decode, encode_samples
from lightning_tta.encoders.store import Store
from lightning_tta.linear import linear

SENTENCES = ["a photo of a cat.", "wow!!! a dog!", "a " * 100, "x", "a photo of a cat."]
ARCHITECTURES = {
    "vit": (TINY, None),
    "resnet": (TINY | {"vision_cfg": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8}}, None),
    "like siglip": (
        {
            "embed_dim": 32,
            "vision_cfg": TINY["vision_cfg"] | {"pool_type": "avg"},
            "text_cfg": TINY["text_cfg"] | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True},
        },
        {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash", "interpolation": "bilinear"},
    ),
}


def encoder_of(name, pretrained=None, precision="auto"):
    return Encoder(find_backbone(name, pretrained), Store(None, 1e9), torch.device("cpu"), precision, None)


def features_of(encoder, images):
    return encode_samples([decode(image, "", encoder.towers, Recipe()) for image in images], encoder, Recipe())[:, 0]


@torch.no_grad()
def assert_matches_open_clip(encoder, name, pretrained=None, tolerance=2e-6):
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained)
    images = [photo(seed, size) for seed, size in enumerate([(90, 60), (41, 333), (8, 8)])]
    expected = model.eval().encode_image(torch.stack([preprocess(image) for image in images]), normalize=True)
    torch.testing.assert_close(features_of(encoder, images), expected, rtol=0, atol=tolerance)
    expected = model.encode_text(open_clip.get_tokenizer(name)(SENTENCES), normalize=True)
    torch.testing.assert_close(encoder.encode_text(SENTENCES), expected, rtol=0, atol=tolerance)
    assert encoder.scale == model.logit_scale.exp().item()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_features_equal_open_clips(architecture, tmp_path):
    name = save_backbone(tmp_path / "model", *ARCHITECTURES[architecture])
    assert_matches_open_clip(encoder_of(name), name)


@pytest.mark.parametrize("name", ["ViT-B-16", "ViT-B-32", "RN50"])
def test_the_three_backbones_are_openais_with_quick_gelu(name):
    assert_matches_open_clip(encoder_of(name), f"{name}-quickgelu", "openai", tolerance=1e-5)


def test_batches_shrink_to_fit_the_memory(tiny, monkeypatch):
    encoder, images = encoder_of(tiny), [photo(seed) for seed in range(8)]
    expected, encode = features_of(encoder, images), encoder.towers.encode_images

    def within_memory(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return encode(batch)

    monkeypatch.setattr(encoder.towers, "encode_images", within_memory)
    torch.testing.assert_close(features_of(encoder, images), expected)
    assert encoder.batch_size == 2


def test_half_precision_agrees_to_rounding_and_has_its_own_key(tiny):
    full, half = encoder_of(tiny), encoder_of(tiny, precision="bfloat16")
    images = [photo(seed) for seed in range(3)]
    assert 0 < (features_of(full, images) - features_of(half, images)).abs().max() < 0.02
    assert 0 < (full.encode_text(SENTENCES) - half.encode_text(SENTENCES)).abs().max() < 0.02
    assert full.identity != half.identity


@pytest.mark.parametrize(
    ("name", "pretrained", "architecture", "recorded"),
    [
        ("ViT-B/16", None, "ViT-B-16-quickgelu", "ViT-B-16"),
        ("ViT-L-14", None, "ViT-L-14-quickgelu", "ViT-L-14"),
        ("ViT-B-16-quickgelu", "openai", "ViT-B-16-quickgelu", "ViT-B-16"),
        ("ViT-B-16", "laion2b_s34b_b88k", "ViT-B-16", "ViT-B-16:laion2b_s34b_b88k"),
        ("ViT-B-16", "metaclip_400m", "ViT-B-16-quickgelu", "ViT-B-16:metaclip_400m"),
        ("ViT-B-16-SigLIP", None, "ViT-B-16-SigLIP", "ViT-B-16-SigLIP:webli"),
        ("ViT-B-16-gelu", "mine.pt", "ViT-B-16", "ViT-B-16:mine.pt"),
        ("ViT-B-16-quickgelu", "mine.pt", "ViT-B-16-quickgelu", "ViT-B-16:mine.pt"),
    ],
)
def test_the_weights_decide_the_activation(name, pretrained, architecture, recorded):
    Path("mine.pt").touch()
    backbone = find_backbone(name, pretrained)
    assert (backbone.architecture, backbone.name) == (architecture, recorded)


def test_a_checkpoint_file_gets_its_architectures_preprocessing_or_is_refused():
    Path("mine.pt").write_text("not weights")
    assert find_backbone("ViT-B-16-SigLIP", "mine.pt").preprocessing["resize_mode"] == "squash"
    with pytest.raises(InputError, match="activation"):
        find_backbone("ViT-B-16", "mine.pt")
    with pytest.raises(InputError, match="differ in preprocessing"):
        find_backbone("ViT-L-14-gelu", "mine.pt")
    with pytest.raises(InputError, match=r"Cannot load mine\.pt"):
        find_backbone("RN50-gelu", "mine.pt").load()


def test_a_checkpoint_file_gives_the_features_of_its_tag():
    tagged = encoder_of("RN50")
    from_file = encoder_of("RN50-quickgelu", str(tagged.backbone.files[0]))
    assert torch.equal(features_of(from_file, [photo()]), features_of(tagged, [photo()]))
    assert from_file.identity == tagged.identity


@pytest.mark.parametrize("shape", [(7,), (3, 7), (200, 7), (5, 40, 7), (1100, 7), (4, 1)])
@pytest.mark.parametrize("outputs", [1, 9])
@pytest.mark.parametrize("layout", ["plain", "transposed", "sliced", "expanded"])
def test_linear_and_its_gradients_are_torchs(shape, outputs, layout, monkeypatch):
    monkeypatch.setattr("lightning_tta.linear.MIN_PRODUCTS", 1)
    make = {
        "plain": torch.randn,
        "transposed": lambda size: torch.randn(size[::-1]).permute(*reversed(range(len(size)))),
        "sliced": lambda size: torch.randn(*size, 2)[..., 1],
        "expanded": lambda size: torch.randn(size[-1]).expand(size),
    }[layout]
    inputs = [make(size) for size in (shape, (outputs, shape[-1]), (outputs,))]
    torch.testing.assert_close(linear(*inputs), torch.nn.functional.linear(*inputs))
    inputs = [each.requires_grad_() for each in inputs]
    ours, theirs = linear(*inputs), torch.nn.functional.linear(*inputs)
    torch.testing.assert_close(ours, theirs)
    weights = torch.randn_like(ours)
    gradients = [torch.autograd.grad(output, inputs, weights) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
