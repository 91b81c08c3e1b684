"""One trial, started by `wandb agent`."""

import os
from pathlib import Path

import yaml
from lightning.pytorch.utilities import rank_zero_only

from lightning_tta.evaluation.tracking import wandb_logger, wandb_loggers, wandb_run
from lightning_tta.files import read_text
from lightning_tta.sweep.command import InvalidSettings, TrialCommand
from lightning_tta.sweep.options import CHOOSERS, Point, describe, extra_options, trial_options


def run_trial(args: list[str]) -> None:
    """An invalid point ends with status 0, since the agent quits after three failures."""
    point = _swept_values(args)
    fixed = [arg for arg in args if arg not in [f"--{name}={value}" for name, value in point.items()]]
    fixed += extra_options()
    command = TrialCommand()
    try:
        command.prepare(command.parse(trial_options(fixed, point)))
    except InvalidSettings as error:
        # If the command fails without the point's values too, then the mistake is in the command.
        command.prepare(command.parse(trial_options(fixed, {k: v for k, v in point.items() if k in CHOOSERS})))
        _report_skipped(point, str(error))
        return
    if not command.config.wandb and not wandb_loggers(command.trainer.loggers):
        command.trainer.loggers = [*command.trainer.loggers, wandb_logger(None)]
    command.evaluate_and_print()


def _swept_values(args: list[str]) -> Point:
    """From the agent's file, which unlike the command line tells null from text."""
    file = os.environ.get("WANDB_SWEEP_PARAM_PATH")
    entries = yaml.safe_load(read_text(Path(file))) if file else {}
    values = {name: entry["value"] for name, entry in entries.items() if isinstance(entry, dict)}
    return {name: value for name, value in values.items() if f"--{name}={value}" in args}


@rank_zero_only
def _report_skipped(point: Point, reason: str) -> None:
    with wandb_run([wandb_logger(None)]) as run:
        run.tags += ("skipped",)
        run.summary["skipped"] = reason
    print(f"Skipped {describe(point)}: {reason}")
