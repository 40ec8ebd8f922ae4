"""The commands that make an index, and put it to work."""

from functools import partial
from operator import itemgetter
from typing import Annotated

import typer
from typer import Argument, Option

import tercet
from tercet.cli import text
from tercet.cli.options import (
    Data,
    Device,
    Facet,
    Json,
    Modality,
    Model,
    Plugins,
    Table,
    Workers,
    call,
    given,
    show,
)

app = typer.Typer()

Index = Annotated[str, Argument(metavar="INDEX", help="The .parquet file that embed wrote.")]
Among = Annotated[str | None, Option(metavar="video|audio|image", help="What to look among.")]
Out = Annotated[str | None, Option(metavar="FILE", help="Also write the results as a table.")]
Format = Annotated[str | None, Option(metavar="csv|raven|audacity", help="Of --out, unless its name says.")]
MovedModel = Annotated[str | None, Option("--run", metavar="MODEL", help="The model, if it has moved.")]
MovedData = Annotated[str | None, Option("--data", metavar="DATA", help="The folder of files, if it has moved.")]


@app.command()
def embed(
    run: Model,
    data: Data,
    out: Annotated[str, Option(metavar="FILE.parquet", help="The same command again does only what is new.")],
    window: Annotated[
        float | None,
        Option(
            metavar="SECONDS", help="A row for each such stretch; 0 for whole files. By default 5, in files over 30 s."
        ),
    ] = None,
    hop: Annotated[
        float | None, Option(metavar="SECONDS", help="From one row to the next, so that they overlap.")
    ] = None,
    modality: Modality = None,
    prune: Annotated[bool, Option("--prune", help="Drop the rows of files that are no longer in DATA.")] = False,
    workers: Workers = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Write the embeddings of DATA as Parquet."""
    call("embed", text.embed, locals())


@app.command()
def search(
    index: Index,
    query: Annotated[
        list[str], Argument(metavar="QUERY...", help="Clips, pictures or sounds; or words, if the model reads them.")
    ],
    not_: Annotated[list[str] | None, Option("--not", metavar="QUERY", help="What to avoid; may be repeated.")] = None,
    top: Annotated[int, Option(help="How many results.")] = 10,
    modality: Among = None,
    by: Annotated[str | None, Option(metavar="video|audio|image", help="What to take from the queries' files.")] = None,
    start: Annotated[float, Option(help="Where in the first file to begin, in seconds.")] = 0.0,
    end: Annotated[float | None, Option(help="Where to end.")] = None,
    elsewhere: Annotated[bool, Option("--elsewhere", help="Leave out the queries' own files.")] = False,
    facet: Facet = None,
    out: Out = None,
    format: Format = None,
    page: Annotated[
        str | None, Option(metavar="FILE.html", help="Also write a page on which the results play.")
    ] = None,
    run: MovedModel = None,
    data: MovedData = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Find the footage that is most like some examples, or some words."""
    call("search", text.search, locals())


@app.command()
def events(
    index: Index,
    examples: Annotated[
        list[str],
        Option(metavar="TABLE", help="Labels with times: a table, Raven's, Audacity's or the app's. May be repeated."),
    ],
    top: Annotated[int | None, Option(help="The best so many of each label, whatever their score.")] = None,
    threshold: Annotated[float | None, Option(help="The least score of an event. By default 0.5.")] = None,
    modality: Among = None,
    out: Out = None,
    format: Format = None,
    clips: Annotated[str | None, Option(metavar="DIR", help="Also cut each event out, into this folder.")] = None,
    run: MovedModel = None,
    data: MovedData = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """List every time that something happens, from a few examples of it."""
    call("events", text.events, locals())


@app.command()
def cluster(
    index: Index,
    clusters: Annotated[int | None, Option(help="How many groups. By default, as suits the data.")] = None,
    modality: Among = None,
    out: Table = None,
    as_json: Json = False,
) -> None:
    """Find groups, outliers and repeats, and what to label first."""
    call("cluster", text.cluster, locals())


@app.command()
def serve(
    index: Index,
    port: Annotated[int | None, Option(help="By default, any free one.")] = None,
    run: MovedModel = None,
    data: MovedData = None,
    device: Device = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """Search, mark and export in a browser."""
    tercet.serve(**given(locals()), ready=partial(show, itemgetter("url"), as_json))
