"""The feature store: a cache of byte strings that concurrent runs share without locks.

A shelf is a folder of segments. A segment has one writer, which appends records of one size: a key, a checksum and a
value. So a torn record is only ever the last, no file system needs working locks, and eviction deletes whole files.
"""

import hashlib
import os
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from platformdirs import user_cache_path

from lightning_tta.errors import log

LAYOUT = "v1"  # change it with anything here, or in the views or the towers, that would change a stored value
KEY_BYTES, CHECKSUM_BYTES = 16, 4
HEADER_BYTES = KEY_BYTES + CHECKSUM_BYTES
SEGMENT_BYTES = 256 * 2**20
MAX_OPEN_SEGMENTS = 64


def key_of(*parts: object) -> bytes:
    """A key for plain values: strings, bytes, numbers and containers of them."""
    return hashlib.sha256(repr(parts).encode()).digest()[:KEY_BYTES]


def default_folder() -> Path:
    return Path(os.environ.get("LIGHTNING_TTA_STORE") or user_cache_path("lightning_tta") / "store")


class Store:
    """Shelves in `folder`, of `max_bytes` in all. Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None, max_bytes: float) -> None:
        self.folder = None if folder is None else folder.expanduser() / LAYOUT
        self.max_bytes = max_bytes
        self.segment_bytes = min(SEGMENT_BYTES, max_bytes / 8)
        self.writable = folder is not None
        self.opened_at = time.time()

    def shelf(self, *description: object) -> "Shelf":
        return Shelf(self, None if self.folder is None else self.folder / key_of(*description).hex())

    def make_room(self) -> None:
        """Delete the least recently used segments until a new one fits."""
        segments = []
        for path in self.folder.glob("*/*.segment") if self.folder else []:
            with suppress(FileNotFoundError):  # another run evicted it
                status = path.stat()
                segments.append((status.st_mtime, status.st_size, path))
        excess = sum(size for _, size, _ in segments) + self.segment_bytes - self.max_bytes
        for used_at, size, path in sorted(segments):
            if excess <= 0:
                break
            if used_at >= self.opened_at:  # evicting what this run uses would leave a repeat of it nothing to reuse
                raise OSError(f"it has reached --model.store_gb={self.max_bytes / 1e9:g}")
            path.unlink(missing_ok=True)
            excess -= size


class Shelf:
    """The values that were stored under one description when the shelf was opened. Use it as a context manager."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store, self._folder = store, folder
        # Longest values first: many views can stand in for fewer.
        self._segments = sorted(folder.glob("*-*.segment"), key=_by_falling_size) if folder else []
        prefixes = [_key_prefixes(segment) for segment in self._segments]
        self._starts = np.cumsum([0, *map(len, prefixes)])
        everything = np.concatenate([np.empty(0, np.uint64), *prefixes])
        self._records = np.argsort(everything, kind="stable")
        self._prefixes = everything[self._records]
        self._readers: dict[int, BinaryIO] = {}
        self._writer: BinaryIO | None = None

    def __enter__(self) -> "Shelf":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_readers()
        self._close_writer()

    def get(self, key: bytes) -> bytes | None:
        """The longest undamaged value under this key."""
        prefix = np.frombuffer(key, np.uint64)[0]
        place = int(self._prefixes.searchsorted(prefix))
        while place < len(self._prefixes) and self._prefixes[place] == prefix:
            with suppress(OSError):  # evicted meanwhile
                record = self._read(int(self._records[place]))
                if record[:HEADER_BYTES] == _header(key, record[HEADER_BYTES:]):
                    return record[HEADER_BYTES:]
            place += 1
        return None

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Store values, all of one size. A store that cannot take them costs later runs time, not this one's result."""
        try:
            for key, value in entries:
                if self._store.writable:
                    self._segment_with_room(len(value)).write(_header(key, value) + value)
            if self._writer:
                self._writer.flush()
        except OSError as error:
            log.warning(f"The feature store {self._store.folder} takes nothing more in this run: {error}.")
            self._store.writable = False
            self._close_writer()

    def _read(self, record: int) -> bytes:
        segment = int(self._starts.searchsorted(record, side="right")) - 1
        path = self._segments[segment]
        if segment not in self._readers:
            if len(self._readers) >= MAX_OPEN_SEGMENTS:
                self._close_readers()
            self._readers[segment] = path.open("rb", buffering=0)
            with suppress(OSError):  # a read-only store still serves
                os.utime(path)
        size = _record_bytes(path)
        return os.pread(self._readers[segment].fileno(), size, int(record - self._starts[segment]) * size)

    def _segment_with_room(self, value_bytes: int) -> BinaryIO:
        assert self._folder
        if self._writer is None or self._writer.tell() + HEADER_BYTES + value_bytes > self._store.segment_bytes:
            self._close_writer()
            self._store.make_room()
            self._folder.mkdir(parents=True, exist_ok=True)
            self._writer = (self._folder / f"{value_bytes}-{time.time_ns()}-{uuid.uuid4().hex}.segment").open("xb")
        return self._writer

    def _close_readers(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _close_writer(self) -> None:
        if self._writer:
            with suppress(OSError):  # a full disk, which `put` reports
                self._writer.close()
        self._writer = None


def _header(key: bytes, value: bytes) -> bytes:
    return key + zlib.crc32(value, zlib.crc32(key)).to_bytes(CHECKSUM_BYTES)


def _record_bytes(segment: Path) -> int:
    return HEADER_BYTES + int(segment.name.partition("-")[0])


def _by_falling_size(segment: Path) -> tuple[int, str]:
    return -_record_bytes(segment), segment.name


def _key_prefixes(segment: Path) -> np.ndarray:
    size = _record_bytes(segment)
    try:
        with segment.open("rb", buffering=0) as file:
            offsets = range(0, os.fstat(file.fileno()).st_size - size + 1, size)
            return np.frombuffer(b"".join(os.pread(file.fileno(), 8, at).ljust(8) for at in offsets), np.uint64)
    except OSError:  # evicted meanwhile
        return np.empty(0, np.uint64)
