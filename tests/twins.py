"""The papers' equations written literally: the oracles of the fast paths."""

import math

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
