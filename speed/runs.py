"""Whole runs from JPEG files. Prompts are encoded beforehand for both sides; loading the model is timed."""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import twins
from PIL import Image

from lightning_tta import IMA, MTA, TMA, TPS, TPT, ZERO, A2Memory, ImageFolder, Method, Task, ZeroShot
from lightning_tta.evaluation.inputs import stream_features
from lightning_tta.prompts.bank import SHIPPED
from speed import usual
from speed.inputs import Inputs
from speed.timing import Row, agreement, evaluate, in_turns, shares, stage_times, timed

SWEEP = Path(__file__).parents[1] / "sweeps/a2memory_lr.yaml"


class Job:
    """A number of images and a bank's classes, with a store that is cold for images."""

    def __init__(self, inputs: Inputs, count: int, bank: str, backbone: str) -> None:
        self.inputs, self.files, self.backbone = inputs, inputs.images(count), inputs.backbone(backbone)
        self.table, self.names = inputs.table(count, bank)
        self.bank, self.store = str(SHIPPED / f"{bank}.json"), inputs.folder / "store"

    def data(self) -> ImageFolder:
        return ImageFolder(str(self.table), str(self.names), order="file")

    def method(self, kind: type[Method], **options: Any) -> Method:
        """With its prompts in the store."""
        method = kind(backbone=self.backbone, store=str(self.store), **options)
        method.configure(Task(json.loads(self.names.read_text())), torch.device(self.inputs.device))
        method.start()
        return method

    def cold(self) -> None:
        """Make the images new to the store, by a byte after each one's end."""
        for file in self.files:
            with file.open("ab") as stream:
                stream.write(b"\0")

    def from_python(self, method: Method) -> tuple[float, Any, str]:
        self.cold()
        with stage_times() as stages:
            seconds, run = timed(lambda: evaluate(method, self.data(), self.inputs.device))
        assert run.results["encoded_images"] == len(self.files) * method.recipe.count
        return seconds, run, shares(stages, run.results, seconds)

    def options(self) -> list[str]:
        data = ["--data=ImageFolder", f"--data.root={self.table}", f"--data.classnames={self.names}"]
        model = [f"--model.backbone={self.backbone}", f"--model.store={self.store}"]
        return [*model, *data, "--data.order=file", f"--trainer.accelerator={self.inputs.device}"]

    def from_command_line(self, *model: str) -> tuple[float, dict[str, Any], list[int]]:
        output = Path(tempfile.mkdtemp(dir=self.inputs.folder))
        seconds, _ = timed(lambda: python("-m", "lightning_tta", "test", *model, *self.options(), f"--output={output}"))
        with (output / "predictions.csv").open() as file:
            predictions = [int(row["prediction"]) for row in csv.DictReader(file)]
        return seconds, json.loads((output / "results.json").read_text()), predictions


def python(*args: str) -> str:
    return subprocess.run([sys.executable, *args], check=True, capture_output=True, text=True).stdout


def single_view(inputs: Inputs) -> Iterator[Row]:
    for backbone, target in (("ViT-B-32", "2×"), ("ViT-B-16", "1.7×"), ("RN50", "1.2×"))[: inputs.size(1, 3)]:
        job = Job(inputs, inputs.size(48, 128), "Caltech101", backbone)
        method = job.method(ZeroShot)
        theirs, expected = timed(lambda job=job, text=method.prototypes: usual.classify(job.backbone, job.files, text))
        ours, run, detail = job.from_python(method)
        work = f"ZeroShot from {len(job.files)} files, 100 classes, {backbone}"
        yield Row(work, theirs, ours, target, agreement(run.predictions["prediction"], expected), detail)


def a2memory_run(inputs: Inputs) -> Iterator[Row]:
    job = Job(inputs, inputs.size(8, 64), "ImageNet" if inputs.full else "EuroSAT", "ViT-B-16")
    method = job.method(A2Memory, prompts=job.bank)
    work = f"A²Memory from {len(job.files)} files, {len(method.prototypes)} classes, ViT-B/16"
    target = "2.5×" if inputs.full else ""
    theirs, expected = timed(lambda: usual.classify(job.backbone, job.files, method.attributes))
    ours, run, detail = job.from_python(method)
    yield Row(f"{work}, from Python", theirs, ours, target, agreement(run.predictions["prediction"], expected), detail)

    torch.save(method.attributes, inputs.folder / "text.pt")
    script = ["-m", "speed.usual", job.backbone, str(inputs.folder / "text.pt"), *map(str, job.files)]
    theirs, printed = timed(lambda: python(*script))
    job.cold()
    ours, results, predictions = job.from_command_line("--model=A2Memory", f"--model.prompts={job.bank}")
    memory = f"peak memory {results['peak_memory_mb']:.0f} MB, against {json.loads(printed)['peak_memory_mb']:.0f} MB"
    yield Row(f"{work}, whole process", theirs, ours, "", agreement(predictions, expected), memory)


def table_of_methods(inputs: Inputs) -> Iterator[Row]:
    """The usual way draws other random views, so predictions are compared on ours."""
    if not inputs.full:
        return
    job = Job(inputs, 4, "Caltech101", "ViT-B-32")
    entries = [
        (IMA, {}, lambda v, t: twins.align("image", v, t)),
        (IMA, {"mode": "all"}, lambda v, t: twins.align("image", v, t, "all")),
        (TMA, {}, lambda v, t: twins.align("text", v, t)),
        (TMA, {"mode": "all"}, lambda v, t: twins.align("text", v, t, "all")),
        (TPS, {}, lambda v, t: twins.tps(v, t, 1e-3, 1, 0.01, 0.1)),
        (ZERO, {}, lambda v, t: twins.zero(100 * v @ t.T, 19)[0]),
        (MTA, {}, twins.mta),
    ]
    methods = [job.method(kind, augment="augmix", **options) for kind, options, _ in entries]
    text = methods[0].prototypes

    def usual_way() -> None:
        for _, _, twin in entries:
            clip = usual.Clip(job.backbone, inputs.device)
            for file in job.files:
                twin(clip.views(usual.pil_views(Image.open(file).convert("RGB"), 64, augmix=True)), text)

    theirs, _ = timed(usual_way)
    job.cold()
    ours, runs = timed(lambda: [evaluate(method, job.data(), inputs.device) for method in methods])
    stored = torch.stack(list(stream_features(methods[0], job.data(), runs[0].predictions["index"]))).to(text)
    expected = [[int(twin(sample, text).argmax()) for sample in stored] for _, _, twin in entries]
    equal = agreement([run.predictions["prediction"] for run in runs], expected)
    yield Row(
        f"IMA, TMA (both modes), TPS, ZERO and MTA from {len(job.files)} files, ViT-B/32", theirs, ours, "6×", equal
    )


def warm_run(inputs: Inputs) -> Iterator[Row]:
    if not inputs.full:
        return
    job = Job(inputs, 2465, "Caltech101", "ViT-B-16")
    options = ("--model=A2Memory", f"--model.prompts={job.bank}")
    job.cold()
    cold, _, expected = job.from_command_line(*options)
    imports, warm = in_turns(
        3, lambda: python("-c", "import lightning, open_clip, torch"), lambda: job.from_command_line(*options)
    )
    work = f"A²Memory on {len(job.files):,} files, 100 classes, ViT-B/16"
    equal = agreement(job.from_command_line(*options)[2], expected)
    yield Row(f"{work}: a warm process, against importing the libraries", imports, warm, "0.67×", equal)

    sweep = ["sweep", str(SWEEP), *job.options(), options[1], f"--output={inputs.folder / 'sweep'}"]
    seconds, _ = timed(lambda: python("-m", "lightning_tta", *sweep))
    trials = len(list((inputs.folder / "sweep/trials").iterdir()))
    yield Row(f"{work}: a sweep trial, with its share of start-up, against a cold run", cold, seconds / trials, "50×")


def gpu_runs(inputs: Inputs) -> Iterator[Row]:
    """The published workloads, with 1000 classes. On a CPU a few samples only show that they run."""
    on_gpu = inputs.device != "cpu"
    bank = "ImageNet" if on_gpu else "EuroSAT"
    for kind, backbone, count, options, target in [
        (A2Memory, "ViT-B-16", 50_000, {"prompts": str(SHIPPED / f"{bank}.json")}, "45 s"),
        (IMA, "ViT-B-32", 1000, {}, "5 s"),
        (TMA, "ViT-B-32", 1000, {}, "5 s"),
        (TMA, "ViT-B-32", 1000, {"batch_size": 32}, "720 MB"),
        (TPT, "ViT-B-32", 1000, {"augment": "augmix"}, "60 s"),
    ]:
        job = Job(inputs, count if on_gpu else 1, bank, backbone)
        job.method(kind, **options)
        job.cold()
        flags = [f"--model={kind.__name__}", *(f"--model.{name}={value}" for name, value in options.items())]
        process, results, _ = job.from_command_line(*flags)
        detail = (
            f"whole process {process:.0f} s, adapting {results['adapt_seconds']:.1f} s, "
            f"peak GPU memory {results.get('peak_gpu_memory_mb', 0):.0f} MB"
        )
        work = f"{kind.__name__} from {len(job.files):,} files, {backbone}" + (
            ", batches of 32" if "batch_size" in options else ""
        )
        yield Row(work, None, results["run_seconds"], target if on_gpu else "", detail=detail)
