"""Training samples at paper size on one core, against the usual loaders; and what the pack costs.

With no arguments it runs on every input. An argument is a folder of videos or of pictures.
"""

import itertools
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import DATA, compare, one_core, usual_loader
from inputs import made

import tercet
from tercet.catalog.items import Item
from tercet.catalog.items import usable as usable_items
from tercet.catalog.opening import open_catalog
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Corpus
from tercet.loading.sampling import read_chunk
from tercet.loading.timing import frame_times
from tercet.media.render import Box, Shot
from tercet.packing.building import build_pack, describe_pack
from tercet.packing.codec import Format
from tercet.recipes.loading import load_recipe


def usable(root: Path) -> list[Item]:
    items = scan(root, open_catalog(root).items)
    stills = items[0].info.still
    return usable_items(items, ["video"] if stills else ["video", "audio"], stills)[0]


def usual(name: str, root: Path, samples: int):
    read, paths = usual_loader(f"{name}_sample"), itertools.cycle(root / item.path for item in usable(root))
    return lambda: sum(len(read(path)) for path in itertools.islice(paths, samples))


def with_kornia(name: str, root: Path, samples: int):
    import kornia_loaders  # only here, or it would count in the other contenders' memory

    read, paths = getattr(kornia_loaders, name)(), itertools.cycle(root / item.path for item in usable(root))
    batch = kornia_loaders.BATCHES[name]
    sizes = [min(batch, samples - first) for first in range(0, samples, batch)]
    return lambda: sum(len(read(list(itertools.islice(paths, size)))) for size in sizes)


def augmented(name: str, root: Path, samples: int, batch: int, pack: bool):
    batches = tercet.batches(root, name, "paper", batch, pack=pack, device="cpu")
    return lambda: sum(map(len, itertools.islice(batches, samples // batch)))


def workers_share(name: str, root: Path, samples: int):
    recipe, items, steps = load_recipe(name, "paper", {"train.batch_size": samples}), usable(root), itertools.count()
    corpus = Corpus(root, items, build_pack(root, items, Format.of(recipe)))
    return lambda: read_chunk(recipe, corpus, (next(steps), range(samples)))


def cost_of_packing(root: Path, items: list[Item]) -> str:
    form, began = Format.of(load_recipe("crisscross", "paper")), time.perf_counter()
    shards = build_pack(root, items, form, workers=1)
    seconds, ratios = time.perf_counter() - began, []
    for item in items:
        times, clips = frame_times(item.start, item.end, 0, int(16 * (item.end - item.start)) - 1, 16), []
        for corpus in (Corpus(root, [item]), Corpus(root, [item], shards)):
            with corpus.open(item) as opened:
                clips += opened.pictures([Shot(times, Box(), *form.frame_size(item.info), bicubic=True)])
        errors = np.square(clips[0].astype(np.float32) - clips[1]).mean((0, 2, 3))
        ratios.append(10 * np.log10(255**2 / np.maximum(errors, 0.65)).mean())  # a perfect frame counts as 50 dB
    packed, source = describe_pack(shards.folder)["bytes"], sum((root / item.path).stat().st_size for item in items)
    return (
        f"Packing {sum(item.info.duration for item in items):.0f} s took {seconds:.1f} s, and {packed / 1e6:.1f} MB "
        f"for {source / 1e6:.1f} MB. Its PSNR in RGB: mean {np.mean(ratios):.1f} dB, worst file {min(ratios):.1f} dB."
    )


def videos(root: Path, items: list[Item]) -> None:
    cost, samples = cost_of_packing(root, items), 2 * len(items)
    given = ("crisscross", root, samples)
    contenders = {
        "PyAV and torchvision v2": partial(usual, *given),
        "PyAV and kornia": partial(with_kornia, *given),
        "Tercet, direct": partial(augmented, *given, samples, False),
        "Tercet, packed": partial(augmented, *given, samples, True),
        "Tercet, packed, the workers' share": partial(workers_share, *given),
    }
    compare(f"A CrissCross sample: {root.name}", contenders, samples, 5)
    print(cost)


def pictures(root: Path, items: list[Item]) -> None:
    samples = len(items) // 4 * 4
    given = ("mvma", root, samples)
    contenders = {
        "Pillow and torchvision v2": partial(usual, *given),
        "Pillow and kornia": partial(with_kornia, *given),
        "Tercet": partial(augmented, *given, samples // 4, False),
        "Tercet, the workers' share": partial(workers_share, *given),
    }
    compare(f"An MVMA sample: {root.name}", contenders, samples, 3)


if __name__ == "__main__":
    folders = [Path(name).absolute() for name in sys.argv[1:]] or [
        *(DATA / "video/originals/kinetics400", made("720p"), made("1080p-hevc")),
        *(DATA / "image/imagenet-fullsize", made("photos")),
    ]
    one_core()
    for folder in folders:
        found = usable(folder)
        (pictures if found[0].info.still else videos)(folder, found)
