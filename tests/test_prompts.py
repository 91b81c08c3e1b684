import json
import os
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from helpers import evaluate, save_features

from lightning_tta import A2Memory, Digits, Features, InputError, Task, ZeroShot
from lightning_tta.prompts import find_prompts
from lightning_tta.prompts.bank import Bank, read_bank
from lightning_tta.prompts.coop import read_context

PETS = Task(["sea_lion", "a {b}, c/d"])


def sentences(choice, task=PETS):
    return find_prompts(choice, task).sentences


def test_names_fill_templates_as_text():
    assert sentences("photo") == [["a photo of a sea lion."], ["a photo of a a {b}, c/d."]]
    assert [len(each) for each in sentences("ensemble")] == [80, 80]
    assert sentences("dataset", Task(["dotted"], "DTD")) == [["dotted texture."]]


def test_a_template_file_as_windows_saves_it():
    Path("mine.txt").write_bytes("\ufeffa {} ☀\r\n\r\n the {}. \r\n".encode())
    assert sentences("mine.txt")[0] == ["a sea lion ☀", "the sea lion."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_cupl_file_is_matched_by_name(encoding):
    content = {"unused": ["x"], "A {b}, c/d": ["é", "two"], "Sea lion": ["one", " "]}
    Path("cupl.json").write_text(json.dumps(content, ensure_ascii=False), encoding)
    assert sentences("cupl.json") == [["one"], ["é", "two"]]


def test_namesakes_are_told_apart_by_label_order():
    bank = Bank(["a", "twin", "b", "twin"], [["0"], ["1"], ["2"], ["3"]], ["shape"])
    bank.write(Path("bank.json"))
    assert read_bank(Path("bank.json")) == bank
    assert sentences("bank.json", Task(bank.classnames)) == bank.descriptions
    assert sentences("bank.json", Task(["b", "twin"])) == [["2"], ["3"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"sea lion": ["x"]}', r"lacks 1 of the classes: \['a \{b\}, c/d'\]"),
        ('{"sea lion": "x"}', "list of sentences"),
        ('{"sea lion": []}', "list of sentences"),
        ('["x"]', "not a bank"),
        ('{"sea lion": ["x"],}', "not valid JSON"),
        ('{"format_version": 2}', "format version 2"),
        ('{"attributes": ["a", "b"], "descriptions": {"sea lion": ["x"]}}', "each of 2 attributes"),
    ],
)
def test_a_bad_bank_is_refused(content, cause):
    Path("bank.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        sentences("bank.json")


def test_classes_without_a_bank_get_generic_attributes_and_the_result_says_so(tiny):
    results = evaluate(A2Memory(backbone=tiny), Features(save_features())).results
    assert any("generic attribute prompts" in note for note in results["notes"])
    assert results["encoded_texts"] == 6 * 15


def test_a_bank_is_encoded_once(tiny):
    def encoded(method):
        return evaluate(method, Digits(2)).results["encoded_texts"]

    assert encoded(A2Memory(backbone=tiny)) == 150
    assert encoded(A2Memory(backbone=tiny, num_candidates=8)) == 0
    assert encoded(ZeroShot(backbone=tiny, prompts="attributes")) == 0


def test_a_coop_context_of_real_words_gives_those_words_prototypes(tiny):
    words = open_clip.create_model(tiny).token_embedding(open_clip.tokenize("a photo of a")[0, 1:5])
    context = torch.nn.Parameter(words.detach())
    optimiser = torch.optim.SGD([context], lr=0, momentum=0.9)
    context.sum().backward()
    optimiser.step()
    scheduler = {"successor": torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 50)}  # live, as Dassl saves it
    checkpoint = {"state_dict": {"ctx": context}, "optimizer": optimiser.state_dict(), "scheduler": scheduler}
    torch.save(checkpoint, "model.pth.tar-50")
    coop, plain = (evaluate(ZeroShot(backbone=tiny, prompts=p), Digits(5)) for p in ("model.pth.tar-50", "photo"))
    np.testing.assert_allclose(coop.predictions["confidence"], plain.predictions["confidence"], atol=1e-5)

    torch.save({"ctx": -context}, "other.pt")
    other = evaluate(ZeroShot(backbone=tiny, prompts="other.pt"), Digits(5))
    assert not np.allclose(other.predictions["confidence"], plain.predictions["confidence"], atol=1e-3)


@pytest.mark.parametrize("call", [(os.mkdir, ("ran",)), (Path.touch, (Path("ran"),))])
def test_a_checkpoint_runs_no_code(call):
    class Payload:
        def __reduce__(self):
            return call

    torch.save({"state_dict": {"ctx": Payload()}}, "model.pt", pickle_protocol=2)
    with pytest.raises(InputError, match="not a CoOp checkpoint"):
        read_context(Path("model.pt"))
    assert not Path("ran").exists()
