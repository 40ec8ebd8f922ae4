"""MVMA samples of 12 views on one core, against Pillow with torchvision's transforms."""

import itertools
import sys
from pathlib import Path

from common import DATA, compare, one_core, usual_loader

import tercet
from tercet.data.catalog import open_catalog
from tercet.data.corpus import Corpus
from tercet.data.items import usable
from tercet.data.loader import read_chunk
from tercet.data.scanning import scan
from tercet.recipes.loading import load_recipe

one_core()
root = Path(sys.argv[1]).absolute() if len(sys.argv) > 1 else DATA / "image" / "imagenet-fullsize"
items, _ = usable(scan(root, open_catalog(root).items), ["video"], stills=True)
recipe = load_recipe("mvma", "paper", {"train.batch_size": len(items)})
usual, steps, corpus = usual_loader("mvma_sample"), itertools.count(), Corpus(root, items)
compare(
    {
        "Pillow and torchvision v2": lambda: sum(len(usual(root / item.path)) for item in items),
        "Tercet, fully augmented": tercet.batches(root, "mvma", "paper", len(items), device="cpu").__next__,
        "Tercet, the workers' share": lambda: read_chunk(recipe, corpus, (next(steps), range(len(items)))),
    },
    len(items),
    rounds=5,
)
