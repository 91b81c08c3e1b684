"""Running a method on a benchmark: the stream, the records, the metrics and the run's folder."""

from lightning_tta.evaluation.callback import Evaluation

__all__ = ["Evaluation"]
