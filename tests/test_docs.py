import re
from pathlib import Path

import pytest
from helpers import REPOSITORY, photo, run_test

import lightning_tta

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def python_example(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)[0]


def test_the_new_method_example_runs_from_outside_the_package(tiny, monkeypatch):
    Path("drift.py").write_text(python_example("new-method.md"))
    monkeypatch.syspath_prepend(Path.cwd())
    args = ["--model=drift.Drift", f"--model.backbone={tiny}", "--model.threshold=0"]
    still, moving = (run_test(*args, f"--model.rate={rate}", output=f"run{rate}") for rate in (0, 0.02))
    assert still["calibration_error"] == pytest.approx(still["zero_shot_calibration_error"], abs=1e-3)
    assert moving["calibration_error"] != pytest.approx(still["calibration_error"], abs=1)


@pytest.mark.parametrize(("page", "written"), [("runs.md", "runs/mine/results.json"), ("data.md", "state.pt")])
def test_the_python_examples_run(page, written, tiny, monkeypatch):
    method = lightning_tta.A2Memory
    monkeypatch.setattr(lightning_tta, "A2Memory", lambda **options: method(backbone=tiny, **options))
    photo().save("photo.jpg")
    exec(python_example(page), {})
    assert Path(written).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor
