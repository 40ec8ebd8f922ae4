import gc
import io
import itertools
import os
import shutil
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from helpers import QUICK, counting_frames, tone, write_media

import tercet
from tercet.catalog.items import Item, usable
from tercet.catalog.scanning import scan
from tercet.loading.corpus import Corpus
from tercet.media.probe import probe
from tercet.media.render import Box, Shot
from tercet.media.writing import write_clip
from tercet.packing import building
from tercet.packing.building import build_pack
from tercet.packing.codec import Format, encode
from tercet.recipes.loading import load_recipe


def items_of(root, *names):
    return usable(scan(root, [Item(name) for name in names]), ["video", "audio"], False)[0]


def shards_in(cache):
    return {path.name for path in cache.glob("packs/*/*.arrow")}


def first_batches(data, count=2, **options):
    return list(itertools.islice(tercet.batches(data, size="tiny", batch_size=40, device="cpu", **options), count))


def same(ours, theirs):
    return all(torch.equal(a[key], b[key]) for a, b in zip(ours, theirs, strict=True) for key in a)


@pytest.mark.parametrize("fps", [16, 7.51])
def test_the_pack_equals_the_source_across_segments(tmp_path, fps):
    write_media(tmp_path / "long.mp4", counting_frames(450), tone(45, 44100, 321.5), rate=44100)
    [item] = items_of(tmp_path, "long.mp4")
    shards = build_pack(tmp_path, [item], Format(fps, 32, 18, 16000))
    shot = Shot([frame / fps for frame in range(int(18 * fps), int(45 * fps))], Box(0.2, 0.1, 0.5, 0.5), 16, 16)
    read = []
    for corpus in (Corpus(tmp_path, [item]), Corpus(tmp_path, [item], shards)):
        with corpus.open(item) as source:
            read.append((source.pictures([shot])[0].astype(int), source.sound(19 * 16000 + 7, 22 * 16000, 16000)))
    assert np.abs(read[0][0] - read[1][0]).max() <= 2  # neighbouring frames differ by 4
    assert np.abs(read[0][1] - read[1][1]).max() < 2e-3


def test_only_new_and_changed_files_are_packed(tmp_path, cache):
    for name in "ab":
        write_media(tmp_path / f"{name}.mp4", counting_frames(10), tone(1))
    tercet.pack(tmp_path, size="tiny", workers=1)
    before = shards_in(cache)
    tercet.pack(tmp_path, size="tiny")
    assert len(before) == 2 and shards_in(cache) == before
    stat = (tmp_path / "b.mp4").stat()
    write_media(tmp_path / "b.mp4", counting_frames(10) + 100, tone(1))
    os.utime(tmp_path / "b.mp4", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    [item] = items_of(tmp_path, "b.mp4")
    shards = build_pack(tmp_path, [item], Format.of(load_recipe("crisscross", "tiny")))
    assert len(shards_in(cache)) == 2 and len(shards_in(cache) & before) == 1
    with Corpus(tmp_path, [item], shards).open(item) as source:
        assert source.pictures([Shot([0], Box(), 8, 8)])[0].mean() == pytest.approx(100, abs=3)


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_shard_gives_the_same_samples_and_is_rebuilt(scenes, cache, damage):
    expected = first_batches(scenes)
    shard = max(cache.glob("packs/*/*.arrow"), key=lambda path: path.stat().st_size)
    data = shard.read_bytes()
    shard.write_bytes(data[:1000] if damage == "cut" else data[:5000] + bytes(len(data) - 8000) + data[-3000:])
    assert same(first_batches(scenes), expected)
    assert not shard.exists()


def test_packs_are_private_and_can_be_listed_and_cleared(scenes, cache, tmp_path):
    [built] = tercet.pack(scenes, size="tiny")["packs"]
    assert (cache / "packs").stat().st_mode & 0o077 == 0
    assert tercet.pack(list=True)["packs"] == [built] and built["bytes"] > 0
    assert tercet.pack(tmp_path, clear=True)["packs"] == []
    tercet.pack(scenes, clear=True)
    assert not shards_in(cache) and len(list(scenes.rglob("*.mp4"))) == 42


def test_without_room_it_reads_directly(scenes, cache, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(building.NoRoomError, match="over half"):
        tercet.pack(scenes, size="tiny")
    assert same(first_batches(scenes, 1), first_batches(scenes, 1, pack=False))
    assert "Reading the files directly" in capsys.readouterr().err and not shards_in(cache)


def test_coding_gives_the_same_bytes_whatever_was_in_memory(scenes):
    path, rng = scenes / "train/bell/bell-001.mp4", np.random.default_rng(0)
    frames, packed, written = tercet.read_clip(path, 0, 4).frames.permute(0, 2, 3, 1).numpy(), set(), set()
    for _ in range(12):
        [rng.bytes(size) for size in rng.integers(100, 120_000, 300)]  # left on the heap
        packed.add(b"".join(encode(path, probe(path), 0, Format(16, 80, 25, 0))["picture"]))
        write_clip(file := io.BytesIO(), "mp4", frames, 16, None)
        written.add(file.getvalue())
    assert (len(packed), len(written)) == (1, 1)


def test_a_very_short_run_is_not_worth_a_pack(scenes, cache, tmp_path, capsys):
    tercet.pretrain(scenes, tmp_path / "run", recipe="crisscross", size="tiny", steps=1, batch_size=2)
    assert "longer than it saves" in capsys.readouterr().err and not shards_in(cache)


def test_batches_depend_on_the_seed_and_not_on_workers_or_the_pack(scenes):
    batches = first_batches(scenes)
    assert same(batches, first_batches(scenes, workers=2))
    assert not same(batches, first_batches(scenes, seed=1))
    assert sorted(batches[0]["item"][:30].tolist()) == list(range(30))  # every training scene, and no other
    [direct] = first_batches(scenes, 1, pack=False)
    assert (direct["video"] - batches[0]["video"]).abs().mean() < 0.1
    assert (direct["audio"] - batches[0]["audio"]).abs().max() < 0.02


def test_paper_size_shapes(scenes):
    batch = next(tercet.batches(scenes, batch_size=3, pack=False, set=["picture.per_frame=true"]))
    assert (batch["video"].shape, batch["audio"].shape) == ((2, 3, 3, 8, 112, 112), (2, 3, 1, 80, 201))


def test_a_lost_file_is_replaced_and_named(own_scenes, capsys):
    batches = tercet.batches(own_scenes, size="tiny", batch_size=30, pack=False)
    (own_scenes / "train/ball/ball-000.mp4").unlink()
    assert 0 not in next(batches)["item"]
    assert "Cannot read train/ball/ball-000.mp4 any more" in capsys.readouterr().err
    shutil.rmtree(own_scenes)
    with pytest.raises(tercet.TercetError, match="files in a row could not be read"):
        next(batches)


def test_decoders_are_freed_while_files_are_scanned_and_packed(scenes, tmp_path, cache, monkeypatch):
    """Only the garbage collector frees them, so with it off, memory would grow by a megabyte a file."""
    collecting, opening = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: collecting.append(gc.isenabled()) or opening(*a, **k))
    tercet.pretrain(scenes, tmp_path / "run", steps=12, workers=0, **QUICK)
    assert len(collecting) > 60 and all(collecting)
