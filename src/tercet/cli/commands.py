"""The commands and their options. Each calls the function of the same name."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Argument, Option

import tercet
from tercet.cli import text

app = typer.Typer(
    help="Turn a folder of videos, sounds or pictures into an encoder, and prove that it learned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[str, Argument(metavar="DATA", help="A folder of media files, in any arrangement.")]
OptionalData = Annotated[str | None, Argument(metavar="[DATA]", help="A folder of media files.")]
Recipe = Annotated[str | None, Option(metavar="NAME|FILE", help="By default crisscross, or mvma for pictures.")]
Size = Annotated[str, Option(metavar="auto|tiny|small|paper", help="The size of the model and its input.")]
Set = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Change a setting; may be repeated.")]
Workers = Annotated[int | None, Option(help="Processes that read files. By default, as suits the machine.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. By default, a GPU if there is one.")]
Labels = Annotated[str | None, Option(metavar="TABLE", help="A table of labels, or a dataset's own lists.")]
Split = Annotated[str | None, Option(help="One of the dataset's splits or folds; 4+5 joins two test folds.")]
Classes = Annotated[str | None, Option(metavar="FILE|A,B", help="Keep only these classes.")]
Seed = Annotated[int | None, Option(help="Decides every random draw.")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


def _call(function: str, describe: Callable[[dict[str, Any]], str], arguments: dict[str, Any]) -> None:
    """`arguments` are a command's `locals()`. Those left at None keep the function's own defaults."""
    given = {name: value for name, value in arguments.items() if value is not None and name != "as_json"}
    result = getattr(tercet, function)(**given)
    print(json.dumps(result) if arguments["as_json"] else describe(result))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(tercet.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    data: OptionalData = None,
    out: Annotated[str | None, Option(metavar="RUN", help="The run's folder. By default, under runs/.")] = None,
    minutes: Annotated[float, Option(help="Time to train for.")] = 2.5,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Pretrain and score a tiny model, on generated scenes or on DATA."""
    _call("demo", text.demo, locals())


@app.command()
def check(data: Data, recipe: Recipe = None, workers: Workers = None, as_json: Json = False) -> None:
    """Say which files are usable, and why the others are not."""
    _call("check", text.check, locals())


@app.command()
def pack(
    data: OptionalData = None,
    recipe: Recipe = None,
    size: Size = "auto",
    set: Set = None,
    list: Annotated[bool, Option("--list", help="List the packs of DATA, or all packs.")] = False,
    clear: Annotated[bool, Option("--clear", help="Delete the packs of DATA, or all packs.")] = False,
    workers: Workers = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Build the fast cache now; pretrain does it on first use."""
    _call("pack", text.pack, locals())


@app.command()
def pretrain(
    data: Data,
    out: Annotated[str, Option(metavar="RUN", help="The run's folder. The same command again resumes it.")],
    recipe: Recipe = None,
    size: Size = "auto",
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    epochs: Annotated[float | None, Option(help="Train for this many epochs.")] = None,
    minutes: Annotated[float | None, Option(help="Train for about this long.")] = None,
    batch_size: Annotated[int | None, Option(help="By default, as suits the recipe and the memory.")] = None,
    seed: Seed = None,
    pack: Annotated[bool, Option(help="Sample from the fast cache, or straight from the files.")] = True,
    labels: Labels = None,
    split: Split = None,
    classes: Classes = None,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train encoders on DATA, and say whether they learned."""
    _call("pretrain", text.pretrain, locals())


@app.command()
def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run's folder, its model file, or timm/NAME.")],
    data: Annotated[str, Argument(metavar="DATA", help="Class folders, a known dataset, or a table of labels.")],
    protocol: Annotated[
        str, Option(help="knn, svm, logistic, linear, finetune, retrieval, detect or segment.")
    ] = "knn",
    modality: Annotated[str | None, Option(metavar="video|audio|image|both", help="The encoder to score.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="A paper's settings for the protocol.")] = None,
    labels: Labels = None,
    split: Split = None,
    classes: Classes = None,
    out: Annotated[str | None, Option(metavar="RUN", help="Where to keep the model that is trained.")] = None,
    control: Annotated[bool, Option(help="Score the untrained network too.")] = True,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score an encoder on labelled data, beside the untrained network."""
    _call("evaluate", text.evaluate, locals())


@app.command()
def preview(
    file: Annotated[str, Argument(metavar="FILE", help="A picture, video or sound.")],
    out: Annotated[str, Option(metavar="PICTURE", help="The contact sheet, a .png or .jpg.")],
    recipe: Recipe = None,
    size: Size = "paper",
    rows: Annotated[int, Option(help="How many draws to show.")] = 4,
    seed: Seed = None,
    set: Set = None,
    as_json: Json = False,
) -> None:
    """Draw the views that a recipe makes of a file."""
    _call("preview", text.preview, locals())


@app.command()
def find_policy(
    data: Annotated[str, Argument(metavar="DATA", help="Labelled pictures.")],
    out: Annotated[str, Option(metavar="FILE", help="A new JSON file for the policy.")],
    size: Size = "auto",
    folds: Annotated[int, Option(help="Classifiers to train, each with a search of its own.")] = 5,
    trials: Annotated[int, Option(help="Candidates to try in each fold.")] = 200,
    keep: Annotated[int, Option(help="Candidates to keep from each fold.")] = 10,
    seed: Seed = None,
    labels: Labels = None,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find a Fast AutoAugment policy for your own pictures."""
    _call("find_policy", text.policy, locals())


@app.command("import")
def import_weights(
    out: Annotated[str, Option(metavar="RUN", help="A new folder for the run.")],
    video: Annotated[str | None, Option(metavar="FILE", help="The video backbone's file.")] = None,
    audio: Annotated[str | None, Option(metavar="FILE", help="The audio backbone's file.")] = None,
    as_json: Json = False,
) -> None:
    """Make a run from CrissCross's released backbones."""
    _call("import_weights", text.imported, locals())
