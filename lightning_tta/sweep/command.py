"""The `test` command, made ready for one trial after another."""

from copy import copy
from pathlib import Path

from jsonargparse import Namespace

from lightning_tta.cli.test import TestCommand
from lightning_tta.data import Benchmark
from lightning_tta.errors import InputError
from lightning_tta.evaluation.run import Run, global_seed


class InvalidSettings(InputError):
    """The options are well formed and the data is there, but the values cannot work."""


class TrialCommand(TestCommand):
    """Builds its parser once, and lists a benchmark or reads a features file once for successive trials on it."""

    def __init__(self) -> None:
        super().__init__(["--model=ZeroShot"])
        self._data: Namespace | None = None
        self._benchmark: Benchmark

    def parse(self, options: list[str]) -> Namespace:
        return self.parser.parse_command_line(options)  # type: ignore[attr-defined]

    def prepare(self, config: Namespace) -> Run:
        """Make a trial's quick checks. `evaluate` then runs it."""
        self.config = config
        try:
            self._set_seed()
            self.instantiate_classes()
        except InputError as error:
            raise InvalidSettings(str(error)) from error
        if config.data != self._data:
            self.datamodule.listing  # noqa: B018
            self._data, self._benchmark = config.data.clone(), self.datamodule
        self.datamodule = copy(self._benchmark)  # which takes the trial's stream with it when it goes
        try:
            return Run(self.model, self.datamodule, self.trainer.strategy.root_device, global_seed(), self.state())
        except InputError as error:
            raise InvalidSettings(str(error)) from error

    def state(self) -> Path | None:
        return Path(self.config.state).expanduser() if self.config.state else None
