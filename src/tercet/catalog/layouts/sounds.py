"""Sound datasets."""

import re

from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree

_ESC_COLUMNS = {"file": ("filename",), "fold": ("fold",), "label": ("category",), "source": ("srcfile",)}
_DCASE = re.compile(r"(?:.*/)?scenes_stereo(_testset)?/([a-z]+)\d+\.\w+", re.IGNORECASE)


def esc50(tree: Tree) -> Catalog | None:
    for path in tree.lists(r"esc50\.csv") or tree.lists(r"esc-?50.*\.csv"):
        table, folds, items = Table(path, _ESC_COLUMNS, ("file", "fold", "label")), tuple("12345"), []
        for line, row in table:
            if row["fold"] not in folds:
                raise table.error(line, f"the fold should be 1 to 5, not '{row['fold']}'")
            roles = tuple(TEST if fold == row["fold"] else TRAIN for fold in folds)
            items.append(Item(row["file"], (row["label"],), roles, row["source"]))
        return tree.catalog("ESC-50", items, folds)
    return None


def dcase2013(tree: Tree) -> Catalog | None:
    """There is no list: a file is named after its scene, in a folder for training or one for testing."""
    matches = [match for path in tree.media if "scenes_stereo" in path.lower() and (match := _DCASE.fullmatch(path))]
    items = [Item(match[0], (match[2].lower(),), (TEST if match[1] else TRAIN,)) for match in matches]
    return Catalog(tree.root, items, "DCASE 2013") if items else None
