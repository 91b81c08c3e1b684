"""Reading users' files, and writing ours so that none is ever half written."""

import io
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from lightning_tta.errors import InputError, require


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file that takes the place of `path` only if the block completes."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Mend or replace it.") from error


def spreadsheet_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text and does not run as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def write_tensors(path: Path, format_version: int, content: dict[str, Any]) -> None:
    # Through a Python file, a full disk is an OSError and not torch's own RuntimeError.
    buffer = io.BytesIO()
    torch.save({"format_version": format_version, **content}, buffer)
    with replacing(path) as temporary:
        temporary.write_bytes(buffer.getbuffer())


def read_tensors(path: Path, format_version: int) -> dict[str, Any]:
    """What `write_tensors` wrote. Only tensors and plain values are unpickled."""
    require(path.is_file(), f"{path} is not a file. Check the path.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        found = content["format_version"]
    except Exception as error:  # a file of another kind can fail in any way
        raise InputError(f"{path} is damaged, or lightning_tta did not write it. Move it away.") from error
    require(found == format_version, f"{path} has format version {found}. Upgrade lightning_tta to read it.")
    return content
