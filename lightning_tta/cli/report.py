"""The `report` command."""

from pathlib import Path
from typing import Literal

from lightning_tta.cli.parser import PROGRAM, Parser
from lightning_tta.errors import require
from lightning_tta.evaluation.folder import PREDICTIONS, RESULTS
from lightning_tta.report.page import is_report, write_report


def main(args: list[str]) -> None:
    parser = Parser(prog=f"{PROGRAM} report", description="Plot finished runs, as files and in one HTML page.")
    parser.add_argument("folders", nargs="+", help="Run folders, or folders that hold them at any depth.")
    parser.add_argument("--output", type=str, default="report.html", help="The page. Its figures go beside it.")
    parser.add_argument("--format", type=Literal["pdf", "svg"] | None, help="Write the figures in this format too.")
    options = parser.parse_command_line(args)
    page = Path(options.output).expanduser()
    require(page.suffix.lower() in (".html", ".htm"), f"--output={page} is not a page. Name an .html file.")
    require(not page.exists() or is_report(page), f"{page} exists and is not a report. Choose another --output.")
    runs: dict[Path, Path] = {}  # by where they really are, so that a run named twice counts once
    for folder in (Path(name).expanduser() for name in options.folders):
        found = sorted(file.parent for file in folder.rglob(RESULTS) if file.with_name(PREDICTIONS).exists())
        require(found, f"{folder} holds no finished run. Give a folder that `test`, `compare` or `sweep` wrote.")
        runs |= {run.resolve(): run for run in found}
    write_report({str(run): run for run in runs.values()}, page, formats=[options.format] if options.format else [])
    print(f"Plotted {len(runs):,} {'run' if len(runs) == 1 else 'runs'}. Saved in {page}")
