"""The `attributes` command."""

import math
from pathlib import Path

from lightning_tta.cli.parser import PROGRAM, Parser
from lightning_tta.data.classnames import read_classnames
from lightning_tta.data.names import BENCHMARKS
from lightning_tta.errors import InputError, require, suggestion
from lightning_tta.prompts import DEFAULT_ATTRIBUTES
from lightning_tta.prompts.bank import read_bank, shipped_bank
from lightning_tta.prompts.endpoint import KEY_VARIABLE, Endpoint
from lightning_tta.prompts.writer import BankWriter

RANGES = {"num_attributes": (1, 100), "workers": (1, 256), "retries": (0, 20)}


def build_parser() -> Parser:
    description = f"Write an attribute bank with a language model. The key, if one is needed, is in {KEY_VARIABLE}."
    parser = Parser(prog=f"{PROGRAM} attributes", description=description)
    parser.add_argument("--classes", type=list[str] | str | None, help="[cat,dog], or a file of one name a line.")
    parser.add_argument("--benchmark", type=str | None, help="A --data name, whose classes to describe instead.")
    parser.add_argument("--output", type=str, required=True, help="The .json file to write. It must be new.")
    parser.add_argument("--num_attributes", type=int, default=DEFAULT_ATTRIBUTES, help="Sentences for each class.")
    parser.add_argument("--llm", type=str, default="gpt-4o", help="The language model, as the endpoint names it.")
    parser.add_argument("--base_url", type=str | None, help="The endpoint; by default OPENAI_BASE_URL, or OpenAI's.")
    parser.add_argument("--workers", type=int, default=8, help="Requests at once.")
    parser.add_argument("--retries", type=int, default=4, help="Further tries after a failed request or a bad reply.")
    parser.add_argument("--timeout", type=float, default=300.0, help="Seconds to wait for a reply.")
    return parser


def main(args: list[str]) -> None:
    # The parser would quote an unknown option with its value.
    given_key = any(arg.startswith("--") and arg.partition("=")[0].endswith("key") for arg in args)
    require(not given_key, f"Others can see a command line. Put the key in the variable {KEY_VARIABLE}.")
    options = build_parser().parse_command_line(args)
    for name, (low, high) in RANGES.items():
        require(low <= options[name] <= high, f"--{name} must be from {low} to {high}, not {options[name]}.")
    require(0 < options.timeout < math.inf, f"--timeout must be above 0, not {options.timeout}.")
    require((options.classes is None) != (options.benchmark is None), "Give either --classes or --benchmark.")
    classnames = read_classnames(options.classes) if options.benchmark is None else _classes_of(options.benchmark)

    output = Path(options.output).expanduser()
    endpoint = Endpoint(options.llm, options.base_url, options.retries, options.timeout)
    BankWriter(classnames, options.num_attributes, output, endpoint).write(options.workers)
    print(f"Described {len(classnames):,} classes by {options.num_attributes} attributes. Saved in {output}")


def _classes_of(benchmark: str) -> list[str]:
    """The shipped bank lists them, so the images are not needed."""
    shipped = shipped_bank(benchmark) if benchmark in BENCHMARKS else None
    if shipped is None:
        remedy = f"Choose from {', '.join(BENCHMARKS)}, or give --classes."
        raise InputError(f"Unknown benchmark {benchmark!r}.{suggestion(benchmark, BENCHMARKS)} {remedy}")
    return read_bank(shipped).classnames
