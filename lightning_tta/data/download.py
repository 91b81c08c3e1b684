"""Downloading and unpacking, so that an interruption or a second run at the same time does no harm."""

import hashlib
import http.client
import shutil
import ssl
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from lightning_tta.errors import InputError, log, require
from lightning_tta.process import redraw_interval
from lightning_tta.version import __version__

BLOCK_BYTES = 2**20
TIMEOUT_SECONDS = 60
UNPACKING_ROOM = 2  # an archive and its content lie side by side, and images hardly compress


@dataclass(frozen=True)
class Remote:
    url: str
    checksum: str | None  # "sha256:…", "md5:…", or "git:…" for the SHA-1 by which git names a file's content

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def matches(self, size: int, blocks: Iterable[bytes]) -> bool:
        if self.checksum is None:
            return True
        kind, expected = self.checksum.split(":")
        algorithm, header = ("sha1", b"blob %d\0" % size) if kind == "git" else (kind, b"")
        digest = hashlib.new(algorithm, header, usedforsecurity=False)
        for block in blocks:
            digest.update(block)
        return digest.hexdigest() == expected

    def is_in(self, path: Path) -> bool:
        with path.open("rb") as file:
            return self.matches(path.stat().st_size, iter(lambda: file.read(BLOCK_BYTES), b""))


@dataclass(frozen=True)
class Archive(Remote):
    folders: tuple[str, ...]  # what to keep of it, from its top two levels
    inner: str | None = None  # an archive within it, which holds those folders


def fetch(remote: Remote, path: Path) -> Path:
    """Make `path` a checked copy of a small file."""
    if not (path.is_file() and remote.is_in(path)):
        with _locked(path.parent, remote):
            if not (path.is_file() and remote.is_in(path)):
                _download(remote, path, by_hand=path)
    return path


def install(archive: Archive, home: Path, by_hand: Path | None = None) -> None:
    """Put the archive's folders in `home`, each whole or not at all. `by_hand` is the user's own copy of it."""
    with _locked(home, archive):
        if any((home / name).exists() for name in archive.folders):
            return  # another run was first
        downloaded, unpacked = home / f".{archive.name}", home / ".unpacking"
        if by_hand:
            require(archive.is_in(by_hand), f"{by_hand} has the wrong checksum. Remove it, or get {archive.url} again.")
        elif not downloaded.is_file():
            _download(archive, downloaded, by_hand=home / archive.name)
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            for folder in _unpacked_folders(archive, by_hand or downloaded, unpacked):
                folder.rename(home / folder.name)
        finally:
            shutil.rmtree(unpacked, ignore_errors=True)
        downloaded.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path, remote: Remote) -> Iterator[None]:
    lock = FileLock(folder / ".download.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.warning(f"Waiting for another run's download into {folder}.")
            lock.acquire()
        yield
    except OSError as error:
        raise InputError(f"Cannot store {remote.name} in {folder} ({error}). Use a writable disk with room.") from error
    finally:
        lock.release()


def _download(remote: Remote, path: Path, by_hand: Path) -> None:
    """`path` appears once it is whole and checked. Until then the bytes gather in a hidden file, to be resumed."""
    partial = path.with_name(f".{remote.name}.part")
    remedy = f"Run again, or get the file by hand and save it as {by_hand}."
    log.warning(f"Downloading {remote.url} into {path.parent}.")
    try:
        _transfer(remote, partial)
    except (urllib.error.URLError, http.client.HTTPException, ssl.SSLError, ConnectionError, TimeoutError) as error:
        raise InputError(f"Cannot download {remote.url} ({error}). {remedy}") from error
    if not remote.is_in(partial):
        partial.unlink()
        raise InputError(f"The download of {remote.url} has the wrong checksum, and was removed. {remedy}")
    partial.replace(path)


def _transfer(remote: Remote, partial: Path) -> None:
    held = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": f"lightning_tta/{__version__}"} | ({"Range": f"bytes={held}-"} if held else {})
    try:
        response = urllib.request.urlopen(urllib.request.Request(remote.url, headers=headers), timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if held and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # it is all here
        raise
    with response:
        start = held if response.status == HTTPStatus.PARTIAL_CONTENT else 0
        size = None if response.length is None else start + response.length
        needed, free = (size or 0) * UNPACKING_ROOM - held, shutil.disk_usage(partial.parent).free
        room = f"{remote.name} needs {needed / 1e9:.1f} GB in {partial.parent}, where {free / 1e9:.1f} GB are free"
        require(needed <= free, f"{room}. Make room, or use another disk.")
        with partial.open("ab" if start else "wb") as file, _progress(remote.name, size, start) as bar:
            while block := response.read1(BLOCK_BYTES):
                bar.update(file.write(block))
            if size is not None and file.tell() < size:
                raise ConnectionError(f"it broke off after {file.tell():,} of {size:,} bytes")


def _unpacked_folders(archive: Archive, path: Path, into: Path) -> list[Path]:
    try:
        _unpack(path, into)
        if archive.inner:
            _unpack(into / archive.inner, into)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Cannot unpack {path} ({cause}). Remove it and run again.") from error
    places = ([*into.glob(f"*/{name}"), *into.glob(name)] for name in archive.folders)
    visible = ([folder for folder in each if folder.parent.name != "__MACOSX"] for each in places)
    folders = [each[0] for each in visible if each]
    require(folders, f"{path} does not hold {' or '.join(archive.folders)}. Unpack it by hand, and set --data.root.")
    return folders


def _unpack(path: Path, into: Path) -> None:
    """Only files and folders come out, and only below `into`."""
    with path.open("rb") as file, _progress(f"Unpacking {path.name.lstrip('.')}", path.stat().st_size) as bar:
        if path.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                for entry in zipped.infolist():
                    zipped.extract(entry, into)
                    bar.update(entry.compress_size)
        else:
            with tarfile.open(fileobj=file) as tar:
                for member in tar:
                    if member.isfile():
                        tar.extract(member, into, set_attrs=False, filter="data")
                    bar.update(file.tell() - bar.n)


def _progress(title: str, size: int | None, start: int = 0) -> Any:
    return tqdm(desc=title, total=size, initial=start, unit="B", unit_scale=True, mininterval=redraw_interval())
