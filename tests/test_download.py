import io
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from trees import pin_split, plant, serving, sha256, stay_local

import lightning_tta
from lightning_tta import DTD, ImageNet, ImageNetC, InputError
from lightning_tta.data import benchmarks, download, imagenet

ROWS = [["banded/a.jpg", 0, "banded"], ["blotchy/b.jpg", 1, "blotchy"]]
PATHS = [path for path, _, _ in ROWS]
ARCHIVE, SPLIT = "dtd-r1.0.1.tar.gz", "split_zhou_dtd.json"


def packed(name, files):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as zipped:
            for path, content in files.items():
                zipped.writestr(path, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if name.endswith("gz") else "w") as tar:
            for path, content in files.items():
                member = tarfile.TarInfo(path)
                if isinstance(content, Path):
                    member.type, member.linkname, content = tarfile.SYMTYPE, str(content), b""
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def tree(folder="root"):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def visible():
    return [path for path in tree() if "/." not in path]


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves a small DTD. The folder `root` is empty."""
    stay_local(monkeypatch, tmp_path)
    Path("root").mkdir()
    with serving() as server:

        def served(archive, files):
            server.files[archive.name] = content = packed(archive.name, files)
            return replace(archive, url=f"{server.url}/{archive.name}", checksum=sha256(content))

        def offer(benchmark, files, rows=None):
            monkeypatch.setattr(benchmark, "archive", served(benchmark.archive, files))
            if rows:
                name = benchmark.split_file.name
                server.files[name] = pin_split(monkeypatch, benchmark, rows, url=f"{server.url}/{name}")

        server.offer, server.served = offer, served
        offer(DTD, {f"dtd/images/{path}": path.encode() for path in PATHS}, ROWS)
        yield server


def assert_loads():
    data = DTD(root="root")
    data.prepare_data()
    assert [data.source(row).read_text() for row in range(2)] == PATHS


def test_it_downloads_once_into_coops_layout(server, capsys):
    assert_loads()
    assert "100%" in capsys.readouterr().err
    assert [path for path in tree() if not path.endswith(".lock")] == [f"dtd/images/{path}" for path in PATHS]
    assert_loads()
    assert server.requests == [(ARCHIVE, None), (SPLIT, None)]


@pytest.mark.parametrize(
    ("name", "folder", "path"),
    [
        ("OxfordPets", "images", "Abyssinian_1.jpg"),
        ("StanfordCars", "stanford_cars", "cars_test/00001.jpg"),
        ("Flowers102", "jpg", "image_00001.jpg"),
        ("Food101", "food-101/images", "apple_pie/1.jpg"),
        ("SUN397", "sun397/SUN397", "a/abbey/sun_a.jpg"),
        ("EuroSAT", "2750", "Forest/Forest_1.jpg"),
        ("UCF101", "ucf101/UCF-101-midframes", "Yo_Yo/v_YoYo_g01_c01.jpg"),
        ("Caltech101", "101_ObjectCategories", "Faces/image_0001.jpg"),
        ("FGVCAircraft", "fgvc-aircraft-2013b/data/images", "0034309.jpg"),
        ("ImageNetV2", "imagenetv2-matched-frequency-format-val", "7/a.jpeg"),
        ("ImageNetA", "imagenet-a", "n01498041/a.jpg"),
        ("ImageNetR", "imagenet-r", "n01443537/a.jpg"),
        ("ImageNetSketch", "sketch", "n01440764/a.JPEG"),
    ],
)
def test_each_archive_ends_up_where_its_benchmark_looks(server, name, folder, path):
    benchmark = getattr(lightning_tta, name)
    files = {f"{folder}/{path}": b"image", f"__MACOSX/{folder}/._a": b"", "extra/split_fewshot/shot_1.pkl": b""}
    if name == "Caltech101":
        files = {"caltech-101/101_ObjectCategories.tar.gz": packed(".tar.gz", files)}
    if name == "FGVCAircraft":
        files["fgvc-aircraft-2013b/data/images_variant_test.txt"] = b"0034309 DC-8\n"
    server.offer(benchmark, files, [[path, 0, "a"]] if hasattr(benchmark, "split_file") else None)
    data = benchmark(root="root", subset=True)
    assert (data.listing.paths, data.source(0).read_bytes()) == ([path], b"image")
    assert not [path for path in tree() if path.endswith(".pkl")]


def test_a_corruption_brings_only_its_own_archive(server, monkeypatch):
    for group, archive in benchmarks.CORRUPTION_ARCHIVES.items():
        files = {f"{name}/5/n01440764/a.JPEG": name.encode() for name in archive.folders}
        monkeypatch.setitem(benchmarks.CORRUPTION_ARCHIVES, group, server.served(archive, files))
    for name in ("fog", "brightness", "contrast"):
        assert ImageNetC(root="root", corruption=name, subset=True).source(0).read_text() == name
    with pytest.raises(InputError, match="fog/3"):
        ImageNetC(root="root", corruption="fog", severity=3).prepare_data()
    assert [name for name, _ in server.requests] == ["weather.tar", "digital.tar"]


def test_images_without_a_split_fetch_it_to_the_cache_and_leave_the_root_alone(server):
    plant("root/DTD/images", PATHS)
    before = tree()
    assert_loads()
    assert (tree(), server.requests) == (before, [(SPLIT, None)])
    Path("cache/splits", SPLIT).write_text("damaged")
    assert_loads()
    assert server.requests == [(SPLIT, None)] * 2


def test_flat_imagenet_without_labels_fetches_them(server, monkeypatch):
    server.files["ids.txt"] = listed = b"n01484850/ILSVRC2012_val_00000001.JPEG\n"
    monkeypatch.setattr(imagenet, "VALIDATION_LIST", download.Remote(f"{server.url}/ids.txt", sha256(listed)))
    plant("root/imagenet/images/val", ["ILSVRC2012_val_00000001.JPEG"])
    assert ImageNet(root="root", subset=True).listing.labels.tolist() == [2]


def test_missing_imagenet_says_what_to_get(server):
    with pytest.raises(InputError, match=r"image-net.org, get ILSVRC2012_img_val.tar, .* imagenet/images/val"):
        ImageNet(root="root").prepare_data()
    assert not list(Path("root").iterdir())


@pytest.mark.parametrize(
    ("root", "files"),
    [
        ("rot", []),
        (None, []),
        ("", []),
        ("root", ["thesis.tex"]),  # not a folder of benchmarks
        ("root/eurosat", ["eurosat/split_zhou_EuroSAT.json"]),  # another benchmark's own folder
        ("root", ["dtd/images/banded/a.jpg"]),  # some of the images
        ("root", ["dtd/pictures/banded/a.jpg"]),  # in an unknown layout
        ("root", ["dtd/shard-0.parquet"]),
        ("root", ["images/banded/other.jpg", "eurosat/2750/a.jpg"]),
    ],
)
def test_no_images_are_downloaded_into_a_doubtful_root_or_over_others(server, root, files):
    Path("data").mkdir()
    plant("root", files)
    with pytest.raises(InputError, match=r"--data\."):
        DTD(root=root).prepare_data()
    assert (ARCHIVE, None) not in server.requests
    assert (tree(), tree("data"), Path("rot").exists()) == (sorted(files), [], False)


@pytest.mark.parametrize("held", ["eurosat/2750/a.jpg", "dtd/.keep", ".DS_Store"])
def test_a_folder_meant_for_benchmarks_takes_a_download(server, held):
    plant("root", [held])
    assert_loads()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_leaves_no_benchmark_and_is_resumed(server, resumes):
    server.cut_at, server.resumes = 50, resumes
    with pytest.raises(InputError, match="broke off after 50 of"):
        assert_loads()
    assert visible() == []
    server.cut_at = None
    assert_loads()
    assert (ARCHIVE, "bytes=50-") in server.requests


def test_a_download_that_stopped_at_its_last_byte_is_used(server):
    Path("root/dtd").mkdir()
    Path(f"root/dtd/.{ARCHIVE}.part").write_bytes(server.files[ARCHIVE])
    assert_loads()


def test_an_interrupted_unpacking_is_redone_without_a_download(server, monkeypatch):
    extract = tarfile.TarFile.extract

    def interrupted(tar, member, *args, **options):
        if member.name.endswith("b.jpg"):
            raise KeyboardInterrupt
        extract(tar, member, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tarfile.TarFile, "extract", interrupted)
        assert_loads()
    assert visible() == []
    plant("root/dtd/.unpacking", ["dtd/images/left/by a kill.jpg"])
    assert_loads()
    assert len(visible()) == 2
    assert server.requests.count((ARCHIVE, None)) == 1


@pytest.mark.parametrize("name", [ARCHIVE, SPLIT])
def test_other_content_is_refused_and_not_kept(server, name):
    good, server.files[name] = server.files[name], b"<html>Sign in</html>"
    with pytest.raises(InputError, match="wrong checksum"):
        assert_loads()
    server.files[name] = good
    assert_loads()
    assert all(wanted is None for _, wanted in server.requests)


def test_a_dead_link_says_where_to_put_a_copy_and_that_copy_is_used(server):
    content, copy = server.files.pop(ARCHIVE), Path("root/dtd", ARCHIVE)
    with pytest.raises(InputError, match=rf"404.*save it as .*{copy}"):
        assert_loads()
    copy.write_bytes(content[:-1])
    with pytest.raises(InputError, match="wrong checksum"):
        assert_loads()
    copy.write_bytes(content)
    assert_loads()
    assert copy.read_bytes() == content


def test_a_disk_without_room_is_refused_first(server, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(server.files[ARCHIVE])))
    with pytest.raises(InputError, match="Make room"):
        assert_loads()
    assert not list(Path("root").rglob("*.part"))


def test_a_root_that_cannot_be_written_is_named(server, monkeypatch):
    def read_only(*_, **__):
        raise PermissionError("read-only")

    monkeypatch.setattr(Path, "mkdir", read_only)
    with pytest.raises(InputError, match=r"Cannot store .*read-only"):
        assert_loads()
    assert server.requests == []


def test_an_archive_writes_nothing_outside_its_folder(server, tmp_path):
    server.offer(DTD, {"dtd/images/a.jpg": b"", "../../../outside.txt": b""})
    with pytest.raises(InputError, match="Cannot unpack"):
        assert_loads()
    assert not list(tmp_path.rglob("outside.txt"))
    assert visible() == []


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_links_and_absolute_paths_do_not_lead_outside(server, tmp_path, name):
    stray = {"images/link": tmp_path, "images/link/outside.txt": b""} if name == "a.tar" else {"../../outside.txt": b""}
    files = {"images/a.jpg": b"", **stray, str(tmp_path / "outside.txt"): b""}
    download.install(server.served(download.Archive(name, None, ("images",)), files), Path("root/home"))
    assert Path("root/home/images/a.jpg").is_file()
    assert not Path("outside.txt").exists() and not Path("root/outside.txt").exists()
    assert not Path("root/home/images/link").is_symlink()


def test_two_runs_at_once_share_one_download(server, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(download.log, "warning", lambda message: message.startswith("Waiting") and waiting.set())
    server.before_sending = lambda name: name == ARCHIVE and waiting.wait(30)
    with ThreadPoolExecutor(2) as pool:
        # Not `listing`: Python 3.11 lets one thread at a time into a cached property.
        runs = [pool.submit(DTD(root="root").list_samples) for _ in range(2)]
        assert [run.result().paths for run in runs] == [PATHS, PATHS]
    assert waiting.is_set()
    assert sorted(server.requests) == [(ARCHIVE, None), (SPLIT, None)]
