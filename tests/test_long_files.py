"""Timed rows, and the fast pass over long video."""

import itertools

import numpy as np
import pytest
import torch
from helpers import counting_frames, ffmpeg, needs_ffmpeg, tone, write_media
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from torch import nn

import tercet
from tercet.catalog.items import Item
from tercet.inference.stretches import Grid
from tercet.media import frames, skimming
from tercet.media.info import Info


def times_of(index):
    return [(row["path"], row["start"], round(row["end"], 1)) for row in parquet.read_table(index).to_pylist()]


def test_a_long_file_gets_timed_rows_in_which_a_moment_can_be_found(run, tmp_path):
    write_media(tmp_path / "d/long.wav", sound=np.concatenate([tone(35, hz=300), tone(5, hz=3000), tone(21, hz=300)]))
    query = write_media(tmp_path / "d/short.wav", sound=tone(3, hz=3000))
    index = tercet.embed(run, tmp_path / "d", tmp_path / "e.parquet", workers=0)["out"]
    cells = [("long.wav", start, start + 5) for start in range(0, 55, 5)]
    assert times_of(index) == [*cells, ("long.wav", 55, 61), ("short.wav", 0, 3)]
    assert [hit["start"] for hit in tercet.search(index, query, top=2)["results"] if "long" in hit["path"]] == [35]
    whole = tercet.embed(run, tmp_path / "d", tmp_path / "whole.parquet", window=0, workers=0)["out"]
    assert times_of(whole) == [("long.wav", 0, 61), ("short.wav", 0, 3)]
    assert tercet.embed(run, tmp_path / "d", whole, workers=0)["embedded"] == 0


def test_rows_that_overlap(run, tmp_path):
    path = write_media(tmp_path / "a.mp4", counting_frames(50))
    hopped = tercet.embed(run, path, tmp_path / "hop.parquet", window=2, hop=1, workers=0)["out"]
    plain = tercet.embed(run, path, tmp_path / "plain.parquet", window=2, workers=0)["out"]
    assert [row[1:] for row in times_of(hopped)] == [(0, 2), (1, 3), (2, 4), (3, 5)]
    ours, theirs = (np.stack(parquet.read_table(each)["embedding"].to_numpy()) for each in (hopped, plain))
    np.testing.assert_allclose(ours[[0, 2]], theirs[:2], atol=1e-4)
    with pytest.raises(tercet.TercetError, match="another --hop"):
        tercet.embed(run, path, plain, window=2, hop=1)


@given(st.floats(0.01, 300), st.floats(0.5, 20), st.floats(0.1, 1))
def test_cells_cover_the_file_without_gaps(duration, window, share):
    cells = Grid(window, window * share).cells(Item("a", info=Info("ok", "", duration)))
    assert cells[0][0] == 0 and cells[-1][1] == duration and all(0 < b - a <= 1.5 * window + 1e-6 for a, b in cells)
    assert all(one[0] < other[0] <= one[1] + 1e-9 for one, other in itertools.pairwise(cells))


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "options", "most_decoded"),
    [
        ("a.mp4", "-c:v libx264 -g 20", 12),
        ("a.mkv", "-c:v libx264 -x264-params keyint=37:open-gop=1", 12),
        ("a.ts", "-c:v libx264 -g 30", 12),
        ("b.mp4", "-c:v libx265 -x265-params keyint=30:log-level=error", 12),
        ("a.webm", "-c:v libvpx-vp9 -g 30 -deadline realtime", 12),
        ("c.mp4", "-c:v libx264 -g 130 -sc_threshold 0", 400),
        ("d.mp4", "-c:v libx264 -g 20 -intra-refresh 1", 700),
        ("a.avi", "-c:v mpeg4 -bf 2 -g 12 -q 2", 200),
    ],
)
def test_a_fast_pass_shows_each_row_a_frame_of_its_own_time(name, options, most_decoded, tmp_path, monkeypatch):
    clock = "color=black:64x48:10:60,format=gray,geq=lum=4*T,format=yuv420p"  # its grey tells the time
    ffmpeg("-f", "lavfi", "-i", clock, *options.split(), tmp_path / name)
    grey = tercet.Encoder.around(nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten()), 16, mean=[0] * 3, std=[1] * 3)
    decoded, plain = [], frames.decode_packet
    for module in (frames, skimming):
        monkeypatch.setattr(module, "decode_packet", lambda *given: decoded.extend(got := plain(*given)) or got)
    table = parquet.read_table(tercet.embed(grey, tmp_path / name, tmp_path / "e.parquet", workers=0)["out"])
    assert len(table) == 12 and len(decoded) <= most_decoded + 2  # those are for checking the file
    levels = tercet.read_clip(tmp_path / name, fps=10).frames.float().mean((1, 2, 3)) / 255
    for row in table.to_pylist():
        own = levels[round(10 * row["start"]) : round(10 * row["end"])]
        assert own.min() - 0.005 <= torch.tensor(row["embedding"]).mean() <= own.max() + 0.005
