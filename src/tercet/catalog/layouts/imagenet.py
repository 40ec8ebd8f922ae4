"""ImageNet's pictures and videos. Pictures that are already sorted into class folders need no reader."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tercet.catalog.items import TRAIN, VAL, Catalog, Item
from tercet.catalog.table import Table
from tercet.catalog.tree import Tree, read_fields
from tercet.errors import TercetError

_VID_FPS = 30.0  # the snippets' sources run at 25 or 30, and the frames do not say which
_WNID = re.compile(r"n\d{8}")


def _objects(annotation: Path) -> list[str]:
    return [name.decode() for name in re.findall(rb"<name>\s*(\w+)\s*</name>", annotation.read_bytes())]


def video(tree: Tree) -> Catalog | None:
    """ImageNet VID: a folder of frames per snippet, labelled by its commonest object."""
    items = []
    for folder in sorted({path.rpartition("/")[0] for path in tree.media if "Data/VID/" in path}):
        annotations = sorted((tree.root / folder.replace("Data/VID/", "Annotations/VID/")).glob("*.xml"))
        counts = Counter(name for annotation in annotations for name in _objects(annotation))
        labels = tuple(name for name, _ in counts.most_common(1))
        # A snippet's number is its video's, followed by three digits.
        items.append(
            Item(folder, labels, (tree.role_of(f"{folder}/"),), folder.rpartition("/")[2][:-3], frame_rate=_VID_FPS)
        )
    return Catalog(tree.root, items, "ImageNet VID") if items else None


def _validation_labels(tree: Tree) -> Iterator[tuple[str, str]]:
    """From Kaggle's table, the box annotations or the development kit, whichever is there."""
    if tables := tree.lists(r"LOC_val_solution\.csv"):
        columns = {"name": ("imageid",), "boxes": ("predictionstring",)}
        yield from (
            (row["name"], row["boxes"].partition(" ")[0]) for _, row in Table(tables[0], columns, ("name", "boxes"))
        )
    elif annotations := tree.lists(r"ILSVRC2012_val_\d+\.xml"):
        yield from ((path.stem, name) for path in annotations for name in _objects(path)[:1])
    elif truths := tree.lists(r"ILSVRC2012_validation_ground_truth\.txt"):
        from scipy.io import loadmat

        wnids = {row[0]: row[1] for row in loadmat(str(truths[0].with_name("meta.mat")), squeeze_me=True)["synsets"]}
        for place, (number,) in enumerate(read_fields(truths[0], r"(\d{1,4})", "490"), 1):
            if int(number) not in wnids:
                raise TercetError(f"{truths[0]} has the class {number}, which meta.mat lacks.")
            yield f"ILSVRC2012_val_{place:08}", wnids[int(number)]


def pictures(tree: Tree) -> Catalog | None:
    validation = [Item(name, (wnid,), (VAL,)) for name, wnid in _validation_labels(tree)]
    if not validation:
        return None
    folders = ((path, path.rpartition("/")[0].rpartition("/")[2]) for path in tree.media if "_val_" not in path)
    training = [Item(path, (folder,), (TRAIN,)) for path, folder in folders if _WNID.fullmatch(folder)]
    return tree.catalog("ImageNet", training + validation)
