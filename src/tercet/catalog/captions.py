"""Captioned videos: MSVD's official table, its common text and JSON forms, or a table of paths and captions."""

import json
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from tercet.catalog.folders import fold, is_media, source_of, walk
from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.roles import ROLE_NAMES
from tercet.catalog.table import NoHeaderError, Table
from tercet.catalog.tree import Tree, read_fields, read_text
from tercet.errors import TercetError
from tercet.runtime.console import say

Entry = tuple[str, str, str]  # a clip's name, a caption, and its role or nothing

_COLUMNS = {
    "path": ("path", "filepath", "file", "filename", "video", "clip", "videoid", "id"),
    "caption": ("caption", "description", "sentence", "text"),
    "start": ("start",),
    "end": ("end",),
    "language": ("language",),
    "split": ("split", "subset"),
}
_LISTS = (
    r"(captions|video_corpus|MSR Video Description Corpus)\.([ct]sv|xlsx|ods)",
    r"\w+_label\.json",
    r"\w*(descriptions|captions)\.txt",
)


def words_of(caption: str) -> list[str]:
    """In lower case, without punctuation."""
    text = fold(caption).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    spaced = "".join(c if unicodedata.category(c)[0] in "LMN" or c in "'-" else " " for c in text)
    return list(filter(None, (word.strip("'-") for word in spaced.split())))


def _from_table(path: Path) -> Iterator[Entry]:
    table = Table(path, _COLUMNS, ("path", "caption"))
    official = table.names["path"] == "videoid" and {"start", "end"} <= set(table.names)
    if not official and "start" in table.names:
        raise TercetError(f"{path}: captions are for whole files. Cut the clips, and remove the column 'start'.")
    for line, row in table:
        role = row["split"] and table.role(line, row["split"])
        if not official or row["language"].lower() in ("", "english"):
            name = "_".join([row["path"], row["start"], row["end"]]) if official else row["path"]
            yield name, row["caption"], role


def _entries(path: Path) -> list[Entry]:
    if path.suffix.lower() == ".json":
        role = ROLE_NAMES.get(path.stem.lower().partition("_")[0], "")
        try:
            clips = [(clip["id"], clip["caption"]) for clip in json.loads(read_text(path))]
            return [
                (str(name), str(text), role)
                for name, texts in clips
                for text in (texts if isinstance(texts, list) else [texts])
            ]
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise TercetError(
                f"{path} should be a JSON list of objects with an id and a caption: {error!r}."
            ) from error
    try:
        return list(_from_table(path))
    except NoHeaderError:
        if path.suffix.lower() != ".txt":
            raise
    return [(name, text, "") for name, text in read_fields(path, r"(?:#|(\S+)\s*(.*))", "clip_name a dog runs") if name]


def open_captions(root: Path, given: Path | None) -> Catalog:
    """An item's `labels` are its captions, each as words between spaces."""
    files = sorted(walk(root))
    tree = Tree(root, list(filter(is_media, files)), (root / path for path in files if not is_media(path)))
    if not (lists := [given] if given else next(filter(None, map(tree.lists, _LISTS)), [])):
        raise TercetError(
            f"{root} has no captions. Add captions.csv with the columns path and caption, or give --labels."
        )
    found: dict[str, Item] = {}
    missing, empty = set(), 0
    for name, caption, role in (entry for path in lists for entry in _entries(path)):
        if len(paths := tree.matches(name)) > 1:
            raise TercetError(f"In {lists[0]}, '{name}' could be {paths[0]} or {paths[1]}. Give more of its path.")
        if not paths:
            missing.add(name)
        elif words := words_of(caption):
            item = found.get(paths[0]) or Item(paths[0], (), (role or tree.role_of(paths[0]),), source_of(paths[0]))
            roles = item.roles if role in ("", TRAIN) or item.roles == (TEST,) else (role,)
            found[item.path] = item._replace(labels=(*item.labels, " ".join(words)), roles=roles)
        else:
            empty += 1
    if not (found or missing):
        raise TercetError(f"{lists[0]} has no captions in it.")
    if not found:
        raise TercetError(f"None of the {len(missing)} clips in {lists[0]} is in {root}, with a caption.")
    counts = [f"{lists[0].name} has captions for {len(found)} clips"]
    if missing:
        counts.append(f"{len(missing)} more are missing")
    if empty:
        counts.append(f"{empty} rows have no words")
    say("; ".join(counts) + ".")
    return Catalog(root, sorted(found.values()), "captions", missing=[Item(name) for name in sorted(missing)])
