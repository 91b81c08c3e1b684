"""What is to be compared."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from pydoc import locate
from typing import Any

from jsonargparse import Namespace

from lightning_tta.cli.parser import PROGRAM, Parser, instantiating
from lightning_tta.data import Benchmark
from lightning_tta.data.names import GROUPS
from lightning_tta.errors import InputError, require, suggestion
from lightning_tta.methods import Method

# An entry as the user writes it. With dict[str, Any], jsonargparse would read each name and text again as YAML.
Given = str | dict
ENTRY_KEYS: dict[str, Any] = {"class_path": str, "init_args": dict, "name": str, "skip": list}
CAVEAT_KEYS: dict[str, Any] = {"text": str, "methods": list, "benchmarks": list, "backbones": list}
EXAMPLES = {"methods": "ZeroShot,IMA", "benchmarks": "Digits", "backbones": "RN50", "seeds": "0,1,2"}
WHERE_TAKEN = ("subset", "workers")  # forced options that mean nothing to a benchmark without them
MAX_SEED = 2**32 - 1
MAX_CELLS = 100_000


@dataclass(frozen=True)
class Entry:
    """A row or a column of the tables."""

    name: str
    group: str  # model or data, as in the `test` command
    config: Namespace  # checked, with every option
    skip: list[str] = field(default_factory=list)  # names of what it is not run with
    notes: list[str] = field(default_factory=list)

    @property
    def kind(self) -> Any:
        return locate(self.config.class_path)

    def build(self, **options: Any) -> Any:
        """An instance, with these options in place of the entry's."""
        config = self.config.clone()
        for name, value in options.items():
            config[f"init_args.{name}"] = value
        with instantiating():
            return _parser(self.group).instantiate(Namespace(**{self.group: config}))[self.group]


@dataclass(frozen=True)
class Cell:
    """One run. Methods and benchmarks are given by their entries' names."""

    benchmark: str
    backbone: str
    method: str
    seed: int

    def __str__(self) -> str:
        return f"{self.method} with {self.backbone} on {self.benchmark}, seed {self.seed}"


@dataclass(frozen=True)
class Caveat:
    """Why some published figures cannot be compared with ours. An empty list stands for all."""

    text: str
    methods: list[str] = field(default_factory=list)
    benchmarks: list[str] = field(default_factory=list)
    backbones: list[str] = field(default_factory=list)

    def covers(self, method: str, benchmark: str, backbone: str) -> bool:
        scopes = [(method, self.methods), (benchmark, self.benchmarks), (backbone, self.backbones)]
        return all(name in names or not names for name, names in scopes)


class Plan:
    def __init__(
        self,
        methods: list[Given],
        benchmarks: list[Given],
        backbones: list[str],
        seeds: list[int],
        root: str | None = None,
        forced_model: dict[str, Any] | None = None,
        forced_data: dict[str, Any] | None = None,
    ) -> None:
        """Check all that can be checked without the data. Forced options replace those of every entry."""
        self.forced_model, self.forced_data = forced_model or {}, forced_data or {}
        rows = [_method(_fields(given, "method"), self.forced_model) for given in methods]
        columns = [
            _benchmark(member, root, self.forced_data)
            for given in benchmarks
            for member in _members(_fields(given, "benchmark"))
        ]
        self.backbones, self.seeds = [name if ":" in name else name.replace("/", "-") for name in backbones], seeds
        _require_distinct("methods", [entry.name for entry in rows])
        _require_distinct("benchmarks", [entry.name for entry in columns])
        _require_distinct("backbones", self.backbones)
        _require_distinct("seeds", seeds)
        require(all(0 <= seed <= MAX_SEED for seed in seeds), f"--seeds must be from 0 to {MAX_SEED}.")
        count = len(rows) * len(columns) * len(backbones) * len(seeds)
        require(count <= MAX_CELLS, f"The plan has {count:,} cells. Split it into plans of at most {MAX_CELLS:,}.")
        self.methods = {entry.name: entry for entry in rows}
        self.benchmarks = {entry.name: entry for entry in columns}

        # Cells that share features follow one another, so even a small store serves them.
        self.cells = [
            Cell(column.name, backbone, row.name, seed)
            for column in columns
            for backbone in self.backbones
            for seed in seeds
            for row in rows
            if not {backbone, column.name} & set(row.skip) and not {backbone, row.name} & set(column.skip)
        ]
        require(self.cells, "Every cell is skipped. Change an entry's `skip`, or --backbones.")
        for entry in columns:
            with naming(entry.name):
                entry.build()
        for name, backbone in dict.fromkeys((cell.method, cell.backbone) for cell in self.cells):
            with naming(f"{name} with {backbone}"):
                self.methods[name].build(backbone=backbone)

    def method(self, cell: Cell, **options: Any) -> Method:
        entry = self.methods[cell.method]
        views = {"view_seed": cell.seed} if entry.kind.episodic else {}
        return entry.build(backbone=cell.backbone, **views, **options)


@contextmanager
def naming(part: str) -> Iterator[None]:
    """Say which part of the plan is refused."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{part}: {error}") from error


def caveats_from(given: list[dict]) -> list[Caveat]:
    for fields in given:
        _require_keys(fields, CAVEAT_KEYS, "caveat")
    return [Caveat(**fields) for fields in given]


def _fields(given: Given, kind: str) -> dict[str, Any]:
    fields = {"class_path": given} if isinstance(given, str) else {k: v for k, v in given.items() if v is not None}
    _require_keys(fields, ENTRY_KEYS, kind)
    return {"init_args": {}, "skip": []} | fields


def _require_keys(fields: dict[str, Any], types: dict[str, Any], kind: str) -> None:
    first = next(iter(types))
    require(fields.get(first), f"The {kind} {fields} has no `{first}`. Add it.")
    for key, value in fields.items():
        unknown = f"The {kind} {fields[first]} has the unknown key {key!r}.{suggestion(str(key), types)}"
        require(key in types, f"{unknown} The keys are {', '.join(types)}.")
        shape = {str: "text, in quotes", dict: "a mapping of options", list: "a list of names"}[types[key]]
        well_formed = isinstance(value, types[key]) and all(isinstance(each, str) for each in value)
        require(well_formed, f"In the {kind} {fields[first]}, give `{key}` as {shape}, not {value!r}.")


def _method(fields: dict[str, Any], forced: dict[str, Any]) -> Entry:
    entry = _entry("model", fields, forced, fields["class_path"].rpartition(".")[2], fields["init_args"])
    require("backbone" not in fields["init_args"], f"{entry.name} sets its own backbone. Use --backbones, and `skip`.")
    require(
        "view_seed" not in fields["init_args"] or not entry.kind.episodic,
        f"{entry.name} is episodic, so --seeds sets its view seed. Drop view_seed.",
    )
    return entry


def _members(fields: dict[str, Any]) -> list[dict[str, Any]]:
    """A group's benchmarks, each with the group's options."""
    group = fields["class_path"]
    if group not in GROUPS:
        return [fields]
    require("name" not in fields, f"The group {group} has a column for each member. Drop its name.")
    return [fields | member | {"init_args": member["init_args"] | fields["init_args"]} for member in GROUPS[group]]


def _benchmark(fields: dict[str, Any], root: str | None, forced: dict[str, Any]) -> Entry:
    class_path, options = fields["class_path"], fields["init_args"]
    try:
        known = _parser("data").parse_object({"data": {"class_path": class_path}}, _skip_validation=True).data
    except InputError as error:
        raise InputError(f"{error}{suggestion(class_path, GROUPS)} The groups are {', '.join(GROUPS)}.") from error
    if root and "init_args.root" in known:
        options = {"root": root} | options
    forced = {name: value for name, value in forced.items() if name not in WHERE_TAKEN or f"init_args.{name}" in known}
    title, shown = class_path.rpartition(".")[2], {name: value for name, value in options.items() if name != "root"}
    if title in ("Features", "ImageFolder") and "root" in options:
        title = Path(str(options["root"])).stem
    elif title == "ImageNetC" and "corruption" in shown:
        title = str(shown.pop("corruption"))
        shown = {name: value for name, value in shown.items() if (name, value) != ("severity", 5)}
    return _entry("data", fields | {"init_args": options}, forced, title, shown)


def _entry(group: str, fields: dict[str, Any], forced: dict[str, Any], title: str, shown: dict[str, Any]) -> Entry:
    """Unless it is given a name, an entry is called by its title and the options in `shown`."""
    options = fields["init_args"]
    listed = ", ".join(f"{name}={value}" for name, value in shown.items() if name not in forced)
    name = fields.get("name") or (f"{title} ({listed})" if listed else title)
    with naming(name):
        given = {"class_path": fields["class_path"], "init_args": options | forced}
        config = _parser(group).parse_object({group: given})[group]
    replaced = [
        f"--{group}.{option}={value} replaces this entry's {options[option]}."
        for option, value in forced.items()
        if options.get(option, value) != value
    ]
    return Entry(name, group, config, fields["skip"], replaced)


@cache
def _parser(group: str) -> Parser:
    """It reads an entry just as `test` reads its --model or --data."""
    parser = Parser(prog=f"{PROGRAM} test", parser_mode="yaml")
    parser.add_lightning_class_args({"model": Method, "data": Benchmark}[group], group, subclass_mode=True)
    return parser


def _require_distinct(option: str, names: list[Any]) -> None:
    require(names, f"--{option} is empty. Give a list, such as --{option}=[{EXAMPLES[option]}].")
    name, count = Counter(names).most_common(1)[0]
    remedy = "Drop one, or give each a `name`." if option in ("methods", "benchmarks") else "Drop one."
    require(count == 1, f"--{option} holds {name} twice. {remedy}")
