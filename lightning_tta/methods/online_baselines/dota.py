"""DOTA: "Distributional Test-Time Adaptation of Vision-Language Models" (Han et al., NeurIPS 2025).

Only the mean of the classes' covariances is ever used, but each class's fades at its own rate, so no one matrix can
follow that mean exactly. Here one matrix takes every new term exactly, and fades at the rate that keeps the trace.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.linalg import vecdot

from lightning_tta.errors import require
from lightning_tta.linear import linear
from lightning_tta.methods.online_baselines import gaussian
from lightning_tta.methods.online_baselines.base import OnlineBaseline
from lightning_tta.methods.online_baselines.stores import confident

INITIAL_MEAN = 0.001  # in every element
FEW_CLASSES = 32
APPROXIMATE_NOTE = (
    "One matrix approximates the mean of DOTA's covariances. --model.exact=true keeps one for each class."
)


class DOTA(OnlineBaseline):
    """Gaussian classes, fitted to the whole stream with zero-shot probabilities as weights, add to the logits."""

    columns: ClassVar = ("epsilon", "eta", "rho")
    table: ClassVar = {
        "FGVCAircraft": (1e-4, 0.2, 0.01),
        "Caltech101": (2e-3, 0.3, 0.02),
        "StanfordCars": (1e-4, 0.3, 0.01),
        "DTD": (1e-4, 0.3, 0.02),
        "EuroSAT": (1e-4, 3.0, 0.05),
        "Flowers102": (1e-4, 0.2, 0.02),
        "Food101": (4e-5, 0.1, 0.01),
        "OxfordPets": (1e-4, 0.3, 0.02),
        "SUN397": (1e-4, 0.2, 0.01),
        "UCF101": (1e-4, 0.4, 0.02),
        "ImageNet": (1e-4, 0.2, 0.005),
        "ImageNetA": (1e-4, 0.5, 0.02),
        "ImageNetV2": (1e-4, 0.1, 0.01),
        "ImageNetR": (1e-4, 0.3, 0.0025),
        "ImageNetSketch": (1e-4, 0.8, 0.03),
    }

    def __init__(
        self,
        epsilon: float | None = None,
        eta: float | None = None,
        rho: float | None = None,
        sigma: float = 0.002,
        exact: bool | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            epsilon: The covariance's shrinkage. By default the benchmark's published value, as for the next two.
            eta: The Gaussian scores' greatest weight.
            rho: How fast their weight grows with the samples for each class.
            sigma: The variance at the start.
            exact: Keep a D × D covariance for each class, as the official code does. By default up to 32 classes.
        """
        super().__init__(**kwargs)
        self.require_range("epsilon", low=1e-6, high=1)
        self.require_range("eta", "rho")
        require(sigma > 0, f"sigma must be above 0, not {sigma}.")

    def check(self) -> None:
        super().check()
        if self.settings.exact is None:
            self.settings.exact = len(self.task.classnames) <= FEW_CLASSES
        if not self.settings.exact:
            self.notes.append(APPROXIMATE_NOTE)

    def reset(self) -> None:
        state, (classes, width) = self.state, self.prototypes.shape
        state.means = torch.full_like(self.prototypes, INITIAL_MEAN)
        state.masses = self.prototypes.new_ones(classes)
        # The samples' part in the covariances. That of the initial σI is σ/mass.
        state.covariances = self.prototypes.new_zeros(classes if self.settings.exact else 1, width, width)
        state.traces = self.prototypes.new_zeros(classes)
        state.steps = 0

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        state, settings = self.state, self.settings
        views, logits = confident(features, logits)
        shrinkage = settings.epsilon if state.steps else 0
        covariance = state.covariances.sum(dim=0).mul_((1 - shrinkage) / len(state.masses))
        covariance.diagonal().add_((1 - shrinkage) * (settings.sigma / state.masses).mean() + shrinkage)
        discriminant = gaussian.discriminant(gaussian.solve(covariance, state.means), state.means)
        weight = (settings.rho * state.masses.mean() / len(views)).clamp(max=settings.eta)
        final = logits.mean(dim=0) + weight * linear(views.mean(dim=0), *discriminant)
        self.fit(views, logits.softmax(dim=1).T)
        return final

    def fit(self, views: Tensor, probabilities: Tensor) -> None:
        """Views are V × D, and their probabilities C × V."""
        state = self.state
        masses = state.masses + probabilities.sum(dim=1)
        kept, shares = state.masses / masses, probabilities / masses[:, None]
        terms = (views - state.means[:, None]).mul_(shares.sqrt()[..., None])  # C × V × D
        fading = kept if self.settings.exact else (kept @ state.traces / state.traces.sum()).nan_to_num()
        state.traces.mul_(kept).add_(vecdot(terms, terms).sum(dim=1))
        terms = terms.reshape(len(state.covariances), -1, views.shape[1])
        state.covariances.mul_(fading.view(-1, 1, 1)).baddbmm_(terms.mT, terms)
        state.means.mul_(kept[:, None]).addmm_(shares, views)
        state.masses = masses
        state.steps += 1
