import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from faults import Online
from filelock import FileLock
from helpers import evaluate, run_test, save_features

from lightning_tta import Chain, Features, InputError
from lightning_tta.cli import main


@pytest.fixture(autouse=True)
def signal_handlers():
    """Lightning leaves SIGINT ignored after a Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def interrupted(tiny, monkeypatch):
    """Leave an unfinished run in run/, and return its options."""

    def run(model="Online", stop=signal.SIGTERM):
        args = [f"--model=faults.{model}", f"--model.backbone={tiny}", "--model.lr=0.5", "--model.views=10"]
        args += ["--data=Features", f"--data.root={save_features(views=10)}", "--save=[probabilities]"]
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_:
            patch.setenv("FAULT", f"25 0 {stop:d}")
            main(["test", *args, "--output=run"])
        assert exit_.value.code
        assert not Path("run/results.json").exists()
        Path("steps0.log").unlink()
        return args

    return run


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("model", ["Online", "Episodic"])
def test_a_resumed_run_equals_an_unbroken_one(model, stop, interrupted):
    args = interrupted(model, stop)
    run_test(*args, "--model.batch_size=3")
    assert 16 <= len(Path("steps0.log").read_text()) < 40
    run_test(*args, output="unbroken")
    for name in ("predictions.csv", "probabilities.npy"):
        assert Path("run", name).read_bytes() == Path("unbroken", name).read_bytes()
    assert not Path("run/checkpoint.pt").exists()


def test_a_changed_run_is_refused_and_nothing_is_lost(interrupted, refusal):
    args = interrupted()
    checkpoint = Path("run/checkpoint.pt").read_bytes()
    for change, cause in [
        ("--model.lr=0.1", "model.lr was 0.5 and is now 0.1"),
        ("--seed_everything=1", "seed_everything was 0"),
        ("--data.order=file", "data.order"),
        ("--model.prompts=photo", "was"),
        ("--save=[]", "saving probabilities"),
    ]:
        assert cause in refusal("test", *args, change, "--output=run")
    save_features(views=10, features=-np.load("features.npz")["features"])
    assert "digest of the features" in refusal("test", *args, "--output=run")
    assert Path("run/checkpoint.pt").read_bytes() == checkpoint


def test_two_runs_cannot_share_a_folder(interrupted, refusal):
    args = interrupted()
    with FileLock("run/.lock"):
        assert "Another run is writing" in refusal("test", *args, "--output=run")


def test_a_full_disk_loses_nothing(interrupted, refusal, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    args = interrupted()
    before = {file.name: file.read_bytes() for file in Path("run").iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in refusal("test", *args, "--output=run")
    assert before == {file.name: file.read_bytes() for file in Path("run").iterdir()}
    assert run_test(*args)["samples"] == 40


@pytest.mark.parametrize("step", [8, 16, 20])
def test_a_chain_resumes_with_its_resets(step, tiny, monkeypatch):
    def run(output):
        part = {"class_path": "Features", "init_args": {"root": save_features(samples=15)}}
        return evaluate(Online(backbone=tiny, lr=0.9), Chain([part, part], reset=True), output).predictions

    expected = run("unbroken")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setenv("FAULT", f"{step} 0 {signal.SIGTERM:d}")
        run("run")
    np.testing.assert_equal(run("run"), expected)


def test_a_damaged_checkpoint_is_named(tiny):
    Path("run").mkdir()
    Path("run/checkpoint.pt").write_text("something else")
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        evaluate(Online(backbone=tiny), Features(save_features()), "run")
