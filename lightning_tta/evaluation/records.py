"""What is kept of each sample, and the metrics that follow from it."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_calibration_error, multiclass_stat_scores

from lightning_tta.errors import require
from lightning_tta.methods.functional import confident_views, entropy

CALIBRATION_BINS = 20  # as C-TPT reports it
ALL = slice(None)
Columns = dict[str, np.ndarray]


def summarise(logits: Tensor, control: Tensor) -> dict[str, Tensor]:
    """From final logits (n × C) and the views' zero-shot logits (n × V × C) to a few numbers for each sample."""
    columns = {"top5": logits.topk(min(5, logits.shape[1])).indices}
    for prefix, scores in {"": logits, "zero_shot_": control[:, 0]}.items():
        columns[f"{prefix}prediction"] = scores.argmax(dim=1)
        columns[f"{prefix}confidence"] = scores.softmax(dim=1).amax(dim=1)
    columns["zero_shot_entropy"] = entropy(control[:, 0])
    if control.shape[1] > 1:
        confident = control.take_along_dim(confident_views(control)[..., None], dim=1)
        columns["pooled_prediction"] = confident.mean(dim=1).argmax(dim=1)
    return columns


class Records:
    """Columns with a row for each sample of the stream. The first `done` rows are filled."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels
        self.columns: Columns = {}
        self.done = 0
        self._correct = {"prediction": 0, "zero_shot_prediction": 0}

    def extend(self, shards: list[Columns]) -> None:
        """Add the next samples. Shard r of n holds every nth of them, starting from the rth."""
        end = self.done + sum(len(shard["prediction"]) for shard in shards if shard)
        for rank, shard in enumerate(shards):
            for name, values in shard.items():
                if name not in self.columns:
                    self.columns[name] = np.empty((len(self.labels), *values.shape[1:]), values.dtype)
                self.columns[name][self.done + rank : end : len(shards)] = values
        finite = np.isfinite(self.columns["confidence"][self.done : end])
        require(
            finite.all(),
            f"The method's logits are NaN or infinite at sample {self.done + finite.argmin() + 1} of the stream. "
            "Check its settings, such as the learning rate.",
        )
        for name in self._correct:
            self._correct[name] += int((self.columns[name][self.done : end] == self.labels[self.done : end]).sum())
        self.done = end

    def filled(self) -> Columns:
        return {name: values[: self.done] for name, values in self.columns.items()}

    def running_accuracy(self) -> tuple[float, float]:
        """Of the method and of its control, in percent."""
        method, control = (100 * correct / max(self.done, 1) for correct in self._correct.values())
        return method, control

    def metrics(self, classes: int, rows: np.ndarray | slice = ALL) -> dict[str, float]:
        """All in percent."""
        labels = torch.as_tensor(self.labels[rows])
        columns = {name: torch.from_numpy(values[rows]) for name, values in self.columns.items()}
        predictions = columns["prediction"]

        def hits(guesses: Tensor) -> tuple[Tensor, Tensor]:
            """For each class that occurs, how many are right and of how many. Counts keep the ratios exact."""
            scores = multiclass_stat_scores(guesses, labels, classes, average=None).double()
            return scores[:, 0][scores[:, 4] > 0], scores[:, 4][scores[:, 4] > 0]

        def accuracy(guesses: Tensor) -> Tensor:
            return hits(guesses)[0].sum() / len(labels)

        def calibration_error(prefix: str) -> Tensor:
            correct = columns[f"{prefix}prediction"] == labels
            # Its bins are open above, which would leave a confidence of exactly 1 in a bin of its own.
            confidence = columns[f"{prefix}confidence"].double().clamp(max=1 - 1e-12)
            return binary_calibration_error(confidence, correct.long(), CALIBRATION_BINS)

        metrics = {
            "accuracy": accuracy(predictions),
            "top5_accuracy": accuracy(labels.where((columns["top5"] == labels[:, None]).any(dim=1), predictions)),
            "mean_class_accuracy": torch.div(*hits(predictions)).mean(),
            "calibration_error": calibration_error(""),
            "zero_shot_accuracy": accuracy(columns["zero_shot_prediction"]),
            "zero_shot_calibration_error": calibration_error("zero_shot_"),
        }
        if "pooled_prediction" in columns:
            metrics["pooled_accuracy"] = accuracy(columns["pooled_prediction"])
        return {name: round(100 * float(value), 10) for name, value in metrics.items()}
