"""AdamW for one short episode."""

from torch import Tensor

BETAS = (0.9, 0.999)


class AdamW:
    """`torch.optim.AdamW`'s update of one tensor, without the set-up that would cost more than an episode's step."""

    def __init__(self, lr: float, weight_decay: float = 0.01, eps: float = 1e-8) -> None:
        self.lr, self.weight_decay, self.eps = lr, weight_decay, eps
        self.steps = 0

    def step(self, parameter: Tensor, gradient: Tensor) -> Tensor:
        """The updated parameter, as a new tensor. The optimiser may keep and overwrite `gradient`."""
        self.steps += 1
        # The moments are kept with their bias already corrected, so the first ones are the gradient and its square.
        if self.steps == 1:
            self.mean = gradient
            root_mean_square = gradient.abs()
        else:
            first, second = ((1 - beta) / (1 - beta**self.steps) for beta in BETAS)
            if self.steps == 2:
                self.mean_square = self.mean.square()
            self.mean.lerp_(gradient, first)
            root_mean_square = self.mean_square.lerp_(gradient.square_(), second).sqrt()
        decayed = parameter.detach() * (1 - self.lr * self.weight_decay)
        return decayed.addcdiv_(self.mean, root_mean_square.add_(self.eps), value=-self.lr)
