import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from speed import runs, steps
from speed.inputs import Inputs
from speed.timing import HEADER

CPU_CASES = [
    steps.a2memory_step,
    steps.alignment_step,
    steps.views,
    steps.overhead,
    runs.single_view,
    runs.a2memory_run,
    runs.table_of_methods,
    runs.warm_run,
]
GPU_CASES = [runs.gpu_runs]
CASES = {case.__name__: case for case in CPU_CASES + GPU_CASES}


def main() -> None:
    parser = argparse.ArgumentParser("python -m speed", description="Time lightning_tta against the usual way.")
    parser.add_argument("--full", action="store_true", help="sizes that give steady figures, in about 12 minutes")
    parser.add_argument(
        "--gpu", action="store_true", help="the GPU tests and timings, with random weights and no network"
    )
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files to use in place of generated ones")
    parser.add_argument("--only", nargs="+", choices=CASES, help="only these cases")
    options = parser.parse_args()
    if options.gpu and not torch.cuda.is_available():
        parser.error("--gpu needs a CUDA device")
    if options.photos and not options.photos.is_dir():
        parser.error(f"{options.photos} is not a folder")
    status = subprocess.call([sys.executable, "-m", "pytest", "-q", "tests/test_gpu.py"]) if options.gpu else 0

    device = "cuda" if options.gpu else "cpu"
    hardware = torch.cuda.get_device_name() if options.gpu else torch.backends.cpu.get_cpu_capability()
    print(f"torch {torch.__version__}, {hardware}, {torch.get_num_threads()} threads of {os.cpu_count()}\n\n{HEADER}")
    cases = [CASES[name] for name in options.only] if options.only else GPU_CASES if options.gpu else CPU_CASES
    details = []
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        inputs = Inputs(Path(folder), options.full, device, options.photos, random_weights=options.gpu)
        for case in cases:
            for row in case(inputs):
                print(row, flush=True)
                details += [f"- {row.work}: {row.detail}"] if row.detail else []
    print("", *details, sep="\n")
    sys.exit(status)


main()
