import json

import open_clip
import pytest
from open_clip.zero_shot_metadata import IMAGENET_CLASSNAMES

from lightning_tta.data.classnames import comparable
from lightning_tta.data.names import BENCHMARKS
from lightning_tta.prompts.bank import SHIPPED, read_bank, shipped_bank

CLASSES = {
    "Caltech101": 100,
    "Digits": 10,
    "DTD": 47,
    "EuroSAT": 10,
    "FGVCAircraft": 100,
    "Flowers102": 102,
    "Food101": 101,
    "ImageNet": 1000,
    "OxfordPets": 37,
    "StanfordCars": 196,
    "SUN397": 397,
    "UCF101": 101,
}
SPLITS = {"DTD": "DescribableTextures", "Flowers102": "OxfordFlowers"}
LISTS = {"FGVCAircraft": "aircraft", "Food101": "food101", "SUN397": "sun397"}


def bank_of(name):
    return read_bank(SHIPPED / f"{name}.json")


def test_every_benchmark_has_a_bank():
    assert {shipped_bank(name).stem for name in BENCHMARKS} == set(CLASSES)


@pytest.mark.parametrize("name", CLASSES)
def test_sentences_are_distinct_and_fit_clip(name):
    bank = bank_of(name)
    assert len(bank.classnames) == CLASSES[name]
    assert len(set(bank.attributes)) == (20 if name in ("Caltech101", "EuroSAT", "Flowers102") else 15)
    assert bank.source.startswith("Model-written")
    sentences = [sentence for each in bank.descriptions for sentence in each]
    assert len(set(map(comparable, sentences))) == len(sentences)
    assert open_clip.tokenize(sentences, context_length=100).argmax(dim=1).max() < 77


def test_imagenets_classes_are_in_label_order_and_namesakes_differ():
    bank = bank_of("ImageNet")
    assert bank.classnames == list(IMAGENET_CLASSNAMES)
    assert not set(bank.descriptions[657]) & set(bank.descriptions[744])
    assert not set(bank.descriptions[836]) & set(bank.descriptions[837])


@pytest.mark.parametrize("name", sorted(set(CLASSES) - {"Digits", "ImageNet"}))
def test_classes_are_in_the_benchmarks_label_order(name, real_data):
    if name in LISTS:
        expected = json.loads((real_data / f"classnames/{LISTS[name]}.json").read_text())
    else:
        (split,) = real_data.glob(f"data/*/split_zhou_{SPLITS.get(name, name)}.json")
        expected = [n for _, n in sorted({(label, n) for _, label, n in json.loads(split.read_text())["test"]})]
    assert bank_of(name).classnames == expected
