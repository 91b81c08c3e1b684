"""What the trainer's loggers are told of a run, and the life of a W&B run."""

import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import wandb
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import Logger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only

from lightning_tta.errors import InputError, require
from lightning_tta.evaluation.embeddings import embedding_points
from lightning_tta.evaluation.run import Run

RUNNING_POINTS = 200  # at most, in a whole stream


class Tracker:
    """Lightning itself passes on the final metrics."""

    def __init__(self, trainer: Trainer, run: Run) -> None:
        self.loggers, self.run = trainer.loggers if trainer.is_global_zero else [], run
        self._point = 0
        for logger in self.loggers:
            logger.log_hyperparams({name: value for name, value in run.description().items() if name != "classnames"})

    def log_progress(self) -> None:
        records = self.run.records
        point = records.done * RUNNING_POINTS // len(self.run.rows)
        if point > self._point:
            self._point, (accuracy, control) = point, records.running_accuracy()
            for logger in self.loggers:
                logger.log_metrics({"running_accuracy": accuracy, "running_zero_shot": control}, records.done)

    def log_plots(self, results: dict[str, Any], predictions: dict[str, Any], folder: Path | None) -> None:
        loggers = wandb_loggers(self.loggers)
        if not loggers:
            return
        # These import matplotlib, and this package.
        from lightning_tta.report.figures import save_figures
        from lightning_tta.report.runs import FinishedRun, read_embeddings

        title, method = f"{results['benchmark']}, {results['backbone']}", results["method"]
        points = read_embeddings(folder) if folder else embedding_points(self.run)
        with TemporaryDirectory() as temporary:
            series, stem = {method: [FinishedRun(results, predictions)]}, Path(temporary, "plot")
            files = save_figures(title, series, {method: points} if points else {}, stem)
            for logger in loggers:
                images = {f"plots/{name}": wandb.Image(str(file)) for name, file in files.items()}
                logger.log_metrics(images, results["samples"])


def wandb_loggers(loggers: Sequence[Logger]) -> list[Any]:
    return [logger for logger in loggers if isinstance(logger, WandbLogger)]


def wandb_logger(project: str | None) -> WandbLogger:
    return WandbLogger(project=project, save_dir=os.environ.get("WANDB_DIR", "."))


@contextmanager
def wandb_run(loggers: Sequence[Logger]) -> Iterator[Any]:
    """Start the W&B run of these loggers, if they have one, and finish it with the block's exit status."""
    if not wandb_loggers(loggers) or rank_zero_only.rank:  # type: ignore[attr-defined]
        yield None
        return
    run, status = _started(wandb_loggers(loggers)[0]), 1
    try:
        yield run
        status = 0
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
        raise
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) and stop.code else 1
        raise
    finally:
        run.finish(exit_code=status)


def _started(logger: WandbLogger) -> Any:
    options = logger._wandb_init
    # Lightning always passes these, and W&B then warns that it ignores them.
    for name in ("anonymous", "project") if os.environ.get("WANDB_SWEEP_ID") else ("anonymous",):
        options.pop(name, None)
    try:
        mode = options.get("mode") or wandb.setup().settings.mode
        local = logger._offline or mode in ("offline", "dryrun", "disabled")
        require(
            local or wandb.run or wandb.login(prompt=False, verify=False),
            "You are not logged in to W&B. Run `wandb login`, or set WANDB_MODE=offline to log to a folder.",
        )
        return logger.experiment
    except wandb.Error as error:
        raise InputError(f"W&B cannot start a run ({error}). Put that right, or set WANDB_MODE=offline.") from error
