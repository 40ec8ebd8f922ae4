"""From what a user points at to a catalog: a known dataset, a table of labels, or plain folders."""

import dataclasses
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tercet.catalog import marks, spreadsheets
from tercet.catalog.folders import fold, from_folders, is_media, walk
from tercet.catalog.items import Catalog, Item
from tercet.catalog.labels import from_table
from tercet.catalog.layouts import recognise
from tercet.catalog.table import NoHeaderError
from tercet.catalog.tree import Tree, read_text
from tercet.errors import TercetError, suggest
from tercet.runtime.collector import without_collecting
from tercet.runtime.console import say

PathLike = str | os.PathLike[str]
_TABLES = (".csv", ".tsv", ".txt", *spreadsheets.SUFFIXES, marks.SUFFIX)


def absolute(path: PathLike) -> Path:
    """With any links left as they are."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def existing(path: PathLike) -> Path:
    found = absolute(path)
    if not found.exists():
        raise TercetError(f"{path} does not exist.")
    return found


def all_media(data: PathLike) -> Catalog:
    """Every media file in a folder, whatever its lists say; or a single file."""
    path = existing(data)
    if not path.is_dir():
        return Catalog(path.parent, [Item(path.name)])
    return _plain(path, sorted(filter(is_media, walk(path))))


def _plain(root: Path, media: Sequence[str]) -> Catalog:
    if not media:
        raise TercetError(f"{root} holds no video, sound or picture files.")
    return from_folders(root, media)


@without_collecting()
def open_catalog(
    data: PathLike, labels: PathLike | None = None, classes: PathLike | Sequence[str] | None = None
) -> Catalog:
    """`data` is a folder, a table, or one media file. `labels` is a table, or a dataset's list or folder of lists."""
    root, given = existing(data), None if labels is None else existing(labels)
    if not root.is_dir():
        if root.suffix.lower() not in _TABLES:
            return all_media(root)
        root, given = root.parent, root
    files = sorted(walk(root))
    kinds = list(map(is_media, files))
    media = list(itertools.compress(files, kinds))
    if given is None:
        tree = Tree(root, media, (root / path for path, kind in zip(files, kinds, strict=True) if not kind))
        catalog = _own_table(tree) or recognise(tree) or _plain(root, media)
    else:
        catalog = _as_listed(root, media, given)
    if catalog.layout != "folders":
        _tell_coverage(catalog, media)
    return catalog if classes is None else _only(catalog, classes)


def _own_table(tree: Tree) -> Catalog | None:
    """A CSV file comes before the workbook that it may have been saved from."""
    paths = [*tree.lists(r"labels\.[ct]sv"), *tree.lists(r"labels\.(xls[xmb]?|ods)")]
    for path in paths:
        if path.parent != tree.root:
            say(f"{path} is left unused, since it is not at the top of the folder. --labels can name it.")
            continue
        try:
            catalog = from_table(tree, path)
        except NoHeaderError as error:
            say(f"{error} It is left unused.")
            continue
        if len(paths) > 1:
            say(f"The labels are those of {path.name}. --labels can name another table.")
        return catalog
    return None


def _as_listed(root: Path, media: Sequence[str], given: Path) -> Catalog:
    def known(lists: list[Path]) -> Catalog | None:
        catalog = recognise(Tree(root, media, lists))
        # Some layouts are told by their folders alone, which says nothing about the list.
        return catalog if catalog != recognise(Tree(root, media, [])) else None

    if given.is_dir():
        if catalog := known([given / path for path in walk(given)]):
            return catalog
        raise TercetError(f"{given} holds no dataset's lists that Tercet knows. Give --labels a table.")
    if not known([given]):
        return from_table(Tree(root, media, []), given)
    # One of a dataset's lists brings its companions along. Kinetics' and ESC-50's other versions would be rivals.
    family = re.match(r"kinetics.*[-_]|esc-?50.*|", given.name.lower())
    lists = [path for path in given.parent.iterdir() if family and path.name.lower().startswith(family[0])]
    return known(lists) or _plain(root, media)


def _tell_coverage(catalog: Catalog, media: Sequence[str]) -> None:
    listed = len(catalog.missing) + sum(bool(item.labels) or catalog.layout != "table" for item in catalog.items)
    if not catalog.items:
        example = f", such as {catalog.missing[0].path}," if catalog.missing else ""
        raise TercetError(f"None of the {listed} files that {catalog.layout} lists{example} is in {catalog.root}.")
    parts = [f"{'The table' if catalog.layout == 'table' else catalog.layout} lists {listed} items"]
    if catalog.missing:
        parts.append(f"{len(catalog.missing)} are missing, such as {catalog.missing[0].path}")
    used = {item.path for item in catalog.items}
    if unlisted := sum(path not in used and path.rpartition("/")[0] not in used for path in media):
        parts.append(f"{unlisted} other files are left out")
    say("; ".join(parts) + ".")


def listed_names(names: PathLike | Sequence[str]) -> list[str]:
    """From a list of names, a file with one on each line, or names between commas."""
    if isinstance(names, str | os.PathLike):
        is_file = os.path.isfile(names) or os.fspath(names).lower().endswith(_TABLES)  # noqa: PTH113
        names = read_text(existing(names)).splitlines() if is_file else os.fspath(names).split(",")
    return [name.strip() for name in names if name.strip()]


def _only(catalog: Catalog, classes: PathLike | Sequence[str]) -> Catalog:
    def plain(name: str) -> str:
        return re.sub(r"[\s_]+", " ", fold(name)).strip()

    present = {label for item in (*catalog.items, *catalog.missing) for label in item.labels}
    wanted = {plain(name): name for name in listed_names(classes)}
    kept = {label for label in present if plain(label) in wanted}
    unknown = [name for key, name in wanted.items() if key not in set(map(plain, kept))]
    if not kept or unknown:
        note = f"{len(unknown)} of the classes are not in the data, such as '{next(iter(unknown), '')}'."
        note += f" {suggest(next(iter(unknown), ''), sorted(present))}"
        if not kept:
            raise TercetError(note)
        say(note)

    def narrowed(items: Sequence[Item]) -> list[Item]:
        return [
            item._replace(labels=labels) for item in items if (labels := tuple(filter(kept.__contains__, item.labels)))
        ]

    return dataclasses.replace(catalog, items=narrowed(catalog.items), missing=narrowed(catalog.missing))
