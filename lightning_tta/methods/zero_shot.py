"""CLIP as it is (Radford et al., 2021)."""

from torch import Tensor

from lightning_tta.methods.base import Method
from lightning_tta.methods.functional import pool, require_poolable


class ZeroShot(Method):
    """No adaptation. With several views, it pools the most confident tenth."""

    episodic = True

    def check(self) -> None:
        require_poolable(self.settings.views)

    def adapt(self, features: Tensor, logits: Tensor) -> Tensor:
        return pool(features, logits)[1]
