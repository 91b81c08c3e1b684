"""The values of a sweep's parameters, as W&B defines them."""

import math
import re
from collections.abc import Sequence
from random import Random
from typing import Any

from lightning_tta.errors import require, suggestion

SCALED = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal")
KINDS = (
    *("constant", "categorical", "int_uniform", "inv_log_uniform", "inv_log_uniform_values"),
    *SCALED,
    *(f"q_{kind}" for kind in SCALED),
)
NUMBERS = ("min", "max", "q", "mu", "sigma")
KEYS = ("distribution", "value", "values", "probabilities", *NUMBERS)


class Parameter:
    def __init__(self, spec: Any) -> None:
        require(isinstance(spec, dict) and spec, "give it `values: [...]`, `value`, or `min` and `max`.")
        for key in spec:
            require(key in KEYS, f"unknown key {key!r}.{suggestion(str(key), KEYS)} Use {', '.join(KEYS)}.")
        spec = {key: _with_numbers(value) for key, value in spec.items()}
        for key in set(NUMBERS) & set(spec):
            require(is_number(spec[key]) and math.isfinite(spec[key]), f"{key} must be a number, not {spec[key]!r}.")
        self.low: Any = spec.get("min")
        self.high: Any = spec.get("max")
        self.step, self.mu, self.sigma = spec.get("q", 1), spec.get("mu", 0), spec.get("sigma", 1)
        self.values: Any = [spec["value"]] if "value" in spec else spec.get("values")
        self.weights = spec.get("probabilities")
        whole = isinstance(self.low, int) and isinstance(self.high, int)
        implied = "categorical" if self.values is not None else "int_uniform" if whole else "uniform"
        kind = self.kind = str(spec.get("distribution", implied))
        require(kind in KINDS, f"unknown distribution {kind!r}.{suggestion(kind, KINDS)} Use {', '.join(KINDS)}.")
        self.listed = kind in ("constant", "categorical")
        if self.listed:
            require(isinstance(self.values, list) and self.values, "values must be a list, such as [1, 2].")
            require(self.weights is None or _are_weights(self.weights, self.values), "give one probability a value.")
        elif "uniform" in kind:
            require(None not in (self.low, self.high) and self.low <= self.high, "give min, and a max no lower.")
            require(whole or kind != "int_uniform", "min and max must be whole numbers.")
            require(self.low > 0 or not kind.endswith("_values"), "min must be above 0 on a log scale.")
        require(self.step > 0 and self.sigma > 0, "q and sigma must be above 0.")

    def grid(self, limit: int) -> Sequence[Any]:
        if self.listed:
            return self.values
        require(self.kind in ("int_uniform", "q_uniform"), "a grid cannot list a continuous range. Give it `values`.")
        step = self.step if self.kind == "q_uniform" else 1
        count = math.floor((self.high - self.low) / step + 1e-9) + 1
        require(count <= limit, f"it has {count:,} values, and a sweep at most {limit:,} points. Give fewer.")
        return [_tidy(self.low + number * step) for number in range(count)]

    def draw(self, generator: Random) -> Any:
        if self.listed:
            return generator.choices(self.values, self.weights)[0]
        if self.kind == "int_uniform":
            return generator.randint(self.low, self.high)
        if self.kind.endswith("_values"):  # where x and 1/x are alike log-uniform
            value = math.exp(generator.uniform(math.log(self.low), math.log(self.high)))
        else:
            normal = self.kind.endswith("normal")
            value = generator.gauss(self.mu, self.sigma) if normal else generator.uniform(self.low, self.high)
            if "log" in self.kind:
                require(abs(value) < 700, f"{self.kind} takes exponents. For bounds, use log_uniform_values.")
                value = math.exp(-value if self.kind.startswith("inv") else value)
        return _tidy(round(value / self.step) * self.step) if self.kind.startswith("q_") else value


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _are_weights(weights: Any, values: list[Any]) -> bool:
    fit = isinstance(weights, list) and len(weights) == len(values)
    return fit and all(is_number(weight) and 0 <= weight <= 1 for weight in weights) and any(weights)


def _tidy(value: float) -> float:
    """Without the rounding error of a multiple of q. A whole number then suits an option of either type."""
    value = float(f"{value:.12g}")
    return int(value) if value.is_integer() else value


def _with_numbers(value: Any) -> Any:
    """YAML reads 1e-3 as text."""
    if isinstance(value, list):
        return [_with_numbers(item) for item in value]
    return float(value) if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d*[eE][-+]?\d+", value) else value
