"""Writing files so that a crash leaves the old one or the new one."""

import csv
import errno
import hashlib
import io
import os
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tercet.errors import TercetError

UNFINISHED = ".unfinished"
_FORMULA = re.compile(r"'* *[-=+@\t\r\n]")  # behind any apostrophes, so that adding one can be undone


@contextmanager
def explaining_full_disk(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise TercetError(
            f"There is no room to write {path}. Nothing that was saved before is lost: "
            "free some space, and run the same command again."
        ) from error


def unfinished(path: Path) -> Path:
    """A scratch path beside it."""
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}")


def commit(scratch: Path, path: Path) -> None:
    """Once the scratch file is safely on disk, it takes the place of `path`."""
    with scratch.open("rb+") as file:
        os.fsync(file.fileno())
    scratch.replace(path)


@contextmanager
def atomic(path: Path, checked: bool = False) -> Iterator[Path]:
    """Yield a scratch path, and commit it. A cache that is `checked` when it is read need not wait for the disk."""
    scratch = unfinished(path)
    try:
        with explaining_full_disk(path):
            yield scratch
            if checked:
                scratch.replace(path)
            else:
                commit(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def markdown_text(value: object) -> str:
    """On one line, and with nothing in it that Markdown would act on."""
    return re.sub(r"([\\|`*<>\[\]&])", r"\\\1", " ".join(str(value).encode(errors="replace").decode().split()))


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_inert(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    """`columns` are there even if there is no row."""
    columns = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
    table: list[Sequence[object]] = [columns, *([row.get(name) for name in columns] for row in rows)]
    text = io.StringIO()
    csv.writer(text).writerows([inert(cell) for cell in line] for line in table)
    return text.getvalue()


def digest(*parts: object) -> str:
    """A short name for values whose `repr` says all about them."""
    return hashlib.blake2b(ascii(parts).encode(), digest_size=12).hexdigest()
