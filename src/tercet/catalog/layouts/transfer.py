"""MVMA's transfer datasets, read through torchvision's classes from the folder that torchvision downloads to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tercet.catalog.items import TEST, TRAIN, Catalog, Item
from tercet.catalog.layouts.actions import across_splits
from tercet.catalog.tree import Tree, read_fields
from tercet.errors import TercetError
from tercet.runtime import cache
from tercet.runtime.console import progress
from tercet.runtime.storage import atomic

# The folder that each class looks for, and a file in it that marks the real thing.
_MARKS = {
    "Food101": ("food-101", "meta/train.json"),
    "CIFAR10": ("cifar-10-batches-py", "batches.meta"),
    "CIFAR100": ("cifar-100-python", "meta"),
    "SUN397": ("SUN397", "ClassName.txt"),
    "StanfordCars": ("stanford_cars", "devkit/cars_meta.mat"),
    "DTD": ("dtd", "dtd/labels/train1.txt"),
    "OxfordIIITPet": ("oxford-iiit-pet", "annotations/trainval.txt"),
}
Entry = tuple[str, str, str, str]  # split, role, path and label


def through_torchvision(tree: Tree) -> Catalog | None:
    """DATA is the dataset's own folder, or the one above it."""
    found = [
        (name, root)
        for name, (folder, mark) in _MARKS.items()
        for root in ([tree.root.parent] if tree.root.name == folder else []) + [tree.root]
        if (root / folder / mark).is_file()
    ]
    if not found:
        return None
    if len(found) > 1:
        raise TercetError(
            f"{tree.root} holds several datasets. Point at one, such as {found[0][1] / _MARKS[found[0][0]][0]}."
        )
    from torchvision import datasets

    [(name, root)] = found
    try:
        if name.startswith("CIFAR"):
            return _unpacked(name, {role: getattr(datasets, name)(root, role == TRAIN) for role in (TRAIN, TEST)})
        return across_splits(tree, name, _entries(tree, name, getattr(datasets, name), root))
    except (RuntimeError, ValueError, KeyError, OSError) as error:
        raise TercetError(f"torchvision cannot read {name} from {root}: {error}") from error


def _entries(tree: Tree, name: str, dataset_class: Any, root: Path) -> Iterator[Entry]:
    def files(*arguments: object) -> list[tuple[str, str]]:
        dataset = dataset_class(root, *arguments)
        # torchvision has no public way to the paths.
        paths = getattr(dataset, "_image_files", None) or getattr(dataset, "_images", ())
        pairs = dataset._samples if name == "StanfordCars" else zip(paths, dataset._labels, strict=True)
        return sorted((Path(path).relative_to(tree.root).as_posix(), dataset.classes[label]) for path, label in pairs)

    if name == "DTD":
        for split in range(1, 11):
            for part, role in (("train", TRAIN), ("val", TRAIN), ("test", TEST)):  # its own protocol trains on both
                yield from ((str(split), role, *file) for file in files(part, split))
    elif name != "SUN397":
        for part, role in (("trainval" if name == "OxfordIIITPet" else "train", TRAIN), ("test", TEST)):
            yield from (("1", role, *file) for file in files(part))
    elif partitions := tree.lists(r"(Training|Testing)_\d\d\.txt"):  # which torchvision does not read
        for path in partitions:
            role = TRAIN if path.name.lower().startswith("train") else TEST
            rows = read_fields(path, r"/(\w/(.+)/[^/]+)", "/a/abbey/sun_ajkqrqitspwywirx.jpg")
            yield from ((str(int(path.stem[-2:])), role, file, label) for file, label in rows)
    else:
        yield from (("1", TRAIN, *file) for file in files())


def _unpacked(name: str, parts: dict[str, Any]) -> Catalog:
    """CIFAR comes as arrays, which torchvision has checked against their hashes. They become files in the cache."""
    folder, items = cache.entry("datasets", name), []
    folder.mkdir(exist_ok=True)
    with progress(f"Unpacking {name}", sum(map(len, parts.values()))) as bar:
        for role, dataset in parts.items():
            for number, label in enumerate(dataset.targets):
                items.append(Item(f"{role}-{number:05}.png", (dataset.classes[label],), (role,)))
                if not (folder / items[-1].path).exists():
                    with atomic(folder / items[-1].path) as scratch:
                        dataset[number][0].save(scratch, "png")
                bar.advance()
    return Catalog(folder, items, name)
