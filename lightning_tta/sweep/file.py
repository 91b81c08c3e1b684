"""Reading a W&B sweep file."""

import math
import os
import re
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from random import Random
from typing import Any

import yaml

from lightning_tta.cli.test import SUMMARY
from lightning_tta.compare.plan import naming
from lightning_tta.errors import InputError, require, suggestion
from lightning_tta.files import read_text
from lightning_tta.sweep.distributions import Parameter
from lightning_tta.sweep.options import Point, describe

MAX_POINTS = 10_000
METRICS = (*SUMMARY, "zero_shot_calibration_error")
GOALS = ("maximize", "minimize")


@dataclass(frozen=True)
class Sweep:
    name: str
    method: str  # grid or random
    options: list[str]  # of the `test` command, the same for all points
    points: list[Point]
    metric: str
    goal: str


def read_sweep(path: Path, count: int | None = None, seed: int = 0) -> Sweep:
    """At most `count` points, or the file's `run_cap`. Those of a random sweep follow from the seed."""
    require(path.is_file(), f"{path} is not a file. Give a W&B sweep file, such as one in sweeps/.")
    text = read_text(path)
    with naming(str(path)):
        try:
            content = yaml.safe_load(text)
        except yaml.YAMLError as error:
            raise InputError(f"it is not valid YAML ({error}). Mend it.") from error
        require(isinstance(content, dict) and "parameters" in content, "it has no `parameters`. Give a sweep file.")
        count = content.get("run_cap") if count is None else count
        require(count is None or (isinstance(count, int) and count >= 1), "--count and run_cap must be 1 or more.")
        points = _points(content.get("method"), _flattened(content["parameters"]), count, seed)
        distinct = list({describe(point): point for point in points}.values())
        options = _fixed_options(content.get("command"))
        return Sweep(path.stem, content["method"], options, distinct, *_metric(content.get("metric")))


def _flattened(parameters: Any, prefix: str = "") -> dict[str, Any]:
    require(isinstance(parameters, dict) and parameters, "`parameters` must map options, such as model.lr, to values.")
    flat: dict[str, Any] = {}
    for name, spec in parameters.items():
        nested = isinstance(spec, dict) and "parameters" in spec
        flat |= _flattened(spec["parameters"], f"{prefix}{name}.") if nested else {f"{prefix}{name}": spec}
    return flat


def _points(method: Any, specs: dict[str, Any], count: int | None, seed: int) -> list[Point]:
    require(method in ("grid", "random"), f"method must be grid or random, not {method}. Bayes needs `wandb agent`.")
    require(count or method == "grid", "a random sweep never ends. Give --count=N, or run_cap in the file.")
    too_many = f"a sweep has at most {MAX_POINTS:,} points. Give fewer values, or a lower --count."
    require(method == "grid" or (count or 0) <= MAX_POINTS, too_many)
    columns = []
    for name, spec in specs.items():
        with naming(name):
            # A generator for each, so that a higher count or another parameter leaves the earlier draws as they were.
            parameter, generator = Parameter(spec), Random(f"{seed}/{name}")
            draws = (parameter.draw(generator) for _ in range(count or 0))
            columns.append(parameter.grid(MAX_POINTS) if method == "grid" else list(draws))
    require(min(math.prod(map(len, columns)), count or math.inf) <= MAX_POINTS, too_many)
    rows = product(*columns) if method == "grid" else zip(*columns, strict=True)
    return [dict(zip(specs, row, strict=True)) for row in islice(rows, count)]


def _fixed_options(command: Any) -> list[str]:
    """What follows `test` in the agent's command. The command itself is never run."""
    if command is None:
        return []
    require(isinstance(command, list) and "test" in command, "`command` must be a list that has the item `test`.")

    def variable(match: re.Match[str]) -> str:
        require(match[1] in os.environ, f"its command needs the environment variable {match[1]}. Set it.")
        return os.environ[match[1]]

    items = [re.sub(r"\$\{envvar:(\w+)\}", variable, str(item)) for item in command[command.index("test") + 1 :]]
    return [item for item in items if not re.fullmatch(r"\$\{args\w*\}", item)]


def _metric(metric: Any) -> tuple[str, str]:
    if metric is None:
        return "accuracy", "maximize"
    # W&B's default is to minimise, which would crown the least accurate point.
    require(isinstance(metric, dict) and metric.get("goal") in GOALS, "give `metric` a goal: maximize or minimize.")
    name = str(metric.get("name"))
    require(name in METRICS, f"unknown metric {name!r}.{suggestion(name, METRICS)} Use {', '.join(METRICS)}.")
    return name, metric["goal"]
