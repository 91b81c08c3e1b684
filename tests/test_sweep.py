import json
import math
import statistics
from pathlib import Path

import pytest
import yaml
from helpers import REPOSITORY, photo, read_rows, run_test, save_features

from lightning_tta import InputError, ZeroShot
from lightning_tta.cli import main
from lightning_tta.cli import sweep as command
from lightning_tta.sweep.command import TrialCommand
from lightning_tta.sweep.file import Sweep, read_sweep
from lightning_tta.sweep.options import trial_options
from lightning_tta.sweep.plot import curves, heat_map
from lightning_tta.sweep.summary import Summary
from lightning_tta.sweep.trials import Trial

SWEEPS = REPOSITORY / "sweeps"


def sweep_file(parameters, model="A2Memory", **content):
    parameters = {name: {"values": spec} if isinstance(spec, list) else spec for name, spec in parameters.items()}
    content = {"method": "grid", "command": ["python", "test", f"--model={model}", "${args}"], **content}
    Path("sweep.yaml").write_text(yaml.safe_dump({**content, "parameters": parameters}, sort_keys=False))
    return Path("sweep.yaml")


@pytest.fixture
def options(tiny):
    return [f"--model.backbone={tiny}", "--trainer.accelerator=cpu"]


@pytest.fixture
def on_features(options):
    return [*options, "--data=Features", f"--data.root={save_features(samples=12)}"]


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr(command, "draw", lambda *_: None)


def run_sweep(file, *options):
    main(["sweep", str(file), *options, "--output=out"])
    return json.loads(Path("out/sweep.json").read_text())


def statuses(summary):
    return [trial["status"] for trial in summary["trials"]]


def test_every_shipped_sweep_runs_on_the_demo_and_on_features():
    trial, data = TrialCommand(), ["--data=Features", f"--data.root={save_features(views=64, samples=2)}"]
    files = sorted(SWEEPS.glob("*.yaml"))
    assert len(files) == 10
    for file in files:
        sweep = read_sweep(file)
        for extra, point in (([], sweep.points[0]), (data, sweep.points[1])):
            run = trial.prepare(trial.parse(trial_options([*sweep.options, *extra], point)))
            assert type(run.method).__name__.lower() == file.stem.partition("_")[0]
            assert {name: getattr(run.method.settings, name.removeprefix("model.")) for name in point} == point


def test_a_grid_gives_the_results_of_single_runs_and_skips_invalid_points(on_features, capsys):
    summary = run_sweep(sweep_file({"model.num_candidates": [2, 4], "model.num_attributes": [1, 3]}), *on_features)
    printed = capsys.readouterr().out
    assert statuses(summary) == ["finished", "skipped", "finished", "finished"]
    assert "Skipped model.num_candidates=2 model.num_attributes=3: num_attributes (L = 3)" in printed
    assert "Tuned on the labels of features.npz" in printed
    assert summary["best"]["accuracy"] == max(trial["accuracy"] or 0 for trial in summary["trials"])
    run_test("--model=A2Memory", *on_features, "--model.num_candidates=4", "--model.num_attributes=3")
    assert read_rows("run/predictions.csv") == read_rows(f"out/{summary['trials'][3]['folder']}/predictions.csv")
    assert [row["status"] for row in read_rows("out/sweep.csv")] == statuses(summary)
    assert Path("out/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_only_results_of_the_same_settings_are_reused(on_features, no_plot):
    Path("prompts.txt").write_text("a {}")
    options = [*on_features, "--model.prompts=prompts.txt"]
    assert statuses(run_sweep(sweep_file({"model.lr": [0.1]}), *options)) == ["finished"]
    assert statuses(run_sweep(sweep_file({"model.lr": [0.2, 0.1]}), *options)) == ["finished", "reused"]
    file = sweep_file({"model.lr": [0.1]})
    assert statuses(run_sweep(file, *options, "--model.batch_size=2")) == ["reused"]
    assert statuses(run_sweep(file, *options, "--seed_everything=1")) == ["finished"]
    Path("prompts.txt").write_text("the {}")
    assert statuses(run_sweep(file, *options)) == ["finished"]
    save_features(samples=12, labels=[0] * 12)
    assert statuses(run_sweep(file, *options)) == ["finished"]


def test_a_changed_image_is_another_trial(options, no_plot):
    for number, name in enumerate(["cat", "dog"]):
        Path("images", name).mkdir(parents=True)
        photo(number).save(f"images/{name}/0.png")
    arguments = [sweep_file({"model.lr": [0.1]}), *options, "--data=ImageFolder", "--data.root=images"]
    run_sweep(*arguments)
    photo(5).save("images/cat/0.png")
    assert statuses(run_sweep(*arguments)) == ["finished"]


def test_a_stopped_sweep_goes_on_and_a_failed_point_is_reported(on_features, monkeypatch, refusal, no_plot):
    file, fault = sweep_file({"model.temperature": [0.1, 0.2, 0.3]}, "ZeroShot"), KeyboardInterrupt()

    def adapt(self, features, logits):
        if self.settings.temperature == 0.2:
            raise fault
        return logits[0]

    monkeypatch.setattr(ZeroShot, "adapt", adapt)
    with pytest.raises(SystemExit) as stop:
        run_sweep(file, *on_features)
    assert stop.value.code
    fault = InputError("It diverged.")
    assert "1 of 3 trials failed" in refusal("sweep", file, *on_features, "--output=out")
    assert [row["status"] for row in read_rows("out/sweep.csv")] == ["reused", "failed", "finished"]


def test_fewer_views_reuse_more_on_the_same_samples(options, monkeypatch):
    monkeypatch.setattr("lightning_tta.data.digits.ENCODING_BUDGET", 40)
    trials = run_sweep(sweep_file({"model.views": [10, 20]}, "IMA"), *options)["trials"]
    results = [json.loads(Path("out", trial["folder"], "results.json").read_text()) for trial in trials]
    assert [(each["samples"], each["encoded_images"]) for each in results] == [(2, 0), (2, 40)]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--model.balance=7"], "No point of the sweep can run"),
        (["--model.balanse=1"], "balanse"),
        (["--model.init_args.lr=1"], "--model.lr is swept"),
        (["--data=Features", "--data.root=none.npz"], "none.npz is not a file"),
        (["--trainer.devices=2", "--trainer.accelerator=cpu"], "one process"),
        (["--count=x"], "--count"),
        (["--output=sweep.yaml"], "is a file"),
        (["--output=."], "would be lost"),
    ],
)
def test_a_mistake_common_to_all_points_is_an_error(extra, message, refusal):
    Path("sweep.csv").write_text("mine")
    assert message in refusal("sweep", sweep_file({"model.lr": [0.1, 0.2]}), *extra)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("spec", "content", "message"),
    [
        ([1], {"method": "bayes"}, "wandb agent"),
        ([1], {"method": "random"}, "--count"),
        ([1], {"method": "random", "run_cap": 10**9}, "at most 10,000"),
        ([1], {"metric": {"name": "acuracy", "goal": "maximize"}}, "Did you mean accuracy"),
        ([1], {"metric": {"name": "accuracy"}}, "goal"),
        ([1], {"command": ["train.py"]}, "item `test`"),
        ([1], {"command": ["test", "${envvar:NO_SUCH}"]}, "NO_SUCH"),
        ([], {}, "x: values must be a list"),
        (3, {}, "x: give it"),
        ({"valeus": [1]}, {}, "Did you mean values"),
        ({"min": 0.1, "max": 1}, {}, "continuous"),
        ({"min": 0, "max": 10**12}, {}, "at most 10,000"),
        ({"min": 2, "max": 1}, {}, "no lower"),
        ({"min": "a", "max": 1}, {}, "must be a number"),
        ({"distribution": "log_uniform_values", "min": 0, "max": 1}, {}, "above 0"),
    ],
)
def test_a_bad_file_is_refused(spec, content, message):
    with pytest.raises(InputError, match=message):
        read_sweep(sweep_file({"x": spec}, **content))


def test_a_file_as_people_type_it():
    text = "method: grid\nparameters:\n  model:\n    parameters:\n      lr: {values: [1e-3, 0.001, null]}\n"
    text += "      steps: {min: 1, max: 2}\n  q: {distribution: q_uniform, min: 0.1, max: 0.3, q: 0.1}\n"
    Path("sweep.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    points = read_sweep(Path("sweep.yaml")).points
    expected = [(lr, steps, q) for lr in (0.001, None) for steps in (1, 2) for q in (0.1, 0.2, 0.3)]
    assert [(point["model.lr"], point["model.steps"], point["q"]) for point in points] == expected


@pytest.mark.parametrize(
    ("spec", "median"),
    [
        ({"min": 1.0, "max": 3}, 2),
        ({"min": 1, "max": 9}, 5),
        ({"values": [1, 2, 3], "probabilities": [0.1, 0.1, 0.8]}, 3),
        ({"distribution": "log_uniform_values", "min": "1e-4", "max": 1}, 0.01),
        ({"distribution": "q_log_uniform_values", "min": 8, "max": 128, "q": 8}, 32),
        ({"distribution": "log_uniform", "min": 0, "max": 2}, math.e),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 2}, 1 / math.e),
        ({"distribution": "normal", "mu": 5, "sigma": 2}, 5),
        ({"distribution": "log_normal", "mu": 1}, math.e),
    ],
)
def test_random_draws_follow_their_distribution_and_their_seed(spec, median):
    file = sweep_file({"x": spec, "y": {"min": 0.0, "max": 1.0}}, method="random", run_cap=2000)
    points = read_sweep(file).points
    assert statistics.median(point["x"] for point in points) == pytest.approx(median, rel=0.2)
    assert read_sweep(file, count=5).points == points[:5] != read_sweep(file, count=5, seed=1).points


def test_a_swept_class_precedes_its_options_and_follows_the_configs():
    options = trial_options(["--config", "a.yaml", "--model.views=2"], {"model.lr": None, "model": "TDA"})
    assert options == ["--config", "a.yaml", "--model=TDA", "--model.views=2", "--model.lr=null"]


def summary_of(scores, names, method="grid", goal="maximize", labels="Pets's val split"):
    described = {"method": "M", "backbone": "B", "benchmark": "$\\x{$", "samples": 9, "notes": []}
    trials = [Trial(dict(zip(names, point, strict=True)), None, labels=[labels]) for point in scores]
    for trial, score in zip(trials, scores.values(), strict=True):
        trial.results = {} if score is None else described | {"accuracy": score, "zero_shot_accuracy": 1}
    return Summary(Sweep("name", method, [], [], "accuracy", goal), trials)


def test_the_best_point_is_not_a_lucky_seed():
    scores = {(1, 0): 90, (1, 1): 50, (2, 0): 75, (2, 1): 75, (3, 0): 99, (3, 1): None}
    summary = summary_of(scores, ["model.lr", "seed_everything"])
    assert (summary.best.point, summary.best.score) == ({"model.lr": 2}, 75)
    assert summary_of(scores, ["model.lr", "seed_everything"], goal="minimize").best.point == {"model.lr": 1}
    assert "optimistic" not in summary.text()
    assert "optimistic" in summary_of(scores, "ab", labels="Pets's test split").text()


def test_the_figures_put_each_score_in_its_place():
    scores = {(9, "b"): 1, (9, "a"): 2, (5, "b"): 3, (5, "a"): None}
    axes = heat_map(summary_of(scores, "NL")).axes[0]
    assert axes.images[0].get_array().tolist() == [[3, None], [1, 2]]
    assert [label.get_text() for label in axes.get_yticklabels() + axes.get_xticklabels()] == ["5", "9", "b", "a"]
    (axes,) = curves(summary_of({(1,): 5, (0.01,): 7}, "x")).axes
    assert (axes.lines[0].get_xydata().tolist(), axes.get_xscale()) == ([[0.01, 7], [1, 5]], "log")
    assert len(curves(summary_of(scores, "NL", method="random")).axes) == 2
