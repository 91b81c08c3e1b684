import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import evaluate, run_test, save_features

from lightning_tta import IMA, TMA, Features, InputError, ZeroShot
from lightning_tta.cli import main
from lightning_tta.report import canvas, plots
from lightning_tta.report.groups import by_benchmark, by_method
from lightning_tta.report.page import write_report
from lightning_tta.report.runs import FinishedRun, read_embeddings, read_run

HOSTILE = '<script>alert("x")</script> $\\nosuch{$ & _猫'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def made_up(label, prediction, control, classes=3, **columns):
    results = {"samples": len(label), "classnames": [f"class {number}" for number in range(classes)]}
    results |= {"accuracy": 50.0, "calibration_error": 1.0, "adapt_seconds": 1.0, "encode_seconds": 2.0}
    columns |= {"label": label, "prediction": prediction, "zero_shot_prediction": control}
    return FinishedRun(results, {name: np.array(values) for name, values in columns.items()})


@pytest.fixture
def finished(tiny):
    return evaluate(ZeroShot(backbone=tiny), Features(save_features(paths=[f'a,"{n}"\n' for n in range(40)])), "run")


def test_a_run_reads_back_as_it_was_written(finished):
    results, columns = read_run("run")
    assert results["accuracy"] == finished.results["accuracy"]
    assert list(columns.pop("path")) == finished.predictions["path"]
    for name, values in columns.items():
        assert values == pytest.approx(finished.predictions[name])


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("results.json", lambda text: text.replace('"format_version": 1', '"format_version": 9'), "format version 9"),
        ("results.json", lambda text: "[]", "did not write"),
        ("results.json", lambda text: text.replace('"accuracy"', '"other"'), "lacks accuracy"),
        ("predictions.csv", lambda text: text.replace(",", ";"), "no comma-separated column"),
        ("predictions.csv", lambda text: text.splitlines()[0], "0 rows for 40"),
        ("predictions.csv", lambda text: text.rstrip() + "x", "damaged"),
    ],
)
def test_a_damaged_run_is_refused(finished, file, damage, message):
    path = Path("run", file)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=message):
        read_run("run")


def test_what_is_plotted_is_right():
    entropy, confidence = [0.9, 0.1, 0.8, 0.2], [0.52, 0.54, 1.0, 0.96]
    run = made_up([0, 0, 1, 1], [0, 0, 1, 0], [1, 0, 1, 1], zero_shot_entropy=entropy, confidence=confidence)
    assert plots.accuracy_by_rank([run], None, 2).tolist() == [[100, 50], [50, 100]]
    assert plots.accuracy_by_rank([run, run], "zero_shot_entropy", 2).tolist() == [[50, 100], [100, 50]]
    np.testing.assert_equal(plots.class_gains([run]), [50, -50, np.nan])
    seen, curves = plots.running_accuracy([run])
    assert (seen[[0, -1]].tolist(), curves[:, [0, -1]].tolist()) == ([1, 4], [[100, 75], [0, 75]])
    mean, accuracy, sizes = plots.reliability_bins([run])
    assert (mean[sizes > 0].tolist(), accuracy[sizes > 0].tolist()) == ([53, 98], [100, 50])


def test_the_reliability_plot_has_the_calibration_errors_bins(finished):
    confidence, accuracy, sizes = plots.reliability_bins([read_run("run")])
    error = np.nansum(abs(confidence - accuracy) * sizes) / sizes.sum()
    assert error == pytest.approx(finished.results["calibration_error"], abs=1e-3)


def test_only_seeds_are_pooled(finished):
    def like(data=(), settings=(), **changes):
        results = finished.results
        return (
            results | {"data": results["data"] | dict(data), "settings": results["settings"] | dict(settings)} | changes
        )

    runs = {
        "a": like(),
        "b": like(seed=1, settings={"view_seed": 1, "batch_size": 3}),
        "c": like(settings={"prompts": "ensemble"}, accuracy=100.0),
        "d": like(notes=["The method starts from the adapted state in x."]),
        "e": like(data={"limit": 5}),
        "f": like(backbone="RN50"),
    }
    groups = by_benchmark(runs)
    assert [list(members) for members in groups.values()] == [list("abcd"), ["e"], ["f"]]
    assert list(groups)[1].endswith(" limit=5")
    assert {label: list(members) for label, members in by_method(next(iter(groups.values()))).items()} == {
        "ZeroShot prompts=ensemble": ["c"],
        "ZeroShot prompts=photo (a)": ["a", "b"],
        "ZeroShot prompts=photo (d)": ["d"],
    }


def test_the_page_holds_its_figures_and_keeps_text_as_text(tiny):
    file = save_features(views=10, classnames=[f"{number}{HOSTILE}"[:24] + "$\\x{$" for number in range(6)])
    evaluate(TMA(backbone=tiny), Features(file), "run")
    results = json.loads(Path("run/results.json").read_text())
    Path("run/results.json").write_text(json.dumps(results | {"benchmark": HOSTILE, "method": HOSTILE}))
    write_report({HOSTILE: Path("run")}, Path("out/report.html"), {HOSTILE: [[HOSTILE], [HOSTILE]]})
    page = Page("out/report.html")
    assert "script" not in page.tags
    assert page.texts.count(HOSTILE) == 5
    assert [source.partition(",")[0] for source in page.sources] == ["data:image/png;base64"] * 6
    kinds = {file.stem.rpartition("_")[2] for file in Path("out/report_figures").glob("*.png")}
    assert kinds == {"stream", "difficulty", "reliability", "classes", "time", "embeddings1"}


def test_many_methods_and_classes_stay_readable():
    random = np.random.default_rng(0)

    def run():
        reals = {"confidence": random.random(3000), "zero_shot_entropy": random.random(3000)}
        return made_up(*random.integers(1000, size=(3, 3000)), classes=1000, **reals)

    series = {f"method {number} " + "long=1 " * 30: [run()] for number in range(40)}
    with canvas.drawing():
        for plot in plots.PLOTS.values():
            figure = plot("title " * 50, series)
            figure.draw_without_rendering()
            box = figure.get_tightbbox()
            assert figure.bbox_inches.contains(*box.min)
            assert figure.bbox_inches.contains(*box.max)
            assert len(figure.axes[1].get_yticks()) <= plots.NAMED_CLASSES


@pytest.mark.parametrize("kind", [IMA, TMA])
def test_the_saved_points_are_those_of_the_prediction(kind, tiny):
    method = kind(backbone=tiny, lr=0.05)
    columns = evaluate(method, Features(save_features(views=10, samples=80)), "run").predictions
    points = read_embeddings("run")
    place = np.flatnonzero(columns["prediction"] != columns["zero_shot_prediction"])[0]
    assert points["index"] == columns["index"][place]
    rivals = [f"thing {columns[name][place]}" for name in ("zero_shot_prediction", "prediction")]
    assert points["classes"][:2] == rivals
    views = torch.from_numpy(np.load("features.npz")["features"][points["index"]])
    step, numbers = method.test_step(views), [int(name[-1]) for name in rivals]
    assert points["before"]["cosines"][0] == pytest.approx(step["control"][0, numbers] / method.scale, abs=1e-5)
    assert points["after"]["cosines"][0] == pytest.approx(step["logits"][numbers] / method.scale, abs=1e-5)
    fixed, moved = ("prototypes", "views") if kind is IMA else ("views", "prototypes")
    assert points["before"][fixed] == points["after"][fixed]
    assert points["before"][moved] != points["after"][moved]


def test_the_command_finds_runs_and_loses_nothing(tiny, capsys, refusal):
    run_test("--model=ZeroShot", f"--model.backbone={tiny}", "--data.size=1", output="runs/one")
    shutil.copytree("runs/one", "runs/deep/two")
    main(["report", "runs", "./runs/../runs/one", "--format=pdf"])
    assert "Plotted 2 runs" in capsys.readouterr().out
    assert len(list(Path("report_figures").glob("*.pdf"))) == 5
    main(["report", "runs/one"])
    assert not re.search("deep", "".join(Page("report.html").texts))
    Path("mine.html").write_text("mine")
    assert "not a report" in refusal("report", "runs", "--output=mine.html")
    assert "no finished run" in refusal("report", "nowhere")
