"""The callback that feeds a method, and alone sees the labels."""

import signal
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm.auto import tqdm

from lightning_tta.data import Benchmark
from lightning_tta.errors import InputError, log, require
from lightning_tta.evaluation.embeddings import EMBEDDINGS, save_embeddings
from lightning_tta.evaluation.exports import EXPORT_FILES, Export, export
from lightning_tta.evaluation.folder import RunFolder
from lightning_tta.evaluation.ranks import Ranks
from lightning_tta.evaluation.records import Columns, summarise
from lightning_tta.evaluation.run import Run, global_seed
from lightning_tta.evaluation.state import require_state
from lightning_tta.evaluation.stream import Stream
from lightning_tta.evaluation.tracking import Tracker
from lightning_tta.methods import Method
from lightning_tta.process import exit_on_sigterm, redraw_interval

RECORD_SECONDS, MAX_PENDING_STEPS = 0.25, 128  # recording each step would cost more than most steps
CHECKPOINT_SECONDS = 10.0
CHECKPOINT_SHARE = 0.05  # of a run's time, at most


class Evaluation(Callback):
    """Every method installs one. Pass your own to the Trainer to have a run folder, or to read `results` afterwards.

    Args:
        output: The run's folder. An unfinished run that it holds is resumed.
        save: What else to write there: probabilities, features, state.
        state: A saved state for an online method to start from.
    """

    def __init__(
        self, output: str | Path | None = None, save: Sequence[Export] = (), state: str | Path | None = None
    ) -> None:
        require(set(save) <= set(EXPORT_FILES), f"save takes a list from {list(EXPORT_FILES)}, not {save}.")
        require(output or not save, "Give an output folder to save in.")
        self.save, self.state = list(save), None if state is None else Path(state).expanduser()
        self.output = None if output is None else Path(output).expanduser()
        self.results: dict[str, Any] = {}  # as in results.json
        self.predictions: dict[str, Any] = {}  # as in predictions.csv, by column
        self._folder: RunFolder | None = None
        self._bar: Any = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        benchmark = _checked_benchmark(trainer, stage)
        method = cast(Method, pl_module)
        # Tensors made in inference mode cannot take part in a gradient, even under enable_grad.
        trainer.test_loop.inference_mode = False
        # Lightning's bar cannot show a running metric under `test`, nor count the samples of all devices.
        if lightning_bar := trainer.progress_bar_callback:
            lightning_bar.disable()
        self.results, self.predictions = {}, {}
        self._ranks = ranks = Ranks(trainer.global_rank, trainer.world_size)
        seed = global_seed()

        # The first rank goes first: it alone reports bad input, and the others find its downloads and prompts.
        start = self._begin(method, benchmark, trainer, seed) if ranks.rank == 0 else None
        seed, progress = cast(tuple[int, dict[str, Any]], ranks.exchange(start)[0])
        if ranks.rank > 0:
            self.run = Run(method, benchmark, trainer.strategy.root_device, seed, self.state)
            self.run.start()
        run = self.run
        run.resume(progress)
        benchmark.loader = Stream(benchmark, run.rows[run.records.done :], method, ranks, run.clock)

    def _begin(self, method: Method, benchmark: Benchmark, trainer: Trainer, seed: int) -> tuple[int, dict[str, Any]]:
        self.run = run = Run(method, benchmark, trainer.strategy.root_device, seed, self.state)
        self._folder = (
            None
            if self.output is None
            else RunFolder(self.output, [EMBEDDINGS, *map(EXPORT_FILES.__getitem__, self.save)])
        )
        if self._folder:
            self._folder.require_unfinished()
        for note in run.notes():
            log.warning(note)
        run.start()
        if "state" in self.save:
            require_state(method)
        if not self._folder:
            return seed, {}
        identity = run.identity() | {"saving probabilities": str("probabilities" in self.save)}
        config = run.config() | {"save": self.save, "state": self.state and str(self.state)}
        return seed, self._folder.claim(identity, config)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            # Lightning's handler exits with status 0, and hangs if the signal reaches only some ranks.
            exit_on_sigterm()
        self._pending: list[dict[str, torch.Tensor]] = []
        self._steps, self._steps_per_record = 0, 1
        self._recorded_at = time.perf_counter()
        self._checkpoint_due = self._recorded_at + CHECKPOINT_SECONDS
        run = self.run
        self._tracker = Tracker(trainer, run)
        title = f"{type(run.method).__name__} on {run.benchmark.title}"
        hidden = trainer.progress_bar_callback is None or not trainer.is_global_zero
        self._bar = tqdm(
            desc=title,
            total=len(run.rows),
            initial=run.records.done,
            disable=hidden,
            mininterval=redraw_interval(),
            smoothing=0,
        )

    def on_test_batch_start(self, *_: Any, **__: Any) -> None:
        run = self.run
        if run.records.done + self._steps in run.resets:
            run.restart()
        self._step_began = time.perf_counter()

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        self.run.clock.adapted_since(self._step_began)
        if outputs is not None:
            self._pending.append(outputs)
        self._steps += 1
        if self._steps >= self._steps_per_record:
            self._record(trainer)

    def _record(self, trainer: Trainer) -> None:
        """Turn the pending steps of all ranks into records, so that the records are always a prefix of the stream."""
        run = self.run
        run.clock.finish_adapting()
        now = time.perf_counter()
        fitting = int(self._steps * RECORD_SECONDS / (now - self._recorded_at))
        mine = self._summarise_pending(), max(1, min(fitting, 2 * self._steps, MAX_PENDING_STEPS))
        shards = self._ranks.exchange(mine) if run.method.episodic else [mine]
        run.records.extend([columns for columns, _ in shards])
        self._pending, self._steps, self._steps_per_record, self._recorded_at = [], 0, shards[0][1], now

        accuracy, control = run.records.running_accuracy()
        self._bar.set_postfix_str(f"accuracy {accuracy:.2f}, zero-shot {control:.2f}", refresh=False)
        self._bar.update(run.records.done - self._bar.n)
        self._tracker.log_progress()
        if self._folder and now >= self._checkpoint_due and run.records.done < len(run.rows):
            self._folder.save_progress(run.progress())
            self._checkpoint_due = now + max(CHECKPOINT_SECONDS, (time.perf_counter() - now) / CHECKPOINT_SHARE)

    def _summarise_pending(self) -> Columns:
        if not self._pending:
            return {}
        logits, control = (torch.stack([step[name] for step in self._pending]) for name in ("logits", "control"))
        shape = tuple(logits.shape[1:])
        require(shape == control.shape[2:], f"`adapt` must return one logit for each class, not the shape {shape}.")
        logits = logits.detach().float()
        kept = {"probabilities": logits.softmax(dim=1)} if "probabilities" in self.save else {}
        return {name: values.cpu().numpy() for name, values in (summarise(logits, control) | kept).items()}

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self.run
        if self._steps:
            self._record(trainer)
        self._bar.close()
        if run.records.done != len(run.rows):  # Lightning takes a stray StopIteration for the stream's end
            raise RuntimeError(f"The run stopped after {run.records.done} of {len(run.rows)} samples.")

        metrics, encoders = run.metrics(), [run.method.encoder, *run.method.extra_encoders]
        counts = self._ranks.exchange([(encoder.encoded_images, encoder.encoded_texts) for encoder in encoders])
        images, texts = np.sum(counts, axis=(0, 1)).tolist()
        work = {"encoded_images": images, "encoded_texts": texts, "devices": self._ranks.count}
        self.results, self.predictions = {**metrics, **work, **run.by_part(), **run.description()}, run.predictions()
        if self._folder:
            for what in self.save:
                export(what, run, self._folder.path)
            save_embeddings(run, self._folder.path)
            self._folder.finish(self.results, self.predictions)
            self._folder.release()
        self._tracker.log_plots(self.results, self.predictions, self.output)
        # Every rank holds all the records, so there is nothing left to reduce.
        with warnings.catch_warnings(action="ignore"):
            pl_module.log_dict({name: float(value) for name, value in metrics.items()}, batch_size=1)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._folder:
            self._folder.release()
        if trainer.strategy.launcher and trainer.is_global_zero:
            trainer.strategy.launcher.kill(signal.SIGKILL)  # the other ranks would wait for this one


def _checked_benchmark(trainer: Trainer, stage: str) -> Benchmark:
    benchmark = trainer.datamodule  # type: ignore[attr-defined]
    if stage != "test" or not isinstance(benchmark, Benchmark):
        raise InputError("A method runs as Trainer().test(method, benchmark), with one of lightning_tta's benchmarks.")
    require(
        trainer.limit_test_batches == 1.0 and isinstance(trainer.limit_test_batches, float),
        "The trainer's batch limits and fast_dev_run would cut the run short. Use --data.limit.",
    )
    require(
        trainer.precision == "32-true",
        "Adaptation is always in float32. Drop --trainer.precision; --model.precision sets the encoders'.",
    )
    return benchmark
