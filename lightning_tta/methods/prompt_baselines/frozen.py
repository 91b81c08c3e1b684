"""Cheaper gradients through frozen layers on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lightning_tta.linear import linear


class _FrozenLinear(torch.autograd.Function):
    """The convolution behind `linear` would keep its input, which only the weights' gradient needs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: Tensor) -> Tensor:
        ctx.transposed = transposed
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return linear(gradient, ctx.transposed), None, None, None


class FrozenLayers(TorchFunctionMode):
    """Within this context, linear layers keep no activations and run their backward pass through `linear` too."""

    def __init__(self) -> None:
        super().__init__()
        self.transposed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is functional.linear and not kwargs and args[0].requires_grad:
            x, weight, bias = args
            if weight not in self.transposed:
                self.transposed[weight] = weight.T.contiguous()
            return _FrozenLinear.apply(x, weight, bias, self.transposed[weight])
        if func is functional.silu and args[0].requires_grad:  # in place, autograd would only have to copy its input
            return func(args[0])
        return func(*args, **(kwargs or {}))
