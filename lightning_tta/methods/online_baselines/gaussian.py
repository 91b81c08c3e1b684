"""Gaussian classes that share one covariance."""

import math
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.linalg import vecdot

from lightning_tta.linear import linear

NO_SPREAD = 1e-12  # the residuals of copies of one image leave only rounding


def solve(covariance: Tensor, means: Tensor) -> Tensor:
    """Each Σ⁻¹μ, for a positive definite Σ: D × D, C × D → C × D"""
    factor = torch.linalg.cholesky_ex(covariance).L  # which, unlike `cholesky`, does not wait for the device
    if 2 * len(means) > len(covariance):  # a product is several times faster than that many substitutions
        return linear(means, torch.cholesky_inverse(factor))
    return torch.cholesky_solve(means.T, factor).T


def pseudo_solve(covariance: Tensor, means: Tensor) -> Tensor:
    return linear(means, torch.linalg.pinv(covariance, hermitian=True))


def ridge_solve(covariance: Tensor, count: int, means: Tensor) -> Tensor:
    """With Kubokawa and Srivastava's (2008) estimate of the precision, D·((n − 1)·S + tr(S)·I)⁻¹."""
    trace = covariance.trace()
    ridged = (count - 1) * covariance
    ridged.diagonal().add_(trace)
    return (len(covariance) * solve(ridged, means)).where(trace > NO_SPREAD, 0)


def discriminant(weights: Tensor, means: Tensor) -> list[Tensor]:
    """From weights Σ⁻¹μ, the weights and biases whose `linear` gives each class's fᵀΣ⁻¹μ − ½·μᵀΣ⁻¹μ."""
    return [weights, -0.5 * vecdot(weights, means)]


def start_moments(state: SimpleNamespace, prototypes: Tensor) -> None:
    """Means, and the sums over all stored residuals. The sums are in float64, since they are taken from as well."""
    width = prototypes.shape[1]
    state.means = prototypes.clone()
    state.total = prototypes.new_zeros(width, dtype=torch.float64)
    state.scatter = prototypes.new_zeros(width, width, dtype=torch.float64)


def residuals(state: SimpleNamespace, label: Tensor) -> Tensor:
    """One class's stored features less its mean, zero in empty slots: capacity × D"""
    filled = state.entropies[label] < math.inf
    return ((state.features[label] - state.means[label]) * filled[..., None])[0].double()


def replace_residuals(state: SimpleNamespace, before: Tensor, after: Tensor) -> Tensor:
    """Change one class's part in the sums, and return the covariance of all the residuals."""
    state.total += after.sum(dim=0) - before.sum(dim=0)
    state.scatter.addmm_(torch.cat([after, -before]).T, torch.cat([after, before]))
    count = (state.entropies < math.inf).sum()
    centred = torch.addr(state.scatter, state.total / count, state.total, alpha=-1)
    return centred.to(state.means).div_((count - 1).clamp(min=1))
