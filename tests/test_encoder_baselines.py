import math
import subprocess
import sys
from random import Random

import numpy as np
import pytest
import torch
from conftest import TINY, save_backbone
from helpers import REPOSITORY, evaluate, photo, read_rows, run_test, save_features
from lightning import Trainer
from torch.nn.functional import cosine_similarity
from twins import entropy_of, unit

from lightning_tta import TCA, TTL, Classifier, Digits, Features, InputError, Method, Task, ZeroShot
from lightning_tta.evaluation.inputs import image_input

NAMES = ["cat", "dog", "boat"]


class Recording(Method):
    """Keeps what it is given."""

    def __init__(self, second=None, **kwargs):
        super().__init__(**kwargs)
        self.seen = []

    def configure(self, *args):
        super().configure(*args)
        if self.settings.second:
            self.extra_encoders.append(self.encoder_for(self.settings.second, None))

    def adapt(self, features, logits):
        self.seen.append(features)
        return logits[0]


@pytest.mark.parametrize("views", [1, 3])
def test_an_extra_encoders_features_follow_the_main_ones(tiny, tmp_path, views):
    other = save_backbone(tmp_path / "other", TINY | {"embed_dim": 24}, seed=1)
    both, first, second = (
        Recording(backbone=backbone, second=extra, views=views)
        for backbone, extra in [(tiny, other), (tiny, None), (other, None)]
    )
    runs = [evaluate(method, Digits(limit=5)) for method in (both, first, second)]
    assert second.encoder.encoded_images == 0  # the extra encoder's features were stored
    assert runs[0].predictions["zero_shot_confidence"] == pytest.approx(runs[1].predictions["zero_shot_confidence"])
    for method in (both, first, second):
        Classifier(method, ["cat", "dog"], "cpu")(photo())
    assert torch.equal(torch.stack(both.seen), torch.cat([torch.stack(first.seen), torch.stack(second.seen)], dim=-1))


def test_an_extra_encoder_refuses_a_features_file(tiny):
    with pytest.raises(InputError, match="cannot run on a features file"):
        evaluate(Recording(backbone=tiny, second=tiny), Features(save_features()))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """Twelve narrow blocks and 64 patches."""
    vision = {"image_size": 32, "layers": 12, "width": 32, "head_width": 8, "patch_size": 4}
    return save_backbone(tmp_path_factory.mktemp("deep"), TINY | {"vision_cfg": vision})


@torch.no_grad()
def ready(method, images=1, seed=0):
    """Start the method, and return some samples, their views, and the model as open_clip loads it."""
    method.configure(Task(NAMES), torch.device("cpu"), seed)
    method.start()
    samples = [image_input(method, photo(number), str(number)) for number in range(images)]
    views = [sample[:, -3 * 32 * 32 :].reshape(-1, 3, 32, 32) for sample in samples]
    return samples, views, method.backbone.load()


def literal_ttl(model, views, prototypes, initial, settings):
    """The updates are added to the weights of the whole model, and torch's optimiser learns them."""
    down, up = (initial[:, :, side].double().requires_grad_() for side in (0, 1))
    optimiser = torch.optim.AdamW([down, up], settings.lr, weight_decay=settings.weight_decay)
    visual = model.visual.double()

    def logits_of(images):
        weights, blocks = {}, visual.transformer.resblocks
        for number, (query, value) in enumerate(settings.alpha / settings.rank * up.mT @ down, len(blocks) - len(up)):
            updated = blocks[number].attn.in_proj_weight + torch.cat([query, torch.zeros_like(query), value])
            weights[f"transformer.resblocks.{number}.attn.in_proj_weight"] = updated
        return 100 * unit(torch.func.functional_call(visual, weights, images.double())) @ prototypes.double().T

    control = logits_of(views)
    for _ in range(settings.steps):
        entropies = entropy_of(logits_of(views).softmax(-1))
        optimiser.zero_grad()
        (torch.exp(0.4 - entropies.detach()) * entropies).mean().backward()
        optimiser.step()
    return logits_of(views[:1])[0].detach().float(), control.detach().float()


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 4}, {"steps": 3, "lr": 1e-3, "rank": 4, "alpha": 3.0, "blocks": 2, "weight_decay": 50.0}],
)
def test_ttl_matches_its_twin(deep, options):
    method = TTL(backbone=deep, views=6, **options)
    samples, views, model = ready(method, images=2)
    for sample, pixels in zip(samples, views, strict=True):
        with torch.no_grad():
            outputs = method.test_step(sample)
        logits, control = literal_ttl(model, pixels, method.prototypes, method.initial, method.settings)
        assert (logits - control[0]).abs().max() > 0.1
        torch.testing.assert_close(outputs["control"], control, atol=1e-3, rtol=0)
        torch.testing.assert_close(outputs["logits"], logits, atol=2e-3, rtol=0)


def test_ttl_starts_from_xavier_draws_of_the_seed(tiny):
    methods = [TTL(backbone=tiny, views=1) for _ in range(3)]
    for method, seed in zip(methods, (0, 0, 1), strict=True):
        ready(method, images=0, seed=seed)
    first, same, other = (method.initial for method in methods)
    assert torch.equal(first, same) and not torch.equal(first, other)
    assert first[:, :, 0].var() == pytest.approx(2 / (16 + 64), rel=0.1)
    assert not first[:, :, 1].any()


def test_a_tiny_ttl_gradient_survives_float16(tiny):
    gradients = []
    for precision in ("float32", "float16"):
        method = TTL(backbone=tiny, views=2, precision=precision, temperature=1000.0)  # all but uniform
        _, (views,), _ = ready(method)
        method.prototypes = torch.eye(3, 32)
        gradients.append(method.gradient(method.frozen_blocks(views), method.initial)[0])
    exact, half = gradients
    assert 0 < exact.abs().max() < 3e-8  # which float16 rounds to 0
    assert (half - exact).norm() < 0.05 * exact.norm()


class LiteralTCA:
    def __init__(self, model, prototypes, settings):
        self.visual, self.prototypes, self.settings = model.visual, prototypes, settings
        self.stores, self.anchors, self.evictions = [[] for _ in prototypes], None, 0

    def __call__(self, view, draws):
        tokens, leaving = self.visual._embeds(view)[0], []
        for number, block in enumerate(self.visual.transformer.resblocks):
            tokens = self.condense(number, block, tokens, draws) if number in (3, 6, 9) else block(tokens[None])[0]
            leaving.append(tokens[0])
        own, settings = torch.stack(leaving), self.settings
        logits = 100 * self.prototypes @ unit(self.visual.ln_post(tokens[0]) @ self.visual.proj)

        store = self.stores[logits.argmax()]
        store.append((entropy_of(logits.softmax(0)), own))
        if len(store) > settings.capacity:
            means = [unit(stored.mean(0)) for _, stored in store]
            likeness = [np.mean([mean @ other for other in means if other is not mean]) for mean in means]
            store.pop(np.argmax([h + c for (h, _), c in zip(store, likeness, strict=True)]))
            self.evictions += 1
        if all(len(store) >= 2 for store in self.stores):
            self.anchors = [torch.stack([stored for _, stored in store]).mean(0) for store in self.stores]

        weights = (torch.arange(12) / (11 * settings.depth_temperature)).softmax(0)
        for label, store in enumerate(self.stores):
            for _, stored in store:
                affinity = weights @ cosine_similarity(own, stored)
                logits[label] += settings.weight * math.exp(-settings.beta * (1 - affinity))
        return logits

    def condense(self, number, block, tokens, draws):
        anchors = [anchor[number - 1] for anchor in self.anchors or []]
        anchor = sorted(anchors, key=lambda anchor: -cosine_similarity(anchor, tokens[0], dim=0))[:1]
        attention = torch.nn.MultiheadAttention(32, 4)
        attention.load_state_dict(block.attn.state_dict())
        normed = block.ln_1(torch.stack([*anchor, *tokens]))
        mixed, paid = attention(normed, normed, normed)
        tokens, scores = tokens + mixed[len(anchor) :], paid[len(anchor), len(anchor) + 1 :]

        n, order = len(scores), scores.argsort(descending=True)
        left = math.ceil((1 - self.settings.drop_rate) * n)
        kept, patches = left - 2 * (n + 1 - left), tokens[1:][order]
        middle = list(patches[kept:left])
        centres = [middle[draws.randrange(len(middle))]]
        while len(centres) < 4:
            centres.append(max(middle, key=lambda token: min((token - centre).norm() for centre in centres)))
        merged = []
        for centre in centres:
            group = [token for token in middle if min(centres, key=lambda other: (token - other).norm()) is centre]
            weights = torch.tensor([1.0 if token is centre else 1 / (token - centre).norm() for token in group])
            merged.append(weights / weights.sum() @ torch.stack(group))
        tokens = torch.stack([tokens[0], *patches[:kept], *merged, scores[order][left:] @ patches[left:]])
        return tokens + block.mlp(block.ln_2(tokens))


@pytest.mark.parametrize("options", [{}, {"drop_rate": 0.15, "capacity": 2, "depth_temperature": 2.0, "beta": 20.0}])
@torch.no_grad()
def test_tca_matches_its_twin(deep, options):
    method = TCA(backbone=deep, **options)
    samples, views, model = ready(method, images=24, seed=5)
    features = unit(model.encode_image(torch.cat(views)))
    # Prototypes that split these images between the classes, so that the anchors come into play.
    mean = unit(features.mean(0))
    method.prototypes = 0.1 * unit(features[:3] - (features[:3] @ mean)[:, None] * mean)
    twin = LiteralTCA(model, method.prototypes, method.settings)
    for number, (sample, view) in enumerate(zip(samples, views, strict=True)):
        outputs = method.test_step(sample)
        torch.testing.assert_close(outputs["logits"], twin(view, Random(f"5/{number}")), atol=2e-4, rtol=0)
        torch.testing.assert_close(outputs["control"][0], 100 * method.prototypes @ features[number], atol=1e-3, rtol=0)
        assert number < 20 or twin.anchors
    assert twin.evictions > 5


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize(("kind", "views"), [(TTL, 2), (TCA, 1)])
def test_half_precision_stays_close(deep, kind, views, precision):
    exact, half = (
        Classifier(kind(backbone=deep, views=views, precision=each, temperature=0.1), NAMES, "cpu")(photo())
        for each in ("float32", precision)
    )
    torch.testing.assert_close(half, exact, atol=0.05, rtol=0)


def test_tca_goes_on_from_a_saved_state(deep):
    whole, resumed = (Classifier(TCA(backbone=deep, drop_rate=0.2, temperature=1.0), NAMES, "cpu") for _ in range(2))
    for number in range(3):
        whole(photo(number))
    whole.save("state.pt")
    resumed.load("state.pt")
    assert all(torch.equal(whole(photo(number)), resumed(photo(number))) for number in range(3, 6))


@pytest.mark.parametrize(("kind", "views", "encoded"), [(TTL, 10, (50, 50)), (TCA, 1, (10, 5))])
def test_the_control_is_the_frozen_encoders(tiny, kind, views, encoded):
    options = {"backbone": tiny, "prompts": "photo"}
    cold, warm = (evaluate(kind(views=views, **options), Digits(limit=5)) for _ in range(2))
    frozen = evaluate(ZeroShot(**options), Digits(limit=5))
    assert cold.predictions["zero_shot_confidence"] == pytest.approx(frozen.predictions["confidence"], abs=1e-4)
    assert np.array_equal(cold.predictions["confidence"], warm.predictions["confidence"])
    assert (cold.results["encoded_images"], warm.results["encoded_images"]) == encoded


@pytest.mark.parametrize("name", ["TTL", "TCA"])
def test_predict_goes_past_an_unreadable_image(tiny, tmp_path, refusal, name):
    (tmp_path / "images").mkdir()
    for number in (0, 2):
        photo(number).save(f"images/{number}.png")
    (tmp_path / "images/1.png").write_bytes(b"not an image")
    options = ["--images=images", "--classes=[cat,dog]", f"--model={name}", f"--model.backbone={tiny}"]
    assert "1 images could not be read" in refusal("predict", *options)
    assert [bool(row["class"]) for row in read_rows("predictions.csv")] == [True, False, True]


@pytest.mark.parametrize("name", ["ttl", "tca"])
def test_refusals_come_before_any_work(tiny, tmp_path, refusal, name):
    command = ["test", "--config", REPOSITORY / f"configs/{name}_vitb16.yaml"]
    assert "vision transformer" in refusal(*command, "--model.backbone=RN50")
    features = ["--data=Features", f"--data.root={save_features()}"]
    assert "cannot run on a features file" in refusal(*command, f"--model.backbone={tiny}", *features)
    assert not (tmp_path / "store").exists()


def test_tca_refuses_several_devices(tiny):
    method = TCA(backbone=tiny)
    method.trainer = Trainer(accelerator="cpu", devices=2, logger=False)
    with pytest.raises(InputError, match="devices=1"):
        method.configure(Task(NAMES), torch.device("cpu"))


def test_ttl_shards(tiny):
    options = ["--model=TTL", f"--model.backbone={tiny}", "--model.views=3", "--data.limit=5", "--seed_everything=3"]
    run_test(*options, output="one")
    command = [sys.executable, "-m", "lightning_tta", "test", *options, "--trainer.accelerator=cpu"]
    subprocess.run([*command, "--trainer.devices=2", "--output=two"], check=True, timeout=300)
    one, two = ([float(row["confidence"]) for row in read_rows(f"{run}/predictions.csv")] for run in ("one", "two"))
    assert two == pytest.approx(one, abs=1e-3)
