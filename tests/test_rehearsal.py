import numpy as np
import pytest
import torch
from helpers import clip_like, evaluate, save_features, started, step_through
from torch.nn.functional import normalize

from lightning_tta import Features, Rehearsal, ZeroShot
from lightning_tta.data.orders import arrange
from lightning_tta.evaluation.state import restore, state_of
from lightning_tta.files import read_tensors, write_tensors
from lightning_tta.methods.rehearsal import memory
from lightning_tta.methods.rehearsal.sentences import SHORTLIST, SentenceMixture
from lightning_tta.methods.rehearsal.stream import agreements, balancing_bias, plausible_classes


def literal_predictor(f, z, means=True, neighbours=True, balance=True, recency=True):
    """docs/rehearsal.md, line by line: from the past to a function of a new sample and the recent probabilities."""
    (n, width), p = f.shape, z.softmax(1)
    centre, shares = f.mean(0), p.mean(0)
    x = f - centre
    scatter = x.T @ x
    precision = torch.linalg.inv((scatter + (scatter.trace() / n / 4 + 1e-6) * torch.eye(width)) / (n + width / 4))

    def cosines(v):
        return x @ precision @ v / ((x @ precision * x).sum(1) * (v @ precision @ v)).sqrt()

    def perplexity(q):
        return (-(q.mean(0) * q.mean(0).log()).sum()).exp()

    near = [[j for j in cosines(x[i]).argsort(descending=True).tolist() if j != i][:10] for i in range(n)]
    mutual = [[j for j in near[i] if i in near[j]] for i in range(n)]
    d = p - shares
    pairs = [(i, j) for i in range(n) for j in mutual[i]]
    coherence = (sum(d[i] @ d[j] for i, j in pairs) / sum(d[i] @ d[i] for i, _ in pairs)).clamp(1e-3, 1)
    by_class = (sum(d[i] * d[j] for i, j in pairs) / sum(d[i] * d[i] for i, _ in pairs)).clamp(1e-3, 1)
    distinctness = (1.2 * by_class / coherence).clamp(max=1) ** 2
    persistence = ((d[1:] * d[:-1]).sum() / (d[1:] * d[1:]).sum()).clamp(1e-3, 1)
    doubt = min(3.5 * (1 - p.amax(1).mean()), 1)
    spread = sum((shares @ (row - shares @ row) ** 2).sqrt() for row in z) / n
    plausible = shares > 0.03 / perplexity(p)

    def coverage(logits):
        return min(perplexity(logits.softmax(1)) / plausible.sum(), 1)

    def bias(logits, floor):
        b = torch.zeros_like(shares)
        for _ in range(5 * balance):
            mass = ((logits + b).softmax(1).sum(0) + 2).log()
            median = (mass if floor == 0 else mass[plausible]).quantile(0.5)
            b = (0.8 * (b + median + 0.1 - mass) * plausible).clamp(min=floor)
        return b * min(max((plausible.sum() - 2) / 6, 0), 1)

    def votes(v, mu, q, voters, covered):
        score = mu @ precision @ v - (mu @ precision * mu).sum(1) / 2
        by_means = spread * covered**3 * (6 / perplexity(p).sqrt() * score).softmax(0)
        by_neighbours = 1.5 * doubt * coherence * (q[voters] - (1 - coherence) * q.mean(0)).sum(0)
        return doubt * (means * by_means + neighbours * by_neighbours)

    def without(i, q):
        sums = (q - q.mean(0))[torch.arange(n) != i].T @ x[torch.arange(n) != i]
        return sums / (q.sum(0) - q[i] + 2)[:, None]

    covered = coverage(z)
    q = (z + covered * bias(z, -torch.inf)).softmax(1)
    for _ in range(8):
        corrected = z + torch.stack([votes(x[i], without(i, q), q, mutual[i], covered) for i in range(n)])
        covered = coverage(corrected)
        b = (covered * distinctness) ** (doubt**2) * bias(corrected, 0)
        q = (corrected + b).softmax(1)
    mu = q.T @ x / (q.sum(0) + 2)[:, None]

    def predict(feature, logits, recent):
        similar = cosines(feature - centre)
        voters = [j for j in similar.topk(10).indices.tolist() if similar[j] >= cosines(x[j])[near[j][-1]]]
        trust = 0.8 * n / (n + 96) * (1 - persistence) ** 2 * min(len(voters) / 3, 1)
        logits = logits + recency * 4 * persistence * recent
        corrected = logits + votes(feature - centre, mu, q, voters, covered) + b
        return trust * corrected.softmax(0) + (1 - trust) * logits.softmax(0)

    return predict


def drawn_in(sentences):
    return normalize(0.8 * sentences + 0.2 * sentences.mean(-2, keepdim=True), dim=-1)


def clustered(classes=8, samples=400, seed=0, bias=1.0):
    """Well-separated classes, whose text is noisy and favours some of them."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(classes, (samples,), generator=generator)
    axis, *meanings = torch.linalg.qr(torch.randn(64, classes + 1, generator=generator)).Q.T
    meanings = torch.stack(meanings)
    images = axis + 0.3 * meanings[labels] + 0.05 * torch.randn(samples, 64, generator=generator)
    noise = torch.randn(classes, 64, generator=generator)
    noise -= (noise @ axis)[:, None] * axis
    favour = 0.25 + 0.01 * bias * torch.randn(classes, 1, generator=generator)
    text = 0.1 * meanings + 0.015 * noise + favour * axis
    text = torch.cat([text, (1 - text.square().sum(1, keepdim=True)).sqrt()], dim=1)
    return text[:, None], normalize(torch.nn.functional.pad(images, (0, 1)), dim=1)[:, None], labels


def gain(text, features, labels):
    method = started(Rehearsal(), text)
    right = step_through(method, features).argmax(1) == labels
    return 100 * (right.float().mean() - (method.zero_shot(features[:, 0]).argmax(1) == labels).float().mean())


@pytest.mark.parametrize("left_out", [None, "means", "neighbours", "balance", "recency"])
@pytest.mark.parametrize("order", ["shuffled", "dirichlet"])
def test_predictions_equal_the_literal_twin(left_out, order, monkeypatch):
    monkeypatch.setattr(memory, "BLOCK", 20)
    options = {left_out: False} if left_out else {}
    text, features, labels = clip_like(sentences=3, samples=100, dtype=torch.float64)
    text[-1] = normalize(text[-1] - 0.3 * features.mean(dim=(0, 1)), dim=-1)  # an implausible class
    features = features[arrange(labels.numpy(), order, 0.1, 0)]
    f = features[:, 0]
    z = (100 * torch.einsum("nd,cld->ncl", f, drawn_in(text))).exp().mean(2).log()
    fits = {16: 0, 32: 0, 40: 0, 80: 40}  # when, and from which sample on
    predict, recent = None, torch.zeros_like(z[0])
    for i, logits in enumerate(step_through(started(Rehearsal(capacity=40, **options), text), features)):
        if i in fits:
            predict = literal_predictor(f[fits[i] : i], z[fits[i] : i], **options)
        expected = predict(f[i], z[i], recent) if predict else z[i].softmax(0)
        torch.testing.assert_close(logits.softmax(0), expected, rtol=1e-4, atol=1e-9)
        recent = 0.75 * recent + 0.25 * z[i].softmax(0)


@pytest.mark.parametrize("classes", [3, SHORTLIST + 9])
def test_the_mixture_takes_any_number_of_sentences_and_views(classes):
    text, features, _ = clip_like(classes, sentences=5, samples=1, views=4, dtype=torch.float64)
    text = [each[: 1 + number % 5] for number, each in enumerate(text)]
    mixture = SentenceMixture(text, 100)
    for view, together in zip(features[0], mixture(features[0]), strict=True):
        means = torch.stack([(100 * drawn_in(each) @ view).mean() for each in text])
        mixed = torch.stack([(100 * drawn_in(each) @ view).exp().mean().log() for each in text])
        expected = mixed.where(means.argsort(descending=True).argsort() < SHORTLIST, means)
        for found in (together, mixture(view), mixture(view[None])[0]):
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("options", [{"prompts": "ensemble"}, {"prompts": "attributes", "mixture": False}])
def test_without_the_mixture_the_control_is_zero_shot(tiny, options):
    data = Features(save_features())
    run = evaluate(Rehearsal(backbone=tiny, **options), data)
    plain = evaluate(ZeroShot(backbone=tiny, prompts=options["prompts"]), data)
    assert run.predictions["zero_shot_confidence"] == pytest.approx(plain.predictions["confidence"], rel=1e-5)


def test_it_learns_from_the_pooled_confident_views():
    text, features, _ = clip_like(samples=50, views=20, dtype=torch.float64)
    method = started(Rehearsal(views=20, prompts="photo"), text)
    entropies = torch.special.entr(method.zero_shot(features).softmax(-1)).sum(-1)
    pooled = features.take_along_dim(entropies.argsort()[:, :2, None], dim=1).mean(1, keepdim=True)
    expected = step_through(started(Rehearsal(prompts="photo"), text), pooled)
    torch.testing.assert_close(step_through(method, features), expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_order_of_the_classes_changes_nothing(seed):
    text, features, _ = clip_like(samples=70, seed=seed, dtype=torch.float64)
    shuffle = torch.randperm(len(text))
    expected = step_through(started(Rehearsal(), text), features)[:, shuffle]
    torch.testing.assert_close(step_through(started(Rehearsal(), text[shuffle]), features), expected)


@pytest.mark.parametrize("stop", [5, 16, 48, 70])
def test_a_saved_state_goes_on_exactly(stop, tmp_path):
    text, features, _ = clip_like(samples=110)
    first, second = started(Rehearsal(capacity=48), text), started(Rehearsal(capacity=48), text)
    before = step_through(first, features[:stop])
    write_tensors(tmp_path / "state", 1, {"state": state_of(first)})
    restore(second, read_tensors(tmp_path / "state", 1)["state"])
    whole = step_through(started(Rehearsal(capacity=48), text), features)
    assert torch.equal(torch.cat([before, step_through(second, features[stop:])]), whole)


def test_the_state_stops_growing():
    text, features, _ = clip_like(samples=200)
    method, sizes = started(Rehearsal(capacity=50), text), []
    for _ in range(3):
        step_through(method, features)
        held = [method.state.features, method.state.logits, *method.state.memory]
        sizes.append(sum(tensor.untyped_storage().nbytes() for tensor in held))
    assert sizes[0] == sizes[1] == sizes[2]


@pytest.mark.parametrize("scale", [1, 100, 10_000])
@pytest.mark.parametrize("distinct", [1, 2, 60])
def test_repeated_samples_and_extreme_temperatures_give_probabilities(distinct, scale):
    text, features, _ = clip_like(classes=2, samples=distinct)
    method = started(Rehearsal(prompts="photo"), text)
    method.scale = scale
    logits = step_through(method, features.repeat(60 // distinct, 1, 1))
    assert logits.isfinite().all()
    torch.testing.assert_close(logits[16:].exp().sum(1), torch.ones(44))


def test_a_sample_unlike_the_past_gets_its_zero_shot_prediction():
    text, features, labels = clustered()
    method = started(Rehearsal(recency=False), text)
    step_through(method, features[labels > 0])
    stranger = normalize(features.mean(0) + torch.eye(65)[-1], dim=1)
    outputs = method.test_step(stranger)
    torch.testing.assert_close(outputs["logits"].softmax(0), outputs["control"][0].softmax(0))


def test_an_absent_lookalike_is_not_lifted_when_most_classes_are_absent():
    shares = torch.tensor([0.24, 0.24, 0.24, 0.24, 0.04, *[1e-9] * 15])
    assert balancing_bias(shares.expand(500, -1), plausible_classes(shares), lift_only=True).max() < 1e-3
    assert balancing_bias(shares[:5].expand(500, -1), plausible_classes(shares[:5]), lift_only=True)[4] > 0.5


@pytest.mark.parametrize("lift_only", [False, True])
@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.9, 0.1, 1e-9], [1, 1e-9]])
def test_two_classes_are_never_balanced(shares, lift_only):
    shares = torch.tensor(shares)
    assert not balancing_bias(shares.expand(500, -1), plausible_classes(shares), lift_only).any()


def test_an_absent_class_is_less_distinct_than_any_that_is_present():
    text, features, labels = clustered(bias=0)
    features = features[labels > 0, 0]
    nearest, mutual, _ = memory.mutual_neighbours(normalize(features - features.mean(0), dim=1))
    probabilities = (100 * features @ text[:, 0].T).softmax(1)
    probabilities[:, 0] = torch.rand(len(features)) / 10
    _, _, distinctness = agreements(probabilities, nearest, mutual)
    assert distinctness[0] < 0.1 < 0.8 < distinctness[1:].min()


def test_it_corrects_biased_text():
    assert np.mean([gain(*clustered(seed=seed)) for seed in range(3)]) > 10


@pytest.mark.parametrize("kind", ["few classes", "class by class", "no clusters"])
def test_it_does_no_harm(kind):
    gains = []
    for seed in range(4):
        text, features, labels = clustered(classes=10, samples=600, seed=seed)
        if kind == "no clusters":  # the class is a faint part of each image, and the text favours a few
            features = normalize(features + 0.4 * clustered(30, 600, seed + 9)[1].sub(features.mean(0)), dim=-1)
            features = normalize(features + 0.15 * torch.randn(600, 1, 65) * (torch.arange(65) < 64), dim=-1)
        rows = {"few classes": labels < 2, "class by class": labels.argsort(stable=True)}.get(kind, slice(None))
        gains.append(gain(text, features[rows], labels[rows]))
    assert np.mean(gains) > -0.5


def test_a_capacity_out_of_range_is_refused(refusal):
    assert "capacity must be from 16 to 65536" in refusal("test", "--model=Rehearsal", "--model.capacity=8")


def test_flowers102(real_data):
    results = evaluate(Rehearsal(), Features(str(real_data / "features/flowers102.npz"))).results
    assert results["zero_shot_accuracy"] == pytest.approx(80.2, abs=0.1)
    assert results["accuracy"] > 86
