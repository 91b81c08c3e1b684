import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import evaluate, photo, read_rows, run_test
from PIL import Image

from lightning_tta import TMA, A2Memory, Classifier, ImageFolder, InputError, ZeroShot
from lightning_tta.cli import main
from lightning_tta.data.images import as_in_papers, as_shown, read_image

FILES = ["cat/a.JPG", "cat/deep/b.png", "dög, {big}/ü.JPEG", "dög, {big}/d.bmp"]
CLASSES = ["cat", "dög, {big}"]
CLEAN = 'path,label\ncat/a.JPG,cat\n"dög, {big}/ü.JPEG","dög, {big}"\n'


@pytest.fixture
def photos():
    for number, name in enumerate(FILES):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        photo(number).save(Path("photos", name), "PNG")  # whatever the name says
    for stray in (".DS_Store", "cat/._a.JPG", "cat/Thumbs.db", "__MACOSX/cat/a.JPG", ".ipynb_checkpoints/x.png"):
        Path("photos", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", stray).write_text("junk")
    return Path("photos")


def listed(root, **options):
    listing = ImageFolder(root, **options).listing
    return {path: listing.task.classnames[label] for path, label in zip(listing.paths, listing.labels, strict=True)}


def table(photos, text):
    (photos / "labels.csv").write_bytes(text.encode())
    return photos / "labels.csv"


def test_class_folders(photos):
    (photos / "cat/loop").symlink_to(photos.absolute())
    assert listed(photos) == {name: name.partition("/")[0] for name in FILES}
    assert not ImageFolder(photos).listing.notes
    (photos / "cat/phone.HEIC").touch()
    (photos / "eel").mkdir()
    listing = ImageFolder(photos).listing
    assert listing.task.classnames == [*CLASSES, "eel"]
    assert "phone.HEIC" in listing.notes[0]
    photo().save(photos / "loose.jpg")
    with pytest.raises(InputError, match="in no class folder"):
        listed(photos)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My photos,\n,\n" + CLEAN + ",\n\n",
        CLEAN.partition("\n")[2],
        "sep=;\nNo.;Class;File Name;\n1; cat ;cat\\a.JPG;\n2;dög, {big};./dög, {big}/ü.JPEG;\n",
        "path\tlabel\ncat/a.JPG\tcat\ndög, {big}/ü.JPEG\tdög, {big}",
        CLEAN.replace("ü", unicodedata.normalize("NFD", "ü")),
    ],
)
def test_tables_as_spreadsheets_save_them(text, photos):
    assert listed(table(photos, text)) == {FILES[0]: CLASSES[0], FILES[2]: CLASSES[1]}


@pytest.mark.parametrize(
    ("text", "classnames", "cause"),
    [
        (CLEAN + "cat/z.jpg,cat", None, "line 4: no file"),
        (CLEAN + "./cat/a.JPG,cat", None, "line 4: cat/a.JPG is listed twice"),
        (CLEAN + "cat/deep/b.png,", None, "line 4 lacks a label"),
        (CLEAN + "cat/deep/b.png,cat, tabby", None, "more cells than the header"),
        ("a,b,c\ncat/a.JPG,cat,1", None, "`path` and `label`"),
        ("path,label\ncat/a.JPG,1", None, "codes such as 1"),
        ("path,label\ncat/a.JPG,2", CLASSES, "from 0 to 1"),
        ("path,label\ncat/a.JPG,cta", CLASSES, "Did you mean cat?"),
        (CLEAN, ["cat", "cat"], "several classes are called"),
    ],
)
def test_a_doubtful_table_is_refused(text, classnames, cause, photos):
    with pytest.raises(InputError, match=cause):
        listed(table(photos, text), classnames=classnames)


def test_numbers_label_repeated_names_and_case_makes_no_new_class(photos):
    numbered = table(photos, "path;label\ncat/a.JPG;2,0\ncat/deep/b.png;0")
    assert ImageFolder(numbered, classnames=["crane", "a/b", "crane"]).listing.labels.tolist() == [2, 0]
    for spelling in ("CAT", "cat.", "ｃａｔ"):
        assert set(listed(table(photos, f"{CLEAN}cat/deep/b.png,{spelling}")).values()) == set(CLASSES)


def test_every_mode_is_read_as_it_is_shown():
    colour, grey = photo(), photo().convert("L")
    half_clear = colour.convert("RGBA")
    half_clear.paste((0, 0, 0, 0), (0, 0, 40, 60))
    on_white = colour.copy()
    on_white.paste("white", (0, 0, 40, 60))
    exif = Image.Exif()
    exif[0x0112] = 6
    cases = {
        "grey.png": (grey, grey, {}),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), grey, {}),
        "float.tif": (Image.fromarray(np.asarray(grey).astype(np.float32) / 255), grey, {}),
        "cmyk.jpg": (colour.convert("CMYK"), colour, {"quality": 100}),
        "palette.gif": (colour.quantize(), colour.quantize(), {}),
        "alpha.png": (half_clear, on_white, {}),
        "turned.png": (colour.rotate(90, expand=True), colour, {"exif": exif}),
    }
    for name, (saved, shown, options) in cases.items():
        saved.save(name, **options)
        difference = np.asarray(read_image(Path(name), as_shown), float) - np.asarray(shown.convert("RGB"))
        assert np.abs(difference).mean() < 0.5, name
    assert read_image(Path("turned.png"), as_in_papers).size == (60, 90)


@pytest.mark.parametrize("content", [b"", b"P5 30000 30000 255\n", b"P5 2000 1 255\n" + bytes(2000), b"P5 9 9 255\nab"])
def test_a_bad_image_is_named_and_the_work_is_kept(content, photos, tiny, refusal):
    (photos / "dög, {big}/z.png").write_bytes(content)
    args = ["--model=ZeroShot", f"--model.backbone={tiny}", "--data=ImageFolder", "--data.root=photos"]
    assert "z.png" in refusal("test", *args, "--output=run")
    assert not Path("run/results.json").exists()
    photo(9).save(photos / "dög, {big}/z.png")
    assert run_test(*args)["encoded_images"] == 1


def test_predict_equals_test_and_keeps_names_as_text(photos, tiny):
    Path("classes.txt").write_bytes("\ufeff=cat\r\n\r\n@dög, {big}\r\n".encode())
    model = ["--model=TMA", f"--model.backbone={tiny}", "--model.views=10"]
    main(["predict", *model, "--images=photos", "--classes=classes.txt", "--device=cpu", "--output=out/labels.csv"])
    rows = read_rows("out/labels.csv")
    assert [row["path"] for row in rows] == sorted(FILES)
    assert all(row["class"] == ["'=cat", "'@dög, {big}"][int(row["prediction"])] for row in rows)

    labels = table(photos, "path;label\n" + "".join(f"{name};0\n" for name in sorted(FILES)))
    tested = evaluate(TMA(backbone=tiny, views=10), ImageFolder(labels, classnames="classes.txt", order="file"))
    assert [np.float32(row["confidence"]) for row in rows] == tested.predictions["confidence"].tolist()


def test_predict_labels_what_it_can_and_overwrites_nothing(photos, tiny, refusal):
    (photos / "broken.jpg").write_text("no image")
    args = ["predict", f"--model.backbone={tiny}", "--images=photos", "--classes=[cat,dog]"]
    assert "broken.jpg" in refusal(*args)
    assert [(bool(row["class"]), bool(row["error"])) for row in read_rows("predictions.csv")] == [
        (False, True),
        *[(True, False)] * 4,
    ]
    assert "already exists" in refusal(*args)
    assert "not a file" in refusal(*args, "--output=new.csv", "--classes=cat,dog")
    assert "--model=NAME" not in refusal(*args, "--output=new.csv", "--images=nowhere")


def test_predict_adapts_with_rehearsal_by_default(tiny, capsys):
    Path("many").mkdir()
    for seed in range(40):
        photo(seed).save(f"many/{seed:02}.png")
    args = ["predict", f"--model.backbone={tiny}", "--images=many", "--classes=[cat,dog,eel]"]
    main([*args, "--output=first.csv", "--save_state=state.pt"])
    assert "40 images with Rehearsal" in capsys.readouterr().out
    main([*args, "--output=second.csv", "--state=state.pt"])
    assert read_rows("first.csv") != read_rows("second.csv")


def test_a_classifier_goes_on_from_its_saved_state(tiny):
    def classifier(names=("cat", "dog", "eel"), **options):
        return Classifier(A2Memory(backbone=tiny, retention=1.0, **{"lr": 0.9, **options}), list(names), "cpu")

    first, second = classifier(), classifier(store=False)
    assert [first(photo(seed)).sum() for seed in range(4)] == pytest.approx([1] * 4)
    first.save("state.pt")
    assert not torch.equal(first(photo(5)), second(photo(5)))
    first.load("state.pt")
    second.load("state.pt")
    assert torch.equal(first(photo(5)), second(photo(5)))
    for other, cause in [(classifier(lr=0.1), "model.lr was 0.9"), (classifier(["dog", "cat", "eel"]), "classes")]:
        with pytest.raises(InputError, match=cause):
            other.load("state.pt")
    with pytest.raises(InputError, match="keeps no state"):
        Classifier(ZeroShot(backbone=tiny), CLASSES).save("state.pt")


def test_a_classifier_with_views_is_repeatable_in_inference_mode(tiny):
    with torch.inference_mode():
        classifier = Classifier(TMA(backbone=tiny, views=10), CLASSES)
        assert torch.equal(classifier(photo()), classifier(photo()))


@pytest.mark.parametrize("views", [1, 10])
def test_a_run_saves_probabilities_features_and_state(views, tiny):
    model = ["--model=A2Memory", f"--model.backbone={tiny}", f"--model.views={views}"]
    run_test(*model, "--data.size=9", "--save=[probabilities,features,state]")
    rows, probabilities = read_rows("run/predictions.csv"), np.load("run/probabilities.npy")
    assert probabilities.max(1).tolist() == [np.float32(row["confidence"]) for row in rows]

    stored = ["--data=Features", "--data.root=run/features.npz"]
    assert run_test(*model, *stored, output="stored")["benchmark"] == "Digits"
    assert [row | {"index": ""} for row in read_rows("stored/predictions.csv")] == [row | {"index": ""} for row in rows]
    results = run_test(*model, *stored, "--state=run/state.pt", "--save=[state]", output="second")
    assert "adapted state" in results["notes"][-1]
    assert torch.load("second/state.pt")["state"]["steps"] == 18
