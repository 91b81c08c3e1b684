import json
import os
from pathlib import Path

import open_clip
import pytest
import torch

from lightning_tta.cli import main

TINY = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def save_backbone(folder, config=TINY, preprocessing=None, seed=0):
    """A CLIP with random weights and OpenAI's logit scale, as a `backbone` option."""
    folder.mkdir(exist_ok=True)
    content = {"model_cfg": config, "preprocess_cfg": preprocessing or {}}
    (folder / "open_clip_config.json").write_text(json.dumps(content))
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config, init_logit_scale=torch.tensor(100.0).log().item())
    torch.save(model.state_dict(), folder / "open_clip_pytorch_model.bin")
    return f"local-dir:{folder}"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder, feature store and seed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIGHTNING_TTA_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_store(tmp_path_factory):
    return tmp_path_factory.mktemp("real_store")


@pytest.fixture
def real_data(real_store, monkeypatch):
    """A folder with real benchmarks in data/ and their ViT-B/16 features in features/. These tests share one store."""
    if "LIGHTNING_TTA_TEST_DATA" not in os.environ:
        pytest.skip("LIGHTNING_TTA_TEST_DATA is not set")
    monkeypatch.setenv("LIGHTNING_TTA_STORE", str(real_store))
    return Path(os.environ["LIGHTNING_TTA_TEST_DATA"])


@pytest.fixture
def refusal(capsys):
    """Run a command that must be refused, and return its one line."""

    def run(*args):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        assert stop.value.code == 2
        lines = capsys.readouterr().err.splitlines()
        assert [line for line in lines if line.startswith("error: ")] == lines[-1:]
        return lines[-1]

    return run
