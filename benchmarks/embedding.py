"""`embed` against torchcodec and torchvision, `read_clip` against torchcodec and decord2, and `pack` against ffmpeg.

Arguments choose among embedding, reading and packing.
"""

import multiprocessing
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch
from common import DATA, WORK, compare
from inputs import ffmpeg, made

import tercet
from tercet.methods import build_method
from tercet.packing.codec import _X264
from tercet.recipes.loading import load_recipe
from tercet.runs.model_file import Model, save_model
from tercet.runtime.pool import cores

KINETICS, MODEL = DATA / "video/originals/kinetics400", WORK / "model.safetensors"


def videos(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.mp4"))


def with_torchcodec(folder: Path):
    """Ten windows of each file, decoded in one call and prepared as bytes for as long as possible."""
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms import v2

    picture = tercet.load(MODEL, "cpu").inputs.picture
    resize = [v2.Resize(round(picture.size / picture.test_crop)), v2.CenterCrop(picture.size)]
    prepare = v2.Compose([*resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(picture.mean, picture.std)])

    def windows(path: Path) -> torch.Tensor:
        decoder = VideoDecoder(path, seek_mode="approximate", num_ffmpeg_threads=1)
        room = decoder.metadata.end_stream_seconds - picture.seconds - 0.1
        times = np.linspace(0, room, 10)[:, None] + np.arange(picture.frames) / picture.fps
        return prepare(decoder.get_frames_played_at(times.flatten().tolist()).data).unflatten(0, (10, -1))

    @torch.no_grad()
    def embed() -> list[torch.Tensor]:
        backbone = tercet.load(MODEL, "cpu").backbone("video")
        workers = {"num_workers": cores(), "multiprocessing_context": "fork"}  # the quickest way to start them
        loader = torch.utils.data.DataLoader(videos(folder), None, collate_fn=windows, **workers)
        return [backbone(clips.transpose(1, 2)).mean(0) for clips in loader]

    return embed


def afresh(work):
    """With an empty cache, so that checking the files is timed too."""
    return lambda: (shutil.rmtree(os.environ["TERCET_CACHE"], ignore_errors=True), work())


def with_tercet(folder: Path):
    options = {"modality": "video", "window": 0, "device": "cpu"}  # ten windows of a long file too, as the peer takes
    return afresh(lambda: tercet.embed(MODEL, folder, WORK / f"{time.time()}.parquet", **options))


def with_encoder(folder: Path):
    return lambda: tercet.load(MODEL, "cpu").embed(videos(folder))


def decode_references(path: Path) -> None:
    with av.open(path) as file:
        context = file.streams.video[0].codec_context
        context.thread_count, context.skip_frame = 1, "NONREF"
        for _ in file.decode(video=0):
            pass


def only_decoding(folder: Path):
    """The floor where keyframes are far apart: the frames that others depend on, and nothing done with them."""
    return partial(multiprocessing.Pool(cores()).map, decode_references, videos(folder), 1)


def embedding() -> None:
    folders = [DATA / "video/ucf101/train/Archery", KINETICS, *map(made, ("720p", "1080p-hevc", "short-gops"))]
    for name, size, folder in [*(("tercet", "tiny", each) for each in folders), ("crisscross", "paper", made("720p"))]:
        recipe = load_recipe(name, size, {"sound": None})
        save_model(MODEL, Model(recipe, build_method(recipe)))
        contenders = {"torchcodec and torchvision": with_torchcodec, "Tercet": with_tercet}
        if folder == KINETICS:
            contenders["Tercet, `load(run).embed`"] = with_encoder
        if size == "tiny" and folder.name != "short-gops":
            contenders["Only decoding the reference frames"] = only_decoding
        contenders = {title: partial(each, folder) for title, each in contenders.items()}
        compare(f"Embedding a file, {size}: {folder.name}", contenders, len(videos(folder)), 5)


def clips_by(reader: str, paths: list[Path]):
    """A second of 16 frames at full size, from the fourth second of each file. Only Tercet also reads its sound."""
    times = 3 + np.arange(16) / 16
    if reader == "torchcodec":
        from torchcodec.decoders import VideoDecoder

        def read(path: Path) -> object:
            return VideoDecoder(path, seek_mode="approximate").get_frames_played_at(times.tolist())
    elif reader == "decord2":
        from decord import VideoReader

        def read(path: Path) -> object:
            file = VideoReader(str(path), num_threads=1)
            return file.get_batch((times * file.get_avg_fps()).astype(int))
    else:
        read = partial(tercet.read_clip, start=3, duration=1)
    return lambda: [read(path) is None for path in paths]


def reading() -> None:
    for folder in (KINETICS, made("720p"), made("1080p-hevc")):
        paths = [path for path in videos(folder) if path.stem != "7617-hSgn7w"]  # decord2 fails on it
        contenders = {name: partial(clips_by, name, paths) for name in ("torchcodec", "decord2", "Tercet")}
        compare(f"Reading a clip: {folder.name}", contenders, len(paths), 5)


def with_ffmpeg(folder: Path):
    def convert(path: Path) -> None:
        video = "-vf fps=16,scale=-2:256:flags=bicubic -c:v libx264 -preset veryfast -tune fastdecode"
        video += f" -crf 27 -x264-params {_X264}"
        audio = "-ac 1 -ar 16000 -sample_fmt s16 -c:a flac -compression_level 0 -threads 1"
        ffmpeg("-threads", 1, "-i", path, *video.split(), *audio.split(), WORK / f"{path.stem}.mkv")

    return lambda: list(ThreadPoolExecutor(cores()).map(convert, videos(folder)))


def repacking(folder: Path):
    return afresh(partial(tercet.pack, folder, recipe="crisscross", size="paper"))


def packing() -> None:
    for folder in (KINETICS, made("720p"), made("1080p-hevc")):
        contenders = {"ffmpeg, a file to a core": partial(with_ffmpeg, folder), "Tercet": partial(repacking, folder)}
        compare(f"Packing a file: {folder.name}", contenders, len(videos(folder)), 7)


if __name__ == "__main__":
    for job in (embedding, reading, packing):
        if job.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            job()
