"""The `sweep` command."""

from argparse import ArgumentParser
from pathlib import Path
from typing import NoReturn

from lightning_tta.cli.parser import PROGRAM
from lightning_tta.encoders.store import key_of
from lightning_tta.errors import InputError, require
from lightning_tta.sweep.file import read_sweep
from lightning_tta.sweep.options import extra_options
from lightning_tta.sweep.plot import draw
from lightning_tta.sweep.summary import CSV, JSON, PLOT, Summary
from lightning_tta.sweep.trials import TRIALS, Trials


class _Parser(ArgumentParser):
    """Unlike jsonargparse's, it can leave the options that it does not know to the `test` command."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog=f"{PROGRAM} sweep",
        description="Run a W&B sweep file locally, with no account or server.",
        epilog="Any other option, such as --data=Caltech101, goes after the file and is passed to `test`.",
        allow_abbrev=False,
    )
    parser.add_argument("file", type=Path, help="A grid or random sweep, such as one in sweeps/.")
    parser.add_argument("--output", type=Path, help="The sweep's folder; by default one under runs/.")
    parser.add_argument("--count", type=int, help="At most this many points; by default the file's run_cap.")
    parser.add_argument("--draw_seed", type=int, default=0, help="Draws the points of a random sweep.")
    return parser


def main(args: list[str]) -> None:
    own, others = build_parser().parse_known_args(args)
    sweep = read_sweep(own.file.expanduser(), own.count, own.draw_seed)
    options = [*sweep.options, *extra_options(), *others]
    output = (own.output or Path("runs", f"sweep_{sweep.name}_{key_of(options).hex()[:6]}")).expanduser()
    require(not output.is_file(), f"{output} is a file, not a folder. Choose another --output.")
    taken = [] if (output / TRIALS).is_dir() else [name for name in (JSON, CSV, PLOT) if (output / name).exists()]
    require(not taken, f"{output} already holds {' and '.join(taken)}, which would be lost. Choose another --output.")

    trials = Trials(options, sweep.points)
    trials.run(output)
    summary = Summary(sweep, trials.all)
    summary.write(output)
    draw(summary, output / PLOT)
    print(summary.text(), f"Saved in {output}", sep="\n")
    failed = sum(trial.status == "failed" for trial in trials.all)
    require(not failed, f"{failed} of {len(trials.all)} trials failed. See `reason` in {output / CSV}.")
