"""A study's file: its rows, the grid that they are crossed with, and what is scored."""

import itertools
import os
import re
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from tercet.errors import TercetError, suggest
from tercet.recipes.fields import Natural, Settings
from tercet.recipes.loading import Tree, merge, names, parse_overrides, read_yaml, validate
from tercet.runtime.storage import digest

_NAMED = Path(__file__).with_name("named")
_MOST_RUNS = 10_000


class Row(Settings):
    recipe: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    for_each_facet: bool = False  # one row for every --facet, which it trains on alone


class Score(Settings):
    protocol: str = "knn"
    modality: str | None = None  # by default, each of the run's
    preset: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)


class Design(Settings):
    about: str = ""
    recipe: str = "tercet"
    set: dict[str, Any] = Field(default_factory=dict)
    rows: dict[str, Row | None] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    lengths: tuple[Annotated[float, Field(gt=0, le=1)], ...] = ()  # a run of its own for each share of the full length
    seeds: tuple[Natural, ...] = Field(default=(0,), min_length=1)
    scores: tuple[Score, ...] = Field(default=(Score(),), min_length=1)
    baseline: str | None = None  # the row that the others are compared with; by default, the first
    against: str | None = None  # draw lines against "minutes", "epochs" or a key of the grid, and not bars


class Cell(NamedTuple):
    """One line of the table, which has a run for each seed."""

    row: str
    point: dict[str, Any]  # its place in the grid, and its "length"
    recipe: str
    settings: Tree

    def folder(self, seed: int | str) -> str:
        text = re.sub(r"[^a-z0-9.]+", "-", " ".join([self.row, *map(str, self.point.values())]).lower()).strip("-.")
        return f"{text[:60]}-{digest(self.row, self.point)[:4]}-seed-{seed}"


def study_names() -> list[str]:
    return sorted(path.stem for path in _NAMED.glob("*.yaml"))


def load_design(name: str | os.PathLike[str]) -> tuple[Design, Path]:
    """The design, and the folder that its recipes' paths are relative to."""
    text = os.fspath(name)
    path = _NAMED / f"{text.lower()}.yaml" if text.lower() in study_names() else Path(text).expanduser()
    if not path.is_file():
        raise TercetError(f"There is no study or file '{name}'. {suggest(name, study_names())}")
    tree = read_yaml(path)
    if isinstance(tree.get("rows"), dict):  # YAML reads a name such as 0.5 as a number
        tree["rows"] = {str(key): row for key, row in tree["rows"].items()}
    design = validate(Design, tree, f"study {name}")
    if design.against not in (choices := [None, "minutes", "epochs", *design.grid]):
        raise TercetError(
            f"In study {name}, against cannot be '{design.against}'. {suggest(design.against, filter(None, choices))}"
        )
    return design, path.parent


def cells_of(design: Design, folder: Path, facets: dict[str, int]) -> list[Cell]:
    """`facets` are those that can be trained on alone, each with its place among all, from 1."""
    rows: dict[str, Row] = {}
    for name, given in (design.rows or {design.recipe: None}).items():
        row = given or Row()
        alone = {f"{name} {facet}": {"method.only": number} for facet, number in facets.items()}
        for title, more in (alone if row.for_each_facet else {name: {}}).items():
            rows[title] = row.model_copy(update={"set": row.set | more})
    axes: dict[str, Any] = design.grid | ({"length": list(design.lengths)} if design.lengths else {})
    cells = []
    for (name, row), *values in itertools.product(rows.items(), *axes.values()):
        point, recipe = dict(zip(axes, values, strict=True)), row.recipe or design.recipe
        layers = (design.set, row.set, {key: value for key, value in point.items() if key in design.grid})
        settings: Tree = {}
        for layer in layers:
            settings = merge(settings, parse_overrides(layer))
        cells.append(Cell(name, point, recipe if recipe.lower() in names() else str(folder / recipe), settings))
        if len(cells) > _MOST_RUNS:
            raise TercetError(f"The study is past the limit of {_MOST_RUNS} rows.")
    return cells
