"""The commands and their options. Each calls the function of the same name."""

from typing import Annotated

import typer
from typer import Argument, Option

import tercet
from tercet.cli import indexes, text
from tercet.cli.options import (
    MODELS,
    Classes,
    Data,
    Device,
    Exclude,
    Facet,
    Facets,
    Json,
    Labels,
    Modality,
    Model,
    OptionalData,
    Plugins,
    Recipe,
    Seed,
    Set,
    Size,
    Split,
    Table,
    Teachers,
    Workers,
    call,
)

app = typer.Typer(
    help="Search a folder of videos, sounds or pictures, and turn it into the best encoder for it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
others = typer.Typer()
app.add_typer(indexes.app)  # which come first in the help
app.add_typer(others)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(tercet.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@others.command()
def demo(
    data: OptionalData = None,
    out: Annotated[str | None, Option(metavar="RUN", help="The run's folder. By default, under runs/.")] = None,
    minutes: Annotated[float, Option(help="Time to train for.")] = 2.5,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Pretrain and score a tiny model, on generated scenes or on DATA."""
    call("demo", text.demo, locals())


@others.command()
def check(
    data: Data,
    recipe: Recipe = None,
    duplicates: Annotated[
        str | None, Option(metavar="OTHER", help="Also list files that show the same footage as one in this folder.")
    ] = None,
    workers: Workers = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Say which files are usable, and why the others are not."""
    call("check", text.check, locals())


@others.command()
def pack(
    data: OptionalData = None,
    recipe: Recipe = None,
    size: Size = "auto",
    set: Set = None,
    list: Annotated[bool, Option("--list", help="List the packs of DATA, or all packs.")] = False,
    clear: Annotated[bool, Option("--clear", help="Delete the packs of DATA, or all packs.")] = False,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Build the fast cache now; pretrain does it on first use."""
    call("pack", text.pack, locals())


@others.command()
def pretrain(
    out: Annotated[str, Option(metavar="RUN", help="The run's folder. The same command again resumes it.")],
    data: OptionalData = None,
    recipe: Recipe = None,
    size: Size = "auto",
    steps: Annotated[int | None, Option(help="Train for this many steps.")] = None,
    epochs: Annotated[float | None, Option(help="Train for this many epochs.")] = None,
    minutes: Annotated[float | None, Option(help="Train for about this long.")] = None,
    batch_size: Annotated[int | None, Option(help="By default, as suits the recipe and the memory.")] = None,
    seed: Seed = None,
    init: Annotated[
        str | None, Option(metavar="MODEL", help="The model to start from; none for scratch. By default, auto.")
    ] = None,
    facet: Facets = None,
    teacher: Teachers = None,
    exclude: Exclude = None,
    pack: Annotated[bool, Option(help="--no-pack reads the files directly, and builds no cache.")] = True,
    report: Annotated[bool, Option(help="--no-report writes no report.html.")] = True,
    labels: Labels = None,
    split: Split = None,
    classes: Classes = None,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Make the best encoder for DATA, and say how it compares with its start."""
    call("pretrain", text.pretrain, locals())


@others.command()
def evaluate(
    run: Annotated[
        list[str] | None,
        Argument(metavar="MODEL...", help=f"{MODELS} Or a .parquet of features. Several are compared."),
    ] = None,
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="Class folders, a known dataset, or a table of labels.")
    ] = None,
    protocol: Annotated[
        str, Option(help="knn, svm, logistic, linear, finetune, retrieval, zero-shot, caption, detect or segment.")
    ] = "knn",
    modality: Annotated[str | None, Option(metavar="video|audio|image|both", help="The encoder to score.")] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="A paper's settings for the protocol.")] = None,
    facet: Facets = None,
    labels: Labels = None,
    split: Split = None,
    classes: Classes = None,
    out: Annotated[str | None, Option(metavar="RUN", help="Where to keep the model that is trained.")] = None,
    control: Annotated[
        bool | None,
        Option(help="--no-control does not score the untrained network, nor does the default for hf/ models."),
    ] = None,
    predictions: Annotated[bool, Option("--predictions", help="With --json, also each test item's guess.")] = False,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Score an encoder on labelled data, or compare several."""
    run = run or []
    if data and (facet or not run):  # the last word is a model too
        run, data = [*run, data], None
    call("evaluate", text.evaluate, locals())


@others.command()
def tag(
    run: Model,
    data: Data,
    labels: Annotated[
        str | None, Option(metavar="FILE|A,B", help="Rank these words, and not the model's labels.")
    ] = None,
    facet: Facet = None,
    top: Annotated[int, Option(help="How many labels of each facet.")] = 5,
    modality: Modality = None,
    out: Table = None,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Give each file its likeliest labels."""
    call("tag", text.tag, locals())


@others.command()
def caption(
    run: Annotated[str, Argument(metavar="RUN", help="What evaluate --protocol caption --out kept.")],
    data: Data,
    out: Table = None,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Describe each video in a sentence."""
    call("caption", text.caption, locals())


@others.command()
def explain(
    run: Model,
    file: Annotated[str, Argument(metavar="FILE", help="A picture, video or sound.")],
    out: Annotated[str, Option(metavar="PICTURE", help="A .png or .jpg; or an .mp4 or .webm, with the sound.")],
    kind: Annotated[str | None, Option(metavar="sound|labels|attention|features", help="What to show.")] = None,
    modality: Modality = None,
    start: Annotated[float, Option(help="Where in the file to begin, in seconds.")] = 0.0,
    seconds: Annotated[float, Option(help="How much of it to show.")] = 10.0,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Show where a model looks in a file."""
    call("explain", text.explain, locals())


@others.command()
def report(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="One run's folder, or several to compare.")],
    out: Annotated[str | None, Option(metavar="FILE.html", help="By default, in the run's folder.")] = None,
    media: Annotated[
        bool, Option(help="--no-media leaves out footage and file names, for a page that is safe to share.")
    ] = True,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Write one self-contained page about a run, or compare several."""
    call("report", text.report, locals())


@others.command()
def export(
    run: Model,
    out: Annotated[str, Option(metavar="PATH", help="A folder; or an .onnx file, for one encoder.")],
    format: Annotated[
        str, Option(metavar="onnx|timm", help="timm takes back picture backbones that are its own.")
    ] = "onnx",
    modality: Modality = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Take the encoders elsewhere, with a model card."""
    call("export", text.export, locals())


@others.command()
def study(
    name: Annotated[str, Argument(metavar="NAME|FILE", help="A study that ships with Tercet, or your own YAML file.")],
    out: Annotated[str, Option(metavar="DIR", help="The study's folder. The same command again resumes it.")],
    data: OptionalData = None,
    size: Size = "auto",
    steps: Annotated[int | None, Option(help="Train each run for this many steps.")] = None,
    epochs: Annotated[float | None, Option(help="Train each run for this many epochs.")] = None,
    minutes: Annotated[float | None, Option(help="Train each run for about this long.")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds to run each row with.")] = None,
    rows: Annotated[list[str] | None, Option("--row", metavar="NAME", help="Only this row; may be repeated.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The row that the others are compared with. By default, the first.")
    ] = None,
    exclude: Exclude = None,
    final: Annotated[
        bool, Option("--final", help="Score on the test files, and not on held-out training files.")
    ] = False,
    facet: Facets = None,
    teacher: Teachers = None,
    labels: Labels = None,
    split: Split = None,
    set: Set = None,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Train and score a grid of recipes and seeds, into one table and one plot."""
    call("study", text.study, locals())


@others.command()
def preview(
    file: Annotated[str, Argument(metavar="FILE", help="A picture, video or sound.")],
    out: Annotated[str, Option(metavar="PICTURE", help="The contact sheet, a .png or .jpg.")],
    recipe: Recipe = None,
    size: Size = "paper",
    rows: Annotated[int, Option(help="How many draws to show.")] = 4,
    seed: Seed = None,
    set: Set = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Draw the views that a recipe makes of a file."""
    call("preview", text.preview, locals())


@others.command()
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
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Find a Fast AutoAugment policy for your own pictures."""
    call("find_policy", text.policy, locals())


@others.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete it all.")] = False,
    as_json: Json = False,
) -> None:
    """Show what the cache holds, or clear it."""
    call("cache", text.cache, locals())


@others.command("import")
def import_weights(
    out: Annotated[str, Option(metavar="RUN", help="A new folder for the run.")],
    video: Annotated[str | None, Option(metavar="FILE", help="The video backbone's file.")] = None,
    audio: Annotated[str | None, Option(metavar="FILE", help="The audio backbone's file.")] = None,
    as_json: Json = False,
) -> None:
    """Make a run from CrissCross's released backbones."""
    call("import_weights", text.imported, locals())
