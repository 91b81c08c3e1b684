import re
from statistics import fmean

import pytest
import torch
from helpers import REPOSITORY

from lightning_tta import Task
from lightning_tta.cli.compare import make_parser, make_plan
from lightning_tta.compare.formats import Table, Text, as_latex, as_markdown, as_text, latex_text
from lightning_tta.compare.plan import caveats_from
from lightning_tta.compare.published import ROUNDING, SUITES, PublishedTable, benchmark_key, tables
from lightning_tta.compare.summary import columns
from lightning_tta.data.digits import CLASSNAMES
from lightning_tta.data.names import CROSS_DATASET, IMAGENET_SHIFTS

CONFIGS = sorted((REPOSITORY / "configs" / "compare").glob("*.yaml"))
AWKWARD = "[a|b] & 5% $x_1$ <b>#\\input{f}\n~^ --λ"
TABLE = Table("T", "Caption.", [[Text("Method"), Text("A")], [Text(AWKWARD), Text("1.0 ± 0.1", (AWKWARD, "Two."))]], 1)


def test_markdown_keeps_names_as_text():
    escaped = r"\[a\|b\] \& 5% \$x\_1\$ \<b\>\#\\input{f} \~^ --λ"
    assert as_markdown(TABLE).splitlines()[4:] == [
        "| Method | A |",
        "| --- | ---: |",
        f"| {escaped} | 1.0 ± 0.1<sup>a,b</sup> |",
        *("", f"<sup>a</sup> {escaped}", "", "<sup>b</sup> Two."),
    ]


def test_latex_keeps_names_as_text():
    escaped = (
        r"{[}a\textbar{}b{]} \& 5\% \$x\_1\$ \textless{}b\textgreater{}\#\textbackslash{}input\{f\} "
        r"\textasciitilde{}\textasciicircum{} -{}-$\lambda$"
    )
    assert escaped + r" & 1.0 $\pm$ 0.1\textsuperscript{a,b} \\" in as_latex(TABLE).splitlines()
    assert as_latex(TABLE).count(escaped) == 2
    assert latex_text("Δη") == r"$\Delta$$\eta$"


def test_the_terminal_gets_no_control_characters():
    assert "\x1b" not in as_text(Table("T", "", [[Text("a\x1b[2Jb")]], 1))


def test_every_note_has_its_own_mark():
    assert len(set(Table("T", "", [[Text("", tuple(map(str, range(80))))]], 1).marks().values())) == 80


def test_the_published_figures_give_the_papers_own_means():
    checked, differing = 0, []
    for key, backbones in tables().items():
        for backbone, rows in backbones.items():
            for method, row in rows.items():
                for suite, members in SUITES.items():
                    if suite in row and members <= row.keys():
                        checked += 1
                        if abs(fmean(row[name] for name in members) - row[suite]) > ROUNDING:
                            differing.append((key, backbone, method))
    assert checked == 130
    # These are printed so.
    assert differing == [
        ("a2memory/1", "RN50", "ADAPT"),
        ("ima_tma/1", "ViT-B-32", "ZeroShot"),
        ("ima_tma/9", "RN50", "TMA"),
    ]


def test_a_figure_belongs_to_its_table():
    zero_shot = [PublishedTable(key).figure("ViT-B-16", "ZeroShot", ["EuroSAT"]) for key in ("a2memory/1", "ima_tma/6")]
    assert [figure.accuracy for figure in zero_shot] == [50.42, 42.22]
    table = PublishedTable("a2memory/1")
    assert table.figure("ViT-B-32", "TDA", ["DTD"]) is None
    assert table.figure("RN50", "TDA", ["DTD", "ImageNet"]) is None
    assert table.figure("RN50", "TDA", ["DTD", "EuroSAT"]).accuracy == pytest.approx((43.74 + 42.11) / 2)
    misprinted = table.figure("RN50", "ADAPT", list(CROSS_DATASET))
    assert misprinted.accuracy == 62.82 and "62.76" in misprinted.notes[0]
    fog = [benchmark_key("ImageNetC", {"corruption": "fog", "severity": severity}) for severity in (5, 3)]
    assert PublishedTable("a2memory/7").figure("RN50", "TDA", fog[:1]).accuracy == 23.76
    assert PublishedTable("a2memory/7").figure("RN50", "TDA", fog[1:]) is None


def test_a_whole_suite_gets_a_mean_of_its_own():
    found = columns({name: name for name in ("ImageNet", *IMAGENET_SHIFTS)})
    assert list(found)[5:] == ["Shifts mean", "Mean"] and found["Shifts mean"] == list(IMAGENET_SHIFTS)
    assert list(columns({name: name for name in ("ImageNet", *IMAGENET_SHIFTS[1:])}))[4:] == ["Mean"]
    assert columns({"Mean": "DTD", "b": "EuroSAT"})["Mean"] == ["Mean"]


def test_every_published_table_has_a_config():
    assert {config.stem.replace("_table", "/") for config in CONFIGS} == {*tables(), "demo"}


@pytest.mark.parametrize("file", CONFIGS, ids=lambda file: file.stem)
def test_each_config_instantiates_and_has_its_tables_rows_and_columns(file):
    config = make_parser().parse_command_line([f"--config={file}"])
    plan = make_plan(config)  # which builds every entry
    for cell in {(cell.method, cell.backbone): cell for cell in plan.cells if "CoOp" not in cell.method}.values():
        plan.method(cell).configure(Task(CLASSNAMES, "Digits"), torch.device("cpu"))
    for caveat in caveats_from(config.caveats):
        assert set(caveat.methods) <= plan.methods.keys() and set(caveat.benchmarks) <= plan.benchmarks.keys()
        assert set(caveat.backbones) <= set(plan.backbones)
    if file.stem == "demo":
        return
    assert config.published == [re.sub("_table", "/", file.stem)]
    printed = tables()[config.published[0]]
    rows = {(backbone, method): row for backbone, methods in printed.items() for method, row in methods.items()}
    assert {(cell.backbone, cell.method) for cell in plan.cells} == rows.keys()
    keys = {benchmark_key(each.kind.__name__, each.config.init_args.as_dict()) for each in plan.benchmarks.values()}
    for row in rows.values():
        assert keys == set().union(*(SUITES.get(name, {"ImageNet" if name == "cost" else name}) for name in row))
