import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import numpy as np
import pytest
from conftest import save_backbone
from helpers import evaluate, photo

from lightning_tta import IMA, A2Memory, Digits, ImageBenchmark, Listing, Task, ZeroShot
from lightning_tta.encoders import digests
from lightning_tta.encoders.store import Store, key_of


class Photos(ImageBenchmark):
    def __init__(self, root):
        super().__init__(order="file")
        self.root = Path(root)

    def list_samples(self):
        paths = sorted(file.name for file in self.root.iterdir())
        return Listing(Task(["cat", "dog"]), paths, np.arange(len(paths)) % 2, self.root)


def segments():
    return sorted(Path("store").rglob("*.segment"))


def entries(numbers, size=100):
    return [(key_of(number), Random(number).randbytes(size)) for number in numbers]


@pytest.mark.parametrize("kind", [A2Memory, IMA])
def test_cold_warm_and_no_store_give_the_same_and_warm_loads_no_model(kind, tiny):
    cold = evaluate(kind(backbone=tiny, views=10), Digits(7))
    method = kind(backbone=tiny, views=10)
    warm = evaluate(method, Digits(7))
    without = evaluate(kind(backbone=tiny, views=10, store=False), Digits(7))
    assert [run.results["encoded_images"] for run in (cold, warm, without)] == [70, 0, 70]
    assert warm.results["encoded_texts"] == 0
    assert "towers" not in vars(method.encoder)
    np.testing.assert_equal(warm.predictions, cold.predictions)
    np.testing.assert_equal(without.predictions, cold.predictions)


@pytest.mark.parametrize("views", [1, 10])
def test_workers_and_batch_size_change_nothing(views, tiny):
    def run(workers, batch_size):
        method = ZeroShot(backbone=tiny, views=views, batch_size=batch_size, store=False)
        return evaluate(method, Digits(41, workers=workers)).predictions

    usual = run(1, 8)
    np.testing.assert_equal(run(5, 8), usual)
    for batch_size in (1, 37):
        assert run(0, batch_size)["confidence"] == pytest.approx(usual["confidence"], abs=2e-3)


def test_the_key_covers_all_that_changes_a_feature(tiny, tmp_path):
    def encoded(**options):
        method = ZeroShot(**{"backbone": tiny, "views": 12, **options})
        return evaluate(method, Digits(2)).results["encoded_images"]

    assert encoded() == 24
    assert encoded(views=10) == encoded(prompts="ensemble") == encoded(batch_size=3) == 0
    assert encoded(view_seed=1) == encoded(augment="crop") == encoded(precision="bfloat16") == 24
    assert encoded(backbone=save_backbone(tmp_path / "other", seed=1)) == 24
    assert encoded(backbone=save_backbone(tmp_path / "other", seed=2)) == 24
    assert encoded(backbone=save_backbone(tmp_path / "other", seed=2, preprocessing={"mean": [0, 0, 0]})) == 24
    assert (encoded(views=1), encoded(views=20), encoded(views=16)) == (2, 40, 0)


def test_fewer_views_from_the_store_equal_fewer_views_encoded(tiny):
    evaluate(IMA(backbone=tiny, views=30), Digits(4))
    sliced, fresh = (evaluate(IMA(backbone=tiny, views=10, store=store), Digits(4)) for store in (True, False))
    assert sliced.predictions["confidence"] == pytest.approx(fresh.predictions["confidence"], abs=2e-3)


def test_a_moved_folder_is_recognised_and_an_edited_file_is_not(tiny, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 0)
    Path("here").mkdir()
    for number in range(3):
        photo(number).save(f"here/{number}.bmp")

    def encoded(root):
        return evaluate(ZeroShot(backbone=tiny, views=10), Photos(root)).results["encoded_images"]

    assert encoded("here") == 30
    shutil.copytree("here", "there")
    assert encoded("there") == 0
    before = Path("there/1.bmp").stat()
    photo(9).save("there/1.bmp")  # the same size
    os.utime("there/1.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert encoded("there") == 10


@pytest.mark.parametrize("seed", range(4))
def test_damage_is_recomputed(seed, tiny):
    expected, random = evaluate(ZeroShot(backbone=tiny), Digits(20)), Random(seed)
    for segment in segments():
        content = bytearray(segment.read_bytes())
        content[random.randrange(len(content) // 2)] ^= 0xFF
        segment.write_bytes(content[: random.randrange(len(content) // 2, len(content))])
    mended = evaluate(ZeroShot(backbone=tiny), Digits(20))
    assert mended.results["encoded_images"] > 0
    assert mended.predictions["confidence"] == pytest.approx(expected.predictions["confidence"], abs=1e-5)
    assert evaluate(ZeroShot(backbone=tiny), Digits(20)).results["encoded_images"] == 0


def test_concurrent_writers_lose_nothing():
    def write(first):
        with Store(Path("store"), 1e6).shelf("shared") as shelf:
            for entry in entries(range(first, first + 300)):
                shelf.put([entry])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, [0, 100, 200, 300]))
    with Store(Path("store"), 1e6).shelf("shared") as shelf:
        assert all(shelf.get(key) == value for key, value in entries(range(600)))
        assert shelf.get(key_of(600)) is None


def test_the_cap_evicts_the_least_recently_used_and_only_segments():
    def write(name, count):
        with Store(Path("store"), 24_000).shelf(name) as shelf:
            shelf.put(entries(range(count)))

    def held(name):
        with Store(Path("store"), 24_000).shelf(name) as shelf:
            return sum(shelf.get(key) == value for key, value in entries(range(1000)))

    write("used", 75)
    write("unused", 75)
    mine = segments()[0].with_name("notes.txt")
    mine.write_text("keep")
    for segment in segments():
        os.utime(segment, (1, 1))
    assert held("used") == 75
    write("new", 125)
    assert (held("used"), held("new"), held("unused")) == (75, 125, 0)
    write("too large", 1000)
    assert 0 < held("too large") <= 200
    assert sum(segment.stat().st_size for segment in segments()) <= 24_000
    assert mine.exists()


def test_a_store_that_cannot_be_written_costs_no_result(tiny, caplog):
    Path("file").touch()
    assert evaluate(ZeroShot(backbone=tiny, store="file/store"), Digits(3)).results["samples"] == 3
    assert caplog.text.count("takes nothing more") == 1
