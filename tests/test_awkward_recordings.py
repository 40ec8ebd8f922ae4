"""Video and sound as cameras and recorders really write them."""

import contextlib
import runpy
import struct

import numpy as np
import pytest
from helpers import DATA, SHARED, counting_frames, ffmpeg, needs_ffmpeg, needs_samples, tone, write_media
from pyarrow import parquet
from sklearn.metrics.pairwise import cosine_similarity

import tercet
from tercet import read_clip
from tercet.media.probe import probe
from tercet.media.render import Box, Shot
from tercet.media.source import open_source


def described(path):
    [facts] = tercet.check(path, workers=0)["files"]
    return facts


def grey(path, time):
    return read_clip(path, time, 0.1, fps=10).frames.float().mean().item()


def pitch(wave, rate=16000):
    return np.abs(np.fft.rfft(wave)).argmax() * rate / len(wave)


def heard(path, time):
    return pitch(read_clip(path, time, 0.5).audio.numpy())


def joined(target, *parts):
    target.write_bytes(b"".join(part.read_bytes() for part in parts))
    for part in parts:
        part.unlink()
    return target


def flat(path, level, hertz, options=""):
    colour = f"color=0x{f'{level:02x}' * 3}:64x48:25:3"
    ffmpeg("-f", "lavfi", "-i", colour, "-f", "lavfi", "-i", f"sine={hertz}:d=3", *options.split(), path)
    return path


def embeddings(run, folder, modality):
    out = tercet.embed(run, folder, folder / "e.parquet", modality=modality, workers=0)["out"]
    return {row["path"]: np.array(row["embedding"]) for row in parquet.read_table(out).to_pylist()}


@needs_samples
def test_the_awkward_samples_are_all_read_right():
    verdicts = runpy.run_path(SHARED / "tools/judge_awkward.py")["judge"](DATA / "awkward")
    assert len(verdicts) >= 37 and {name: faults for name, faults in verdicts.items() if faults} == {}


@needs_ffmpeg
@pytest.mark.parametrize(
    ("suffix", "second"),
    [
        ("ts", ""),
        ("ts", "-output_ts_offset 5000"),
        ("ts", "-mpegts_start_pid 0x300 -mpegts_pmt_start_pid 0x1200"),
        ("ts", "-s 96x64"),
        ("mpg", ""),
    ],
)
def test_joined_streams_play_one_after_the_other(tmp_path, suffix, second):
    parts = flat(tmp_path / f"a.{suffix}", 60, 400), flat(tmp_path / f"b.{suffix}", 200, 1000, second)
    path = joined(tmp_path / f"both.{suffix}", *parts)
    assert described(path)["duration"] == pytest.approx(6, abs=0.2)
    assert [grey(path, time) for time in (4.5, 1, 5.5)] == pytest.approx([200, 60, 200], abs=4)
    assert [heard(path, time) for time in (4.5, 1)] == pytest.approx([1000, 400], abs=4)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["ogg", "opus", "wav", "mp3", "aac"])
def test_joined_sound_files_play_one_after_the_other(tmp_path, suffix):
    parts = [tmp_path / f"{hertz}.{suffix}" for hertz in (400, 1000)]
    for part in parts:
        ffmpeg("-f", "lavfi", "-i", f"sine={part.stem}:d=3", part)
    path = joined(tmp_path / f"both.{suffix}", *parts)
    assert described(path)["duration"] == pytest.approx(6, abs=0.2)
    assert [heard(path, time) for time in (4.5, 1)] == pytest.approx([1000, 400], abs=4)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["h264", "hevc"])
def test_raw_streams_have_a_length_and_can_be_entered_anywhere(tmp_path, suffix):
    ffmpeg("-i", write_media(tmp_path / "a.mp4", counting_frames(250)), "-g", 20, path := tmp_path / f"a.{suffix}")
    assert described(path)["duration"] == pytest.approx(25, abs=0.2)
    assert [grey(path, time) for time in (22.1, 1.5, 11)] == pytest.approx([164, 60, 200], abs=2)


@pytest.mark.parametrize("stated", [0, 16000, 0xFFFFFFFF])
def test_a_wav_whose_header_was_never_finished_is_read_whole(tmp_path, stated):
    path = write_media(tmp_path / "a.wav", sound=np.concatenate([tone(2, hz=400), tone(2, hz=1000)]))
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.index(b"data") + 4, stated)
    path.write_bytes(data)
    assert (described(path)["duration"], heard(path, 3)) == pytest.approx((4, 1000), abs=0.05)


@needs_ffmpeg
def test_a_silent_or_undecodable_first_track_gives_way_to_the_next(tmp_path):
    inputs = [word for source in ("anullsrc=d=2", "sine=700:d=2") for word in ("-f", "lavfi", "-i", source)]
    ffmpeg(*inputs, "-map", 0, "-map", 1, "-c:a:0", "flac", "-c:a:1", "aac", path := tmp_path / "silent.mka")
    (tmp_path / "unknown.mka").write_bytes(path.read_bytes().replace(b"A_FLAC", b"A_NOPE"))
    assert [heard(tmp_path / name, 1) for name in ("silent.mka", "unknown.mka")] == [700, 700]


@needs_ffmpeg
@pytest.mark.parametrize("curve", ["smpte2084", "arib-std-b67"])
def test_hdr_looks_like_the_scene_it_was_made_from(tmp_path, curve):
    if b"zscale" not in ffmpeg("-filters"):
        pytest.skip("this ffmpeg has no zscale filter")
    mapping = f"zscale=tin=iec61966-2-1:pin=bt709:t={curve}:p=bt2020:m=bt2020nc:r=tv:npl=203,format=yuv420p10le"
    source = ("-f", "lavfi", "-i", "color=0x3C8C50:64x48:d=1,format=gbrp")
    ffmpeg(*source, "-vf", mapping, "-c:v", "ffv1", tmp_path / "a.mkv")
    assert read_clip(tmp_path / "a.mkv").frames[0, :, 9, 9].tolist() == pytest.approx([60, 140, 80], abs=15)


@needs_ffmpeg
def test_interlaced_video_has_no_combs(tmp_path):
    flicker = "color=s=64x48:r=50:d=1,geq='lum=if(mod(N,2),200,40):cb=128:cr=128',tinterlace=interleave_top"
    ffmpeg("-f", "lavfi", "-i", flicker, "-flags", "+ildct+ilme", "-c:v", "mpeg2video", "-q", 2, tmp_path / "a.ts")
    frames = read_clip(tmp_path / "a.ts").frames.float()
    assert frames.shape[2:] == (48, 64) and frames.diff(dim=2).abs().mean() < 2


@pytest.mark.parametrize(
    ("layout", "weights"),
    [("stereo", [1, -1]), ("5.1", [0, 0, 0, 1, 0, 0]), ("quad", [1, -1, 1, -1]), ("hexadecagonal", [0] * 15 + [1])],
)
def test_no_arrangement_of_channels_loses_the_sound(tmp_path, layout, weights):
    path = write_media(tmp_path / "a.wav", sound=np.float32(weights)[:, None] * tone(2, hz=900), layout=layout)
    assert heard(path, 1) == 900 and read_clip(path).audio.std() > 0.05


def test_very_quiet_sound_is_heard(run, tmp_path):
    for hertz in (300, 3000):
        for name, level in (("faint", 3e-5), ("soft", 1.414e-3)):  # -93 dB and -60 dB
            write_media(tmp_path / f"{name}{hertz}.wav", sound=tone(3, hz=hertz, level=level), codec="pcm_s24le")
    assert {file["status"] for file in tercet.check(tmp_path, workers=0)["files"]} == {"no_video"}
    rows = embeddings(run, tmp_path, "audio")
    apart = np.linalg.norm(rows["soft300.wav"] - rows["soft3000.wav"])
    assert np.linalg.norm(rows["faint300.wav"] - rows["soft300.wav"]) < 0.3 * apart


@pytest.mark.parametrize("rate", [192_000, 384_000])
def test_a_model_hears_a_bat_at_a_sixteenth_of_its_pitch(run, tmp_path, rate):
    for kilohertz in (24, 80):
        write_media(tmp_path / f"bat{kilohertz}.wav", sound=tone(3, rate, 1000 * kilohertz), rate=rate)
    for hertz in (700, 1500, 3000, 5000):
        write_media(tmp_path / f"{hertz}.wav", sound=tone(3, hz=hertz))
    rows = embeddings(run, tmp_path, "audio")
    audible = [name for name in rows if not name.startswith("bat")]
    cosines = cosine_similarity([rows["bat24.wav"], rows["bat80.wav"]], [rows[name] for name in audible])
    assert [audible[place] for place in cosines.argmax(1)] == ["1500.wav", "5000.wav"]
    assert "1/16" in described(tmp_path / "bat24.wav")["note"]
    assert pitch(read_clip(tmp_path / "bat80.wav", sample_rate=rate).audio.numpy(), rate) == pytest.approx(80_000)


def test_music_at_a_high_rate_keeps_its_pitch(tmp_path):
    sound = tone(2, 96000) + tone(2, 96000, 3000, 0.1) + tone(2, 96000, 25000, 0.01)
    assert described(write_media(tmp_path / "a.wav", sound=sound, rate=96000))["note"] == ""


def test_brief_sounds_are_trained_on_and_scored(tmp_path):
    for number in range(24):
        part, label = "train" if number < 16 else "test", ("low", "high")[number % 2]
        sound = tone(0.1 + number / 100, 8000, (300, 2000)[number % 2] + number)
        write_media(tmp_path / f"data/{part}/{label}/{number}.wav", sound=sound, rate=8000)
    options = {"size": "tiny", "steps": 2, "batch_size": 4, "report": False, "workers": 0}
    assert tercet.pretrain(tmp_path / "data", tmp_path / "run", **options)["items"] == 16
    result = tercet.evaluate(tmp_path / "run", tmp_path / "data", control=False, workers=0)
    assert (result["items"], result["top1"]) == (8, 100)


@needs_samples
def test_every_spoken_digit_is_usable():
    result = tercet.check(DATA / "audio/digits")
    assert result["usable"] == len(result["files"]) == 3000


@needs_ffmpeg
def test_the_pack_holds_what_direct_reading_gives(tmp_path, cache):
    joined(tmp_path / "joined.ts", flat(tmp_path / "a.ts", 60, 400), flat(tmp_path / "b.ts", 200, 1000))
    flat(tmp_path / "hdr.mkv", 120, 500, "-pix_fmt yuv420p10le -color_trc smpte2084 -color_primaries bt2020")
    frames, wave = counting_frames(30), tone(3, hz=900)
    write_media(tmp_path / "opposed.mkv", frames, np.stack([wave, -wave]), layout="stereo", codec="flac")
    write_media(tmp_path / "faint.mkv", frames, 1e-4 * wave, codec="pcm_s24le")
    write_media(tmp_path / "bat.mkv", frames, tone(3, 192_000, 40_000), rate=192_000, codec="flac")
    found = []
    for pack in (True, False):
        options = {"size": "tiny", "batch_size": 5, "workers": 0, "pack": pack, "seed": 0}
        with contextlib.closing(tercet.batches(tmp_path, **options)) as batches:
            found.append(next(batches))
    packed, direct = found
    assert len(set(direct["item"].tolist())) == 5 and packed["item"].equal(direct["item"])
    for name in ("video", "audio"):
        errors = (packed[name] - direct[name]).abs().transpose(0, 1).flatten(1).mean(1)
        assert errors.max() < 0.1 * direct[name].std()


@needs_ffmpeg
@pytest.mark.parametrize("form", ["yuv420p10le", "yuv422p10le", "yuv444p12le", "nv12", "yuyv422", "yuv420p"])
def test_a_crop_at_an_odd_pixel_keeps_its_colour(tmp_path, form):
    ffmpeg("-f", "lavfi", "-i", "color=0xc8783c:64x48:5:1", "-pix_fmt", form, "-c:v", "rawvideo", tmp_path / "a.nut")
    with open_source(tmp_path / "a.nut", probe(tmp_path / "a.nut")) as source:
        [pixels] = source.pictures([Shot([0.0], Box(5 / 64, 3 / 48, 0.5, 0.5), 16, 16)])
    assert pixels.mean((1, 2, 3)) == pytest.approx([200, 120, 60], abs=4)


def test_opposed_channels_after_a_lead_in_of_hum(tmp_path):
    hum, sound = tone(3, hz=50, level=0.005), np.concatenate([tone(1, level=0), tone(2, level=0.4)])
    write_media(tmp_path / "a.wav", sound=np.stack([hum + sound, hum - sound]), layout="stereo")
    assert tercet.read_clip(tmp_path / "a.wav", 1.5, 1).audio.std() == pytest.approx(0.283, abs=0.01)


def test_a_faint_whine_above_hearing_takes_nothing_audible_away(tmp_path):
    write_media(tmp_path / "a.wav", sound=tone(2, 96_000, 300, 0.3) + tone(2, 96_000, 25_000, 0.001), rate=96_000)
    with open_source(tmp_path / "a.wav", probe(tmp_path / "a.wav")) as source:
        assert np.abs(source.sound(0, 32000, 16000) - tone(2, hz=300, level=0.3))[800:-800].max() < 0.02
