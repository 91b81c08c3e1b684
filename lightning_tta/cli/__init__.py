"""The command line: it picks the command, and turns a failure into one line."""

import logging
import signal
import sys
import warnings
from importlib import import_module

from lightning.fabric.utilities.exceptions import MisconfigurationException

from lightning_tta.errors import InputError, suggestion

COMMANDS = {
    "test": "Evaluate a method on a benchmark.",
    "predict": "Label a folder of images, given the class names.",
    "compare": "Run methods × benchmarks × backbones × seeds, and write the tables and plots.",
    "sweep": "Run a W&B sweep file locally, with no account or server.",
    "report": "Plot finished runs, as files and in one HTML page.",
    "attributes": "Write an attribute bank for a list of classes with a language model.",
}
USAGE = "usage: python -m lightning_tta COMMAND [--help] [options]\n\n" + "\n".join(
    f"  {name:12}{summary}" for name, summary in COMMANDS.items()
)


def main(args: list[str] | None = None) -> None:
    command, *options = (sys.argv[1:] if args is None else args) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    for chatty in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # between Lightning and torch: nothing a user can act on
    try:
        if command not in COMMANDS:
            raise InputError(f"Unknown command {command!r}.{suggestion(command, COMMANDS)} Use {', '.join(COMMANDS)}.")
        import_module(f"lightning_tta.cli.{command}").main(options)
    except (InputError, MisconfigurationException, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
