"""The options that several commands share, and the way from a command to its function."""

import json
import os
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option

import tercet
from tercet.runtime import ranks

Data = Annotated[str, Argument(metavar="DATA", help="A folder of media files, in any arrangement.")]
OptionalData = Annotated[str | None, Argument(metavar="[DATA]", help="A folder of media files.")]
Recipe = Annotated[
    str | None, Option(metavar="NAME|FILE", help="By default tercet, which uses whatever the folder holds; or distil.")
]
Size = Annotated[str, Option(metavar="auto|tiny|small|paper", help="The size of the model and its input.")]
Set = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Workers = Annotated[int | None, Option(help="Processes that read files. By default, as suits the machine.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N, or a list of them. By default, a GPU if there is one.")]
Labels = Annotated[str | None, Option(metavar="TABLE", help="A table of labels, or a dataset's own lists.")]
Split = Annotated[
    str | None, Option(help="One of the dataset's splits or folds; 4+5 joins two test folds; held-out is for tuning.")
]
Classes = Annotated[str | None, Option(metavar="FILE|A,B", help="Keep only these classes.")]
Facets = Annotated[list[str] | None, Option(metavar="NAME=DATA", help="A labelled dataset; may be repeated.")]
Teachers = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]MODEL", help="A facet's teacher: a classifier, or a model that reads words."),
]
MODELS = "A run, timm/NAME, hf/ORG/NAME, a transformers folder, A+B for picture and sound, or auto."
Model = Annotated[str, Argument(metavar="MODEL", help=MODELS)]
Modality = Annotated[str | None, Option(metavar="video|audio|image", help="The encoder to use.")]
Facet = Annotated[
    str | None, Option(metavar="NAME", help="Whose head to use. By default, the one that suits the words.")
]
Table = Annotated[str | None, Option(metavar="FILE.csv", help="Also write the results as a table.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="DATA", help="Leave out duplicates of its test files; may be repeated.")
]
Seed = Annotated[int | None, Option(help="Decides every random draw.")]
Plugins = Annotated[
    list[str] | None,
    Option("--plugin", metavar="MODULE|FILE", help="Your own code, for names such as mylab:Net; may be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def call(function: str, describe: Callable[[dict[str, Any]], str], arguments: dict[str, Any]) -> None:
    """`arguments` are a command's `locals()`. Those left at None keep the function's own defaults."""
    if function in ("pretrain", "pack", "embed", "evaluate"):  # the tasks of a study each take runs of their own
        ranks.join_slurm_tasks()
    show(describe, arguments["as_json"], getattr(tercet, function)(**given(arguments)))


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None and name != "as_json"}


def show(describe: Callable[[dict[str, Any]], str], as_json: bool, result: dict[str, Any]) -> None:
    if os.environ.get("RANK", "0") == "0" or not ranks.launched():
        print(json.dumps(result) if as_json else describe(result), flush=True)
