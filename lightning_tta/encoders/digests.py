"""Identifying files by their content, without reading them again on every run."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from lightning_tta.encoders.store import KEY_BYTES, Shelf, key_of

SETTLED_SECONDS = 2  # a file changed more recently could change again with the same time stamps


def content_digests(
    sources: Sequence[Path | bytes], memory: Shelf, map_: Callable[..., Iterable[bytes]] = map
) -> list[bytes]:
    """A digest of each source's content. `memory` remembers it for as long as the file's status is unchanged."""
    status_keys = [_status_key(source) if isinstance(source, Path) else None for source in sources]
    digests = [memory.get(key) if key else None for key in status_keys]
    unknown = [number for number, digest in enumerate(digests) if digest is None]
    fresh = dict(zip(unknown, map_(_digest, [sources[number] for number in unknown]), strict=True))
    memory.put((key, digest) for number, digest in fresh.items() if (key := status_keys[number]))
    return [digest or fresh[number] for number, digest in enumerate(digests)]


def _status_key(file: Path) -> bytes | None:
    status = file.stat()
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return None
    return key_of(str(file.absolute()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _digest(source: Path | bytes) -> bytes:
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()[:KEY_BYTES]
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]
