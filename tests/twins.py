"""The papers' equations written literally: the oracles of the fast paths."""

import math
from collections import Counter

import torch
from torch.nn.functional import normalize, silu


def unit(x):
    return normalize(x, dim=-1)


def entropy_of(probabilities):
    return -(probabilities * probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()).sum(-1)


def select_attributes(candidates, count, balance):
    """A²Memory, Eqs. 5 to 7."""
    classes = len(candidates)
    remaining, selected = list(range(candidates.shape[1])), []

    def similarity(k, others):
        return sum(float(candidates[c, k] @ candidates[c, i]) for c in range(classes) for i in others)

    def representativeness(k):
        return similarity(k, [i for i in remaining if i != k]) / (classes * len(remaining))

    def gain(k):
        diversity = 1 - similarity(k, selected) / (classes * len(selected))
        return balance * representativeness(k) + (1 - balance) * diversity

    while len(selected) < count:
        selected.append(max(remaining, key=gain if selected else representativeness))
        remaining.remove(selected[-1])
    return selected


class DenseA2Memory:
    """Eqs. 9 to 15, with a D × D matrix for each class, updated in place."""

    def __init__(self, attributes, lr=0.01, scale=100.0, surrogates=True, memory=True, retention=None):
        classes, _, width = attributes.shape
        self.text, self.lr, self.scale = attributes, lr, scale
        self.use_surrogates, self.use_memory, self.retention = surrogates, memory, retention
        self.matrices = attributes.new_zeros(classes, width, width)
        self.alpha, self.t = 0.0, 0

    def confidence(self, scores):
        return 1 - entropy_of((self.scale * scores).softmax(0)) / math.log(len(scores))

    def step(self, f):
        """The final logits and p^mem."""
        self.t += 1
        text = self.text
        surrogates = unit(f + unit(f * torch.sigmoid(f * text))) if self.use_surrogates else f.expand_as(text)
        p_clip = text.mean(1) @ f
        p_mem = self.matrices @ unit(silu(f)) @ f if self.use_memory else (surrogates * text).sum(-1).mean(1)
        final = self.confidence(p_clip) * p_clip + self.confidence(p_mem) * p_mem

        keys = unit(silu(surrogates))
        residuals = self.matrices @ keys.mT - text.mT
        alpha = self.retention(self.t) if self.retention else float(self.alpha)
        self.matrices.mul_(alpha).baddbmm_(residuals, keys, alpha=-self.lr * 2 / text.shape[1])
        self.alpha = (self.t - 1) / self.t * self.alpha + self.confidence(final) / self.t
        return self.scale * final, p_mem


def align(side, views, prototypes, mode="filtered", lr=1e-3, steps=1, weight_decay=0.01, scale=100.0):
    """IMA (side "image") or TMA ("text") on one sample, with autograd and torch's AdamW."""
    matrix = torch.eye(views.shape[1], dtype=views.dtype, device=views.device, requires_grad=True)
    optimiser = torch.optim.AdamW([matrix], lr=lr, weight_decay=weight_decay)

    def logits(v):
        return scale * (unit(v @ matrix.T) @ prototypes.T if side == "image" else v @ unit(prototypes @ matrix.T).T)

    for step in range(steps):
        with torch.enable_grad():
            probabilities = logits(views).softmax(-1)
            entropies = entropy_of(probabilities)
            if step == 0:
                confident = entropies.argsort()[: int(len(views) * 0.1)]
                weights = 1 / torch.exp(entropies.detach() - 0.4)
            loss = entropy_of(probabilities[confident].mean(0)) if mode == "filtered" else (weights * entropies).mean()
            optimiser.zero_grad()
            loss.backward()
        optimiser.step()
    return logits(views[:1])[0].detach()


@torch.enable_grad()
def tps(views, prototypes, lr, steps, weight_decay, fraction):
    shifts = torch.zeros_like(prototypes, requires_grad=True)
    optimiser = torch.optim.AdamW([shifts], lr=lr, weight_decay=weight_decay)
    for _ in range(steps):
        probabilities = (100 * views @ unit(prototypes + shifts).T).softmax(1)
        confident = entropy_of(probabilities).argsort()[: int(len(views) * fraction)]
        optimiser.zero_grad()
        entropy_of(probabilities[confident].mean(0)).backward()
        optimiser.step()
    return 100 * unit(prototypes + shifts).detach() @ views[0]


def zero(logits, voters):
    """The votes, and what settled the prediction."""
    ranked = logits[entropy_of(logits.softmax(1)).argsort()]
    votes = Counter(ranked[:voters].argmax(1).tolist())
    tied = [name for name, count in votes.items() if count == max(votes.values())]
    predicted = [name for name in ranked[voters:].argmax(1).tolist() if name in tied]
    if len(tied) > 1:
        votes[predicted[0] if predicted else max(tied, key=lambda name: ranked[voters, name])] += 1
    way = "majority" if len(tied) == 1 else "prediction" if predicted else "preference"
    return logits.new_tensor([votes[name] for name in range(logits.shape[1])]), way


def mta(views, prototypes, affinity_weight=4.0, entropy_weight=0.2):
    distances = (views[:, None] - views).square().sum(-1)
    variances = distances.sort().values[:, 1 : 1 + int(0.3 * (len(views) - 1))].mean(1) / 2
    probabilities = (100 * views @ prototypes.T).softmax(1)
    mode, inliers = views[0], views.new_ones(len(views)) / len(views)

    def kernel():
        return torch.exp(-(views - mode).square().sum(1) / (2 * variances))

    for _ in range(5):
        for _ in range(5):
            agreement = probabilities @ probabilities.T @ inliers
            inliers = ((kernel() + affinity_weight * agreement) / entropy_weight).softmax(0)
        for _ in range(5):
            mode = unit((inliers * kernel()) @ views)
    return 100 * prototypes @ mode
