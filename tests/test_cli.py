from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import REPOSITORY, run_test, save_features

from lightning_tta.cli import main

CONFIGS = REPOSITORY / "configs"
BACKBONES = {"vitb16": "ViT-B-16", "vitb32": "ViT-B-32", "rn50": "RN50"}


@pytest.fixture
def printed_config(capsys):
    def run(*args):
        with pytest.raises(SystemExit, match="0"):
            main(["test", *map(str, args), "--print_config"])
        return yaml.safe_load(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=lambda config: config.stem)
def test_each_config_is_what_its_name_says(config, printed_config):
    method, backbone = config.stem.split("_")
    printed = printed_config("--config", config)
    assert printed["model"]["class_path"].lower() == f"lightning_tta.{method}"
    assert printed["model"]["init_args"]["backbone"] == BACKBONES[backbone]
    assert printed["data"]["class_path"] == "lightning_tta.Digits"


def test_the_demo_shows_its_progress_and_how_to_go_on(tiny, capsys, caplog):
    for _ in range(2):
        main(["test", "--config", str(CONFIGS / "a2memory_vitb16.yaml"), f"--model.backbone={tiny}"])
    output = capsys.readouterr()
    assert "300/300" in output.err
    assert "accuracy" in output.err
    assert "Zero-shot control" in output.out
    assert "--data=Caltech101" in caplog.text
    assert len(list(Path("runs").glob("*/results.json"))) == 2


def test_a_runs_config_repeats_it(tiny):
    run_test("--model=IMA", f"--model.backbone={tiny}", "--model.lr=1e-2", "--data.size=3", "--seed_everything=5")
    assert run_test("--config=run/config.yaml", output="again")["settings"]["lr"] == 0.01
    assert Path("run/predictions.csv").read_text() == Path("again/predictions.csv").read_text()


@pytest.mark.parametrize(
    "switch",
    [["--model=IMA"], ["--model", "lightning_tta.IMA"], ["--config", "ima.yaml"], ["--model=TMA", "--model=IMA"]],
)
def test_another_method_keeps_the_backbone_and_nothing_else(switch, printed_config, caplog):
    Path("ima.yaml").write_text("model: {class_path: IMA}")
    first = ["--config", CONFIGS / "a2memory_rn50.yaml", "--model.lr=0.5", "--model.prompts=ensemble"]
    options = printed_config(*first, *switch, "--model.steps=2")["model"]["init_args"]
    assert (options["backbone"], options["lr"], options["prompts"], options["steps"]) == ("RN50", None, None, 2)
    assert caplog.text.count("lr=0.5") == 1


def test_configs_stack_and_interpolate(printed_config):
    Path("a.yaml").write_text("model: {class_path: TMA, init_args: {steps: 3}}")
    Path("b.yaml").write_text("model: {init_args: {view_seed: '${seed_everything}'}}")
    options = printed_config("-c", "a.yaml", "-c", "b.yaml", "--model=TMA", "--seed_everything=7")["model"]["init_args"]
    assert (options["steps"], options["view_seed"]) == (3, 7)


def test_another_benchmark_does_not_inherit_the_demos_size(printed_config):
    options = printed_config("--model=IMA", "--data.size=5", "--data=EuroSAT")["data"]["init_args"]
    assert options["limit"] is None
    assert "size" not in options


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("", "No method was chosen"),
        ("--model.lr=1", "No method was chosen"),
        ("--model=A2memory", "Did you mean A2Memory?"),
        ("--model=IMA --model.eta=1", "'eta' is not accepted"),
        ("--model=IMA --model.lr=fast", "--model.lr: Expected a float"),
        ("--model=IMA --model.lr=.nan", "lr must be"),
        ("--model=IMA --bogus", "--bogus"),
        ("--config missing.yaml", "missing.yaml"),
        ("--config broken.yaml", "line 2"),
        ("--config unresolved.yaml", "nowhere"),
        ("--model=IMA --model.backbone=ViT-B16", "Did you mean ViT-B-16?"),
        ("--model=IMA --model.pretrained=laion", "laion2b_s34b_b88k"),
        ("--model=IMA --model.views=9", "--model.views=10"),
        ("--model=A2Memory --model.views=2", "Too few views"),
        ("--model=A2Memory --model.num_attributes=16", "(L = 16) must be from 1 to num_candidates (N = 15)"),
        ("--model=A2Memory --model.num_candidates=16", "The bank has 15 attributes"),
        ("--model=A2Memory --model.prompts=photo --model.num_attributes=3", "no attributes"),
        ("--model=A2Memory --model.prompts=lacking.json", "lacks 9 of the classes"),
        ("--model=ZeroShot --model.prompts=foto", "Unknown prompts"),
        ("--model=ZeroShot --data=Caltech", "Did you mean Caltech101?"),
        ("--model=ZeroShot --data=EuroSAT --data.root=missing", "--data.root"),
        ("--model=ZeroShot --data=Features --data.root=missing.npz", "not a file"),
        ("--model=ZeroShot --data=Features --data.root=broken.yaml", "not a whole .npz"),
        ("--model=ZeroShot --data.limit=0", "limit must be at least 1"),
        ("--model=ZeroShot --trainer.limit_test_batches=5", "--data.limit"),
        ("--model=ZeroShot --trainer.fast_dev_run=true", "--data.limit"),
        ("--model=ZeroShot --trainer.precision=bf16-mixed", "--model.precision"),
        ("--model=ZeroShot --output=broken.yaml", "not a folder"),
    ],
)
def test_bad_options_get_one_line_before_any_work(args, cause, refusal):
    Path("broken.yaml").write_text("model: [")
    Path("unresolved.yaml").write_text("model: {class_path: IMA, init_args: {lr: '${nowhere}'}}")
    Path("lacking.json").write_text('{"zero": ["a ring"]}')
    assert cause in refusal("test", *args.split())
    assert not Path("store").exists()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"backbone": "ViT-B-32"}, "made with ViT-B-32"),
        ({"features": np.full((40, 32), np.nan)}, "row 0 of features is NaN"),
        ({"features": np.r_[np.ones((39, 32)), np.zeros((1, 32))]}, "row 39"),
        ({"features": np.ones((40, 16))}, "width 16"),
        ({"features": np.ones(40)}, "n × D"),
        ({"labels": None}, "`labels` is missing"),
        ({"labels": np.arange(40) % 6 + 1}, "from 0 to 5"),
        ({"labels": np.arange(3)}, "40 numbers"),
        ({"classnames": np.array(list("abcdef"), dtype=object)}, "Cannot read"),
        ({"benchmark": "flowers"}, "Did you mean Flowers102?"),
        ({"format_version": 2}, "format version 2"),
    ],
)
def test_bad_features_get_one_line(arrays, cause, tiny, refusal):
    data = ["--data=Features", f"--data.root={save_features(**arrays)}"]
    assert cause in refusal("test", "--model=ZeroShot", f"--model.backbone={tiny}", *data)
    assert not Path("runs").exists()


def test_features_with_fewer_views_than_published(tiny, refusal):
    args = ["--model=IMA", f"--model.backbone={tiny}", "--data=Features"]
    assert "Too few views" in refusal("test", *args, f"--data.root={save_features()}")
    args.append(f"--data.root={save_features(views=16)}")
    assert "16 of the 32 views" in refusal("test", *args, "--model.views=32")
    results = run_test(*args)
    assert results["settings"]["views"] == 16
    assert "16 of the 64 views" in results["notes"][0]


def test_a_folder_that_holds_another_run_is_left_alone(tiny, refusal):
    args = ["--model=ZeroShot", f"--model.backbone={tiny}", "--data.size=2"]
    run_test(*args)
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    assert "already holds a finished run" in refusal("test", *args, "--output=run")
    assert before == {file: file.read_bytes() for file in Path("run").iterdir()}
    Path("run/results.json").unlink()
    assert "would be lost" in refusal("test", *args, "--output=run")
