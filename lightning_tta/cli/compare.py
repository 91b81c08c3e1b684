"""The `compare` command."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from jsonargparse import Namespace

from lightning_tta.cli.parser import PROGRAM, Parser, cause_of
from lightning_tta.compare.formats import as_text
from lightning_tta.compare.output import PAGE, claimed, require_ours, write_all
from lightning_tta.compare.plan import Given, Plan, caveats_from
from lightning_tta.compare.published import PublishedTable
from lightning_tta.compare.running import Runner, as_config
from lightning_tta.compare.summary import summarise
from lightning_tta.compare.tables import Tables
from lightning_tta.data.names import GROUPS
from lightning_tta.data.standard import StandardBenchmark
from lightning_tta.errors import InputError, log
from lightning_tta.evaluation.folder import new_folder
from lightning_tta.methods import Method
from lightning_tta.process import exit_on_sigterm

ENTRY = "Each is a name, or {class_path, init_args, name, skip}"
FAILED = 1  # the status if a cell failed; a refused plan gives 2


class CompareParser(Parser):
    """Here --model and --data hold options for every entry, and choose no class."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        remedy = "Write lists as --methods=[ZeroShot,IMA], and a method's own options in its init_args"
        raise InputError(f"{cause_of(message)}. {remedy}; see `{self.prog} --help`.") from ex

    def _without_inheritance(self, args: list[str]) -> list[str]:
        return args


def make_parser() -> Parser:
    parser = CompareParser(prog=f"{PROGRAM} compare", description="Run methods × benchmarks × backbones × seeds.")
    add = parser.add_argument
    add("-c", "--config", action="config", help="A YAML file with these options. Several stack.")
    add("--methods", type=list[Given], default=[], help=f"{ENTRY}.")
    add("--benchmarks", type=list[Given], default=["Digits"], help=f"{ENTRY}. The groups: {', '.join(GROUPS)}.")
    add("--backbones", type=list[str], default=["ViT-B-16"], help="As for --model.backbone in `test`.")
    add("--seeds", type=list[int], default=[0], help="Each draws the order and, for an episodic method, the views.")
    add("--root", type=str | None, help="The folder that holds the benchmarks.")
    add("--output", type=str | None, help="The folder; by default a new one under runs/. Finished cells are kept.")
    add("--cold", type=bool, default=False, help="Time each cell in a process of its own, with no feature store.")
    add("--published", type=list[str], default=[], help="Tables whose figures to show, such as a2memory/1, ima_tma/2.")
    add("--caveats", type=list[dict], default=[], help="Each is {text, methods, benchmarks, backbones}.")
    add("--trainer.accelerator", type=str, default="auto", help="Lightning's accelerator.")
    add("--trainer.devices", type=int | list[int] | str, default=1, help="The devices that each cell is spread over.")
    parser.add_class_arguments(Method, "model", skip={"backbone", "view_seed"}, help="Options forced on every method")
    parser.add_class_arguments(StandardBenchmark, "data", skip={"root"}, help="Options forced on every benchmark")
    # Unset, so that a value which is the usual default can be forced too.
    parser.set_defaults({name: None for name in parser.get_defaults().keys() if name.startswith(("model.", "data."))})  # noqa: SIM118
    return parser


def make_plan(config: Namespace) -> Plan:
    model, data = (
        {name: value for name, value in config[group].items() if value is not None} for group in ("model", "data")
    )
    return Plan(config.methods, config.benchmarks, config.backbones, config.seeds, config.root, model, data)


def main(args: list[str]) -> None:
    parser = make_parser()
    config = parser.parse_command_line(args)
    output = Path(config.output).expanduser() if config.output else new_folder("compare")
    require_ours(output)
    published, caveats = [PublishedTable(key) for key in config.published], caveats_from(config.caveats)
    plan = make_plan(config)
    runner = Runner(plan, output, config.trainer.as_dict(), config.cold)

    repeatable = {name: value for name, value in config.as_dict().items() if name not in ("config", "output")}
    with claimed(output, as_config(repeatable)), _quiet_repeats(), _orderly_termination():
        outcomes = runner.run()
        summaries = summarise(plan, outcomes, runner.keys, published, caveats)
        tables = Tables(plan, summaries, config.published, config.cold, runner.devices)
        print(as_text(tables.every_cell()), flush=True)
        write_all(output, tables, outcomes)

    for table in published:
        if not any(table.key in each.published | each.published_costs for each in summaries):
            log.warning(f"{table.key} has no figure for these methods, backbones and benchmarks.")
    failures = {cell: run.failure for cell, run in outcomes.items() if run.failure}
    reused = sum(run.reused for run in outcomes.values())
    print(f"\n{len(outcomes) - len(failures) - reused} run, {reused} already finished, {len(failures)} failed.")
    print(f"Saved in {output}; open {PAGE} there.")
    for cell, failure in failures.items():
        print(f"failed: {cell}: {failure}", file=sys.stderr)
    if failures:
        sys.exit(FAILED)


@contextmanager
def _quiet_repeats() -> Iterator[None]:
    """Every cell on a benchmark would repeat its notes."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        known = record.getMessage() in seen
        seen.add(record.getMessage())
        return not known

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def _orderly_termination() -> Iterator[None]:
    """By default SIGTERM would leave a cell's child process running."""
    before = exit_on_sigterm()
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
