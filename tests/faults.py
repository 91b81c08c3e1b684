"""Methods that fail on cue, for runs in other processes too: `--model=faults.Online`."""

import os
from pathlib import Path

from lightning_tta import TMA, A2Memory
from lightning_tta.evaluation import callback

callback.CHECKPOINT_SECONDS, callback.CHECKPOINT_SHARE = 0, float("inf")  # so that short runs leave progress


class Failing:
    """FAULT="step rank signal" sends that signal to this process at that step."""

    def adapt(self, features, logits):
        self.calls = getattr(self, "calls", 0) + 1
        with Path(f"steps{self.global_rank}.log").open("a") as log:
            log.write(".")
        step, rank, signal = map(int, os.environ.get("FAULT", "0 0 0").split())
        if (self.calls, self.global_rank) == (step, rank):
            os.kill(os.getpid(), signal)
        return super().adapt(features, logits)


class Online(Failing, A2Memory):
    pass


class Episodic(Failing, TMA):
    pass
