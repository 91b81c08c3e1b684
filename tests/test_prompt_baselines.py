import functools
import json
from pathlib import Path
from random import Random

import open_clip
import pytest
import torch
from conftest import TINY, save_backbone
from helpers import REPOSITORY, clip_like, run_test, step_through
from twins import entropy_of, unit

from lightning_tta import CTPT, RLCF, RTPT, TPT, DynaPrompt, InputError, Task
from lightning_tta.evaluation.state import load_state, save_state
from lightning_tta.methods.prompt_baselines import learner, packing

NAMES = ["red fox", "red_wine", "red-backed sandpiper", "red", "red kite in flight"]  # "red" is not part of the context
CPU = torch.device("cpu")


class Twin:
    """open_clip's own text encoder on all 77 tokens, in float64."""

    def __init__(self, backbone, names=NAMES, template="a photo of a {}.", words=4):
        self.model = open_clip.create_model(backbone).double().eval().requires_grad_(False)
        self.tokens = open_clip.tokenize([template.format(name.replace("_", " ")) for name in names])
        self.initial = self.model.token_embedding(self.tokens[0, 1 : 1 + words])

    def text(self, context):
        def insert(module, inputs, words):
            return torch.cat([words[:, :1], context.expand(len(words), -1, -1), words[:, 1 + len(context) :]], dim=1)

        with self.model.token_embedding.register_forward_hook(insert):
            return unit(self.model.encode_text(self.tokens))

    def tuned(self, views, loss, steps=1, lr=5e-3, weight_decay=0.01):
        """The text features after an episode. `loss` takes probabilities, text features and the views' numbers."""
        context = self.initial.clone().requires_grad_()
        optimiser = torch.optim.AdamW([context], lr=lr, weight_decay=weight_decay)
        for step in range(steps):
            text = self.text(context)
            probabilities = (100 * views @ text.T).softmax(1)
            if step == 0:
                confident = entropy_of(probabilities).argsort()[: int(0.1 * len(views))]
            optimiser.zero_grad()
            loss(probabilities[confident], text, confident).backward()
            optimiser.step()
        return self.text(context).detach()


def marginal(probabilities, *_):
    return entropy_of(probabilities.mean(0))


def begun(method, names=NAMES, benchmark=None, exact=True):
    """The method at the start of a stream, by default with its text encoder in float64."""
    method.configure(Task(names, benchmark), CPU)
    with torch.no_grad():
        method.start()
    if exact:
        method.learner.towers.model.double()
        method.learner.context, method.prototypes = method.learner.context.double(), method.prototypes.double()
        method.scale = 100.0
    return method


def samples(count=3, views=30, width=32, seed=0):
    """Short features, so that a random model's predictions are neither sure nor uniform."""
    return 0.2 * clip_like(samples=count, views=views, width=width, seed=seed, dtype=torch.float64)[1]


def assert_close(ours, expected):
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-3)  # the weights are folded in float32


@pytest.mark.parametrize("seed", range(4))
def test_text_features_and_gradients_equal_the_77_token_way_however_they_are_packed(tiny, monkeypatch, seed):
    random = Random(seed)
    names = [" ".join(random.choices(["dog", "!", "sea", "x9"], k=random.choice([1, 2, 5, 90]))) for _ in range(12)]
    monkeypatch.setattr(packing, "ROW_TOKENS", random.choice([7, 96]))
    monkeypatch.setattr(learner, "CPU_ROWS", 1 + seed)
    monkeypatch.setattr(learner, "KEPT_TOKENS", 300 * seed)
    ours, twin = begun(TPT(backbone=tiny), names, exact=False).learner, Twin(tiny, names)
    context = (twin.initial + 0.01 * torch.randn(4, 32)).requires_grad_()
    expected, trace = twin.text(context), ours.trace(context.float())
    torch.testing.assert_close(ours.encode(context.float()), expected.float())
    for slopes in torch.randn(2, 12, 32):
        (gradient,) = torch.autograd.grad(expected, context, slopes.double(), retain_graph=True)
        torch.testing.assert_close(trace.backward(slopes), gradient.float(), rtol=1e-3, atol=1e-3)


def test_activations_stop_growing_with_the_classes(tiny, monkeypatch):
    monkeypatch.setattr(learner, "KEPT_TOKENS", 1000)

    def kept_values(classes):
        sizes, tuner = [], begun(TPT(backbone=tiny), ["dog", "cat"] * (classes // 2), exact=False).learner
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: sizes.append(saved.numel()), lambda _: None):
            assert tuner.first_trace.text.shape == tuner.trace(tuner.context).text.shape
        return sum(sizes)

    assert 0 < kept_values(1280) < 1.1 * kept_values(320)


@pytest.mark.parametrize("size", [1e-9, 1.0, 1e6])
def test_gradients_of_any_size_survive_float16(tiny, size):
    slopes = size * torch.randn(len(NAMES), 32)
    half, single = (
        begun(TPT(backbone=tiny, precision=precision), exact=False).learner.first_trace.backward(slopes)
        for precision in ("float16", "float32")
    )
    assert half.dtype == torch.float32
    assert 0 < (half - single).norm() / single.norm() < 0.02


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_tpt(tiny, steps):
    twin, features, options = Twin(tiny), samples(), {"steps": steps, "lr": 2e-3, "weight_decay": 3.0}
    expected = torch.stack([100 * twin.tuned(views, marginal, **options) @ views[0] for views in features])
    method = begun(TPT(backbone=tiny, views=30, **options))
    assert_close(step_through(method, features), expected)
    assert ((expected - method.zero_shot(features[:, 0])).abs().amax(1) > 0.1).all() == (steps > 0)


def test_ctpt(tiny):
    def loss(probabilities, text, _):
        return marginal(probabilities) - 2 * (text - text.mean(0)).square().sum(1).sqrt().mean()

    twin, features = Twin(tiny), samples()
    expected = torch.stack([100 * twin.tuned(views, loss, steps=2) @ views[0] for views in features])
    assert_close(step_through(begun(CTPT(backbone=tiny, dispersion_weight=2.0, steps=2)), features), expected)


def test_rtpt(tiny):
    twin, features, expected = Twin(tiny), samples() * 3, []
    for views in features:
        text = twin.tuned(views, lambda probabilities, *_: entropy_of(probabilities).mean(), steps=2)
        nearest = [sorted(float(v @ w) for j, w in enumerate(views) if i != j)[-20:] for i, v in enumerate(views)]
        expected.append((views.new_tensor(nearest).mean(1) / 0.01).softmax(0) @ (100 * views @ text.T))
    assert_close(step_through(begun(RTPT(backbone=tiny, steps=2)), features), torch.stack(expected))


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("judge"), TINY | {"embed_dim": 16}, seed=1)


@pytest.mark.parametrize("coop", [False, True])
def test_rlcf(tiny, judge, coop):
    def loss(reward_views, probabilities, _, confident):
        total = 0
        for view, own in zip(reward_views[confident], probabilities, strict=True):
            top = own.argsort(descending=True)[:3]
            rewards = 2.5 * (reward_text[top] @ view).relu()
            total = total - ((rewards - rewards.mean()) * own[top].log()).sum() / (3 * len(confident))
        return total

    twin, reward_twin, features, expected = Twin(tiny), Twin(judge), samples(2), []
    reward_text, judged = reward_twin.text(reward_twin.initial), unit(torch.randn(2, 30, 16).double())
    if coop:
        twin.initial = 0.02 * torch.randn(4, 32).double()
        torch.save({"state_dict": {"ctx": twin.initial}}, "model.pth.tar")
    for views, reward_views in zip(features, judged, strict=True):
        expected.append(100 * twin.tuned(views, functools.partial(loss, reward_views), 5, 7e-3, 5e-4) @ views[0])
    method = begun(RLCF(backbone=tiny, reward_backbone=judge, prompts="model.pth.tar" if coop else None))
    assert_close(step_through(method, torch.cat([features, judged], dim=2)), torch.stack(expected))


def dynaprompt(twin, features, count, selection, lr, weight_decay):
    """Each sample's logits and chosen prompts."""
    residuals = torch.zeros(count, *twin.initial.shape).double().requires_grad_()
    queue, used = list(range(count)), set()

    def logits_of(views):
        return torch.stack([100 * views @ twin.text(twin.initial + residual).T for residual in residuals])

    for views in features:
        if len(used) == count:
            residuals.data[queue[0]] = 0
            used.remove(queue[0])
        logits = logits_of(views)
        entropies, peaks = entropy_of(logits.softmax(2)), logits.amax(2)
        e = sorted(range(count), key=lambda m: -entropies[m].mean())
        g = sorted(range(count), key=lambda m: peaks[m, 1:].mean() - peaks[m, 0])
        r = e.index(queue[0])
        passed = [m for m in range(count) if e.index(m) >= min(r + 1, count - 1) and g.index(m) < r]
        chosen = [e[m] if selection == "released" else m for m in passed] + [queue[0]]
        for m in chosen:
            queue = [other for other in queue if other != m] + [m]
            used.add(m)
        confident = entropies[chosen].mean(0).argsort()[: int(0.1 * len(views))]
        residuals.grad = None
        entropy_of(logits[chosen][:, confident].softmax(2).mean(1)).mean().backward()
        torch.optim.AdamW([residuals], lr=lr, weight_decay=weight_decay).step()
        with torch.no_grad():
            output = logits_of(views[:1])[chosen].mean(0)[0]
        yield output, chosen


@pytest.mark.parametrize("selection", ["released", "intended"])
def test_dynaprompt(tiny, selection):
    features, options = unit(torch.randn(20, 20, 32).double()), {"lr": 2e-3, "weight_decay": 5.0}
    expected, chosen = zip(*dynaprompt(Twin(tiny, NAMES[:3]), features, 5, selection, **options), strict=True)
    assert max(map(len, chosen)) > 2
    assert any(len(set(each)) < len(each) for each in chosen) or selection == "intended"
    method = begun(DynaPrompt(backbone=tiny, num_prompts=5, selection=selection, **options), NAMES[:3])
    assert_close(step_through(method, features), torch.stack(expected))


def test_dynaprompt_goes_on_from_a_saved_state(tiny):
    features = samples(10).float()
    first, second = (begun(DynaPrompt(backbone=tiny, num_prompts=4), exact=False) for _ in range(2))
    step_through(first, features[:5])
    save_state(first, Path("state.pt"))
    load_state(second, Path("state.pt"))
    assert torch.equal(step_through(first, features[5:]), step_through(second, features[5:]))
    assert not DynaPrompt.episodic


def test_nothing_carries_from_sample_to_sample(tiny):
    method, features = begun(TPT(backbone=tiny, steps=2), exact=False), samples(4).float()
    assert torch.equal(step_through(method, features), step_through(method, features.flip(0)).flip(0))


def test_the_context_is_the_tokens_before_the_name(tiny):
    Path("one.txt").write_text("a low-res {}, outdoors.")
    twin, views = Twin(tiny, template="a low-res {}, outdoors.", words=4), samples(1)
    expected = 100 * twin.tuned(views[0], marginal) @ views[0, 0]
    assert_close(step_through(begun(TPT(backbone=tiny, prompts="one.txt")), views)[0], expected)


@pytest.mark.parametrize(
    ("kind", "benchmark", "expected"),
    [
        (TPT, "ImageNetA", {"augment": "crop", "steps": 1, "lr": 5e-3, "weight_decay": 0.01}),
        (TPT, "DTD", {"augment": "augmix"}),
        (CTPT, "ImageNet", {"augment": "crop", "dispersion_weight": 50}),
        (CTPT, "ImageNetR", {"augment": "augmix", "dispersion_weight": 20}),
        (RLCF, "ImageNetV2", {"steps": 3, "reward_backbone": "ViT-L-14"}),
        (DynaPrompt, "ImageNet", {"augment": "crop", "num_prompts": 12, "selection": "released"}),
    ],
)
def test_published_settings(kind, benchmark, expected):
    method = kind()
    method.configure(Task(NAMES, benchmark), CPU)
    assert vars(method.settings).items() >= {"views": 64, "prompts": "photo", **expected}.items()


@pytest.mark.parametrize("name", ["tpt", "ctpt", "rtpt", "rlcf", "dynaprompt"])
def test_configs_run(tiny, judge, name):
    options = [f"--model.backbone={tiny}", "--model.views=21", "--model.augment=crop", "--data.limit=2"]
    reward = [f"--model.reward_backbone={judge}"] if name == "rlcf" else []
    results = run_test(f"--config={REPOSITORY}/configs/{name}_vitb16.yaml", *options, *reward)
    assert (results["method"].lower(), results["samples"]) == (name, 2)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        (TPT, {"prompts": "ensemble"}, "tunes one template"),
        (DynaPrompt, {"prompts": "ensemble"}, "tunes one template"),
        (TPT, {"prompts": "dataset"}, "words before the class name"),  # DTD's is "{} texture."
        (TPT, {"prompts": "joined.txt"}, "words before the class name"),
        (TPT, {"prompts": "wide.pth"}, "does not fit"),
        (TPT, {"prompts": "bank.json"}, "tunes one template"),
        (TPT, {"views": 9}, "views=10 or more"),
        (RTPT, {"views": 20}, "views=21 or more"),
        (DynaPrompt, {"views": 1, "fraction": 1.0}, "Raise --model.views"),
        (DynaPrompt, {"num_prompts": 1}, "2 or more"),
        (RLCF, {"candidates": 1}, "2 or more"),
        (CTPT, {"lr": -1.0}, "0 or more"),
    ],
)
def test_unusable_settings_are_refused(tiny, kind, options, cause):
    Path("joined.txt").write_text("a colo{}.")
    torch.save({"ctx": torch.zeros(4, 512)}, "wide.pth")
    Path("bank.json").write_text(json.dumps({name: [f"{len(name)} letters spell {name}."] for name in NAMES}))
    with pytest.raises(InputError, match=cause):
        begun(kind(backbone=tiny, **options), benchmark="DTD")


def test_a_text_encoder_that_is_not_causal_is_refused(tmp_path):
    backbone = save_backbone(tmp_path / "other", TINY | {"text_cfg": TINY["text_cfg"] | {"no_causal_mask": True}})
    with pytest.raises(InputError, match="needs a causal text encoder"):
        begun(TPT(backbone=backbone))
