"""The `test` command."""

import os
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lightning_tta.cli.parser import PROGRAM, Parser, instantiating
from lightning_tta.data import Benchmark
from lightning_tta.errors import InputError, require
from lightning_tta.evaluation import Evaluation
from lightning_tta.evaluation.exports import Export
from lightning_tta.evaluation.folder import new_folder
from lightning_tta.evaluation.tracking import wandb_logger, wandb_loggers, wandb_run
from lightning_tta.methods import Method

TRAINER_DEFAULTS = {"devices": 1, "logger": False, "enable_checkpointing": False, "enable_model_summary": False}
SUMMARY = {
    "accuracy": "Accuracy",
    "zero_shot_accuracy": "Zero-shot control",
    "pooled_accuracy": "Pooled views, unadapted",
    "top5_accuracy": "Top-5 accuracy",
    "mean_class_accuracy": "Mean per class",
    "calibration_error": "Calibration error",
    "encode_seconds": "Encoding (s)",
    "adapt_seconds": "Adapting (s)",
    "peak_memory_mb": "Peak memory (MB)",
    "peak_gpu_memory_mb": "Peak GPU memory (MB)",
}


class TestCommand(LightningCLI):
    def __init__(self, args: list[str]) -> None:
        super().__init__(
            Method,
            Benchmark,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": f"{PROGRAM} test", "description": "Evaluate a method on a benchmark."},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=args,
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--output", type=str | None, help="The run's folder; by default a new one under runs/.")
        parser.add_argument("--save", type=list[Export], default=[], help="What else to write in the run's folder.")
        parser.add_argument("--state", type=str | None, help="A saved state for an online method to start from.")
        parser.add_argument("--wandb", type=str | None, help="Log the run to this W&B project.")
        parser.set_defaults({"data": {"class_path": "lightning_tta.data.digits.Digits"}})

    def parse_arguments(self, parser: Any, args: Any) -> None:
        self.config = parser.parse_command_line(args)

    def _set_seed(self) -> None:
        try:
            super()._set_seed()
        except ValueError as error:
            raise InputError(f"--seed_everything: {error}.") from error

    def instantiate_classes(self) -> None:
        with instantiating():
            super().instantiate_classes()

    def evaluate(self) -> Evaluation:
        output = self.config.output or new_folder(type(self.model).__name__, type(self.datamodule).__name__)
        evaluation = Evaluation(output, self.config.save, self.config.state)
        self.trainer.callbacks.append(evaluation)  # type: ignore[attr-defined]
        if self.config.wandb:
            require(not wandb_loggers(self.trainer.loggers), "Give either --wandb or a WandbLogger, not both.")
            self.trainer.loggers = [*self.trainer.loggers, wandb_logger(self.config.wandb)]
        with wandb_run(self.trainer.loggers):
            self.trainer.test(self.model, datamodule=self.datamodule, verbose=False)
        return evaluation

    def evaluate_and_print(self) -> None:
        evaluation = self.evaluate()
        if self.trainer.is_global_zero:
            print(summary(evaluation.results, evaluation.output))


def main(args: list[str]) -> None:
    if os.environ.get("WANDB_SWEEP_ID"):
        from lightning_tta.sweep.agent import run_trial  # which imports this module

        run_trial(args)
    else:
        TestCommand(args).evaluate_and_print()


def summary(results: dict[str, Any], output: Path | None) -> str:
    title = f"{results['method']} with {results['backbone']} on {results['benchmark']}, {results['samples']:,} samples"
    lines = [f"  {label:26}{results[name]:9.2f}" for name, label in SUMMARY.items() if name in results]
    for number, part in enumerate(results.get("parts", [])):
        name = f"{number} {part['data'].get('corruption') or part['benchmark']}"
        lines.append(f"  Part {name:21}{part['accuracy']:9.2f}  (zero-shot {part['zero_shot_accuracy']:.2f})")
    return "\n".join([title, *lines, f"Saved in {output}"])
