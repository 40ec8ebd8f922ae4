"""Reading files that the tests write themselves."""

import av
import numpy as np
import pytest
import torch
from helpers import counting_frames, ffmpeg, needs_ffmpeg, tone, write_media
from PIL import Image, ImageOps

import tercet
from tercet import MediaError, read_clip
from tercet.media import frames as frames_module
from tercet.media.container import Container
from tercet.media.probe import probe
from tercet.media.render import Box, Shot
from tercet.media.source import open_source


def opened(path):
    return open_source(path, probe(path))


def frame_numbers(clip):
    return (clip.frames.float().mean((1, 2, 3)) / 4).round().int().tolist()


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "mov"])
@pytest.mark.parametrize(("start", "fps"), [(0, 10), (0.26, 16), (3.33, 3), (4.0, 25)])
def test_shows_the_last_frame_at_or_before_each_time(tmp_path, suffix, start, fps):
    path = write_media(tmp_path / f"a.{suffix}", counting_frames(60))
    expected = [int((start + k / fps) * 10 + 1e-6) for k in range(fps)]
    assert frame_numbers(read_clip(path, start, 1, fps=fps)) == expected


def test_seeks_between_distant_frames(tmp_path):
    path = write_media(tmp_path / "a.mp4", counting_frames(900))
    assert frame_numbers(read_clip(path, 1.5, 85, fps=1 / 17)) == [(15 + 170 * k) % 60 for k in range(5)]


X264, X265 = "-c:v libx264 -x264-params", "-c:v libx265 -preset ultrafast -x265-params"
CODINGS = {
    "closed.mp4": f"{X264} keyint=15:b-adapt=0",
    "open.mp4": f"{X264} keyint=15:open-gop=1:bframes=6:b-adapt=0",
    "open.mkv": f"{X264} keyint=15:open-gop=1:b-adapt=0",
    "refresh.mp4": f"{X264} keyint=15:intra-refresh=1:bframes=0",
    "fragments.mp4": f"{X264} keyint=15 -movflags frag_keyframe+empty_moov",
    "closed.ts": f"{X264} keyint=15",
    "closed.flv": f"{X264} keyint=15",
    "hevc.mp4": f"{X265} keyint=20:b-adapt=0",
    "layers.mp4": f"{X265} keyint=20:b-adapt=0:temporal-layers=1",
    "vp9.webm": "-c:v libvpx-vp9 -g 15 -deadline realtime",
    "mpeg2.mpg": "-c:v mpeg2video -g 15 -bf 2",
}


def coded(path, options):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=128x96:25:8", "-f", "lavfi", "-i", "sine=d=8", *options.split(), path)
    return path


@needs_ffmpeg
@pytest.mark.parametrize("name", CODINGS)
def test_seeking_and_skipping_give_the_frames_of_plain_decoding(tmp_path, name):
    path, rng = coded(tmp_path / name, CODINGS[name]), np.random.default_rng(0)
    with av.open(path) as file:
        every = [(frame.time, frame.to_ndarray()) for frame in file.decode(video=0)]
    for count in (2, 4, 8, 8, 16, 60):
        places = sorted(rng.choice(len(every), count, replace=False))
        with Container(path) as container:
            found = frames_module.frames_at(container, [every[place][0] - container.origin for place in places])
            assert [p for p, f in zip(places, found, strict=True) if (f.to_ndarray() != every[p][1]).any()] == []


@needs_ffmpeg
@pytest.mark.parametrize(
    ("options", "shares"),
    [
        (f"{X264} keyint=10:bframes=0", (0, 0.3)),
        (f"{X265} keyint=250:b-adapt=0", (0, 0.65)),
        (f"{X265} keyint=250:b-adapt=0:temporal-layers=1", (0.95, 1)),  # where it cannot tell which frames to spare
    ],
)
def test_sparse_frames_do_not_cost_decoding_them_all(tmp_path, monkeypatch, options, shares):
    decoded, plain = [], frames_module.decode_packet
    monkeypatch.setattr(frames_module, "decode_packet", lambda *given: decoded.extend(got := plain(*given)) or got)
    with Container(coded(tmp_path / "a.mp4", options)) as container:
        list(frames_module.frames_at(container, [0.5, 3, 5.5, 7.9]))
    assert shares[0] < len(decoded) / 200 <= shares[1]


@needs_ffmpeg
@pytest.mark.parametrize("name", ["open.mkv", "hevc.mp4"])
def test_a_time_on_the_edge_of_a_frame_gives_the_same_with_skipping(tmp_path, monkeypatch, name):
    path, shown = coded(tmp_path / name, CODINGS[name] + " -output_ts_offset 5"), []
    for skipping in (True, False):
        monkeypatch.setattr(frames_module, "_can_skip", lambda context, skipping=skipping: skipping)
        with Container(path) as container:
            lead = float(container.video.start_time * container.video.time_base) - container.origin
            times = [round(lead + number / 25 - 0.001, 3) for number in range(1, 199, 3)]
            shown.append([frame.pts for frame in frames_module.frames_at(container, times)])
    assert shown[0] == shown[1]


@needs_ffmpeg
def test_sound_of_64_bit_integers_is_named_as_unreadable(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", "-c:a", "pcm_s64le", tmp_path / "a.wav")
    assert (info := probe(tmp_path / "a.wav")).status == "unreadable" and "s64" in info.cause


@needs_ffmpeg
@pytest.mark.parametrize("name", ["closed.mp4", "fragments.mp4"])
def test_picture_and_sound_take_turns_in_one_open_file(tmp_path, name):
    path, shot = coded(tmp_path / name, CODINGS[name]), Shot([5.0], Box(), 32, 24)
    with opened(path) as one, opened(path) as other, opened(path) as both:
        picture, sound = one.pictures([shot])[0], other.sound(32000, 8000, 16000)
        for _ in range(2):
            assert np.array_equal(both.pictures([shot])[0], picture)
            assert np.allclose(both.sound(32000, 8000, 16000), sound, atol=1e-3) and sound.any()


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_rotation_and_mirroring_apply_to_frames_and_crops(tmp_path, degrees, mirrored):
    stored = np.random.default_rng(0).integers(0, 255, (3, 4, 1)).repeat(16, 0).repeat(16, 1).repeat(3, 2)
    frames = np.stack([stored.astype(np.uint8)] * 10)
    path = write_media(tmp_path / "a.mp4", frames, prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    shown = np.rot90(stored, degrees // 90)
    shown = (shown[:, ::-1] if mirrored else shown).transpose(2, 0, 1)
    assert np.abs(read_clip(path, 0, 0.5).frames[0].numpy() - shown).mean() < 2
    height, width = shown.shape[1:]
    with opened(path) as source:
        [crop] = source.pictures([Shot([0.0], Box(16 / width, 0, 32 / width, 16 / height), 32, 16)])
    assert np.abs(crop[:, 0] - shown[:, :16, 16:48]).mean() < 2


@needs_ffmpeg
@pytest.mark.parametrize("matrix", ["bt709", "smpte170m", "bt2020nc"])
@pytest.mark.parametrize("levels", ["tv", "pc"])
def test_colour_range_and_matrix(tmp_path, matrix, levels):
    scale = f"format=rgb24,scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={levels},format=yuv420p"
    source = ("-f", "lavfi", "-i", "color=0xC83C28:64x48:d=1,format=rgb24")
    ffmpeg(*source, "-vf", scale, "-colorspace", matrix, "-color_range", levels, "-crf", 1, tmp_path / "a.mp4")
    assert read_clip(tmp_path / "a.mp4").frames[0, :, 9, 9].tolist() == pytest.approx([200, 60, 40], abs=4)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_still_ending_is_held_and_is_not_truncation(tmp_path, suffix):
    path = write_media(tmp_path / f"a.{suffix}", counting_frames(20), tone(5))
    assert probe(path).status == "ok"
    clip = read_clip(path, 3.5, 1, fps=4)
    assert frame_numbers(clip) == [19] * 4
    assert clip.audio.std() > 0.3


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})])
def test_truncated_files_are_partial_and_never_padded(tmp_path, name, options):
    noise = np.random.default_rng(0).integers(0, 255, (60, 48, 64, 3), np.uint8)
    path = write_media(tmp_path / name, noise, tone(6), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert probe(path).status == "partial"
    assert read_clip(path, 0.5, 1).audio.std() > 0.3
    with pytest.raises(MediaError, match="past its end: it should last"):
        read_clip(path, 4, 1)


@pytest.mark.parametrize(
    ("layout", "channels", "active", "level"),
    [("stereo", 2, [0, 1], 0.5), ("stereo", 2, [1], 0.25), ("5.1", 6, [2], 0.354), ("7.1", 8, [7], 0.177)],
)
def test_downmix(tmp_path, layout, channels, active, level):
    sound = np.zeros((channels, 16000), np.float32)
    sound[active] = tone(1)
    path = write_media(tmp_path / "a.wav", sound=sound, layout=layout)
    assert read_clip(path).audio.abs().max() == pytest.approx(level, abs=0.005)


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_sound_is_placed_to_the_sample(tmp_path, rate):
    path = write_media(tmp_path / "a.wav", sound=tone(4, rate, 1234.5), rate=rate)
    clip = read_clip(path, 2.3456875, 0.5)
    assert clip.frames is None
    assert clip.audio.numpy() == pytest.approx(tone(4, 16000, 1234.5)[37531:][:8000], abs=2e-3)


def test_windows_past_the_end_and_bad_arguments_raise(tmp_path):
    path = write_media(tmp_path / "a.mp4", counting_frames(10))
    with pytest.raises(MediaError, match=r"it lasts 1\.00 s"):
        read_clip(path, 0.5, 1)
    with pytest.raises(MediaError, match="No such file"):
        read_clip(tmp_path / "b.mp4")
    with pytest.raises(tercet.TercetError, match="negative"):
        read_clip(path, -1, 1)


@pytest.mark.parametrize(
    "text", ["ffconcat version 1.0\nfile a.ts\n", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.ts\n"]
)
def test_a_playlist_cannot_open_other_files(tmp_path, text):
    write_media(tmp_path / "a.ts", counting_frames(20))
    (tmp_path / "list.mp4").write_text(text)
    assert probe(tmp_path / "list.mp4").status == "unreadable"


def test_check_reads_any_tree_and_never_writes_to_it(tmp_path):
    write_media(tmp_path / "Été" / "deep" / "A: one.MP4", counting_frames(10), tone(1))
    write_media(tmp_path / "mute.mp4", counting_frames(10))
    write_media(tmp_path / "quiet.mp4", counting_frames(10), tone(1, level=1e-4))
    write_media(tmp_path / "brief.mp4", counting_frames(3), tone(0.3))
    write_media(tmp_path / "voice.wav", sound=tone(1))
    Image.new("RGB", (8, 8)).save(tmp_path / "cover.jpg")
    for stray in ("notes.txt", "._mute.mp4", "page.mp4"):
        (tmp_path / stray).write_text("<html>")
    (tmp_path / "Été" / "loop").symlink_to(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    files = tercet.check(tmp_path, recipe="crisscross")["files"]
    assert {file["path"]: (file["status"], file["usable"]) for file in files} == {
        "Été/deep/A: one.MP4": ("ok", True),
        "mute.mp4": ("no_audio", False),
        "quiet.mp4": ("silent", False),
        "brief.mp4": ("too_short", True),
        "voice.wav": ("no_video", False),
        "cover.jpg": ("ok", False),
        "page.mp4": ("unreadable", False),
    }
    assert all(file["cause"] for file in files if not file["usable"])
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


def test_one_brief_call_in_a_long_quiet_recording_is_not_silence(tmp_path):
    sound = np.zeros(120 * 8000, np.float32)
    sound[800_000:804_000] = tone(0.5, 8000, level=0.01)
    assert probe(write_media(tmp_path / "a.wav", sound=sound, rate=8000)).status == "no_video"


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_upright(tmp_path, suffix, orientation):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :16] = 255
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    [frame] = read_clip(tmp_path / f"a.{suffix}").frames
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / f"a.{suffix}")), float)
    assert upright.shape[0] == (64 if orientation > 4 else 32)
    assert np.abs(frame.permute(1, 2, 0).numpy() - upright).mean() < 1


def test_deep_and_transparent_pictures(tmp_path):
    Image.fromarray(np.full((8, 8), 0x4080, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGBA", (8, 8), (0, 0, 200, 128)).save(tmp_path / "glass.png")
    assert read_clip(tmp_path / "deep.png").frames.unique().tolist() == [0x40]
    assert torch.equal(read_clip(tmp_path / "glass.png").frames[0, :, 0, 0], torch.tensor([127, 127, 227]).byte())


def test_a_huge_or_cut_off_picture_is_refused(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 13000 13000 255 " + bytes(30))
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1000])
    assert "limit of 150 megapixels" in probe(tmp_path / "huge.ppm").cause
    assert "damaged" in probe(tmp_path / "cut.jpg").cause


@pytest.mark.parametrize("size", [(50, 34), (33, 21), (20, 20), (70, 34)])
def test_every_pixel_of_an_awkward_size_is_filled(tmp_path, size):
    path = write_media(tmp_path / "a.mp4", np.full((10, 34, 50, 3), (200, 120, 60), np.uint8))
    with opened(path) as source:
        [frames] = source.pictures([Shot([0.0], Box(), *size)])
    assert np.abs(frames[:, 0].transpose(1, 2, 0) - np.array([200, 120, 60])).max() < 5


def test_a_shot_is_its_own_box_whatever_was_rendered_before(tmp_path):
    ramp = np.add.outer(2 * np.arange(48), 2 * np.arange(64)).astype(np.uint8)
    path = write_media(tmp_path / "a.mp4", np.broadcast_to(ramp[None, ..., None], (10, 48, 64, 3)))
    for left, top, width, height in [(0, 0, 64, 48), (40, 30, 21, 17), (3, 5, 32, 32), (0, 0, 64, 48), (1, 1, 9, 40)]:
        with opened(path) as source:
            box = Box(left / 64, top / 48, width / 64, height / 48)
            [ours] = source.pictures([Shot([0.0], box, 32, 32)])
        theirs = Image.fromarray(ramp[top : top + height, left : left + width]).resize((32, 32), Image.BILINEAR)
        assert np.abs(ours[0, 0].astype(int) - theirs).max() <= 4


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    path = write_media(tmp_path / "a.avi", counting_frames(10))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9t\xe9 "))
    assert probe(path).status == "no_audio"
