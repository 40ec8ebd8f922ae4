"""A run folder: what was decided when the run began, and what came of it."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tercet.data.items import Item, Skipped
from tercet.errors import TercetError
from tercet.media.probe import Info
from tercet.recipes.loading import to_yaml, validate
from tercet.recipes.settings import Recipe
from tercet.runs import model_file
from tercet.storage import UNFINISHED, atomic, write_text

FORMAT = 1
_LOCK_WAIT = 8  # seconds; the workers of a killed run hold on for up to five


@dataclass(frozen=True)
class Plan:
    """All that a resumed run must find unchanged."""

    requested: Recipe  # as it was asked for
    recipe: Recipe  # with every choice made
    root: Path
    items: list[Item]
    held_out: list[Item]
    skipped: list[Skipped]
    packed: bool
    selection: dict[str, str] = field(default_factory=dict)  # the options that chose the items


def _item(row: list[Any]) -> Item:
    item = Item(*row)
    return item._replace(labels=tuple(item.labels), roles=tuple(item.roles), info=Info(*item.info))


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.model = self.path / model_file.NAME
        self._plan, self._result = self.path / "plan.json", self.path / "result.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other commands. One that has someone else's files in it is refused."""
        if self.path.is_file():
            raise TercetError(f"{self.path} is a file. Give --out a folder.")
        made = not self.path.exists()
        if not made and not self._plan.exists() and any(not p.name.startswith(".") for p in self.path.iterdir()):
            raise TercetError(f"{self.path} is not empty, and holds no run to resume. Give --out a new folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=_LOCK_WAIT)
        except Timeout as error:
            raise TercetError(f"Another command is using {self.path}. Wait for it, or give another --out.") from error
        try:
            with lock:
                for leftover in self.path.glob(f".*{UNFINISHED}"):
                    leftover.unlink()
                yield
        finally:
            if made and {path.name for path in self.path.iterdir()} <= {".lock"}:  # refused before it began
                (self.path / ".lock").unlink(missing_ok=True)
                self.path.rmdir()

    def read_plan(self) -> Plan | None:
        if not self._plan.exists():
            return None
        try:
            stored = json.loads(self._plan.read_bytes())
            model_file.check_format(stored.get("format_version"), FORMAT, self._plan)
            return Plan(
                requested=validate(Recipe, stored["requested"], str(self._plan)),
                recipe=validate(Recipe, stored["recipe"], str(self._plan)),
                root=Path(stored["root"]),
                items=[_item(row) for row in stored["items"]],
                held_out=[_item(row) for row in stored["held_out"]],
                skipped=[Skipped(*row) for row in stored["skipped"]],
                packed=stored["packed"],
                selection=stored["selection"],
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TercetError(f"{self._plan} is damaged, so the run cannot go on. Give --out a new folder.") from error

    def write_plan(self, plan: Plan) -> None:
        recipes = {"requested": plan.requested.model_dump(mode="json"), "recipe": plan.recipe.model_dump(mode="json")}
        write_text(self._plan, json.dumps({"format_version": FORMAT, **vars(plan), **recipes, "root": str(plan.root)}))
        write_text(self.path / "recipe.yaml", to_yaml(plan.recipe))

    def read_result(self, plan: Plan) -> dict[str, Any] | None:
        """None until the run has reached the plan's last step."""
        try:
            result: dict[str, Any] = json.loads(self._result.read_bytes())
        except (FileNotFoundError, ValueError):  # a damaged one is made again from the checkpoint
            return None
        return result if result.get("steps") == plan.recipe.train.steps and self.model.exists() else None

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self._result, json.dumps(result, indent=1))

    def keep_finished(self, steps: int) -> None:
        """Before training further, give the finished model and its result names of their own."""
        for path in (self.model, self._result):
            if not (kept := path.with_stem(f"{path.stem}-step-{steps}")).exists():
                with atomic(kept) as scratch:
                    shutil.copyfile(path, scratch)
