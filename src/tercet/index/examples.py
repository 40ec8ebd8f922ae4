"""From tables of timed examples to each label's yes and no examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from torch.nn import functional

from tercet.catalog import marks
from tercet.catalog.folders import fold, is_media
from tercet.catalog.label_rows import Row, read_rows
from tercet.catalog.tree import Tree
from tercet.errors import TercetError
from tercet.index.learning import NO_ROWS, Example, Examples
from tercet.index.marked import Marked, made_by
from tercet.index.opened import Index
from tercet.index.rows import Rows
from tercet.inference.stretches import Grid
from tercet.models.backbone import BACKBONE
from tercet.runtime.console import say

_MOST_WINDOWS = 20  # of one example from outside the index


def read_examples(index: Index, tables: Sequence[Path], modality: str | None) -> tuple[Rows, dict[str, Examples]]:
    """With the rows of the modality that they are in. A row with no label is a no for every label."""
    marked = [mark for table in tables if _holds_marks(table) for mark in marks.Marks(table).current()]
    sides = [index.rows(each) for each in ([index.pick(modality)] if modality else index.modalities)]
    names = sorted({name for rows in sides for name in rows.names.to_pylist()})
    tree = Tree(index.root(sides[0]) or index.path.parent, names, [])
    every = ((table, row) for table in tables if not _holds_marks(table) for row in read_rows(tree, table)[1])
    # Raven lists a selection once for each of its views.
    listed = list({(table, row._replace(line=0)): (table, row) for table, row in every}.values())
    paths = [row.file or "" for _, row in listed]
    files = {rows: rows.files_with(paths, rows.names) for rows in sides}

    # The picture, unless more of the examples are of sound.
    said = Counter(index.pick(row.modality) for _, row in listed if row.modality in ("video", "audio", "image"))
    said.update(mark.modality for mark in marked)
    rows = max(sides, key=lambda each: (said[each.modality], sum(file is not None for file in files[each])))
    spellings: dict[str, str] = {}
    by_label, for_all = defaultdict[str, Examples](lambda: Examples([], [])), []
    own = made_by(rows.modality, marked)
    if left_out := sorted({mark.label for mark in marked} - {mark.label for mark in own}):
        say(f"Leaving out {', '.join(left_out)}, marked in the other modality. --modality chooses that one.")
    for label, examples in Marked(rows, own).examples().items():
        by_label[spellings.setdefault(fold(label), label)] = examples
    for (table, row), file in zip(listed, files[rows], strict=True):
        example = _outside(index, rows, tree, table, row) if file is None else _inside(rows, file, table, row)
        for label in row.labels:
            examples = by_label[spellings.setdefault(fold(label), label)]
            (examples.yes if row.present else examples.no).append(example)
        for_all += [] if row.labels else [example]
    return rows, {label: Examples(each.yes, each.no + for_all) for label, each in by_label.items()}


def _holds_marks(table: Path) -> bool:
    """Those go by their files' content, and not by name as a table's rows do."""
    return table.suffix.lower() == marks.SUFFIX


def _inside(rows: Rows, file: int, table: Path, row: Row) -> Example:
    if not len(places := rows.covering(file, row.start, row.end)):
        length = rows.end[rows.of_file(file)[-1]]
        raise TercetError(f"{table}, line {row.line}: {row.file} ends at {length:.1f} s, before {row.start:g} s.")
    return Example.of(rows, places)


def _outside(index: Index, rows: Rows, tree: Tree, table: Path, row: Row) -> Example:
    """Of a file that is not in the index, cut as the index's own were."""
    path = tree.root / row.file if row.file else table.parent / row.listed
    if not (is_media(row.listed) and path.is_file()):
        raise TercetError(f"{table}, line {row.line}: {row.listed} is neither in the index nor beside the table.")
    item = index.example(path, row.start, row.end)
    if not item.info.still and row.start >= item.info.duration:
        raise TercetError(f"{table}, line {row.line}: {path} ends at {item.info.duration:.1f} s, before its start.")
    cells = Grid(index.about["window"], index.about.get("hop")).cells(item)
    stretches = [item._replace(start=start, end=end) for start, end in cells[:: len(cells) // _MOST_WINDOWS + 1]]
    vectors = index.encoder.embed_items(stretches, rows.modality, BACKBONE, workers=0)
    return Example(functional.normalize(vectors), NO_ROWS)
