"""Decoding an image to the upright RGB image that a person would see."""

import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms, PngImagePlugin

from shuffleformer.errors import UserError, some_of
from shuffleformer.images import bands
from shuffleformer.images.bands import PixelRules
from shuffleformer.images.orientation import has_late_metadata, orientation_of, turn_array, turn_image, turned_size
from shuffleformer.images.sources import ImageSource, View, as_view, name_of, open_bytes

MAX_PIXELS = 256_000_000
STRIP_PIXELS = 2**22
# Pillow's own limits are below the 200 megapixels that phones take, and the text that editors leave in a PNG.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)

HEIC = {".heic", ".heif", ".hif"}
# Pillow would take many of these for TIFF, and read the thumbnail.
CAMERA_RAW = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
# Only decoders that run no other program: Pillow's EPS reader starts Ghostscript.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "PSD", "TGA"]
VIDEO = (".mp4", ".avi", ".mov", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".m4v", ".mts", ".m2ts", ".flv", ".3gp")
_MEDIA = {
    "DICOM": (".dcm", ".dicom"),
    "video": VIDEO,
    "volume": (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"),
    "microscope": (".svs", ".ndpi", ".czi", ".nd2", ".lif"),
    "NumPy": (".npy", ".npz"),
    "HDF5": (".h5", ".hdf5"),
    "TFRecord": (".tfrecord", ".tfrecords"),
    "PDF": (".pdf",),
}
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_METADATA = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")

if find_spec("pillow_heif"):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")


class UnreadableImage(UserError):
    """One file cannot be used. The message names it; each command decides whether to go on."""


class Header(NamedTuple):
    size: tuple[int, int]  # upright
    orientation: int
    bands: int
    deep: bool
    format: str
    mode: str  # Pillow's, or nothing for a TIFF that is beyond it


def _suffix(source: Any) -> str:
    return os.path.splitext(name_of(as_view(source).source))[1].lower()


def other_medium(path: str | os.PathLike[str]) -> str | None:
    """What a file is that holds images in a form that is not read. DICOM often has no extension."""
    name = os.path.basename(path).lower()
    if known := next((medium for medium, suffixes in _MEDIA.items() if name.endswith(suffixes)), None):
        return known
    if not name.endswith((".txt", ".json", ".xml")):  # of which there may be one for each image
        with suppress(OSError), open_bytes(path) as file:
            return "DICOM" if file.read(132)[128:] == b"DICM" else None
    return None


@contextmanager
def naming(source: ImageSource) -> Iterator[None]:
    """Any failure in the block becomes an `UnreadableImage` that names the source."""
    try:
        yield
        return
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        reason = f"it has more than {MAX_PIXELS // 10**6} megapixels; reduce it or cut it into tiles"
    except MemoryError:
        reason = "there is not enough memory to decode it; reduce it or cut it into tiles"
    except Image.UnidentifiedImageError:
        needs_extra = _suffix(source) in HEIC and "HEIF" not in _FORMATS
        medium = other_medium(name_of(as_view(source).source))
        reason = (
            f"it is a {medium} file; convert it to images{', or give it to predict' * (medium == 'video')}"
            if medium
            else "it is damaged, or in a format that cannot be read"
        )
        reason = "reading HEIC needs `pip install pillow-heif`" if needs_extra else reason
    except Exception as error:  # decoders raise nearly every type on a damaged file
        reason = getattr(error, "strerror", None) or str(error) or "it is damaged"
    raise UnreadableImage(f"{name_of(source)}: {reason}") from None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not width * height:
        raise ValueError("it has no pixels")


def identify(file: IO[bytes], view: View) -> Image.Image | None:
    """The image with only its header read, or nothing for a TIFF whose bands are beyond Pillow.

    Pillow gets the open file: by name it maps a grey TIFF into memory, and scrambles a turned one.
    """
    if _suffix(view) in CAMERA_RAW:
        raise ValueError("camera raw files are not supported; export it as JPEG")
    image: Image.Image | None
    try:
        image = Image.open(file, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        file.seek(0)
        if file.read(4) not in _TIFF_MARKS:
            raise
        image = None
    if image is None or bands.may_have_bands_in_pages(image):
        with bands.tiff_image(file, view.page) as tiff:
            _check_size(*tiff.size)
        if image is None or len(tiff.pages) > 1:
            return None
    if view.page:
        image.seek(view.page)
    _check_size(*image.size)
    return None if bands.band_count(image) > 1 == len(image.getbands()) else image


@contextmanager
def open_image(source: ImageSource) -> Iterator[Image.Image]:
    """The file with only its header read. Any failure, inside the block too, becomes `UnreadableImage`."""
    view = as_view(source)
    with naming(source), open_bytes(view.source) as file:
        image = identify(file, view)
        yield Image.fromarray(_few_bands(stored_bands(file, None, view.page), view.pixels)) if image is None else image


def read_image(source: ImageSource, spare_detail: Callable[[tuple[int, int]], float] | None = None) -> Image.Image:
    """With `spare_detail`, an image is shrunk by the largest power of two up to what that gives for its size."""
    view = as_view(source)
    with naming(source):
        if isinstance(view.source, np.ndarray):
            return shrink(_from_bands(_checked_array(view.source), view.pixels), spare_detail)
        if isinstance(view.source, Image.Image):
            return shrink(_from_opened(view.source, view.pixels), spare_detail)
        with open_bytes(view.source) as file:
            image, factor = identify(file, view), None
            if image is None or view.pixels.bands or _needs_levels(file, image, view):
                image = _from_bands(stored_bands(file, image, view.page), view.pixels)
            elif spare_detail and image.format in ("JPEG", "MPO"):
                factor = _skip_detail(image, _reduction(spare_detail, turned_size(image.size, orientation_of(image))))
            image.load()
            orientation = orientation_of(image)
        # One step at a time, so that no more than two copies are held.
        image = _to_rgb(image, view.pixels)
        image = _without_metadata(turn_image(image, orientation))
        return shrink(image, spare_detail if factor is None else lambda _: factor)


def shrink(image: Image.Image, spare_detail: Callable[[tuple[int, int]], float] | None) -> Image.Image:
    """Each pixel becomes the mean of a block, which is what a JPEG's decoder gives too."""
    return image.reduce(factor) if (factor := _reduction(spare_detail, image.size)) > 1 else image


def _needs_levels(file: IO[bytes], image: Image.Image, view: View) -> bool:
    """Whether it is deep, and Pillow's upper eight bits of each colour would not do."""
    if view.pixels or not bands.has_deep_colour(image):
        return bool(view.pixels) and bands.is_deep(image)
    file.seek(0)
    upper = np.asarray(identify(file, view))  # of a second copy, since loading hides the depth
    return upper[..., :3].max() < bands.NEARLY_BLACK >> 8


def _reduction(spare_detail: Callable[[tuple[int, int]], float] | None, size: tuple[int, int]) -> int:
    return 2 ** int(math.log2(max(spare_detail(size), 1))) if spare_detail else 1


def _skip_detail(jpeg: Image.Image, factor: int) -> int:
    """Have the decoder shrink it, and return the factor that is left."""
    whole = jpeg.width
    if factor > 1:
        jpeg.draft(None, (max(jpeg.width // factor, 1), max(jpeg.height // factor, 1)))
    return max(factor // round(whole / jpeg.width), 1)


def _without_metadata(image: Image.Image) -> Image.Image:
    """Or reading the result again would turn it again."""
    if not any(key in image.info for key in _METADATA):
        return image
    plain = image._new(image.im)  # the same pixels
    plain.info = {key: value for key, value in image.info.items() if key not in _METADATA}
    return plain


def _from_opened(image: Image.Image, pixels: PixelRules) -> Image.Image:
    _check_size(*image.size)
    image.load()
    if pixels.bands or (pixels and bands.is_deep(image)):
        return _from_bands(_loaded_bands(image), pixels)
    return _without_metadata(turn_image(_to_rgb(image, pixels), orientation_of(image))).copy()


def _checked_array(values: np.ndarray) -> np.ndarray:
    if values.ndim not in (2, 3) or values.dtype.kind not in "buif":
        raise ValueError("an array must hold numbers, as (height, width) or (height, width, bands)")
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[-1]:
        raise ValueError("its bands seem to come first; give it as (height, width, bands)")
    _check_size(values.shape[1], values.shape[0])
    if values.dtype.kind == "i" and values.itemsize == 8 and 0 <= values.min() <= values.max() <= 255:
        values = values.astype(np.uint8)  # numpy's default type, which says nothing of the depth
    return np.atleast_3d(values)


def stored_bands(file: IO[bytes], image: Image.Image | None, page: int | None) -> np.ndarray:
    """Upright (H, W, bands) with every band and bit, of what `identify` gave."""
    if image is None or (image.format == "TIFF" and (bands.has_deep_colour(image) or bands.band_count(image) > 3)):
        with bands.tiff_image(file, page) as tiff:
            return turn_array(tiff.read(), tiff.orientation)
    if bands.has_deep_colour(image):
        orientation = _orientation(file, image)
        return turn_array(bands.deep_png(file), orientation)
    image.load()
    return _loaded_bands(image)


def _loaded_bands(image: Image.Image) -> np.ndarray:
    as_stored = image.mode in ("L", "LA", "RGB", "RGBA") or bands.is_deep(image)
    return turn_array(np.atleast_3d(np.asarray(image if as_stored else _to_rgb(image))), orientation_of(image))


def read_bands(source: ImageSource) -> np.ndarray:
    view = as_view(source)
    with naming(source), open_bytes(view.source) as file:
        return stored_bands(file, identify(file, view), view.page)


def _few_bands(values: np.ndarray, pixels: PixelRules) -> np.ndarray:
    chosen = pixels.choose(values)
    colours = 1 if chosen.shape[2] < 3 else 3
    pixels = pixels.for_values(chosen[..., :colours])
    rows = max(STRIP_PIXELS // chosen.shape[1], 1)
    eight = np.empty(chosen.shape, np.uint8)
    for top in range(0, len(chosen), rows):
        strip = chosen[top : top + rows]
        eight[top : top + rows, :, :colours] = pixels.to_eight_bits(strip[..., :colours])
        if chosen.shape[2] > colours:  # alpha has its type's whole range
            eight[top : top + rows, :, colours:] = PixelRules().to_eight_bits(strip[..., colours:])
    return eight[..., 0] if chosen.shape[2] == 1 else eight


def _from_bands(values: np.ndarray, pixels: PixelRules) -> Image.Image:
    return _to_rgb(Image.fromarray(_few_bands(values, pixels)))


def _to_rgb(image: Image.Image, pixels: PixelRules = PixelRules()) -> Image.Image:  # noqa: B008 (frozen)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with suppress(ImageCms.PyCMSError):  # editors leave an RGB profile in a converted file
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")  # type: ignore[return-value]
    if not (image.mode.startswith(("I", "F")) or image.has_transparency_data):
        return image if image.mode == "RGB" else image.convert("RGB")
    pixels = pixels.for_values(np.asarray(image)) if image.mode.startswith("I") else pixels
    # In strips, since these steps take several copies.
    result, rows = Image.new("RGB", image.size), max(STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        result.paste(_flattened(image.crop((0, top, image.width, min(top + rows, image.height))), pixels), (0, top))
    return result


def _flattened(image: Image.Image, pixels: PixelRules) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    values = np.asarray(image)
    grey = pixels.to_eight_bits(values)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _orientation(file: IO[bytes], image: Image.Image) -> int:
    if image.format == "PNG" and "exif" not in image.info and has_late_metadata(file):
        image.load()
    return orientation_of(image)


def read_header(source: ImageSource) -> Header:
    """What can be known without decoding."""
    view = as_view(source)
    with naming(source), open_bytes(view.source) as file:
        image = identify(file, view)
        if image is None:
            with bands.tiff_image(file, view.page) as tiff:
                size, deep = turned_size(tiff.size, tiff.orientation), tiff.pages[0].keyframe.dtype != np.uint8
                return Header(size, tiff.orientation, tiff.bands, deep, "TIFF", "")
        deep, orientation = bands.is_deep(image), _orientation(file, image)
        tags = getattr(image, "tag_v2", None)  # TIFF's reader turns the size for its own tag, but not for XMP
        size = turned_size((tags[256], tags[257]) if tags else image.size, orientation)
        return Header(size, orientation, bands.band_count(image), deep, image.format or "", image.mode)


def upright_size(source: ImageSource) -> tuple[int, int]:
    """Width and height as `read_image` would give them."""
    return read_header(source).size


def sample_sizes(sources: Sequence[ImageSource], count: int = 100) -> list[tuple[int, int]]:
    """The sizes of up to `count` readable images, taken evenly from the list."""
    stride = max(len(sources) // count, 1)
    sizes, problems = [], []
    for source in (sources[i] for start in range(stride) for i in range(start, len(sources), stride)):
        try:
            sizes.append(upright_size(source))
        except UnreadableImage as problem:
            problems.append(problem)
        if len(sizes) == count:
            break
    if not sizes:
        raise UserError(f"None of the {len(sources)} images can be read: {some_of(problems, 2)}")
    return sizes
