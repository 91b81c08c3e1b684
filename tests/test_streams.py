import numpy as np
import pytest
from helpers import evaluate, run_test, save_features

from lightning_tta import A2Memory, Chain, Digits, Features, InputError, ZeroShot
from lightning_tta.data.orders import arrange
from lightning_tta.prompts import find_prompts

LABELS = np.repeat(np.arange(10), 60)


def changes_of_class(labels):
    return np.count_nonzero(np.diff(labels))


def features_part(path, **arrays):
    return {"class_path": "Features", "init_args": {"root": save_features(path, **arrays)}}


@pytest.mark.parametrize("order", ["shuffled", "by_class", "dirichlet"])
def test_an_order_is_a_permutation_drawn_from_the_seed(order):
    first, again, other = (arrange(LABELS, order, 0.1, seed) for seed in (0, 0, 1))
    assert sorted(first) == list(range(600))
    assert first.tolist() == again.tolist() != other.tolist()


def test_orders_range_from_class_by_class_to_independent():
    assert changes_of_class(LABELS[arrange(LABELS, "by_class", 1, 0)]) == 9
    changes = [
        np.mean([changes_of_class(LABELS[arrange(LABELS, "dirichlet", value, seed)]) for seed in range(10)])
        for value in (1e-9, 0.1, 1, 1000)
    ]
    assert changes == sorted(changes)
    assert changes[0] < 300
    assert changes[-1] == pytest.approx(540, abs=15)


def test_some_classes_and_a_long_tail(tiny):
    def counts(**options):
        data = Digits(**options)
        return np.bincount(data.listing.labels[data.stream(1, seed=0)], minlength=10).tolist()

    assert sorted(counts(present_classes=2)) == [0] * 8 + [30, 30]
    assert counts(present_classes=[9, 0]) == [30, *[0] * 8, 30]
    assert sorted(counts(imbalance=10)) == [3, 4, 5, 6, 8, 11, 14, 18, 23, 30]
    for bad in (0, 11, [10], []):
        with pytest.raises(InputError, match="present_classes"):
            counts(present_classes=bad)
    results = evaluate(ZeroShot(backbone=tiny), Digits(present_classes=1)).results
    assert len(results["classnames"]) == 10
    assert "This is a subset: 30 of 300 samples." in results["notes"]


@pytest.mark.parametrize("reset", [True, False])
def test_a_chain_with_resets_is_its_parts_run_alone(reset, tiny):
    parts = [features_part("a.npz", samples=30), features_part("b.npz", samples=21)]
    method = A2Memory(backbone=tiny, lr=0.9, retention=1.0)
    alone = [evaluate(method, Features(path)) for path in ("a.npz", "b.npz")]
    chained = evaluate(method, Chain(parts, reset=reset))
    assert method.state.steps == (21 if reset else 51)
    assert chained.predictions["part"].tolist() == [0] * 30 + [1] * 21
    assert np.array_equal(chained.predictions["confidence"][:30], alone[0].predictions["confidence"])
    assert np.array_equal(chained.predictions["confidence"][30:], alone[1].predictions["confidence"]) == reset
    assert chained.results["parts"][0]["accuracy"] == alone[0].results["accuracy"]


def test_a_chain_joins_classes_by_name_and_keeps_their_prompts():
    names = np.array(["Nine", "cat", "cat", "zero", "dog", "eel"])
    chain = Chain(["Digits", features_part("a.npz", classnames=names, benchmark="DTD")])
    task, own = chain.listing.task, chain.parts[1].listing
    assert task.classnames[9:] == ["nine", "cat", "cat", "dog", "eel"]
    assert chain.listing.labels[300:].tolist() == np.array([9, 10, 11, 0, 12, 13])[own.labels].tolist()
    assert find_prompts("dataset", task).sentences[9:11] == [
        ["a photo of the handwritten digit nine."],
        ["cat texture."],
    ]
    assert any("among all 14" in note for note in chain.listing.notes)


def test_a_chain_of_images_from_the_command_line(tiny, refusal):
    args = ["--model=ZeroShot", f"--model.backbone={tiny}", "--data=Chain"]
    results = run_test(*args, "--data.parts=[Digits,{class_path: Digits, init_args: {limit: 3}}]", "--data.limit=50")
    assert [part["samples"] for part in results["parts"]] == [50, 3]
    assert run_test("--config=run/config.yaml", output="again")["parts"] == results["parts"]
    assert "Unknown part 'Digit'" in refusal("test", *args, "--data.parts=[Digit]")
    assert "sise" in refusal("test", *args, "--data.parts=[{class_path: Digits, init_args: {sise: 3}}]")
