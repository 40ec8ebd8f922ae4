"""`embed` against torchcodec and torchvision, `pack` against ffmpeg, and `search` against FAISS."""

import itertools
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import torch
from common import DATA, compare
from inputs import ffmpeg, made
from pyarrow import parquet
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

import tercet
from tercet.inference.index import load_rows, schema_of
from tercet.methods import build_method
from tercet.parallel import cores
from tercet.recipes.loading import load_recipe
from tercet.runs.model_file import Model, save_model

WORK, NUMBERS = Path(tempfile.mkdtemp()), itertools.count()
KINETICS = DATA / "video/originals/kinetics400"


class Windows(torch.utils.data.Dataset):
    """Ten windows of each file, decoded in one call and prepared as bytes for as long as possible."""

    def __init__(self, folder: Path, picture) -> None:
        self.paths, self.picture = sorted(folder.rglob("*.mp4")), picture
        resize = [v2.Resize(round(picture.size / picture.test_crop)), v2.CenterCrop(picture.size)]
        self.prepare = v2.Compose(
            [*resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(picture.mean, picture.std)]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        decoder = VideoDecoder(self.paths[index], seek_mode="approximate", num_ffmpeg_threads=1)
        room = decoder.metadata.end_stream_seconds - self.picture.seconds - 0.1
        times = np.linspace(0, room, 10)[:, None] + np.arange(self.picture.frames) / self.picture.fps
        frames = decoder.get_frames_played_at(times.flatten().tolist()).data
        return self.prepare(frames).unflatten(0, (10, -1)).transpose(1, 2)


@torch.no_grad()
def usual(model: Path, folder: Path) -> list[torch.Tensor]:
    encoder = tercet.load(model, "cpu")
    loader = torch.utils.data.DataLoader(Windows(folder, encoder.recipe.picture), None, num_workers=cores())
    return [encoder.backbone("video")(clips).mean(0) for clips in loader]


def ours(model: Path, folder: Path) -> object:
    return tercet.embed(model, folder, WORK / f"{next(NUMBERS)}.parquet", modality="video", device="cpu")


def embedding() -> None:
    archery = DATA / "video/ucf101/train/Archery"
    cases = [("tercet", "tiny", folder) for folder in (archery, KINETICS, made("720p"), made("1080p-hevc"))]
    for name, size, folder in [*cases, ("crisscross", "paper", made("720p"))]:
        recipe = load_recipe(name, size, {"sound": None})
        save_model(model := WORK / "model.safetensors", Model(recipe, build_method(recipe)))
        print(f"\nembed: {name}, {size}, on {folder.name}; a sample is a file.")
        contenders = {
            "torchcodec and torchvision": partial(usual, model, folder),
            "Tercet": partial(ours, model, folder),
        }
        compare(contenders, len(list(folder.rglob("*.mp4"))), rounds=2)


def searching(count: int = 1_000_000, width: int = 512, part: int = 50_000) -> None:
    rng, flat, path = np.random.default_rng(0), faiss.IndexFlatIP(width), WORK / "large.parquet"
    with parquet.ParquetWriter(path, schema_of(["backbone"], {}), compression="none", use_dictionary=False) as writer:
        for _ in range(count // part):
            faiss.normalize_L2(vectors := rng.random((part, width), np.float32) - 0.5)
            flat.add(vectors)
            lists = pa.ListArray.from_arrays(np.arange(part + 1, dtype=np.int32) * width, vectors.flatten())
            facts = [["a.mp4"] * part, ["video"] * part, np.zeros(part), np.ones(part)]
            writer.write_table(pa.table([*facts, lists, [""] * part], schema=writer.schema))
    began = time.perf_counter()
    rows, query = load_rows(path, "backbone", ("video",)), vectors[:1]
    print(f"\nsearch: {count} rows of {width}, loaded in {time.perf_counter() - began:.1f} s; a sample is a query.")
    assert np.allclose(
        [row["score"] for row in rows.nearest(torch.from_numpy(query[0]), 10)], flat.search(query, 10)[0], atol=1e-5
    )
    compare(
        {"FAISS, flat": lambda: flat.search(query, 10), "Tercet": lambda: rows.nearest(torch.from_numpy(query[0]), 10)},
        1,
        3,
    )


def packing() -> None:
    from tercet.data.codec import _X264

    def convert(path: Path) -> None:
        video = "-vf fps=16,scale=-2:256:flags=bicubic -c:v libx264 -preset veryfast -tune fastdecode"
        video += f" -crf 27 -x264-params {_X264}"
        audio = "-ac 1 -ar 16000 -sample_fmt s16 -c:a flac -compression_level 0 -threads 1"
        ffmpeg("-threads", 1, "-i", path, *video.split(), *audio.split(), WORK / f"{path.stem}.mkv")

    def repack(folder: Path) -> None:
        tercet.pack(folder, clear=True)
        tercet.pack(folder, recipe="crisscross", size="paper")

    for folder in (made("720p"), made("1080p-hevc")):
        paths = sorted(folder.rglob("*.mp4"))
        print(f"\npack: {folder.name}; a sample is a file.")
        with ThreadPoolExecutor(cores()) as pool:
            compare(
                {
                    "ffmpeg, a file to a core": lambda p=paths: list(pool.map(convert, p)),
                    "Tercet": partial(repack, folder),
                },
                len(paths),
                1,
            )


if __name__ == "__main__":
    try:
        embedding()
        packing()
        searching()
    finally:
        shutil.rmtree(WORK)
