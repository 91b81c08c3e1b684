"""Times lightning_tta against the usual way: `python -m speed --help`."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # the literal twins are the baselines too
