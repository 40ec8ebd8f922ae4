"""A run folder: what was decided when the run began, and what came of it."""

import functools
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tercet.catalog.items import Item, Items, Skipped
from tercet.encoders.encoder import Encoder
from tercet.errors import TercetError
from tercet.media.info import Info
from tercet.recipes.loading import to_yaml, validate
from tercet.recipes.settings import Recipe
from tercet.runs import model_file
from tercet.runs.model_file import Model
from tercet.runtime import ranks
from tercet.runtime.collector import without_collecting
from tercet.runtime.identity import code_identity
from tercet.runtime.outputs import Output
from tercet.runtime.storage import UNFINISHED, atomic, csv_text, digest, write_text

FORMAT = 3
_LOCK_WAIT = 8  # seconds; the workers of a killed run hold on for up to five


@dataclass(frozen=True)
class Plan:
    """All that a resumed run must find unchanged."""

    requested: Recipe  # as it was asked for
    recipe: Recipe  # with every choice made
    roots: dict[str, Path]  # by facet, with DATA under the empty name
    items: Sequence[Item]
    held_out: Sequence[Item] = ()
    skipped: list[Skipped] = field(default_factory=list)
    packed: list[str] = field(default_factory=list)  # the keys of `roots` that are read from a pack
    for_teachers: Sequence[Item] = ()  # pictures that only train a teacher
    duplicates: list[dict[str, str]] = field(default_factory=list)
    teacher_steps: int | None = None  # the run's first length, which its teachers keep if it is trained further
    selection: dict[str, str] = field(default_factory=dict)  # the options that chose the items
    code: str = ""  # the identity of the code that began it

    def __post_init__(self) -> None:
        for name in _ITEM_LISTS:  # once, and so that equal plans compare as equal
            object.__setattr__(self, name, Items.of(getattr(self, name)))


_ITEM_LISTS = ("items", "held_out", "for_teachers")


def _items_in(stored: Any) -> Items:
    if isinstance(stored, dict):
        return Items.from_json(stored)
    # Formats 1 and 2 have a list for each item. In 2, the sampled hash is among its info.
    return Items.of(
        Item(path, tuple(labels), tuple(roles), *rest, Info.of(info[:10] + info[11:]), facet, *info[10:11])  # type: ignore[call-arg]
        for path, labels, roles, *rest, info, facet in stored
    )


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The logged rows, less one that a kill cut short."""
    path = folder / "metrics.jsonl"
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}\n")]


def _on_first_rank[**Arguments, Value](method: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    @functools.wraps(method)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        return ranks.first(lambda: method(*arguments, **options))

    return wrapped


class RunFolder:
    """Only the first rank reads and writes it, so the others need not see the same disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.model, self.start = self.path / model_file.NAME, self.path / "start.safetensors"
        self._plan, self._result = self.path / "plan.json", self.path / "result.json"

    @contextmanager
    def claimed(self, wait: bool = False) -> Iterator[None]:
        """Hold the folder against other commands. One that has someone else's files in it is refused."""
        with ExitStack() as stack:
            ranks.first(lambda: stack.enter_context(self._claimed(wait)))
            yield

    @contextmanager
    def _claimed(self, wait: bool) -> Iterator[None]:
        if self.path.is_file():
            raise TercetError(f"{self.path} is a file. Give --out a folder.")
        made = not self.path.exists()
        if not made and any(not p.name.startswith(".") for p in self.path.iterdir()) and not self._plan.exists():
            raise TercetError(f"{self.path} is not empty, and holds no run to resume. Give --out a new folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=-1 if wait else _LOCK_WAIT)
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

    @_on_first_rank
    @without_collecting()
    def read_plan(self) -> Plan | None:
        if not self._plan.exists():
            return None
        try:
            stored = json.loads(self._plan.read_bytes())
            model_file.check_format(stored.pop("format_version", None), FORMAT, self._plan)
            stored |= {name: validate(Recipe, stored[name], str(self._plan)) for name in ("requested", "recipe")}
            stored |= {name: _items_in(stored[name]) for name in _ITEM_LISTS}
            stored["roots"] = {name: Path(root) for name, root in stored["roots"].items()}
            return Plan(**stored | {"skipped": [Skipped(*row) for row in stored["skipped"]]})
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise TercetError(f"{self._plan} is damaged, so the run cannot go on. Give --out a new folder.") from error

    @_on_first_rank
    def write_plan(self, plan: Plan) -> None:
        recipes = {"requested": plan.requested.model_dump(mode="json"), "recipe": plan.recipe.model_dump(mode="json")}
        stored = {"format_version": FORMAT, **vars(plan), **recipes, "code": plan.code or code_identity(plan.requested)}
        stored |= {name: Items.of(stored[name]).to_json() for name in _ITEM_LISTS}
        write_text(self._plan, json.dumps(stored, default=os.fspath))
        copies = {"recipe.yaml": to_yaml(plan.recipe)}
        if plan.duplicates:
            copies["duplicates.csv"] = csv_text(plan.duplicates)
        for name, text in copies.items():  # they are only for the user, who may have made them their own
            if not (output := Output(self.path / name, name)).objection:
                output.write_text(text)

    @_on_first_rank
    def read_result(self, plan: Plan | None = None) -> dict[str, Any] | None:
        """None until the run has reached its last step; or the last step of `plan`, which may be a longer one."""
        try:
            result: dict[str, Any] = json.loads(self._result.read_bytes())
        except FileNotFoundError, ValueError:  # a damaged one is made again from the checkpoint
            return None
        is_current = not plan or plan.recipe.method.kind == "adapted" or result.get("steps") == plan.recipe.train.steps
        return result if is_current and self.model.exists() else None

    @_on_first_rank
    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self._result, json.dumps(result, indent=1))

    @_on_first_rank
    def note_evaluation(self, result: dict[str, Any]) -> None:
        """Keep it for the report and the model card, if this is a run's folder and can be written to."""
        folder = self.path / "evaluations"
        if not self.model.is_file():
            return
        with suppress(OSError):
            key = digest(*(result[name] for name in ("protocol", "preset", "modality", "data", "split")))
            stamp = {"model": model_file.read(self.model).identity}
            folder.mkdir(exist_ok=True)
            write_text(folder / f"{result['protocol']}-{key[:8]}.json", json.dumps(result | stamp))

    def evaluations(self) -> list[dict[str, Any]]:
        """Those of the model as it is now."""
        found = [json.loads(path.read_bytes()) for path in sorted(self.path.glob("evaluations/*.json"))]
        stamp = model_file.read(self.model).identity if found else ""
        return [result for result in found if result["model"] == stamp]

    @_on_first_rank
    def save_model(self, model: Model) -> None:
        model_file.save_model(self.model, model)

    def load_model(self) -> Model:
        return model_file.unpack(ranks.first(lambda: model_file.read(self.model)))

    def starting_point(self, make: Callable[[], Model]) -> Model:
        """The network before its first step. It is kept, since what it was made from may change or go."""

        def stored() -> model_file.Stored:
            if not self.start.exists():
                model_file.save_model(self.start, make())
            return model_file.read(self.start)

        return model_file.unpack(ranks.first(stored))

    @_on_first_rank
    def save_stage(self, model: Model, number: int) -> None:
        model_file.save_model(self.model.with_stem(f"model-stage-{number}"), model)

    @_on_first_rank
    def keep_finished(self, steps: int) -> None:
        """Before training further, give the finished model and its result names of their own."""
        for path in (self.model, self._result):
            if not (kept := path.with_stem(f"{path.stem}-step-{steps}")).exists():
                with atomic(kept) as scratch:
                    shutil.copyfile(path, scratch)


def folder_of(encoder: Encoder) -> RunFolder | None:
    """The run whose current model it is. Scores do not belong to an earlier model that is kept beside that."""
    match encoder.sources:
        case [Path(name=model_file.NAME, parent=folder)]:
            return RunFolder(folder)
    return None
