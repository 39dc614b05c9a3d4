"""Reading a video's frames upright, and writing pictures as a video. Both need PyAV."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from importlib.util import find_spec
from typing import IO, Any, NamedTuple, cast

import numpy as np
from PIL import Image, ImageOps

from shuffleformer.images.decoding import MAX_PIXELS, VIDEO, UnreadableImage, naming
from shuffleformer.images.orientation import turn_image
from shuffleformer.images.sources import open_bytes

NEEDS_EXTRA = 'the video extra: run `pip install ".[video]"` in the source folder, or `pip install av`'
# FFmpeg goes by a file's content, and a playlist would have it open other files and addresses.
_ONE_LOCAL_FILE = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,m4v,h264,hevc,mpegvideo",
    "protocol_whitelist": "none",
}
# From the signs of a display matrix to EXIF's number.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
TICKS = 60_000  # a second, in a file that is written


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO)


def can_read_video() -> bool:
    return find_spec("av") is not None


class Frame(NamedTuple):
    number: int  # from 0
    seconds: float  # from the first frame
    image: Image.Image


@dataclass(frozen=True)
class Video:
    path: str

    def __str__(self) -> str:
        return self.path

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import av

        with naming(self.path), open_bytes(self.path) as file:
            try:
                container = av.open(file, "r", container_options=dict(_ONE_LOCAL_FILE), metadata_errors="replace")
            except (av.FFmpegError, OSError):
                raise ValueError("it is damaged, or not in a video format that can be read") from None
            with container:
                stream = container.streams.best("video")
                if not stream or not stream.codec_context:
                    raise ValueError("it has no video track that can be read")
                stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
                stream.codec_context.thread_count = 1  # several would report damage late, or not at all
                yield stream

    def header(self) -> tuple[int, Fraction, str]:
        """About how many frames it has, how many in a second, and its comment. An unreadable file has none."""
        with suppress(UnreadableImage), self._open() as stream:
            count = stream.frames or round((stream.container.duration or 0) / 1e6 * _rate(stream))
            return count, _rate(stream), stream.container.metadata.get("comment", "")
        return 0, Fraction(1), ""

    def frames(self, every: int = 1) -> Generator[Frame, None, None]:
        """Of a damaged file, all that are sound, and then `UnreadableImage`."""
        with self._open() as stream:
            decoder, orientation = _Decoder(stream), 0
            for number, seconds, frame in decoder:
                orientation = orientation or _orientation(frame)
                if number % every == 0:
                    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
                    yield Frame(number, round(seconds, 6), turn_image(image, orientation))
            if not decoder.sound:
                raise ValueError("none of its frames can be decoded")
        if decoder.damage:
            raise UnreadableImage(f"all of {self}: it {decoder.damage}. Its {decoder.sound} intact frames were used")


class _Decoder:
    """Each sound frame's number, time and pixels. Those after damage build on it, up to the next key frame."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._rate = stream, float(_rate(stream))
        self.sound, self.damage = 0, ""

    def __iter__(self) -> Iterator[tuple[int, float, Any]]:
        stream, number, seconds, is_spoilt = self._stream, -1, -1 / self._rate, False
        start = None if stream.start_time is None else float(stream.start_time * stream.time_base)
        for frame in self._decoded():
            if frame is None or frame.is_corrupt or (is_spoilt and not frame.key_frame):
                self.damage = self.damage or f"is damaged after {max(seconds, 0):.2f} s"
                is_spoilt = True
                continue
            if frame.time is not None and (start is None or not (self.sound or is_spoilt)):
                start = frame.time
            now = -np.inf if frame.time is None else frame.time - start
            # AVI keeps times in the order of decoding, and a bare stream has none.
            is_timed = now > seconds and (is_spoilt or stream.container.format.name != "avi" or not _reorders(stream))
            now = now if is_timed else seconds + 1 / self._rate
            number += max(round((now - seconds) * self._rate), 1) if self.damage else 1
            seconds, is_spoilt, self.sound = now, False, self.sound + 1
            yield number, seconds, frame

    def _decoded(self) -> Iterator[Any]:
        """None stands for a loss."""
        import av

        for packet in self._packets():
            try:
                yield from [None] if packet is None else self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                yield None

    def _packets(self) -> Iterator[Any]:
        import av

        stream, container, end = self._stream, self._stream.container, 0.0
        # FFmpeg shortens the duration of a cut AVI, but not its count.
        is_avi = container.format.name == "avi"
        stated = float(stream.frames * stream.time_base) if is_avi else (container.duration or 0) / 1e6
        for packet in _demuxed(container):  # of all tracks, since the stated duration may be that of the sound
            if packet is not None and (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
            if packet is None or (packet.stream.index == stream.index and packet.size):
                yield packet
        if 0 < end < stated - max(2 / self._rate, 0.1):
            self.damage = f"lacks {stated - end:.2f} of its {stated:.2f} s"
        last = av.Packet()  # which draws out the frames that the decoder holds back
        last.time_base = stream.time_base
        yield last


def _demuxed(container: Any) -> Iterator[Any]:
    """None stands for a loss. Some formats skip over one, and only FFmpeg's count of errors tells."""
    import av

    packets, level = container.demux(), av.logging.get_level()
    while True:
        av.logging.set_level(level or av.logging.PANIC)  # without a level, nothing is counted
        errors = av.logging.get_last_error()[0]
        try:
            packet = next(packets, None)
        except av.FFmpegError:
            yield None
            return
        finally:
            av.logging.set_level(level)
        if packet is None:
            return
        if packet.size and (packet.is_corrupt or av.logging.get_last_error()[0] > errors):
            yield None
        yield packet


def _reorders(stream: Any) -> bool:
    return bool(stream.codec_context.has_b_frames)


def _rate(stream: Any) -> Fraction:
    return stream.guessed_rate or stream.average_rate or Fraction(25)


def _orientation(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    turn = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
    return _ORIENTATIONS.get(tuple(np.rint(turn / max(np.abs(turn).max(), 1)).astype(int).tolist()), 1)


class VideoWriter:
    """An MP4 without sound, of the first picture's size. Later ones are fitted into that."""

    def __init__(self, file: IO[bytes], rate: Fraction, comment: str) -> None:
        import av

        self._container = cast(Any, av.open(file, "w", format="mp4"))
        self._container.metadata["comment"] = comment
        codec = "libx264" if "libx264" in av.codecs_available else "mpeg4"
        options = {"crf": "20", "preset": "veryfast"} if codec == "libx264" else {"qmax": "4"}
        self._stream = self._container.add_stream(codec, rate.limit_denominator(1001), options)
        self._stream.pix_fmt, self._stream.codec_context.time_base = "yuv420p", Fraction(1, TICKS)
        self._stream.codec_context.colorspace = 6  # BT.601, which the conversion uses and players would not assume
        self._size: tuple[int, int] | None = None
        self._tick = -1

    def write(self, picture: Image.Image, seconds: float) -> None:
        import av

        if not self._size:
            self._size = picture.size
            self._stream.width, self._stream.height = (side + side % 2 for side in picture.size)
        if picture.size != self._size:
            picture = ImageOps.pad(picture, self._size, centering=(0, 0))
        frame = av.VideoFrame.from_image(picture.crop((0, 0, self._stream.width, self._stream.height)))
        self._tick = max(round(seconds * TICKS), self._tick + 1)
        frame.pts, frame.time_base = self._tick, Fraction(1, TICKS)
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            if self._size:
                self._container.mux(self._stream.encode())
