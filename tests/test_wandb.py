import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import wandb
import yaml
from helpers import REPOSITORY, evaluate, run_test, save_features
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from wandb_server import Server

from lightning_tta import TMA, Features, ZeroShot
from lightning_tta.cli import main
from lightning_tta.evaluation import tracking
from lightning_tta.report import figures

PLOTS = {f"plots/{name}" for name in ("stream", "difficulty", "reliability", "classes", "time")}


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith("WANDB")]:
            monkeypatch.delenv(name)
        for name, value in server.environment(tmp_path / "home").items():
            monkeypatch.setenv(name, value)
        yield server
        wandb.teardown()
        server.shutdown()
    assert all(path.startswith("/") for path in server.requests)  # others came to it as a proxy


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(figures, "PLOTS", {})


@pytest.fixture
def on_features(tiny):
    return [f"--model.backbone={tiny}", "--data=Features", f"--data.root={save_features(views=10)}"]


def as_the_agent_would(monkeypatch, point):
    Path("point.yaml").write_text(yaml.safe_dump({"wandb_version": 1, **{k: {"value": v} for k, v in point.items()}}))
    for name, value in {"WANDB_SWEEP_ID": "sweep", "WANDB_SWEEP_PARAM_PATH": "point.yaml"}.items():
        monkeypatch.setenv(name, value)
    return [f"--{name}={value}" for name, value in point.items()]


def test_nothing_is_sent_unless_asked(server, on_features):
    run_test("--model=ZeroShot", *on_features)
    assert not server.requests
    assert not Path("wandb").exists()


def test_a_run_logs_its_config_progress_results_and_plots(server, on_features):
    results = run_test("--model=TMA", "--model.lr=0.02", *on_features, "--wandb=mine")
    (run,) = server.runs.values()
    assert (run.exit_code, run.config["method"], run.config["settings"]["lr"]) == (0, "TMA", 0.02)
    assert run.summary["accuracy"] == pytest.approx(results["accuracy"])
    running = [row for row in run.history if "running_accuracy" in row]
    assert len(running) > 1
    assert running[-1]["trainer/global_step"] == 40
    assert running[-1]["running_accuracy"] == pytest.approx(results["accuracy"])
    for name in PLOTS | {"plots/embeddings1"}:
        assert server.uploads[run.summary[name]["path"]].startswith(b"\x89PNG")


def test_a_logger_passed_by_hand_works(server, on_features, tiny, no_plots):
    results = run_test("--model=ZeroShot", *on_features, "--trainer.logger=WandbLogger", "--trainer.logger.id=cli")
    assert server.runs["cli"].exit_code == 0
    assert server.runs["cli"].summary["accuracy"] == pytest.approx(results["accuracy"])
    evaluate(TMA(backbone=tiny), Features("features.npz"), logger=WandbLogger(id="python"))
    wandb.finish()
    assert {"accuracy", "running_accuracy", "plots/embeddings1"} <= set(server.runs["python"].summary)


def test_the_running_accuracy_is_throttled(tiny, monkeypatch):
    monkeypatch.setattr(tracking, "RUNNING_POINTS", 3)
    logger, steps = CSVLogger("logs"), []
    logger.log_metrics = lambda metrics, step: steps.append(step) if "running_accuracy" in metrics else None
    evaluate(ZeroShot(backbone=tiny), Features(save_features(samples=900)), logger=logger)
    assert [step // 300 for step in steps] == [1, 2, 3]


@pytest.mark.parametrize(("fault", "status"), [(RuntimeError(), 1), (SystemExit(143), 143)])
def test_a_run_that_stops_is_failed(fault, status, server, on_features, monkeypatch):
    def adapt(*_):
        raise fault

    monkeypatch.setattr(ZeroShot, "adapt", adapt)
    with pytest.raises(type(fault)):
        run_test("--model=ZeroShot", *on_features, "--wandb=mine")
    assert [run.exit_code for run in server.runs.values()] == [status]


@pytest.mark.parametrize("option", ["--wandb=mine", "--trainer.logger=WandbLogger"])
def test_a_missing_login_is_one_line(option, server, on_features, refusal, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert "`wandb login`" in refusal("test", "--model=ZeroShot", *on_features, option)
    assert not server.runs
    assert not Path("runs").exists()


def test_offline_needs_no_login(server, on_features, monkeypatch, no_plots):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("WANDB_MODE", "offline")
    run_test("--model=ZeroShot", *on_features, "--wandb=mine")
    assert len(list(Path("wandb").glob("offline-run-*/*.wandb"))) == 1
    assert not server.requests


@pytest.mark.parametrize(
    "point", [{"model.num_candidates": 20}, {"model.num_candidates": 5, "model.num_attributes": 7}]
)
def test_an_invalid_point_is_no_failure_to_the_agent(point, server, tiny, monkeypatch):
    main(["test", "--model=A2Memory", f"--model.backbone={tiny}", *as_the_agent_would(monkeypatch, point)])
    (run,) = server.runs.values()
    assert (run.exit_code, run.tags) == (0, ["skipped"])
    assert "N = " in run.summary["skipped"]
    assert "accuracy" not in run.summary


@pytest.mark.parametrize(
    ("point", "extra", "message"),
    [
        ({"model.lrr": 0.1}, "", "lrr"),
        ({"model.lr": 0.1}, "--data=Features --data.root='no such.npz'", "no such.npz is not a file"),
        ({"model.lr": 0.1}, "--model.balance=7", "balance"),
        ({"model.lr": 0.1}, "--model.lr=0.5", "is swept"),
    ],
)
def test_other_mistakes_are_failures_to_the_agent(point, extra, message, refusal, monkeypatch):
    monkeypatch.setenv("LIGHTNING_TTA_SWEEP_OPTIONS", extra)
    assert message in refusal("test", "--model=A2Memory", *as_the_agent_would(monkeypatch, point))


def test_a_swept_value_beats_a_config_and_can_be_null(server, on_features, monkeypatch, no_plots):
    Path("mine.yaml").write_text("model: {class_path: IMA, init_args: {lr: 0.5, steps: 3}}")
    monkeypatch.setenv("LIGHTNING_TTA_SWEEP_OPTIONS", " ".join(["--config=mine.yaml", *on_features]))
    settings = run_test(*as_the_agent_would(monkeypatch, {"model.lr": None}))["settings"]
    assert (settings["lr"], settings["steps"]) == (1e-3, 3)


def test_the_real_agent_runs_a_shipped_sweep(server, tiny, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LIGHTNING_TTA_SWEEP_OPTIONS", f"--model.backbone={tiny} --data.size=5")
    server.points = [{"model.num_attributes": 3, "model.num_candidates": 10}]
    file = REPOSITORY / "sweeps" / "a2memory_attributes.yaml"
    for command in (["sweep", "--project=project", file], ["agent", "--count=1", "me/project/sweep"]):
        subprocess.run([sys.executable, "-m", "wandb", *command], check=True, timeout=300)
    run = server.runs["trial0"]
    assert (run.exit_code, run.config["settings"]["num_candidates"], run.summary["samples"]) == (0, 10, 5)
    assert {"accuracy", *PLOTS} <= set(run.summary)
