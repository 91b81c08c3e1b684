"""Real processes on the CPU, joined by gloo."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import REPOSITORY, assert_same_predictions, run_test

COMMAND = ["-m", "lightning_tta", "test", "--trainer.accelerator=cpu", "--output=run"]


def python(*args, fault="0 0 0", **variables):
    """Returns once every rank has ended, since they all hold the pipes."""
    path = os.pathsep.join([str(REPOSITORY), str(REPOSITORY / "tests")])
    environment = os.environ | {"PYTHONPATH": path, "FAULT": fault, "OMP_NUM_THREADS": "1", **variables}
    return subprocess.run([sys.executable, *args], env=environment, capture_output=True, text=True, timeout=600)


def on_one_device(tiny, model, size):
    """The run's options, after running it into alone/. That fills the store."""
    args = [f"--model=faults.{model}", f"--model.backbone={tiny}", "--model.lr=0.5", "--model.views=10"]
    run_test(*args, f"--data.size={size}", output="alone")
    Path("steps0.log").unlink()
    return [*args, f"--data.size={size}"]


def assert_equals_one_device(finished):
    assert finished.returncode == 0, finished.stderr
    assert_same_predictions("run", "alone")


def steps(rank):
    return len(Path(f"steps{rank}.log").read_text())


def test_uneven_shards_score_each_sample_once(tiny):
    finished = python(*COMMAND, *on_one_device(tiny, "Episodic", 20), "--trainer.devices=3")
    assert_equals_one_device(finished)
    assert [steps(rank) for rank in range(3)] == [7, 7, 6]
    assert finished.stdout.count("Saved in") == 1


def test_a_plain_trainer_is_exact_even_with_an_empty_shard(tiny):
    Path("script.py").write_text(
        "import json, lightning, lightning_tta\n"
        "trainer = lightning.Trainer(accelerator='cpu', devices=2)\n"
        f"(metrics,) = trainer.test(lightning_tta.TMA(backbone={tiny!r}), lightning_tta.Digits(size=1))\n"
        "json.dump(metrics, open(f'{trainer.global_rank}.json', 'w'))\n"
    )
    finished = python("script.py")
    assert finished.returncode == 0, finished.stderr
    alone = run_test("--model=TMA", f"--model.backbone={tiny}", "--data.size=1")
    for rank in range(2):
        metrics = json.loads(Path(f"{rank}.json").read_text())
        assert (metrics["samples"], metrics["calibration_error"]) == pytest.approx((1, alone["calibration_error"]))


def test_an_online_method_under_torchrun_shares_the_encoding(tiny):
    args = on_one_device(tiny, "Online", 11)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    assert_equals_one_device(python(*torchrun, *COMMAND, *args, "--trainer.devices=2", "--model.store=cold"))
    assert json.loads(Path("run/results.json").read_text())["encoded_images"] == 110


@pytest.mark.parametrize(("model", "rank", "stop"), [("Episodic", 1, signal.SIGKILL), ("Online", 0, signal.SIGTERM)])
def test_a_rank_that_dies_fails_the_run_which_then_resumes(model, rank, stop, tiny):
    args = on_one_device(tiny, model, 31)
    assert python(*COMMAND, *args, "--trainer.devices=2", fault=f"12 {rank} {stop:d}").returncode != 0
    assert not Path("run/results.json").exists()
    Path("steps0.log").unlink()
    run_test(*args)
    assert 0 < steps(0) < 31
    assert_same_predictions("run", "alone")


def test_a_killed_run_resumes_on_more_devices(tiny):
    args = on_one_device(tiny, "Online", 31)
    assert python(*COMMAND, *args, fault=f"20 0 {signal.SIGKILL:d}").returncode == -signal.SIGKILL
    assert_equals_one_device(python(*COMMAND, *args, "--trainer.devices=2"))
    assert 0 < steps(1) < 31


def test_two_nodes_as_slurm_starts_them(tiny):
    args = [*COMMAND, *on_one_device(tiny, "Episodic", 7), "--trainer.num_nodes=2"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "SLURM_JOB_NAME": "tta"}
    job |= {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_NNODES": "2", "SLURM_LOCALID": "0"}
    with ThreadPoolExecutor() as pool:
        nodes = [pool.submit(python, *args, **job, SLURM_PROCID=node, SLURM_NODEID=node) for node in "01"]
    for node in nodes:
        assert_equals_one_device(node.result())
    assert [steps(rank) for rank in range(2)] == [4, 3]
