import os
import subprocess
import sys
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from helpers import REPOSITORY


def test_the_wheel_runs_on_its_own(tiny):
    (wheel,) = WheelBuilder(str(REPOSITORY)).build(directory=str(Path.cwd()), versions=["standard"])
    subprocess.run([sys.executable, "-m", "zipfile", "--extract", wheel, "site"], check=True)
    command = [sys.executable, "-m", "lightning_tta", "test", "--model=A2Memory", f"--model.backbone={tiny}"]
    finished = subprocess.run(command, env=os.environ | {"PYTHONPATH": "site"}, capture_output=True, text=True)
    assert "on Digits, 300 samples" in finished.stdout, finished.stderr
    assert "generic attribute" not in finished.stderr
