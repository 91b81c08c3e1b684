"""A faster float32 `linear` on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

MIN_PRODUCTS = 2**18  # with fewer, calling oneDNN costs more than it saves
REORDER_ROWS = 1024  # from here on, it pays to have a convolution reorder the weights first
MIN_CONVOLUTION_ROWS = 64
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` in oneDNN, which unlike torch's default, MKL, uses AVX-512 on AMD too."""
    rows, (outputs, inputs) = x.shape[:-1].numel(), weight.shape
    suits = HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not suits or rows * outputs * inputs < MIN_PRODUCTS:
        return functional.linear(x, weight, bias)
    bias = None if bias is None else bias.contiguous()  # oneDNN ignores its strides
    tracked = torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in (x, weight, bias))
    if rows < REORDER_ROWS and not tracked:  # this operator has no gradient
        weight = weight if weight.T.is_contiguous() else weight.contiguous()
        result = torch.ops.mkldnn._linear_pointwise(x.reshape(rows, inputs), weight, bias, "none", [], "")
        return result.view(*x.shape[:-1], outputs)
    if rows < MIN_CONVOLUTION_ROWS:
        return functional.linear(x, weight, bias)
    image = x.reshape(1, rows, 1, inputs).permute(0, 3, 1, 2)  # channels last, without a copy
    kernel = weight.reshape(outputs, 1, 1, inputs).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], outputs)


def outer_products(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`, the gradient of a linear layer's weight: n × A and n × B → A × B."""
    return linear(left.T, right.T)


class FastLinear(TorchFunctionMode):
    """Within this context, every linear layer of any model uses `linear`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return (linear if func is functional.linear and not kwargs else func)(*args, **(kwargs or {}))
