"""MVMA samples of 12 views on one core, against Pillow with torchvision's transforms."""

import itertools
import sys
from pathlib import Path

from common import DATA, compare, one_core, usual_loader

import tercet
from tercet.data.catalog import open_catalog
from tercet.data.corpus import Corpus
from tercet.data.items import usable
from tercet.data.sampling import read_chunk
from tercet.data.scanning import scan
from tercet.recipes.loading import load_recipe

PARTS = 4  # batches that a pass over the pictures makes

one_core()
root = Path(sys.argv[1]).absolute() if len(sys.argv) > 1 else DATA / "image" / "imagenet-fullsize"
items, _ = usable(scan(root, open_catalog(root).items), ["video"], stills=True)
items = items[: len(items) // PARTS * PARTS]
recipe = load_recipe("mvma", "paper", {"train.batch_size": len(items)})
usual, steps, corpus = usual_loader("mvma_sample"), itertools.count(), Corpus(root, items)
batches = tercet.batches(root, "mvma", "paper", len(items) // PARTS, device="cpu")
compare(
    {
        "Pillow and torchvision v2": lambda: sum(len(usual(root / item.path)) for item in items),
        "Tercet, fully augmented": lambda: sum(len(batch) for batch in itertools.islice(batches, PARTS)),
        "Tercet, the workers' share": lambda: read_chunk(recipe, corpus, (next(steps), range(len(items)))),
    },
    len(items),
    rounds=5,
)
