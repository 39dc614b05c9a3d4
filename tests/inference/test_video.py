import csv
import json
import weakref

import av
import numpy as np
import pytest
from helpers import COLOURS, noisy, picture
from PIL import Image

import shuffleformer
from shuffleformer import UserError
from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.images.video import Video
from shuffleformer.inference import inputs, streaming

BITS = np.arange(96)[:, None] // 16


def film(path, images, codec="libx264", ticks=None, turn=None):
    """At 25 frames a second, with a key frame in every ten."""
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"g": "10"} | ({"qmax": "8"} if codec == "mpeg4" else {}))
        (stream.width, stream.height), stream.pix_fmt = images[0].size, "yuv420p"
        if turn:
            stream.set_display_rotation(**turn)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = ticks[number] if ticks else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def numbered(count):
    """Each frame's top rows have its number in six bits."""
    texture = np.random.default_rng(0).integers(0, 256, (48, 96 + count, 3), np.uint8)
    frames = (
        np.vstack([np.tile(255 * (i >> BITS & 1), (16, 1, 3)).astype(np.uint8), texture[:, i : i + 96]])
        for i in range(count)
    )
    return list(map(Image.fromarray, frames))


def number_shown(frame):
    return (np.asarray(frame.image)[4, 8::16, 1] > 127) @ 2 ** np.arange(6)


@pytest.fixture
def clip(tmp_path):
    """Four frames of each colour."""
    return film(tmp_path / "in/clip.mp4", [noisy(colour, i) for colour in COLOURS.values() for i in range(4)])


def test_frames_are_rows_beside_the_images_of_a_folder(cli, trained, clip):
    noisy(COLOURS["blue"], 0).save(clip.with_name("still.png"))
    out = clip.parent / "out"
    for _ in range(2):  # the second call must not take the first's video for an input
        status, printed, log = cli(
            "predict", trained, clip.parent, "--every", 5, "--save-video", "--out", out, "--json"
        )
        rows = [(row.get("frame"), row.get("seconds"), row["top"][0]["label"]) for row in json.loads(printed)]
        assert (status, rows) == (0, [(None, None, "blue"), (0, 0, "red"), (5, 0.2, "green"), (10, 0.4, "blue")])
        assert "must be converted" not in log
    table = list(csv.DictReader((out / "predictions.csv").read_text().splitlines()))
    assert [(line["frame"], line["seconds"]) for line in table[::2]] == [("", ""), ("5", "0.200000")]
    with av.open(str(out / "videos/clip.mp4")) as container:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    assert [time for time, _ in frames] == pytest.approx([0, 0.2, 0.4])
    for (_, pixels), colour in zip(frames, COLOURS.values(), strict=True):
        assert pixels[:32].mean((0, 1)) == pytest.approx(colour, abs=5)
        assert pixels[40:].max() > 150  # the caption
    assert "clip.mp4  frame 11  0.44 s  blue" in cli("predict", trained, clip)[1]


def test_a_segmenters_frames_keep_no_masks(cli, stripe_segmenter, clip, tmp_path):
    rows = shuffleformer.predict(stripe_segmenter, clip, out=tmp_path / "out", every=6, save_video=True)
    alone = shuffleformer.load(stripe_segmenter)([frame.image for frame in Video(str(clip)).frames(6)])
    assert [row["areas"] for row in json.loads(json.dumps(rows))] == [row["areas"] for row in alone]
    assert [path.name for path in (tmp_path / "out").glob("*/*")] == ["clip.mp4"]
    assert [frame.seconds for frame in Video(rows[0]["video"]).frames()] == [0, 0.24]


def test_only_a_few_frames_are_held_at_once(trained, tmp_path, monkeypatch):
    frames, seen, held = Video.frames, [], []

    def watched(*arguments):
        for frame in frames(*arguments):
            seen.append(weakref.ref(frame.image))
            yield frame

    monkeypatch.setattr(Video, "frames", watched)
    monkeypatch.setattr(streaming, "BATCH_FRAMES", 4)
    count = lambda _row: held.append(sum(image() is not None for image in seen))  # noqa: E731
    assert shuffleformer.predict(trained, film(tmp_path / "a.mp4", numbered(40)), on_prediction=count) == []
    assert (len(held), max(held) <= 9) == (40, True)


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write a rotation")
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_frames_are_upright(tmp_path, degrees, is_mirrored):
    path = film(tmp_path / "a.mov", [picture(0)] * 2, turn={"degrees": degrees, "hflip": is_mirrored})
    want = np.rot90(picture(0), degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert [np.abs(want - np.asarray(frame.image, int)).mean() < 8 for frame in Video(str(path)).frames()] == [True] * 2


def test_times_are_the_files_own_where_the_rate_varies(tmp_path):
    frames = Video(str(film(tmp_path / "a.mkv", numbered(4), ticks=[50, 51, 60, 62]))).frames()
    assert [(frame.number, frame.seconds) for frame in frames] == [(0, 0), (1, 0.04), (2, 0.4), (3, 0.48)]


@pytest.mark.parametrize(
    ("name", "codec", "is_cut"),
    [
        ("a.mp4", "libx264", False),
        ("a.mkv", "libx264", True),
        ("a.webm", "libvpx", False),
        ("a.avi", "mpeg4", True),
        ("a.avi", "libx264", True),
        ("a.mts", "libx264", False),
    ],
)
def test_a_damaged_video_gives_its_sound_frames_under_their_own_numbers(tmp_path, name, codec, is_cut):
    video = Video(str(path := film(tmp_path / name, numbered(40), codec)))
    assert [(frame.number, frame.seconds) for frame in video.frames()] == [(i, i / 25) for i in range(40)]
    content, frames = path.read_bytes(), []
    half, gap = len(content) // 2, len(content) // 10
    path.write_bytes(content[:half] + (b"" if is_cut else bytes(gap) + content[half + gap :]))
    with pytest.raises(UnreadableImage, match=r"all of .* intact frames were used"):
        frames.extend(video.frames())
    assert 5 <= len(frames) < 40
    assert [frame.number for frame in frames] == list(map(number_shown, frames))
    assert is_cut or frames[-1].number == 39


def test_a_playlist_is_not_followed_and_the_other_files_are_finished(cli, trained, clip):
    (playlist := clip.with_name("list.mp4")).write_text("ffconcat version 1.0\nfile clip.mp4\n")
    with av.open(str(playlist)) as container:
        assert len(list(container.decode(video=0))) == 12  # as FFmpeg would by itself
    status, printed, log = cli("predict", trained, clip.parent, "--json")
    assert (status, {row["path"] for row in json.loads(printed)}) == (1, {str(clip)})
    assert "list.mp4: it is damaged, or not in a video format" in log


def test_without_pyav_the_extra_is_named(trained, clip, monkeypatch, capsys):
    monkeypatch.setattr(inputs, "can_read_video", lambda: False)
    for path in (clip, clip.parent):
        with pytest.raises(UserError, match="the video extra"):
            shuffleformer.predict(trained, path)
    noisy(COLOURS["blue"], 0).save(clip.with_name("still.png"))
    assert len(shuffleformer.predict(trained, clip.parent)) == 1
    assert "Videos left out: 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"), [("--every 0", "1 or more"), ("--every 2", "none"), ("--save-video", "none")]
)
def test_video_flags_need_a_video(cli, trained, data, flags, cause):
    status, printed, log = cli("predict", trained, data, *flags.split(), "--json")
    assert (status, printed, cause in log) == (2, "", True)
