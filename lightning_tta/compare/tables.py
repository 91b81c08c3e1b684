"""Laying the summaries out as tables."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lightning_tta.compare.formats import Table, Text
from lightning_tta.compare.gain import LEVEL
from lightning_tta.compare.plan import Plan
from lightning_tta.compare.summary import MEASURES, Summary
from lightning_tta.methods.base import SPEED_OPTIONS

Show = Callable[[Summary], Text]
ABSENT = Text("–")
UNSEEN = (*SPEED_OPTIONS, "workers")  # they change no result
MAX_NOTES_ON_A_MEAN = 3
MANY_NOTES = "The notes on the results that it averages apply."
GAIN = f"Gains are in points over each method's own zero-shot control, with a paired {LEVEL:.0%} confidence interval."
SHARED_TIME = "Only the first run to need a feature paid for encoding it. --cold=true times each run alone."
SHARED_MEMORY = "The runs shared a process, so each peak includes the earlier runs. --cold=true measures each alone."
FIRST_PROCESS = "Each run used several devices. This is the first one's figure."
THEIR_HARDWARE = "Measured on the authors' GPU, with their code."


class Tables:
    def __init__(self, plan: Plan, summaries: list[Summary], published: list[str], cold: bool, devices: int) -> None:
        self.summaries, self.columns = (
            summaries,
            list(dict.fromkeys([*plan.benchmarks, *(each.column for each in summaries)])),
        )
        self.published = published
        several = (FIRST_PROCESS,) if devices > 1 else ()
        self.time_notes = (() if cold else (SHARED_TIME,)) + several
        self.memory_notes = several or (() if cold else (SHARED_MEMORY,))

        seeds = ", ".join(map(str, plan.seeds))
        forced = [
            f"{name}={value}" for name, value in (plan.forced_model | plan.forced_data).items() if name not in UNSEEN
        ]
        self.protocol = (
            f"Mean ± standard deviation over the seeds {seeds}." if len(plan.seeds) > 1 else f"Seed {seeds}."
        ) + (f" For all: {', '.join(forced)}." if forced else "")

    def every_cell(self) -> Table:
        """For the terminal: a line for each summary."""
        ordered = sorted(self.summaries, key=lambda each: self.columns.index(each.column))
        return self._long("Results", ordered)

    def for_a_paper(self) -> list[Table]:
        """An overview, then a table for each measure, with a column for each benchmark."""
        last = [each for each in self.summaries if each.column == self.columns[-1]]
        tables = [
            self._long("Overview", last),
            self._wide("Top-1 accuracy (%)", self.protocol, _accuracy),
            self._wide(
                "Zero-shot control (%)",
                f"The plain view with the method's own prompts. {self.protocol}",
                _measure("zero_shot_accuracy", 2),
            ),
            self._wide("Gain over the control", GAIN, _gain),
            self._wide("Expected calibration error (%)", self.protocol, _measure("calibration_error", 2)),
            self._wide(
                "Adaptation time (ms a sample)",
                f"Without encoding. {self.protocol}",
                _measure("adapt_ms_per_sample", 2),
            ),
            self._wide("Time (s)", f"Encoding and adapting. {self.protocol}", _measure("seconds", 1), self.time_notes),
            self._wide("Peak memory (MB)", self.protocol, _measure("peak_memory_mb", 0), self.memory_notes),
        ]
        if self._any("peak_gpu_memory_mb"):
            tables.append(self._wide("Peak GPU memory (MB)", self.protocol, _measure("peak_gpu_memory_mb", 0)))
        for key in self.published:
            if any(key in each.published for each in self.summaries):
                tables.append(self._wide(f"Published in {key} (%)", "In brackets, ours minus theirs.", _published(key)))
        return [table for table in tables if len(table.rows) > 1]

    def csv_columns(self) -> dict[str, list[Any]]:
        """A row for each summary, with unrounded numbers."""
        rows = [self._csv_row(each) for each in self.summaries]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def _csv_row(self, summary: Summary) -> dict[str, Any]:
        row: dict[str, Any] = {"backbone": summary.backbone, "method": summary.method, "benchmark": summary.column}
        row |= {"is_mean": int(summary.is_mean), "repeats": summary.repeats, "samples": summary.samples}
        for name in MEASURES:
            spread = summary.measures.get(name)
            row |= {name: spread and spread.mean, f"{name}_std": spread and spread.deviation}
        gain = summary.gain
        row |= {"gain": gain and gain.mean, "gain_low": gain and gain.low, "gain_high": gain and gain.high}
        caveats = list(summary.caveats)
        for key in self.published:
            figure = summary.published.get(key)
            row[f"published {key}"] = figure and figure.accuracy
            caveats += figure.notes if figure else ()
        costs = dict.fromkeys(self.time_notes + self.memory_notes)
        return row | {"notes": " ".join(summary.notes), "caveats": " ".join(caveats), "cost_notes": " ".join(costs)}

    def _any(self, measure: str) -> bool:
        return any(measure in each.measures for each in self.summaries)

    def _long(self, title: str, summaries: list[Summary]) -> Table:
        shown: dict[Text, Show] = {
            Text("Accuracy"): _accuracy,
            Text("Control"): _measure("zero_shot_accuracy", 2, marked=False),
            Text("Gain"): lambda summary: replace(_gain(summary), notes=()),
            Text("ECE"): _measure("calibration_error", 2, marked=False),
            Text("Time (s)", self.time_notes): _measure("seconds", 1, marked=False),
            Text("Memory (MB)", self.memory_notes): _measure("peak_memory_mb", 0, marked=False),
        }
        if self._any("peak_gpu_memory_mb"):
            shown[Text("GPU memory (MB)")] = _measure("peak_gpu_memory_mb", 0, marked=False)
        for key in self.published:
            if any(key in each.published for each in summaries):
                shown[Text(f"Published in {key}")] = _published(key)
            if any(key in each.published_costs for each in summaries):
                shown[Text(f"Cost in {key}", (THEIR_HARDWARE,))] = _published_cost(key)
        rows = [
            [Text(each.column), Text(each.backbone), Text(each.method), *(show(each) for show in shown.values())]
            for each in summaries
        ]
        header = [Text("Benchmark"), Text("Backbone"), Text("Method"), *shown]
        return Table(title, f"{self.protocol} {GAIN}", [header, *rows], labels=3)

    def _wide(self, title: str, caption: str, show: Show, notes: tuple[str, ...] = ()) -> Table:
        lines: dict[tuple[str, str], dict[str, Text]] = {}
        for each in self.summaries:
            lines.setdefault((each.backbone, each.method), {})[each.column] = show(each)
        rows = [
            [*map(Text, names), *(cells.get(column, ABSENT) for column in self.columns)]
            for names, cells in lines.items()
        ]
        header = [Text(name) for name in ("Backbone", "Method", *self.columns)]
        return Table(title, " ".join([caption, *notes]), [header, *rows], labels=2)


def _marks(summary: Summary, notes: tuple[str, ...]) -> tuple[str, ...]:
    return (MANY_NOTES,) if summary.is_mean and len(notes) > MAX_NOTES_ON_A_MEAN else notes


def _measure(name: str, digits: int, marked: bool = True) -> Show:
    def show(summary: Summary) -> Text:
        notes = _marks(summary, summary.notes) if marked else ()
        if (spread := summary.measures.get(name)) is None:
            return Text("failed", notes) if marked and not summary.repeats else ABSENT
        deviation = "" if spread.deviation is None else f" ± {spread.deviation:.{digits}f}"
        return Text(f"{spread.mean:.{digits}f}{deviation}", notes)

    return show


_accuracy = _measure("accuracy", 2)


def _gain(summary: Summary) -> Text:
    if (gain := summary.gain) is None:
        return ABSENT
    return Text(f"{_signed(gain.mean)} ({_signed(gain.low)}, {_signed(gain.high)})", _marks(summary, summary.notes))


def _published(key: str) -> Show:
    def show(summary: Summary) -> Text:
        if (figure := summary.published.get(key)) is None:
            return ABSENT
        ours = summary.measures.get("accuracy")
        difference = f" ({_signed(ours.mean - figure.accuracy)})" if ours else ""
        # A table of means alone has no other cell to carry the caveats, so a mean keeps them all.
        return Text(
            f"{figure.accuracy:.2f}{difference}", figure.notes + summary.caveats + _marks(summary, summary.notes)
        )

    return show


def _published_cost(key: str) -> Show:
    return lambda summary: (
        Text(summary.published_costs[key], summary.caveats) if key in summary.published_costs else ABSENT
    )


def _signed(value: float) -> str:
    return f"{value:+z.2f}".replace("-", "−")
