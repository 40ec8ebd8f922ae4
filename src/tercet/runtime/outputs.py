"""The one rule for what may be overwritten: only what Tercet wrote, for the same job, and nobody has changed since.

A hidden receipt beside each output holds a digest of its job and its content.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tercet.errors import TercetError
from tercet.runtime.places import way_to
from tercet.runtime.storage import atomic, digest, write_text


class Output:
    def __init__(self, path: Path, *job: object) -> None:
        """`job` is the command, and whatever would make its result a different one that is worth keeping."""
        self.path, self._job = path, digest(*job)
        self._receipt = path.with_name(f".{path.name}.tercet")

    @property
    def objection(self) -> str:
        """Why the file that is there may not be replaced; empty if it may, or if there is none."""
        if not self.path.exists():
            return ""
        if not (self.path.is_file() and self._receipt.is_file()):
            return "exists, and has no receipt from Tercet"
        job, *contents = self._receipt.read_text(errors="replace").split() or [""]
        if _content(self.path) not in contents:
            return "exists, and has been changed since Tercet wrote it"
        return "" if job == self._job else "exists, and is the result of another job"

    def checked(self) -> Output:
        """Call it before the work too, so that a refusal costs no time."""
        if objection := self.objection:
            raise TercetError(f"{self.path} {objection}. Give the output another name, or move that file away.")
        return self

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch path, which then takes the output's place."""
        with atomic(self.path) as scratch:
            yield scratch
            self.checked()
            # It names both contents, in case of a crash before the new one is in place.
            contents = [_content(path) for path in (scratch, self.path) if path.exists()]
            write_text(self._receipt, " ".join([self._job, *contents]))

    def write_text(self, text: str) -> None:
        with self.writing() as scratch:
            scratch.write_text(text, encoding="utf-8", errors="replace", newline="")  # file names need not be UTF-8


def place_of(source: Path | str, output: Path) -> str:
    """How a job names one of its inputs: the same wherever the two are moved together."""
    return (isinstance(source, Path) and way_to(source, output.parent)) or str(source)


def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
