import codecs
import json
import os
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, read_rows, run_test
from trees import pin_split, plant, stay_local

import lightning_tta
from lightning_tta import (
    DTD,
    Caltech101,
    EuroSAT,
    FGVCAircraft,
    Food101,
    ImageNet,
    ImageNetA,
    ImageNetC,
    ImageNetR,
    ImageNetV2,
    InputError,
)
from lightning_tta.data import imagenet
from lightning_tta.data.names import BENCHMARKS, CORRUPTIONS, GROUPS
from lightning_tta.prompts.bank import descriptions_for, read_bank, shipped_bank

WNIDS = list(imagenet.classes())
V2 = "imagenetv2-matched-frequency-format-val"
# Each benchmark's images as (path, name) in label order, and the folders that people keep them in.
SPLITS = {
    "Caltech101": (
        [("Faces/image_0426.jpg", "face"), ("accordion/image_0001.jpg", "accordion")],
        "caltech-101/101_ObjectCategories Caltech101 caltech101/101_ObjectCategories 101_ObjectCategories "
        "caltech-101/images few-shot-datasets/caltech-101/101_ObjectCategories",
    ),
    "OxfordPets": (
        [("Abyssinian_201.jpg", "abyssinian"), ("american_bulldog_1.jpg", "american_bulldog")],
        "oxford_pets/images OxfordPets oxford-iiit-pet/images images",
    ),
    "StanfordCars": (
        [("cars_test/00002.jpg", "2000 AM General Hummer SUV"), ("cars_test/00001.jpg", "2012 Ram C/V Cargo Van")],
        "stanford_cars StanfordCars . stanford_cars/cars_test",
    ),
    "Flowers102": (
        [("image_06734.jpg", "pink primrose"), ("image_00172.jpg", "passion flower")],
        "oxford_flowers/jpg Flower102/jpg flowers-102/jpg jpg flower102/jpg",
    ),
    "Food101": (
        [("cheese_plate/2.jpg", "cheese_plate"), ("cheesecake/1.jpg", "cheesecake")],
        "food-101/images Food101/images food101/images",
    ),
    "SUN397": (
        [("a/abbey/sun_a.jpg", "abbey"), ("a/apartment_building/outdoor/sun_b.jpg", "outdoor apartment_building")],
        "sun397/SUN397 SUN397 sun397/images sun397",
    ),
    "DTD": (
        [("banded/banded_0060.jpg", "banded"), ("blotchy/blotchy_0003.jpg", "blotchy")],
        "dtd/images DTD/images dtd/dtd/images",
    ),
    "EuroSAT": (
        [("AnnualCrop/AnnualCrop_1.jpg", "Annual Crop Land"), ("SeaLake/SeaLake_1.jpg", "Sea or Lake")],
        "eurosat/2750 eurosat 2750 EuroSAT_RGB eurosat/images",
    ),
    "UCF101": (
        [("Hammering/v_Hammering_g01_c01.jpg", "Hammering"), ("Hammer_Throw/v_HammerThrow_g01.jpg", "Hammer_Throw")],
        "ucf101/UCF-101-midframes UCF101 ucf101/images UCF-101-midframes",
    ),
}
# Three of each benchmark's class folders with their labels and names, and the folders that people keep them in.
FULL = [("n01440764", 0, "tench"), ("n01484850", 2, "great white shark"), ("n15075141", 999, "toilet paper")]
CLASS_FOLDERS = {
    "ImageNet": (FULL, "imagenet/images/val ImageNet/val val imagenet/val imagenet2012/val"),
    "ImageNetV2": (
        [("2", 2, "great white shark"), ("10", 10, "brambling"), ("100", 100, "black swan")],
        f"imagenetv2/{V2} {V2} {V2}/images imagenet-v2/{V2}",
    ),
    "ImageNetA": (
        [("n01498041", 0, "stingray"), ("n01531178", 1, "goldfinch"), ("n12267677", 199, "acorn")],
        "imagenet-adversarial/imagenet-a imagenet-a imagenet-a/images",
    ),
    "ImageNetR": (
        [("n01443537", 0, "goldfish"), ("n01531178", 6, "goldfinch"), ("n12267677", 199, "acorn")],
        "imagenet-rendition/imagenet-r imagenet-r imagenet-r/images",
    ),
    "ImageNetSketch": (FULL, "imagenet-sketch/images ImageNet-Sketch sketch ImageNet-Sketch/sketch imagenet-sketch"),
    "ImageNetC": (FULL, "ImageNet-C/gaussian_noise/5 imagenet-c/noise/gaussian_noise/5"),
}
LOOSE = {"ILSVRC2012_val_00000001": "n01484850", "ILSVRC2012_val_00000002": "n01440764"}


@pytest.fixture(autouse=True)
def local(monkeypatch, tmp_path):
    stay_local(monkeypatch, tmp_path)


def layouts(table):
    return [(name, folder) for name, (_, folders) in table.items() for folder in folders.split()]


def roots(folder):
    """The folder of benchmarks, and the benchmark's own."""
    return [Path("root"), Path("root", *Path(folder).parts[: 2 if folder.startswith("few") else 1])]


def contents_by_row(data):
    return [data.source(row).read_text() for row in range(len(data.listing.paths))]


def rows_of(name):
    return [[path, label, classname] for label, (path, classname) in enumerate(SPLITS[name][0])]


@pytest.fixture
def textures(monkeypatch):
    """A whole DTD in CoOp's layout. Returns its split file."""
    test, val = rows_of("DTD"), [["blotchy/blotchy_0009.jpg", 1, "blotchy"]]
    plant("root/dtd/images", [path for path, _, _ in test + val])
    path = Path("root/dtd/split_zhou_DescribableTextures.json")
    path.write_bytes(pin_split(monkeypatch, DTD, test, val))
    return path


@pytest.mark.parametrize(("name", "folder"), layouts(SPLITS))
def test_a_split_loads_from_each_layout(name, folder, monkeypatch):
    benchmark, rows = getattr(lightning_tta, name), rows_of(name)[::-1]
    paths, labels, _ = map(list, zip(*rows, strict=True))
    plant(f"root/{folder}", [*paths, ".DS_Store", "unlisted.jpg"])
    saved = pin_split(monkeypatch, benchmark, rows)
    (roots(folder)[1] / benchmark.split_file.coop_name).write_bytes(saved)
    for root in roots(folder):
        if root.name == "root" and folder.count("/") == 0:  # an archive unpacked here has its split beside it
            Path("root", benchmark.split_file.name).write_bytes(saved)
        data = benchmark(root=root)
        assert data.listing.paths == contents_by_row(data) == paths
        assert (data.listing.labels.tolist(), data.listing.notes) == (labels, [])
        assert data.listing.task == lightning_tta.Task([classname for _, classname in SPLITS[name][0]], name)


def test_the_root_may_be_the_folder_of_images_or_have_any_name(textures):
    assert len(DTD(root="root/dtd/images").listing.paths) == 2
    Path("root/dtd").rename("mine")
    assert len(DTD(root="mine").listing.paths) == 2


def test_the_validation_split_has_all_the_classes_and_says_what_it_is(textures):
    listing = DTD(root="root", split="val").listing
    assert (listing.paths, listing.labels.tolist()) == (["blotchy/blotchy_0009.jpg"], [1])
    assert listing.task.classnames == ["banded", "blotchy"]
    assert "validation split" in listing.notes[0]
    with pytest.raises(InputError, match="ImageNetA has no val split"):
        ImageNetA(split="val")


@pytest.mark.parametrize(
    "save",
    [
        lambda split: codecs.BOM_UTF8 + json.dumps(split, indent=4).replace("\n", "\r\n").encode() + b"\r\n",
        lambda split: json.dumps(split, sort_keys=True, separators=(",", ":")).encode(),
        lambda split: json.dumps(split, indent="\t").encode("utf-16"),
    ],
)
def test_a_split_saved_another_way_is_the_same_split(textures, save):
    textures.write_bytes(save(json.loads(textures.read_bytes())))
    assert DTD(root="root").listing.notes == []


def test_a_redrawn_split_with_the_same_counts_is_refused(textures):
    split = json.loads(textures.read_bytes())
    split["test"][1], split["val"][0] = split["val"][0], split["test"][1]
    textures.write_text(json.dumps(split, indent=4))
    with pytest.raises(InputError, match="is not CoOp's split of DTD"):
        DTD(root="root").prepare_data()
    listing = DTD(root="root", subset=True).listing
    assert listing.paths[1] == "blotchy/blotchy_0009.jpg"
    assert "not the standard DTD" in listing.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html>",
        "[]",
        "{}",
        '{"test": [["a.jpg", 0]]}',
        '{"test": [["a.jpg", 1, "a"]]}',
        '{"test": [["a.jpg", 0, "a"], ["b.jpg", 0, "b"]]}',
        '{"test": [[1, 0, "a"]]}',
        '{"test": [["a.jpg", 0.0, "a"]]}',
    ],
)
def test_a_damaged_split_is_named(textures, text):
    textures.write_text(text)
    with pytest.raises(InputError, match=textures.name):
        DTD(root="root", subset=True).prepare_data()


def test_missing_images_are_named_and_need_the_subset_option(textures):
    Path("root/dtd/images/banded/banded_0060.jpg").unlink()
    with pytest.raises(InputError, match=r"1 of 2 images are missing \(banded/banded_0060.jpg\).*--data.subset=true"):
        DTD(root="root").prepare_data()
    listing = DTD(root="root", subset=True).listing
    assert (listing.labels.tolist(), listing.task.classnames) == ([1], ["banded", "blotchy"])
    assert "not the standard DTD" in listing.notes[0]


def test_a_whole_copy_is_preferred_to_a_partial_one(textures):
    shutil.copytree("root/dtd/images", "root/dtd/dtd/images")
    Path("root/dtd/images/banded/banded_0060.jpg").unlink()
    assert DTD(root="root", subset=True).listing.notes == []


def test_a_git_checksum_is_the_one_that_git_gives():
    split = Food101.split_file
    empty_file = type(split)(split.url, "git:e69de29bb2d1d6434b8b29ae775ad8c2e48c5391", split.coop_name)
    hello = type(split)(split.url, "git:ce013625030ba8dba906f756967f9e9ca394464a", split.coop_name)
    assert empty_file.matches(0, [])
    assert hello.matches(6, [b"hel", b"lo\n"])
    assert not hello.matches(6, [b"hallo\n"])


@pytest.mark.parametrize("folder", ["fgvc_aircraft", "fgvc-aircraft-2013b/data"])
def test_aircraft_follows_its_own_lists(folder):
    plant(f"root/{folder}/images", ["0034309.jpg", "1514522.jpg", "0000001.jpg"])
    Path("root", folder, "images_variant_test.txt").write_bytes(b"1514522 Cessna 172\r\n\r\n0034309 F/A-18 \r\n")
    Path("root", folder, "images_variant_val.txt").write_bytes(codecs.BOM_UTF8 + b"0000001 707-320\n")
    for root in roots(folder):
        data = FGVCAircraft(root=root, subset=True)
        assert contents_by_row(data) == ["1514522.jpg", "0034309.jpg"]
        assert [data.listing.task.classnames[label] for label in data.listing.labels] == ["Cessna 172", "F/A-18"]
    assert FGVCAircraft(root="root", split="val", subset=True).listing.paths == ["0000001.jpg"]
    assert data.listing.task.classnames == read_bank(shipped_bank("FGVCAircraft")).classnames
    with pytest.raises(InputError, match="lists 2 images of 2 classes, not 3,333 of 100"):
        FGVCAircraft(root="root").prepare_data()
    Path("root", folder, "images_variant_test.txt").write_text("1514522 Boeing 707")
    with pytest.raises(InputError, match=r"unknown variants \('Boeing 707'\)"):
        FGVCAircraft(root="root", subset=True).prepare_data()
    Path("root", folder, "images_variant_test.txt").unlink()
    with pytest.raises(InputError, match="lacks images_variant_test"):
        FGVCAircraft(root="root").prepare_data()


def test_whole_aircraft_needs_no_option():
    names = read_bank(shipped_bank("FGVCAircraft")).classnames
    plant("fgvc_aircraft/images", [f"{number:07}.jpg" for number in range(3333)])
    Path("fgvc_aircraft/images_variant_test.txt").write_text("".join(f"{n:07} {names[n % 100]}\n" for n in range(3333)))
    assert FGVCAircraft(root=".").listing.labels.tolist() == [number % 100 for number in range(3333)]


@pytest.mark.parametrize(("name", "folder"), layouts(CLASS_FOLDERS))
def test_class_folders_load_from_each_layout(name, folder):
    classes = CLASS_FOLDERS[name][0]
    paths = [f"{each}/{file}" for each, _, _ in classes for file in ("a.JPEG", "b é.png")]
    first = classes[0][0]
    plant(f"root/{folder}", [*paths, "README.txt", f"{first}/._a.JPEG", f"{first}/Thumbs.db", f"sketch2/{paths[0]}"])
    for root in roots(folder):
        data = getattr(lightning_tta, name)(root=root, subset=True)
        listing = data.listing
        assert listing.paths == contents_by_row(data) == paths
        assert [(label, listing.task.classnames[label]) for label in listing.labels[::2]] == [c[1:] for c in classes]
        assert len(listing.task.classnames) == (200 if name in ("ImageNetA", "ImageNetR") else 1000)
        assert f"not the standard {name}: it has 6 images" in listing.notes[0]
    with pytest.raises(InputError, match=r"6 images, not .* classes have none .*--data.subset=true"):
        getattr(lightning_tta, name)(root="root").prepare_data()


def test_the_200_class_subsets():
    a, r = imagenet.classes("A"), imagenet.classes("R")
    assert (len(a), len(r), len(a.keys() & r.keys()), len(WNIDS)) == (200, 200, 86, 1000)
    assert sorted(WNIDS) == WNIDS
    plant("imagenet-r", [f"{wnid}/a.jpg" for wnid in r])
    with pytest.raises(InputError, match=r"classes that ImageNetA lacks \(n01443537"):
        ImageNetA(root="imagenet-r", subset=True).prepare_data()
    assert ImageNetR(root="imagenet-r", subset=True).listing.labels.tolist() == list(range(200))


@pytest.mark.parametrize("variant", ["", "A", "R"])
def test_the_imagenet_bank_has_every_class(variant):
    names = list(imagenet.classes(variant).values())
    assert len(descriptions_for(names, shipped_bank("ImageNet"))) == len(names)


def test_v2_is_the_same_with_wordnet_folders_and_is_told_from_its_siblings(monkeypatch):
    monkeypatch.setattr(ImageNetV2, "size", 1000)
    plant("numbered", [f"{label}/{label}.jpeg" for label in range(1000)])
    plant("named", [f"{wnid}/{label}.jpeg" for label, wnid in enumerate(WNIDS)])
    numbered, named = ImageNetV2(root="numbered"), ImageNetV2(root="named")
    assert numbered.listing.paths == named.listing.paths
    assert numbered.listing.labels.tolist() == named.listing.labels.tolist() == list(range(1000))
    assert named.source(2).read_text() == "n01484850/2.jpeg"

    Path("named").rename("imagenetv2-threshold0.7-format-val")
    with pytest.raises(InputError, match=r"another set \(threshold\)"):
        ImageNetV2(root="imagenetv2-threshold0.7-format-val").prepare_data()
    plant("numbered", ["7/extra.jpeg"])
    with pytest.raises(InputError, match=r"do not have 1 \(7 has 2\)"):
        ImageNetV2(root="numbered").prepare_data()
    Path("numbered/0").rename("numbered/1000")
    with pytest.raises(InputError, match=r"lacks \(1000\)"):
        ImageNetV2(root="numbered", subset=True).prepare_data()


def save_kaggle_labels(folder, wnids):
    lines = ["ImageId,PredictionString", *(f"{image},{wnid} 1 2 3 4 {wnid} 5 6 7 8 " for image, wnid in wnids.items())]
    Path(folder, "LOC_val_solution.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")


def save_devkit(folder, wnids):
    savemat = pytest.importorskip("scipy.io").savemat
    data = Path(folder, imagenet.DEVKIT, "data")
    data.mkdir(parents=True)
    ids = {"n01484850": 1, "n01440764": 2}  # not in the labels' order
    synsets = np.array([(number, wnid) for wnid, number in ids.items()], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(data / "meta.mat", {"synsets": synsets})
    (data / "ILSVRC2012_validation_ground_truth.txt").write_text("".join(f"{ids[w]}\n" for w in wnids.values()))


def save_packed_devkit(folder, wnids):
    save_devkit("unpacked", wnids)
    with tarfile.open(f"{folder}/{imagenet.DEVKIT}.tar.gz", "w:gz") as tar:
        tar.add(f"unpacked/{imagenet.DEVKIT}", imagenet.DEVKIT)


@pytest.mark.parametrize(
    ("folder", "save_labels"),
    [("ILSVRC/Data/CLS-LOC/val", save_kaggle_labels), ("imagenet/val", save_devkit), (".", save_packed_devkit)],
)
def test_flat_imagenet_gives_the_paths_and_order_of_a_sorted_one(folder, save_labels):
    plant(f"root/{folder}", [f"{image}.JPEG" for image in LOOSE])
    save_labels("root", LOOSE)
    plant("sorted", [f"{wnid}/{image}.JPEG" for image, wnid in LOOSE.items()])
    flat = ImageNet(root="root", subset=True)
    assert flat.listing.paths == ImageNet(root="sorted", subset=True).listing.paths
    assert flat.listing.paths[0] == "n01440764/ILSVRC2012_val_00000002.JPEG"
    assert flat.listing.labels.tolist() == [0, 2]
    assert contents_by_row(flat) == ["ILSVRC2012_val_00000002.JPEG", "ILSVRC2012_val_00000001.JPEG"]


def test_damaged_imagenet_labels_are_named():
    plant("root", ["ILSVRC2012_val_00000001.JPEG", "LOC_val_solution.csv"])
    Path("root/LOC_val_solution.csv").write_text("a;b\n1;2")
    with pytest.raises(InputError, match=r"Cannot read ImageNet's labels from .*LOC_val_solution"):
        ImageNet(root="root", subset=True).prepare_data()


def test_all_50000_files_are_checked_against_their_classes(monkeypatch):
    numbers = random.Random(0).sample(range(1, 50_001), 50_000)
    paths = sorted(f"{WNIDS[row % 1000]}/ILSVRC2012_val_{number:08}.JPEG" for row, number in enumerate(numbers))
    monkeypatch.setattr(imagenet, "VALIDATION_DIGEST", imagenet.validation_digest(paths))
    val = Path("imagenet/val")
    plant(val, paths[::50])
    for row, path in enumerate(paths):
        if row % 50:
            os.link(f"{val}/{paths[row - row % 50]}", f"{val}/{path}")
    listing = ImageNet(root=".").listing
    assert (listing.paths, listing.notes) == (paths, [])
    assert np.array_equal(listing.labels, np.arange(1000).repeat(50))

    for old, new in [(WNIDS[0], "spare"), (WNIDS[1], WNIDS[0]), ("spare", WNIDS[1])]:
        (val / old).rename(val / new)
    with pytest.raises(InputError, match="each in its official class"):
        ImageNet(root=".").prepare_data()


def test_each_corruption_and_severity_has_its_own_images():
    plant("imagenet-c", [f"{name}/{n}/n01440764/a.JPEG" for name in CORRUPTIONS for n in range(1, 6)])
    for name in CORRUPTIONS:
        for severity in range(1, 6):
            data = ImageNetC(root=".", corruption=name, severity=severity, subset=True)
            assert contents_by_row(data) == [f"{name}/{severity}/n01440764/a.JPEG"]
    with pytest.raises(InputError, match=r"another set \(fog\)"):
        ImageNet(root="imagenet-c/fog/5").prepare_data()
    with pytest.raises(InputError, match="Did you mean fog"):
        ImageNetC(corruption="Fog")
    with pytest.raises(InputError, match="from 1 to 5"):
        ImageNetC(severity=0)


def test_the_groups_name_benchmarks_that_can_be_made():
    assert {name: len(members) for name, members in GROUPS.items()} == {
        "cross_dataset": 10,
        "imagenet_shifts": 4,
        "corruptions": 15,
    }
    made = [getattr(lightning_tta, m["class_path"])(**m["init_args"]) for group in GROUPS.values() for m in group]
    assert {data.name for data in made} == set(BENCHMARKS) - {"ImageNet", "Digits"}


def test_a_run_on_a_subset_says_so(tiny, refusal):
    for wnid in imagenet.classes("A").keys() & WNIDS[:12]:
        Path("imagenet-a", wnid).mkdir(parents=True)
        photo().save(f"imagenet-a/{wnid}/a.jpg")
    args = ["--model=ZeroShot", f"--model.backbone={tiny}", "--data=ImageNetA", "--data.root=.", "--data.order=file"]
    assert "it has 2 images, not 7,500" in refusal("test", *args)
    assert "not the standard ImageNetA" in run_test(*args, "--data.subset=true")["notes"][0]
    assert [row["path"] for row in read_rows("run/predictions.csv")] == ["n01498041/a.jpg", "n01531178/a.jpg"]


@pytest.mark.parametrize("name", ["Caltech101", "OxfordPets", "StanfordCars", "Flowers102", "DTD", "EuroSAT", "UCF101"])
def test_the_real_split_files_are_the_pinned_ones_and_match_the_banks(name, real_data):
    benchmark = getattr(lightning_tta, name)
    content = json.loads(next(real_data.glob(f"data/*/{benchmark.split_file.coop_name}")).read_bytes())
    Path(benchmark.split_file.coop_name).write_text(json.dumps(content))
    plant(".", [content["test"][0][0]])
    listing = benchmark(root=".", subset=True).listing
    assert "CoOp's split" not in listing.notes[0]
    assert listing.task.classnames == read_bank(shipped_bank(name)).classnames


def test_real_roots_load_with_no_download(real_data):
    assert len(Caltech101(root=real_data / "data").listing.paths) == 2465
    assert len(EuroSAT(root=real_data / "data").listing.paths) == 8100
    sample = ImageNet(root=real_data / "data/imagenet-sample", subset=True).listing
    assert (sample.labels.tolist(), len(sample.task.classnames)) == (list(range(0, 1000, 4)), 1000)
