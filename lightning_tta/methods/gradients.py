"""The gradients of entropy minimisation, by hand: autograd would take longer than the arithmetic."""

import torch
from torch import Tensor

from lightning_tta.linear import linear


def entropy_slopes(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The derivative of each view's entropy with respect to its logits, and that entropy: V × C → V × C, V"""
    return _cross_entropy_slopes(logits.softmax(dim=1), logits.log_softmax(dim=1))


def marginal_entropy_slopes(logits: Tensor) -> Tensor:
    """The derivative of the entropy of the views' mean probabilities: V × C → V × C"""
    log_marginal = logits.log_softmax(dim=1).logsumexp(dim=0).log_softmax(dim=0)
    return _cross_entropy_slopes(logits.softmax(dim=1), log_marginal)[0].div_(len(logits))


def _cross_entropy_slopes(probabilities: Tensor, logs: Tensor) -> tuple[Tensor, Tensor]:
    """Of −Σ p·logs with `logs` held fixed. An entropy's other term sums to zero over the classes."""
    terms = probabilities * logs
    totals = terms.sum(dim=1, keepdim=True)
    return probabilities.mul_(totals).sub_(terms), -totals[:, 0]


def cosine_gradient(
    slopes: Tensor, logits: Tensor, vectors: Tensor, norms: Tensor, others: Tensor, scale: float
) -> Tensor:
    """From the slopes of z = s·⟨u, y⟩/‖u‖ (n × m) to the gradient of u (n × D), given z, u, ‖u‖ (n × 1), y and s."""
    radial = torch.linalg.vecdot(slopes, logits)[:, None] / norms.square()
    return linear(slopes * (scale / norms), others.T).addcmul_(radial, vectors, value=-1)
