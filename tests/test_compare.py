import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, stdev

import pytest
import yaml
from conftest import save_backbone
from helpers import assert_same_predictions, photo, read_rows, run_test, save_features

from lightning_tta import Method
from lightning_tta.cli import main
from lightning_tta.compare import output, published, running
from lightning_tta.compare.identity import code_digest
from lightning_tta.evaluation import callback
from lightning_tta.methods import PixelMethod
from lightning_tta.report.page import write_report


class Fragile(Method):
    """Online, and raises `fault` at the twentieth sample of the streams that `seeds` draw."""

    fault, seeds, steps = None, (), 0

    def reset(self):
        self.state.total = 0

    def adapt(self, features, logits):
        Fragile.steps += 1
        if Fragile.steps % 20 == 0 and self.seed in self.seeds:
            raise self.fault
        self.state.total = 0.9 * self.state.total + logits[0]
        return logits[0] - 0.1 * self.state.total


class Serial(PixelMethod):
    def adapt(self, views, logits):
        return logits[0]


FRAGILE = f"{__name__}.Fragile"


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They take longer than all else."""
    monkeypatch.setattr(output, "write_report", lambda _, path, tables: write_report({}, path, tables))
    monkeypatch.setattr(Fragile, "steps", 0)


@pytest.fixture
def options(tiny):
    def written(**given):
        features = {"class_path": "Features", "init_args": {"root": save_features()}}
        chosen = {"methods": ["ZeroShot"], "benchmarks": [features], "backbones": [tiny], "output": "out"} | given
        Path("plan.yaml").write_text(yaml.safe_dump(chosen))
        return ["compare", "--config=plan.yaml", "--trainer.accelerator=cpu"]

    return written


@pytest.fixture
def compare(options, capsys):
    def run(*args, status=0, **given):
        """What it prints."""
        try:
            main([*options(**given), *args])
            assert status == 0
        except SystemExit as stop:
            assert stop.code == status
        return capsys.readouterr()

    return run


def folders():
    return [Path("out", row["folder"]) for row in read_rows("out/runs.csv") if row["folder"]]


def results():
    return [json.loads((folder / "results.json").read_text()) for folder in folders()]


def ima(**options):
    return {"class_path": "IMA", "init_args": {"views": 10, **options}}


def test_the_tables_hold_what_single_runs_give(compare, tiny):
    files = [save_features("a.npz", samples=30), save_features("b.npz", samples=50, classes=3)]
    benchmarks = [{"class_path": "Features", "init_args": {"root": file}} for file in files]
    printed = compare(methods=[FRAGILE], benchmarks=benchmarks, seeds=[0, 1]).out
    common = [f"--model={FRAGILE}", f"--model.backbone={tiny}", "--data=Features"]
    single = [
        [
            run_test(*common, f"--data.root={file}", f"--seed_everything={seed}", output=f"{file}{seed}")
            for seed in (0, 1)
        ]
        for file in files
    ]
    assert (folders()[3] / "predictions.csv").read_text() == Path("b.npz1/predictions.csv").read_text()
    rows = read_rows("out/results.csv")
    assert [row["benchmark"] for row in rows] == ["a", "b", "Mean"]
    for row, members in zip(rows, [single[:1], single[1:], single], strict=True):
        for name in ("accuracy", "zero_shot_accuracy", "calibration_error"):
            repeats = [fmean(run[name] for run in repeat) for repeat in zip(*members, strict=True)]
            assert [float(row[name]), float(row[f"{name}_std"])] == pytest.approx([fmean(repeats), stdev(repeats)])
        assert float(row["gain"]) == pytest.approx(float(row["accuracy"]) - float(row["zero_shot_accuracy"]), abs=1e-4)
        shown = f"{float(row['accuracy']):.2f} ± {float(row['accuracy_std']):.2f}"
        assert all(
            shown in text
            for text in (printed, *(Path("out", name).read_text() for name in ("tables.md", "report.html")))
        )
        assert shown.replace("±", r"$\pm$") in Path("out/tables.tex").read_text()
    assert float(rows[2]["accuracy_std"]) > 0
    assert "shared a process" in printed


def test_a_seed_draws_the_views_of_episodic_methods_only_and_all_get_the_same_samples(compare):
    digits = {"class_path": "Digits", "init_args": {"limit": 3, "order": "file"}}
    compare(
        "--data.order=shuffled",
        "--model.views=10",
        "--model.prompts=ensemble",
        methods=[ima(prompts="photo"), FRAGILE],
        benchmarks=[digits],
        seeds=[4],
    )
    assert [(run["seed"], run["settings"]["view_seed"]) for run in results()] == [(4, 4), (4, 0)]
    assert {(run["settings"]["prompts"], run["settings"]["views"]) for run in results()} == {("ensemble", 10)}
    assert [(run["encoded_texts"], run["data"]["order"]) for run in results()] == [(800, "shuffled"), (0, "shuffled")]
    row = read_rows("out/results.csv")[0]
    assert row["method"] == "IMA"
    assert "subset: 3 of 300" in row["notes"] and "replaces this entry's photo" in row["notes"]


def test_digits_gives_every_method_the_same_samples(compare, monkeypatch):
    monkeypatch.setattr("lightning_tta.data.digits.ENCODING_BUDGET", 40)
    compare(methods=["ZeroShot", ima(), ima(mode="all")], benchmarks=["Digits"])
    assert [(run["samples"], run["encoded_images"]) for run in results()] == [(4, 4), (4, 40), (4, 0)]


def test_finished_cells_are_kept_through_changes_that_decide_nothing(compare):
    compare()
    shutil.copy("features.npz", "moved.npz")
    renamed = {"class_path": "ZeroShot", "init_args": {"prompts": "photo"}, "name": "CLIP"}
    printed = compare("--model.store=false", methods=[renamed], benchmarks=["Features"], root="moved.npz", seeds=[0, 1])
    assert "1 run, 1 already finished" in printed.out
    shutil.copy("out/config.yaml", "again.yaml")
    main(["compare", "--config=again.yaml", "--output=out"])
    assert len(list(Path("out/cells").glob("*/results.json"))) == 2


def test_no_change_meets_a_stale_result(compare, tmp_path):
    for number, name in enumerate(["cat/1.png", "cat/2.png", "dog/1.png"]):
        Path("pets", name).parent.mkdir(parents=True, exist_ok=True)
        photo(number).save(Path("pets", name))
    Path("prompts.txt").write_text("a {}")
    plan = {"benchmarks": ["ImageFolder"], "root": "pets", "backbones": [save_backbone(tmp_path / "own")]}
    plan |= {"model": {"prompts": "prompts.txt"}}
    changes = [
        lambda: None,
        lambda: Path("prompts.txt").write_text("the {}"),
        lambda: photo(9).save("pets/cat/1.png"),
        lambda: Path("pets/dog").rename("pets/fox"),
        lambda: save_backbone(tmp_path / "own", seed=1),
        lambda: plan["model"].update(temperature=0.5),
        lambda: plan.update(data={"limit": 2}),
    ]
    for change in changes:
        change()
        assert "1 run, 0 already finished" in compare(**plan).out
    assert "0 run, 1 already finished" in compare(**plan).out
    assert len(list(Path("out/cells").glob("*/results.json"))) == len(changes)


def test_an_edited_method_runs_again(compare, monkeypatch):
    monkeypatch.syspath_prepend(".")
    source = "from lightning_tta import Method\nclass Own(Method):\n def adapt(self, features, logits): return {}\n"
    for body in ("logits[0]", "-logits[0]"):
        Path("own_method.py").write_text(source.format(body))
        assert "1 run, 0 already finished" in compare(methods=["own_method.Own"]).out
        del sys.modules["own_method"]


def test_the_codes_digest_covers_shared_pieces_and_no_other_method(monkeypatch):
    read = []
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name))
    code_digest("lightning_tta.methods.alignment")
    assert {"alignment.py", "adamw.py", "functional.py", "towers.py", "views.py"} <= set(read)
    assert "a2memory.py" not in read


def test_a_misplaced_or_damaged_run_fails_its_cell_alone(compare):
    compare(seeds=[0, 1, 2])
    first, second, third = folders()
    shutil.copytree(first, second, dirs_exist_ok=True)
    (third / "predictions.csv").write_text("index\n")
    printed = compare(seeds=[0, 1, 2], status=1)
    assert "holds another run" in printed.err and "1 already finished, 2 failed" in printed.out


def test_a_failed_cell_is_reported_and_the_rest_go_on(compare, monkeypatch):
    monkeypatch.setattr(Fragile, "fault", RuntimeError("out of memory"))
    monkeypatch.setattr(Fragile, "seeds", (0,))
    printed = compare(methods=[FRAGILE, "ZeroShot"], seeds=[0, 1], status=1)
    assert printed.err.splitlines()[-1].endswith("seed 0: RuntimeError: out of memory")
    fragile, zero_shot = read_rows("out/results.csv")
    assert (fragile["repeats"], fragile["accuracy_std"], zero_shot["repeats"]) == ("1", "", "2")
    assert "Only 1 of 2 repeats" in fragile["notes"] and "out of memory" in Path("out/tables.md").read_text()
    compare(methods=[FRAGILE], status=1)
    assert read_rows("out/results.csv")[0]["accuracy"] == "" and "| failed" in Path("out/tables.md").read_text()
    monkeypatch.setattr(Fragile, "seeds", ())
    assert "1 run, 3 already finished" in compare(methods=[FRAGILE, "ZeroShot"], seeds=[0, 1]).out


def test_an_interrupted_comparison_stops_and_resumes(compare, monkeypatch):
    compare("--output=unbroken", methods=[FRAGILE])
    monkeypatch.setattr(callback, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(callback, "CHECKPOINT_SHARE", 1e9)
    monkeypatch.setattr(Fragile, "fault", SystemExit(143))
    monkeypatch.setattr(Fragile, "seeds", (0,))
    compare(methods=[FRAGILE, "ZeroShot"], status=143)
    assert not list(Path("out").rglob("results.*"))
    Fragile.seeds, Fragile.steps = (), 0
    compare(methods=[FRAGILE, "ZeroShot"])
    assert 0 < Fragile.steps < 40
    name = f"cells/{folders()[0].name}/predictions.csv"
    assert Path("out", name).read_text() == Path("unbroken", name).read_text()


def test_published_figures_caveats_and_users_names(compare, monkeypatch, tiny):
    name = "=1+1: <i>"
    monkeypatch.setattr(published, "tables", lambda: {"paper/1": {tiny: {name: {"DTD": 12.5}}}})
    features = {"class_path": "Features", "init_args": {"root": save_features("d.npz", benchmark="DTD")}}
    caveats = [{"text": "Unlike: ours.", "benchmarks": ["DTD"]}, {"text": "Elsewhere.", "backbones": ["RN50"]}]
    methods = [{"class_path": "ZeroShot", "name": name}]
    printed = compare(methods=methods, benchmarks=[features], published=["paper/1"], caveats=caveats).out
    (row,) = read_rows("out/results.csv")
    assert (row["method"], row["published paper/1"], row["caveats"]) == (f"'{name}", "12.5", "Unlike: ours.")
    assert "12.50 (" in printed and "Unlike: ours." in printed and "Elsewhere." not in printed
    assert "<i>" not in Path("out/report.html").read_text()


def test_the_page_has_plots_and_counts_a_shared_run_once(compare, monkeypatch):
    monkeypatch.setattr(output, "write_report", write_report)
    compare(methods=[FRAGILE, {"class_path": FRAGILE, "name": "Twin"}])
    page = Path("out/report.html").read_text()
    assert "data:image/png" in page and page.count(", seed 0") == 1


def test_a_cold_cell_on_two_devices_has_no_store_and_the_same_predictions(compare):
    plan = {"methods": [ima()], "benchmarks": ["Digits"], "data": {"limit": 3}}
    compare(**plan)
    (warm,) = folders()
    printed = compare("--cold=true", "--trainer.devices=2", **plan).out
    (cold,) = results()
    assert (cold["devices"], cold["encoded_images"], cold["settings"]["store"]) == (2, 30, False)
    assert_same_predictions(folders()[0], warm)
    assert "1 run, 0 already" in printed and "shared a process" not in printed
    assert "1 already finished" in compare("--trainer.devices=2", **plan).out


def test_a_method_that_cannot_be_spread_takes_the_first_device(compare):
    compare("--trainer.devices=2", "--data.limit=2", methods=[f"{__name__}.Serial"], benchmarks=["Digits"])
    assert results()[0]["devices"] == 1


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("print('error: Bad input.', file=sys.stderr); sys.exit(2)", "Bad input."),
        ("raise RuntimeError('no memory')", "RuntimeError: no memory"),
        ("os.kill(os.getpid(), 9)", "Its process ended with status -9."),
        ("pass", "Its process ended with status 0."),
    ],
)
def test_a_child_that_fails_gives_its_cause(ending, cause, compare, monkeypatch):
    call = running._call
    monkeypatch.setattr(running, "_call", lambda _: call([sys.executable, "-c", f"import os, sys; {ending}"]))
    for option in ("--cold=true", "--trainer.devices=2"):
        compare(option, status=1)
        assert read_rows("out/runs.csv")[0]["failure"] == cause


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"methods": []}, "--methods is empty"),
        ({"methods": ["ZeroShot", "IMAA"]}, "Did you mean IMA?"),
        ({"methods": ["ZeroShot", "ZeroShot"]}, "holds ZeroShot twice"),
        ({"methods": ["ZeroShot", ima(rate=1)]}, "rate"),
        ({"methods": ["ZeroShot", ima(lr=-1)]}, "lr must be 0 or more"),
        ({"methods": ["ZeroShot", ima()]}, "have 1 of the 10 views"),
        ({"methods": [ima(view_seed=1)]}, "--seeds sets its view seed"),
        ({"methods": [ima(backbone="RN50")]}, "Use --backbones"),
        ({"methods": [{"class_path": "IMA", "initargs": {}}]}, "Did you mean init_args?"),
        ({"methods": [{"name": "IMA"}]}, "has no `class_path`"),
        ({"methods": [{"class_path": "IMA", "skip": "RN50"}]}, "a list of names"),
        ({"benchmarks": ["Digits", "cross-dataset"]}, "Did you mean cross_dataset?"),
        ({"benchmarks": ["Digits", "EuroSAT"], "root": "nowhere"}, "nowhere is not a folder"),
        ({"backbones": ["RN5"]}, "Did you mean RN50?"),
        ({"backbones": ["ViT-B/16", "ViT-B-16"]}, "holds ViT-B-16 twice"),
        ({"seeds": [1, 1]}, "holds 1 twice"),
        ({"seeds": [-1]}, "--seeds must be from 0"),
        ({"seeds": 3}, "Write lists as"),
        ({"model": {"prompts": "absent.txt"}}, "Unknown prompts"),
        ({"published": ["a2memory/6"]}, "Unknown published table"),
        ({"caveats": [{"text": "x", "method": []}]}, "Did you mean methods?"),
        ({"trainer": {"devices": 0}}, "devices"),
    ],
)
def test_a_mistake_is_refused_before_any_work(plan, message, options, refusal):
    assert message in refusal(*options(**plan))
    assert not Path("out").exists()


def test_other_files_are_not_replaced(options, refusal):
    Path("out").mkdir()
    Path("out/tables.tex").write_text("mine")
    assert "would be lost" in refusal(*options())
    assert Path("out/tables.tex").read_text() == "mine"


def test_two_comparisons_do_not_share_a_folder(options, refusal):
    with output.claimed(Path("out"), ""):
        assert "Another comparison" in refusal(*options())
