"""CrissCross samples at paper size on one core, against PyAV with torchvision's transforms; and what the pack costs."""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
from common import DATA, compare, one_core, usual_loader

import tercet
from tercet.data.catalog import open_catalog
from tercet.data.codec import Format
from tercet.data.corpus import Corpus
from tercet.data.items import usable
from tercet.data.packing import build_pack, describe_pack
from tercet.data.sampling import read_chunk
from tercet.data.scanning import scan
from tercet.data.timing import frame_times
from tercet.media.render import Box, Shot
from tercet.recipes.loading import load_recipe

one_core()
root = Path(sys.argv[1]).absolute() if len(sys.argv) > 1 else DATA / "video" / "originals" / "kinetics400"
items, _ = usable(scan(root, open_catalog(root).items), ["video", "audio"], stills=False)
batch = 2 * len(items)
recipe = load_recipe("crisscross", "paper", {"train.batch_size": batch})
form = Format.of(recipe)

began = time.perf_counter()
shards = build_pack(root, items, form, workers=1)
seconds, footage = time.perf_counter() - began, sum(item.info.duration for item in items)
assert shards is not None
packed, source = describe_pack(shards.folder)["bytes"], sum((root / item.path).stat().st_size for item in items)
print(f"Packing {footage:.0f} s of footage took {seconds:.1f} s, and {packed / 1e6:.1f} MB for {source / 1e6:.1f} MB.")

ratios = []
for item in items:
    times = frame_times(item.start, item.end, 0, int(16 * (item.end - item.start)) - 1, 16)
    clips = []
    for corpus in (Corpus(root, [item]), Corpus(root, [item], shards)):
        with corpus.open(item) as opened:
            clips += opened.pictures([Shot(times, Box(), *form.frame_size(item.info), bicubic=True)])
    errors = np.square(clips[0].astype(np.float32) - clips[1]).mean((0, 2, 3))
    ratios.append(10 * np.log10(255**2 / np.maximum(errors, 0.65)).mean())  # a perfect frame counts as 50 dB
print(
    f"PSNR of packed against direct frames, in RGB: mean {np.mean(ratios):.1f} dB, worst file {min(ratios):.1f} dB.\n"
)

usual, steps, corpus = usual_loader("crisscross_sample"), itertools.count(), Corpus(root, items, shards)
options = {"recipe": "crisscross", "size": "paper", "batch_size": batch, "device": "cpu"}
compare(
    {
        "PyAV and torchvision v2": lambda: sum(len(usual(root / item.path)) for item in 2 * items),
        "Tercet, direct, fully augmented": tercet.batches(root, pack=False, **options).__next__,
        "Tercet, packed, fully augmented": tercet.batches(root, pack=True, **options).__next__,
        "Tercet, packed, the workers' share": lambda: read_chunk(recipe, corpus, (next(steps), range(batch))),
    },
    batch,
    rounds=7 if len(sys.argv) == 1 else 3,
)
